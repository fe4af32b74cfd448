//! Shared-memory files that a library creates and unlinks a moment later. A rank that is killed in
//! between leaves one, and its name tells of no job. So those go that nobody uses.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use nix::libc;

use super::removal::is_own;
use crate::os::fcntl::{self, Command};

pub(super) const DIRECTORY: &str = "/dev/shm";
/// UCX's segments, and Open MPI's trial of POSIX shared memory.
const PREFIXES: [&str; 2] = ["ucx_shm_posix_", "open_mpi."];
/// A library that lives has its file open, or unlinks it, within this time of making it.
const LEAST_AGE: Duration = Duration::from_millis(100);

/// It blocks for a moment if this user has any such file.
pub(crate) fn remove_unused() {
    let is_segment = |name: &str| PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    let segments: Vec<_> = own_files(is_segment).collect();
    if !segments.is_empty() {
        thread::sleep(LEAST_AGE);
    }
    for (path, inode) in segments {
        // The kernel grants a write lease only on a file that nobody else has open or mapped. If
        // somebody opens it meanwhile, it sends a signal, which must be a harmless one.
        if let Some(file) = open_own(&path)
            && file.metadata().is_ok_and(|it| it.ino() == inode)
            && fcntl::set(&file, Command::Signal, libc::SIGCHLD).is_ok()
            && fcntl::set(&file, Command::Lease, libc::F_WRLCK).is_ok()
        {
            let _ = fs::remove_file(path);
        }
    }
}

/// This user's regular files with such a name, and their inodes.
pub(super) fn own_files(is_named: impl Fn(&str) -> bool) -> impl Iterator<Item = (PathBuf, u64)> {
    let entries = fs::read_dir(DIRECTORY).into_iter().flatten().flatten();
    let named = entries.filter(move |entry| entry.file_name().to_str().is_some_and(&is_named));
    named.filter_map(|entry| {
        let file = entry.metadata().ok()?;
        (file.is_file() && is_own(&file)).then(|| (entry.path(), file.ino()))
    })
}

/// The name may have passed to another user since it was listed.
pub(super) fn open_own(path: &Path) -> Option<File> {
    let mut options = File::options();
    options
        .read(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    let file = options.open(path).ok()?;
    file.metadata().is_ok_and(|it| is_own(&it)).then_some(file)
}
