//! Starting daemons, linking them into the tree, and mending it when one is lost.
//!
//! A daemon is started and adopted by its parent, and an orphan by its nearest living ancestor.
//! What that one cannot do, the head tries itself. Every wait has a deadline.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};

use crate::head::context::{Command, Context, Event, Owner, Timer};
use crate::head::pool::Pool;
use crate::tree::{DaemonReport, Order};
use crate::{
    Cause, DaemonFailure, DaemonFault, DaemonStep, Entry, Hardware, LaunchEvent, LaunchMode,
    NewChild, NodeId, Notice, Signal, Step, Warning,
};

use super::balancing::Move;
use super::{Daemon, Daemons, Link, SlurmStep};

const STDERR_LINES_KEPT: usize = 10;

impl Daemons {
    /// The hosts' daemons. Those that do not exist yet are started.
    pub fn start_on(
        &mut self,
        hosts: &[usize],
        pool: &mut Pool,
        cx: &mut Context,
    ) -> BTreeSet<NodeId> {
        let (mut nodes, mut new) = (BTreeSet::new(), Vec::new());
        for &index in hosts {
            let node = pool.daemon(index).unwrap_or_else(|| {
                let known = &pool.nodes()[index];
                let mut host = known.host.clone();
                match &cx.config.own_daemon {
                    _ if !known.is_local => {}
                    Some(own) if own.even_alone || hosts.len() > 1 => {
                        host.name.clone_from(&own.name)
                    }
                    _ => return NodeId::HEAD,
                }
                let node = NodeId(self.daemons.len() as u32);
                self.daemons.push(Daemon {
                    host,
                    ..Daemon::default()
                });
                log(node, DaemonStep::Wanted, cx);
                new.push(node);
                node
            });
            pool.set_daemon(index, node);
            self.get_mut(node).pool_index = Some(index);
            nodes.insert(node);
        }
        let daemons = &self.daemons;
        let is_usable = |NodeId(node)| !daemons[node as usize].is_leaving_or_silent();
        self.shape.add(&new, is_usable);
        self.advance(new, cx);
        nodes
    }

    /// Starts or adopts those of the nodes that can be now.
    fn advance(&mut self, nodes: impl IntoIterator<Item = NodeId>, cx: &mut Context) {
        let mut starts: BTreeMap<NodeId, Vec<NodeId>> = BTreeMap::new();
        for node in nodes {
            let ready = (self.shape.parent(node)).filter(|&node| self.get(node).is_linked());
            match (self.get(node).link, ready) {
                (Link::Unstarted, _) if cx.config.launch_mode != LaunchMode::Tree => {
                    starts.entry(NodeId::HEAD).or_default().push(node);
                }
                (Link::Unstarted, Some(starter)) => starts.entry(starter).or_default().push(node),
                (Link::Parentless, Some(parent)) => self.adopt(node, parent, cx),
                _ => {}
            }
        }
        for (starter, nodes) in starts {
            self.start(&nodes, starter, cx);
        }
    }

    fn start(&mut self, nodes: &[NodeId], starter: NodeId, cx: &mut Context) {
        let mut hosts = Vec::new();
        for &node in nodes {
            let daemon = self.get_mut(node);
            (daemon.link, daemon.starter) = (Link::Starting, Some(starter));
            daemon.stderr.clear();
            hosts.push((node, daemon.host.clone()));
            cx.timers.cancel(Timer::Daemon(node));
            if starter != NodeId::HEAD {
                // A starter that has stalled would never say that it launched the command.
                set_deadline(node, cx);
            }
        }
        cx.order([starter], Order::StartDaemons(hosts));
    }

    fn adopt(&mut self, node: NodeId, parent: NodeId, cx: &mut Context) {
        self.order_adoption(node, parent, cx);
        self.await_adoption(node, parent, cx);
    }

    pub(super) fn order_adoption(&mut self, node: NodeId, parent: NodeId, cx: &mut Context) {
        let daemon = self.get_mut(node);
        daemon.adoptions += 1;
        if let Some(contact) = daemon.contact.clone() {
            let child = NewChild {
                node,
                host: daemon.host.name.clone(),
                contact,
                adoption: daemon.adoptions,
            };
            cx.order([parent], Order::Adopt(child));
        }
    }

    fn await_adoption(&mut self, node: NodeId, parent: NodeId, cx: &mut Context) {
        self.get_mut(node).link = Link::Adopting(parent);
        self.set_parent(node, parent, cx);
        set_deadline(node, cx);
    }

    fn set_parent(&mut self, node: NodeId, parent: NodeId, cx: &mut Context) {
        self.shape.set_parent(node, Some(parent));
        cx.command(Command::SetParent(node, parent));
    }

