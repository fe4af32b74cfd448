//! The files that output is written to: the launcher's own streams, and any number by name.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, OpenOptions};
use std::io::{self, IoSlice, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::fstat;
use nix::sys::uio::writev;

use super::writer::{Target, WriteError};

/// The head shares our descriptors, and needs them for its ranks.
const OPEN_LIMIT: usize = 32;
/// The kernel's `UIO_MAXIOV`.
const SLICE_LIMIT: usize = 1024;

/// Writes without a buffer or a lock, and waits even if someone made the descriptor non-blocking.
pub struct Blocking<'a>(pub BorrowedFd<'a>);

impl Write for Blocking<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        loop {
            match writev(self.0, &slices[..slices.len().min(SLICE_LIMIT)]) {
                Err(Errno::EAGAIN) => wait_for(self.0, PollFlags::POLLOUT)?,
                result => return Ok(result?),
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns when the descriptor is ready, or a signal has come.
pub fn wait_for(descriptor: BorrowedFd<'_>, readiness: PollFlags) -> io::Result<()> {
    match poll(&mut [PollFd::new(descriptor, readiness)], PollTimeout::NONE) {
        Ok(_) | Err(Errno::EINTR) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

/// Whether stdout and stderr lead to one terminal, pipe or file.
pub fn streams_are_joined() -> bool {
    let identity = |descriptor| fstat(descriptor).map(|stat| (stat.st_dev, stat.st_ino));
    identity(io::stdout().as_fd()) == identity(io::stderr().as_fd())
}

/// Files by name, of which only a few are open at a time. Each is emptied at its first use.
#[derive(Default)]
pub struct NamedFiles {
    open: HashMap<PathBuf, File>,
    created: HashSet<PathBuf>,
}

impl NamedFiles {
    pub fn get(&mut self, path: &Path) -> Result<&File, WriteError> {
        if !self.open.contains_key(path) {
            if self.open.len() == OPEN_LIMIT {
                self.close_all()?;
            }
            let file = self.reopen(path).map_err(|error| failure(path, error))?;
            self.open.insert(path.to_owned(), file);
        }
        Ok(&self.open[path])
    }

    /// A network file system may report a full disk only now.
    pub fn close_all(&mut self) -> Result<(), WriteError> {
        self.open.drain().try_for_each(|(path, file)| {
            nix::unistd::close(file).map_err(|errno| failure(&path, errno.into()))
        })
    }

    fn reopen(&mut self, path: &Path) -> io::Result<File> {
        if !self.created.insert(path.to_owned()) {
            return OpenOptions::new().append(true).open(path);
        }
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        File::create(path)
    }
}

fn failure(path: &Path, error: io::Error) -> WriteError {
    let target = Target::File(path.to_owned());
    WriteError { target, error }
}
