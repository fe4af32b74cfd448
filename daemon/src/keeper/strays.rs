//! Processes that ranks left running: whose they are, and when they die.
//!
//! Only the keeper's own children are killed, since only their pids cannot be reused meanwhile.
//! Their children then pass to the keeper, for the next sweep.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal::SIGKILL, kill, killpg};
use nix::unistd::{Pid, getpgid, getpgrp};
use state_machine::{JobId, Orphans, Rank};

use crate::os::processes::{self, FileId};

/// Nothing announces the end of another process's `exec`.
const SECOND_LOOK: Duration = Duration::from_millis(5);
const LONGEST_EXEC: Duration = Duration::from_millis(250);

/// What tells a job's strays from others.
pub(super) struct Claim<'a> {
    pub job: JobId,
    pub sequence: u64,
    pub mark: &'a OsStr,
    pub groups: &'a HashMap<Pid, Rank>,
    pub outputs: &'a HashSet<FileId>,
    pub doomed: Orphans,
    pub is_kept: bool,
}

impl Claim<'_> {
    fn dooms(&self, pid: Pid) -> bool {
        match self.doomed {
            _ if self.is_kept => false,
            Orphans::None => false,
            Orphans::HoldingOutput => {
                processes::holds_any(pid, self.outputs) && !processes::ignores_hangup(pid)
            }
            Orphans::All => true,
        }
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
pub(super) struct Strays {
    owners: HashMap<Pid, Owner>,
}

impl Strays {
    pub fn forget(&mut self, pid: Pid) {
        self.owners.remove(&pid);
    }

    /// Kills each orphan that all its possible owners want killed.
    pub fn sweep(&mut self, strays: &[Pid], claims: &[Claim]) -> Sweep {
        let mut sweep = Sweep::default();
        let now = Instant::now();
        for &pid in strays {
            let owner = self.owner(pid, claims);
            let owners = claims.iter().filter(|claim| owner.may_be(claim));
            let (killing, sparing): (Vec<_>, Vec<_>) = owners.partition(|claim| claim.dooms(pid));
            let ids = |claims: &[&Claim]| Vec::from_iter(claims.iter().map(|claim| claim.job));
            // One that holds a job's output is that job's.
            let holds_output = killing.iter().any(|it| it.doomed == Orphans::HoldingOutput);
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
    pub fn give_to(&mut self, job: JobId, strays: &[Pid], claims: &[Claim]) {
        for &pid in strays {
            let owner = self.owner(pid, claims);
            if claims
                .iter()
                .any(|claim| claim.job == job && owner.may_be(claim))
            {
                self.owners.insert(pid, Owner::Job(job));
            }
        }
    }

    /// The process groups that the job's strays are in.
    pub fn groups_of(&mut self, job: JobId, strays: &[Pid], claims: &[Claim]) -> HashSet<Pid> {
        let owned = |pid: &&Pid| matches!(self.owner(**pid, claims), Owner::Job(it) if it == job);
        let group = |pid: &Pid| getpgid(Some(*pid)).ok();
        strays.iter().filter(owned).filter_map(group).collect()
    }

    fn owner(&mut self, pid: Pid, claims: &[Claim]) -> Owner {
        let known = self.owners.get(&pid).copied();
        if let Some(owner @ Owner::Job(_)) = known {
            return owner;
        }
        let environment = processes::Environment::of(pid);
        let group = getpgid(Some(pid)).ok();
        let in_group =
            |claim: &&Claim| group.is_some_and(|group| claim.groups.contains_key(&group));
        let owner = (claims.iter().find(|claim| environment.has(claim.mark)))
            .or_else(|| claims.iter().rev().find(in_group))
            .map(|claim| Owner::Job(claim.job))
            .or(known)
            .unwrap_or_else(|| Owner::AnyUpTo {
                sequence: claims.iter().map(|it| it.sequence).max().unwrap_or(0),
                blank_since: environment.is_empty().then(Instant::now),
            });
        self.owners.insert(pid, owner);
        owner
    }
}

impl Owner {
    fn may_be(self, claim: &Claim) -> bool {
        match self {
            Self::Job(job) => claim.job == job,
            Self::AnyUpTo { sequence, .. } => claim.sequence <= sequence && !claim.is_kept,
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

    use super::*;

    /// A `cat` that leads a process group, and ends when it is dropped.
    struct Stray(Child);

    impl Stray {
        fn with(environment: &[(&str, &str)]) -> Self {
            let mut command = Command::new("/bin/cat");
            command.env_clear().envs(environment.iter().copied());
            command.stdin(Stdio::piped()).stdout(Stdio::piped());
            let mut stray = Self(command.process_group(0).spawn().unwrap());
            assert!(stray.is_alive());
            stray
        }

        fn pid(&self) -> Pid {
            Pid::from_raw(self.0.id() as i32)
        }

        fn is_alive(&mut self) -> bool {
            let _ = self.0.stdin.as_ref().unwrap().write(b"?");
            self.0.stdout.as_mut().unwrap().read(&mut [0]).unwrap() == 1
        }
    }

    impl Drop for Stray {
        fn drop(&mut self) {
            self.0.wait().unwrap();
        }
    }

    fn claim<'a>(job: u32, groups: &'a HashMap<Pid, Rank>, clearing: bool) -> Claim<'a> {
        Claim {
            job: JobId(job),
            sequence: job.into(),
            mark: OsStr::new(["", "JOB=1", "JOB=12", "JOB=3"][job as usize]),
            groups,
            outputs: Box::leak(Box::default()),
            doomed: if clearing {
                Orphans::All
            } else {
                Orphans::None
            },
            is_kept: false,
        }
    }

    #[test]
    fn only_the_strays_of_the_job_that_ends_are_killed() {
        let mut strays = ["1", "12", "none"].map(|job| Stray::with(&[("JOB", job)]));
        let (groups, none) = (HashMap::from([(strays[2].pid(), Rank(0))]), HashMap::new());
        let claims = [claim(1, &groups, true), claim(2, &none, false)];
        Strays::default().sweep(&strays.each_ref().map(Stray::pid), &claims);
        assert_eq!(strays.each_mut().map(Stray::is_alive), [false, true, false]);
    }

    #[test]
    fn an_unknown_stray_lives_while_a_job_that_may_own_it_does() {
        let mut stray = Stray::with(&[("JOB", "none")]);
        let (mut strays, none) = (Strays::default(), HashMap::new());
        let claims = [claim(1, &none, true), claim(2, &none, false)];
        let sweep = strays.sweep(&[stray.pid()], &claims);
        assert!(stray.is_alive() && !sweep.dying.contains(&JobId(1)));

        let claims = [claim(2, &none, true), claim(3, &none, false)];
        strays.sweep(&[stray.pid()], &claims);
        assert!(!stray.is_alive());
    }

    #[test]
    fn a_stray_that_may_be_inside_exec_is_looked_at_again() {
        let (stray, none) = (Stray::with(&[]), HashMap::new());
        let claims = [claim(1, &none, true), claim(2, &none, false)];
        let sweep = Strays::default().sweep(&[stray.pid()], &claims);
        assert!(sweep.dying.contains(&JobId(1)) && sweep.again_at.is_some());
    }
}
