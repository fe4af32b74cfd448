//! The loop of a session. It never blocks on anything but its next event.

use std::path::PathBuf;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant, SystemTime};

use client::Sender;
use client::{
    Cause, Channel, InputKind, JobOptions, Notice, Request, Signal, StatusReason, Warning,
};
use nix::sys::signal::Signal as Named;

use super::input::InputSender;
use super::reporter::Reporter;
use super::shutdown::Shutdown;
use super::signals::{self, Caught};
use super::stdin::{self, FirstPiece};
use super::{Event, Events, Outcome, SessionOptions, Verbosity};
use crate::output::Output;
use crate::report::{Report, cause, words};
use crate::trace::Recorder;
use crate::usage;

/// How long Ctrl-Z waits for word that the ranks have stopped.
const SUSPEND_TIMEOUT: Duration = Duration::from_secs(1);
/// Ranks that outlast a signal for this long are worth a line.
const GRACE_NOTED_AFTER: Duration = Duration::from_secs(1);

pub struct EventLoop<'a> {
    options: &'a SessionOptions,
    head: Sender,
    events: Events,
    output: Output,
    reporter: Reporter<'a>,
    recorder: Option<Recorder>,
    usage: Option<usage::Recorder>,
    stdin: InputSender,
    first_piece: FirstPiece,
    staging: Option<InputSender>,
    shutdown: Shutdown,
    grace: Option<Duration>,
    statuses_awaited: usize,
    /// When to stop ourselves at the latest.
    suspending: Option<Instant>,
    /// The job's status, once there is nothing more to hear.
    finished: Option<u8>,
    /// The status of our own first failure, for a job that ended well.
    own_failure: Option<u8>,
    outcome: Outcome,
}

impl<'a> EventLoop<'a> {
    pub fn new(
        head: Sender,
        opening: &Request,
        options: &'a SessionOptions,
        redirect: Option<[PathBuf; 2]>,
        events: Events,
    ) -> Result<Self, super::SetUpError> {
        let (job, apps) = match opening {
            Request::Submit(spec) | Request::Singleton(spec, _) => (&spec.options, &spec.apps[..]),
            _ => (&JobOptions::default(), &[][..]),
        };
        let programs = apps.iter().filter_map(|app| app.argv.first());
        let programs = programs.map(|it| it.to_string_lossy().into_owned());
        let staging = job.staging.then(|| InputSender::staging(&options.staged));
        let staging = staging.transpose()?;
        let recorder = Recorder::new(&options.trace, &options.run_name)?;
        let measure = || usage::Recorder::new(&options.usage, options.trace.file.is_some());
        let usage = options.measures_usage().then(measure).transpose()?;
        let writers = events.clone();
        let (stdin, first_piece) = stdin::open(events.clone());
        Ok(Self {
            options,
            head,
            output: Output::new(&options.output, redirect, move |it| {
                writers.send(Event::Written(it))
            }),
            reporter: Reporter::new(options, programs.collect()),
            recorder: Some(recorder),
            usage,
            stdin: InputSender::stdin(stdin),
            first_piece,
            staging,
            events,
            shutdown: Shutdown::new(job.grace, job.timeout),
            grace: Some(job.grace),
            statuses_awaited: 0,
            suspending: None,
            finished: None,
            own_failure: None,
            outcome: Outcome::submitted_now(),
        })
    }

    /// `wait` yields the next event, or none if that time passes first.
    pub fn run(
        mut self,
        inbox: &Receiver<Event>,
        mut wait: impl FnMut(Option<Duration>) -> Option<Event>,
    ) -> Outcome {
        let status = loop {
            let deadline = self.keep_deadlines();
            match (self.finished, self.output.take_consumed()) {
                (Some(0), _) if self.output.is_idle() => break self.own_failure.unwrap_or(0),
                (Some(status), _) if self.output.is_idle() => break status,
                (Some(_), _) | (None, 0) => {}
                (None, count) => self.head.send(Request::Consumed(count)),
            }
            let first = wait(deadline.map(|at| at.saturating_duration_since(Instant::now())));
            // Bounded, so that a flood cannot put off the deadlines.
            for event in first.into_iter().chain(inbox.try_iter().take(256)) {
                self.handle(event);
            }
        };
        Outcome {
            status,
            why: self.reporter.first_failure,
            ..self.outcome
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Notice(_) | Event::HeadLost if self.finished.is_some() => {}
            Event::Notice(notice) => self.on_notice(&notice),
            Event::HeadLost => {
                self.outcome.is_head_lost = true;
                let report = cause::head_lost(&self.options.run_name);
                self.reporter
                    .report_failure(Verbosity::Quiet, &report, &mut self.output);
                self.finish(1);
            }
            Event::Signal(caught) => self.catch(caught),
            Event::Written(written) => {
                if let Err(cause) = self.output.written(written) {
                    self.fail(cause);
                }
            }
            Event::NewlineEchoed => self.output.newline_echoed(),
            Event::Failed(cause) => self.fail(cause),
        }
    }

