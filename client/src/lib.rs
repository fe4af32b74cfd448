//! What a client and the head of a run say to each other, and how they find and reach each other.
//!
//! Find a head with [`running_heads`], open a [`Connection`], send one opening [`Request`], and read
//! [`Notice`]s up to `Notice::Finished`.

mod allocation;
mod connection;
pub mod frame;
pub mod handshake;
pub mod protocol;
pub mod rendezvous;
pub mod report;
pub mod session_directory;
mod socket;

pub use allocation::AllocationId;
pub use connection::{CloseOnDrop, Connection, Disconnected, Notices, Requests, Sender};
pub use protocol::*;
pub use rendezvous::{ConnectError, HeadInfo, running_heads};
