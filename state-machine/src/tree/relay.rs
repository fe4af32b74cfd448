//! One daemon's part in a transfer: the broadcast of a collective's data in pieces.
//!
//! Down the tree, a daemon would send each byte once for each child. So pieces go over relay
//! links of their own, where they also delay no order. The even pieces flow through one binary
//! tree of the receivers and the odd ones through its mirror image, in which the other half of
//! them are leaves. Thus every daemon, the head too, sends about one copy.
//!
//! Nothing is repeated on a relay link. When one fails, the head sends the pieces as orders.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use pmix_server::Piece;
use serde::{Deserialize, Serialize};

use crate::{Effect, RelayTarget, TreeEffect};

/// Each is higher than the last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TransferId(pub u64);

/// What crosses a relay link.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RelayFrame {
    pub(crate) transfer: TransferId,
    pub(crate) index: usize,
    pub(crate) piece: Piece,
}

/// A daemon's place in a transfer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Route {
    pub transfer: TransferId,
    pub pieces: usize,
    /// Who gets the even pieces from it, and who the odd ones.
    pub next: [Vec<Arc<RelayTarget>>; 2],
}

/// The places to which the receiver at `place` passes the even pieces, and the odd ones.
pub fn next_places(place: usize, receivers: usize) -> [Vec<usize>; 2] {
    let children = |place| 2 * place + 1..receivers.min(2 * place + 3);
    let mirror = |place| receivers - 1 - place;
    [
        children(place).collect(),
        children(mirror(place)).map(mirror).collect(),
    ]
}

#[derive(Default)]
pub struct Relay {
    /// Pieces may come before their route, and also after the transfer has ended.
    last_routed: TransferId,
    open: BTreeMap<TransferId, Incoming>,
    sends: Vec<TreeEffect>,
}

#[derive(Default)]
struct Incoming {
    route: Option<Route>,
    pieces: BTreeMap<usize, Piece>,
}

/// All of a transfer's pieces, in order.
pub type Transferred = (TransferId, Vec<Piece>);

impl Relay {
    pub fn route(&mut self, route: Route) -> Option<Transferred> {
        let transfer = route.transfer;
        self.last_routed = transfer;
        let incoming = self.open.entry(transfer).or_default();
        for (&index, piece) in &incoming.pieces {
            self.sends.extend(route.sends(index, piece));
        }
        incoming.route = Some(route);
        self.take_if_whole(transfer)
    }

    /// From the head, which has all the pieces.
    pub fn originate(&mut self, route: &Route, pieces: &[Piece]) {
        for (index, piece) in pieces.iter().enumerate() {
            self.sends.extend(route.sends(index, piece));
        }
    }

    /// `pass_on` is false for a piece that came as an order, since all who lack it get that.
    pub fn receive(&mut self, frame: RelayFrame, pass_on: bool) -> Option<Transferred> {
        let incoming = match frame.transfer > self.last_routed {
            true => self.open.entry(frame.transfer).or_default(),
            false => self.open.get_mut(&frame.transfer)?,
        };
        if let Some(route) = incoming.route.as_ref().filter(|_| pass_on) {
            self.sends.extend(route.sends(frame.index, &frame.piece));
        }
        incoming.pieces.insert(frame.index, frame.piece);
        self.take_if_whole(frame.transfer)
    }

    fn take_if_whole(&mut self, transfer: TransferId) -> Option<Transferred> {
        let incoming = self.open.get(&transfer)?;
        if incoming.pieces.len() < incoming.route.as_ref()?.pieces {
            return None;
        }
        let pieces = self.open.remove(&transfer)?.pieces;
        Some((transfer, pieces.into_values().collect()))
    }

    pub fn flush(&mut self, effects: &mut VecDeque<Effect>) {
        effects.extend(self.sends.drain(..).map(Effect::Tree));
    }
}

impl Route {
    fn sends(&self, index: usize, piece: &Piece) -> impl Iterator<Item = TreeEffect> {
        self.next[index % 2].iter().map(move |to| {
            let frame = RelayFrame {
                transfer: self.transfer,
                index,
                piece: piece.clone(),
            };
            TreeEffect::Relay(to.clone(), frame)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_receiver_gets_each_piece_once_and_sends_at_most_one_copy() {
        for receivers in 1..70 {
            for (parity, root) in [0, receivers - 1].into_iter().enumerate() {
                let (mut reached, mut pending) = (Vec::new(), vec![root]);
                while let Some(place) = pending.pop() {
                    reached.push(place);
                    let next = next_places(place, receivers);
                    assert!(next[0].len() + next[1].len() <= 2);
                    pending.extend(&next[parity]);
                }
                reached.sort_unstable();
                assert_eq!(reached, Vec::from_iter(0..receivers));
            }
        }
    }
}
