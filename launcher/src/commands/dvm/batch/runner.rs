//! The loop of a batch.
//!
//! Only a window of jobs is with the head at a time, so the head does not grow with the file. Each
//! is sent once the head has taken the one before, so they queue in the schedule's order.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::sync::mpsc;
use std::time::Duration;

use client::{Cause, Connection, Disconnected, HeadInfo, Queueing, Request, Sender, Signal};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::planner::{PlannedJob, Planner};
use super::progress::Progress;
use super::results::Results;
use super::schedule::{Schedule, Task};
use super::stream::{Credit, Stream};
use super::workers::{Assignment, Event, Workers};
use crate::commands::dvm::{control, remote};
use crate::commands::error::Error;
use crate::report::{Report, warning, words};
use crate::session::Outcome;
use crate::session::signals::{self, Caught};

/// Each job in the window takes two threads.
const LARGEST_WINDOW: usize = 4096;
/// A socket and two files.
const DESCRIPTORS_PER_JOB: usize = 3;
/// With those of the thread that carries its connection.
const DESCRIPTORS_PER_REMOTE_JOB: usize = 12;
/// Jobs that wait at the head, so that a free slot need not wait for us.
const AHEAD: usize = 8;

/// A batch that is ready to run.
pub struct Batch<'a> {
    pub head: &'a HeadInfo,
    /// They choose the same DVM again.
    pub dvm_options: Vec<OsString>,
    pub planner: Planner<'a>,
    pub schedule: Schedule,
    pub results: Results<'a>,
    pub window: usize,
    /// What all its jobs ask of the queue.
    pub queueing: Queueing,
    /// The headlines of the warnings that have been given.
    pub warned: BTreeSet<String>,
    pub is_quiet: bool,
}

struct Runner<'a> {
    batch: Batch<'a>,
    workers: Workers,
    /// Only a few, since they take the head's room for other clients.
    idle_connections: Vec<Connection>,
    progress: Progress,
    /// While more lines may come.
    input: Option<Credit>,
    /// By the number of the line.
    running: HashMap<usize, (Task, Sender)>,
    /// The head has not taken that job yet, and would not know what another request is about.
    unaccepted: Option<usize>,
    /// The first signal that asked for the end, and how many have.
    interrupted: Option<(Signal, u32)>,
    /// Why no more jobs can start.
    failure: Option<Error>,
}

/// The most jobs that are with the head at once.
pub fn window(head: &HeadInfo) -> Result<usize, Error> {
    let nodes = control::status_of(head)?.nodes;
    let slots: usize = nodes.iter().map(|node| node.slots as usize).sum();
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard))
        .and_then(|()| getrlimit(Resource::RLIMIT_NOFILE))
        .map_err(Error::system("raise the limit on open files"))?;
    let each = (head.host.as_ref()).map_or(DESCRIPTORS_PER_JOB, |_| DESCRIPTORS_PER_REMOTE_JOB);
    let affordable = (most as usize).saturating_sub(16) / each;
    Ok((slots + slots / 8 + AHEAD)
        .min(affordable)
        .clamp(1, LARGEST_WINDOW))
}

pub fn run(batch: Batch, stream: Option<Stream<std::io::Stdin>>) -> Result<u8, Error> {
    let (events, inbox) = mpsc::channel();
    let signals = events.clone();
    signals::allow_background_terminal()
        .and_then(|()| signals::catch(&[], move |it| drop(signals.send(Event::Signal(it)))))
        .map_err(Error::system("catch signals"))?;
    let input = stream.map(|it| it.forward(events.clone())).transpose();
    let mut runner = Runner {
        batch,
        input: input.map_err(Error::system("start a thread"))?,
        workers: Workers::new(events),
        idle_connections: Vec::new(),
        progress: Progress::new(),
        running: HashMap::new(),
        unaccepted: None,
        interrupted: None,
        failure: None,
    };
    loop {
        runner.submit_next();
        let expects_more = runner.input.is_some() || !runner.batch.schedule.is_empty();
        if runner.running.is_empty() && !(expects_more && runner.goes_on()) {
            break;
        }
        if let Ok(event) = inbox.recv_timeout(runner.do_what_is_due()) {
            runner.handle(event);
        }
    }
    // Lines that have been read belong in the retry file.
    if runner.input.is_some() {
        inbox.try_iter().for_each(|event| runner.handle(event));
    }
    runner.finish()
}

