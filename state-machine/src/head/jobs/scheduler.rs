//! A scheduler's signals: every rank gets each once, and has the scheduler's own time to save.
//!
//! A signal may come to the client, to some nodes or to all. The head collects these copies for a
//! moment, and then relays the signal to the nodes that have reported none.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};
use std::time::Duration;

use super::{Grace, Job, Jobs, State};
use crate::head::context::{Context, Event, JobTimer};
use crate::tree::JobOrder;
use crate::{Cause, Fault, JobId, NodeId, RankFailure, Signal, TIME_TO_SAVE, Time, Warning};

/// How far apart a scheduler may signal two nodes.
const AWAIT_COPIES: Duration = Duration::from_secs(1);
/// How long after a rank a scheduler may signal its keeper. The rank can have exited by then.
const AWAIT_SIGNAL: Duration = Duration::from_millis(250);
/// srun's word that a step was cancelled takes a longer way than the end of a link.
const AWAIT_SCHEDULER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Signals {
    /// With the nodes that have each.
    unrelayed: BTreeMap<Signal, BTreeSet<NodeId>>,
    /// Until when the ranks may be saving their work, after a warning.
    pub(super) saving_until: Option<Time>,
    terminated: bool,
    /// The last that the ranks were sent, and when.
    last: Option<(Signal, Time)>,
    /// TERM or INT, if the ranks were sent one to deal with.
    ends_job: Option<Signal>,
    /// That of `--warn-before`, once its time has come.
    pub(super) last_call: Option<Signal>,
    /// The one that the job's failure may have followed from.
    answered: Option<Signal>,
}

impl Signals {
    fn note_sent(&mut self, signal: Signal, now: Time) {
        match signal {
            Signal::STOP | Signal::CONT => {}
            Signal::TERM | Signal::INT => self.ends_job = Some(signal),
            _ => self.last = Some((signal, now)),
        }
    }

    /// A signal that only asks for a checkpoint explains neither a crash nor a lost node.
    pub(super) fn note_cause(&mut self, cause: &Cause, now: Time) {
        let explains = |&(sent, at): &(Signal, Time)| {
            let is_other = |it: &RankFailure| matches!(it.fault, Fault::Signaled { signal, .. } if signal != sent);
            now < at + TIME_TO_SAVE
                && matches!(cause, Cause::Ranks(all) if !all.iter().any(is_other))
        };
        self.answered = self.last.filter(explains).map(|(signal, _)| signal);
    }

    /// The signal for which the job has ended, or was about to.
    pub(super) fn reason_to_end(&self) -> Option<Signal> {
        self.ends_job.or(self.last_call).or(self.answered)
    }
}

impl Jobs {
    /// A signal that the client got.
    pub fn forward_signal(&mut self, id: JobId, signal: Signal, cx: &mut Context) {
        if cx.config.in_allocation && ![Signal::STOP, Signal::CONT].contains(&signal) {
            self.scheduler_signal(id, signal, None, cx);
        } else if let Some(job) = self.get_mut(id) {
            job.signals.note_sent(signal, cx.now);
            job.order(JobOrder::Signal(None, signal), cx);
        }
    }

    pub fn terminate_all(&mut self, cx: &mut Context) {
        for id in self.ids() {
            self.scheduler_signal(id, Signal::TERM, None, cx);
        }
    }

    pub(super) fn scheduler_signal(
        &mut self,
        id: JobId,
        signal: Signal,
        node: Option<NodeId>,
        cx: &mut Context,
    ) {
        let Some(job) = self.get_mut(id) else {
            return;
        };
        job.signals.note_sent(signal, cx.now);
        let reached = job.signals.unrelayed.entry(signal).or_default();
        reached.extend(node);
        let is_far = job
            .ranks
            .open_nodes()
            .chain(node)
            .any(|it| it != NodeId::HEAD);
        let due = cx.now + if is_far { AWAIT_COPIES } else { Duration::ZERO };
        cx.timers
            .set_at_latest(job.timer(JobTimer::RelaySignals), due);
        let was_awaited = cx.timers.cancel(job.timer(JobTimer::AwaitSignal));
        if signal != Signal::TERM || job.spec.options.forwards_term {
            if cx.config.in_allocation {
                job.signals.saving_until = Some(cx.now + TIME_TO_SAVE);
            }
            // Decide again, as if the signal had been reported first.
            if was_awaited && let Some(stop) = job.stop() {
                let cause = stop.cause.clone();
                job.signals.note_cause(&cause, cx.now);
                self.fail(id, cause, cx);
            }
        } else if !replace(&mut job.signals.terminated, true) {
            cx.timers.cancel(job.timer(JobTimer::GiveUp));
            if job.spawner().is_none() && job.launched.is_some() {
                cx.warn(job.client, Warning::SchedulerEnding);
            }
            // A batch script often passes the scheduler's TERM on to the launcher.
            let follows = |first: &Cause| was_awaited || *first == Cause::Interrupted(Signal::TERM);
            job.correct_cause(Signal::TERM, follows, cx);
            self.fail(id, Cause::Scheduler(Signal::TERM), cx);
        }
    }

