//! `dvm batch`: runs a job for each line of a file.
//!
//! Only a window of jobs is with the head at a time, so neither side grows with the file. Each is
//! sent once the head has taken the one before, which keeps the file's order.

mod file;
mod planner;
mod results;
mod retry;
mod workers;

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, fs};

use clap::{Args, Command};
use client::{Cause, Request, Signal};
use client::{Connection, HeadInfo, Sender};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::{choice, control};
use crate::cli::Context;
use crate::cli::arguments::ChoiceArguments;
use crate::commands::error::Error;
use crate::commands::invocation::Invocation;
use crate::report::{Report, words};
use crate::session::signals::{self, Caught};
use file::Line;
use planner::Planner;
use results::{Directory, Kind, Results};
use retry::Common;
use workers::{Assignment, Event, Workers};

/// Each job in the window takes two threads.
const LARGEST_WINDOW: usize = 4096;
/// A socket and two files.
const DESCRIPTORS_PER_JOB: usize = 3;
/// Jobs that wait at the head, so that a free slot need not wait for us.
const AHEAD: usize = 8;

#[derive(Args)]
struct Batch {
    /// One job a line, as the words after prun; - is stdin
    file: PathBuf,
    /// Options of prun for every job, as in: -- -n 4 --timeout 60
    #[arg(last = true, value_name = "JOB OPTIONS")]
    defaults: Vec<OsString>,
    /// Write each job's output to DIR/LINE.out and DIR/LINE.err [default: FILE.output, or where retry.txt is]
    #[arg(short, long, visible_alias = "output-directory", value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// Show no progress, and a summary only if a job fails
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    choice: ChoiceArguments,
}

pub fn definition() -> Command {
    Batch::augment_args(Command::new("batch").about("Run a job for each line of a file"))
}

pub fn run(mut call: Invocation) -> Result<u8, Error> {
    let Some(arguments) = call.parse::<Batch>(definition())? else {
        return Ok(0);
    };
    let (path, stem) = match arguments.file.file_name() {
        Some(name) if arguments.file != Path::new("-") => (arguments.file.as_path(), name),
        _ => (Path::new("/dev/stdin"), "batch".as_ref()),
    };
    let text = call.context.named_file("batch file", path)?;
    let (lines, recorded) = retry::parse(&text).map_err(|(at, why)| bad_line(path, at, why))?;
    let head = choice::find(&arguments.choice, &call.context)?;
    let dvm_options = choice::options_for(&head, &arguments.choice);
    let mut directory = output_directory(&arguments, path, stem.as_ref(), recorded.is_some())?;
    let common = match recorded {
        Some(recorded) => {
            directory.path = call.context.directory.join(directory.path);
            resume(recorded, arguments.defaults, &mut call.context)?
        }
        None => Common {
            directory: call.context.directory.clone(),
            options: arguments.defaults,
        },
    };
    let mut planner = Planner::new(&call.context, &common.options, &head.name);
    check(&lines, &mut planner, path)?;
    let window = window(&head)?;
    let (events, inbox) = mpsc::channel();
    let signals = events.clone();
    signals::allow_background_terminal()
        .and_then(|()| signals::catch(&[], move |it| drop(signals.send(Event::Signal(it)))))
        .map_err(Error::system("catch signals"))?;
    let runner = Runner {
        head: &head,
        lines: &lines,
        planner,
        results: Results::new(&lines, &common, directory, dvm_options, arguments.quiet)?,
        workers: Workers::new(events),
        running: HashMap::new(),
        submitted: 0,
        is_awaiting_head: false,
        interrupted: None,
    };
    runner.run(&inbox, window)
}

/// A retry belongs in the directory that holds its file.
fn output_directory(
    arguments: &Batch,
    file: &Path,
    stem: &Path,
    is_retry: bool,
) -> Result<Directory, Error> {
    let named = arguments.output_dir.as_deref();
    let home = fs::canonicalize(file)
        .ok()
        .filter(|it| it.ends_with(retry::FILE_NAME));
    let home = home.as_deref().and_then(Path::parent);
    let names_home =
        named.is_some_and(|it| fs::canonicalize(it).is_ok_and(|it| Some(&*it) == home));
    let (path, kind) = match (named, home) {
        (Some(_), _) if names_home && !is_retry => return Err(Error::UnnumberedRetry(file.into())),
        (Some(named), _) if !names_home => (named, Kind::Named),
        (_, Some(home)) if is_retry => (home, Kind::Retried),
        _ => (stem, Kind::Fresh),
    };
    let path = path.into();
    Ok(Directory { path, kind })
}

/// Goes to the first run's working directory. Options that are `given` now follow its options.
fn resume(mut first: Common, given: Vec<OsString>, context: &mut Context) -> Result<Common, Error> {
    let action = "enter the batch's working directory";
    first.directory = context.directory.join(first.directory);
    env::set_current_dir(&first.directory).map_err(Error::file(action, &first.directory))?;
    context.directory.clone_from(&first.directory);
    (context.environment).insert("PWD".into(), first.directory.clone().into());
    if !first.options.ends_with(&given) {
        first.options.extend(given);
    }
    Ok(first)
}

