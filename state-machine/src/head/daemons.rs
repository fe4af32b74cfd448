//! Starting daemons, linking them into the tree, and mending it when one is lost.
//!
//! A daemon is started, and later adopted, by its nearest living ancestor. What that one cannot do,
//! the head tries itself. Every wait has a deadline.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use placement::{Host, Topology};

use super::scheduler::Step;
use super::trace::Clock;
use super::{Command, Head, Timer};
use crate::tree::{DaemonReport, Order};
use crate::{
    Cause, Contact, DaemonFailure, DaemonFault, DaemonLog, DaemonStep, Hardware, LaunchEvent,
    LaunchMode, NodeId, Notice, Signal, Warning,
};

const STDERR_LINES_KEPT: usize = 10;

pub struct Daemon {
    pub host: Host,
    /// Its host's index in the pool. The head's node may have none.
    pub in_pool: Option<usize>,
    pub link: Link,
    /// Known once it has reported.
    pub pid: Option<u32>,
    pub hardware: Hardware,
    pub silent: bool,
    pub events_under_way: usize,
    pub step: Step,
    pub clock: Clock,
    starter: NodeId,
    command: String,
    stderr: VecDeque<String>,
    contact: Option<Contact>,
    adoptions: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// Its starter is not linked yet.
    Unstarted,
    Starting,
    /// It runs, and its parent-to-be is not linked yet.
    Parentless,
    Adopting(NodeId),
    Linked(NodeId),
    Lost,
}

impl Daemon {
    fn new(host: Host, in_pool: Option<usize>, link: Link) -> Self {
        Self {
            host,
            in_pool,
            link,
            pid: None,
            hardware: Hardware::default(),
            silent: false,
            events_under_way: 0,
            step: Step::None,
            clock: Clock::default(),
            starter: NodeId::HEAD,
            command: String::new(),
            stderr: VecDeque::new(),
            contact: None,
            adoptions: 0,
        }
    }

    /// It has been told to start or to link, so the wait for it is its own doing.
    pub fn is_due(&self) -> bool {
        !matches!(self.link, Link::Unstarted | Link::Parentless)
    }

    pub fn head(name: &str) -> Self {
        Self::new(
            Host {
                name: name.into(),
                ..Host::default()
            },
            None,
            Link::Linked(NodeId::HEAD),
        )
    }
}

impl Head {
    /// Under srun, a short job can end before its daemons' first lines have arrived.
    pub fn relay_log(&mut self, node: NodeId, line: String) {
        if !self.config.relay_daemon_logs {
            return;
        }
        let host = self.daemon(node).host.name.clone();
        let log = DaemonLog { host, line };
        if self.clients.is_empty() && !self.config.persistent {
            self.unheard_logs.push(log);
        } else {
            self.tell_all(&Notice::DaemonLog(log));
        }
    }

    pub(super) fn daemon(&self, NodeId(node): NodeId) -> &Daemon {
        &self.daemons[node as usize]
    }

    pub(super) fn daemon_mut(&mut self, NodeId(node): NodeId) -> &mut Daemon {
        &mut self.daemons[node as usize]
    }

    pub(super) fn is_alive(&self, NodeId(node): NodeId) -> bool {
        self.daemons
            .get(node as usize)
            .is_some_and(|daemon| daemon.link != Link::Lost)
    }

    pub(super) fn reported_nodes(&self) -> Vec<NodeId> {
        let nodes = (0..self.daemons.len() as u32).map(NodeId);
        nodes
            .filter(|&node| self.is_alive(node) && self.daemon(node).pid.is_some())
            .collect()
    }

    /// The host's daemon, which is a new one if it has none. `advance_daemons` starts it.
    pub(super) fn daemon_for(&mut self, host: usize, is_alone: bool) -> NodeId {
        let node = self.pool.daemon(host).unwrap_or_else(|| {
            let known = &self.pool.nodes()[host];
            let mut described = known.host.clone();
            match &self.config.own_daemon {
                _ if !known.is_local => {}
                Some(own) if own.even_alone || !is_alone => described.name.clone_from(&own.name),
                _ => return NodeId::HEAD,
            }
            self.daemons
                .push(Daemon::new(described, Some(host), Link::Unstarted));
            NodeId(self.daemons.len() as u32 - 1)
        });
        self.pool.set_daemon(host, node);
        self.daemon_mut(node).in_pool = Some(host);
        node
    }

    /// Starts or adopts those of the nodes that can be now.
    pub(super) fn advance_daemons(&mut self, nodes: impl IntoIterator<Item = NodeId>) {
        let mut starts: BTreeMap<NodeId, Vec<NodeId>> = BTreeMap::new();
        for node in nodes {
            let ancestor = self
                .shape
                .lineage(node)
                .skip(1)
                .find(|&node| self.is_alive(node));
            let ready = ancestor.filter(|&node| matches!(self.daemon(node).link, Link::Linked(_)));
            match (self.daemon(node).link, ready) {
                (Link::Unstarted, _) if self.config.launch_mode != LaunchMode::Tree => {
                    starts.entry(NodeId::HEAD).or_default().push(node);
                }
                (Link::Unstarted, Some(starter)) => starts.entry(starter).or_default().push(node),
                (Link::Parentless, Some(parent)) => self.adopt(node, parent),
                _ => {}
            }
        }
        starts
            .into_iter()
            .for_each(|(starter, nodes)| self.start(&nodes, starter));
    }

