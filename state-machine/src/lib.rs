//! The job, process and daemon-tree logic of rankrun, without I/O or a clock.

mod interface;

pub use interface::client::*;
pub use interface::failure::*;
pub use interface::io::*;
pub use interface::log::*;
pub use interface::spec::*;
pub use interface::status::*;
pub use interface::{ClientId, NodeId, Signal, Time};
pub use pmix_server::{
    Channel, CleanupKind, CleanupPath, ConnectionId, Endpoints, JobId, ProcId, Protocol, Rank,
    SharedTopology,
};

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct Frame(pub Vec<u8>);

pub struct Machine;

impl Machine {
    pub fn head(_config: HeadConfig) -> Self {
        Self
    }
    pub fn member(_run: Run, _node: NodeId) -> Self {
        Self
    }
    pub fn handle(&mut self, _now: Time, _event: Event) {}
    pub fn poll(&mut self) -> Option<Effect> {
        None
    }
    pub fn next_deadline(&self) -> Option<Time> {
        None
    }
}
