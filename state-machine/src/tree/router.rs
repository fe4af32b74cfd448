//! One daemon's part in carrying orders and reports, and its watch over its neighbours.

use std::collections::{BTreeMap, VecDeque};
use std::iter::successors;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use pmix_server::JobId;
use serde::{Deserialize, Serialize};

use super::sequence::{Header, Sequence};
use super::{DaemonReport, Milestone, NodeOrder, Order, Pace, Report};
use crate::timers::Timers;
use crate::{Effect, NodeId, Run, Time, TreeEffect};

const HOLD_BRIEFLY: Duration = Duration::from_millis(2);
/// Bundling only saves frames, so no report waits longer than this for a straggler.
const HOLD_FOR_STRAGGLERS: Duration = Duration::from_millis(50);
const AWAIT_ADOPTION: Duration = Duration::from_secs(5);
const HEARTBEATS_PER_TIMEOUT: u32 = 6;
const MISSED_WHEN_SILENT: u32 = 3;

/// What crosses a link.
#[derive(Debug, Serialize, Deserialize)]
pub struct Frame(Body);

#[derive(Debug, Serialize, Deserialize)]
enum Body {
    Down(Vec<Multicast>),
    Up(Vec<Upstream>),
    /// The sender has lost the head for good.
    HeadLost,
}

/// One payload for several nodes.
#[derive(Debug, Serialize, Deserialize)]
struct Multicast(Payload, Vec<(Path, Header)>);

/// The daemons that are yet to be reached, from the last to the next.
type Path = Vec<NodeId>;

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Payload {
    Order(Arc<Order>),
    Acknowledgement,
    /// The path to the head was mended, and reports may have been lost.
    Resend,
}

/// A node's report, or without one a mere acknowledgement.
#[derive(Debug, Serialize, Deserialize)]
struct Upstream(NodeId, Header, Option<Report>);