    fn advance_below(&mut self, node: NodeId) {
        self.advance_daemons(self.shape.subtree(node, self.daemons.len()));
    }

    fn start(&mut self, nodes: &[NodeId], starter: NodeId) {
        for &node in nodes {
            let daemon = self.daemon_mut(node);
            (daemon.link, daemon.starter) = (Link::Starting, starter);
            daemon.stderr.clear();
            self.out.timers.cancel(Timer::Daemon(node));
            if starter != NodeId::HEAD {
                // A starter that has stalled would never say that it launched the command.
                self.out.timers.set(
                    Timer::Daemon(node),
                    self.out.now + self.config.launch_deadline,
                );
            }
        }
        let hosts = nodes
            .iter()
            .map(|&node| (node, self.daemon(node).host.clone()))
            .collect();
        self.out.order([starter], Order::StartDaemons(hosts));
    }

    fn adopt(&mut self, node: NodeId, parent: NodeId) {
        let daemon = self.daemon_mut(node);
        let Some(contact) = daemon.contact.clone() else {
            return;
        };
        daemon.link = Link::Adopting(parent);
        daemon.adoptions += 1;
        let host = daemon.host.name.clone();
        self.out.order(
            [parent],
            Order::Adopt {
                node,
                host,
                contact,
            },
        );
        self.out.timers.set(
            Timer::Daemon(node),
            self.out.now + self.config.launch_deadline,
        );
    }

    pub(super) fn daemon_report(&mut self, from: NodeId, node: NodeId, report: DaemonReport) {
        let Some(daemon) = self.daemons.get(node.0 as usize) else {
            return;
        };
        match (report, daemon.link) {
            (DaemonReport::Starter(news), _) if daemon.starter == from => {
                self.starter_news(node, news)
            }
            (DaemonReport::Linked, Link::Adopting(parent)) if parent == from => {
                self.linked(node, parent)
            }
            (DaemonReport::Unreachable(why), Link::Adopting(parent)) if parent == from => {
                if parent == NodeId::HEAD {
                    self.daemon_failed(node, DaemonFault::Unreachable(why));
                } else {
                    self.adopt(node, NodeId::HEAD);
                }
            }
            (DaemonReport::Lost(why), Link::Linked(parent)) if parent == from => {
                self.daemon_broken(node, why);
            }
            (DaemonReport::Silent(silent_for), Link::Linked(parent)) if parent == from => {
                let host = daemon.host.name.clone();
                self.daemon_mut(node).silent = true;
                self.warn_users_of(node, &Warning::Unresponsive { host, silent_for });
            }
            (DaemonReport::Heard, Link::Linked(_)) if daemon.silent => {
                let host = daemon.host.name.clone();
                self.daemon_mut(node).silent = false;
                self.warn_users_of(node, &Warning::Responsive { host });
            }
            _ => {}
        }
    }

    fn starter_news(&mut self, node: NodeId, news: LaunchEvent) {
        let daemon = &mut self.daemons[node.0 as usize];
        let (host, is_starting) = (daemon.host.name.clone(), daemon.link == Link::Starting);
        match news {
            LaunchEvent::Said(line) => {
                if daemon.stderr.len() == STDERR_LINES_KEPT {
                    daemon.stderr.pop_front();
                }
                daemon.stderr.push_back(line.clone());
                self.relay_log(node, line);
            }
            LaunchEvent::Launched(command) if is_starting => {
                daemon.command = command.clone();
                if self.config.launch_mode == LaunchMode::Srun {
                    daemon.step = Step::Running;
                }
                self.out.timers.set(
                    Timer::Daemon(node),
                    self.out.now + self.config.launch_deadline,
                );
                self.log_daemon(node, DaemonStep::Launched);
                if self.config.launch_mode == LaunchMode::Manual {
                    self.tell_all(&Notice::DaemonCommand { host, command });
                }
            }
            LaunchEvent::Announced(contact) if is_starting => {
                (daemon.contact, daemon.link) = (Some(contact), Link::Parentless);
                // Until its parent is linked, the wait is that one's, and so is the deadline.
                self.out.timers.cancel(Timer::Daemon(node));
                self.log_daemon(node, DaemonStep::Announced);
                self.advance_daemons([node]);
            }
            LaunchEvent::StepCancelled => self.step_ended(node, Step::Cancelled),
            LaunchEvent::TaskEnded => self.step_ended(node, Step::Ended),
            LaunchEvent::NotRun(why) if is_starting => {
                self.daemon_failed(node, DaemonFault::NotRun(why))
            }
            LaunchEvent::StepKilled(Signal(number)) if daemon.link != Link::Lost => {
                let why = format!("the srun that ran its daemon was killed by signal {number}");
                daemon.step = Step::Ended;
                self.daemon_broken(node, why);
            }
            // A daemon that has been linked outlives its ssh.
            LaunchEvent::Ended(ending)
                if daemon.pid.is_none() && !matches!(daemon.link, Link::Linked(_) | Link::Lost) =>
            {
                self.daemon_failed(node, DaemonFault::Ended(ending));
            }
            _ => {}
        }
    }

