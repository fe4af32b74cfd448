//! What the server holds for one job. Forgetting the job drops all of it.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::modex::{Committed, Pair};
use crate::pmi::{AttributeWait, KeySpace};
use crate::pmix::View;
use crate::wire::{Dialect, Info, Name};
use crate::{LocalJob, NodeLayout, Rank, SharedLayout, StopAt};

pub struct ServerJob {
    pub layout: SharedLayout,
    pub size: u32,
    /// This node's place in `layout.nodes`.
    here: Option<usize>,
    /// Present once the job's ranks on this node may connect.
    pub local: Option<LocalJob>,
    /// Only ranks that have spoken.
    pub ranks: BTreeMap<Rank, LocalRank>,
    /// Copies of what ranks on other nodes committed.
    pub remote: BTreeMap<Rank, Vec<Pair>>,
    /// What a rank brought to the group with this context id. It outlives the group, since
    /// Open MPI destructs a group at once and asks later.
    pub group_info: BTreeMap<(u64, Rank), Vec<Info>>,
    pub key_space: KeySpace,
    pub attribute_waits: Vec<AttributeWait>,
    /// Job information, packed when first asked for.
    pub packed: BTreeMap<(Dialect, View), Bytes>,
    /// Whether any rank on this node has initialized.
    pub has_initialized: bool,
    /// For the tool that started the run, once it listens.
    pub launch_warning: Option<String>,
}

#[derive(Default)]
pub struct LocalRank {
    /// Between initialization and finalization, on a socket that is open.
    pub speaks_pmix: bool,
    pub speaks_pmi: bool,
    /// Present once the rank has committed, or gone past the point where it would have.
    pub committed: Option<Committed>,
    /// Its PMI socket has closed, and cannot open again.
    pub has_left_pmi: bool,
    pub put_bytes: usize,
    /// No debugger holds it any longer.
    pub released: bool,
    /// Open MPI has logged that a peer's socket closed, and will abort for it.
    pub lost_peer: bool,
}

impl ServerJob {
    pub fn new(layout: SharedLayout, node: u32) -> Self {
        Self {
            size: layout.size(),
            here: layout.nodes.iter().position(|next| next.id == node),
            layout,
            local: None,
            ranks: BTreeMap::new(),
            remote: BTreeMap::new(),
            group_info: BTreeMap::new(),
            key_space: KeySpace::default(),
            attribute_waits: Vec::new(),
            packed: BTreeMap::new(),
            has_initialized: false,
            launch_warning: None,
        }
    }

    pub fn here(&self) -> Option<&NodeLayout> {
        self.layout.nodes.get(self.here?)
    }

    pub fn local_ranks(&self) -> impl Iterator<Item = Rank> {
        self.here().into_iter().flat_map(|node| node.ranks.iter())
    }

    pub fn is_local(&self, rank: Rank) -> bool {
        self.here().is_some_and(|node| node.ranks.contains(rank))
    }

    pub fn node_of(&self, rank: Rank) -> Option<&NodeLayout> {
        let nodes = &self.layout.nodes;
        // With ranks in blocks, the last node that starts at or below the rank is the one.
        let after = nodes.partition_point(|node| node.ranks.iter().next() <= Some(rank));
        nodes[..after]
            .iter()
            .rfind(|node| node.ranks.contains(rank))
    }

    pub fn name(&self, rank: Option<Rank>) -> Name {
        Name::of_rank(&self.layout.namespace, rank)
    }

    /// Whether the rank is to wait for a debugger when it initializes.
    pub fn holds(&self, rank: Rank) -> bool {
        matches!(self.layout.stop_at, Some(StopAt::Init | StopAt::App)) && !self.is_released(rank)
    }

    pub fn is_released(&self, rank: Rank) -> bool {
        self.layout.is_debugger(rank) || self.ranks.get(&rank).is_some_and(|rank| rank.released)
    }

    pub fn committed(&self, rank: Rank) -> Option<&Committed> {
        self.ranks.get(&rank)?.committed.as_ref()
    }
}

impl LocalRank {
    pub fn is_connected(&self) -> bool {
        self.speaks_pmix || self.speaks_pmi
    }
}

/// As in `0,1,2`.
pub fn comma_separated<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(",")
}
