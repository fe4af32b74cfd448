//! The types that the launcher and the daemon exchange with the state machine.

pub mod config;
pub mod io;
pub mod linkage;

/// A connection to the head. The caller issues these, and never the same one twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub u64);
