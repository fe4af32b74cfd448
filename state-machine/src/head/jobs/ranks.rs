//! Where the processes of a namespace are, and which of them have ended.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};

use pmix_server::{SharedLayout, Status};

use crate::tree::EndedRank;
use crate::{Ending, NodeId, Rank};

/// Empty until the job is mapped.
#[derive(Default)]
pub struct Ranks {
    layout: Option<SharedLayout>,
    /// By rank.
    procs: Vec<Proc>,
    live: usize,
    nodes: BTreeMap<NodeId, NodeRanks>,
    open_nodes: usize,
    /// Other nodes that have been given the layout.
    informed: BTreeSet<NodeId>,
}

#[derive(Clone, Copy)]
pub struct Proc {
    pub node: NodeId,
    pub pid: u32,
    pub ended: Option<EndedRank>,
}

#[derive(Default)]
struct NodeRanks {
    /// In the layout's nodes.
    index: usize,
    live: usize,
    /// The node is done, lost or given up.
    closed: bool,
    /// Something has happened since the head last wondered whether to give the node up.
    active: bool,
}

impl Ranks {
    pub(super) fn new(layout: SharedLayout) -> Self {
        let unplaced = Proc {
            node: NodeId::HEAD,
            pid: 0,
            ended: None,
        };
        let mut procs = vec![unplaced; layout.size() as usize];
        let mut nodes = BTreeMap::<_, NodeRanks>::new();
        for (index, node) in layout.nodes.iter().enumerate() {
            let here = nodes.entry(NodeId(node.id)).or_default();
            here.index = index;
            for Rank(rank) in node.ranks.iter() {
                procs[rank as usize].node = NodeId(node.id);
                here.live += 1;
            }
        }
        Self {
            layout: Some(layout),
            live: procs.len(),
            procs,
            open_nodes: nodes.len(),
            nodes,
            informed: BTreeSet::new(),
        }
    }

    pub fn layout(&self) -> Option<&SharedLayout> {
        self.layout.as_ref()
    }

    /// The layout, for nodes that will have to be told when to forget it.
    pub fn share_layout(&mut self, nodes: &[NodeId]) -> Option<SharedLayout> {
        self.informed.extend(nodes);
        self.layout.clone()
    }

    pub fn nodes_with_layout(&self) -> BTreeSet<NodeId> {
        self.nodes.keys().chain(&self.informed).copied().collect()
    }

    pub fn size(&self) -> usize {
        self.procs.len()
    }

    pub fn live(&self) -> usize {
        self.live
    }

    pub fn get(&self, Rank(rank): Rank) -> Option<&Proc> {
        self.procs.get(rank as usize)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Rank, &Proc)> {
        (0..).map(Rank).zip(&self.procs)
    }

    pub fn is_live(&self, rank: Rank) -> bool {
        self.get(rank).is_some_and(|proc| proc.ended.is_none())
    }

    pub fn host(&self, node: NodeId) -> String {
        let here = self.layout.as_ref().zip(self.nodes.get(&node));
        here.map_or_else(String::new, |(layout, here)| {
            layout.nodes[here.index].name.clone()
        })
    }

    /// How each host's ranks have ended, in their order.
    pub fn endings(&self) -> Vec<(String, Vec<Ending>)> {
        let ending = |rank| Some(self.get(rank)?.ended?.ending);
        let nodes = self.layout.iter().flat_map(|layout| &layout.nodes);
        nodes
            .map(|node| {
                (
                    node.name.clone(),
                    node.ranks.iter().filter_map(ending).collect(),
                )
            })
            .collect()
    }

    pub fn uses(&self, node: NodeId) -> bool {
        self.nodes.contains_key(&node)
    }

    pub fn is_open(&self, node: NodeId) -> bool {
        self.nodes.get(&node).is_some_and(|here| !here.closed)
    }

    pub fn has_open_nodes(&self) -> bool {
        self.open_nodes > 0
    }

    pub fn open_nodes(&self) -> impl Iterator<Item = NodeId> {
        let open = self.nodes.iter().filter(|(_, here)| !here.closed);
        open.map(|(&node, _)| node)
    }

    /// Whether the rank, or with `None` any rank, still runs on the node.
    pub fn runs_on(&self, rank: Option<Rank>, node: NodeId) -> bool {
        match rank {
            Some(rank) => self.is_live(rank) && self.procs[rank.0 as usize].node == node,
            None => self.nodes.get(&node).is_some_and(|here| here.live > 0),
        }
    }

    pub fn live_nodes(&self, rank: Option<Rank>) -> Vec<NodeId> {
        let mut nodes: Vec<_> = match rank {
            Some(rank) => self.get(rank).iter().map(|proc| proc.node).collect(),
            None => self.nodes.keys().copied().collect(),
        };
        nodes.retain(|&node| self.runs_on(rank, node));
        nodes
    }

    /// Why the rank, or with `None` the whole job, cannot complete a collective.
    pub fn absence(&self, rank: Option<Rank>) -> Option<Status> {
        match rank.map(|rank| self.get(rank)) {
            _ if self.layout.is_none() => Some(Status::MemberGone),
            None => (self.live < self.size()).then_some(Status::MemberGone),
            Some(Some(proc)) => proc.ended.map(|_| Status::MemberGone),
            Some(None) => Some(Status::BadParameter),
        }
    }

    /// How the node's live ranks count as having ended, if it cannot say.
    pub fn written_off(&self, node: NodeId) -> Vec<EndedRank> {
        let here = self.layout.as_ref().and_then(|layout| layout.node(node.0));
        let ranks = here.into_iter().flat_map(|here| here.ranks.iter());
        let ended = |rank| EndedRank {
            rank,
            ending: Ending::Exited(1),
            initialized: true,
        };
        ranks
            .filter(|&rank| self.is_live(rank))
            .map(ended)
            .collect()
    }

    pub fn mark_ended(&mut self, ranks: &[EndedRank]) {
        for &ended in ranks {
            let proc = self.procs.get_mut(ended.rank.0 as usize);
            if let Some(proc) = proc.filter(|proc| proc.ended.is_none()) {
                proc.ended = Some(ended);
                self.live -= 1;
                self.nodes
                    .entry(proc.node)
                    .and_modify(|here| here.live -= 1);
            }
        }
    }

    pub(super) fn set_pid(&mut self, Rank(rank): Rank, pid: u32) {
        if let Some(proc) = self.procs.get_mut(rank as usize) {
            proc.pid = pid;
        }
    }

    /// Whether it was open.
    pub(super) fn close(&mut self, node: NodeId) -> bool {
        let here = self.nodes.get_mut(&node);
        let was_open = here.is_some_and(|here| !replace(&mut here.closed, true));
        self.open_nodes -= usize::from(was_open);
        was_open
    }

    pub(super) fn mark_active(&mut self, node: NodeId) {
        self.nodes.entry(node).and_modify(|here| here.active = true);
    }

    /// The open nodes that have not been active since the last call.
    pub(super) fn take_idle_nodes(&mut self) -> Vec<NodeId> {
        let nodes = self.nodes.iter_mut();
        let idle = nodes
            .filter_map(|(&node, here)| (!take(&mut here.active) && !here.closed).then_some(node));
        idle.collect()
    }
}
