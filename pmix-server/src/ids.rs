//! Names for jobs, processes, connections and requests.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A job of this run. Job 0 is the daemons' own; ids are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Rank(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcId {
    pub job: JobId,
    pub rank: Rank,
}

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

impl JobId {
    pub const DAEMONS: Self = Self(0);
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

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