impl Runner<'_> {
    fn goes_on(&self) -> bool {
        self.interrupted.is_none()
            && self.failure.is_none()
            && !self.batch.schedule.has_failed_too_often()
    }

    /// Returns how soon more will be due.
    fn do_what_is_due(&mut self) -> Duration {
        let sync = self.batch.results.sync_if_due();
        let sync = sync.unwrap_or_else(|error| {
            self.give_up(error);
            Some(Duration::ZERO)
        });
        let draw = (!self.batch.is_quiet).then(|| self.progress.draw(&self.batch.schedule));
        let waits = sync.into_iter().chain(draw.flatten());
        waits.min().unwrap_or(Duration::MAX)
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Accepted => self.accepted(),
            Event::Started(number) => {
                if let Some((task, _)) = self.running.get_mut(&number) {
                    self.batch.schedule.left_queue(task);
                }
            }
            Event::Ended(number, outcome, connection) => {
                self.unaccepted.take_if(|it| *it == number);
                self.idle_connections.extend(connection);
                self.idle_connections.truncate(AHEAD);
                self.workers.release(number);
                if let Some((task, _)) = self.running.remove(&number) {
                    self.ended(task, &outcome);
                }
            }
            Event::Signal(caught) => self.catch(caught),
            Event::Warning(it) => self.warn_once(&warning::report(&it, None)),
            Event::Line(line) => {
                self.batch.results.add(&line);
                let ranks = self.batch.planner.plan(&line).map_or(0, |it| it.ranks());
                self.batch.schedule.add(line, ranks);
            }
            Event::InputEnded(Ok(())) => self.input = None,
            Event::InputEnded(Err(why)) => self.give_up(Error::System("read stdin", why)),
        }
    }

    fn submit_next(&mut self) {
        while self.goes_on()
            && self.unaccepted.is_none()
            && self.running.len() < self.batch.window
            && let Some(task) = self.batch.schedule.take_next()
        {
            if let Some(input) = self.input.as_ref().filter(|_| task.attempts == 0) {
                input.grant_one();
            }
            // A stream's lines were not checked, and a file that a line names may have changed.
            match self.batch.planner.plan(&task.line) {
                Err(why) => self.ended(task, &Outcome::refused(&why)),
                Ok(job) => match self.submit(&task, job) {
                    Ok(sender) => {
                        self.unaccepted = Some(task.line.number);
                        self.running.insert(task.line.number, (task, sender));
                    }
                    Err(error) => {
                        self.batch.schedule.leave_unrun(task);
                        self.give_up(error);
                    }
                },
            }
        }
    }

    fn submit(&mut self, task: &Task, job: PlannedJob) -> Result<Sender, Error> {
        (job.warnings().iter()).for_each(|it| self.warn_once(&Report::warning(it)));
        let (mut spec, options) = job.into_parts();
        spec.options.queueing = Queueing {
            avoided_hosts: task.failed_on.clone(),
            ..self.batch.queueing.clone()
        };
        let idle = self.idle_connections.pop();
        let connection = idle.map_or_else(|| remote::connect(self.batch.head), Ok)?;
        let sender = connection.sender();
        let assignment = Assignment {
            number: task.line.number,
            spec,
            options,
            connection,
            reports_start: self.batch.schedule.has_several_sizes(),
            files: (self.batch.results.directory).files(&task.line, task.attempts > 0)?,
        };
        let given = self.workers.give(assignment);
        given.map_err(Error::system("start a thread"))?;
        Ok(sender)
    }

    fn warn_once(&mut self, warning: &Report) {
        if self.batch.warned.insert(warning.headline()) {
            self.progress.erase();
            warning.print();
        }
    }

    fn accepted(&mut self) {
        let Some((_, job)) = (self.unaccepted.take()).and_then(|it| self.running.get(&it)) else {
            return;
        };
        if let Some((signal, _)) = self.interrupted {
            job.send(Request::Stop(Cause::Interrupted(signal)));
        } else if !self.goes_on() {
            job.send(Request::Withdraw);
        }
    }

    fn ended(&mut self, task: Task, outcome: &Outcome) {
        let went_on = self.goes_on();
        let noted = self.batch.results.note(&task, outcome);
        self.batch.schedule.ended(task, outcome);
        if went_on && !self.goes_on() {
            self.tell_all(&Request::Withdraw);
        }
        if let Err(error) = noted {
            self.give_up(error);
        } else if outcome.is_head_lost || outcome.cause == Some(Cause::Shutdown) {
            self.give_up(Disconnected.into());
        }
    }

    /// Running jobs go on to their end.
    fn give_up(&mut self, error: Error) {
        if self.failure.is_none() {
            self.failure = Some(error);
            self.tell_all(&Request::Withdraw);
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
                if signal == Signal::TERM {
                    self.interrupted.get_or_insert((signal, 0));
                }
                Request::Signal(signal)
            }
            Caught::Suspend | Caught::Resume => return signals::act_by_default(caught),
        };
        self.tell_all(&request);
    }

    fn tell_all(&self, request: &Request) {
        // The last in the queue hears first, or it would start in the place of an earlier one.
        let mut jobs = Vec::from_iter(self.running.values());
        jobs.sort_by_key(|(task, _)| (!task.is_queued, std::cmp::Reverse(task.line.position)));
        for (task, job) in jobs {
            if self.unaccepted != Some(task.line.number) {
                job.send(request.clone());
            }
        }
    }

    fn finish(mut self) -> Result<u8, Error> {
        self.progress.erase();
        let Batch {
            results,
            schedule,
            dvm_options,
            is_quiet,
            ..
        } = self.batch;
        let remarks = [
            (
                schedule.has_failed_too_often(),
                "--max-failures was reached",
            ),
            (self.input.is_some(), "stdin was not read to its end"),
        ];
        let remarks = remarks.iter().filter(|(holds, _)| *holds);
        let remarks = remarks.map(|(_, text)| (*text).into()).collect();
        let all_well = results.finish(schedule, remarks, dvm_options, is_quiet)?;
        match (self.interrupted, self.failure) {
            (Some((signal, _)), _) => Ok(Cause::Interrupted(signal).status()),
            (_, Some(error)) => Err(error),
            _ => Ok((!all_well).into()),
        }
    }
}
