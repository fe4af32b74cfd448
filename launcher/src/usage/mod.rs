//! What ranks use, from statuses that are taken again and again, and from their exits.
//!
//! `--report-usage`, the trace file and `status --watch` are all made of this. Nothing here grows
//! with the time that a rank runs.

pub mod findings;
mod history;
mod json;
mod rank;
mod recorder;
pub mod summary;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use client::{JobId, Rank, Status};

pub use history::Point;
pub use rank::RankUsage;
pub use recorder::{Options, Recorder};

/// The points of all of a job's ranks together, as long as each gets a useful number.
const POINTS_OF_A_JOB: usize = 1 << 18;
/// So that the head and its client spend little of their time on a large job's statuses.
const PAUSE_PER_RANK: Duration = Duration::from_micros(200);

#[derive(Default)]
pub struct Usage {
    pub jobs: BTreeMap<JobId, JobUsage>,
}

pub struct JobUsage {
    size: usize,
    pub ranks: BTreeMap<Rank, RankUsage>,
}

impl Usage {
    /// Jobs that are not in `jobs` are passed over.
    pub fn sample(&mut self, status: &Status) {
        let inspected = status.jobs.iter().flat_map(|job| {
            let ranks = job.ranks.iter();
            ranks.filter_map(|rank| Some((job.job, rank, rank.inspection.as_ref()?)))
        });
        let mut busy_on = HashMap::<_, u32>::new();
        for (_, rank, seen) in inspected.clone() {
            *busy_on.entry((&rank.host, &seen.cpus)).or_default() += seen.busy_threads;
        }
        for (id, rank, seen) in inspected {
            if let Some(job) = self.jobs.get_mut(&id) {
                let busy = busy_on[&(&rank.host, &seen.cpus)];
                job.rank(rank.rank, &rank.host).sample(seen, busy);
            }
        }
    }

    /// How long to wait for the next status, if the caller would like to wait for `wanted`.
    pub fn pause(&self, wanted: Duration) -> Duration {
        let running = self.jobs.values().filter(|job| !job.has_ended());
        let ranks: usize = running.map(|job| job.size).sum();
        wanted.max(PAUSE_PER_RANK * ranks as u32)
    }
}

impl JobUsage {
    pub fn new(size: u32) -> Self {
        Self {
            size: size as usize,
            ranks: BTreeMap::new(),
        }
    }

    fn rank(&mut self, rank: Rank, host: &str) -> &mut RankUsage {
        let points = (POINTS_OF_A_JOB / self.size.max(1)).clamp(32, 256);
        (self.ranks.entry(rank)).or_insert_with(|| RankUsage::new(rank, host, points))
    }

    fn has_ended(&self) -> bool {
        self.ranks.len() == self.size && self.ranks.values().all(|it| it.ending.is_some())
    }

    /// Without those whose node was lost before it had told anything of them.
    fn measured(&self) -> impl Iterator<Item = &RankUsage> + Clone {
        self.ranks.values().filter(|it| !it.wall_time.is_zero())
    }

    fn wall_time(&self) -> Duration {
        (self.measured().map(|it| it.wall_time).max()).unwrap_or_default()
    }

    fn cpu_time(&self) -> Duration {
        self.measured().map(|it| it.cpu_time).sum()
    }
}

#[cfg(test)]
pub mod tests;
