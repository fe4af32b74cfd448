//! The tree of daemons: its shape, its messages, and their delivery.
//!
//! Every conversation is between the head and one node: orders go down and reports come up, each
//! exactly once and in order, even when a daemon between them dies. The daemons between only
//! split orders among their children and bundle reports, so the head sends and receives frames in
//! proportion to the tree's width.

mod message;
mod router;
mod sequence;
mod shape;

pub use message::*;
pub use router::{Arrival, Frame, Router};
pub use shape::Shape;