fn bad_line(file: &Path, at: usize, why: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::BatchLine(format!("{}, line {at}", file.display()), why.into())
}

/// A bad line is found before any job runs.
fn check(lines: &[Line], planner: &mut Planner, path: &Path) -> Result<(), Error> {
    let mut warnings = BTreeSet::new();
    for line in lines {
        let job = planner
            .plan(line)
            .map_err(|why| bad_line(path, line.position, why))?;
        warnings.extend(job.warnings().iter().cloned());
    }
    warnings
        .into_iter()
        .for_each(|it| Report::warning(it).print());
    Ok(())
}

fn window(head: &HeadInfo) -> Result<usize, Error> {
    let nodes = control::status_of(&head.socket, head.pid)?.nodes;
    let slots: usize = nodes.iter().map(|node| node.slots as usize).sum();
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard))
        .and_then(|()| getrlimit(Resource::RLIMIT_NOFILE))
        .map_err(Error::system("raise the limit on open files"))?;
    let affordable = (most as usize).saturating_sub(16) / DESCRIPTORS_PER_JOB;
    Ok((slots + slots / 8 + AHEAD)
        .min(affordable)
        .clamp(1, LARGEST_WINDOW))
}

struct Runner<'a> {
    head: &'a HeadInfo,
    lines: &'a [Line<'a>],
    planner: Planner<'a>,
    results: Results<'a>,
    workers: Workers,
    /// By the index of the line.
    running: HashMap<usize, Sender>,
    submitted: usize,
    is_awaiting_head: bool,
    /// The first signal that asked for the end, and how many have.
    interrupted: Option<(Signal, u32)>,
}

impl Runner<'_> {
    fn run(mut self, inbox: &mpsc::Receiver<Event>, window: usize) -> Result<u8, Error> {
        let mut failure = None;
        loop {
            let goes_on = self.submitted < self.lines.len()
                && self.interrupted.is_none()
                && failure.is_none();
            if goes_on && !self.is_awaiting_head && self.running.len() < window {
                failure = self.submit().err();
                continue;
            }
            if self.running.is_empty() && !goes_on {
                break;
            }
            match inbox.recv_timeout(self.results.draw().unwrap_or(Duration::MAX)) {
                Ok(Event::Accepted) => self.accepted(),
                Ok(Event::Ended(index, outcome)) => {
                    self.running.remove(&index);
                    self.results.note(index, outcome);
                }
                Ok(Event::Signal(caught)) => self.catch(caught),
                Err(_) => {}
            }
        }
        let all_well = self.results.finish(self.submitted)?;
        match (failure, self.interrupted) {
            (Some(error), _) => Err(error),
            (_, Some((signal, _))) => Ok(Cause::Interrupted(signal).status()),
            _ => Ok((!all_well).into()),
        }
    }

    fn submit(&mut self) -> Result<(), Error> {
        let index = self.submitted;
        let line = &self.lines[index];
        // A file that the line names may have changed since it was checked.
        let job = self.planner.plan(line);
        let job =
            job.map_err(|why| Error::BatchLine(format!("line {}", line.number), why.into()))?;
        let connection = Connection::open(&self.head.socket)?;
        let (sender, files) = (connection.sender(), self.results.files(line)?);
        let assignment = Assignment {
            index,
            job,
            connection,
            files,
        };
        let given = self.workers.give(assignment, self.running.len());
        given.map_err(Error::system("start a thread"))?;
        self.running.insert(index, sender);
        self.submitted += 1;
        self.is_awaiting_head = true;
        Ok(())
    }

    fn accepted(&mut self) {
        self.is_awaiting_head = false;
        // The signal came before the head could have known what to stop.
        if let (Some((signal, _)), Some(last)) =
            (self.interrupted, self.running.get(&(self.submitted - 1)))
        {
            last.send(Request::Stop(Cause::Interrupted(signal)));
        }
    }

    fn catch(&mut self, caught: Caught) {
        let request = match caught {
            Caught::End(signal) => {
                let (_, count) = self.interrupted.get_or_insert((signal, 0));
                *count += 1;
                if *count > 2 {
                    let jobs = words::count(self.running.len(), "job");
                    Report::error(format!("the head has not confirmed the end of {jobs}")).print();
                    signals::act_by_default(caught);
                }
                Request::Stop(Cause::Interrupted(signal))
            }
            Caught::Forward(signal) => {
                // The scheduler is ending the allocation, so no more jobs start.
                if signal == client::Signal::TERM {
                    self.interrupted.get_or_insert((signal, 0));
                }
                Request::Signal(signal)
            }
            Caught::Suspend | Caught::Resume => return signals::act_by_default(caught),
        };
        for (index, job) in &self.running {
            if !(self.is_awaiting_head && index + 1 == self.submitted) {
                job.send(request.clone());
            }
        }
    }
}