    pub fn awaits_signal(&self, id: JobId, cx: &Context) -> bool {
        self.get(id)
            .is_some_and(|job| cx.timers.is_set(job.timer(JobTimer::AwaitSignal)))
    }

    /// For when no rank can be saving its work.
    pub(super) fn stop_awaiting_signal(&mut self, id: JobId, cx: &mut Context) {
        if self.awaits_signal(id, cx) {
            self.kill_ranks(id, Grace::AfterFailure, cx);
        }
    }

    /// srun has said how the node's task ends.
    pub fn step_ended(&mut self, node: NodeId, cancelled: bool, cx: &mut Context) {
        let follows = |first: &Cause| match first {
            _ if !cancelled => false,
            Cause::Ranks(failures) => failures.iter().all(|it| it.fault.is_kill()),
            first => matches!(first, Cause::NodeLost { .. }),
        };
        for id in self.ids() {
            if let Some(job) = self.get_mut(id).filter(|job| job.ranks.uses(node)) {
                job.correct_cause(Signal::KILL, follows, cx);
                if cx.timers.cancel(job.timer(JobTimer::AwaitScheduler)) {
                    self.end_if_closed(id, cx);
                }
            }
        }
    }
}

impl Job {
    pub fn relay_signals(&mut self, cx: &mut Context) {
        for (signal, reached) in take(&mut self.signals.unrelayed) {
            let others = self.ranks.open_nodes().filter(|it| !reached.contains(it));
            cx.order_job(others, self.id, JobOrder::Relay(signal));
        }
    }

    /// Whether the ranks are left alone for now, although the job is to stop for this cause.
    pub(super) fn lets_ranks_save(&self, cause: &Cause, grace: Grace, cx: &mut Context) -> bool {
        match self.signals.saving_until {
            _ if !self.ranks.has_open_nodes() => false,
            _ if self.signals.terminated => grace != Grace::None,
            Some(until) if until > cx.now && grace == Grace::AfterFailure && is_of_ranks(cause) => {
                let timer = self.timer(JobTimer::TimeToSave);
                if !cx.timers.is_set(timer) && self.ranks.live() > 1 {
                    cx.warn(self.client, Warning::MayBeSaving(until.since(cx.now)));
                }
                cx.timers.set(timer, until);
                true
            }
            _ => false,
        }
    }

    /// Leaves the ranks alone for a moment, unless none runs or they are being stopped already.
    pub(super) fn await_signal(&self, cx: &mut Context) -> bool {
        let waits = self.stop().is_none() && self.ranks.has_open_nodes();
        if waits {
            cx.timers
                .set(self.timer(JobTimer::AwaitSignal), cx.now + AWAIT_SIGNAL);
        }
        waits
    }

    /// The job does not end before Slurm has had time to say that it killed a lost daemon.
    pub(super) fn await_scheduler(&self, cx: &mut Context) {
        let timer = self.timer(JobTimer::AwaitScheduler);
        cx.timers.set_at_latest(timer, cx.now + AWAIT_SCHEDULER);
    }

    /// The first cause may turn out to have followed from the scheduler's signal.
    fn correct_cause(
        &mut self,
        signal: Signal,
        follows: impl Fn(&Cause) -> bool,
        cx: &mut Context,
    ) {
        if let State::Stopping(stop) = &mut self.state
            && follows(&stop.cause)
        {
            let old = replace(&mut stop.cause, Cause::Scheduler(signal)).status();
            let (client, new) = (self.client, stop.cause.status());
            cx.raise(Event::ExitStatusCorrected { client, old, new });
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

/// Whether the ranks may have died of a signal that is not reported yet, or exited on it.
pub(super) fn may_answer_signal(cause: &Cause) -> bool {
    let may_answer = |failure: &RankFailure| match failure.fault {
        Fault::Exited(_) | Fault::NotFinalized => true,
        Fault::Signaled { signal, .. } => !is_crash(signal),
        _ => false,
    };
    matches!(cause, Cause::Ranks(failures) if failures.iter().all(may_answer))
}

/// ILL, ABRT, BUS, FPE, KILL and SEGV.
fn is_crash(Signal(number): Signal) -> bool {
    matches!(number, 4 | 6..=9 | 11)
}
