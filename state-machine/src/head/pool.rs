//! The run's hosts, and what running jobs hold on each.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use placement::{
    BindTo, Host, LocalNames, Map, MapError, Node, Policy, Request, Share, Topology, Usage,
};
use pmix_server::HostSlots;

use super::jobs::Job;
use crate::{JobId, NodeId, NodeState};

/// Hosts are known by their index, which never changes.
pub struct Pool {
    local_name: String,
    hosts: Vec<Host>,
    by_name: HashMap<String, usize>,
    nodes: Vec<Node>,
    bookings: Vec<Booking>,
    /// A cluster has few kinds of node, so each topology is kept once.
    topologies: HashSet<Arc<Topology>>,
    /// The head's, for hosts whose daemon has not reported.
    default_topology: Arc<Topology>,
    unresponsive: BTreeSet<usize>,
    /// In which hosts take jobs.
    has_changed: bool,
}

#[derive(Default)]
struct Booking {
    daemon: Option<NodeId>,
    lost: bool,
    admission: Admission,
    /// What each job holds, and its node ranks.
    held: BTreeMap<JobId, (Arc<Share>, Range<usize>)>,
}

/// Whether the user lets jobs start on a host.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Admission {
    #[default]
    Open,
    Joining,
    Drained,
    Leaving,
}

impl Pool {
    pub fn new(hosts: Vec<Host>, local: &LocalNames) -> Self {
        let mut pool = Self {
            local_name: local.name().into(),
            hosts: Vec::new(),
            by_name: HashMap::new(),
            nodes: Vec::new(),
            bookings: Vec::new(),
            topologies: HashSet::new(),
            default_topology: Arc::default(),
            unresponsive: BTreeSet::new(),
            has_changed: false,
        };
        hosts.into_iter().for_each(|host| pool.add(host));
        pool
    }

