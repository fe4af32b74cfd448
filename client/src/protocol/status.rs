//! A snapshot of a run: its nodes, its jobs, and who waits for whom.

use std::time::Duration;

use crate::{JobId, ProcId, Rank};
use placement::CpuSet;
use serde::{Deserialize, Serialize};

use crate::{Ending, Time};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub run: String,
    pub at: Time,
    pub nodes: Vec<NodeStatus>,
    pub jobs: Vec<JobStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeStatus {
    pub host: String,
    pub state: NodeState,
    pub slots: u32,
    pub used: u32,
    /// The daemon's.
    pub pid: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodeState {
    /// No job has needed a daemon there.
    Unused,
    Starting,
    Up,
    /// It did not answer in time, so its ranks are missing from this status.
    Unresponsive,
    Lost,
    Drained,
    /// Jobs keep failing there.
    SetAside,
    /// Its daemon ends when its jobs have.
    Leaving,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobStatus {
    pub job: JobId,
    pub parent: Option<ProcId>,
    /// The first program and its arguments.
    pub command: String,
    pub state: JobState,
    pub submitted: Time,
    pub launched: Option<Time>,
    /// 0 until the job is placed.
    pub size: u32,
    /// In rank order.
    pub ranks: Vec<RankStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobState {
    AwaitingDaemons,
    Queued,
    Starting,
    Running,
    Stopping,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RankStatus {
    pub rank: Rank,
    pub host: String,
    pub pid: Option<u32>,
    pub state: RankState,
    /// What it has asked of the runtime and not yet got, and for how long.
    pub waiting: Option<(Awaited, Duration)>,
    pub inspection: Option<Inspection>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RankState {
    NotStarted,
    /// It runs, and has not called `MPI_Init`.
    Started,
    Initialized,
    Finalized,
    Ended(Ending),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Awaited {
    /// A fence, or another collective.
    Fence,
    /// What that process has not committed yet.
    Data(ProcId),
    /// Names that nobody has published yet.
    Names(Vec<String>),
    Spawn,
    /// A short request to the head.
    Head,
}

/// What is known of a live process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inspection {
    /// The letter that `ps` shows, such as `R`, `S`, `D` or `T`.
    pub kernel_state: char,
    pub cpu_time: Duration,
    pub resident_bytes: u64,
    pub peak_bytes: u64,
    /// Since it started.
    pub age: Duration,
    /// Of the threads that are alive, so it falls when one ends.
    pub run_queue_wait: Duration,
    pub threads: u32,
    /// Those that run, or wait for a cpu.
    pub busy_threads: u32,
    /// Where its threads may run.
    pub cpus: CpuSet,
    pub memory_limit: Option<MemoryLimit>,
    pub stack: Option<crate::Stack>,
}

/// A limit that the ranks of a node share, perhaps with other processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryLimit {
    pub scope: MemoryScope,
    pub bytes: u64,
    /// Without caches that the kernel can drop.
    pub used_bytes: u64,
}

impl MemoryLimit {
    pub fn room(&self) -> u64 {
        self.bytes.saturating_sub(self.used_bytes)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MemoryScope {
    Node,
    Cgroup,
}
