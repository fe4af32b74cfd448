//! Starting daemons, linking them into the tree, and mending it when one is lost.
//!
//! A daemon is started, and later adopted, by its nearest living ancestor. What that one cannot do,
//! the head tries itself. Every wait has a deadline.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::iter::successors;
use std::mem::replace;
use std::net::IpAddr;

use placement::Host;
use pmix_server::{Answer, Status};

use super::context::{Command, Context, Event, Owner, Timer};
use super::pool::Pool;
use crate::tree::{DaemonReport, NodeOrder, Order, Shape, size_of_message};
use crate::{
    Cause, Contact, DaemonFailure, DaemonFault, DaemonStep, Entry, Hardware, HeadConfig,
    LaunchEvent, LaunchMode, NodeId, NodeState, Notice, RelayTarget, Signal, Step, Warning,
};

const STDERR_LINES_KEPT: usize = 10;
/// How many bytes of ranks' events may be on their way to a node, such as a stopped one.
const EVENT_BUDGET: usize = 64 << 20;

pub struct Daemons {
    shape: Shape,
    /// By node id.
    daemons: Vec<Daemon>,
    has_exited: bool,
    /// Some daemon was silent when that was last asked.
    had_silent: bool,
    silence_changed: bool,
}

#[derive(Default)]
struct Daemon {
    host: Host,
    /// The head's node may have none.
    pool_index: Option<usize>,
    link: Link,
    /// Known once it has reported.
    pid: Option<u32>,
    address: Option<IpAddr>,
    hardware: Hardware,
    silent: bool,
    /// It has been told to exit, while the run goes on.
    dismissed: bool,
    events_under_way: usize,
    step: SlurmStep,
    starter: Option<NodeId>,
    command: String,
    stderr: VecDeque<String>,
    contact: Option<Contact>,
    adoptions: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Link {
    /// Its starter is not linked yet.
    #[default]
    Unstarted,
    Starting,
    /// It runs, and its parent-to-be is not linked yet.
    Parentless,
    Adopting(NodeId),
    Linked(NodeId),
    Lost,
}

/// What is known of the Slurm step in which a daemon runs.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum SlurmStep {
    #[default]
    None,
    Running,
    Ended,
    Cancelled,
}

impl Daemon {
    fn is_linked(&self) -> bool {
        matches!(self.link, Link::Linked(_))
    }
}

impl Daemons {
    pub fn new(config: &HeadConfig) -> Self {
        let mut head = Daemon::default();
        (head.host.name, head.link) = (config.local.name().into(), Link::Linked(NodeId::HEAD));
        Self {
            shape: Shape::new(config.run.width),
            daemons: vec![head],
            has_exited: false,
            had_silent: false,
            silence_changed: false,
        }
    }

    fn get(&self, NodeId(node): NodeId) -> &Daemon {
        &self.daemons[node as usize]
    }

    fn get_mut(&mut self, NodeId(node): NodeId) -> &mut Daemon {
        &mut self.daemons[node as usize]
    }

