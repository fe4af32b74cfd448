//! The kernel's count of processes that it killed for want of memory.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::os::memory;

/// Jobs that start within this time share a reading, which costs the kernel 0.1 ms.
const BASELINE_AGE: Duration = Duration::from_millis(20);

/// The file with the narrowest count that covers the ranks: their cgroup's, or the node's.
pub(super) struct KillCounter {
    file: PathBuf,
    baseline: Option<(Instant, Option<u64>)>,
}

impl KillCounter {
    pub fn find() -> Self {
        let cgroups = memory::own_cgroups().into_iter();
        let mut files = cgroups.map(|(group, names)| group.join(names.events));
        let file = files.find(|file| file.exists());
        Self {
            file: file.unwrap_or_else(|| "/proc/vmstat".into()),
            baseline: None,
        }
    }

    /// The count as of a moment ago, for a job that is about to start.
    pub fn baseline(&mut self) -> Option<u64> {
        let recent = self.baseline.filter(|(at, _)| at.elapsed() < BASELINE_AGE);
        let baseline = recent.unwrap_or_else(|| (Instant::now(), self.read()));
        self.baseline.insert(baseline).1
    }

    pub fn read(&self) -> Option<u64> {
        memory::counter(&fs::read_to_string(&self.file).ok()?, "oom_kill")
    }
}
