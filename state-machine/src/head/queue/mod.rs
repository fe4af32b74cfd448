//! Jobs that fit the run but not its free slots.
//!
//! Submitted jobs wait only in a DVM. They are tried in their order, and one that cannot start
//! reserves its hosts against those behind it. A spawn goes before them, since its parent holds
//! slots while it waits; and it waits only while some other job may yet end. A job that a rank
//! has submitted comes next, for the same reason.

mod backfill;
mod fit;
mod nested;
mod packing;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::{replace, take};
use std::time::Duration;

use placement::Map;

use self::backfill::Reservations;
use self::fit::Fit;
use self::packing::{Largest, Overtaken};
use super::context::{Context, JobTimer, Timer};
use super::dvm::{Dvm, Progress};
use super::jobs::{Job, Jobs};
use super::pool::Pool;
use crate::{Cause, JobId, JobStep, Notice, Warning};

/// How long a spawn waits for slots that only jobs of its own family could give back. Those that
/// were told to go need far less, and the others may well be waiting for the parent.
const SPAWN_WAIT: Duration = Duration::from_secs(10);
/// A pass ends when it has found this many jobs waiting for slots.
const DEPTH: usize = 256;
/// Mapping takes time for each rank, and every node that finishes is a change. So a pass that has
/// started nothing is followed by a pause, of this much for each rank of the largest waiting job.
const PAUSE_PER_RANK: Duration = Duration::from_micros(2);
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Queue {
    spawns: BTreeSet<JobId>,
    /// Each with the job whose rank submitted it.
    nested: BTreeMap<JobId, JobId>,
    /// With the nested ones.
    submissions: BTreeMap<JobId, Waiting>,
    /// They wait for the jobs of their `--after`, and reserve nothing.
    dependent: BTreeSet<JobId>,
    /// A waiting job may fit now, or never.
    changed: bool,
    /// The spawns that are yet to be tried since the last change.
    untried: VecDeque<JobId>,
}

#[derive(Default)]
struct Waiting {
    overtaken: Overtaken,
    is_warned: bool,
}

/// What the queue decides by.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub jobs: &'a Jobs,
    pub pool: &'a Pool,
    pub dvm: &'a Dvm,
}

/// The job waits no longer: it fits, or is refused.
pub struct Decision {
    pub job: JobId,
    pub map: Result<Map, Cause>,
}

/// Who may give back slots for a spawn that does not fit.
#[derive(PartialEq, Eq)]
enum SlotSource {
    /// Another client's job runs, and needs nothing from the queue.
    OtherClient,
    Relative,
    None,
}

impl View<'_> {
    fn fit(self, job: &Job, reservations: &Reservations, cx: &Context) -> Fit {
        let is_reserved = |host| reservations.bar(job, host, cx.now);
        match cx.config.persistent {
            true => fit::fit(job, self.pool, &self.dvm.health, is_reserved),
            false => Fit::of(job.map(self.pool)),
        }
    }

    /// Whether the jobs of `--after` have all succeeded.
    fn is_due(self, job: &Job) -> Result<bool, Cause> {
        let mut is_due = true;
        for &id in &job.spec.options.queueing.after {
            match self.dvm.history.progress(id, self.jobs)? {
                _ if id >= job.id => {
                    return Err(Cause::Refused(format!(
                        "job {id} was not submitted before this one"
                    )));
                }
                Progress::Finished(it) if it.status != 0 => {
                    return Err(Cause::Refused(format!(
                        "job {id} has failed, so this one does not run"
                    )));
                }
                Progress::Finished(_) => {}
                Progress::Unfinished => is_due = false,
            }
        }
        Ok(is_due)
    }
}

/// The map, or why there is none, if the job is not to wait.
fn settle(job: &Job, fit: Fit) -> Result<Map, Cause> {
    let why = match fit {
        Fit::Now(map) => return Ok(map),
        Fit::Never(error) | Fit::Busy(Some(error)) => error.to_string(),
        Fit::Busy(None) | Fit::Closed => "the hosts that take jobs have too few free slots".into(),
    };
    Err(job
        .false_starts
        .cause
        .clone()
        .unwrap_or(Cause::Refused(why)))
}

/// A job that has failed to start waits for slots elsewhere, but not for a host to come back.
fn is_decided(job: &Job, fit: &Fit) -> bool {
    match fit {
        Fit::Now(_) | Fit::Never(_) => true,
        Fit::Busy(_) => false,
        Fit::Closed => job.false_starts.cause.is_some(),
    }
}

fn holds_slots(job: &Job) -> bool {
    job.launched.is_some() && !job.is_external() && job.attachment().is_none()
}

