//! Keeps a DVM's tree narrow while its hosts come and go.
//!
//! A lost daemon's children go to its parent, so the head would come to hold nearly all of them.
//! The surplus, and then the deepest daemons, are moved to the free places nearest the head. They go
//! one at a time, so that no move can close a cycle, and keep the old link until they have the new one.

use super::{Daemon, Daemons, Link};
use crate::head::context::Context;
use crate::tree::may_be_deep;
use crate::{NodeId, NodeState};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Move {
    pub node: NodeId,
    pub to: NodeId,
}

impl Daemons {
    pub fn balance(&mut self, cx: &mut Context) {
        let is_due = self.is_deformed && cx.config.persistent && !self.has_exited;
        if !is_due || self.moving.is_some() || self.has_orphans() {
            return;
        }
        self.moving = self.next_move(cx.config.run.width);
        match self.moving {
            Some(Move { node, to }) => self.order_adoption(node, to, cx),
            None => self.is_deformed = false,
        }
    }

    fn next_move(&self, width: u32) -> Option<Move> {
        let shape = &self.shape;
        let is_usable = |node| self.state(node) == NodeState::Up && !self.get(node).dismissed;
        let can_move = |&node: &NodeId| may_be_deep(node, width) && !self.get(node).was_unreachable;
        let is_surplus =
            |&node: &NodeId| shape.parent(node).is_some_and(|it| shape.is_too_wide(it));
        let movable = || shape.subtree(NodeId::HEAD, is_usable).filter(can_move);
        let surplus = (movable().filter(is_surplus)).min_by_key(|&it| shape.children(it).len());
        let node = surplus.or_else(|| movable().last())?;
        let mut others = shape.subtree(NodeId::HEAD, |it| it != node && is_usable(it));
        let to = others.find(|&it| shape.has_room(it))?;
        let is_nearer = shape.lineage(to).count() + 1 < shape.lineage(node).count();
        (surplus.is_some() || is_nearer).then_some(Move { node, to })
    }

    /// The daemon's new parent, if it is being moved. The move is then over.
    pub(super) fn take_move(&mut self, node: NodeId) -> Option<NodeId> {
        Some(self.moving.take_if(|it| it.node == node)?.to)
    }

    fn has_orphans(&self) -> bool {
        let is_orphan = |it: &Daemon| {
            it.pid.is_some() && matches!(it.link, Link::Parentless | Link::Adopting(_))
        };
        self.daemons.iter().any(is_orphan)
    }

    /// Whether an order to exit would now reach every daemon that can hear it.
    pub fn is_settled(&self) -> bool {
        let is_stalled = |it: Move| self.is_unresponsive(it.node) || self.is_unresponsive(it.to);
        self.moving.is_none_or(is_stalled) && !self.has_orphans()
    }
}
