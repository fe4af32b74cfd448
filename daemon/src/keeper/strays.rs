//! Processes that ranks left running: whose they are, and when they die.
//!
//! Only the keeper's own children are killed, since only their pids cannot be reused meanwhile.
//! Their children then pass to the keeper, for the next sweep.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;

use nix::sys::signal::{Signal::SIGKILL, kill, killpg};
use nix::unistd::{Pid, getpgid, getpgrp};
use state_machine::{JobId, Rank};

use super::processes;

/// What tells a job's strays from others.
pub(super) struct Claim<'a> {
    pub job: JobId,
    pub sequence: u64,
    pub mark: &'a OsStr,
    pub groups: &'a HashMap<Pid, Rank>,
    pub clearing: bool,
}

#[derive(Clone, Copy)]
enum Owner {
    Job(JobId),
    /// It shed both its environment and its process group. No later job than this can own it.
    AnyUpTo(u64),
}

#[derive(Default)]
pub(super) struct Strays {
    owners: HashMap<Pid, Owner>,
}

impl Strays {
    pub fn forget(&mut self, pid: Pid) {
        self.owners.remove(&pid);
    }

    /// Kills each stray whose possible owners are all being cleared. Returns the jobs that cannot
    /// be called clear yet.
    pub fn sweep(&mut self, strays: &[Pid], claims: &[Claim]) -> HashSet<JobId> {
        let mut haunted = HashSet::new();
        for &pid in strays {
            let owner = self.owner(pid, claims);
            let suspects = claims.iter().filter(|claim| owner.may_be(claim));
            if suspects.clone().all(|claim| claim.clearing) {
                if condemn(pid) {
                    haunted.extend(suspects.map(|claim| claim.job));
                }
            } else {
                haunted.extend(suspects.filter(|it| !it.clearing).map(|claim| claim.job));
            }
        }
        haunted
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
        // An unknown one is looked at again: the environment reads as empty during an `exec`.
        let environment = processes::Environment::of(pid);
        let group = getpgid(Some(pid)).ok();
        let in_group =
            |claim: &&Claim| group.is_some_and(|group| claim.groups.contains_key(&group));
        let newest = claims.iter().map(|claim| claim.sequence).max();
        let owner = (claims.iter().find(|claim| environment.has(claim.mark)))
            .or_else(|| claims.iter().rev().find(in_group))
            .map(|claim| Owner::Job(claim.job))
            .or(known)
            .unwrap_or(Owner::AnyUpTo(newest.unwrap_or_default()));
        self.owners.insert(pid, owner);
        owner
    }
}

impl Owner {
    fn may_be(self, claim: &Claim) -> bool {
        match self {
            Self::Job(job) => claim.job == job,
            Self::AnyUpTo(sequence) => claim.sequence <= sequence,
        }
    }
}

/// True if the stray is on its way out. One that has become another user's cannot be killed.
fn condemn(pid: Pid) -> bool {
    // The keeper of a run inside a rank ends by itself, once it has cleaned up after that run.
    if processes::is_keeper(pid) {
        return true;
    }
    // The whole group at once, so that it cannot outrun the sweeps by forking.
    if let Some(group) = getpgid(Some(pid)).ok().filter(|it| *it != getpgrp()) {
        let _ = killpg(group, SIGKILL);
    }
    kill(pid, SIGKILL).is_ok()
}
