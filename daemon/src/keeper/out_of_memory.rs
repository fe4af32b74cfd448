//! The kernel's count of processes that it killed for want of memory.

use std::fs;
use std::path::{Path, PathBuf};

/// The file with the narrowest count that covers the ranks: their cgroup's, or the node's.
pub(super) struct KillCounter(PathBuf);

impl KillCounter {
    pub fn find() -> Self {
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let mut files = memberships.lines().filter_map(file_of_cgroup);
        let file = files.find(|file| file.exists());
        Self(file.unwrap_or_else(|| "/proc/vmstat".into()))
    }

    pub fn read(&self) -> Option<u64> {
        let counts = fs::read_to_string(&self.0).ok()?;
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
