//! How clients reach the head: by channels within its process, and by a Unix socket from others.
//!
//! Each client has a queue of its own, so one that stalls delays no other.

mod allocation;
mod clients;
mod connection;
mod rendezvous;
mod socket;
#[cfg(test)]
mod tests;
mod wire;

pub use allocation::AllocationId;
pub(crate) use clients::{Clients, Door};
pub use connection::{Connection, Deliver, Disconnected, Forwarding, Sender};
pub(crate) use rendezvous::live_head;
pub use rendezvous::{HeadInfo, running_heads};