    fn ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.daemons.len() as u32).map(NodeId)
    }

    pub fn host(&self, node: NodeId) -> String {
        self.get(node).host.name.clone()
    }

    /// The head and lost daemons have none.
    pub fn relay_target(&self, node: NodeId) -> Option<RelayTarget> {
        let contact = self.get(node).contact.clone()?;
        self.is_alive(node).then_some(RelayTarget { node, contact })
    }

    pub fn pid(&self, node: NodeId) -> Option<u32> {
        self.get(node).pid
    }

    pub fn address(&self, node: NodeId) -> Option<IpAddr> {
        self.get(node).address
    }

    /// Any address that has carried a link between hosts will do, but more programs listen on IPv4.
    pub fn note_address(&mut self, NodeId(node): NodeId, address: IpAddr) {
        let address = address.to_canonical();
        if let Some(daemon) = self.daemons.get_mut(node as usize)
            && !address.is_loopback()
            && daemon.address.is_none_or(|known| known.is_ipv6())
        {
            daemon.address = Some(address);
        }
    }

    pub fn pool_index(&self, node: NodeId) -> Option<usize> {
        self.get(node).pool_index
    }

    pub fn is_alive(&self, NodeId(node): NodeId) -> bool {
        let daemon = self.daemons.get(node as usize);
        daemon.is_some_and(|daemon| daemon.link != Link::Lost)
    }

    /// It has been told to start or to link, so the wait for it is its own doing.
    pub fn is_due(&self, node: NodeId) -> bool {
        !matches!(self.get(node).link, Link::Unstarted | Link::Parentless)
    }

    pub fn is_below(&self, node: NodeId, ancestor: NodeId) -> bool {
        self.shape.lineage(node).any(|step| step == ancestor)
    }

    pub fn has_running_step(&self, node: NodeId) -> bool {
        self.get(node).step == SlurmStep::Running
    }

    pub fn state(&self, node: NodeId) -> NodeState {
        match self.get(node) {
            Daemon { pid: None, .. } => NodeState::Starting,
            daemon if daemon.silent || !daemon.is_linked() => NodeState::Unresponsive,
            _ => NodeState::Up,
        }
    }

    /// Of the hosts that jobs may use.
    pub fn hardware(&self) -> impl Iterator<Item = (&str, Hardware)> {
        let usable = self.daemons.iter().filter(|it| it.pool_index.is_some());
        usable.map(|daemon| (daemon.host.name.as_str(), daemon.hardware))
    }

    pub fn set_silent(&mut self, node: NodeId, silent: bool) {
        self.silence_changed |= replace(&mut self.get_mut(node).silent, silent) != silent;
    }

    /// It is silent, or is reached through one that is.
    fn is_unresponsive(&self, node: NodeId) -> bool {
        let parent = |&node: &NodeId| match self.get(node).link {
            Link::Linked(parent) if parent != NodeId::HEAD => Some(parent),
            _ => None,
        };
        self.is_alive(node) && successors(Some(node), parent).any(|step| self.get(step).silent)
    }

    /// By their index in the pool.
    pub fn unresponsive_hosts_if_changed(&mut self) -> Option<BTreeSet<usize>> {
        if !replace(&mut self.silence_changed, false) {
            return None;
        }
        let nodes = Vec::from_iter(self.ids().filter(|&node| self.is_unresponsive(node)));
        self.had_silent = !nodes.is_empty();
        Some(
            nodes
                .iter()
                .filter_map(|&node| self.pool_index(node))
                .collect(),
        )
    }

    /// Its exit is seen as a loss, and its children are adopted.
    pub fn dismiss(&mut self, node: NodeId, cx: &mut Context) {
        if !replace(&mut self.get_mut(node).dismissed, true) {
            cx.order([node], Order::Exit);
        }
    }

    /// Sends a rank's event to its own node and to these, or with `None` to all.
    pub fn deliver_event(
        &mut self,
        event: pmix_server::Event,
        from: NodeId,
        nodes: Option<BTreeSet<NodeId>>,
        cx: &mut Context,
    ) -> Answer {
        let has_reported = |&node: &NodeId| self.is_alive(node) && self.pid(node).is_some();
        let mut nodes = nodes.unwrap_or_else(|| self.ids().filter(has_reported).collect());
        nodes.insert(from);
        let is_full = |&node: &NodeId| self.get(node).events_under_way > EVENT_BUDGET;
        if nodes.iter().any(is_full) {
            return Answer::Failed(Status::OutOfResource);
        }
        let size = size_of_message(&event);
        for &node in &nodes {
            self.get_mut(node).events_under_way += size;
        }
        cx.order(nodes, NodeOrder::Deliver(event));
        Answer::Done
    }

    pub fn events_delivered(&mut self, node: NodeId, size: usize) {
        let under_way = &mut self.get_mut(node).events_under_way;
        *under_way = under_way.saturating_sub(size);
    }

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
        self.advance(new, cx);
        nodes
    }

    /// Starts or adopts those of the nodes that can be now.
    fn advance(&mut self, nodes: impl IntoIterator<Item = NodeId>, cx: &mut Context) {
        let mut starts: BTreeMap<NodeId, Vec<NodeId>> = BTreeMap::new();
        for node in nodes {
            let mut ancestors = self.shape.lineage(node).skip(1);
            let ancestor = ancestors.find(|&node| self.is_alive(node));
            let ready = ancestor.filter(|&node| self.get(node).is_linked());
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

    fn subtree(&self, node: NodeId) -> impl Iterator<Item = NodeId> + use<> {
        self.shape.subtree(node, self.daemons.len())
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
        let daemon = self.get_mut(node);
        if let Some(contact) = daemon.contact.clone() {
            daemon.link = Link::Adopting(parent);
            daemon.adoptions += 1;
            let host = daemon.host.name.clone();
            cx.order(
                [parent],
                Order::Adopt {
                    node,
                    host,
                    contact,
                },
            );
            set_deadline(node, cx);
        }
    }

    pub fn report(&mut self, from: NodeId, node: NodeId, report: DaemonReport, cx: &mut Context) {
        let Some(daemon) = self.daemons.get_mut(node.0 as usize) else {
            return;
        };
        let host = daemon.host.name.clone();
        match (report, daemon.link) {
            (DaemonReport::Starter(event), _) if daemon.starter == Some(from) => {
                self.launch_event(node, event, cx)
            }
            (DaemonReport::Heard, Link::Linked(_)) if daemon.silent => {
                self.set_silent(node, false);
                cx.raise(Event::DaemonWarning(node, Warning::Responsive { host }));
            }
            // Only its present parent knows of its link.
            (_, Link::Adopting(parent) | Link::Linked(parent)) if parent != from => {}
            (DaemonReport::Linked, Link::Adopting(_)) => self.linked(node, from, cx),
            (DaemonReport::Unreachable(why), Link::Adopting(NodeId::HEAD)) => {
                self.failed(node, DaemonFault::Unreachable(why), cx)
            }
            (DaemonReport::Unreachable(_), Link::Adopting(_)) => self.adopt(node, NodeId::HEAD, cx),
            (DaemonReport::Lost(why), Link::Linked(_)) => self.broken(node, why, cx),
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
            let alive = self.subtree(node).filter(|&node| self.is_alive(node));
            cx.command(Command::Resume(alive.collect()));
        }
        self.advance(self.subtree(node), cx);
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
        for below in self.subtree(node) {
            let daemon = self.get_mut(below);
            daemon.link = match daemon.link {
                Link::Starting if daemon.starter == Some(node) => Link::Unstarted,
                Link::Adopting(parent) | Link::Linked(parent) if parent == node => Link::Parentless,
                _ => continue,
            };
            cx.timers.cancel(Timer::Daemon(below));
        }
        self.advance(self.subtree(node), cx);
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
