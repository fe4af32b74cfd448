//! Hosts, allocations, mapping, ranking and binding for rankrun.
//!
//! Everything here is a pure function. A run calls [`pool`] to learn its hosts, [`wanted`] to learn
//! which of them need a daemon, and [`map`] once their topologies are known.

mod interface;
mod policy;
mod request;

pub use interface::*;
pub use policy::*;
pub use request::*;
