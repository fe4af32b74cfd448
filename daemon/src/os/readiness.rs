//! Descriptors that the event loop watches.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

#[allow(unsafe_code)]
pub(crate) fn watch<T: AsRawFd + Into<OwnedFd>>(
    descriptor: T,
    interest: Interest,
) -> io::Result<AsyncFd<T>> {
    // SAFETY: it owns its descriptor, which stays open, and nothing here swaps it for another.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, interest) }?)
}
