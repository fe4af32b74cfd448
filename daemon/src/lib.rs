//! The per-node daemon of rankrun: sockets, links, ssh, srun, hwloc and processes.
//!
//! The `reactor` owns the state machine. It hands its effects to `ranks` (this node's jobs),
//! `tree` (other daemons) and `clients` (the head's), and they answer with events.

mod cache;
mod clients;
mod error;
mod events;
mod hardware;
mod keeper;
mod linkage;
mod os;
mod pmix;
mod ranks;
mod reactor;
mod session_directory;
mod settings;
mod startup;
mod time_left;
mod tree;
mod verbosity;

pub use error::Error;
pub(crate) use events::Events;
pub use hardware::{local_addresses, local_names};
pub use linkage::{Inventory, LibraryDialects, LoadedMpi, Role};
pub use os::clock::now;
pub use os::limits::own_limits;
pub use os::processes::{Environment as ProcessEnvironment, ancestors};
pub use os::signals::{Received, remember_scheduler, signal_numbers};
pub use os::this_process::{adopt_descriptor, fork, initialize, is_ignored};
pub use pmix::system_server;
pub use pmix_server::SERVER_VERSION;
pub use reactor::{DAEMON_FLAG, Head, run_daemon};
pub use session_directory::staging::{PackError, StagedFile, pack};
pub use settings::*;
pub use startup::{Startup, local_topology};
#[doc(hidden)]
pub use tree::Announcement;
pub use tree::{ClientAccess, ClientPort};
pub use verbosity::show_subsystems;

/// Locks data that every holder leaves consistent, even one that panics.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
