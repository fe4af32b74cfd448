//! The daemon's clock: the wall clock as it was at the first reading, advanced monotonically.

use std::sync::LazyLock;
use std::time::{Instant, SystemTime};

use state_machine::Time;

static ORIGIN: LazyLock<(Instant, Time)> = LazyLock::new(|| {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    (Instant::now(), Time(0) + since_epoch)
});

/// The time on the clock that stamps this process's log entries.
pub fn now() -> Time {
    let (instant, time) = *ORIGIN;
    time + instant.elapsed()
}
