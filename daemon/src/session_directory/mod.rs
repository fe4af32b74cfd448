//! A run's files on this node: its private directory, one in there for each job, and the paths that
//! ranks have registered for removal.

mod record;
pub(crate) mod removal;
mod restore;
pub(crate) mod shared_memory;
pub(crate) mod staging;
pub(crate) mod stale;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use client::session_directory::{directory_prefix, scratch_roots};
use nix::sys::statvfs::statvfs;
use state_machine::{CleanupPath, JobId};

use self::record::Record;
use crate::os::blocking::BlockingTask;

/// In every rank's environment, it names the session directory.
const DIRECTORY_VARIABLE: &str = "PMIX_SERVER_TMPDIR";
const PRIVATE: u32 = 0o700;
const RANDOM_CHARACTERS: usize = 8;
/// MPI libraries crash on a full disk rather than report it.
const LEAST_FREE_BYTES: u64 = 512 << 10;

/// The launcher recognizes this error by the first words.
#[derive(Debug, thiserror::Error)]
#[error("cannot make a scratch directory in {}", .0.join("; "))]
pub(crate) struct NoUsableRoot(Vec<String>);

#[derive(Debug, thiserror::Error)]
#[error("cannot make {path}: {1}", path = .0.display())]
pub(crate) struct MakeError(PathBuf, io::Error);

pub(crate) struct SessionDirectory {
    pub path: PathBuf,
    /// The directory itself, locked for as long as the daemon lives.
    lock: RefCell<File>,
    root_owner: u32,
    /// How to make each of the daemon's files again.
    kept: RefCell<BTreeMap<PathBuf, restore::Maker>>,
    jobs: RefCell<HashMap<JobId, PathBuf>>,
    /// Empty directories of jobs that have ended, which later jobs get. Removing one and making
    /// another waits for the disk on some file systems.
    spares: RefCell<Vec<PathBuf>>,
    record: RefCell<Record>,
}

impl SessionDirectory {
    /// `own` is told of each directory before it is made, so that no moment's crash can leave it
    /// behind, and gets `None` if it was not made after all.
    pub fn create(
        chosen_root: Option<&OsStr>,
        own: impl Fn(Option<&Path>),
    ) -> Result<Self, NoUsableRoot> {
        let mut failures = Vec::new();
        for root in scratch_roots(chosen_root) {
            match Self::create_in(&root, &own) {
                Ok(directory) => return Ok(directory),
                Err(error) => failures.push(format!("{}: {error}", root.display())),
            }
        }
        Err(NoUsableRoot(failures))
    }

    fn create_in(root: &Path, own: impl Fn(Option<&Path>)) -> io::Result<Self> {
        let space = statvfs(root)?;
        let free_bytes = space
            .blocks_available()
            .saturating_mul(space.fragment_size());
        // A file system without a size, such as ramfs, has no blocks at all.
        if space.blocks() > 0 && free_bytes < LEAST_FREE_BYTES {
            return Err(nix::errno::Errno::ENOSPC.into());
        }
        let root_owner = fs::metadata(root)?.uid();
        let made = tempfile::Builder::new()
            .prefix(&directory_prefix())
            .rand_bytes(RANDOM_CHARACTERS)
            .disable_cleanup(true)
            .make_in(root, |path| {
                own(Some(path));
                make_private_directory(path).inspect_err(|_| own(None))
            })?;
        let path = made.path();
        Ok(Self {
            lock: stale::lock(path)
                .inspect_err(|_| drop(fs::remove_dir(path)))?
                .into(),
            record: Record::create(path).into(),
            path: path.into(),
            root_owner,
            kept: RefCell::default(),
            jobs: RefCell::default(),
            spares: RefCell::default(),
        })
    }

    pub fn add_job(&self, id: JobId) -> Result<PathBuf, MakeError> {
        if !self.is_in_place() {
            self.restore()?;
        }
        let mut spares = self.spares.borrow_mut();
        let spare = std::iter::from_fn(|| spares.pop()).find(|spare| spare.is_dir());
        let path = (spare.clone()).unwrap_or_else(|| self.path.join(id.to_string()));
        if spare.is_none() {
            make_private_directory(&path).map_err(|error| MakeError(path.clone(), error))?;
        }
        self.jobs.borrow_mut().insert(id, path.clone());
        Ok(path)
    }

    /// Returns the paths as they will be removed.
    pub fn register(&self, id: JobId, paths: Vec<CleanupPath>) -> Vec<CleanupPath> {
        // Other jobs live in the session directory too.
        let holds_run = |path: &Path| self.path.starts_with(path);
        let resolved = |CleanupPath { path, kind }| {
            let given = Path::new(&path);
            let path = removal::resolve(given).filter(|it| !holds_run(it) && !holds_run(given))?;
            let path = path.into();
            Some(CleanupPath { path, kind })
        };
        let paths: Vec<_> = paths.into_iter().filter_map(resolved).collect();
        self.record.borrow_mut().add(id, &paths);
        paths
    }

    /// Removes the job's files. False if it had none.
    pub async fn remove_job(&self, id: JobId, has_failed: bool) -> bool {
        let directory = self.jobs.borrow_mut().remove(&id);
        let registered = self.record.borrow().registered.get(&id).cloned();
        // Most jobs leave their directory empty, and need no thread. What one registered may lie
        // in there, so its directory must not pass to the next.
        if !has_failed && registered.is_none() && directory.as_deref().is_none_or(is_as_made) {
            self.spares.borrow_mut().extend(directory);
            return false;
        }
        let removing = BlockingTask::start(move || {
            removal::remove_registered(&registered.unwrap_or_default());
            directory.iter().for_each(|it| removal::remove_tree(it));
            if has_failed {
                shared_memory::remove_unused();
            }
        });
        removing.outcome().await;
        self.record.borrow_mut().forget(id);
        true
    }

    /// For when the keeper has not.
    pub fn remove_all(&self) {
        for paths in self.record.borrow().registered.values() {
            removal::remove_registered(paths);
        }
        shared_memory::remove_unused();
        remove(&self.path);
    }
}

/// Removes a session directory, and last of all its record.
pub(crate) fn remove(directory: &Path) {
    removal::remove_session_directory(directory);
    removal::remove_tree(&record::path_for(directory));
}

/// What tells the processes of one daemon from those of another on the same machine.
pub(crate) fn mark(directory: &Path) -> OsString {
    [OsStr::new(DIRECTORY_VARIABLE), directory.as_os_str()].join(OsStr::new("="))
}

fn make_private_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(PRIVATE).create(path)
}

fn is_as_made(directory: &Path) -> bool {
    let is_private = |found: fs::Metadata| found.is_dir() && found.mode() & 0o777 == PRIVATE;
    fs::symlink_metadata(directory).is_ok_and(is_private)
        && fs::read_dir(directory).is_ok_and(|mut entries| entries.next().is_none())
}