    pub fn report(&mut self, from: NodeId, node: NodeId, report: DaemonReport, cx: &mut Context) {
        let Some(daemon) = self.daemons.get_mut(node.0 as usize) else {
            return;
        };
        let host = daemon.host.name.clone();
        let is_new_parent = self.moving == Some(Move { node, to: from });
        daemon.was_unreachable |= matches!(report, DaemonReport::Unreachable(_));
        match (report, daemon.link) {
            (DaemonReport::Starter(event), _) if daemon.starter == Some(from) => {
                self.launch_event(node, event, cx)
            }
            (DaemonReport::Heard, Link::Linked(_)) if daemon.silent => {
                self.set_silent(node, false);
                cx.raise(Event::DaemonWarning(node, Warning::Responsive { host }));
            }
            (DaemonReport::Linked, _) if is_new_parent => {
                self.moving = None;
                self.set_parent(node, from, cx);
                self.linked(node, from, cx);
            }
            (DaemonReport::Unreachable(_), _) if is_new_parent => self.moving = None,
            // Only its present parent knows of its link.
            (_, Link::Adopting(parent) | Link::Linked(parent)) if parent != from => {}
            (DaemonReport::Linked, Link::Adopting(_)) => self.linked(node, from, cx),
            (DaemonReport::Unreachable(why), Link::Adopting(NodeId::HEAD)) => {
                self.failed(node, DaemonFault::Unreachable(why), cx)
            }
            (DaemonReport::Unreachable(_), Link::Adopting(_)) => self.adopt(node, NodeId::HEAD, cx),
            // A daemon that is moved drops its old link.
            (DaemonReport::Lost(why), Link::Linked(_)) => match self.take_move(node) {
                Some(to) => self.await_adoption(node, to, cx),
                None if take(&mut self.get_mut(node).may_have_moved) => self.adopt(node, from, cx),
                None => self.broken(node, why, cx),
            },
            (DaemonReport::Silent(silent_for), Link::Linked(_)) => {
                self.set_silent(node, true);
                let warning = Warning::Unresponsive { host, silent_for };
                cx.raise(Event::DaemonWarning(node, warning));
            }
            _ => {}
        }
    }

    fn launch_event(&mut self, node: NodeId, event: LaunchEvent, cx: &mut Context) {
        let daemon = self.get_mut(node);
        let is_starting = daemon.link == Link::Starting;
        match event {
            LaunchEvent::Said(line) => {
                if daemon.stderr.len() == STDERR_LINES_KEPT {
                    daemon.stderr.pop_front();
                }
                daemon.stderr.push_back(line.clone());
                cx.raise(Event::DaemonStderr(node, line));
            }
            LaunchEvent::Launched(command) if is_starting => {
                daemon.command = command.clone();
                set_deadline(node, cx);
                log(node, DaemonStep::Launched, cx);
                match cx.config.launch_mode {
                    LaunchMode::Srun => daemon.step = SlurmStep::Running,
                    LaunchMode::Manual => {
                        let host = daemon.host.name.clone();
                        cx.raise(Event::DaemonNotice(Notice::DaemonCommand { host, command }));
                    }
                    LaunchMode::Tree | LaunchMode::Head => {}
                }
            }
            LaunchEvent::Announced(contact) if is_starting => {
                (daemon.contact, daemon.link) = (Some(contact), Link::Parentless);
                // Until its parent is linked, the wait is that one's, and so is the deadline.
                cx.timers.cancel(Timer::Daemon(node));
                log(node, DaemonStep::Announced, cx);
                self.advance([node], cx);
            }
            LaunchEvent::StepCancelled | LaunchEvent::TaskEnded => {
                let cancelled = event == LaunchEvent::StepCancelled;
                let step = if cancelled {
                    SlurmStep::Cancelled
                } else {
                    SlurmStep::Ended
                };
                daemon.step = daemon.step.max(step);
                cx.raise(Event::StepEnded { node, cancelled });
            }
            LaunchEvent::NotRun(why) if is_starting => {
                self.failed(node, DaemonFault::NotRun(why), cx)
            }
            LaunchEvent::StepKilled(Signal(number)) if daemon.link != Link::Lost => {
                let why = format!("the srun that ran its daemon was killed by signal {number}");
                daemon.step = SlurmStep::Ended;
                self.broken(node, why, cx);
            }
            // A daemon that has been linked outlives its ssh.
            LaunchEvent::Ended(ending)
                if daemon.pid.is_none() && !matches!(daemon.link, Link::Linked(_) | Link::Lost) =>
            {
                self.failed(node, DaemonFault::Ended(ending), cx);
            }
            _ => {}
        }
    }

    fn linked(&mut self, node: NodeId, parent: NodeId, cx: &mut Context) {
        self.silence_changed |= self.had_silent;
        let daemon = self.get_mut(node);
        (daemon.link, daemon.silent) = (Link::Linked(parent), false);
        if daemon.pid.is_some() {
            cx.timers.cancel(Timer::Daemon(node));
        }
        if daemon.adoptions > 1 {
            let subtree = self.shape.subtree(node, |_| true);
            cx.command(Command::Resume(subtree.collect()));
        }
        self.advance(self.shape.children(node).clone(), cx);
    }

    pub fn ready(&mut self, node: NodeId, pid: u32, hardware: Hardware, cx: &mut Context) {
        let daemon = self.get_mut(node);
        (daemon.pid, daemon.hardware) = (Some(pid), hardware);
        if daemon.is_linked() {
            cx.timers.cancel(Timer::Daemon(node));
        }
        log(node, DaemonStep::Reported, cx);
        cx.raise(Event::DaemonReported(node));
    }

