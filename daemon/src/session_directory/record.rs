//! A run's record in `/dev/shm`, from which a later run can clean up after it.
//!
//! Every run looks there, whatever its `TMPDIR`. The daemon locks the record for life. It holds the
//! session directory and then the registered paths, each as a letter for its kind, the path and a NUL.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use client::session_directory::directory_prefix;
use state_machine::{CleanupKind, CleanupPath, JobId};

use super::shared_memory::{self, DIRECTORY};

const EXTENSION: &str = "cleanup";
const KINDS: [(u8, CleanupKind); 3] = [
    (b'F', CleanupKind::File),
    (b'D', CleanupKind::Directory),
    (b'T', CleanupKind::Tree),
];

pub(super) fn path_for(session_directory: &Path) -> PathBuf {
    let name = session_directory.file_name().unwrap_or_default();
    Path::new(DIRECTORY).join(name).with_extension(EXTENSION)
}

/// A run does without the file if it cannot be written.
pub(super) struct Record {
    pub registered: HashMap<JobId, Vec<CleanupPath>>,
    path: PathBuf,
    first_entry: Vec<u8>,
    file: Option<File>,
}

impl Record {
    pub fn create(directory: &Path) -> Self {
        let mut record = Self {
            registered: HashMap::new(),
            path: path_for(directory),
            first_entry: [b"T", directory.as_os_str().as_bytes(), b"\0"].concat(),
            file: None,
        };
        record.restore();
        record
    }

    pub fn add(&mut self, job: JobId, paths: &[CleanupPath]) {
        self.restore();
        self.registered
            .entry(job)
            .or_default()
            .extend_from_slice(paths);
        let _ = self.append(paths);
    }

    pub fn forget(&mut self, job: JobId) {
        if self.registered.remove(&job).is_some() {
            let _ = self.rewrite();
        }
    }

    /// Makes the file, unless it is there.
    pub fn restore(&mut self) {
        let links = |file: &File| file.metadata().map_or(1, |it| it.nlink());
        // Until it is locked, another run may take it for a dead one's and remove it.
        while self.file.as_ref().is_none_or(|file| links(file) == 0) {
            let mut options = File::options();
            options.append(true).create_new(true).mode(0o600);
            let Ok(mut file) = options.open(&self.path) else {
                return;
            };
            let _ = file.lock().and_then(|()| file.write_all(&self.first_entry));
            self.file = Some(file);
            let _ = self.rewrite();
        }
    }

    fn rewrite(&self) -> io::Result<()> {
        if let Some(file) = &self.file {
            file.set_len(self.first_entry.len() as u64)?;
        }
        self.registered.values().try_for_each(|it| self.append(it))
    }

    /// Only shared memory is listed. By the time of the next run, another path may be in use again.
    fn append(&self, paths: &[CleanupPath]) -> io::Result<()> {
        let mut entries = Vec::new();
        for CleanupPath { path, kind } in paths {
            if Path::new(path).starts_with(DIRECTORY) && !path.as_bytes().contains(&0) {
                entries.extend(KINDS.iter().find(|it| it.1 == *kind).map(|it| it.0));
                entries.extend(path.as_bytes().iter().chain(&[0]));
            }
        }
        (self.file.as_ref()).map_or(Ok(()), |mut file| file.write_all(&entries))
    }
}

/// The record of a run whose daemon has died.
pub(super) struct StaleRecord {
    pub path: PathBuf,
    /// The session directory comes first, unless the daemon died before it wrote that.
    pub entries: Vec<CleanupPath>,
    _lock: File,
}

impl StaleRecord {
    /// This user's.
    pub fn all() -> impl Iterator<Item = Self> {
        let prefix = directory_prefix();
        let is_record = move |name: &str| name.starts_with(&prefix) && name.ends_with(EXTENSION);
        shared_memory::own_files(is_record).filter_map(|(path, _)| Self::read(path))
    }

    fn read(path: PathBuf) -> Option<Self> {
        let mut file = shared_memory::open_own(&path)?;
        file.try_lock().ok()?;
        // A run that has just ended well may have left background processes, which are to live.
        file.metadata().ok().filter(|it| it.nlink() > 0)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok()?;
        let entries = bytes
            .split_inclusive(|byte| *byte == 0)
            .filter_map(|entry| {
                let (letter, path) = entry.strip_suffix(&[0])?.split_first()?;
                Some(CleanupPath {
                    path: OsStr::from_bytes(path).into(),
                    kind: KINDS.iter().find(|it| it.0 == *letter)?.1,
                })
            });
        Some(Self {
            path,
            entries: entries.collect(),
            _lock: file,
        })
    }
}