impl Queue {
    /// `None` if the job has to wait.
    pub fn add(&mut self, job: &Job, view: View, cx: &mut Context) -> Option<Decision> {
        let decided = |map| Some(Decision { job: job.id, map });
        if let Some(attachment) = job.attachment() {
            let map = view.jobs.map_beside(attachment.target, view.pool);
            return decided(map);
        }
        let is_spawn = job.spawner().is_some();
        let ahead = self.spawns.len() + self.submissions.len();
        let is_due = match if is_spawn { Ok(true) } else { view.is_due(job) } {
            Ok(is_due) => is_due,
            Err(cause) => return decided(Err(cause)),
        };
        let fit = view.fit(job, &Reservations::default(), cx);
        match &fit {
            Fit::Now(_) if !is_spawn && (ahead > 0 || !is_due) => self.changed = true,
            _ if is_decided(job, &fit) || !(is_spawn || cx.config.persistent) => {
                return decided(settle(job, fit));
            }
            Fit::Closed => self.changed = true,
            _ => {}
        }
        job.log(JobStep::Queued, cx);
        if is_spawn {
            self.spawns.insert(job.id);
            self.changed = true;
            return None;
        }
        if !is_due {
            self.dependent.insert(job.id);
        } else if let Err(cause) = self.enqueue(job, view, cx) {
            return decided(Err(cause));
        }
        // A time limit is for running, not for queueing.
        cx.timers.cancel(Timer::TimeLimit(job.client));
        cx.notify(job.client, Notice::Queued { ahead });
        None
    }

    fn enqueue(&mut self, job: &Job, view: View, cx: &Context) -> Result<(), Cause> {
        if let Some(parent) = nested::parent(job, view.jobs, cx) {
            if !nested::fits_beside(job, parent, view, cx) {
                return Err(nested::refusal(parent));
            }
            self.nested.insert(job.id, parent);
            self.changed = true;
        }
        self.submissions.insert(job.id, Waiting::default());
        Ok(())
    }

    /// Queues the dependent jobs that are due, and returns one that never will be.
    fn release_dependents(&mut self, view: View, cx: &mut Context) -> Option<Decision> {
        for job in self
            .dependent
            .clone()
            .iter()
            .filter_map(|&id| view.jobs.get(id))
        {
            let released = match view.is_due(job) {
                Ok(false) => continue,
                Ok(true) => self.enqueue(job, view, cx),
                Err(cause) => Err(cause),
            };
            self.dependent.remove(&job.id);
            if let Err(cause) = released {
                return Some(self.decide(job, Err(cause), cx));
            }
        }
        None
    }

    pub fn remove(&mut self, job: JobId) {
        self.spawns.remove(&job);
        self.nested.remove(&job);
        self.dependent.remove(&job);
        self.submissions.remove(&job);
        self.changed = true;
    }

    /// Slots were freed, or the hosts have changed.
    pub fn reconsider(&mut self) {
        self.changed = true;
    }

    pub fn next(&mut self, view: View, cx: &mut Context) -> Option<Decision> {
        if (!self.changed && self.untried.is_empty())
            || (cx.timers.is_set(Timer::Queue) && view.jobs.iter().any(holds_slots))
        {
            return None;
        }
        cx.timers.cancel(Timer::Queue);
        let decision = self.pass(view, cx);
        if decision.is_none() {
            let waiting = self
                .spawns
                .iter()
                .chain(self.submissions.keys().take(DEPTH));
            let largest = waiting
                .filter_map(|&id| view.jobs.get(id))
                .map(|job| job.spec.least_size())
                .max();
            let pause = PAUSE_PER_RANK * largest.unwrap_or(0);
            if pause >= SHORTEST_PAUSE {
                cx.timers.set(Timer::Queue, cx.now + pause);
            }
        }
        decision
    }

    fn pass(&mut self, view: View, cx: &mut Context) -> Option<Decision> {
        loop {
            if self.untried.is_empty() {
                if !take(&mut self.changed) {
                    return None;
                } else if self.spawns.is_empty() {
                    return (self.release_dependents(view, cx))
                        .or_else(|| self.next_submission(view, cx));
                }
                self.untried.extend(&self.spawns);
            }
            let Some(job) = self.untried.pop_front().and_then(|id| view.jobs.get(id)) else {
                continue;
            };
            let (source, timer) = (
                self.slot_source(job, view.jobs),
                job.timer(JobTimer::SpawnWait),
            );
            cx.timers.cancel(timer);
            if source == SlotSource::Relative {
                cx.timers.set(timer, cx.now + SPAWN_WAIT);
            }
            if let Some(decision) = self.retry_spawn(job, source != SlotSource::None, view, cx) {
                return Some(decision);
            }
        }
    }

