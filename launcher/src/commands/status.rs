//! `rankrun status`: asks each of this user's heads on this host what it runs.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use client::HeadInfo;
use client::{Notice, Request, Status};
use serde_json::{Value, json};

use super::dvm::remote;
use super::error::Error;
use super::invocation::Invocation;
use super::parallel;
use super::steps::print;
use crate::report::{Report, status, words};
use crate::watch::{self, End, Update, Wanted};

/// Longer than a head waits for its nodes, so only a head that is itself stuck misses these.
const DEADLINE: Duration = Duration::from_secs(5);
const STACKS_DEADLINE: Duration = Duration::from_secs(40);

/// Show your running jobs: nodes, ranks, pids, states, CPU, memory, and what each rank awaits
#[derive(Parser)]
#[command(name = "rankrun status", no_binary_name = true)]
pub(super) struct Arguments {
    /// Show only the run of this mpirun or prte
    pid: Option<u32>,
    /// Print a JSON array with one object for each run
    #[arg(long)]
    json: bool,
    /// Gather the ranks' stacks, and group those that are the same
    #[arg(long)]
    stacks: bool,
    /// Show each rank's CPU use, memory, threads and binding live, as top does
    #[arg(long, conflicts_with_all = ["json", "stacks"])]
    watch: bool,
    /// Look for runs that were started with this --tmpdir
    #[arg(long, value_name = "DIR")]
    tmpdir: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
enum QueryError {
    #[error(transparent)]
    Connect(Box<Error>),
    #[error("no answer within {}", words::duration(*.0))]
    Timeout(Duration),
}

type Answer = Result<Status, QueryError>;

pub fn run(call: Invocation) -> Result<u8, Error> {
    let arguments = Arguments::parse_from(call.words);
    let elsewhere = remote::own(&call.context);
    let heads = arguments.heads(&elsewhere);
    if let Some(pid) = arguments.pid.filter(|_| heads.is_empty()) {
        return Err(Error::NoSuchRun(pid));
    }
    if arguments.watch && !heads.is_empty() {
        return watch(arguments, elsewhere);
    }
    let answers = ask_all(&heads, arguments.stacks);
    if arguments.json {
        let runs = Value::from_iter(answers.iter().map(|(head, answer)| as_json(head, answer)));
        print(&format!("{runs:#}\n"))?;
    } else {
        print_tables(&answers)?;
    }
    Ok(answers.iter().any(|(_, answer)| answer.is_err()).into())
}

impl Arguments {
    fn heads(&self, elsewhere: &[HeadInfo]) -> Vec<HeadInfo> {
        let mut heads = client::running_heads(self.tmpdir.as_ref().map(|it| it.as_os_str()));
        match self.pid {
            Some(pid) => heads.retain(|head| head.pid == pid),
            None => heads.extend_from_slice(elsewhere),
        }
        heads
    }
}

fn watch(arguments: Arguments, elsewhere: Vec<HeadInfo>) -> Result<u8, Error> {
    if !io::stdout().is_terminal() {
        let report = Report::error("--watch needs a terminal");
        report.advice("rankrun status --json, for a script").print();
        return Ok(1);
    }
    let mut shown = String::new();
    let ask_one = move |wanted| {
        let heads = arguments.heads(&elsewhere);
        let place = heads.iter().position(|head| head.name == shown);
        let skipped = place.map_or(0, |place| place + usize::from(wanted == Wanted::Next));
        let mut in_turn = heads.iter().cycle().skip(skipped).take(heads.len());
        let (head, answer) = in_turn.find_map(|it| Some((it, ask(it, false, DEADLINE)?)))?;
        shown.clone_from(&head.name);
        Some(Update {
            run: head.name.clone(),
            runs: heads.len(),
            status: answer.map_err(|why| why.to_string()),
        })
    };
    match watch::run(ask_one).map_err(Error::system("use the terminal"))? {
        End::Quit => Ok(0),
        End::Signaled(signal) => Ok(128 + signal),
        End::NoRunsLeft => print("the run has ended\n").map(|()| 0),
    }
}

/// All at once, so that stuck heads cost one deadline together. Runs that end meanwhile drop out.
fn ask_all(heads: &[HeadInfo], stacks: bool) -> Vec<(&HeadInfo, Answer)> {
    let answer = |head| match ask(head, false, DEADLINE)? {
        Ok(_) if stacks => Some((head, ask(head, true, STACKS_DEADLINE)?)),
        answer => Some((head, answer)),
    };
    let answers = parallel::map(heads, heads.len(), answer);
    answers.into_iter().flatten().collect()
}

fn ask(head: &HeadInfo, stacks: bool, deadline: Duration) -> Option<Answer> {
    let mut connection = match remote::connect(head) {
        Ok(connection) => connection,
        Err(error) => {
            return head
                .socket
                .exists()
                .then_some(Err(QueryError::Connect(Box::new(error))));
        }
    };
    connection.sender().send(Request::Status { stacks });
    loop {
        match connection.recv(Some(deadline)).ok()? {
            Some(Notice::Status(_, status)) => return Some(Ok(*status)),
            Some(Notice::Finished(_)) => return None,
            Some(_) => {}
            None => return Some(Err(QueryError::Timeout(deadline))),
        }
    }
}

fn as_json(head: &HeadInfo, answer: &Answer) -> Value {
    let mut run = match answer {
        Ok(found) => status::json(found),
        Err(why) => json!({"run": head.name, "error": why.to_string()}),
    };
    run["pid"] = head.pid.into();
    run
}

fn print_tables(answers: &[(&HeadInfo, Answer)]) -> Result<(), Error> {
    if answers.is_empty() {
        return print("no jobs of yours were started on this host and still run\n");
    }
    let found = answers
        .iter()
        .filter_map(|(_, answer)| answer.as_ref().ok());
    print(&Vec::from_iter(found.map(status::detailed)).join("\n"))?;
    for (HeadInfo { name, pid, .. }, answer) in answers {
        let resume = format!("if `ps {pid}` shows it as stopped, fg or `kill -CONT {pid}`");
        match answer {
            Ok(_) => {}
            Err(why @ QueryError::Connect(_)) => Report::error(why.to_string()).print(),
            Err(why) => {
                (Report::error(format!("{name} (pid {pid}): {why}")).advice(resume)).print()
            }
        }
    }
    Ok(())
}