    /// A host that is already here stays as it is, unless it was lost: then it gets another try.
    pub fn add(&mut self, host: Host) {
        let is_local = host.name == self.local_name;
        let node = Node {
            host: host.clone(),
            topology: self.default_topology.clone(),
            is_local,
            used: Usage::default(),
        };
        let booking = Booking::default();
        match self.by_name.get(&host.name) {
            Some(&index) if self.bookings[index].lost => {
                (self.hosts[index], self.nodes[index], self.bookings[index]) =
                    (host, node, booking);
            }
            Some(_) => {}
            None => {
                self.by_name.insert(host.name.clone(), self.hosts.len());
                self.hosts.push(host);
                self.nodes.push(node);
                self.bookings.push(booking);
            }
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    /// Where it runs or ran.
    pub fn hosts_of(&self, job: &Job) -> impl Iterator<Item = usize> {
        let nodes = job.ranks.layout().into_iter().flat_map(|it| &it.nodes);
        nodes.filter_map(|node| self.index_of(&node.name))
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn daemon(&self, host: usize) -> Option<NodeId> {
        self.bookings[host].daemon
    }

    pub fn is_lost(&self, host: usize) -> bool {
        self.bookings[host].lost
    }

    pub fn is_removed(&self, host: usize) -> bool {
        self.is_lost(host) && self.admission(host) == Admission::Leaving
    }

    pub fn admission(&self, host: usize) -> Admission {
        self.bookings[host].admission
    }

    pub fn set_admission(&mut self, host: usize, admission: Admission) {
        (self.bookings[host].admission, self.has_changed) = (admission, true);
    }

    /// Its daemon has reported.
    pub fn joined(&mut self, host: usize) {
        if self.admission(host) == Admission::Joining {
            self.set_admission(host, Admission::Open);
        }
    }

    pub fn set_unresponsive(&mut self, hosts: BTreeSet<usize>) {
        (self.unresponsive, self.has_changed) = (hosts, true);
    }

    pub fn take_change(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    /// Why a host that is not lost takes no jobs.
    pub fn closure(&self, host: usize) -> Option<NodeState> {
        match self.admission(host) {
            _ if self.is_lost(host) => None,
            _ if self.unresponsive.contains(&host) => Some(NodeState::Unresponsive),
            Admission::Open => None,
            Admission::Joining => Some(NodeState::Starting),
            Admission::Drained => Some(NodeState::Drained),
            Admission::Leaving => Some(NodeState::Leaving),
        }
    }

    pub fn closed_hosts(&self) -> Vec<(String, NodeState)> {
        let named =
            |(index, host): (_, &Host)| self.closure(index).map(|why| (host.name.clone(), why));
        self.hosts.iter().enumerate().filter_map(named).collect()
    }

    pub fn free_slots(&self, host: usize) -> u32 {
        let node = &self.nodes[host];
        let is_open = self.closure(host).is_none();
        u32::from(is_open) * node.slots().saturating_sub(node.used.slots())
    }

    pub fn slots(&self) -> Vec<HostSlots> {
        let hosts = (0..self.nodes.len()).filter(|&host| !self.is_lost(host));
        let describe = |host: usize| HostSlots {
            name: self.hosts[host].name.clone(),
            slots: self.nodes[host].slots(),
            free: self.free_slots(host),
        };
        hosts.map(describe).collect()
    }

    /// The jobs that hold slots there, and how many.
    pub fn holders(&self, host: usize) -> impl Iterator<Item = (JobId, u32)> {
        let held = self.bookings[host].held.iter();
        held.map(|(&job, (share, _))| (job, share.ranks.len() as u32))
    }

    /// For each host, whether these requests allow it.
    pub fn named_by<'a>(&self, requests: impl Iterator<Item = &'a Request> + Clone) -> Vec<bool> {
        if requests.clone().any(|it| it.hosts.is_empty()) {
            return vec![true; self.hosts.len()];
        }
        let unbounded = requests.map(|it| Request {
            count: Some(1),
            ..it.clone()
        });
        // With two programs, all of their hosts are wanted, and not just enough.
        let twice = Vec::from_iter(unbounded.flat_map(|it| [it.clone(), it]));
        let mut named = vec![false; self.hosts.len()];
        match placement::wanted(&twice, &self.hosts) {
            Ok(hosts) => hosts.into_iter().for_each(|host| named[host] = true),
            Err(_) => named.fill(true),
        }
        named
    }

    pub fn set_daemon(&mut self, host: usize, daemon: NodeId) {
        self.bookings[host].daemon = Some(daemon);
    }

    /// The hosts that need a daemon before these requests can be mapped; with none, all hosts.
    pub fn wanted(&self, requests: &[Request]) -> Result<Vec<usize>, MapError> {
        let mut hosts = match requests {
            [] => (0..self.hosts.len()).collect(),
            _ => placement::wanted(requests, &self.hosts)?,
        };
        hosts.retain(|&host| !self.is_lost(host));
        hosts.retain(|&host| requests.is_empty() || self.admission(host) != Admission::Joining);
        Ok(hosts)
    }

    /// Whether the first of the hosts is the head's and has slots for the job, and no host's
    /// hardware could make the mapping fail.
    pub fn may_fit_here(&self, requests: &[Request], hosts: &[usize]) -> bool {
        let first = hosts
            .first()
            .map(|&host| &self.nodes[host])
            .filter(|node| node.is_local);
        let is_plain = |request: &Request| {
            let policy = &request.policy;
            policy.bind_to.is_none_or(|it| it == BindTo::NONE)
                && Policy {
                    bind_to: None,
                    ..policy.clone()
                } == Policy::default()
        };
        let ranks: Option<u64> = requests.iter().map(|it| it.count.map(u64::from)).sum();
        let slots = first.and_then(|node| node.host.slots).map(u64::from);
        requests.iter().all(is_plain)
            && ranks.is_some_and(|ranks| ranks > 0 && Some(ranks) <= slots)
    }

    pub fn map(&self, requests: &[Request]) -> Result<Map, MapError> {
        placement::map(requests, &self.nodes)
    }

    pub fn map_among(&self, allowed: &[bool], requests: &[Request]) -> Result<Map, MapError> {
        let mut nodes = self.nodes.clone();
        for (node, _) in nodes
            .iter_mut()
            .zip(allowed)
            .filter(|(_, allowed)| !**allowed)
        {
            (node.host.slots, node.host.max_slots) = (Some(0), Some(0));
        }
        placement::map(requests, &nodes)
    }

    /// For requests that name no hosts.
    pub fn map_on(&self, host: usize, requests: &[Request]) -> Result<Map, MapError> {
        let mut map = placement::map(requests, &self.nodes[host..=host])?;
        map.shares.iter_mut().for_each(|(index, _)| *index = host);
        Ok(map)
    }

    /// As if only these jobs ran.
    pub fn map_beside(&self, jobs: &[JobId], requests: &[Request]) -> Result<Map, MapError> {
        let mut nodes = self.nodes.clone();
        for (node, booking) in nodes.iter_mut().zip(&self.bookings) {
            let others = booking.held.iter().filter(|(job, _)| !jobs.contains(job));
            others.for_each(|(_, (share, _))| node.used.give_back(share));
        }
        placement::map(requests, &nodes)
    }

    pub fn set_default_topology(&mut self, topology: &Arc<Topology>) {
        for node in self
            .nodes
            .iter_mut()
            .filter(|node| Arc::ptr_eq(&node.topology, &self.default_topology))
        {
            node.topology = topology.clone();
        }
        self.default_topology = topology.clone();
    }

    pub fn set_topology(&mut self, host: usize, topology: Arc<Topology>) {
        self.nodes[host].topology = self.topologies.get(&topology).cloned().unwrap_or_else(|| {
            self.topologies.insert(topology.clone());
            topology
        });
    }

    pub fn lose(&mut self, host: usize) {
        self.has_changed = true;
        self.bookings[host] = Booking {
            lost: true,
            admission: self.admission(host),
            ..Booking::default()
        };
        (self.hosts[host].slots, self.hosts[host].max_slots) = (Some(0), Some(0));
        self.nodes[host].host = self.hosts[host].clone();
        self.nodes[host].used = Usage::default();
    }

    /// Returns the first of the `ranks` node ranks that the job gets. Only the share takes slots.
    pub fn take(&mut self, host: usize, job: JobId, share: Arc<Share>, ranks: usize) -> u16 {
        self.nodes[host].used.take(&share);
        let held = &mut self.bookings[host].held;
        let mut taken: Vec<_> = held
            .values()
            .map(|(_, taken)| (taken.start, taken.len()))
            .collect();
        taken.sort_unstable();
        let mut first = 0;
        for (start, count) in taken {
            if first + ranks <= start {
                break;
            }
            first = start + count;
        }
        let first = u16::try_from(first + ranks).map_or(0, |_| first as u16);
        held.insert(job, (share, usize::from(first)..usize::from(first) + ranks));
        first
    }

    pub fn give_back(&mut self, host: usize, job: JobId) {
        if let Some((share, _)) = self.bookings[host].held.remove(&job) {
            self.nodes[host].used.give_back(&share);
        }
    }
}
