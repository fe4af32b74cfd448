//! The job that looks around on a host, and the reading of what it prints.

use std::time::Duration;

use client::{AppSpec, Forward, JobOptions, JobSpec, Stdin, Stdout, WorkingDirectory};
use placement::{BindTo, HostSelection, Policy, Request};

/// It runs in the job's scratch directory, with the limits that a rank would have.
const SCRIPT: &str = r#"
export LC_ALL=C
unset OMP_NUM_THREADS OMP_THREAD_LIMIT
echo "cpus $(nproc)"
echo "scratch $(stat -f -c '%a %S' .)"
echo "shm $(stat -f -c '%a %S' /dev/shm)"
echo "fabrics $(ls /sys/class/infiniband 2>/dev/null | wc -l)"
cat /proc/self/limits
"#;

/// Beyond the two deadlines of a daemon's start: for its command, and for its link.
const TIME_TO_RUN: Duration = Duration::from_secs(10);

pub const UNLIMITED: u64 = u64::MAX;

/// Sizes are in bytes, limits the soft ones. What the host could not tell is `None`.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Facts {
    pub cpus: Option<u64>,
    pub scratch_space: Option<u64>,
    pub shared_memory_space: Option<u64>,
    pub has_fabric: bool,
    pub open_files: Option<u64>,
    pub processes: Option<u64>,
    pub locked_memory: Option<u64>,
}

/// `host` is an index into the run's hosts.
pub fn one_rank_on(host: usize) -> Request {
    let hosts = HostSelection::from_list(&format!("+n{host}"));
    Request {
        count: Some(1),
        hosts: hosts.expect("any index can be written so"),
        policy: Policy {
            bind_to: Some(BindTo::NONE),
            oversubscribe: Some(true),
            ..Policy::default()
        },
    }
}

pub fn job(host: usize, launch_deadline: Duration) -> JobSpec {
    JobSpec {
        apps: vec![AppSpec {
            argv: ["/bin/sh", "-c", SCRIPT].map(Into::into).into(),
            directory: WorkingDirectory::Scratch,
            placement: one_rank_on(host),
            ..AppSpec::default()
        }],
        options: JobOptions {
            forward: Forward::Exports,
            stdin: Stdin::None,
            stdout: Stdout::Pipe,
            timeout: Some(
                launch_deadline
                    .saturating_mul(2)
                    .saturating_add(TIME_TO_RUN),
            ),
            trace: true,
            ..JobOptions::default()
        },
        ..JobSpec::default()
    }
}

impl Facts {
    pub fn parse(output: &str) -> Self {
        let field = |label: &str, index: usize| {
            let line = output.lines().find_map(|line| line.strip_prefix(label))?;
            match line.split_whitespace().nth(index)? {
                "unlimited" => Some(UNLIMITED),
                number => number.parse().ok(),
            }
        };
        let space = |label| Some(field(label, 0)?.saturating_mul(field(label, 1)?));
        Self {
            cpus: field("cpus ", 0),
            scratch_space: space("scratch "),
            shared_memory_space: space("shm "),
            has_fabric: field("fabrics ", 0).is_some_and(|count| count > 0),
            open_files: field("Max open files ", 0),
            processes: field("Max processes ", 0),
            locked_memory: field("Max locked memory ", 0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_host_could_not_tell_is_left_unknown() {
        let output = "cpus \nscratch 10 4096\nshm \nfabrics 2\n\
            Max open files    1024       4096       files\n\
            Max locked memory unlimited  unlimited  bytes\n";
        let expected = Facts {
            scratch_space: Some(40960),
            has_fabric: true,
            open_files: Some(1024),
            locked_memory: Some(UNLIMITED),
            ..Facts::default()
        };
        assert_eq!(Facts::parse(output), expected);
    }
}
