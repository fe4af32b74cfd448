//! What the head of a run is told when it starts.

use std::time::Duration;

use placement::{Host, LocalNames};
use serde::{Deserialize, Serialize};

use crate::{Environment, JobId};

/// What every daemon of a run is told when it joins.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    /// As in `prterun-HOST-PID`. Job 3's namespace is this and `@3`.
    pub name: String,
    /// Random, and not secret. Fabrics use it to tell one run's traffic from another's.
    pub nonce: u64,
    /// The most children that a daemon has in the tree.
    pub width: u32,
    /// How long a daemon that lost its parent waits to be adopted, and how long one may stay
    /// silent before that is reported.
    pub node_timeout: Duration,
    /// The bytes in a piece of a collective's data.
    pub piece_size: usize,
}

impl Run {
    /// It takes 0.2 ms at 10 Gbit/s, which each daemon on a piece's way adds.
    pub const PIECE_SIZE: usize = 256 << 10;

    pub fn namespace(&self, job: JobId) -> String {
        format!("{}@{job}", self.name)
    }
}

#[derive(Clone, Debug)]
pub struct HeadConfig {
    pub run: Run,
    /// Already normalized against `local`.
    pub hosts: Vec<Host>,
    pub local: LocalNames,
    pub launch_mode: LaunchMode,
    /// How long a daemon may take to report.
    pub launch_deadline: Duration,
    /// Tell clients what the daemons write to their stderr.
    pub relay_daemon_logs: bool,
    /// A DVM: jobs wait for free slots, where otherwise they would be refused.
    pub persistent: bool,
    /// The run is in a scheduler's job, whose signals may reach the ranks by several paths.
    pub in_allocation: bool,
    pub own_daemon: Option<OwnDaemon>,
    /// The head's, which daemons inherit when a scheduler starts them.
    pub environment: Environment,
}

/// The ranks of the head's host run under a daemon that is started like the others.
#[derive(Clone, Debug)]
pub struct OwnDaemon {
    /// The host as the scheduler names it.
    pub name: String,
    /// Also if the first job to need the host needs no other.
    pub even_alone: bool,
}

/// Who starts the daemons.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaunchMode {
    /// Each daemon starts its children. Where that fails, the head tries.
    Tree,
    /// The head starts them all.
    Head,
    /// The same, by srun.
    Srun,
    /// Someone else runs the commands that the head gives out.
    Manual,
}
