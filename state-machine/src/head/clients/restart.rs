//! `--max-restarts`: whether a client's failed job starts again, and without which hosts.
//!
//! An attempt is over when the jobs that it spawned are too. The next is a new job, since nodes
//! and MPI libraries take a namespace for used once it has ended.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use placement::{Map, Request, Usage};

use super::Clients;
use crate::head::context::{Context, Owner, Timer};
use crate::head::jobs::{Job, Jobs, Origin, Verdict};
use crate::head::pool::Pool;
use crate::tree::NodeOrder;
use crate::{
    InputKind, JobId, JobSpec, LeftOut, NoRestart, NodeState, Notice, Restart, Restarts,
    STDIN_KEPT, Warning,
};

/// A job that has failed this often on a host leaves it, if it can.
const FAILURES_ON_A_HOST: u32 = 2;

/// What outlasts an attempt. Its size does not depend on how many there were.
#[derive(Default)]
pub struct Attempts {
    /// Of the last attempt that has ended, with the size of the first.
    spec: Arc<JobSpec>,
    /// Of the present attempt's jobs, the one that weighs most.
    verdict: Option<Verdict>,
    was_launched: bool,
    /// For each host that was tried, by its index in the pool, how often the job has failed there.
    failures: BTreeMap<usize, u32>,
    /// The most ranks that the first attempt had on a host.
    most_on_a_host: usize,
    /// All that the client has sent, unless that is too much.
    stdin: BytesMut,
    is_stdin_too_long: bool,
    has_stdin_ended: bool,
    stdin_offered: usize,
    is_staged: bool,
}

impl Attempts {
    pub fn note_input(&mut self, kind: InputKind, bytes: &Bytes) {
        if kind == InputKind::Staging {
            self.is_staged = bytes.is_empty();
        } else if self.is_stdin_too_long || self.stdin.len() + bytes.len() > STDIN_KEPT {
            (self.stdin, self.is_stdin_too_long) = (BytesMut::new(), true);
        } else {
            self.stdin.extend_from_slice(bytes);
            self.has_stdin_ended |= bytes.is_empty();
        }
    }

    pub fn job_ended(&mut self, job: &Job, pool: &Pool) {
        if matches!(job.origin, Origin::Submitted) {
            self.note_attempt(job);
        }
        for host in pool.hosts_of(job) {
            self.failures.entry(host).or_default();
        }
        self.verdict = self.verdict.max(job.verdict());
        let stop = job.stop().filter(|stop| stop.reported);
        // Ranks fail when they miss the peers of a lost node, through no fault of their own host.
        if let Some(stop) = stop.filter(|stop| !stop.lost_a_node)
            && let Some(host) = stop.cause.host().and_then(|name| pool.index_of(name))
        {
            *self.failures.entry(host).or_default() += 1;
        }
    }

    fn note_attempt(&mut self, job: &Job) {
        (self.spec, self.was_launched) = (job.spec.clone(), job.launched.is_some());
        self.stdin_offered = job.stdin_offered();
        if let Some(layout) = job.ranks.layout()
            && job.spec.options.restarts.count == 0
        {
            let apps = &mut Arc::make_mut(&mut self.spec).apps;
            for (app, placed) in apps.iter_mut().zip(&layout.apps) {
                app.placement.count = Some(placed.size);
            }
            let ranks = layout.nodes.iter().map(|node| node.ranks.count() as usize);
            self.most_on_a_host = ranks.max().unwrap_or(0);
        }
    }

    /// `None` if what has happened is no reason to restart.
    fn decide(&mut self, pool: &Pool) -> Option<Result<HostChoice, NoRestart>> {
        let Restarts { most, count, .. } = self.spec.options.restarts;
        // No rank starts before its files have all been sent.
        let has_started = self.was_launched && (self.is_staged || !self.spec.options.staging);
        Some(match self.verdict.take()? {
            Verdict::Final => return None,
            Verdict::Signaled(signal) => Err(NoRestart::Signaled(signal)),
            // A host was lost while the restart waited, which uses up none.
            Verdict::Restart if !self.was_launched && count > 0 => self.choose_hosts(pool),
            Verdict::Restart if !has_started => return None,
            Verdict::Restart if count == most => Err(NoRestart::UsedUp(most)),
            Verdict::Restart if self.is_stdin_too_long => Err(NoRestart::StdinTooLong),
            Verdict::Restart => self.choose_hosts(pool),
        })
    }