/// What the router has for its own daemon.
#[derive(Debug)]
pub enum Arrival {
    Order(Order),
    /// Only on the head.
    Report(NodeId, Report),
    /// The head cannot be reached any more.
    Orphaned(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    SendUp,
    Heartbeat,
    Adoption,
}

/// The nodes of one job in this subtree, and how many have reached each milestone.
#[derive(Debug)]
struct Aggregation {
    nodes: usize,
    reached: BTreeMap<Milestone, usize>,
}

#[derive(Debug)]
pub struct Router {
    node: NodeId,
    width: u32,
    heartbeat: Duration,
    now: Time,
    timers: Timers<Timer>,
    /// The last one, even if the link to it is lost.
    parent: NodeId,
    /// The number of the adoption by which it came.
    adoption: u32,
    /// Why there is no link to it.
    parent_lost: Option<String>,
    /// The heartbeats that each has missed. They are counted in place of time, so that a parent
    /// that was stopped itself reports nobody.
    children: BTreeMap<NodeId, u32>,
    downward: BTreeMap<NodeId, Vec<Multicast>>,
    /// On the head, its end of the conversation with each node.
    with_nodes: BTreeMap<NodeId, Sequence<Arc<Order>>>,
    /// On the head, each node's parent.
    parents: BTreeMap<NodeId, NodeId>,
    with_head: Sequence<Report>,
    upward: Vec<Upstream>,
    upward_is_due: bool,
    aggregations: BTreeMap<JobId, Aggregation>,
    arrivals: VecDeque<Arrival>,
}

/// Whether another daemon may ever stand between the node and the head.
pub fn may_be_deep(NodeId(node): NodeId, width: u32) -> bool {
    node > width.max(1)
}

impl Router {
    pub fn new(run: &Run, node: NodeId) -> Self {
        Self {
            node,
            width: run.width,
            heartbeat: (run.node_timeout / HEARTBEATS_PER_TIMEOUT).max(HOLD_FOR_STRAGGLERS),
            now: Time::default(),
            timers: Timers::default(),
            parent: node,
            adoption: 0,
            parent_lost: Some(String::new()),
            children: BTreeMap::new(),
            downward: BTreeMap::new(),
            with_nodes: BTreeMap::new(),
            parents: BTreeMap::new(),
            with_head: Sequence::new(may_be_deep(node, run.width)),
            upward: Vec::new(),
            upward_is_due: false,
            aggregations: BTreeMap::new(),
            arrivals: VecDeque::new(),
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.next()
    }

    pub fn next_arrival(&mut self) -> Option<Arrival> {
        self.arrivals.pop_front()
    }

    pub fn set_time(&mut self, now: Time) {
        self.now = now;
    }

    pub fn tick(&mut self) {
        while let Some(timer) = self.timers.pop_due(self.now) {
            match timer {
                Timer::SendUp => self.upward_is_due = true,
                Timer::Heartbeat => self.heartbeat_due(),
                Timer::Adoption => self.adoption_failed(),
            }
        }
    }

    /// From the head.
    pub fn order(&mut self, nodes: &[NodeId], order: Order) {
        if nodes == [NodeId::HEAD] {
            return self.arrivals.push_back(Arrival::Order(order));
        }
        if nodes.contains(&NodeId::HEAD) {
            self.arrivals.push_back(Arrival::Order(order.clone()));
        }
        let others = nodes.iter().copied().filter(|&node| node != NodeId::HEAD);
        self.send_down(Payload::Order(Arc::new(order)), others);
    }

    pub fn report(&mut self, report: Report) {
        if self.node == NodeId::HEAD {
            return self.arrivals.push_back(Arrival::Report(self.node, report));
        }
        let header = self.with_head.send(&report);
        self.pass_up(Upstream(self.node, header, Some(report)));
    }

    /// On the head, once these nodes have a path again: both ends repeat what may have been lost.
    pub fn resume(&mut self, nodes: &[NodeId]) {
        self.send_down(Payload::Resend, nodes.iter().copied());
        for &node in nodes {
            for (header, order) in self.with_node(node).resend().collect::<Vec<_>>() {
                let target = (self.path(node), header);
                self.pass_down(Multicast(Payload::Order(order), vec![target]));
            }
        }
    }

    /// On the head.
    pub fn set_parent(&mut self, node: NodeId, parent: NodeId) {
        self.parents.insert(node, parent);
    }

    /// On the head: nothing more is sent to the node.
    pub fn forget(&mut self, node: NodeId) {
        self.with_nodes.remove(&node);
        self.parents.remove(&node);
    }

    /// A parent that comes with an earlier adoption has stalled and was given up meanwhile, so its
    /// link is dropped.
    pub fn parent_linked(&mut self, parent: NodeId, adoption: u32, effects: &mut VecDeque<Effect>) {
        if adoption < self.adoption {
            return effects.push_back(Effect::Tree(TreeEffect::Abandon(parent)));
        }
        if parent != self.parent && self.parent_lost.is_none() {
            effects.push_back(Effect::Tree(TreeEffect::Abandon(self.parent)));
        }
        (self.parent, self.adoption, self.parent_lost) = (parent, adoption, None);
        self.timers.cancel(Timer::Adoption);
        self.timers
            .set_at_latest(Timer::Heartbeat, self.now + self.heartbeat);
    }

    pub fn child_linked(&mut self, child: NodeId) {
        self.children.insert(child, 0);
        self.timers
            .set_at_latest(Timer::Heartbeat, self.now + self.heartbeat);
        self.report(Report::Daemon(child, DaemonReport::Linked));
    }

    pub fn drop_child(&mut self, child: NodeId) -> bool {
        self.children.remove(&child).is_some()
    }

    pub fn link_lost(&mut self, peer: NodeId, why: String) {
        if self.is_parent(peer) {
            self.parent_lost = Some(why);
            if peer == NodeId::HEAD {
                self.adoption_failed();
            } else {
                self.timers.set(Timer::Adoption, self.now + AWAIT_ADOPTION);
            }
        } else if self.drop_child(peer) {
            self.report(Report::Daemon(peer, DaemonReport::Lost(why)));
        }
    }

    pub fn receive(&mut self, peer: NodeId, Frame(body): Frame) {
        match body {
            Body::Down(multicasts) if self.is_parent(peer) => {
                multicasts.into_iter().for_each(|it| self.pass_down(it));
            }
            Body::HeadLost if self.is_parent(peer) => {
                let why = "the launcher is gone".into();
                self.arrivals.push_back(Arrival::Orphaned(why));
            }
            Body::Up(messages) => {
                let Some(missed) = self.children.get_mut(&peer) else {
                    return;
                };
                if take(missed) > MISSED_WHEN_SILENT {
                    self.report(Report::Daemon(peer, DaemonReport::Heard));
                }
                messages.into_iter().for_each(|it| self.pass_up(it));
            }
            Body::Down(_) | Body::HeadLost => {}
        }
    }

    /// At most one frame for each link, however many messages it carries.
    pub fn flush(&mut self, effects: &mut VecDeque<Effect>) {
        for (child, multicasts) in take(&mut self.downward) {
            effects.push_back(send(child, Body::Down(multicasts)));
        }
        if self.parent_lost.is_none() && take(&mut self.upward_is_due) {
            self.timers.cancel(Timer::SendUp);
            effects.push_back(send(self.parent, Body::Up(take(&mut self.upward))));
        }
    }

    /// Spares the children the wait for an adoption that cannot come.
    pub fn announce_head_lost(&self, effects: &mut VecDeque<Effect>) {
        for &child in self.children.keys() {
            effects.push_back(send(child, Body::HeadLost));
        }
    }

    fn is_parent(&self, peer: NodeId) -> bool {
        peer == self.parent && self.parent_lost.is_none()
    }

    fn with_node(&mut self, node: NodeId) -> &mut Sequence<Arc<Order>> {
        self.with_nodes
            .entry(node)
            .or_insert_with(|| Sequence::new(may_be_deep(node, self.width)))
    }

    fn path(&self, node: NodeId) -> Path {
        let parent = |node: &NodeId| self.parents.get(node).copied();
        let lineage = successors(Some(node), parent);
        lineage.take_while(|&it| it != NodeId::HEAD).collect()
    }

    fn adoption_failed(&mut self) {
        let why = self.parent_lost.clone();
        self.arrivals.extend(why.map(Arrival::Orphaned));
    }

    fn send_down(&mut self, payload: Payload, nodes: impl IntoIterator<Item = NodeId>) {
        let targets = nodes.into_iter().map(|node| match &payload {
            Payload::Order(order) => (self.path(node), self.with_node(node).send(order)),
            _ => (self.path(node), self.with_node(node).acknowledge()),
        });
        let targets = targets.collect();
        self.pass_down(Multicast(payload, targets));
    }

    fn pass_down(&mut self, Multicast(payload, targets): Multicast) {
        if let Payload::Order(order) = &payload {
            self.track_aggregations(order, targets.len());
        }
        let mut by_child: BTreeMap<NodeId, Vec<_>> = BTreeMap::new();
        for (mut path, header) in targets {
            match path.pop() {
                None => self.deliver(&payload, header),
                Some(child) if self.children.contains_key(&child) => {
                    by_child.entry(child).or_default().push((path, header));
                }
                // The path is broken, and the head repeats the order once it is mended.
                Some(_) => {}
            }
        }
        for (child, targets) in by_child {
            let queue = self.downward.entry(child).or_default();
            queue.push(Multicast(payload.clone(), targets));
        }
    }

    fn track_aggregations(&mut self, order: &Order, nodes: usize) {
        match order {
            _ if self.node == NodeId::HEAD => {}
            Order::Node(NodeOrder::Launch(launch)) => {
                let reached = BTreeMap::new();
                let entry = self.aggregations.entry(launch.layout.job);
                entry.or_insert(Aggregation { nodes, reached });
            }
            Order::Node(NodeOrder::Forget(job)) => drop(self.aggregations.remove(job)),
            _ => {}
        }
    }

    fn deliver(&mut self, payload: &Payload, header: Header) {
        self.with_head.drop_acknowledged(header);
        match payload {
            Payload::Order(order) if self.with_head.accept(header) => {
                self.arrivals.push_back(Arrival::Order(Order::clone(order)));
            }
            Payload::Order(_) | Payload::Acknowledgement => {}
            Payload::Resend => {
                let message = |(header, report)| Upstream(self.node, header, Some(report));
                self.upward.extend(self.with_head.resend().map(message));
                self.upward_is_due = true;
            }
        }
    }

    fn pass_up(&mut self, Upstream(from, header, report): Upstream) {
        if self.node == NodeId::HEAD {
            let sequence = self.with_node(from);
            sequence.drop_acknowledged(header);
            let report = report.filter(|_| sequence.accept(header));
            return (self.arrivals).extend(report.map(|it| Arrival::Report(from, it)));
        }
        match self.hold_for(report.as_ref().map_or(Pace::Soon, Report::pace)) {
            Some(hold) => self.timers.set_at_latest(Timer::SendUp, self.now + hold),
            None => self.upward_is_due = true,
        }
        self.upward.push(Upstream(from, header, report));
    }

    fn hold_for(&mut self, pace: Pace) -> Option<Duration> {
        match pace {
            Pace::WithNext => Some(HOLD_FOR_STRAGGLERS),
            _ if self.children.is_empty() => None,
            Pace::Now => None,
            Pace::Soon => Some(HOLD_BRIEFLY),
            Pace::Gather(job, milestone) => {
                let aggregation = self.aggregations.get_mut(&job)?;
                let reached = aggregation.reached.entry(milestone).or_default();
                *reached += 1;
                (!reached.is_multiple_of(aggregation.nodes)).then_some(HOLD_FOR_STRAGGLERS)
            }
        }
    }

    fn heartbeat_due(&mut self) {
        self.timers.set(Timer::Heartbeat, self.now + self.heartbeat);
        let mut silent = Vec::new();
        for (&node, missed) in &mut self.children {
            *missed = missed.saturating_add(1);
            silent.extend((*missed == MISSED_WHEN_SILENT + 1).then_some(node));
        }
        for node in silent {
            let report = DaemonReport::Silent(self.heartbeat * MISSED_WHEN_SILENT);
            self.report(Report::Daemon(node, report));
        }
        let nodes = self.with_nodes.iter();
        let owed = nodes.filter_map(|(&node, it)| it.owes_acknowledgement().then_some(node));
        self.send_down(Payload::Acknowledgement, owed.collect::<Vec<_>>());
        if self.with_head.owes_acknowledgement() {
            let header = self.with_head.acknowledge();
            self.upward.push(Upstream(self.node, header, None));
        }
        // Any frame is a sign of life, an empty one too.
        self.upward_is_due = true;
    }
}

fn send(to: NodeId, body: Body) -> Effect {
    Effect::Tree(TreeEffect::Send(to, Frame(body)))
}
