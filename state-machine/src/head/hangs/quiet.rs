//! When a job's ranks are looked at, and when their silence becomes a hang.

use std::time::Duration;

use crate::Time;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(250);
const LONGEST_INTERVAL: Duration = Duration::from_secs(15);
const SHORTEST_WINDOW: Duration = Duration::from_secs(1);
/// Meanwhile the daemon traces the ranks, and no debugger can.
const LONGEST_WINDOW: Duration = Duration::from_secs(10);
/// Time alone is no evidence: the head may have been suspended along with the job.
const LOOKS_BEFORE_WINDOW: u32 = 2;

/// The time since the last sign of progress.
pub struct Quiet {
    pub limit: Duration,
    since: Time,
    looks: u32,
    is_reported: bool,
}

impl Quiet {
    pub fn new(limit: Duration, now: Time) -> Self {
        Self {
            limit,
            since: now,
            looks: 0,
            is_reported: false,
        }
    }

    /// From the end of one look to the next.
    pub fn interval(&self) -> Duration {
        (self.limit / 8).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)
    }

    /// How long a look that begins now waits for an MPI call to return. Only the last does.
    pub fn window(&self, now: Time) -> Duration {
        let window = (self.limit / 2).clamp(SHORTEST_WINDOW, LONGEST_WINDOW);
        let is_last = now.since(self.since) + window >= self.limit;
        match is_last && self.looks >= LOOKS_BEFORE_WINDOW && !self.is_reported {
            true => window,
            false => Duration::ZERO,
        }
    }

    /// A look has found nothing. Returns whether that makes a hang, which it does once.
    pub fn goes_on(&mut self, window: Duration, now: Time) -> bool {
        let is_hang = !window.is_zero() && now.since(self.since) >= self.limit;
        self.looks = self.looks.saturating_add(1);
        self.is_reported |= is_hang;
        is_hang
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Those of the looks that begin at these times which find a hang.
    fn hangs(limit: u64, seconds: impl IntoIterator<Item = u64>) -> Vec<u64> {
        let mut quiet = Quiet::new(Duration::from_secs(limit), Time::default());
        let is_hang = |&second: &u64| {
            let now = Time::default() + Duration::from_secs(second);
            let window = quiet.window(now);
            quiet.goes_on(window, now + window)
        };
        seconds.into_iter().filter(is_hang).collect()
    }

    #[test]
    fn a_hang_is_found_once_and_not_before_its_time() {
        assert_eq!(hangs(600, (0..2000).step_by(5)), [590]);
    }

    #[test]
    fn a_job_that_was_suspended_is_looked_at_again_first() {
        assert_eq!(hangs(600, [9000, 9015, 9030, 9045]), [9030]);
    }
}
