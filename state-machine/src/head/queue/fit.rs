//! Where a job of a DVM may go now, given which hosts are closed, sick or reserved.

use placement::{Map, MapError, Request};

use crate::head::dvm::Health;
use crate::head::jobs::Job;
use crate::head::pool::Pool;

pub enum Fit {
    Now(Map),
    /// With the mapper's reason, if it gave one.
    Busy(Option<MapError>),
    /// It fits only with hosts that take no jobs.
    Closed,
    Never(MapError),
}

impl Fit {
    pub fn of(map: Result<Map, MapError>) -> Self {
        match map {
            Ok(map) => Self::Now(map),
            Err(error) if error.is_busy() => Self::Busy(Some(error)),
            Err(error) => Self::Never(error),
        }
    }
}

/// Whether it leaves its layout to us, and so gets one node if one is large enough.
pub fn wants_one_node(job: &Job) -> bool {
    let is_plain = |Request {
                        count,
                        hosts,
                        policy,
                    }: &Request| {
        count.is_some()
            && hosts.is_empty()
            && policy.mapping.is_none()
            && policy.rankfile.is_none()
            && policy.oversubscribe != Some(true)
    };
    // The slots that another job would wait for may be those of the job that waits for it.
    let is_independent = job.spawner().is_none() && job.spec.options.queueing.within.is_none();
    is_independent && job.spec.apps.iter().all(|app| is_plain(&app.placement))
}

pub fn is_open_to(job: &Job, host: usize, pool: &Pool) -> bool {
    pool.closure(host).is_none() && !job.false_starts.hosts.contains(&host)
}

pub fn is_avoided_by(job: &Job, host: usize, pool: &Pool) -> bool {
    (job.spec.options.queueing.avoided_hosts).contains(&pool.nodes()[host].host.name)
}

pub fn fit(job: &Job, pool: &Pool, health: &Health, is_reserved: impl Fn(usize) -> bool) -> Fit {
    let requests = job.requests();
    let mut choice = Choice {
        fit: Fit::of(pool.map(&requests)),
        allowed: vec![true; pool.nodes().len()],
        requests,
        pool,
    };
    if matches!(choice.fit, Fit::Never(_)) {
        return choice.fit;
    }
    // A job that asks for all there is gets less when there is less.
    let may_shrink = choice.requests.iter().all(|it| it.hosts.is_empty());
    if !choice.narrow(|host| is_open_to(job, host, pool), may_shrink, true) {
        return Fit::Closed;
    }
    choice.narrow(|host| !health.is_set_aside(host, pool), may_shrink, true);
    choice.narrow(|host| !is_avoided_by(job, host, pool), false, true);
    let is_large_enough = |&host: &usize| pool.nodes()[host].slots() >= job.spec.least_size();
    let awaits_one_node = matches!(choice.fit, Fit::Now(_))
        && job.spec.least_size() > 1
        && wants_one_node(job)
        && (choice.hosts().filter(is_large_enough))
            .any(|host| !matches!(Fit::of(pool.map_on(host, &choice.requests)), Fit::Never(_)));
    if matches!(choice.fit, Fit::Now(_)) && !choice.narrow(|host| !is_reserved(host), false, false)
    {
        return Fit::Busy(None);
    }
    if awaits_one_node {
        return choice.on_one_node(job.spec.least_size(), health);
    }
    choice.narrow(|host| !health.keeps_failing(host), false, false);
    choice.fit
}

struct Choice<'a> {
    pool: &'a Pool,
    requests: Vec<Request>,
    allowed: Vec<bool>,
    /// On the hosts that are allowed.
    fit: Fit,
}

impl Choice<'_> {
    fn hosts(&self) -> impl Iterator<Item = usize> {
        (0..self.allowed.len()).filter(|&host| self.allowed[host])
    }

    /// Keeps to these hosts if the job can, and returns whether it can.
    fn narrow(&mut self, keeps: impl Fn(usize) -> bool, may_shrink: bool, may_wait: bool) -> bool {
        if self.hosts().all(&keeps) {
            return true;
        }
        let hosts = self.allowed.iter().enumerate();
        let allowed = Vec::from_iter(hosts.map(|(host, &was)| was && keeps(host)));
        self.fit = match (
            Fit::of(self.pool.map_among(&allowed, &self.requests)),
            &self.fit,
        ) {
            // A rankfile takes no notice of which hosts are allowed.
            (Fit::Now(map), _) if map.shares.iter().any(|&(host, _)| !allowed[host]) => {
                return false;
            }
            (Fit::Now(map), _) if may_shrink => Fit::Now(map),
            (Fit::Now(map), Fit::Now(wide)) if map.sizes == wide.sizes => {
                let universe = wide.universe;
                Fit::Now(Map { universe, ..map })
            }
            (Fit::Now(_), Fit::Busy(_)) | (Fit::Busy(_), _) if may_wait => Fit::Busy(None),
            _ => return false,
        };
        self.allowed = allowed;
        true
    }

    /// The busiest node that has room, so that others stay free for larger jobs.
    fn on_one_node(self, size: u32, health: &Health) -> Fit {
        let (pool, Fit::Now(wide)) = (self.pool, &self.fit) else {
            return self.fit;
        };
        let mut hosts = Vec::from_iter(self.hosts().filter(|&host| pool.free_slots(host) >= size));
        let used = |host: usize| pool.nodes()[host].used.slots();
        hosts.sort_by_key(|&host| (health.keeps_failing(host), std::cmp::Reverse(used(host))));
        let map = hosts
            .iter()
            .find_map(|&host| pool.map_on(host, &self.requests).ok());
        let universe = wide.universe;
        map.map_or(Fit::Busy(None), |map| Fit::Now(Map { universe, ..map }))
    }
}
