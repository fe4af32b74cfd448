//! What a client has learnt of its job by the end.

use std::fmt::Display;
use std::time::{Duration, SystemTime};

use client::{Cause, Notice, ResourceUsage};

pub struct Outcome {
    pub status: u8,
    /// The first line of the report, if the job failed.
    pub why: Option<String>,
    /// The first that the head gave.
    pub cause: Option<Cause>,
    pub is_head_lost: bool,
    pub submitted: SystemTime,
    /// When it left the queue, if it did.
    pub launched: Option<SystemTime>,
    pub ended: SystemTime,
    /// Without those of the jobs that it spawned.
    pub hosts: Vec<String>,
    /// With that of the jobs that it spawned.
    pub usage: Option<ResourceUsage>,
    /// From its launch to its end, by the head's clock.
    pub elapsed: Option<Duration>,
}

impl Outcome {
    pub fn submitted_now() -> Self {
        let now = SystemTime::now();
        Self {
            status: 0,
            why: None,
            cause: None,
            is_head_lost: false,
            submitted: now,
            launched: None,
            ended: now,
            hosts: Vec::new(),
            usage: None,
            elapsed: None,
        }
    }

    /// Of a job that could not even be submitted.
    pub fn refused(why: &dyn Display) -> Self {
        let why = why.to_string();
        Self {
            status: 1,
            why: why.lines().next().map(Into::into),
            cause: Some(Cause::Refused(why)),
            ..Self::submitted_now()
        }
    }

    pub(super) fn note(&mut self, notice: &Notice, now: SystemTime) {
        match notice {
            Notice::Mapped { hosts, .. } if self.launched.is_none() => {
                self.launched = Some(now);
                self.hosts = hosts.iter().map(|host| host.name.clone()).collect();
            }
            Notice::Failed { cause, .. } if self.cause.is_none() => {
                self.cause = Some(cause.clone());
            }
            Notice::Requeued(_) => self.launched = None,
            Notice::Restarting(_) => (self.launched, self.cause) = (None, None),
            &Notice::Usage { usage, elapsed } => {
                (self.usage, self.elapsed) = (Some(usage), elapsed)
            }
            _ => {}
        }
    }

    /// A busy client reads of the launch or of the end late, so the head's measure counts.
    pub(super) fn end(&mut self, now: SystemTime) {
        self.ended = now;
        if let Some((launched, elapsed)) = self.launched.as_mut().zip(self.elapsed)
            && let Some(latest) = now.checked_sub(elapsed)
        {
            *launched = latest.min(*launched);
            self.ended = *launched + elapsed;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notice_that_is_read_late_changes_no_time() {
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        for (launch_read, end_read) in [(10, 15), (14, 15), (10, 60)] {
            let mut outcome = Outcome::submitted_now();
            outcome.launched = Some(at(launch_read));
            let (usage, elapsed) = (Default::default(), Some(Duration::from_secs(5)));
            outcome.note(&Notice::Usage { usage, elapsed }, at(end_read));
            outcome.end(at(end_read));
            assert_eq!((outcome.launched, outcome.ended), (Some(at(10)), at(15)));
        }
    }
}