    fn next_submission(&mut self, view: View, cx: &mut Context) -> Option<Decision> {
        let (job, map) = self.find_submission(view, cx).or_else(|| {
            let (id, parent) = nested::deadlock(&self.nested, view, cx)?;
            Some((view.jobs.get(id)?, Err(nested::refusal(parent))))
        })?;
        if map.is_ok() {
            let first = self.submissions.keys().take(DEPTH);
            let largest = Largest::among(first.filter_map(|&id| view.jobs.get(id)));
            for (&id, it) in self.submissions.range_mut(..job.id).take(DEPTH) {
                let is_largest = view.jobs.get(id).is_some_and(|job| largest.includes(job));
                it.overtaken.add(job.spec.least_size(), is_largest);
            }
        }
        Some(self.decide(job, map, cx))
    }

    fn find_submission<'a>(
        &mut self,
        view: View<'a>,
        cx: &mut Context,
    ) -> Option<(&'a Job, Result<Map, Cause>)> {
        if self.submissions.is_empty() {
            return None;
        }
        let (jobs, pool) = (view.jobs, view.pool);
        let is_full = (0..pool.nodes().len()).all(|host| pool.free_slots(host) == 0);
        let others = self.submissions.keys();
        let others = others.filter(|id| !self.nested.contains_key(id));
        let mut others = others.filter_map(|&id| jobs.get(id));
        let mut first = Vec::from_iter(others.by_ref().take(DEPTH));
        let slots = pool.nodes().iter().map(|it| u64::from(it.slots())).sum();
        packing::reorder(&mut first, |job| {
            self.submissions[&job.id].overtaken.is_too_often(slots)
        });
        let (mut reservations, mut closed) = (Reservations::default(), Vec::new());
        let (mut found, mut waiting) = (None, 0);
        let nested = self.nested.keys().filter_map(|&id| jobs.get(id));
        for job in nested.chain(first).chain(others) {
            let is_nested = self.nested.contains_key(&job.id);
            // The job that it would yield to may be waiting for its parent's slots.
            let is_exempt = is_nested && !job.spec.options.queueing.keeps_order;
            let fit = if is_exempt || reservations.is_empty() {
                view.fit(job, &Reservations::default(), cx)
            } else if reservations.leave_room_for(job, pool, cx.now) {
                view.fit(job, &reservations, cx)
            } else {
                Fit::Busy(None)
            };
            if is_decided(job, &fit) {
                found = Some((job, settle(job, fit)));
                break;
            } else if matches!(fit, Fit::Closed) {
                closed.push(job);
                continue;
            }
            waiting += 1;
            if (is_full && !is_nested) || waiting == DEPTH {
                break;
            }
            reservations.add(job, self.submissions[&job.id].overtaken, jobs, pool, cx.now);
        }
        for job in closed {
            if !replace(
                &mut self.submissions.entry(job.id).or_default().is_warned,
                true,
            ) {
                cx.warn(job.client, Warning::AwaitsHosts(pool.closed_hosts()));
            }
        }
        found
    }

    pub fn retry_spawn(
        &mut self,
        job: &Job,
        may_wait: bool,
        view: View,
        cx: &mut Context,
    ) -> Option<Decision> {
        let fit = view.fit(job, &Reservations::default(), cx);
        (!may_wait || is_decided(job, &fit)).then(|| self.decide(job, settle(job, fit), cx))
    }

    fn decide(&mut self, job: &Job, map: Result<Map, Cause>, cx: &mut Context) -> Decision {
        self.remove(job.id);
        cx.timers.cancel(job.timer(JobTimer::SpawnWait));
        job.start_time_limit(cx);
        Decision { job: job.id, map }
    }

    fn slot_source(&self, spawn: &Job, jobs: &Jobs) -> SlotSource {
        let waiting = || self.spawns.iter().filter_map(|&id| jobs.get(id));
        let blocked_clients: BTreeSet<_> = waiting().map(|job| job.client).collect();
        let ancestors = waiting().flat_map(|job| jobs.families.ancestors(job.id));
        let blocked_jobs: BTreeSet<_> = ancestors.collect();
        let mut source = SlotSource::None;
        for other in jobs.iter().filter(|job| holds_slots(job)) {
            if other.client != spawn.client && !blocked_clients.contains(&other.client) {
                return SlotSource::OtherClient;
            } else if other.stop().is_some() || !blocked_jobs.contains(&other.id) {
                source = SlotSource::Relative;
            }
        }
        source
    }
}
