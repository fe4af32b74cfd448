//! The PMIx and PMI server of rankrun, without I/O and without a clock.
//!
//! A node has one [`Server`]. Feed it what clients send, and drain [`Server::poll`] after each
//! input. Whatever it cannot answer at once becomes an [`Output::Call`], so that all waiting and
//! every deadline is the caller's. `docs/pmix.md` describes what clients see.

mod call;
mod environment;
mod external;
mod ids;
mod job;
mod layout;
mod limits;
mod modex;
mod mpich_files;
mod pmi;
mod pmix;
mod rendezvous;
mod sample;
mod server;
mod spawn;
#[cfg(test)]
mod tests;
mod wire;

pub use call::*;
pub use client::{
    Channel, CleanupKind, CleanupPath, JobId, ParentAddress, ProcId, Rank, StopAt, VariableEdit,
};
pub use environment::SERVER_VERSION;
pub use external::{ExternalClient, ExternalKind, parent_handshake};
pub use ids::*;
pub use layout::*;
pub use pmix::{Event, Unclaimed};
pub use rendezvous::{Rendezvous, server_uri, system_file};
pub use sample::*;
pub use server::{Protocol, Server};
pub use spawn::*;
pub use wire::Value;
