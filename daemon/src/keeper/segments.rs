//! Shared-memory files that a library creates and unlinks a moment later. A rank that is killed in
//! between leaves one, and its name tells of no job. So the keeper looks at who has it open.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use nix::unistd::Pid;
use state_machine::{CleanupKind, CleanupPath};

use crate::os::processes;
use crate::session_directory::removal;

/// UCX's segments, and Open MPI's trial of POSIX shared memory.
const PREFIXES: [&str; 2] = ["ucx_shm_posix_", "open_mpi."];

pub(super) struct Segment {
    path: PathBuf,
    inode: u64,
}

impl Segment {
    /// Those that the members of these process groups have open.
    pub fn held_by(groups: &HashSet<Pid>) -> Vec<Self> {
        let present = Self::present();
        if present.is_empty() {
            return present;
        }
        let open = processes::files_open_in(groups);
        Vec::from_iter(present.into_iter().filter(|it| open.contains(&it.path)))
    }

    fn present() -> Vec<Self> {
        let entries = fs::canonicalize("/dev/shm").and_then(fs::read_dir);
        let segments = entries.into_iter().flatten().flatten().filter_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            PREFIXES.iter().find(|prefix| name.starts_with(*prefix))?;
            let (path, inode) = (entry.path(), entry.metadata().ok()?.ino());
            Some(Self { path, inode })
        });
        segments.collect()
    }

    /// Unless the rank has unlinked it after all, and another has taken the name.
    pub fn remove(self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|it| it.ino() == self.inode) {
            let (path, kind) = (self.path.into(), CleanupKind::File);
            removal::remove_registered(&[CleanupPath { path, kind }]);
        }
    }
}
