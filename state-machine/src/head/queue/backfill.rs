//! Which hosts waiting jobs reserve, and when a later job may use one all the same.

use std::cmp::Reverse;

use super::fit::{is_avoided_by, is_open_to, wants_one_node};
use super::packing::{Overtaken, is_packed};
use crate::head::jobs::{Job, Jobs};
use crate::head::pool::Pool;
use crate::{BatchId, Time};

/// Those of the jobs that were found waiting in one pass over the queue.
#[derive(Default)]
pub struct Reservations(Vec<Reservation>);

struct Reservation {
    hosts: Vec<bool>,
    /// The job cannot start earlier, unless others end before their time limits.
    start: Time,
    against: Against,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Against {
    All,
    Unpacked,
    Only(BatchId),
}

impl Against {
    fn includes(self, job: &Job) -> bool {
        match self {
            Self::All => true,
            Self::Unpacked => !is_packed(job),
            Self::Only(id) => job.spec.options.queueing.batch == Some(id),
        }
    }
}

impl Reservations {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the job could delay an earlier one if it started on the host now.
    pub fn bar(&self, job: &Job, host: usize, now: Time) -> bool {
        let end = job.spec.options.timeout.map(|limit| now + limit);
        let is_in_time = |it: &Reservation| end.is_some_and(|end| end <= it.start);
        (self.0.iter()).any(|it| it.hosts[host] && it.against.includes(job) && !is_in_time(it))
    }

    /// False only if it cannot start now. It costs far less than a mapping.
    pub fn leave_room_for(&self, job: &Job, pool: &Pool, now: Time) -> bool {
        let hosts = (0..pool.nodes().len()).filter(|&host| !self.bar(job, host, now));
        let free = hosts.map(|host| pool.free_slots(host));
        free.fold(0, u32::saturating_add) >= job.spec.least_size()
    }

    pub fn add(&mut self, job: &Job, overtaken: Overtaken, jobs: &Jobs, pool: &Pool, now: Time) {
        let (queueing, size) = (&job.spec.options.queueing, job.spec.least_size());
        let hosts = usable_hosts(job, pool);
        let mut reserve = |hosts: Vec<bool>, against, start: &dyn Fn(&[bool]) -> Time| {
            let covers = |it: &Reservation| {
                let is_as_strict = it.against == against
                    || it.against == Against::All && !matches!(against, Against::Only(_));
                is_as_strict && hosts.iter().zip(&it.hosts).all(|(new, old)| new <= old)
            };
            if !self.0.iter().any(covers) {
                let start = start(&hosts);
                self.0.push(Reservation {
                    hosts,
                    start,
                    against,
                });
            }
        };
        let earliest = |hosts: &[bool]| earliest_start(size, hosts, jobs, pool, now);
        if !is_packed(job) {
            if let Some(batch) = queueing.batch {
                reserve(vec![true; hosts.len()], Against::Only(batch), &|_| now);
            }
            return reserve(hosts, Against::All, &earliest);
        }
        reserve(hosts.clone(), Against::Unpacked, &earliest);
        if overtaken.is_too_often(slots_of(&hosts, pool)) {
            let one = wants_one_node(job).then(|| emptiest(size, &hosts, pool));
            reserve(one.flatten().unwrap_or(hosts), Against::All, &earliest);
        }
    }
}

fn chosen(hosts: &[bool]) -> impl Iterator<Item = usize> {
    (0..hosts.len()).filter(|&host| hosts[host])
}

fn slots_of(hosts: &[bool], pool: &Pool) -> u64 {
    chosen(hosts)
        .map(|host| u64::from(pool.nodes()[host].slots()))
        .sum()
}

fn usable_hosts(job: &Job, pool: &Pool) -> Vec<bool> {
    let mut hosts = pool.named_by(job.spec.apps.iter().map(|app| &app.placement));
    let keep = |hosts: &mut [bool], keeps: &dyn Fn(usize) -> bool| {
        (0..hosts.len()).for_each(|host| hosts[host] &= keeps(host));
    };
    keep(&mut hosts, &|host| is_open_to(job, host, pool));
    let mut others = hosts.clone();
    keep(&mut others, &|host| !is_avoided_by(job, host, pool));
    match slots_of(&others, pool) >= job.spec.least_size().into() {
        true => others,
        false => hosts,
    }
}

/// Of those that are large enough. It stays the emptiest while nothing starts there.
fn emptiest(size: u32, hosts: &[bool], pool: &Pool) -> Option<Vec<bool>> {
    let large = chosen(hosts).filter(|&host| pool.nodes()[host].slots() >= size);
    let best = large.min_by_key(|&host| Reverse(pool.free_slots(host)))?;
    Some((0..hosts.len()).map(|host| host == best).collect())
}

/// When enough slots are free, if jobs with a time limit use it up and the others end now.
fn earliest_start(size: u32, hosts: &[bool], jobs: &Jobs, pool: &Pool, now: Time) -> Time {
    let end = |job: &Job| Some(job.launched? + job.spec.options.timeout?);
    let held = chosen(hosts).flat_map(|host| pool.holders(host));
    let held = held.map(|(id, slots)| (jobs.active(id).and_then(end).unwrap_or(now), slots));
    let free = chosen(hosts).map(|host| (now, pool.free_slots(host)));
    let mut releases = Vec::from_iter(free.chain(held));
    releases.sort_unstable();
    let mut lacking = size;
    let enough = releases.into_iter().find(|&(_, slots)| {
        lacking = lacking.saturating_sub(slots);
        lacking == 0
    });
    enough.map_or(now, |(time, _)| time)
}
