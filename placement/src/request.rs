//! What the mapper is asked, and what it answers.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{CpuSet, DefaultSlots, HostSelection, LocalNames, Object, Policy, Topology, Usage};

/// A host as the user or the scheduler names it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub user: Option<String>,
    pub port: Option<u16>,
    /// `None` until the host's topology is known.
    pub slots: Option<u32>,
    pub max_slots: Option<u32>,
}

/// Where the ranks of one program should go.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// `None` is one rank per slot.
    pub count: Option<u32>,
    pub hosts: HostSelection,
    pub policy: Policy,
}

impl Request {
    /// Rewrites every alias of this host to its one name, so that slots add up.
    pub fn normalize(&mut self, local: &LocalNames) {
        self.hosts.normalize(local);
        if let Some(rankfile) = &mut self.policy.rankfile {
            rankfile.normalize(local);
        }
    }
}

/// A host with a running daemon.
#[derive(Clone, Debug)]
pub struct Node {
    pub host: Host,
    pub topology: Arc<Topology>,
    /// The launcher runs here, which matters to `NOLOCAL`.
    pub is_local: bool,
    /// What running jobs hold.
    pub used: Usage,
}

impl Node {
    /// The slots that the user or the scheduler gave, else one for each core.
    pub fn slots(&self) -> u32 {
        self.slots_or(DefaultSlots::Each(Object::Core))
    }

    /// The slots that the user or the scheduler gave, else `default`.
    pub fn slots_or(&self, default: DefaultSlots) -> u32 {
        let slots = self.host.slots.unwrap_or(default.on(&self.topology));
        slots.min(self.host.max_slots.unwrap_or(u32::MAX))
    }
}

/// One node's share of a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    /// In rank order.
    pub ranks: Vec<Placed>,
    /// Nobody asked for these cores, so others of the same node would do.
    pub movable: bool,
    /// Its bindings only divide the node among its own ranks, and keep no other job off.
    pub shares_cpus: bool,
    /// The node has more ranks than slots or cores, so they should yield when idle.
    pub oversubscribed: bool,
    /// The job did not fit the affinity mask, and was placed on the unmasked topology.
    pub unmasked: bool,
}

impl Share {
    /// The topology that its cpus and GPUs refer to, given the node's.
    pub fn topology<'a>(&self, of_node: &'a Arc<Topology>) -> &'a Arc<Topology> {
        (of_node.unmasked().filter(|_| self.unmasked)).unwrap_or(of_node)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placed {
    pub rank: u32,
    /// `None` when the rank is not bound.
    pub cpus: Option<CpuSet>,
    /// Indexes into the topology's GPUs.
    pub gpus: Vec<u16>,
}

/// A placed job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Map {
    /// The number of ranks of each program. A program's ranks are consecutive.
    pub sizes: Vec<u32>,
    /// The slots of all hosts that the job could use.
    pub universe: u32,
    /// Each node that got ranks, by its index, in the order of their first ranks.
    pub shares: Vec<(usize, Share)>,
    /// The first rank that the user's binding leaves fewer cpus than threads.
    pub too_few_cpus: Option<TooFewCpus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TooFewCpus {
    pub rank: u32,
    pub cpus: u32,
    pub threads: u32,
}
