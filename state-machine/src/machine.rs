//! One daemon's whole state: its node, its place in the tree, and on the head the run.

use std::collections::VecDeque;

use crate::head::{Command, Head};
use crate::node::Node;
use crate::tree::{
    Arrival, DaemonReport, Order, Relay, Report, Router, TransferReport, Transferred,
};
use crate::{
    DaemonLog, Effect, Entry, Event, HeadConfig, LaunchEvent, LocalEvent, NodeId, Run, Step, Time,
    TreeEffect, TreeEvent,
};

/// To drive it: give [`handle`](Self::handle) each event, carry out what [`poll`](Self::poll)
/// yields until it has nothing, and give it `Event::Tick` at [`next_deadline`](Self::next_deadline).
pub struct Machine {
    id: NodeId,
    router: Router,
    relay: Relay,
    node: Node,
    head: Option<Head>,
    effects: VecDeque<Effect>,
    life: Life,
}

enum Life {
    Running,
    /// It has lost the head, and stays only while its ranks may be saving their work.
    Orphaned {
        since: Time,
        why: String,
    },
    Leaving(Option<String>),
    Gone,
}

impl Machine {
    pub fn head(config: HeadConfig) -> Self {
        let member = Self::member(config.run.clone(), NodeId::HEAD);
        Self {
            head: Some(Head::new(config)),
            ..member
        }
    }

    pub fn member(run: Run, id: NodeId) -> Self {
        Self {
            id,
            router: Router::new(&run, id),
            relay: Relay::default(),
            node: Node::new(run, id),
            head: None,
            effects: VecDeque::new(),
            life: Life::Running,
        }
    }

    pub fn handle(&mut self, now: Time, event: Event) {
        if self.is_leaving() {
            return;
        }
        self.router.set_time(now);
        self.node.set_time(now);
        if let Some(head) = &mut self.head {
            head.set_time(now);
        }
        match (event, &mut self.head) {
            (Event::Tick, head) => {
                self.router.tick();
                self.node.tick();
                head.iter_mut().for_each(Head::tick);
            }
            (Event::Local(LocalEvent::Broken(why)), None) => self.give_up(why),
            (Event::Local(event), _) => self.node.handle(event),
            (Event::Tree(event), _) => self.handle_tree(event),
            (Event::Timed(span), _) => {
                self.router
                    .report(Report::Timed(Entry::new(now, self.id, Step::Span(span))));
            }
            (Event::Client(client, request), Some(head)) => head.request(client, request),
            (Event::ClientGone(client), Some(head)) => head.client_gone(client),
            (Event::TimeLeft(answer), Some(head)) => head.time_left(answer),
            (Event::Client(..) | Event::ClientGone(_) | Event::TimeLeft(_), None) => {}
        }
        while self.step(now) {}
        if self.head.is_none() && matches!(self.life, Life::Running) && self.node.should_leave() {
            self.give_up("the scheduler ended its daemon".into());
        }
        if let Life::Orphaned { since, why } = &self.life {
            let until = self.node.ranks_may_run_until(*since);
            if until.is_none_or(|until| until <= now) {
                self.life = Life::Leaving(Some(why.clone()));
            }
        }
    }

    fn give_up(&mut self, why: String) {
        self.router.report(Report::Broken(why.clone()));
        self.life = Life::Leaving(Some(why));
    }

    fn is_leaving(&self) -> bool {
        matches!(self.life, Life::Leaving(_) | Life::Gone)
    }

    pub fn poll(&mut self) -> Option<Effect> {
        if self.effects.is_empty() {
            self.router.flush(&mut self.effects);
            self.relay.flush(&mut self.effects);
            if let Life::Leaving(why) = &mut self.life {
                self.effects.push_back(Effect::Exit(why.take()));
                self.life = Life::Gone;
            }
        }
        self.effects.pop_front()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let head = self.head.as_ref().and_then(Head::next_deadline);
        let orphaned = match self.life {
            Life::Orphaned { since, .. } => self.node.ranks_may_run_until(since),
            _ => None,
        };
        let deadlines = [
            self.router.next_deadline(),
            self.node.next_deadline(),
            head,
            orphaned,
        ];
        deadlines
            .into_iter()
            .flatten()
            .min()
            .filter(|_| !self.is_leaving())
    }

