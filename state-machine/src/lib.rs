//! The job, process and daemon-tree logic of rankrun, without I/O or a clock.
//!
//! Each daemon drives one [`Machine`]. Its `node` runs the local ranks and owns the PMIx server,
//! its `tree` carries messages, and on the launcher's daemon its `head` decides for the whole run.

mod head;
mod interface;
mod machine;
mod node;
pub mod parameter_file;
pub mod probes;
mod timers;
mod tree;
mod variables;

pub use interface::client::*;
pub use interface::environment::*;
pub use interface::failure::*;
pub use interface::io::*;
pub use interface::linkage::*;
pub use interface::log::*;
pub use interface::spec::*;
pub use interface::status::*;
pub use interface::{ClientId, NodeId, Signal, TIME_TO_SAVE, Time};
pub use machine::Machine;
pub use pmix_server::{
    Channel, CleanupKind, CleanupPath, ConnectionId, Endpoints, Invitation, JobId, ProcId,
    Protocol, Rank, SharedTopology, StopAt, TopologyCopies,
};
pub use tree::Frame;
pub use variables::STARTED_BY_SCHEDULER;
