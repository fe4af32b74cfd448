//! The tree of daemons: its messages, and their delivery.
//!
//! Every conversation is between the head and one node: orders go down and reports come up, each
//! exactly once and in order, even when a daemon between them dies. The daemons between only
//! split orders among their children and bundle reports, so the head sends and receives frames in
//! proportion to the tree's width. Only a large collective's data takes another way, by `relay`.

mod message;
mod relay;
mod router;
mod sequence;

pub use message::*;
pub use relay::{Relay, RelayFrame, Route, TransferId, Transferred, next_places};
pub use router::{Arrival, Frame, Router, may_be_deep};
