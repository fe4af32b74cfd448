//! `dvm ps`, `dvm kill` and `pterm`: one request each.

use std::os::fd::{AsFd, OwnedFd};

use std::time::Duration;

use clap::{Args, Command};
use client::Connection;
use client::{FinishedJob, HeadInfo, JobId, Notice, Request, Status};
use nix::poll::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::{choice, remote};
use crate::cli::Grammar;
use crate::cli::arguments::ChoiceArguments;
use crate::commands::error::Error;
use crate::commands::invocation::Invocation;
use crate::commands::steps::print;
use crate::report::{Report, cause, status, warning};

/// The head gives its nodes far less.
const STATUS_TIMEOUT: Duration = Duration::from_secs(15);
/// Milliseconds for the head's process to exit, once it has closed its socket.
const EXIT_TIMEOUT: u16 = 5000;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Args)]
struct Ps {
    /// Print one JSON object, with every rank
    #[arg(long)]
    json: bool,
    /// Also show the jobs that have finished, with their times and usage
    #[arg(short, long)]
    all: bool,
    /// Also show the ranks of each job
    #[arg(long)]
    ranks: bool,
    #[command(flatten)]
    choice: ChoiceArguments,
}

#[derive(Args)]
struct Kill {
    /// Their numbers, as 'dvm ps' shows them
    #[arg(required = true, value_name = "JOB", value_delimiter = ',')]
    jobs: Vec<u32>,
    #[command(flatten)]
    choice: ChoiceArguments,
}

pub fn ps_definition() -> Command {
    Ps::augment_args(Command::new("ps").about("Show the DVM's nodes and jobs"))
}

pub fn kill_definition() -> Command {
    Kill::augment_args(Command::new("kill").about("End jobs, with those that they spawned"))
}

pub fn stop_grammar(name: &'static str) -> Grammar<ChoiceArguments> {
    Grammar::without_programs(Command::new(name).about("End the DVM's jobs and daemons"))
}

pub fn ps(call: Invocation) -> Result<u8, Error> {
    let Some(arguments) = call.parse::<Ps>(ps_definition())? else {
        return Ok(0);
    };
    let heads = match choice::find(&arguments.choice, &call.context) {
        Err(Error::SeveralDvms(heads)) if !arguments.json => heads,
        found => vec![found?],
    };
    let mut texts = Vec::new();
    for head in &heads {
        let shown = status_of(head);
        let Ok(found) = shown.inspect_err(|why| Report::error(why.to_string()).print()) else {
            continue;
        };
        let finished = arguments.all.then(|| history_of(head)).transpose()?;
        let table = finished
            .as_deref()
            .map(status::finished)
            .unwrap_or_default();
        texts.push(match (arguments.json, arguments.ranks) {
            (true, _) => {
                let mut json = status::json(&found);
                if let Some(finished) = &finished {
                    json["finished"] = status::finished_json(finished);
                }
                format!("{json}\n")
            }
            (_, true) => status::detailed(&found) + &table,
            _ => status::overview(&found) + &table,
        });
    }
    print(&texts.join("\n")).map(|()| (texts.len() < heads.len()).into())
}

pub fn status_of(head: &HeadInfo) -> Result<Box<Status>, Error> {
    let mut connection = ask(head, Request::Status { stacks: false })?;
    loop {
        match connection.recv(Some(STATUS_TIMEOUT))? {
            Some(Notice::Status(_, status)) => return Ok(status),
            Some(_) => {}
            None => return Err(Error::DvmSilent(STATUS_TIMEOUT, head.pid)),
        }
    }
}

fn history_of(head: &HeadInfo) -> Result<Vec<FinishedJob>, Error> {
    match ask(head, Request::History)?.recv(Some(STATUS_TIMEOUT))? {
        Some(Notice::History(jobs)) => Ok(jobs),
        _ => Err(Error::DvmSilent(STATUS_TIMEOUT, head.pid)),
    }
}

pub fn kill(call: Invocation) -> Result<u8, Error> {
    let Some(arguments) = call.parse::<Kill>(kill_definition())? else {
        return Ok(0);
    };
    let head = choice::find(&arguments.choice, &call.context)?;
    let mut worst = 0;
    // In parallel, since each may take its grace period.
    for jobs in arguments.jobs.chunks(256) {
        let requests = jobs
            .iter()
            .map(|&job| ask(&head, Request::Kill(JobId(job))));
        for connection in requests.collect::<Result<Vec<_>, _>>()? {
            worst = worst.max(await_end(connection)?);
        }
    }
    Ok(worst)
}

pub fn await_end(mut connection: Connection) -> Result<u8, Error> {
    loop {
        match connection.recv(None)? {
            Some(Notice::Failed { job, cause }) => cause::report(&cause, job, None).print(),
            Some(Notice::Finished(status)) => return Ok(status),
            _ => {}
        }
    }
}

pub fn stop(call: Invocation) -> Result<u8, Error> {
    let Some(arguments) = call.options(stop_grammar(call.name))? else {
        return Ok(0);
    };
    let head = choice::find(&arguments, &call.context)?;
    let process = head.host.is_none().then(|| pidfd(head.pid)).flatten();
    let mut connection = ask(&head, Request::Shutdown)?;
    let mut status = 0;
    while let Ok(notice) = connection.recv(None) {
        if let Some(Notice::Warning(it)) = notice {
            warning::report(&it, None).print();
            status = 1;
        }
    }
    // The last thing that it does is to remove its URI file.
    if let Some(process) = process {
        let exited = PollFd::new(process.as_fd(), PollFlags::POLLIN);
        let _ = poll(&mut [exited], EXIT_TIMEOUT);
    }
    Ok(status)
}

/// A descriptor that becomes readable when the process exits.
pub fn pidfd(pid: u32) -> Option<OwnedFd> {
    pidfd_open(Pid::from_raw(pid.cast_signed())?, PidfdFlags::empty()).ok()
}

/// For a client that may stay long. It holds none of the head's descriptors until one can be spared.
pub fn connect_when_room(head: &HeadInfo) -> Result<Connection, Error> {
    let mut pause = FIRST_PAUSE;
    loop {
        if let Some(mut connection) = remote::connect_if_room(head)? {
            connection.sender().send(Request::AskForRoom);
            // A head that many dial at once closes the oldest connections.
            if connection.recv(None) == Ok(Some(Notice::Room(true))) {
                return Ok(connection);
            }
        }
        // Nothing can tell a client that has no connection when there is room.
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

pub fn ask(head: &HeadInfo, request: Request) -> Result<Connection, Error> {
    let connection = remote::connect(head)?;
    connection.sender().send(request);
    Ok(connection)
}
