//! The limits on the memory of this process and its children: their cgroups', and the node's own.

use std::fs;
use std::path::{Path, PathBuf};

use procfs::{Current, Meminfo};
use state_machine::{MemoryLimit, MemoryScope};

/// What one version of cgroups calls things.
pub(crate) struct CgroupNames {
    root: &'static str,
    pub events: &'static str,
    limit: &'static str,
    /// The lines of `memory.stat` that count what the kernel cannot just drop.
    held: [&'static str; 2],
}

const VERSION_1: CgroupNames = CgroupNames {
    root: "/sys/fs/cgroup/memory",
    events: "memory.oom_control",
    limit: "memory.limit_in_bytes",
    held: ["total_rss", "total_shmem"],
};

const VERSION_2: CgroupNames = CgroupNames {
    root: "/sys/fs/cgroup",
    events: "memory.events",
    limit: "memory.max",
    held: ["anon", "shmem"],
};

/// The directories of this process's cgroups that may control memory.
pub(crate) fn own_cgroups() -> Vec<(PathBuf, &'static CgroupNames)> {
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    memberships.lines().filter_map(cgroup).collect()
}

fn cgroup(membership: &str) -> Option<(PathBuf, &'static CgroupNames)> {
    let (controllers, group) = membership.split_once(':')?.1.split_once(":/")?;
    let names = match controllers {
        "" => &VERSION_2,
        "memory" => &VERSION_1,
        _ => return None,
    };
    Some((Path::new(names.root).join(group), names))
}

/// Reads one of the `NAME NUMBER` lines of a kernel file.
pub(crate) fn counter(lines: &str, name: &str) -> Option<u64> {
    (lines.lines()).find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

/// The limit that leaves the least room. A scheduler sets its own on a cgroup above ours.
pub(crate) fn nearest_limit() -> Option<MemoryLimit> {
    let mut limits = Vec::from_iter(of_node());
    for (directory, names) in own_cgroups() {
        let groups = directory.ancestors();
        let groups = groups.take_while(|group| group.starts_with(names.root));
        limits.extend(groups.filter_map(|group| of_cgroup(group, names)));
    }
    limits.into_iter().min_by_key(MemoryLimit::room)
}

fn of_node() -> Option<MemoryLimit> {
    let memory = Meminfo::current().ok()?;
    Some(MemoryLimit {
        scope: MemoryScope::Node,
        bytes: memory.mem_total,
        used_bytes: memory.mem_total.saturating_sub(memory.mem_available?),
    })
}

fn of_cgroup(group: &Path, names: &CgroupNames) -> Option<MemoryLimit> {
    let read = |name| fs::read_to_string(group.join(name)).ok();
    let bytes = read(names.limit)?.trim().parse().ok()?;
    let counters = read("memory.stat")?;
    let held = names.held.iter().filter_map(|it| counter(&counters, it));
    Some(MemoryLimit {
        scope: MemoryScope::Cgroup,
        bytes,
        used_bytes: held.sum(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_cgroup_versions_name_their_counter() {
        let events = |line| cgroup(line).map(|(group, names)| group.join(names.events));
        assert_eq!(
            events("0::/slurm/job_7"),
            Some("/sys/fs/cgroup/slurm/job_7/memory.events".into())
        );
        assert_eq!(
            events("4:memory:/job"),
            Some("/sys/fs/cgroup/memory/job/memory.oom_control".into())
        );
        assert_eq!(events("3:cpuset:/job"), None);
    }

    #[test]
    fn a_cgroup_holds_what_is_not_cache_and_may_have_no_limit() {
        let group = tempfile::tempdir().unwrap();
        let write = |name, text| fs::write(group.path().join(name), text).unwrap();
        write("memory.stat", "anon_thp 1\nanon 60\nfile 900\nshmem 5\n");
        write("memory.max", "1000\n");
        let limit = of_cgroup(group.path(), &VERSION_2).unwrap();
        assert_eq!((limit.used_bytes, limit.bytes), (65, 1000));
        write("memory.max", "max\n");
        assert_eq!(of_cgroup(group.path(), &VERSION_2), None);
    }
}
