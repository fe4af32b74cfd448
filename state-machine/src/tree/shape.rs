//! The radix tree's arithmetic.

use std::iter::successors;

use crate::NodeId;

/// Nodes are numbered level by level, so a node that joins later is no earlier node's ancestor.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    width: u32,
}

impl Shape {
    pub fn new(width: u32) -> Self {
        Self {
            width: width.max(1),
        }
    }

    /// The node, its parent, and so on to the head.
    pub fn lineage(self, node: NodeId) -> impl Iterator<Item = NodeId> {
        let parent = move |node: &NodeId| Some(NodeId(node.0.checked_sub(1)? / self.width));
        successors(Some(node), parent)
    }

    /// Whether another daemon may stand between the node and the head.
    pub fn is_deep(self, NodeId(node): NodeId) -> bool {
        node > self.width
    }

    /// The node and its descendants, among the first `nodes`.
    pub fn subtree(self, NodeId(root): NodeId, nodes: usize) -> impl Iterator<Item = NodeId> {
        let (width, nodes) = (u64::from(self.width), nodes as u64);
        let below = move |node: u64| (node * width + 1).min(nodes);
        let top = u64::from(root)..(u64::from(root) + 1).min(nodes);
        successors(Some(top), move |level| {
            Some(below(level.start)..below(level.end))
        })
        .take_while(|level| !level.is_empty())
        .flatten()
        .map(|node| NodeId(node as u32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subtree_holds_exactly_the_nodes_whose_lineage_passes_its_root() {
        for width in 1..5 {
            let shape = Shape::new(width);
            for root in (0..40).map(NodeId) {
                let below = |&node: &NodeId| shape.lineage(node).any(|step| step == root);
                let expected: Vec<_> = (0..40).map(NodeId).filter(below).collect();
                assert_eq!(shape.subtree(root, 40).collect::<Vec<_>>(), expected);
            }
        }
    }
}
