//! What a run leaves when its daemon and keeper are killed together, and how a later run clears it.
//!
//! The run's record tells of it. Where `/dev/shm` has lost that, the directory itself does: a daemon
//! locks it for life, and then puts a marker in it. The marker names the kernel and the mount that
//! knew of the lock, since on a shared file system others may not see it.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use client::session_directory::run_directories;
use nix::libc;

use super::record::StaleRecord;
use super::{DIRECTORY_VARIABLE, mark, removal, shared_memory};
use crate::os::processes;

/// Locks a directory of this daemon's, if its file system has locks. systemd-tmpfiles spares it then.
pub(super) fn lock(path: &Path) -> io::Result<File> {
    let directory = open(path)?;
    if directory.try_lock().is_ok() {
        marker_name(&directory).map(|name| File::create(path.join(name)));
    }
    Ok(directory)
}

/// Removes the shared memory of the dead runs that have a record, which is quick. If there are any,
/// it returns the rest of the work.
pub(crate) fn clear_recorded() -> Option<impl FnOnce() + Send> {
    let is_foreign = |record: &StaleRecord| {
        !record
            .entries
            .iter()
            .any(|it| is_ancestor(it.path.as_ref()))
    };
    let records: Vec<_> = StaleRecord::all().filter(is_foreign).collect();
    // At once, since this run's ranks may come to use the same names.
    for (_, registered) in records.iter().filter_map(|it| it.entries.split_first()) {
        removal::remove_registered(registered);
    }
    (!records.is_empty()).then_some(move || {
        for directory in records.iter().filter_map(|it| it.entries.first()) {
            processes::kill_survivors(None, &mark(directory.path.as_ref()));
            removal::remove_session_directory(directory.path.as_ref());
        }
        shared_memory::remove_unused();
        records.iter().for_each(|it| removal::remove_tree(&it.path));
    })
}

/// The work of clearing the dead runs under `root`, if there are any. Looking may be slow.
pub(crate) fn search(root: &Path) -> Option<impl FnOnce() + Send + use<>> {
    let others = run_directories(root).filter(|path| !is_ancestor(path));
    let dead: Vec<_> = others.filter_map(lock_if_dead).collect();
    (!dead.is_empty()).then_some(move || {
        for (path, _lock) in dead {
            processes::kill_survivors(None, &mark(&path));
            removal::remove_session_directory(&path);
        }
    })
}

/// Clearing the run from which this process descends would kill it.
fn is_ancestor(directory: &Path) -> bool {
    env::var_os(DIRECTORY_VARIABLE).is_some_and(|it| it == directory)
}

fn lock_if_dead(path: PathBuf) -> Option<(PathBuf, File)> {
    let directory = open(&path).ok()?;
    // In this order, since a run that is just starting has no lock yet.
    if !removal::is_spent(&path) {
        fs::symlink_metadata(path.join(marker_name(&directory)?)).ok()?;
    }
    directory.try_lock().ok()?;
    Some((path, directory))
}

fn open(directory: &Path) -> io::Result<File> {
    let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
    let mut options = File::options();
    options.read(true).custom_flags(flags).open(directory)
}

fn marker_name(directory: &File) -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let device = directory.metadata().ok()?.dev();
    Some(format!("locked-{}-{device}", boot.trim()))
}
