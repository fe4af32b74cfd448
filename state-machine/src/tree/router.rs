//! One daemon's part in carrying orders and reports, and its watch over its neighbours.

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use pmix_server::JobId;
use serde::{Deserialize, Serialize};

use super::sequence::{Sequence, Stamp};
use super::{DaemonReport, Milestone, NodeOrder, Order, Pace, Report, Shape};
use crate::timers::Timers;
use crate::{Effect, NodeId, Run, Time, TreeEffect};

const HOLD_BRIEFLY: Duration = Duration::from_millis(2);
/// Bundling only saves frames, so no report waits longer than this for a straggler.
const HOLD_FOR_STRAGGLERS: Duration = Duration::from_millis(50);
const AWAIT_ADOPTION: Duration = Duration::from_secs(5);
const HEARTBEATS_IN_PATIENCE: u32 = 6;
const MISSED_WHEN_SILENT: u32 = 3;

/// What crosses a link.
#[derive(Debug, Serialize, Deserialize)]
pub struct Frame(Body);

#[derive(Debug, Serialize, Deserialize)]
enum Body {
    Down(Vec<Envelope>),
    Up(Vec<Parcel>),
    /// The sender has lost the head for good.
    Farewell,
}

#[derive(Debug, Serialize, Deserialize)]
struct Envelope {
    cargo: Cargo,
    targets: Vec<(NodeId, Stamp)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Cargo {
    Order(Arc<Order>),
    Confirmation,
    /// The path to the head was mended, and reports may have been lost.
    Resend,
}

#[derive(Debug, Serialize, Deserialize)]
struct Parcel {
    from: NodeId,
    stamp: Stamp,
    /// None in a mere confirmation.
    report: Option<Report>,
}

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

#[derive(Debug, Default)]
struct Child {
    outbox: Vec<Envelope>,
    /// Counted in heartbeats, not time, so that a parent that was stopped itself blames nobody.
    missed: u32,
}

/// The nodes of one job in this subtree, and how many have reached each milestone.
#[derive(Debug, Default)]
struct Gathering {
    nodes: usize,
    reached: BTreeMap<Milestone, usize>,
}

#[derive(Debug)]
pub struct Router {
    node: NodeId,
    shape: Shape,
    heartbeat: Duration,
    now: Time,
    timers: Timers<Timer>,
    parent: Option<NodeId>,
    why_parentless: String,
    children: BTreeMap<NodeId, Child>,
    has_orders: bool,
    /// On the head, its end of the conversation with each node.
    with_nodes: BTreeMap<NodeId, Sequence<Arc<Order>>>,
    with_head: Sequence<Report>,
    upward: Vec<Parcel>,
    upward_is_due: bool,
    gatherings: BTreeMap<JobId, Gathering>,
    arrivals: VecDeque<Arrival>,
}

impl Router {
    pub fn new(run: &Run, node: NodeId) -> Self {
        let shape = Shape::new(run.width);
        Self {
            node,
            shape,
            heartbeat: (run.patience / HEARTBEATS_IN_PATIENCE).max(HOLD_FOR_STRAGGLERS),
            now: Time::default(),
            timers: Timers::default(),
            parent: None,
            why_parentless: String::new(),
            children: BTreeMap::new(),
            has_orders: false,
            with_nodes: BTreeMap::new(),
            with_head: Sequence::new(shape.is_deep(node)),
            upward: Vec::new(),
            upward_is_due: false,
            gatherings: BTreeMap::new(),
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
                Timer::Heartbeat => self.beat(),
                Timer::Adoption => self.give_up(),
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
        let order = Arc::new(order);
        let others = nodes.iter().filter(|&&node| node != NodeId::HEAD);
        let targets = others
            .map(|&node| (node, self.with_node(node).send(&order)))
            .collect();
        self.pass_down(Envelope {
            cargo: Cargo::Order(order),
            targets,
        });
    }

    pub fn report(&mut self, report: Report) {
        if self.node == NodeId::HEAD {
            return self
                .arrivals
                .push_back(Arrival::Report(NodeId::HEAD, report));
        }
        let stamp = self.with_head.send(&report);
        self.pass_up(Parcel {
            from: self.node,
            stamp,
            report: Some(report),
        });
    }

    /// On the head, once these nodes have a path again: both ends repeat what may have been lost.
    pub fn resume(&mut self, nodes: &[NodeId]) {
        self.send_bare(Cargo::Resend, nodes);
        for &node in nodes {
            for (stamp, order) in self.with_node(node).resend().collect::<Vec<_>>() {
                self.pass_down(Envelope {
                    cargo: Cargo::Order(order),
                    targets: vec![(node, stamp)],
                });
            }
        }
    }

    /// On the head: nothing more is sent to the node.
    pub fn forget(&mut self, node: NodeId) {
        self.with_nodes.remove(&node);
    }

    pub fn parent_linked(&mut self, parent: NodeId) {
        self.parent = Some(parent);
        self.timers.cancel(Timer::Adoption);
        self.timers
            .set_at_latest(Timer::Heartbeat, self.now + self.heartbeat);
    }

    pub fn child_linked(&mut self, child: NodeId) {
        self.children.insert(child, Child::default());
        self.timers
            .set_at_latest(Timer::Heartbeat, self.now + self.heartbeat);
        self.report(Report::Daemon(child, DaemonReport::Linked));
    }

    pub fn drop_child(&mut self, child: NodeId) -> bool {
        self.children.remove(&child).is_some()
    }

    pub fn link_lost(&mut self, peer: NodeId, why: String) {
        if self.parent == Some(peer) {
            self.parent = None;
            self.why_parentless = why;
            if peer == NodeId::HEAD {
                self.give_up();
            } else {
                self.timers.set(Timer::Adoption, self.now + AWAIT_ADOPTION);
            }
        } else if self.drop_child(peer) {
            self.report(Report::Daemon(peer, DaemonReport::Lost(why)));
        }
    }

    pub fn receive(&mut self, peer: NodeId, Frame(body): Frame) {
        let from_parent = self.parent == Some(peer);
        match body {
            Body::Down(envelopes) if from_parent => {
                envelopes
                    .into_iter()
                    .for_each(|envelope| self.pass_down(envelope));
            }
            Body::Farewell if from_parent => {
                self.why_parentless = "the launcher is gone".into();
                self.give_up();
            }
            Body::Up(parcels) => {
                let Some(child) = self.children.get_mut(&peer) else {
                    return;
                };
                if take(&mut child.missed) > MISSED_WHEN_SILENT {
                    self.report(Report::Daemon(peer, DaemonReport::Heard));
                }
                parcels.into_iter().for_each(|parcel| self.pass_up(parcel));
            }
            Body::Down(_) | Body::Farewell => {}
        }
    }

    /// At most one frame for each link, however many messages it carries.
    pub fn flush(&mut self, effects: &mut VecDeque<Effect>) {
        if take(&mut self.has_orders) {
            let waiting = self
                .children
                .iter_mut()
                .filter(|(_, child)| !child.outbox.is_empty());
            effects
                .extend(waiting.map(|(&to, child)| send(to, Body::Down(take(&mut child.outbox)))));
        }
        if let Some(parent) = self.parent.filter(|_| self.upward_is_due) {
            self.upward_is_due = false;
            self.timers.cancel(Timer::SendUp);
            effects.push_back(send(parent, Body::Up(take(&mut self.upward))));
        }
    }

    /// Spares the children the wait for an adoption that cannot come.
    pub fn bid_farewell(&self, effects: &mut VecDeque<Effect>) {
        effects.extend(
            self.children
                .keys()
                .map(|&child| send(child, Body::Farewell)),
        );
    }

    fn with_node(&mut self, node: NodeId) -> &mut Sequence<Arc<Order>> {
        self.with_nodes
            .entry(node)
            .or_insert_with(|| Sequence::new(self.shape.is_deep(node)))
    }

    fn give_up(&mut self) {
        self.arrivals
            .push_back(Arrival::Orphaned(take(&mut self.why_parentless)));
    }

    fn send_bare(&mut self, cargo: Cargo, nodes: &[NodeId]) {
        let targets = nodes
            .iter()
            .map(|&node| (node, self.with_node(node).confirm()))
            .collect();
        self.pass_down(Envelope { cargo, targets });
    }

    fn pass_down(&mut self, Envelope { cargo, targets }: Envelope) {
        if let Cargo::Order(order) = &cargo {
            self.watch_for_gatherings(order, targets.len());
        }
        let mut by_child: BTreeMap<NodeId, Vec<_>> = BTreeMap::new();
        for (node, stamp) in targets {
            if node == self.node {
                self.open(&cargo, stamp);
                continue;
            }
            // A node is only ever adopted by an ancestor, so the nearest linked one leads to it.
            // With none, the path is broken, and the head repeats the order once it is mended.
            let mut lineage = self
                .shape
                .lineage(node)
                .take_while(|&step| step > self.node);
            if let Some(child) = lineage.find(|step| self.children.contains_key(step)) {
                by_child.entry(child).or_default().push((node, stamp));
            }
        }
        for (child, targets) in by_child {
            self.has_orders = true;
            let outbox = &mut self.children.entry(child).or_default().outbox;
            outbox.push(Envelope {
                cargo: cargo.clone(),
                targets,
            });
        }
    }

    fn watch_for_gatherings(&mut self, order: &Order, nodes: usize) {
        match order {
            _ if self.node == NodeId::HEAD => {}
            Order::Node(NodeOrder::Launch(launch)) => {
                let gathering = Gathering {
                    nodes,
                    ..Gathering::default()
                };
                self.gatherings
                    .entry(launch.layout.job)
                    .or_insert(gathering);
            }
            Order::Node(NodeOrder::Forget(job)) => drop(self.gatherings.remove(job)),
            _ => {}
        }
    }

    fn open(&mut self, cargo: &Cargo, stamp: Stamp) {
        match cargo {
            Cargo::Order(order) => {
                if self.with_head.accept(stamp) {
                    self.arrivals.push_back(Arrival::Order(Order::clone(order)));
                }
            }
            Cargo::Confirmation => self.with_head.note(stamp),
            Cargo::Resend => {
                self.with_head.note(stamp);
                let parcel = |(stamp, report)| Parcel {
                    from: self.node,
                    stamp,
                    report: Some(report),
                };
                self.upward.extend(self.with_head.resend().map(parcel));
                self.upward_is_due = true;
            }
        }
    }

    fn pass_up(&mut self, parcel: Parcel) {
        if self.node == NodeId::HEAD {
            let sequence = self.with_node(parcel.from);
            match parcel.report {
                Some(report) if sequence.accept(parcel.stamp) => {
                    self.arrivals
                        .push_back(Arrival::Report(parcel.from, report));
                }
                _ => sequence.note(parcel.stamp),
            }
            return;
        }
        match self.hold_for(parcel.report.as_ref().map_or(Pace::Soon, Report::pace)) {
            Some(hold) => self.timers.set_at_latest(Timer::SendUp, self.now + hold),
            None => self.upward_is_due = true,
        }
        self.upward.push(parcel);
    }

    fn hold_for(&mut self, pace: Pace) -> Option<Duration> {
        match pace {
            _ if self.children.is_empty() => None,
            Pace::Now => None,
            Pace::Soon => Some(HOLD_BRIEFLY),
            Pace::Gather(job, milestone) => {
                let gathering = self.gatherings.get_mut(&job)?;
                let reached = gathering.reached.entry(milestone).or_default();
                *reached += 1;
                (!reached.is_multiple_of(gathering.nodes)).then_some(HOLD_FOR_STRAGGLERS)
            }
        }
    }

    fn beat(&mut self) {
        self.timers.set(Timer::Heartbeat, self.now + self.heartbeat);
        let mut silent = Vec::new();
        for (&node, child) in &mut self.children {
            child.missed = child.missed.saturating_add(1);
            silent.extend((child.missed == MISSED_WHEN_SILENT + 1).then_some(node));
        }
        for node in silent {
            let report = DaemonReport::Silent(self.heartbeat * MISSED_WHEN_SILENT);
            self.report(Report::Daemon(node, report));
        }
        let owed = self
            .with_nodes
            .iter()
            .filter(|(_, sequence)| sequence.owes_confirmation());
        self.send_bare(
            Cargo::Confirmation,
            &owed.map(|(&node, _)| node).collect::<Vec<_>>(),
        );
        if self.with_head.owes_confirmation() {
            let stamp = self.with_head.confirm();
            self.upward.push(Parcel {
                from: self.node,
                stamp,
                report: None,
            });
        }
        // Any frame is a sign of life, an empty one too.
        self.upward_is_due = true;
    }
}

fn send(to: NodeId, body: Body) -> Effect {
    Effect::Tree(TreeEffect::Send(to, Frame(body)))
}
