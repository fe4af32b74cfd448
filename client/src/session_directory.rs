//! Where a run keeps its files on a node, and so where a client looks for heads.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use nix::unistd::geteuid;

const FALLBACK_ROOTS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];
/// MPI libraries add their own names to it, in buffers of a fixed size.
const LONGEST_ROOT: usize = 512;

/// What the names of this user's run directories begin with.
pub fn directory_prefix() -> String {
    format!("rankrun-{}-", geteuid())
}

/// The directories of this user's runs, living or dead.
pub fn run_directories(root: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let (prefix, user) = (directory_prefix(), geteuid().as_raw());
    let is_private = move |found: fs::Metadata| {
        found.is_dir() && found.uid() == user && found.mode() & 0o022 == 0
    };
    (fs::read_dir(root).into_iter().flatten().flatten())
        .filter(move |entry| {
            entry
                .file_name()
                .as_encoded_bytes()
                .starts_with(prefix.as_bytes())
        })
        .filter(move |entry| entry.metadata().is_ok_and(is_private))
        .map(|entry| entry.path())
}

/// The places for a run's directory, best first. A chosen one is the only one.
pub fn scratch_roots(chosen: Option<&OsStr>) -> Vec<PathBuf> {
    if let Some(root) = chosen {
        return vec![std::path::absolute(root).unwrap_or_else(|_| root.into())];
    }
    let mut roots = Vec::from(FALLBACK_ROOTS.map(PathBuf::from));
    let preferred = env::var_os("TMPDIR").and_then(|root| std::path::absolute(root).ok());
    if let Some(preferred) = preferred {
        roots.retain(|root| *root != preferred);
        let is_short = preferred.as_os_str().len() <= LONGEST_ROOT;
        roots.insert(if is_short { 0 } else { roots.len() }, preferred);
    }
    roots
}
