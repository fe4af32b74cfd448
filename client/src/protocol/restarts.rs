//! Starting a failed job again. Each attempt is a job of its own, with a new id and namespace.

use serde::{Deserialize, Serialize};

use crate::{JobId, NodeState, Signal};

/// The most stdin that the head keeps for later attempts.
pub const STDIN_KEPT: usize = 16 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restarts {
    pub most: u32,
    /// So far. The head sets it.
    pub count: u32,
    /// The first attempt, from the second on.
    pub first: Option<JobId>,
}

/// The hosts that the job no longer uses. One that is `SetAside` has failed it twice.
pub type LeftOut = Vec<(String, NodeState)>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restart {
    pub job: JobId,
    pub restarts: Restarts,
    pub left_out: LeftOut,
    /// The job has failed twice on these too, but does not fit without them.
    pub irreplaceable: Vec<String>,
}

/// Why a failure that calls for a restart gets none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NoRestart {
    UsedUp(u32),
    TooFewHosts {
        ranks: u32,
        left_out: LeftOut,
    },
    /// The ranks were sent this signal, and may have ended for it.
    Signaled(Signal),
    StdinTooLong,
}
