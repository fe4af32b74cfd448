//! Names for members of collectives, connections and requests.

use serde::{Deserialize, Serialize};

use crate::{JobId, ProcId, Rank};

/// One rank of a job, or with no rank all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Member {
    pub job: JobId,
    pub rank: Option<Rank>,
}

/// A client's socket. The caller issues these, and never the same one twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ConnectionId(pub u64);

/// A call that awaits its answer. Never reused, so a late answer finds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RequestId(pub u64);

impl From<ProcId> for Member {
    fn from(proc: ProcId) -> Self {
        Self {
            job: proc.job,
            rank: Some(proc.rank),
        }
    }
}

impl Member {
    pub fn all_of(job: JobId) -> Self {
        Self { job, rank: None }
    }

    pub fn includes(self, proc: ProcId) -> bool {
        self.job == proc.job && self.rank.is_none_or(|rank| rank == proc.rank)
    }
}
