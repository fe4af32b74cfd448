//! A batch's output directory: its jobs' files, the journal and `retry.txt`.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};

use super::file::Line;
use super::journal::{self, History};
use super::retry;
use crate::commands::error::Error;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The path is the stem of a new directory's name.
    Fresh,
    /// By `-o`, for a batch that starts afresh.
    Named,
    /// Its batch goes on, by `--resume` or by its retry file.
    Continued,
}

pub struct Directory {
    pub path: PathBuf,
    /// Keeps the batch from being continued while it runs.
    _lock: File,
    /// Of an earlier batch, when it was opened.
    had_output: bool,
}

impl Directory {
    pub fn open(path: PathBuf, kind: Kind) -> Result<Self, Error> {
        let path = match kind {
            Kind::Fresh => create_fresh(&path)?,
            _ => {
                fs::create_dir_all(&path).map_err(Error::file("create", &path))?;
                path
            }
        };
        let lock = File::open(&path).map_err(Error::file("open", &path))?;
        // Some cluster file systems have no locks, which is another error.
        if matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) && kind == Kind::Continued {
            return Err(Error::BatchRunning(path));
        }
        Ok(Self {
            had_output: has_output(&path),
            path,
            _lock: lock,
        })
    }

    pub fn journal(&self) -> PathBuf {
        self.path.join(journal::FILE_NAME)
    }

    pub fn retry_file(&self) -> PathBuf {
        self.path.join(retry::FILE_NAME)
    }

    /// An empty one if no batch has run here.
    pub fn history(&self) -> Result<History, Error> {
        let path = self.journal();
        let history = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(History::default()),
            Err(error) => Err(error.into()),
            Ok(file) => journal::read(BufReader::new(file)),
        };
        let history = history.map_err(|why| Error::Journal(path, why.into()))?;
        if history.settings.is_none() && self.had_output {
            return Err(Error::NoJournal(self.path.clone()));
        }
        Ok(history)
    }

    pub fn has_output(&self) -> bool {
        has_output(&self.path)
    }

    /// The files for a job's stdout and stderr, which do not exist until it writes.
    pub fn files(&self, line: &Line, is_retry: bool) -> Result<[PathBuf; 2], Error> {
        let files = ["out", "err"].map(|kind| self.path.join(format!("{}.{kind}", line.number)));
        if self.had_output || is_retry {
            files.iter().try_for_each(|file| remove_if_there(file))?;
        }
        Ok(files)
    }

    /// Replaces the retry file in one step, and returns it for appending.
    pub fn write_retry_file(&self, text: &str) -> Result<File, Error> {
        let path = self.retry_file();
        let draft = path.with_added_extension(std::process::id().to_string());
        let write = || {
            let mut file = File::create(&draft)?;
            file.write_all(text.as_bytes())?;
            fs::rename(&draft, &path).map(|()| file)
        };
        let written = write().inspect_err(|_| drop(fs::remove_file(&draft)));
        written.map_err(Error::file("write", &path))
    }
}

fn has_output(directory: &Path) -> bool {
    let is_output = |entry: fs::DirEntry| {
        let name = entry.file_name();
        let parts = name.to_str().and_then(|name| name.split_once('.'));
        matches!(parts, Some((line, "out" | "err")) if line.parse::<usize>().is_ok())
    };
    fs::read_dir(directory).is_ok_and(|entries| entries.flatten().any(is_output))
}

/// Makes `STEM.output`, or `STEM.output.2` and so on, so that no earlier output is lost.
fn create_fresh(stem: &Path) -> Result<PathBuf, Error> {
    let mut attempt = 1;
    loop {
        let mut path = stem.as_os_str().to_owned();
        path.push(".output");
        if attempt > 1 {
            path.push(format!(".{attempt}"));
        }
        match fs::create_dir(&path) {
            Ok(()) => return Ok(path.into()),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => attempt += 1,
            Err(error) => return Err(Error::file("create", path.as_ref())(error)),
        }
    }
}

pub fn remove_if_there(path: &Path) -> Result<(), Error> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(Error::file("replace", path)(error))
        }
        _ => Ok(()),
    }
}
