//! The kernel's count of processes that it killed for want of memory.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Jobs that start within this time share a reading, which costs the kernel 0.1 ms.
const BASELINE_AGE: Duration = Duration::from_millis(20);

/// The file with the narrowest count that covers the ranks: their cgroup's, or the node's.
pub(super) struct KillCounter {
    file: PathBuf,
    baseline: Option<(Instant, Option<u64>)>,
}

impl KillCounter {
    pub fn find() -> Self {
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let mut files = memberships.lines().filter_map(file_of_cgroup);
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
        let counts = fs::read_to_string(&self.file).ok()?;
        (counts.lines()).find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
    }
}

fn file_of_cgroup(membership: &str) -> Option<PathBuf> {
    let (controllers, group) = membership.split_once(':')?.1.split_once(":/")?;
    let (root, file) = match controllers {
        "" => ("/sys/fs/cgroup", "memory.events"),
        "memory" => ("/sys/fs/cgroup/memory", "memory.oom_control"),
        _ => return None,
    };
    Some(Path::new(root).join(group).join(file))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_cgroup_versions_name_their_counter() {
        assert_eq!(
            file_of_cgroup("0::/slurm/job_7"),
            Some("/sys/fs/cgroup/slurm/job_7/memory.events".into())
        );
        assert_eq!(
            file_of_cgroup("4:memory:/job"),
            Some("/sys/fs/cgroup/memory/job/memory.oom_control".into())
        );
        assert_eq!(file_of_cgroup("3:cpuset:/job"), None);
    }
}