    pub fn overdue(&mut self, node: NodeId, cx: &mut Context) {
        self.failed(node, DaemonFault::Silent(cx.config.launch_deadline), cx);
    }

    fn failed(&mut self, node: NodeId, fault: DaemonFault, cx: &mut Context) {
        let daemon = self.get(node);
        let starter = daemon.starter.unwrap_or(NodeId::HEAD);
        if daemon.pid.is_some() {
            let why = match fault {
                DaemonFault::Unreachable(why) => why,
                _ => "it did not answer".into(),
            };
            let why = format!("its parent daemon was lost, and no other could reach it: {why}");
            return self.broken(node, why, cx);
        }
        let is_silent = matches!(fault, DaemonFault::Silent(_));
        if daemon.link == Link::Starting && starter != NodeId::HEAD && !is_silent {
            // Workers often cannot log in to each other.
            return self.start(&[node], NodeId::HEAD, cx);
        }
        let failure = DaemonFailure {
            host: self.host(node),
            from: self.host(starter),
            command: daemon.command.clone(),
            stderr: daemon.stderr.iter().cloned().collect(),
            fault,
        };
        log(node, DaemonStep::Failed, cx);
        self.lose(node, Cause::Daemon(Box::new(failure)), cx);
    }

    pub fn broken(&mut self, node: NodeId, why: String, cx: &mut Context) {
        let host = self.host(node);
        let cause = match self.get(node).step {
            SlurmStep::Cancelled => Cause::Scheduler(Signal::KILL),
            _ => Cause::NodeLost { host, why },
        };
        log(node, DaemonStep::Lost, cx);
        self.lose(node, cause, cx);
    }

    fn lose(&mut self, node: NodeId, cause: Cause, cx: &mut Context) {
        cx.raise(Event::DaemonLost(node, cause));
        if node == NodeId::HEAD {
            // The run ends, so there is no tree to mend.
            return;
        }
        self.silence_changed |= self.had_silent;
        self.abandon(node, cx);
        self.get_mut(node).link = Link::Lost;
        cx.timers.cancel(Timer::Daemon(node));
        cx.command(Command::Forget(node));
        self.take_move(node);
        if let Some(Move { node: moved, .. }) = self.moving.take_if(|it| it.to == node) {
            self.get_mut(moved).may_have_moved = true;
        }
        let orphans = self.shape.remove(node);
        self.is_deformed = true;
        for &orphan in &orphans {
            if let Some(to) = self.take_move(orphan) {
                self.await_adoption(orphan, to, cx);
            }
            let daemon = self.get_mut(orphan);
            daemon.link = match daemon.link {
                Link::Starting if daemon.starter == Some(node) => Link::Unstarted,
                Link::Adopting(parent) | Link::Linked(parent) if parent == node => Link::Parentless,
                _ => continue,
            };
            cx.timers.cancel(Timer::Daemon(orphan));
        }
        self.advance(orphans, cx);
    }

    /// Has the daemon's parent and starter let go of it.
    fn abandon(&self, node: NodeId, cx: &mut Context) {
        let daemon = self.get(node);
        let parent = match daemon.link {
            Link::Unstarted | Link::Lost => return,
            Link::Starting | Link::Parentless => None,
            Link::Adopting(parent) | Link::Linked(parent) => Some(parent),
        };
        let holders: BTreeSet<_> = daemon.starter.into_iter().chain(parent).collect();
        cx.order(holders, Order::Abandon(node));
    }

    /// Ends all daemons, once. The `stoppers` are told of those that cannot hear it.
    pub fn exit(&mut self, cause: &Cause, stoppers: &[Owner], cx: &mut Context) {
        if replace(&mut self.has_exited, true) {
            return;
        }
        let left = self
            .ids()
            .skip(1)
            .filter(|&node| self.is_unresponsive(node));
        let left = Vec::from_iter(left.map(|node| self.host(node)));
        for &client in stoppers.iter().filter(|_| !left.is_empty()) {
            cx.warn(client, Warning::DaemonsLeft(left.clone()));
        }
        let listens = |&node: &NodeId| self.get(node).is_linked() && !self.get(node).silent;
        let (linked, others): (Vec<_>, Vec<_>) = self.ids().skip(1).partition(listens);
        others.into_iter().for_each(|node| self.abandon(node, cx));
        cx.order(linked, Order::Exit);
        cx.command(Command::Exit(match cause {
            Cause::NodeLost { why, .. } => Some(why.clone()),
            _ => None,
        }));
    }
}

fn set_deadline(node: NodeId, cx: &mut Context) {
    let due = cx.now + cx.config.launch_deadline;
    cx.timers.set(Timer::Daemon(node), due);
}

#[track_caller]
fn log(node: NodeId, step: DaemonStep, cx: &mut Context) {
    let entry = Entry::new(cx.now, NodeId::HEAD, Step::Daemon(node, step));
    cx.raise(Event::DaemonLogged(entry));
}
