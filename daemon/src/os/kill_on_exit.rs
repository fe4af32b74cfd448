//! Has the kernel kill a rank's process group if the daemon dies, even when the keeper dies too.
//!
//! The parent-death signal reaches only the rank, which is often a script that runs the real
//! program as its child. So the daemon holds a pair of sockets, each set to send the group
//! `KILL` when the other closes.

use std::ffi::c_int;
use std::io;
use std::os::unix::net::UnixStream;

use nix::libc;

use super::fcntl::{self, Command};

/// Dropping it harms nobody.
pub(crate) struct KillOnExit([UnixStream; 2]);

impl KillOnExit {
    pub fn for_group(group: u32) -> io::Result<Self> {
        let pair = Self(UnixStream::pair()?.into());
        pair.set(Command::Owner, -(group as c_int))?;
        pair.set(Command::Signal, libc::SIGKILL)?;
        pair.set(Command::Flags, libc::O_ASYNC)?;
        Ok(pair)
    }

    fn set(&self, command: Command, value: c_int) -> io::Result<()> {
        self.0
            .iter()
            .try_for_each(|end| fcntl::set(end, command, value))
    }
}

impl Drop for KillOnExit {
    fn drop(&mut self) {
        let _ = self.set(Command::Flags, 0);
    }
}
