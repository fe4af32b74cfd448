//! The keeper: a small process that spawns and reaps ranks, and cleans up if the daemon dies.
//!
//! It is the subreaper of all that ranks start, so nothing gets away from it, and it has a session
//! of its own, so a signal that ends the daemon does not end it too. The daemon sends it orders
//! and reads its reports. When the orders end, for whatever reason, it kills every descendant,
//! removes the run's files and exits.

#![allow(unsafe_code)]

mod exec;
mod handle;
mod interpreter;
mod job;
mod orphans;
mod out_of_memory;
pub(crate) mod protocol;
mod serve;
mod setup;
mod spawner;
mod streams;
mod table;

use std::io;
use std::os::fd::OwnedFd;
use std::panic::{self, AssertUnwindSafe};

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{self, rlim_t};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socketpair};
use nix::unistd::Pid;

pub(crate) use self::handle::KeeperHandle;
pub(crate) use self::streams::set_window_size;
use crate::os::{limits, this_process};

/// Enough for some 2,000 ranks.
const DESCRIPTOR_TABLE: rlim_t = 8192;

/// A keeper that has been forked.
pub(crate) struct Keeper {
    pub pid: Pid,
    pub orders: OwnedFd,
    pub reports: OwnedFd,
    /// How many descriptors the daemon may have open.
    pub descriptor_limit: u64,
}

impl Keeper {
    /// It refuses a process that has started a thread. It also raises the limit on descriptors.
    /// The keeper holds `held` open until it has cleaned up.
    pub(crate) fn fork(held: Option<OwnedFd>) -> io::Result<Self> {
        let inherited = limits::own_limits();
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let raised = soft < hard && setrlimit(Resource::RLIMIT_NOFILE, hard, hard).is_ok();
        let descriptor_limit = if raised { hard } else { soft };
        // If it were inherited as ignored, the kernel would reap the keeper and free its pid.
        // SAFETY: the default action runs no code of ours.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;

        let pair = |kind| socketpair(AddressFamily::Unix, kind, None, SockFlag::SOCK_CLOEXEC);
        let (orders, keepers_orders) = pair(SockType::Stream)?;
        let (reports, keepers_reports) = pair(SockType::SeqPacket)?;

        let Some(pid) = this_process::fork()? else {
            drop((orders, reports));
            let run = || serve::run(keepers_orders, keepers_reports, held, inherited);
            let outcome = panic::catch_unwind(AssertUnwindSafe(run));
            // SAFETY: `_exit` is always sound. It skips the parent's exit handlers and buffers.
            unsafe { libc::_exit(i32::from(!matches!(outcome, Ok(Ok(()))))) }
        };
        grow_descriptor_table(&orders, descriptor_limit.min(DESCRIPTOR_TABLE));
        Ok(Self {
            pid,
            orders,
            reports,
            descriptor_limit,
        })
    }
}

/// Once a process has threads, each doubling of its table waits milliseconds for an RCU period.
fn grow_descriptor_table(any: &OwnedFd, size: rlim_t) {
    if let Ok(copy) = fcntl(any, FcntlArg::F_DUPFD_CLOEXEC(size as i32 - 1)) {
        let _ = nix::unistd::close(copy);
    }
}
