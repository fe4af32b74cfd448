//! Which daemon is, or is to be, the parent of which.

use std::collections::{BTreeSet, VecDeque};
use std::iter::{from_fn, successors};
use std::mem::replace;

use crate::NodeId;

pub struct Shape {
    width: usize,
    /// By node id.
    places: Vec<Place>,
}

#[derive(Default)]
struct Place {
    parent: Option<NodeId>,
    children: BTreeSet<NodeId>,
}

impl Shape {
    pub fn new(width: u32) -> Self {
        Self {
            width: width.max(1) as usize,
            places: vec![Place::default()],
        }
    }

    pub fn parent(&self, NodeId(node): NodeId) -> Option<NodeId> {
        self.places[node as usize].parent
    }

    pub fn children(&self, NodeId(node): NodeId) -> &BTreeSet<NodeId> {
        &self.places[node as usize].children
    }

    /// The node, its parent, and so on to the head.
    pub fn lineage(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        successors(Some(node), |&node| self.parent(node))
    }

    /// The node and its descendants, level by level, without the branches that `enters` refuses.
    pub fn subtree(
        &self,
        root: NodeId,
        enters: impl Fn(NodeId) -> bool,
    ) -> impl Iterator<Item = NodeId> {
        let mut pending = VecDeque::from([root]);
        from_fn(move || {
            let node = pending.pop_front()?;
            pending.extend(self.children(node).iter().filter(|&&it| enters(it)));
            Some(node)
        })
    }

    pub fn has_room(&self, node: NodeId) -> bool {
        self.children(node).len() < self.width
    }

    pub fn is_too_wide(&self, node: NodeId) -> bool {
        self.children(node).len() > self.width
    }

    /// Gives new nodes the free places nearest the head, in the branches that are usable.
    pub fn add(&mut self, nodes: &[NodeId], is_usable: impl Fn(NodeId) -> bool) {
        let mut parents = VecDeque::from([NodeId::HEAD]);
        for &node in nodes {
            while let Some(full) = parents.pop_front_if(|it| !self.has_room(*it)) {
                parents.extend(self.children(full).iter().filter(|&&it| is_usable(it)));
            }
            self.places.push(Place::default());
            self.set_parent(node, parents.front().copied().or(Some(NodeId::HEAD)));
        }
    }

    /// Returns its children, which go to its parent.
    pub fn remove(&mut self, node: NodeId) -> BTreeSet<NodeId> {
        let (parent, orphans) = (self.parent(node), self.children(node).clone());
        orphans.iter().for_each(|&it| self.set_parent(it, parent));
        self.set_parent(node, None);
        orphans
    }

    pub fn set_parent(&mut self, node: NodeId, parent: Option<NodeId>) {
        if let Some(old) = replace(&mut self.places[node.0 as usize].parent, parent) {
            self.places[old.0 as usize].children.remove(&node);
        }

        if let Some(new) = parent {
            self.places[new.0 as usize].children.insert(node);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn levels_fill_in_order_however_the_nodes_arrive() {
        let nodes = Vec::from_iter((1..40).map(NodeId));
        for (width, at_once) in [(1, 40), (2, 1), (3, 7), (64, 40)] {
            let mut shape = Shape::new(width);
            nodes.chunks(at_once).for_each(|it| shape.add(it, |_| true));
            for &node in &nodes {
                assert_eq!(shape.parent(node), Some(NodeId((node.0 - 1) / width)));
            }
        }
    }
}
