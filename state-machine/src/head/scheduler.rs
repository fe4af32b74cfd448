//! A scheduler's signals: every rank gets each once, and has the scheduler's own time to save.
//!
//! A signal may come to the client, to some nodes or to all. The head collects these copies for a
//! moment, and then relays the signal to the nodes that have reported none.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::time::Duration;

use super::ending::Haste;
use super::job::Stop;
use super::{Head, JobTimer, Timer};
use crate::TIME_TO_SAVE;
use crate::tree::JobOrder;
use crate::{Cause, Fault, JobId, NodeId, Signal, Time, Warning};

/// How far apart a scheduler may signal two nodes.
const AWAIT_COPIES: Duration = Duration::from_secs(1);
/// srun's word that a step was cancelled takes a longer way than the end of a link.
const AWAIT_SCHEDULER: Duration = Duration::from_secs(1);

/// What is known of the Slurm step in which a daemon runs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    None,
    Running,
    Ended,
    Cancelled,
}

#[derive(Default)]
pub struct Signals {
    /// With the nodes that have each.
    unrelayed: BTreeMap<Signal, BTreeSet<NodeId>>,
    /// Until when the ranks may be saving their work, after a warning.
    saving_until: Option<Time>,
    terminated: bool,
}

impl Head {
    /// A signal that the client got.
    pub(super) fn forward_signal(&mut self, id: JobId, signal: Signal) {
        if self.config.in_allocation && ![Signal::STOP, Signal::CONT].contains(&signal) {
            self.scheduler_signal(id, signal, None);
        } else if let Some(job) = self.jobs.get(&id) {
            job.order(JobOrder::Signal(None, signal), &mut self.out);
        }
    }

    pub(super) fn scheduler_signal(&mut self, id: JobId, signal: Signal, node: Option<NodeId>) {
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        job.signals
            .unrelayed
            .entry(signal)
            .or_default()
            .extend(node);
        let is_far = job.open_nodes().any(|node| node != NodeId::HEAD);
        let due = self.out.now + if is_far { AWAIT_COPIES } else { Duration::ZERO };
        self.out
            .timers
            .set_at_latest(Timer::Job(id, JobTimer::RelaySignals), due);
        if signal == Signal::TERM && !job.spec.options.forwards_term {
            self.terminated(id);
        } else if self.config.in_allocation {
            job.signals.saving_until = Some(self.out.now + TIME_TO_SAVE);
        }
    }

    pub(super) fn relay_signals(&mut self, id: JobId) {
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        for (signal, reached) in take(&mut job.signals.unrelayed) {
            let others = job.open_nodes().filter(|node| !reached.contains(node));
            self.out.order_job(others, id, JobOrder::Relay(signal));
        }
    }

    fn terminated(&mut self, id: JobId) {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| !job.signals.terminated) else {
            return;
        };
        job.signals.terminated = true;
        self.out.timers.cancel(Timer::Job(id, JobTimer::GiveUp));
        if job.origin.is_none() && job.launched().is_some() {
            self.out.warn(job.client, Warning::SchedulerEnding);
        }
        // A batch script often passes the scheduler's TERM on to the launcher.
        let cause = Cause::Scheduler(Signal::TERM);
        self.correct_cause(id, &cause, |first| {
            matches!(first, Cause::Interrupted(Signal::TERM))
        });
        self.fail(id, cause);
    }

    /// Whether the ranks are left alone for now, although the job is to stop for this cause.
    pub(super) fn lets_ranks_save(&mut self, id: JobId, cause: &Cause, haste: Haste) -> bool {
        let Some(job) = self
            .jobs
            .get(&id)
            .filter(|job| job.open_nodes().next().is_some())
        else {
            return false;
        };
        if job.signals.terminated {
            return haste != Haste::AtOnce;
        }
        let until = job
            .signals
            .saving_until
            .filter(|&until| until > self.out.now);
        let Some(until) = until.filter(|_| haste == Haste::AfterFailure && is_of_ranks(cause))
        else {
            return false;
        };
        let timer = Timer::Job(id, JobTimer::TimeToSave);
        if !self.out.timers.is_set(timer) && job.launched().is_some_and(|it| it.live > 1) {
            self.out
                .warn(job.client, Warning::MayBeSaving(until.since(self.out.now)));
        }
        self.out.timers.set(timer, until);
        true
    }

    /// The job does not end before Slurm has had time to say that it killed the node's daemon.
    pub(super) fn await_scheduler(&mut self, id: JobId, lost: NodeId) {
        if self.daemon(lost).step == Step::Running {
            let timer = Timer::Job(id, JobTimer::AwaitScheduler);
            self.out
                .timers
                .set_at_latest(timer, self.out.now + AWAIT_SCHEDULER);
        }
    }

    /// srun has said how the node's task ends.
    pub(super) fn step_ended(&mut self, node: NodeId, step: Step) {
        let known = &mut self.daemon_mut(node).step;
        *known = step.max(*known);
        let jobs = self.jobs.values();
        let there = jobs.filter(|job| {
            job.launched()
                .is_some_and(|it| it.parts.contains_key(&node))
        });
        for id in there.map(|job| job.id).collect::<Vec<_>>() {
            self.correct_cause(id, &Cause::Scheduler(Signal::KILL), |first| match first {
                _ if step != Step::Cancelled => false,
                Cause::Ranks(failures) => failures.iter().all(|it| it.fault.is_kill()),
                first => matches!(first, Cause::NodeLost { .. }),
            });
            if self
                .out
                .timers
                .cancel(Timer::Job(id, JobTimer::AwaitScheduler))
            {
                self.finish_if_closed(id);
            }
        }
    }

    /// The first cause may turn out to have been the scheduler's doing.
    fn correct_cause(&mut self, id: JobId, true_cause: &Cause, follows: impl Fn(&Cause) -> bool) {
        if let Some(job) = self.jobs.get_mut(&id)
            && let Some(Stop { cause, .. }) = job.stop.as_mut().filter(|stop| follows(&stop.cause))
        {
            let status = self
                .clients
                .get_mut(&job.client)
                .and_then(|it| it.status.as_mut());
            if let Some(status) = status.filter(|status| **status == cause.status()) {
                *status = true_cause.status();
            }
            cause.clone_from(true_cause);
        }
    }
}

/// Whether ranks that have saved their work, or did not expect the signal, may have caused this.
fn is_of_ranks(cause: &Cause) -> bool {
    match cause {
        Cause::Ranks(failures) => !failures
            .iter()
            .any(|it| matches!(it.fault, Fault::Aborted { .. } | Fault::NotStarted(_))),
        cause => matches!(cause, Cause::ClientGone | Cause::Relative(_)),
    }
}
