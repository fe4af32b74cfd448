//! The per-node daemon of rankrun: sockets, links, ssh, srun, hwloc and processes.
//!
//! The `reactor` owns the state machine. It hands its effects to `local` (this node's ranks),
//! `tree` (other daemons) and `control` (the head's clients), and they answer with events.

mod aside;
mod clients;
mod clock;
mod groundwork;
mod keeper;
mod local;
mod node;
mod process;
mod reactor;
mod readiness;
mod settings;
mod strangers;
mod tcp_table;
mod tree;
mod verbosity;

pub use clock::now;
pub use groundwork::Groundwork;
pub use local::system_server;
pub use node::{StagedFile, local_names, local_topology, pack};
pub use pmix_server::SERVER_VERSION;
pub use process::{adopt_descriptor, fork, is_ignored, tune_allocator};
pub use reactor::{DAEMON_FLAG, Head, run_daemon};
pub use settings::*;
#[doc(hidden)]
pub use tree::Announcement;

pub use verbosity::show_subsystems;

/// The way into the state machine. Its credits bound what can queue here.
pub(crate) type Events = tokio::sync::mpsc::UnboundedSender<state_machine::Event>;

/// A failure to set something up, in words for the user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

/// Locks data that every holder leaves consistent, even one that panics.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
