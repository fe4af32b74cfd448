//! Where a run keeps its files on this node.

pub(crate) mod removal;
pub(crate) mod staging;
pub(crate) mod stale;

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

pub(crate) use client::session_directory::{directory_prefix, run_directories, scratch_roots};
use nix::sys::statvfs::statvfs;

/// In every rank's environment, it names the run's directory.
pub(crate) const DIRECTORY_VARIABLE: &str = "PMIX_SERVER_TMPDIR";
const PRIVATE: u32 = 0o700;
const RANDOM_CHARACTERS: usize = 8;
/// MPI libraries crash on a full disk rather than report it.
const LEAST_FREE_BYTES: u64 = 512 << 10;

/// What tells the processes of one daemon from those of another on the same machine.
pub(crate) fn mark(directory: &Path) -> OsString {
    [OsStr::new(DIRECTORY_VARIABLE), directory.as_os_str()].join(OsStr::new("="))
}

/// Empty directories of jobs that have ended, which later jobs get. Removing one and making another
/// waits for the disk on some file systems.
#[derive(Default)]
pub(crate) struct Spares(pub Vec<PathBuf>);

impl Spares {
    pub fn take(&mut self) -> Option<PathBuf> {
        // Somebody may have cleared old files out of the temporary directory.
        std::iter::from_fn(|| self.0.pop()).find(|spare| spare.is_dir())
    }

    /// Takes the directory, if the job has left it as it got it.
    pub fn keep(&mut self, directory: &Path) -> bool {
        let is_as_made = |found: fs::Metadata| found.is_dir() && found.mode() & 0o777 == PRIVATE;
        let is_kept = fs::symlink_metadata(directory).is_ok_and(is_as_made)
            && fs::read_dir(directory).is_ok_and(|mut entries| entries.next().is_none());
        self.0.extend(is_kept.then(|| directory.into()));
        is_kept
    }
}

pub(crate) fn make_private_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(PRIVATE).create(path)
}

/// `own` hears of each directory before it is made, so that no moment's crash can leave it behind,
/// and hears `None` if it was not made after all.
pub(crate) fn make_run_directory(
    chosen_root: Option<&OsStr>,
    own: impl Fn(Option<&Path>),
) -> Result<PathBuf, String> {
    let mut failures = Vec::new();
    for root in scratch_roots(chosen_root) {
        match make_in(&root, &own) {
            Ok(directory) => return Ok(directory),
            Err(error) => failures.push(format!("{}: {error}", root.display())),
        }
    }
    let failures = failures.join("; ");
    Err(format!("cannot make a scratch directory in {failures}"))
}

fn make_in(root: &Path, own: impl Fn(Option<&Path>)) -> io::Result<PathBuf> {
    let space = statvfs(root)?;
    let free_bytes = space
        .blocks_available()
        .saturating_mul(space.fragment_size());
    // A file system without a size, such as ramfs, has no blocks at all.
    if space.blocks() > 0 && free_bytes < LEAST_FREE_BYTES {
        return Err(nix::errno::Errno::ENOSPC.into());
    }
    let made = tempfile::Builder::new()
        .prefix(&directory_prefix())
        .rand_bytes(RANDOM_CHARACTERS)
        .disable_cleanup(true)
        .make_in(root, |path| {
            own(Some(path));
            make_private_directory(path).inspect_err(|_| own(None))
        })?;
    Ok(made.path().into())
}