    fn linked(&mut self, node: NodeId, parent: NodeId) {
        let daemon = self.daemon_mut(node);
        (daemon.link, daemon.silent) = (Link::Linked(parent), false);
        let (has_reported, had_a_parent) = (daemon.pid.is_some(), daemon.adoptions > 1);
        if has_reported {
            self.out.timers.cancel(Timer::Daemon(node));
        }
        if had_a_parent {
            let below = self.shape.subtree(node, self.daemons.len());
            let resume = Command::Resume(below.filter(|&node| self.is_alive(node)).collect());
            self.out.commands.push_back(resume);
        }
        self.advance_below(node);
    }

    pub(super) fn daemon_ready(
        &mut self,
        node: NodeId,
        pid: u32,
        topology: Arc<Topology>,
        hardware: Hardware,
    ) {
        self.daemon_mut(node).hardware = hardware;
        self.daemon_mut(node).pid = Some(pid);
        if matches!(self.daemon(node).link, Link::Linked(_)) {
            self.out.timers.cancel(Timer::Daemon(node));
        }
        if node == NodeId::HEAD {
            self.pool.set_stand_in(&topology);
        }
        if let Some(host) = self.daemon(node).in_pool {
            self.pool.set_topology(host, topology);
        }
        self.log_daemon(node, DaemonStep::Reported);
        self.daemon_reported(node);
    }

    pub(super) fn daemon_overdue(&mut self, node: NodeId) {
        self.daemon_failed(node, DaemonFault::Silent(self.config.launch_deadline));
    }

    fn daemon_failed(&mut self, node: NodeId, fault: DaemonFault) {
        let daemon = self.daemon(node);
        let starter = daemon.starter;
        if daemon.pid.is_some() {
            let why = match fault {
                DaemonFault::Unreachable(why) => why,
                _ => "it did not answer".into(),
            };
            return self.daemon_broken(
                node,
                format!("its parent daemon was lost, and no other could reach it: {why}"),
            );
        }
        let is_silent = matches!(fault, DaemonFault::Silent(_));
        if daemon.link == Link::Starting && starter != NodeId::HEAD && !is_silent {
            // Workers often cannot log in to each other.
            return self.start(&[node], NodeId::HEAD);
        }
        let failure = DaemonFailure {
            host: daemon.host.name.clone(),
            from: self.daemon(starter).host.name.clone(),
            command: daemon.command.clone(),
            stderr: daemon.stderr.iter().cloned().collect(),
            fault,
        };
        self.log_daemon(node, DaemonStep::Failed);
        self.lose(node, &Cause::Daemon(Box::new(failure)));
    }

    pub(super) fn daemon_broken(&mut self, node: NodeId, why: String) {
        let cause = match self.daemon(node) {
            daemon if daemon.step == Step::Cancelled => Cause::Scheduler(Signal::KILL),
            daemon => Cause::NodeLost {
                host: daemon.host.name.clone(),
                why,
            },
        };
        self.log_daemon(node, DaemonStep::Lost);
        if node == NodeId::HEAD {
            self.close_at_once(cause);
        } else {
            self.lose(node, &cause);
        }
    }

    fn lose(&mut self, node: NodeId, cause: &Cause) {
        self.abandon(node);
        self.daemon_mut(node).link = Link::Lost;
        self.out.timers.cancel(Timer::Daemon(node));
        self.out.commands.push_back(Command::Forget(node));
        if let Some(host) = self.daemon(node).in_pool {
            self.pool.lose(host);
        }
        for below in self.shape.subtree(node, self.daemons.len()) {
            let daemon = self.daemon_mut(below);
            daemon.link = match daemon.link {
                Link::Starting if daemon.starter == node => Link::Unstarted,
                Link::Adopting(parent) | Link::Linked(parent) if parent == node => Link::Parentless,
                _ => continue,
            };
            self.out.timers.cancel(Timer::Daemon(below));
        }
        self.node_lost(node, cause);
        self.advance_below(node);
    }

    /// Has the daemon's parent and starter let go of it.
    pub(super) fn abandon(&mut self, node: NodeId) {
        let daemon = self.daemon(node);
        let mut holders = match daemon.link {
            Link::Unstarted | Link::Lost => return,
            Link::Starting | Link::Parentless => vec![daemon.starter],
            Link::Adopting(parent) | Link::Linked(parent) => vec![daemon.starter, parent],
        };
        holders.dedup();
        holders.retain(|&holder| self.is_alive(holder));
        self.out.order(holders, Order::Abandon(node));
    }
}
