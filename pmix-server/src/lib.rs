//! The PMIx and PMI-1 server of rankrun, without I/O.

mod call;
mod ids;
mod layout;
mod server;

pub use call::*;
pub use ids::*;
pub use layout::*;
pub use server::{Protocol, Server};

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Value;
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Event;
