//! The head's end of transfers, which `tree::relay` describes.
//!
//! It keeps a transfer's pieces until every receiver has them. If a relay link or a receiver is
//! lost before that, it sends them as orders, which survive any loss that the tree does.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use pmix_server::{Chunk, Piece};

use super::context::{Command, Context};
use super::daemons::Daemons;
use crate::tree::{Order, Route, TransferId, TransferReport, next_places};
use crate::{NodeId, RelayFrame};

/// How many pieces may be under way as orders, and so be ahead of another order.
const ORDER_WINDOW: usize = 4;

#[derive(Default)]
pub struct Transfers {
    last_id: TransferId,
    open: BTreeMap<TransferId, Transfer>,
    /// No relay link could be made to these, as behind a firewall. None is tried again.
    unreachable: BTreeSet<NodeId>,
}

struct Transfer {
    id: TransferId,
    pieces: Vec<Piece>,
    /// Sorted.
    receivers: Vec<NodeId>,
    unfinished: BTreeSet<NodeId>,
    /// Once the relay links have failed.
    orders: Option<Window>,
}

#[derive(Default)]
struct Window {
    first: usize,
    /// For each piece from `first` on that was sent, the nodes that have not confirmed it.
    unconfirmed: VecDeque<BTreeSet<NodeId>>,
}

/// Packs the chunks into pieces of at most `limit` bytes, or of one larger chunk.
pub fn into_pieces(chunks: impl Iterator<Item = Chunk>, limit: usize) -> Vec<Piece> {
    let (mut pieces, mut size) = (Vec::<Vec<Chunk>>::new(), 0);
    for chunk in chunks {
        size += chunk.size();
        match pieces.last_mut() {
            Some(piece) if size <= limit => piece.push(chunk),
            _ => {
                size = chunk.size();
                pieces.push(vec![chunk]);
            }
        }
    }
    pieces.into_iter().map(Piece::from).collect()
}

impl Transfers {
    /// `receivers` is sorted, and lacks the head. `None` if none of them is alive.
    pub fn start(
        &mut self,
        receivers: &[NodeId],
        pieces: Vec<Piece>,
        daemons: &Daemons,
        cx: &mut Context,
    ) -> Option<TransferId> {
        let targets = receivers
            .iter()
            .filter_map(|&node| daemons.relay_target(node));
        let targets: Vec<_> = targets.map(Arc::new).collect();
        let roots = [targets.first()?, targets.last()?];
        let receivers: Vec<_> = targets.iter().map(|target| target.node).collect();
        let can_relay = !receivers.iter().any(|node| self.unreachable.contains(node));
        self.last_id.0 += 1;
        let route = |next| Route {
            transfer: self.last_id,
            pieces: pieces.len(),
            next,
        };
        if can_relay {
            for (place, &node) in receivers.iter().enumerate() {
                let targets_at =
                    |places: Vec<usize>| places.iter().map(|&it| targets[it].clone()).collect();
                let next = next_places(place, receivers.len()).map(targets_at);
                cx.order([node], Order::Route(route(next)));
            }
            let own = route(roots.map(|root| vec![root.clone()]));
            cx.command(Command::Relay(own, pieces.clone()));
        } else {
            cx.order(receivers.clone(), Order::Route(route(Default::default())));
        }
        let mut transfer = Transfer {
            id: self.last_id,
            pieces,
            unfinished: receivers.iter().copied().collect(),
            receivers,
            orders: (!can_relay).then(Window::default),
        };
        transfer.order_pieces(cx);
        self.open.insert(transfer.id, transfer);
        Some(self.last_id)
    }

    pub fn report(&mut self, node: NodeId, report: TransferReport, cx: &mut Context) {
        match report {
            TransferReport::Finished(id) => self.update(id, cx, |it| it.finish(node)),
            TransferReport::Confirmed(id, index) => self.update(id, cx, |transfer| {
                if let Some(window) = &mut transfer.orders
                    && let Some(place) = index.checked_sub(window.first)
                    && let Some(nodes) = window.unconfirmed.get_mut(place)
                {
                    nodes.remove(&node);
                }
            }),
            TransferReport::Unreachable(peer) => {
                self.unreachable.insert(peer);
                self.link_lost(peer, cx);
            }
            TransferReport::LinkLost(peer) => self.link_lost(peer, cx),
        }
    }

    fn link_lost(&mut self, peer: NodeId, cx: &mut Context) {
        for transfer in self.open.values_mut() {
            if transfer.unfinished.contains(&peer) {
                transfer.orders.get_or_insert_default();
                transfer.order_pieces(cx);
            }
        }
    }

    /// Even a receiver that had finished may not have passed everything on.
    pub fn node_lost(&mut self, node: NodeId, cx: &mut Context) {
        for id in Vec::from_iter(self.open.keys().copied()) {
            self.update(id, cx, |transfer| {
                if transfer.receivers.binary_search(&node).is_ok() {
                    transfer.finish(node);
                    transfer.orders.get_or_insert_default();
                }
            });
        }
    }

    fn update(&mut self, id: TransferId, cx: &mut Context, change: impl FnOnce(&mut Transfer)) {
        let Some(transfer) = self.open.get_mut(&id) else {
            return;
        };
        change(transfer);
        if transfer.unfinished.is_empty() {
            self.open.remove(&id);
        } else {
            transfer.order_pieces(cx);
        }
    }
}

impl Transfer {
    fn finish(&mut self, node: NodeId) {
        self.unfinished.remove(&node);
        for nodes in self.orders.iter_mut().flat_map(|it| &mut it.unconfirmed) {
            nodes.remove(&node);
        }
    }

    fn order_pieces(&mut self, cx: &mut Context) {
        let Some(Window { first, unconfirmed }) = &mut self.orders else {
            return;
        };
        while unconfirmed.pop_front_if(|nodes| nodes.is_empty()).is_some() {
            *first += 1;
        }
        for index in *first + unconfirmed.len()..self.pieces.len().min(*first + ORDER_WINDOW) {
            let frame = RelayFrame {
                transfer: self.id,
                index,
                piece: self.pieces[index].clone(),
            };
            cx.order(self.unfinished.iter().copied(), Order::Piece(frame));
            unconfirmed.push_back(self.unfinished.clone());
        }
    }
}
