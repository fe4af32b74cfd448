//! Processes that ranks left running: whose they are, and when they die.
//!
//! Only the keeper's own children are killed, since only their pids cannot be reused meanwhile.
//! Their children then pass to the keeper, for the next sweep.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal::SIGKILL, kill, killpg};
use nix::unistd::{Pid, getpgid, getpgrp};
use state_machine::{JobId, Orphans};

use super::job::JobProcesses;
use crate::os::processes;

/// Nothing announces the end of another process's `exec`.
const SECOND_LOOK: Duration = Duration::from_millis(5);
const LONGEST_EXEC: Duration = Duration::from_millis(250);

type Jobs = BTreeMap<JobId, JobProcesses>;

fn wants_killed(job: &JobProcesses, pid: Pid) -> bool {
    match job.to_kill {
        _ if job.is_kept => false,
        None | Some(Orphans::None) => false,
        Some(Orphans::HoldingOutput) => {
            processes::holds_any(pid, &job.outputs) && !processes::ignores_hangup(pid)
        }
        Some(Orphans::All) => true,
    }
}

#[derive(Clone, Copy)]
enum Owner {
    Job(JobId),
    /// It shed both its environment and its process group. No later job than this can own it.
    AnyUpTo {
        sequence: u64,
        /// Since when its environment has read as empty, as any does during `exec` and `exit`.
        blank_since: Option<Instant>,
    },
}

#[derive(Default)]
pub(super) struct Sweep {
    /// The jobs that have to wait for a killed orphan, or for a second look at one.
    pub dying: HashSet<JobId>,
    /// The jobs that may own an orphan which lives on.
    pub living: HashSet<JobId>,
    pub again_at: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Owners {
    owners: HashMap<Pid, Owner>,
}

impl Owners {
    pub fn forget(&mut self, pid: Pid) {
        self.owners.remove(&pid);
    }

    /// Kills each orphan that all its possible owners want killed.
    pub fn sweep(&mut self, orphans: &[Pid], jobs: &Jobs) -> Sweep {
        let mut sweep = Sweep::default();
        let now = Instant::now();
        for &pid in orphans {
            let owner = self.owner(pid, jobs);
            let owners = jobs.iter().filter(|(id, job)| owner.may_be(**id, job));
            let (killing, sparing): (Vec<_>, Vec<_>) =
                owners.partition(|(_, job)| wants_killed(job, pid));
            let ids =
                |jobs: &[(&JobId, &JobProcesses)]| Vec::from_iter(jobs.iter().map(|(id, _)| **id));
            // One that holds a job's output is that job's.
            let holds_output = killing
                .iter()
                .any(|(_, job)| job.to_kill == Some(Orphans::HoldingOutput));
            // The keeper of a run inside a rank ends by itself, once it has cleaned up after that run.
            if !killing.is_empty() && processes::is_keeper(pid) {
                sweep.dying.extend(ids(&killing));
            } else if holds_output || (sparing.is_empty() && !killing.is_empty()) {
                // One that has become another user's cannot be killed.
                if kill_orphan(pid, !holds_output).is_ok() {
                    sweep.dying.extend(ids(&killing));
                }
            } else {
                if !killing.is_empty() && owner.is_in_doubt(now) {
                    sweep.again_at = Some(now + SECOND_LOOK);
                    sweep.dying.extend(ids(&killing));
                }
                sweep.living.extend(ids(&sparing));
            }
        }
        sweep
    }

    /// Takes every orphan that may be the job's to be so.
    pub fn give_to(&mut self, job: JobId, orphans: &[Pid], jobs: &Jobs) {
        for &pid in orphans {
            let owner = self.owner(pid, jobs);
            if jobs.get(&job).is_some_and(|it| owner.may_be(job, it)) {
                self.owners.insert(pid, Owner::Job(job));
            }
        }
    }

    /// The process groups that the job's orphans are in.
    pub fn groups_of(&mut self, job: JobId, orphans: &[Pid], jobs: &Jobs) -> HashSet<Pid> {
        let owned = |pid: &&Pid| matches!(self.owner(**pid, jobs), Owner::Job(it) if it == job);
        let group = |pid: &Pid| getpgid(Some(*pid)).ok();
        orphans.iter().filter(owned).filter_map(group).collect()
    }