    /// What daemons logged that no client has seen, given the events that came after the exit.
    pub fn unheard_logs(self, late: impl Iterator<Item = Event>) -> Vec<DaemonLog> {
        let lines = late.filter_map(|event| match event {
            Event::Tree(TreeEvent::Starter(node, LaunchEvent::Said(line))) => Some((node, line)),
            _ => None,
        });
        self.head
            .map_or(Vec::new(), |head| head.unheard_logs(lines))
    }

    fn handle_tree(&mut self, event: TreeEvent) {
        match event {
            TreeEvent::Starter(node, news) => {
                self.router
                    .report(Report::Daemon(node, DaemonReport::Starter(news)));
            }
            TreeEvent::ChildUnreachable(node, why) => {
                self.router
                    .report(Report::Daemon(node, DaemonReport::Unreachable(why)));
            }
            TreeEvent::ChildLinked(node) => self.router.child_linked(node),
            TreeEvent::ParentLinked(node, adoption) => {
                self.router.parent_linked(node, adoption, &mut self.effects)
            }
            TreeEvent::LinkAddresses { own, parent } => {
                self.router.report(Report::Addresses { own, parent })
            }
            TreeEvent::LinkLost(node, why) => self.router.link_lost(node, why),
            TreeEvent::Frame(node, frame) => self.router.receive(node, frame),
            TreeEvent::Relayed(frame) => {
                let whole = self.relay.receive(frame, true);
                self.finish_transfer(whole);
            }
            TreeEvent::RelayUnreachable(node) => {
                self.report_transfer(TransferReport::Unreachable(node))
            }
            TreeEvent::RelayLost(node) => self.report_transfer(TransferReport::LinkLost(node)),
        }
    }

    fn report_transfer(&mut self, report: TransferReport) {
        self.router.report(Report::Transfer(report));
    }

    fn finish_transfer(&mut self, whole: Option<Transferred>) {
        if let Some((transfer, pieces)) = whole {
            self.report_transfer(TransferReport::Finished(transfer));
            self.node.transferred(transfer, pieces);
        }
    }

    /// Moves one message between the parts. False when they have all come to rest.
    fn step(&mut self, now: Time) -> bool {
        if let Some(report) = self.node.next_report(&mut self.effects) {
            if !matches!(self.life, Life::Orphaned { .. }) {
                self.router.report(report);
            }
        } else if let Some(command) = self.head.as_mut().and_then(Head::next_command) {
            match command {
                Command::Order(nodes, order) => self.router.order(&nodes, order),
                Command::Relay(route, pieces) => self.relay.originate(&route, &pieces),
                Command::Resume(nodes) => self.router.resume(&nodes),
                Command::SetParent(node, parent) => self.router.set_parent(node, parent),
                Command::Forget(node) => self.router.forget(node),
                Command::Notify(client, notice) => {
                    self.effects.push_back(Effect::Notify(client, notice));
                }
                Command::AskTimeLeft => self.effects.push_back(Effect::AskTimeLeft),
                Command::Exit(why) => self.life = Life::Leaving(why),
            }
        } else {
            match (self.router.next_arrival(), &mut self.head) {
                (None, _) => return false,
                (Some(Arrival::Order(order)), _) => self.obey(now, order),
                (Some(Arrival::Report(node, report)), Some(head)) => head.report(node, report),
                (Some(Arrival::Report(..)), None) => {}
                (Some(Arrival::Orphaned(why)), _) => {
                    self.router.announce_head_lost(&mut self.effects);
                    if matches!(self.life, Life::Running) {
                        let why = format!("lost the launcher: {why}");
                        self.life = Life::Orphaned { since: now, why };
                        self.node.drop_output();
                    }
                }
            }
        }
        true
    }

    fn obey(&mut self, now: Time, order: Order) {
        let effect = match order {
            Order::StartDaemons(daemons) => TreeEffect::Start(daemons),
            Order::Adopt(child) => TreeEffect::Adopt(child),
            Order::Abandon(node) => {
                self.router.drop_child(node);
                TreeEffect::Abandon(node)
            }
            Order::TellTime(asked) => return self.router.report(Report::Time { asked, now }),
            Order::Route(route) => {
                let whole = self.relay.route(route);
                return self.finish_transfer(whole);
            }
            Order::Piece(frame) => {
                self.report_transfer(TransferReport::Confirmed(frame.transfer, frame.index));
                let whole = self.relay.receive(frame, false);
                return self.finish_transfer(whole);
            }
            Order::Exit => return self.life = Life::Leaving(None),
            Order::Node(order) => return self.node.obey(order),
        };
        self.effects.push_back(Effect::Tree(effect));
    }
}
