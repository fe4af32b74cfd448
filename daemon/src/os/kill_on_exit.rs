//! Has the kernel kill a rank's process group if the daemon dies, even when the keeper dies too.
//!
//! The parent-death signal reaches only the rank, which is often a script that runs the real
//! program as its child. A tripwire is a pair of sockets, each set to send the group `KILL` when
//! the other closes.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::libc;

/// The libc crate lacks it.
const F_SETSIG: c_int = 10;

/// Dropping it harms nobody.
pub(crate) struct KillOnExit([UnixStream; 2]);

impl KillOnExit {
    pub fn for_group(group: u32) -> io::Result<Self> {
        let tripwire = Self(UnixStream::pair()?.into());
        tripwire.set(libc::F_SETOWN, -(group as c_int))?;
        tripwire.set(F_SETSIG, libc::SIGKILL)?;
        tripwire.set(libc::F_SETFL, libc::O_ASYNC)?;
        Ok(tripwire)
    }

    fn set(&self, command: c_int, value: c_int) -> io::Result<()> {
        for end in &self.0 {
            // SAFETY: the descriptor is open, and these commands take a number, not a pointer.
            Errno::result(unsafe { libc::fcntl(end.as_raw_fd(), command, value) })?;
        }
        Ok(())
    }
}

impl Drop for KillOnExit {
    fn drop(&mut self) {
        let _ = self.set(libc::F_SETFL, 0);
    }
}
