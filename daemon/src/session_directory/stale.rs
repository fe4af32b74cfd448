//! What a run leaves when its daemon and keeper are killed together, and how a later run clears it.
//!
//! A daemon locks its directory for life, and then puts a seal in it. A directory with a seal and
//! without a lock is a dead run's. The seal names the kernel and the mount that knew of the lock,
//! since on a shared file system others may not see it.

use std::env;
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::libc;

use super::{DIRECTORY_VARIABLE, mark, run_directories};
use crate::os::processes;
use crate::session_directory::removal;

/// A run's directory, and the lock on it.
pub(crate) struct Locked {
    path: PathBuf,
    _lock: File,
}

impl Locked {
    /// If this fails, no other run will ever remove the directory.
    pub fn seal(path: &Path) -> Option<Self> {
        let directory = open(path)?;
        directory.try_lock().ok()?;
        File::create_new(path.join(seal_name(&directory)?)).ok()?;
        Some(Self {
            path: path.into(),
            _lock: directory,
        })
    }

    fn if_dead(path: PathBuf) -> Option<Self> {
        let directory = open(&path)?;
        // In this order, since a run that is just starting has no lock yet.
        if !removal::is_spent(&path) {
            fs::symlink_metadata(path.join(seal_name(&directory)?)).ok()?;
        }
        directory.try_lock().ok()?;
        Some(Self {
            path,
            _lock: directory,
        })
    }

    /// Kills what the dead run's ranks left running, and removes its directory.
    pub fn clear(self) {
        processes::kill_survivors(None, &mark(&self.path));
        removal::remove_run_directory(&self.path);
    }
}

/// This user's dead runs under `root`, but for one from which this process descends.
pub(crate) fn dead_runs(root: &Path) -> Vec<Locked> {
    let ancestor = env::var_os(DIRECTORY_VARIABLE).map(PathBuf::from);
    let others = run_directories(root).filter(|path| Some(path) != ancestor.as_ref());
    others.filter_map(Locked::if_dead).collect()
}

fn open(directory: &Path) -> Option<File> {
    let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
    let mut options = File::options();
    options.read(true).custom_flags(flags).open(directory).ok()
}

fn seal_name(directory: &File) -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let device = directory.metadata().ok()?.dev();
    Some(format!("locked-{}-{device}", boot.trim()))
}
