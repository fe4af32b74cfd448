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

pub use client::protocol::*;
pub use interface::ClientId;
pub use interface::config::*;
pub use interface::io::*;
pub use interface::linkage::*;
pub use machine::Machine;
pub use pmix_server::{
    ConnectionId, DeviceDistance, DeviceKind, Devices, Endpoints, Protocol, SharedTopology,
    TopologyCopies,
};
pub use tree::{Frame, RelayFrame, Requester};
pub use variables::STARTED_BY_SCHEDULER;
