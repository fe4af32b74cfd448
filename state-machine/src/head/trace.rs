//! The daemons' part of the event log, and the offsets that align the nodes' clocks.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Head;
use super::job::{Job, State};
use crate::tree::Order;
use crate::{ClientId, DaemonStep, Entry, JobId, NodeId, Notice, Step, Time};

/// A node's clock against the head's, from the quickest round trip so far.
#[derive(Clone, Copy, Default)]
pub struct Clock {
    round_trip: Option<Duration>,
    offset: i64,
}

impl Clock {
    /// False if an earlier sample was better.
    fn sample(&mut self, asked: Time, read: Time, answered: Time) -> bool {
        let round_trip = answered.since(asked);
        if self.round_trip.is_some_and(|best| best <= round_trip) {
            return false;
        }
        // A clock that may be right is taken to be: NTP does better than this estimate.
        let middle = asked + round_trip / 2;
        let offset = if (asked..=answered).contains(&read) {
            0
        } else {
            read.0.wrapping_sub(middle.0) as i64
        };
        *self = Self {
            round_trip: Some(round_trip),
            offset,
        };
        true
    }
}

impl Head {
    pub(super) fn begin_trace(&mut self, job: &Job) {
        let early = self.early_log.take().unwrap_or_default();
        if job.spec.options.trace && job.origin.is_none() {
            self.introduce(job.client, NodeId::HEAD);
            if !early.is_empty() {
                self.out.notify(job.client, Notice::Log(early));
            }
        }
    }

    fn introduce(&mut self, client: ClientId, node: NodeId) {
        let daemon = self.daemon(node);
        let (host, pid, clock_offset) = (
            daemon.host.name.clone(),
            daemon.pid.unwrap_or(0),
            daemon.clock.offset,
        );
        self.out.notify(
            client,
            Notice::Node {
                node,
                host,
                pid,
                clock_offset,
            },
        );
    }

    pub(super) fn introduce_nodes(&mut self, id: JobId) {
        let Some(job) = self.jobs.get(&id).filter(|job| job.spec.options.trace) else {
            return;
        };
        let client = job.client;
        job.open_nodes()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|node| self.introduce(client, node));
        self.ask_the_time(id);
    }

    pub(super) fn ask_the_time(&mut self, id: JobId) {
        if let Some(job) = self.jobs.get(&id).filter(|job| job.spec.options.trace) {
            let others = job.open_nodes().filter(|&node| node != NodeId::HEAD);
            self.out.order(others, Order::TellTime(self.out.now));
        }
    }

    pub(super) fn note_clock(&mut self, node: NodeId, asked: Time, read: Time) {
        let now = self.out.now;
        if self.daemon_mut(node).clock.sample(asked, read, now) {
            self.tracers_of(node)
                .into_iter()
                .for_each(|client| self.introduce(client, node));
        }
    }

    /// The clients that trace a job which waits for the node or runs on it.
    fn tracers_of(&self, node: NodeId) -> BTreeSet<ClientId> {
        let concerns = |job: &&Job| {
            matches!(&job.state, State::AwaitingDaemons { needed, .. } if node == NodeId::HEAD || needed.contains(&node))
                || job
                    .launched()
                    .is_some_and(|launched| launched.parts.contains_key(&node))
        };
        self.jobs
            .values()
            .filter(|job| job.spec.options.trace)
            .filter(concerns)
            .map(|job| job.client)
            .collect()
    }

    #[track_caller]
    pub(super) fn log_daemon(&mut self, node: NodeId, step: DaemonStep) {
        let tracers = self.tracers_of(node);
        if matches!(step, DaemonStep::Wanted | DaemonStep::Reported) {
            tracers
                .iter()
                .for_each(|&client| self.introduce(client, node));
        }
        if step == DaemonStep::Reported && node != NodeId::HEAD && !tracers.is_empty() {
            self.out.order([node], Order::TellTime(self.out.now));
        }
        self.log_for(
            tracers,
            Entry::new(self.out.now, NodeId::HEAD, Step::Daemon(node, step)),
        );
    }

    pub(super) fn log_of_daemons(&mut self, entry: Entry) {
        self.log_for(self.tracers_of(entry.node), entry);
    }

    fn log_for(&mut self, tracers: BTreeSet<ClientId>, entry: Entry) {
        for client in tracers {
            self.out.notify(client, Notice::Log(vec![entry.clone()]));
        }
        self.early_log
            .iter_mut()
            .for_each(|early| early.push(entry.clone()));
    }
}
