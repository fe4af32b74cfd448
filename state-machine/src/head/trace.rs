//! The daemons' part of the event log, and the offsets that align the nodes' clocks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::context::{Context, Owner};
use super::daemons::Daemons;
use super::jobs::{Job, Jobs, State};
use crate::tree::Order;
use crate::{DaemonStep, Entry, NodeId, Notice, Step, Time};

#[derive(Default)]
pub struct Trace {
    clocks: BTreeMap<NodeId, Clock>,
    /// What was logged before the first job came, and belongs in its trace.
    early: Vec<Entry>,
    has_begun: bool,
}

/// A node's clock against the head's, from the quickest round trip so far.
#[derive(Default)]
struct Clock {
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

impl Trace {
    pub fn begin(&mut self, job: &Job, daemons: &Daemons, cx: &mut Context) {
        self.has_begun = true;
        let early = std::mem::take(&mut self.early);
        if job.spec.options.trace && job.spawner().is_none() {
            self.introduce(job.client, NodeId::HEAD, daemons, cx);
            if !early.is_empty() {
                cx.notify(job.client, Notice::Log(early));
            }
        }
    }

    fn introduce(&self, client: Owner, node: NodeId, daemons: &Daemons, cx: &mut Context) {
        let notice = Notice::Node {
            node,
            host: daemons.host(node),
            pid: daemons.pid(node).unwrap_or(0),
            clock_offset: self.clocks.get(&node).map_or(0, |clock| clock.offset),
        };
        cx.notify(client, notice);
    }

    pub fn introduce_nodes(&self, job: &Job, daemons: &Daemons, cx: &mut Context) {
        for node in job.ranks.open_nodes().filter(|_| job.spec.options.trace) {
            self.introduce(job.client, node, daemons, cx);
        }
        ask_the_time(job, cx);
    }

    pub fn sample_clock(
        &mut self,
        node: NodeId,
        asked: Time,
        read: Time,
        jobs: &Jobs,
        daemons: &Daemons,
        cx: &mut Context,
    ) {
        let clock = self.clocks.entry(node).or_default();
        if clock.sample(asked, read, cx.now) {
            for client in tracers_of(node, jobs) {
                self.introduce(client, node, daemons, cx);
            }
        }
    }

    pub fn log(&mut self, entry: Entry, jobs: &Jobs, daemons: &Daemons, cx: &mut Context) {
        let (node, step) = match entry.step {
            Step::Daemon(node, step) => (node, Some(step)),
            _ => (entry.node, None),
        };
        let tracers = tracers_of(node, jobs);
        if step == Some(DaemonStep::Reported) && node != NodeId::HEAD && !tracers.is_empty() {
            cx.order([node], Order::TellTime(cx.now));
        }
        for client in tracers {
            if matches!(step, Some(DaemonStep::Wanted | DaemonStep::Reported)) {
                self.introduce(client, node, daemons, cx);
            }
            cx.notify(client, Notice::Log(vec![entry.clone()]));
        }
        if !self.has_begun {
            self.early.push(entry);
        }
    }
}

pub fn ask_the_time(job: &Job, cx: &mut Context) {
    if job.spec.options.trace {
        let others = job.ranks.open_nodes().filter(|&node| node != NodeId::HEAD);
        cx.order(others, Order::TellTime(cx.now));
    }
}

/// The clients that trace a job which waits for the node or runs on it.
fn tracers_of(node: NodeId, jobs: &Jobs) -> BTreeSet<Owner> {
    let concerns = |job: &&Job| match job.state() {
        State::AwaitingDaemons(wait) => node == NodeId::HEAD || wait.needed.contains(&node),
        _ => job.ranks.uses(node),
    };
    let traced = jobs.iter().filter(|job| job.spec.options.trace);
    traced.filter(concerns).map(|job| job.client).collect()
}
