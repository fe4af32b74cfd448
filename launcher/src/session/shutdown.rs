//! When to stop the job, and how long to wait for it and for the readers. No I/O and no clock.
//!
//! As a rule we wait as long as a reader takes. Once the user or the time limit has asked for the
//! end, every wait has a bound.

use std::time::{Duration, Instant};

use client::{Cause, Signal};
use nix::sys::signal::Signal as Named;

/// How long a stream or the files may stand still once the end was asked for.
const STREAM_TIMEOUT: Duration = Duration::from_secs(1);
const FILE_TIMEOUT: Duration = Duration::from_secs(30);
/// Both, once it was asked for twice.
const FORCED_TIMEOUT: Duration = Duration::from_millis(200);
/// How long the head may take beyond the grace period.
const HEAD_TIMEOUT: Duration = Duration::from_secs(15);
const FORCED_HEAD_TIMEOUT: Duration = Duration::from_secs(3);
/// `timeout` and some schedulers send TERM both to a process and to its group.
const SAME_REQUEST: Duration = Duration::from_millis(100);

pub struct Shutdown {
    grace: Duration,
    timeout: Option<Duration>,
    time_up: Option<Instant>,
    /// The head takes a second `Stop` for an order to kill.
    stop_sent: bool,
    interrupted: Option<(Signal, Instant)>,
    forced: Option<Instant>,
}

/// From `since` on, output that stands still for this long is dropped.
pub struct OutputDeadline {
    pub since: Instant,
    pub streams: Duration,
    pub files: Duration,
    pub cause: Cause,
}

impl Shutdown {
    pub fn new(grace: Duration, timeout: Option<Duration>) -> Self {
        Self {
            grace,
            timeout,
            time_up: None,
            stop_sent: false,
            interrupted: None,
            forced: None,
        }
    }

    /// The job has left the queue, so its time runs.
    pub fn launched(&mut self, now: Instant) {
        let limit = self.timeout.and_then(|timeout| now.checked_add(timeout));
        self.time_up = self.time_up.or(limit);
    }

    pub fn requeued(&mut self) {
        self.time_up = None;
    }

    pub fn timed_out(&mut self, now: Instant) {
        self.time_up = Some(self.time_up.map_or(now, |at| at.min(now)));
    }

    /// The grace period is the scheduler's, and not known.
    pub fn leave_to_scheduler(&mut self) {
        self.grace = Duration::MAX;
    }

    /// The client cannot go on. Returns whether to send `Stop`.
    pub fn failed(&mut self) -> bool {
        !std::mem::replace(&mut self.stop_sent, true)
    }

    /// Returns whether to send `Stop`.
    pub fn signaled(&mut self, signal: Signal, now: Instant) -> bool {
        let Some((_, first)) = self.interrupted else {
            self.interrupted = Some((signal, now));
            return self.failed();
        };
        // A terminal that closes sends HUP through both the shell and the kernel.
        let insists = match Named::try_from(signal.0) {
            Ok(Named::SIGHUP) => false,
            Ok(Named::SIGTERM) => now >= first + SAME_REQUEST,
            _ => true,
        };
        if insists {
            self.forced.get_or_insert(now);
        }
        insists
    }

    /// The signal with which the user first asked for the end, and when.
    pub fn interrupted(&self) -> Option<(Signal, Instant)> {
        self.interrupted
    }

    pub fn output_deadline(&self) -> Option<OutputDeadline> {
        let (since, cause) = match self.interrupted {
            Some((signal, at)) => (at, Cause::Interrupted(signal)),
            None => (
                self.time_up?,
                Cause::Timeout(self.timeout.unwrap_or_default()),
            ),
        };
        let timeout = |usual| self.forced.map_or(usual, |_| FORCED_TIMEOUT);
        Some(OutputDeadline {
            since,
            streams: timeout(STREAM_TIMEOUT),
            files: timeout(FILE_TIMEOUT),
            cause,
        })
    }

    /// When to leave without the head's last word.
    pub fn head_deadline(&self) -> Option<Instant> {
        let (_, interrupted) = self.interrupted?;
        match self.forced {
            Some(forced) => Some(forced + FORCED_HEAD_TIMEOUT),
            None => interrupted.checked_add(self.grace.saturating_add(HEAD_TIMEOUT)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HUP: Signal = Signal(1);
    const INT: Signal = Signal(2);

    fn shutdown() -> (Shutdown, Instant) {
        let timeout = Some(Duration::from_secs(60));
        (
            Shutdown::new(Duration::from_secs(10), timeout),
            Instant::now(),
        )
    }

    #[test]
    fn a_second_interrupt_kills_and_shortens_the_waits() {
        let (mut shutdown, now) = shutdown();
        assert!(shutdown.signaled(INT, now));
        let patient = shutdown.head_deadline();
        assert!(shutdown.signaled(INT, now));
        assert!(shutdown.head_deadline() < patient);
        assert_eq!(shutdown.output_deadline().unwrap().files, FORCED_TIMEOUT);
    }

    #[test]
    fn a_signal_that_arrives_twice_leaves_the_grace_period_alone() {
        let (mut shutdown, now) = shutdown();
        assert!(shutdown.signaled(Signal::TERM, now));
        assert!(!shutdown.signaled(Signal::TERM, now + SAME_REQUEST / 2));
        assert!(!shutdown.signaled(HUP, now + SAME_REQUEST));
        assert!(shutdown.signaled(Signal::TERM, now + SAME_REQUEST));
    }

    #[test]
    fn ctrl_c_that_also_ends_the_reader_is_one_request_in_either_order() {
        let (mut reader_first, now) = shutdown();
        assert!(reader_first.failed());
        assert!(!reader_first.signaled(INT, now));
        let (mut signal_first, now) = shutdown();
        assert!(signal_first.signaled(INT, now));
        assert!(!signal_first.failed());
    }

    #[test]
    fn the_time_limit_runs_from_the_first_launch() {
        let (mut shutdown, now) = shutdown();
        assert!(shutdown.output_deadline().is_none());
        shutdown.launched(now);
        shutdown.launched(now + SAME_REQUEST);
        assert_eq!(
            shutdown.output_deadline().unwrap().since,
            now + Duration::from_secs(60)
        );
    }
}