    fn choose_hosts(&self, pool: &Pool) -> Result<HostChoice, NoRestart> {
        let requests = Vec::from_iter(self.spec.apps.iter().map(|it| it.placement.clone()));
        let closure = |host| pool.is_lost(host).then_some(NodeState::Lost);
        let closure = |host| closure(host).or(pool.closure(host));
        let name = |host: usize| pool.nodes()[host].host.name.clone();
        let mut barred =
            Vec::from_iter((0..pool.nodes().len()).filter(|&it| closure(it).is_some()));
        let tried = self.failures.keys();
        let mut left_out =
            LeftOut::from_iter(tried.filter_map(|&it| Some((name(it), closure(it)?))));
        if !self.fits_without(&barred, &requests, pool) {
            let ranks = requests.iter().filter_map(|it| it.count).sum();
            return Err(NoRestart::TooFewHosts { ranks, left_out });
        }
        let mut failing = Vec::from_iter(&self.failures);
        failing.retain(|&(&host, &count)| count >= FAILURES_ON_A_HOST && closure(host).is_none());
        failing.sort_by_key(|&(_, &count)| Reverse(count));
        let mut irreplaceable = Vec::new();
        for (&host, _) in failing {
            barred.push(host);
            if self.fits_without(&barred, &requests, pool) {
                left_out.push((name(host), NodeState::SetAside));
            } else {
                barred.pop();
                irreplaceable.push(name(host));
            }
        }
        Ok(HostChoice {
            barred,
            left_out,
            irreplaceable,
        })
    }

    /// Once the other hosts are idle. Ranks that poll would crawl on a host that takes over a lost
    /// one's, so no host gets more than its slots, or than any had at first.
    fn fits_without(&self, barred: &[usize], requests: &[Request], pool: &Pool) -> bool {
        let mut nodes = pool.nodes().to_vec();
        nodes.iter_mut().for_each(|it| it.used = Usage::default());
        for &host in barred {
            (nodes[host].host.slots, nodes[host].host.max_slots) = (Some(0), Some(0));
        }
        let has_room = |Map { shares, .. }| {
            shares.iter().all(|(host, share)| {
                let room = self.most_on_a_host.max(nodes[*host].slots() as usize);
                // A rankfile takes no notice of slots.
                share.ranks.len() <= room && !barred.contains(host)
            })
        };
        placement::map(requests, &nodes).is_ok_and(has_room)
    }
}

struct HostChoice {
    barred: Vec<usize>,
    left_out: LeftOut,
    irreplaceable: Vec<String>,
}

impl Clients {
    /// The job that stands for `first` now. It is not restarted any more.
    pub(super) fn last_attempt(&mut self, first: JobId) -> JobId {
        let mut clients = self.clients.values_mut();
        let Some(client) = clients.find(|it| it.first == first || it.root == first) else {
            return first;
        };
        client.attempts = None;
        client.root
    }

    /// Of a client whose jobs have all ended. Returns whether it has a new one.
    pub(super) fn restart(
        &mut self,
        id: Owner,
        jobs: &mut Jobs,
        pool: &Pool,
        cx: &mut Context,
    ) -> bool {
        let client = self.clients.get_mut(&id);
        let Some(client) = client.filter(|it| !it.stopped && self.closing.is_none()) else {
            return false;
        };
        let time_left = cx.timers.due(Timer::TimeLimit(id));
        let time_left = time_left.map(|end| end.since(cx.now));
        let has_time = client.time_limit.is_none() || time_left.is_some();
        let Some(attempts) = client.attempts.as_mut().filter(|_| has_time) else {
            return false;
        };
        let hosts = match attempts.decide(pool) {
            Some(Ok(hosts)) => hosts,
            Some(Err(why)) => {
                cx.warn(id, Warning::NotRestarted(why));
                return false;
            }
            None => return false,
        };
        let mut spec = JobSpec::clone(&attempts.spec);
        // Adding a lost host again would bring it back.
        spec.add_hosts.clear();
        spec.options.queueing.after.clear();
        spec.options.timeout = time_left;
        let restarts = &mut spec.options.restarts;
        restarts.count += u32::from(attempts.was_launched);
        restarts.first = Some(client.first);
        let job = jobs.next_id();
        let restart = Restart {
            job,
            restarts: *restarts,
            left_out: hosts.left_out,
            irreplaceable: hosts.irreplaceable,
        };
        cx.notify(id, Notice::Restarting(restart));
        for (node, job) in client.background.drain(..) {
            cx.order([node], NodeOrder::Background { job, keep: false });
        }
        (client.root, client.status, attempts.is_staged) = (job, None, false);
        client.jobs.insert(job);
        jobs.add(job, id, spec, Origin::Submitted, cx);
        if let Some(job) = jobs.get_mut(job) {
            job.false_starts.hosts = hosts.barred;
            let stdin = Bytes::copy_from_slice(&attempts.stdin);
            job.repeat_stdin(stdin, attempts.has_stdin_ended, attempts.stdin_offered, cx);
        }
        true
    }
}