    fn on_notice(&mut self, notice: &Notice) {
        if let Some(lines) = self.recorder.as_mut().and_then(|it| it.note(notice)) {
            self.output.write_message(Channel::Stderr, lines);
        }
        if let Some(usage) = &mut self.usage {
            usage.note(notice, Instant::now());
        }
        self.output.note(notice);
        self.outcome.note(notice, SystemTime::now());
        if let Err(cause) = self.reporter.report(notice, &mut self.output) {
            self.fail(cause);
        }
        if notice.credit().is_some() {
            self.output.mark_notice();
        }
        match *notice {
            Notice::Credit(InputKind::Stdin, credit) => {
                self.stdin.grant(credit, &self.head, &self.events);
            }
            Notice::Credit(InputKind::Staging, credit) => {
                if let Some(staging) = &mut self.staging {
                    staging.grant(credit, &self.head, &self.events);
                }
            }
            Notice::StdinRead(bytes) => self.first_piece.was_read(bytes),
            Notice::Warning(Warning::SchedulerEnding) => {
                self.grace = None;
                self.shutdown.leave_to_scheduler();
            }
            Notice::Requeued(_) => self.shutdown.requeued(),
            Notice::Restarting(_) => self.restarting(),
            Notice::Mapped { .. } => self.shutdown.launched(Instant::now()),
            Notice::Status(StatusReason::Timeout(_), _) => self.shutdown.timed_out(Instant::now()),
            Notice::Status(StatusReason::Asked, _) => {
                // One that was asked for before the signal says nothing of it.
                self.statuses_awaited = self.statuses_awaited.saturating_sub(1);
                if self.statuses_awaited == 0 {
                    self.suspend();
                }
            }
            Notice::Finished(status) => self.finish(status),
            _ => {}
        }
    }

    fn restarting(&mut self) {
        self.shutdown.requeued();
        if self.staging.take().is_some() {
            match InputSender::staging(&self.options.staged) {
                Ok(staging) => self.staging = Some(staging),
                Err(error) => {
                    let why = error.to_string();
                    self.fail(Cause::Client { why, status: 1 });
                }
            }
        }
    }

    fn catch(&mut self, caught: Caught) {
        let now = Instant::now();
        match caught {
            Caught::End(signal) => {
                if self.shutdown.signaled(signal, now) {
                    self.head.send(Request::Stop(Cause::Interrupted(signal)));
                }
            }
            Caught::Forward(signal) => self.head.send(Request::Signal(signal)),
            Caught::Suspend => {
                // Ranks have no shell, and the kernel drops TSTP for such process groups.
                self.head
                    .send(Request::Signal(Signal(Named::SIGSTOP as i32)));
                // The head may stop with us. A status comes back only after the signal has
                // reached every node.
                self.ask_for_status();
                self.suspending = Some(now + SUSPEND_TIMEOUT);
            }
            Caught::Resume => {
                self.suspending = None;
                self.head.send(Request::Signal(Signal::CONT));
            }
        }
    }

    fn ask_for_status(&mut self) {
        self.statuses_awaited += 1;
        self.head.send(Request::Status { stacks: false });
    }

    fn suspend(&mut self) {
        if self.suspending.take().is_some() {
            signals::act_by_default(Caught::Suspend);
        }
    }

    fn fail(&mut self, cause: Cause) {
        self.own_failure.get_or_insert(cause.status());
        self.reporter.failed(None, &cause, &mut self.output);
        if self.finished.is_none() && self.shutdown.failed() {
            self.head.send(Request::Stop(cause));
        }
    }

    fn finish(&mut self, status: u8) {
        self.finished = Some(status);
        self.outcome.end(SystemTime::now());
        let measured = self.usage.take();
        let usage = measured.as_ref().map(|it| &it.usage);
        if let Some(Err(error)) = self.recorder.take().map(|it| it.finish(usage)) {
            self.fail_to_write(&error);
        }
        if let Some(measured) = measured.filter(|_| self.options.usage.summary) {
            for report in measured.summary() {
                self.say(Verbosity::Quiet, &report);
            }
            if let Err(error) = measured.write_file(status) {
                self.fail_to_write(&error);
            }
        }
        self.output.finish();
    }

    fn fail_to_write(&mut self, error: &dyn std::error::Error) {
        let why = error.to_string();
        self.fail(Cause::Client { why, status: 1 });
    }

    fn say(&mut self, from: Verbosity, report: &Report) {
        self.reporter.say(from, report, &mut self.output);
    }

    /// Does what is due, and returns when the next thing will be.
    fn keep_deadlines(&mut self) -> Option<Instant> {
        let now = Instant::now();
        if self.suspending.is_some_and(|at| at <= now) {
            self.suspend();
        }
        if self
            .usage
            .as_mut()
            .is_some_and(|it| it.take_due_sample(now))
        {
            self.ask_for_status();
        }
        let for_a_sample = self.usage.as_ref().and_then(usage::Recorder::next_sample);
        let for_the_job = self.await_job(now);
        let for_readers = self.await_readers();
        [self.suspending, for_a_sample, for_the_job, for_readers]
            .into_iter()
            .flatten()
            .min()
    }

    fn await_job(&mut self, now: Instant) -> Option<Instant> {
        let (signal, since) = self
            .shutdown
            .interrupted()
            .filter(|_| self.finished.is_none())?;
        if now < since + GRACE_NOTED_AFTER {
            return Some(since + GRACE_NOTED_AFTER);
        }
        if let Some(grace) = self.grace.take() {
            let note = format!(
                "the ranks have {} to end; another Ctrl-C kills them at once",
                words::duration(grace)
            );
            self.say(Verbosity::Normal, &Report::note(note));
        }
        let deadline = self.shutdown.head_deadline()?;
        if now < deadline {
            return Some(deadline);
        }
        let report = Report::error("the head has not confirmed that the job has ended");
        self.say(Verbosity::Quiet, &report);
        self.finish(Cause::Interrupted(signal).status());
        None
    }

    fn await_readers(&mut self) -> Option<Instant> {
        let output_deadline = self.shutdown.output_deadline()?;
        loop {
            let (gave_up, next) = self.output.give_up_stalled(
                output_deadline.since,
                output_deadline.streams,
                output_deadline.files,
            );
            if !gave_up {
                return next;
            }
            self.own_failure
                .get_or_insert(output_deadline.cause.status());
            let report = Report::warning("output was dropped, because nothing was reading it");
            self.say(Verbosity::Quiet, &report);
        }
    }
}
