//! Whether a job's cpus have more ranks than they can run at once, with those of other runs.
//!
//! Each job says how many ranks it has on which cpus, in the name of an abstract socket. Every run
//! can list those, and the kernel drops a name however its process ends.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::unistd::getpid;
use placement::CpuSet;

use super::cores::bind_abstract;
use crate::os::processes;

const PREFIX: &str = "rankrun/ranks/";
/// So that the name fits a socket's address.
const LONGEST_LIST: usize = 60;

/// A job's ranks on this node.
#[derive(Clone)]
pub(crate) struct Load {
    id: u64,
    ranks: usize,
    cpus: CpuSet,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Crowding {
    #[error("{0} ranks share {1} cpu(s)")]
    Alone(usize, usize),
    #[error("{0} ranks of this and other jobs share {1} cpu(s)")]
    WithOthers(usize, usize),
    #[error("{0} ranks share a quota of {1} cpu(s)")]
    Quota(usize, usize),
}

impl Load {
    pub fn new(bindings: &[Option<CpuSet>], unbound: &CpuSet) -> Self {
        Self {
            id: getrandom::u64().unwrap_or_default(),
            ranks: bindings.len(),
            cpus: (bindings.iter().map(|it| it.as_ref().unwrap_or(unbound))).collect(),
        }
    }

    /// One rank on this process's cpus.
    pub fn announce_least() -> Option<OwnedFd> {
        Self::new(&[None], &processes::affinity(getpid())?).announce()
    }

    /// Other jobs count it until the socket is closed.
    pub(super) fn announce(&self) -> Option<OwnedFd> {
        let mut list = self.cpus.to_string();
        if list.len() > LONGEST_LIST {
            list = format!("{}-{}", self.cpus.first()?, self.cpus.iter().last()?);
        }
        bind_abstract(&format!("{PREFIX}{:x}/{}/{list}", self.id, self.ranks))
    }

    fn parse(name: &str) -> Option<Self> {
        let mut fields = name.split('/');
        Some(Self {
            id: u64::from_str_radix(fields.next()?, 16).ok()?,
            ranks: fields.next()?.parse::<u32>().ok()? as usize,
            cpus: fields.next()?.parse().ok()?,
        })
    }

    /// It reads no file.
    pub fn crowding_alone(&self) -> Option<Crowding> {
        let cpus = self.cpus.len();
        (self.ranks > cpus).then_some(Crowding::Alone(self.ranks, cpus))
    }

    /// `root` holds `proc` and `sys`.
    pub fn crowding(&self, root: &Path) -> Option<Crowding> {
        self.crowding_alone().or_else(|| {
            let sockets = fs::read(root.join("proc/net/unix")).unwrap_or_default();
            let sockets = String::from_utf8_lossy(&sockets);
            let loads = (sockets.lines())
                .filter_map(|line| Self::parse(line.split_once(" @")?.1.strip_prefix(PREFIX)?));
            let is_neighbor = |it: &Self| it.id != self.id && it.cpus.intersects(&self.cpus);
            self.crowding_among(&Vec::from_iter(loads.filter(is_neighbor)), quota(root))
        })
    }

    fn crowding_among(&self, others: &[Self], quota: Option<usize>) -> Option<Crowding> {
        let ranks_within = |cpus: &CpuSet| {
            let confined = others.iter().filter(|other| other.cpus.is_subset(cpus));
            self.ranks + confined.map(|other| other.ranks).sum::<usize>()
        };
        // Ranks that may run elsewhere take our cpus only when those are full too.
        let all = (others.iter()).fold(self.cpus.clone(), |all, other| all.union(&other.cpus));
        let mut counts = [&self.cpus, &all]
            .map(|it| (ranks_within(it), it.len()))
            .into_iter();
        if let Some((ranks, cpus)) = counts.find(|(ranks, cpus)| ranks > cpus) {
            return Some(Crowding::WithOthers(ranks, cpus));
        }
        let ranks = ranks_within(&all);
        (quota.filter(|&quota| ranks > quota)).map(|quota| Crowding::Quota(ranks, quota))
    }
}

/// The cpus' worth of time that this process's cgroup and those above it allow, rounded up.
fn quota(root: &Path) -> Option<usize> {
    let groups = fs::read_to_string(root.join("proc/self/cgroup")).ok()?;
    let hierarchies = groups.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let limits = controllers.is_empty() || controllers.split(',').any(|it| it == "cpu");
        limits.then_some((controllers, Path::new(path)))
    });
    // A container may have its own group mounted as the top, while the path is the host's.
    let quotas = hierarchies.flat_map(|(controllers, path)| {
        path.ancestors().filter_map(move |group| {
            let directory = root.join("sys/fs/cgroup").join(controllers).join(group);
            let read = |name| fs::read_to_string(directory.join(name)).ok();
            let text = match controllers {
                "" => read("cpu.max")?,
                _ => read("cpu.cfs_quota_us")? + " " + &read("cpu.cfs_period_us")?,
            };
            let mut numbers = text.split_whitespace().map(|it| it.parse::<usize>().ok());
            Some(numbers.next()??.div_ceil(numbers.next()??.max(1)))
        })
    });
    quotas.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ranks_that_have_nowhere_else_to_run_crowd_a_job() {
        let load = |text: &str| Load::parse(&format!("0/{text}")).unwrap();
        for (own, others, expected) in [
            ("2/0-3", &["2/0-3"][..], None),
            ("2/0-3", &["2/0-3", "1/3"], Some(Crowding::WithOthers(5, 4))),
            ("2/0-1", &["6/0-7"], None),
            ("2/0-1", &["7/0-7"], Some(Crowding::WithOthers(9, 8))),
            ("2/0-1", &["1/1", "1/0-7"], Some(Crowding::WithOthers(3, 2))),
        ] {
            let others = Vec::from_iter(others.iter().copied().map(load));
            assert_eq!(load(own).crowding_among(&others, None), expected, "{own}");
        }
    }

    #[test]
    fn the_least_quota_counts_in_either_version_of_cgroups() {
        let v1 = |quota| {
            [
                ("cpu,cpuacct/cpu.cfs_quota_us", quota),
                ("cpu,cpuacct/cpu.cfs_period_us", "100000\n"),
            ]
        };
        let v2 = |quota| [("a/b/cpu.max", "max 100000\n"), ("a/cpu.max", quota)];
        for (groups, files, expected) in [
            ("0::/a/b\n", v2("150000 100000\n"), Some(2)),
            ("0::/a/b\n", v2("400000 100000\n"), None),
            ("0::/\n1:cpu,cpuacct:/docker/1\n", v1("100000\n"), Some(1)),
            ("1:cpu,cpuacct:/\n", v1("-1\n"), None),
        ] {
            let root = tempfile::tempdir().unwrap();
            let files = files.map(|(name, text)| (format!("sys/fs/cgroup/{name}"), text));
            for (name, text) in files
                .into_iter()
                .chain([("proc/self/cgroup".into(), groups)])
            {
                let path = root.path().join(name);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, text).unwrap();
            }
            let crowding = Load::parse("0/4/0-63").unwrap().crowding(root.path());
            assert_eq!(crowding, expected.map(|cpus| Crowding::Quota(4, cpus)));
        }
    }
}
