//! `dvm submit`, `dvm wait` and `dvm logs`: jobs that go on without the command that started them.
//!
//! Such a job's client stays in the background, and holds a lock on the file of its stdout until
//! all output has been written.

use std::ffi::{OsStr, OsString};
use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Command};
use client::{Connection, FinishedJob, HeadInfo, JobId, Notice, Request, Stdin};

use super::array::{self, Indexes};
use super::detach::{self, Parent, Role};
use super::{choice, control, submit};
use crate::cli::arguments::{ChoiceArguments, Prun};
use crate::cli::{Grammar, JobPlan};
use crate::commands::error::Error;
use crate::commands::invocation::Invocation;
use crate::report::Report;
use crate::session;

/// Nothing announces a write from another host of a shared file system.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);
/// Each job has a process.
const LARGEST_ARRAY: usize = 1024;

#[derive(Clone, Debug, Default, Args)]
#[group(skip)]
pub struct Submit {
    /// Start only when these jobs have succeeded, and fail if one has not
    #[arg(long, value_name = "JOB", value_delimiter = ',')]
    after: Vec<u32>,
    /// Queue a job for each index, as in 1-100, 0-90:10 or 1,4,7, with RANKRUN_ARRAY_INDEX set to it
    #[arg(long, value_name = "INDEXES")]
    array: Option<Indexes>,
    #[command(flatten)]
    prun: Prun,
}

#[derive(Args)]
struct Wait {
    /// Their numbers, as 'dvm submit' prints them
    #[arg(required = true, value_name = "JOB", value_delimiter = ',')]
    jobs: Vec<u32>,
    #[command(flatten)]
    choice: ChoiceArguments,
}

#[derive(Args)]
struct Logs {
    /// Its number, as 'dvm submit' prints it
    job: u32,
    /// Go on until the job has finished
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    choice: ChoiceArguments,
}

pub fn submit_grammar(name: &'static str) -> Grammar<Submit> {
    let about = "Queue a job whose output goes to files, print its number, and return";
    Grammar::with_programs(Command::new(name).about(about))
}

pub fn wait_definition() -> Command {
    Wait::augment_args(Command::new("wait").about("Wait for jobs, and give their exit status"))
}

pub fn logs_definition() -> Command {
    Logs::augment_args(Command::new("logs").about("Print the output of a job of 'dvm submit'"))
}

fn files(stem: &OsStr, job: JobId) -> [PathBuf; 2] {
    ["out", "err"].map(|kind| {
        let mut path = stem.to_owned();
        path.push(format!("-{job}.{kind}"));
        path.into()
    })
}

pub fn submit(mut call: Invocation) -> Result<u8, Error> {
    call.context.is_called_rankrun = true;
    let parsed = submit_grammar(call.name).parse(call.words.clone(), &call.context)?;
    let Some(line) = call.unless_answered(parsed)? else {
        return Ok(0);
    };
    let Submit { after, array, prun } = &line.options;
    if prun.job.output.stdin.is_some_and(|it| it != Stdin::None) {
        return Err(Error::DetachedStdin);
    }
    let (mut job, head) = submit::plan(&line, prun, &call.context)?;
    let stem = call.context.directory.join(&head.name).into_os_string();
    job.spec.options.stdin = Stdin::None;
    let queueing = &mut job.spec.options.queueing;
    queueing.after = after.iter().copied().map(JobId).collect();
    queueing.output_stem = Some(stem.clone());
    // A job that cannot keep its output must not start.
    let may_write = nix::unistd::access(&call.context.directory, nix::unistd::AccessFlags::W_OK);
    may_write.map_err(|why| Error::File("write in", call.context.directory.clone(), why.into()))?;
    match array {
        Some(indexes) => submit_array(job, &head, &stem, indexes),
        None => submit_one(job, &head, &stem, |job| format!("{job}\n")),
    }
}

/// It stops at the first job that is refused.
fn submit_array(
    mut job: JobPlan,
    head: &HeadInfo,
    stem: &OsStr,
    indexes: &Indexes,
) -> Result<u8, Error> {
    if indexes.iter().len() > LARGEST_ARRAY {
        return Err(Error::LargeArray(LARGEST_ARRAY));
    }
    submit::default_to_one_rank(&mut job.spec);
    let (mut queued, mut status) = (0, 0);
    for index in indexes.iter() {
        // `submit_one` starts a thread, after which this process could not fork again.
        let Some(child) = daemon::fork().map_err(Error::system("start a process"))? else {
            array::give_index(&mut job.spec, index);
            let comma = if queued > 0 { "," } else { "" };
            return submit_one(job, head, stem, |job| format!("{comma}{job}"));
        };
        status = detach::status_of(child).map_err(Error::system("wait for a process"))?;
        if status != 0 {
            break;
        }
        queued += 1;
    }
    if queued > 0 {
        writeln!(io::stdout()).map_err(Error::system("print the jobs' numbers"))?;
    }
    Ok(status)
}

