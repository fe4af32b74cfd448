//! Jobs that fit the run but not its free slots.
//!
//! Submitted jobs wait only in a DVM, first come first served. A spawn goes before them, since its
//! parent holds slots while it waits; and it waits only while some other job may yet end.

use std::collections::BTreeSet;
use std::time::Duration;

use super::job::Job;
use super::launch::requests;
use super::{Head, JobTimer, Timer};
use crate::{Cause, JobId, JobStep, NodeId, Notice};

/// How long a spawn waits for slots that only jobs of its own family could give back. Those that
/// were told to go need far less, and the others may well be waiting for the parent.
const SPAWN_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Queue {
    spawns: BTreeSet<JobId>,
    submissions: BTreeSet<JobId>,
    /// Slots were freed or a waiting job left, so the others may fit now.
    changed: bool,
}

impl Queue {
    pub fn remove(&mut self, job: JobId) {
        self.spawns.remove(&job);
        self.submissions.remove(&job);
        self.changed = true;
    }

    /// The hosts have changed, so a waiting job may fit now, or never.
    pub fn reconsider(&mut self) {
        self.changed = true;
    }

    fn len(&self) -> usize {
        self.spawns.len() + self.submissions.len()
    }
}

/// What a spawn that does not fit can hope for.
#[derive(PartialEq, Eq)]
enum Prospect {
    /// Another client's job runs, and needs nothing from the queue.
    Stranger,
    Relative,
    None,
}

impl Head {
    pub(super) fn admit(&mut self, id: JobId) {
        let Some(job) = self.jobs.get(&id) else {
            return;
        };
        let is_spawn = job.origin.is_some();
        match self.pool.map(&requests(&job.spec)) {
            Ok(map) if is_spawn || self.queue.len() == 0 => return self.place(id, map),
            Ok(_) => {}
            Err(error) if error.is_busy() && (is_spawn || self.config.persistent) => {}
            Err(error) => return self.fail(id, Cause::Refused(error.to_string())),
        }
        job.log(JobStep::Queued, &mut self.out);
        if is_spawn {
            self.queue.spawns.insert(id);
            self.queue.changed = true;
        } else {
            // A time limit is for running, not for queueing.
            self.out.timers.cancel(Timer::TimeLimit(job.client));
            self.out.notify(
                job.client,
                Notice::Queued {
                    ahead: self.queue.len(),
                },
            );
            self.queue.submissions.insert(id);
        }
    }

    pub(super) fn free_slots(&mut self, node: NodeId, job: JobId) {
        if let Some(host) = self.daemon(node).in_pool {
            self.pool.give_back(host, job);
            self.queue.changed = true;
        }
    }

    pub(super) fn admit_waiting_jobs(&mut self) {
        while std::mem::take(&mut self.queue.changed) {
            for id in self.queue.spawns.clone() {
                self.retry_spawn(id);
            }
            if let Some(&first) = self
                .queue
                .submissions
                .first()
                .filter(|_| self.queue.spawns.is_empty())
            {
                self.retry(first, true);
            }
        }
    }

    /// Places the job if it fits, and refuses it if it does not and is not to wait.
    fn retry(&mut self, id: JobId, may_wait: bool) {
        let Some(job) = self.jobs.get(&id) else {
            return;
        };
        match self.pool.map(&requests(&job.spec)) {
            Ok(map) => {
                self.queue.remove(id);
                self.out
                    .timers
                    .cancel(Timer::Job(id, JobTimer::SpawnPatience));
                self.start_time_limit(id);
                self.place(id, map);
            }
            Err(error) if error.is_busy() && may_wait => {}
            Err(error) => self.fail(id, Cause::Refused(error.to_string())),
        }
    }

    fn retry_spawn(&mut self, id: JobId) {
        let Some(job) = self.jobs.get(&id) else {
            return;
        };
        let (prospect, patience) = (self.prospect(job), Timer::Job(id, JobTimer::SpawnPatience));
        if prospect == Prospect::Relative {
            self.out.timers.set(patience, self.out.now + SPAWN_PATIENCE);
        } else {
            self.out.timers.cancel(patience);
        }
        self.retry(id, prospect != Prospect::None);
    }

    pub(super) fn stop_waiting_for_slots(&mut self, id: JobId) {
        self.retry(id, false);
    }

    fn prospect(&self, spawn: &Job) -> Prospect {
        let waiting = || self.queue.spawns.iter().filter_map(|id| self.jobs.get(id));
        let blocked_clients: BTreeSet<_> = waiting().map(|job| job.client).collect();
        let blocked_jobs: BTreeSet<_> = waiting()
            .flat_map(|job| self.families.ancestors(job.id))
            .collect();
        let mut prospect = Prospect::None;
        let holds_slots = |job: &&Job| job.launched().is_some() && !self.guests.contains(job.id);
        for other in self.jobs.values().filter(holds_slots) {
            if other.client != spawn.client && !blocked_clients.contains(&other.client) {
                return Prospect::Stranger;
            } else if other.stop.is_some() || !blocked_jobs.contains(&other.id) {
                prospect = Prospect::Relative;
            }
        }
        prospect
    }
}
