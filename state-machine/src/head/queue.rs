//! Jobs that fit the run but not its free slots.
//!
//! Submitted jobs wait only in a DVM, first come first served. A spawn goes before them, since its
//! parent holds slots while it waits; and it waits only while some other job may yet end.

use std::collections::{BTreeSet, VecDeque};
use std::mem::take;
use std::time::Duration;

use placement::{Map, MapError};

use super::context::{Context, JobTimer, Timer};
use super::jobs::{Job, Jobs};
use super::pool::Pool;
use crate::{JobId, JobStep, Notice};

/// How long a spawn waits for slots that only jobs of its own family could give back. Those that
/// were told to go need far less, and the others may well be waiting for the parent.
const SPAWN_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Queue {
    spawns: BTreeSet<JobId>,
    submissions: BTreeSet<JobId>,
    /// A waiting job may fit now, or never.
    changed: bool,
    /// The jobs that are yet to be tried since the last change.
    untried: VecDeque<JobId>,
}

/// The job waits no longer: it fits, or is refused.
pub struct Decision {
    pub job: JobId,
    pub map: Result<Map, MapError>,
}

/// Who may give back slots for a spawn that does not fit.
#[derive(PartialEq, Eq)]
enum SlotSource {
    /// Another client's job runs, and needs nothing from the queue.
    OtherClient,
    Relative,
    None,
}

impl Queue {
    /// `None` if the job has to wait.
    pub fn add(&mut self, job: &Job, pool: &Pool, cx: &mut Context) -> Option<Decision> {
        let is_spawn = job.spawner().is_some();
        let ahead = self.spawns.len() + self.submissions.len();
        match pool.map(&job.requests()) {
            Ok(_) if !is_spawn && ahead > 0 => {}
            Err(error) if error.is_busy() && (is_spawn || cx.config.persistent) => {}
            map => return Some(Decision { job: job.id, map }),
        }
        job.log(JobStep::Queued, cx);
        if is_spawn {
            self.spawns.insert(job.id);
            self.changed = true;
        } else {
            // A time limit is for running, not for queueing.
            cx.timers.cancel(Timer::TimeLimit(job.client));
            cx.notify(job.client, Notice::Queued { ahead });
            self.submissions.insert(job.id);
        }
        None
    }

    pub fn remove(&mut self, job: JobId) {
        self.spawns.remove(&job);
        self.submissions.remove(&job);
        self.changed = true;
    }

    /// Slots were freed, or the hosts have changed.
    pub fn reconsider(&mut self) {
        self.changed = true;
    }

    /// The jobs that may start now, in the order in which they are tried.
    fn candidates(&self) -> VecDeque<JobId> {
        let first = self.submissions.first().filter(|_| self.spawns.is_empty());
        self.spawns.iter().chain(first).copied().collect()
    }

    pub fn next(&mut self, jobs: &Jobs, pool: &Pool, cx: &mut Context) -> Option<Decision> {
        loop {
            if self.untried.is_empty() && take(&mut self.changed) {
                self.untried = self.candidates();
            }
            let Some(job) = jobs.get(self.untried.pop_front()?) else {
                continue;
            };
            let source = job.spawner().map(|_| self.slot_source(job, jobs));
            let timer = job.timer(JobTimer::SpawnWait);
            cx.timers.cancel(timer);
            if source == Some(SlotSource::Relative) {
                cx.timers.set(timer, cx.now + SPAWN_WAIT);
            }
            if let Some(decision) = self.retry(job, source != Some(SlotSource::None), pool, cx) {
                return Some(decision);
            }
        }
    }

    pub fn retry(
        &mut self,
        job: &Job,
        may_wait: bool,
        pool: &Pool,
        cx: &mut Context,
    ) -> Option<Decision> {
        let map = pool.map(&job.requests());
        if may_wait && map.as_ref().is_err_and(MapError::is_busy) {
            return None;
        }
        self.remove(job.id);
        cx.timers.cancel(job.timer(JobTimer::SpawnWait));
        job.start_time_limit(cx);
        Some(Decision { job: job.id, map })
    }

    fn slot_source(&self, spawn: &Job, jobs: &Jobs) -> SlotSource {
        let waiting = || self.spawns.iter().filter_map(|&id| jobs.get(id));
        let blocked_clients: BTreeSet<_> = waiting().map(|job| job.client).collect();
        let ancestors = waiting().flat_map(|job| jobs.families.ancestors(job.id));
        let blocked_jobs: BTreeSet<_> = ancestors.collect();
        let holds_slots = |job: &&Job| job.launched.is_some() && !job.is_external();
        let mut source = SlotSource::None;
        for other in jobs.iter().filter(holds_slots) {
            if other.client != spawn.client && !blocked_clients.contains(&other.client) {
                return SlotSource::OtherClient;
            } else if other.stop().is_some() || !blocked_jobs.contains(&other.id) {
                source = SlotSource::Relative;
            }
        }
        source
    }
}
