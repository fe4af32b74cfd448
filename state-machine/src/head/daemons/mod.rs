//! The table of daemons: where each runs, and whether it is linked and answers.

mod balancing;
mod linking;
mod shape;

use std::collections::{BTreeSet, VecDeque};
use std::iter::successors;
use std::mem::replace;
use std::net::IpAddr;

use placement::Host;
use pmix_server::{Answer, Status};

use self::balancing::Move;
use self::shape::Shape;
use super::context::Context;
use crate::tree::{NodeOrder, Order, size_of_message};
use crate::{Contact, Hardware, HeadConfig, NodeId, NodeState, RelayTarget};

/// How many bytes of ranks' events may be on their way to a node, such as a stopped one.
const EVENT_BUDGET: usize = 64 << 20;

pub struct Daemons {
    shape: Shape,
    /// A daemon has been lost since the tree was last balanced.
    is_deformed: bool,
    moving: Option<Move>,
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
    /// Another daemon has failed to link to it, so it is not moved.
    was_unreachable: bool,
    /// The parent to which it was being moved is lost, and its old link may be gone too.
    may_have_moved: bool,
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

    fn is_leaving_or_silent(&self) -> bool {
        self.dismissed || self.silent
    }
}

impl Daemons {
    pub fn new(config: &HeadConfig) -> Self {
        let mut head = Daemon::default();
        (head.host.name, head.link) = (config.local.name().into(), Link::Linked(NodeId::HEAD));
        Self {
            shape: Shape::new(config.run.width),
            is_deformed: false,
            moving: None,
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

    /// It has reported, and was not silent when last linked.
    pub fn answers(&self, node: NodeId) -> bool {
        self.get(node).pid.is_some() && !self.get(node).silent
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
}
