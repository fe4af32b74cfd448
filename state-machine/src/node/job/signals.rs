//! A scheduler's signals, which may come by several paths and reach each rank once.
//!
//! Depending on how it tracks processes, a scheduler signals all of them or only the daemon.
//! The keeper tells which: what has come to it has come to the ranks.

use std::time::Duration;

use super::{NodeJob, Phase};
use crate::node::{JobTimer, Outbox};
use crate::tree::JobReport;
use crate::{LocalEffect, SAME_SIGNAL, Signal, Time};

/// How long after the daemon the keeper may get the same signal.
const AWAIT_KEEPER: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    Keeper,
    Daemon,
    Head,
}

impl NodeJob {
    pub fn scheduler_signal(&mut self, signal: Signal, via: Via, out: &mut Outbox) {
        // Even if the ranks have gone, since this may be why.
        if via != Via::Head {
            out.report_job(self.id, JobReport::Signaled(signal));
        }
        if matches!(self.phase, Phase::Releasing | Phase::Released) {
            return;
        }
        let timer = self.timer(JobTimer::Relay(signal));
        if !self.has_just_had(signal, out.now) {
            self.signals.insert(signal, out.now);
            out.timers.set(timer, out.now + AWAIT_KEEPER);
        }
        if via == Via::Keeper {
            out.timers.cancel(timer);
        }
        if signal == Signal::TERM && !self.options().forwards_term {
            (self.stopping, self.is_terminated) = (true, true);
            self.cancel(&[JobTimer::Kill, JobTimer::Linger, JobTimer::Stuck], out);
            self.limit_draining(out);
            out.effect(LocalEffect::WatchScheduler(self.id));
        }
    }

    /// Where Slurm tracks processes by parentage, it loses them once the batch script has ended.
    pub fn scheduler_gone(&self, out: &mut Outbox) {
        if self.is_terminated && !self.is_released() {
            self.due_within(JobTimer::Kill, self.options().grace, out);
        }
    }

    fn has_just_had(&self, signal: Signal, now: Time) -> bool {
        self.signals
            .get(&signal)
            .is_some_and(|&at| now < at + SAME_SIGNAL)
    }

    /// When it last had a signal on which ranks may save their work. INT is how srun is ended.
    pub fn last_warning(&self) -> Option<Time> {
        let is_warning =
            |signal: Signal| signal != Signal::INT && (self.is_terminated || !self.stopping);
        let warnings = self
            .signals
            .iter()
            .filter(|(signal, _)| is_warning(**signal));
        warnings
            .map(|(_, &at)| at)
            .max()
            .filter(|_| !self.is_released())
    }

    /// What still holds the output after the scheduler's TERM may be the program itself, whose
    /// wrapper script has died.
    pub(super) fn limit_draining(&self, out: &mut Outbox) {
        if self.is_terminated && matches!(self.phase, Phase::Draining { .. }) {
            self.due_within(JobTimer::Kill, crate::TIME_TO_SAVE, out);
        }
    }
}
