//! What the keeper knows of one job's processes.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::time::Instant;

use nix::libc;
use nix::unistd::Pid;
use state_machine::{Orphans, Rank, Signal};

use crate::os::processes::{self, FileId};

#[derive(Default)]
pub(super) struct JobProcesses {
    /// Its place in the order of spawning.
    pub sequence: u64,
    pub mark: OsString,
    /// The ranks that have not ended.
    pub ranks: HashMap<Rank, State>,
    /// The process groups of all its ranks, ended ones too.
    pub groups: HashMap<Pid, Rank>,
    /// The ranks that the keeper has sent `KILL`.
    pub killed: HashSet<Rank>,
    pub memory_kills_before: Option<u64>,
    /// Its ranks' ends of their stdout and stderr.
    pub outputs: HashSet<FileId>,
    /// Once it is set, no rank is started any more.
    pub to_kill: Option<Orphans>,
    /// Until when the killed are waited for.
    pub give_up_at: Option<Instant>,
    pub cleared: Cleared,
    /// It has succeeded, and stays here only so that its orphans are not taken for another job's.
    pub is_kept: bool,
}

/// Whether the daemon has the job's `Report::Cleared`.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Cleared {
    #[default]
    Unasked,
    Awaited,
    Sent,
}

pub(super) enum State {
    /// With the signals that it is owed.
    Unstarted(Vec<Signal>),
    Running(Pid),
}

impl JobProcesses {
    pub fn signal(&mut self, rank: Rank, signal: Signal) {
        if signal == Signal::KILL {
            self.killed.insert(rank);
        }
        match self.ranks.get_mut(&rank) {
            Some(State::Unstarted(owed)) => owed.push(signal),
            Some(State::Running(pid)) => processes::signal_with_group(*pid, unblockable(signal)),
            None => {}
        }
    }
}

/// A rank that ignored a request to stop would spin while its peers are stopped.
pub(super) fn unblockable(signal: Signal) -> Signal {
    match signal.0 {
        libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU => Signal(libc::SIGSTOP),
        _ => signal,
    }
}