    fn owner(&mut self, pid: Pid, jobs: &Jobs) -> Owner {
        let known = self.owners.get(&pid).copied();
        if let Some(owner @ Owner::Job(_)) = known {
            return owner;
        }
        let environment = processes::Environment::of(pid);
        let group = getpgid(Some(pid)).ok();
        let mut in_group = jobs
            .iter()
            .filter(|(_, job)| group.is_some_and(|it| job.groups.contains_key(&it)));
        // What runs beside a rank has the mark of the rank's job too.
        let owner = (jobs.iter().rfind(|(_, job)| environment.has(&job.mark)))
            .or_else(|| in_group.next_back())
            .map(|(id, _)| Owner::Job(*id))
            .or(known)
            .unwrap_or_else(|| Owner::AnyUpTo {
                sequence: jobs.values().map(|it| it.sequence).max().unwrap_or(0),
                blank_since: environment.is_empty().then(Instant::now),
            });
        self.owners.insert(pid, owner);
        owner
    }
}

impl Owner {
    fn may_be(self, id: JobId, job: &JobProcesses) -> bool {
        match self {
            Self::Job(owner) => owner == id,
            Self::AnyUpTo { sequence, .. } => job.sequence <= sequence && !job.is_kept,
        }
    }

    fn is_in_doubt(self, now: Instant) -> bool {
        matches!(self, Self::AnyUpTo { blank_since: Some(since), .. } if now < since + LONGEST_EXEC)
    }
}

/// With its whole group, it cannot outrun the sweeps by forking.
fn kill_orphan(pid: Pid, with_group: bool) -> nix::Result<()> {
    if let Some(group) = getpgid(Some(pid))
        .ok()
        .filter(|it| with_group && *it != getpgrp())
    {
        let _ = killpg(group, SIGKILL);
    }
    kill(pid, SIGKILL)
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::process::CommandExt;
    use std::process::{Child, Command, Stdio};

    use state_machine::Rank;

    use super::*;

    /// A `cat` that leads a process group, and ends when it is dropped.
    struct Orphan(Child);

    impl Orphan {
        fn with(environment: &[(&str, &str)]) -> Self {
            let mut command = Command::new("/bin/cat");
            command.env_clear().envs(environment.iter().copied());
            command.stdin(Stdio::piped()).stdout(Stdio::piped());
            let mut orphan = Self(command.process_group(0).spawn().unwrap());
            assert!(orphan.is_alive());
            orphan
        }

        fn pid(&self) -> Pid {
            Pid::from_raw(self.0.id() as i32)
        }

        fn is_alive(&mut self) -> bool {
            let _ = self.0.stdin.as_ref().unwrap().write(b"?");
            self.0.stdout.as_mut().unwrap().read(&mut [0]).unwrap() == 1
        }
    }

    impl Drop for Orphan {
        fn drop(&mut self) {
            self.0.wait().unwrap();
        }
    }

    /// A job whose ranks led these process groups.
    fn job(id: u32, groups: &[Pid], clearing: bool) -> (JobId, JobProcesses) {
        let job = JobProcesses {
            sequence: id.into(),
            mark: ["", "JOB=1", "JOB=12", "JOB=3"][id as usize].into(),
            groups: groups.iter().map(|group| (*group, Rank(0))).collect(),
            to_kill: clearing.then_some(Orphans::All),
            ..JobProcesses::default()
        };
        (JobId(id), job)
    }

    #[test]
    fn only_the_orphans_of_the_job_that_ends_are_killed() {
        let mut orphans = ["1", "12", "none"].map(|job| Orphan::with(&[("JOB", job)]));
        let jobs = Jobs::from([job(1, &[orphans[2].pid()], true), job(2, &[], false)]);
        Owners::default().sweep(&orphans.each_ref().map(Orphan::pid), &jobs);
        assert_eq!(
            orphans.each_mut().map(Orphan::is_alive),
            [false, true, false]
        );
    }

    #[test]
    fn an_unknown_orphan_lives_while_a_job_that_may_own_it_does() {
        let mut orphan = Orphan::with(&[("JOB", "none")]);
        let mut owners = Owners::default();
        let jobs = Jobs::from([job(1, &[], true), job(2, &[], false)]);
        let sweep = owners.sweep(&[orphan.pid()], &jobs);
        assert!(orphan.is_alive() && !sweep.dying.contains(&JobId(1)));

        let jobs = Jobs::from([job(2, &[], true), job(3, &[], false)]);
        owners.sweep(&[orphan.pid()], &jobs);
        assert!(!orphan.is_alive());
    }

    #[test]
    fn an_orphan_that_may_be_inside_exec_is_looked_at_again() {
        let orphan = Orphan::with(&[]);
        let jobs = Jobs::from([job(1, &[], true), job(2, &[], false)]);
        let sweep = Owners::default().sweep(&[orphan.pid()], &jobs);
        assert!(sweep.dying.contains(&JobId(1)) && sweep.again_at.is_some());
    }
}
