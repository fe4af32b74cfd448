//! What a client asks of a DVM's queue, and what the DVM remembers of a job.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{JobId, JobSpec, Time};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Queueing {
    /// It starts once these have succeeded.
    pub after: Vec<JobId>,
    /// It goes there only if it fits nowhere else.
    pub avoided_hosts: Vec<String>,
    /// Later jobs of batches may start before it, even if that delays it.
    pub batch: Option<BatchId>,
    /// It is not passed in that way, and no later job of its batch starts before it.
    pub keeps_order: bool,
    /// The namespace of the rank that submits it and waits for it.
    pub within: Option<String>,
    /// Its client is detached, and writes to `STEM-JOB.out` and `STEM-JOB.err`.
    pub output_stem: Option<OsString>,
}

impl JobSpec {
    /// The fewest ranks that it can have.
    pub fn least_size(&self) -> u32 {
        let counts = self.apps.iter().map(|app| app.placement.count.unwrap_or(1));
        counts.fold(0, u32::saturating_add)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BatchId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HostChange {
    Drain,
    Resume,
    /// Drain the hosts, and end their daemons when they are idle.
    Remove,
}

/// Of processes that have ended, with the children that they waited for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResourceUsage {
    /// The longest life of any one process.
    pub wall_time: Duration,
    pub cpu_time: Duration,
    /// The most resident bytes of any one process.
    pub peak_memory: u64,
    /// The kernel charges a rank with the keeper's memory, which it has shared until its `exec`.
    pub may_be_keepers_peak: bool,
}

impl ResourceUsage {
    pub fn accumulate(total: &mut Option<Self>, more: Option<Self>) {
        if let Some(more) = more {
            let total = total.get_or_insert_default();
            total.wall_time = total.wall_time.max(more.wall_time);
            total.cpu_time = total.cpu_time.saturating_add(more.cpu_time);
            total.peak_memory = total.peak_memory.max(more.peak_memory);
        }
    }
}

/// Its texts are cut short.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FinishedJob {
    pub job: JobId,
    pub command: String,
    pub status: u8,
    pub cause: Option<String>,
    pub size: u32,
    pub hosts: String,
    pub submitted: Time,
    pub launched: Option<Time>,
    pub ended: Time,
    /// With that of the jobs that it spawned. `None` if no rank is known to have run.
    pub usage: Option<ResourceUsage>,
    pub output_stem: Option<OsString>,
}