/// `shown` gives what is printed for the job.
fn submit_one(
    job: JobPlan,
    head: &HeadInfo,
    stem: &OsStr,
    shown: impl FnOnce(JobId) -> String,
) -> Result<u8, Error> {
    let parent = match detach::fork().map_err(Error::system("detach"))? {
        Role::Parent(status) => return Ok(status),
        Role::Child(parent) => parent,
    };
    let connection = control::connect_when_room(head)?;
    let submit = Request::Submit(Box::new(job.spec));
    let queued = |job| Ok(leave_terminal(parent, &shown(job), files(stem, job))?);
    Ok(session::run_once_queued(
        connection,
        submit,
        &job.session,
        queued,
    ))
}

fn leave_terminal(parent: Parent, number: &str, files: [PathBuf; 2]) -> Result<(), Error> {
    let [out, err] =
        files.map(|path| File::create_new(&path).map_err(Error::file("create", &path)));
    let (out, err) = (out?, err?);
    // Some cluster file systems have no locks.
    let _ = out.try_lock();
    let printed = write!(io::stdout(), "{number}").and_then(|()| io::stdout().flush());
    printed.map_err(Error::system("print the job's number"))?;
    (parent.notify_ready_with(&out, &err)).map_err(Error::system("detach"))
}

/// What the head has said of a job so far.
struct Watch {
    connection: Connection,
    output_stem: Option<OsString>,
    finished: Option<FinishedJob>,
}

impl Watch {
    fn open(head: &HeadInfo, job: JobId) -> Result<Self, Error> {
        let mut watch = Self {
            connection: control::connect_when_room(head)?,
            output_stem: None,
            finished: None,
        };
        watch.connection.sender().send(Request::Wait(job));
        watch.listen(None).map(|()| watch)
    }

    fn listen(&mut self, timeout: Option<Duration>) -> Result<(), Error> {
        match self.connection.recv(timeout)? {
            Some(Notice::Unfinished { output_stem }) => self.output_stem = output_stem,
            Some(Notice::History(mut jobs)) => {
                self.finished = jobs.pop();
                self.output_stem = self.finished.as_ref().and_then(|it| it.output_stem.clone());
            }
            Some(Notice::Failed { cause, .. }) => return Err(Error::refused(&cause)),
            _ => {}
        }
        Ok(())
    }
}

pub fn wait(call: Invocation) -> Result<u8, Error> {
    let Some(arguments) = call.parse::<Wait>(wait_definition())? else {
        return Ok(0);
    };
    let head = choice::find(&arguments.choice, &call.context)?;
    let mut status = 0;
    for job in arguments.jobs.into_iter().map(JobId) {
        let mut watch = Watch::open(&head, job)?;
        let finished = loop {
            match watch.finished.take() {
                Some(finished) => break finished,
                None => watch.listen(None)?,
            }
        };
        let files = watch.output_stem.map(|stem| files(&stem, job));
        if let Some([out, _]) = &files {
            // The user may have removed it.
            let _ = File::open(out).and_then(|file| file.lock_shared());
        }
        if finished.status != 0 {
            let why = finished.cause.as_deref().unwrap_or("it failed");
            Report::error(format!("job {job} (status {}): {why}", finished.status))
                .details(files.map(|[_, err]| format!("its stderr: {}", err.display())))
                .print();
        }
        status = if status == 0 { finished.status } else { status };
    }
    Ok(status)
}

pub fn logs(call: Invocation) -> Result<u8, Error> {
    let Some(arguments) = call.parse::<Logs>(logs_definition())? else {
        return Ok(0);
    };
    let (head, job) = (
        choice::find(&arguments.choice, &call.context)?,
        JobId(arguments.job),
    );
    let mut watch = Watch::open(&head, job)?;
    let paths = files(
        watch.output_stem.as_ref().ok_or(Error::NotDetached(job))?,
        job,
    );
    let [out, err] = paths.map(|path| File::open(&path).map_err(Error::file("read", &path)));
    let (mut out, mut err) = (out?, err?);
    loop {
        let is_written = watch.finished.is_some()
            && !matches!(out.try_lock_shared(), Err(TryLockError::WouldBlock));
        let copied = io::copy(&mut out, &mut io::stdout())
            .and_then(|_| io::stdout().flush())
            .and_then(|()| io::copy(&mut err, &mut io::stderr()));
        match copied {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(0),
            Err(error) => return Err(Error::System("print the job's output", error)),
            Ok(_) if is_written || !arguments.follow => return Ok(0),
            Ok(_) if watch.finished.is_some() => std::thread::sleep(FOLLOW_INTERVAL),
            Ok(_) => watch.listen(Some(FOLLOW_INTERVAL))?,
        }
    }
}
