//! The data that nodes bring to one collective.
//!
//! A node with more than a little only offers its chunks, and the head asks for a bounded amount
//! at a time. So no frame grows with the job, and other reports pass between the chunks.

use std::collections::{BTreeMap, VecDeque};

use pmix_server::Chunk;

use crate::NodeId;
use crate::tree::Contribution;

#[derive(Default)]
pub struct Contributions {
    /// Of every node that has entered.
    chunks: BTreeMap<NodeId, Vec<Chunk>>,
    /// The sizes of the chunks that have not been asked for.
    offered: VecDeque<(NodeId, usize)>,
    /// The bytes that have been asked for and not come, by node and in all.
    requested: BTreeMap<NodeId, usize>,
    requested_bytes: usize,
}

impl Contributions {
    pub fn add(&mut self, node: NodeId, contribution: Contribution) {
        let chunks = match contribution {
            Contribution::Whole(chunks) => chunks,
            Contribution::Offered(sizes) => {
                self.offered.extend(sizes.iter().map(|&size| (node, size)));
                Vec::new()
            }
        };
        self.chunks.insert(node, chunks);
    }

    /// A chunk that was under way when its node withdrew is dropped.
    pub fn add_chunk(&mut self, node: NodeId, chunk: Chunk) {
        if let Some(requested) = self.requested.remove(&node) {
            let arrived = chunk.size().min(requested);
            self.requested_bytes -= arrived;
            self.requested
                .extend((requested > arrived).then_some((node, requested - arrived)));
            self.chunks.entry(node).or_default().push(chunk);
        }
    }

    /// Whether the node had entered.
    pub fn remove(&mut self, node: NodeId) -> bool {
        self.offered.retain(|&(from, _)| from != node);
        self.requested_bytes -= self.requested.remove(&node).unwrap_or(0);
        self.chunks.remove(&node).is_some()
    }

    /// The nodes to ask for a chunk now, once for each chunk. Waiting until half of the window is
    /// free lets them share an order.
    pub fn request(&mut self, window: usize) -> Vec<NodeId> {
        let mut nodes = Vec::new();
        if self.requested_bytes <= window / 2 {
            while self.requested_bytes < window
                && let Some((node, size)) = self.offered.pop_front()
            {
                *self.requested.entry(node).or_default() += size;
                self.requested_bytes += size;
                nodes.push(node);
            }
        }
        nodes
    }

    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub fn lacks_chunks(&self) -> bool {
        !self.offered.is_empty() || !self.requested.is_empty()
    }

    pub fn lacks_chunks_of(&self, node: NodeId) -> bool {
        self.requested.contains_key(&node) || self.offered.iter().any(|&(from, _)| from == node)
    }

    /// The nodes that have entered, and their chunks in the same order.
    pub fn finish(self) -> (Vec<NodeId>, impl Iterator<Item = Chunk>) {
        let nodes = self.chunks.keys().copied().collect();
        (nodes, self.chunks.into_values().flatten())
    }
}
