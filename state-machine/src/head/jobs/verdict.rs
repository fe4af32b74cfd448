//! Which endings are a reason to start a job again.

use super::Job;
use crate::{Cause, Fault, OnHang, Signal};

/// Of the jobs of one attempt, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Restart,
    /// The failure may be the ranks' answer to this signal.
    Signaled(Signal),
    /// Someone wanted the end, or the next attempt would meet the same.
    Final,
}

impl Job {
    pub(super) fn is_waiting_restart(&self) -> bool {
        self.spec.options.restarts.count > 0 && self.spawner().is_none() && self.launched.is_none()
    }

    /// Of a job that has ended. `None` if it has no say.
    pub fn verdict(&self) -> Option<Verdict> {
        let stop = self
            .stop()
            .filter(|it| it.reported && self.decides_status());
        let has_run = |fault: &Fault| match fault {
            Fault::NotStarted(_) | Fault::OtherMpi(_) | Fault::Refused(_) => false,
            // This is how a shell or the dynamic loader says that it could not start a program.
            Fault::Exited(126 | 127) => false,
            fault => fault.status() != 0,
        };
        let is_failure = match &stop?.cause {
            Cause::Ranks(failures) => failures.iter().all(|it| has_run(&it.fault)),
            Cause::NodeLost { .. } | Cause::Daemon(_) => true,
            Cause::Hung(_) => self.spec.options.on_hang == Some(OnHang::Restart),
            Cause::Relative(_) => return None,
            _ => false,
        };
        Some(match self.signals.reason_to_end() {
            _ if !is_failure => Verdict::Final,
            Some(signal) => Verdict::Signaled(signal),
            None => Verdict::Restart,
        })
    }
}
