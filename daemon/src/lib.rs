//! The per-node daemon of rankrun: sockets, links, ssh, srun, hwloc and processes.
//!
//! The `reactor` owns the state machine. It hands its effects to `ranks` (this node's jobs),
//! `tree` (other daemons) and `clients` (the head's), and they answer with events.

mod clients;
mod events;
mod hardware;
mod keeper;
mod os;
mod pmix;
mod ranks;
mod reactor;
mod session_directory;
mod settings;
mod tree;
mod verbosity;

pub(crate) use events::Events;
pub use hardware::{local_names, local_topology};
pub use os::clock::now;
pub use os::limits::own_limits;
pub use os::signals::{Received, signal_numbers};
pub use os::this_process::{adopt_descriptor, fork, is_ignored, tune_allocator};
pub use pmix_server::SERVER_VERSION;
pub use ranks::{Groundwork, system_server};
pub use reactor::{DAEMON_FLAG, Head, run_daemon};
pub use session_directory::staging::{StagedFile, pack};
pub use settings::*;
#[doc(hidden)]
pub use tree::Announcement;
pub use verbosity::show_subsystems;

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
