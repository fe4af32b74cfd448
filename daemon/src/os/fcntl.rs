//! The commands of `fcntl` that nix lacks.

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsFd, AsRawFd};

use nix::errno::Errno;
use nix::libc;

#[derive(Clone, Copy)]
#[repr(i32)]
pub(crate) enum Command {
    Flags = libc::F_SETFL,
    Lease = libc::F_SETLEASE,
    Owner = libc::F_SETOWN,
    /// `F_SETSIG`, which the libc crate lacks too.
    Signal = 10,
}

#[allow(unsafe_code)]
pub(crate) fn set(file: impl AsFd, command: Command, value: c_int) -> io::Result<()> {
    // SAFETY: the descriptor is open, and these commands take a number, not a pointer.
    Errno::result(unsafe { libc::fcntl(file.as_fd().as_raw_fd(), command as c_int, value) })?;
    Ok(())
}
