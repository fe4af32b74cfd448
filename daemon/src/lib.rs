//! The per-node daemon of rankrun: sockets, links, ssh, srun, hwloc and processes.
//!
//! The `reactor` owns the state machine. It hands its effects to `local` (this node's ranks),
//! `tree` (other daemons) and `control` (the head's clients), and they answer with events.

mod clock;
mod control;
#[allow(dead_code, unused_variables)]
mod node;
mod reactor;
mod settings;
pub mod tree;

pub use clock::now;
pub use control::{Connection, Disconnected, HeadInfo, Sender, running_heads};
pub use node::{StagedFile, local_names, local_topology, pack};
pub use reactor::{DAEMON_FLAG, Head, run_daemon};
pub use settings::*;

/// The way into the state machine. Its credits bound what can queue here.
pub(crate) type Events = tokio::sync::mpsc::UnboundedSender<state_machine::Event>;

/// A failure to set something up, in words for the user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);
