//! Follows a run's notices, and prints state lines or keeps the log for a trace file.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use state_machine::{Entry, Notice};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// `state_base_verbose`.
    pub state_lines: bool,
    /// `--trace-file`.
    pub file: Option<PathBuf>,
}

impl Options {
    /// Whether the head has to send its log.
    pub fn is_on(&self) -> bool {
        self.state_lines || self.file.is_some()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot write the trace file {}: {source}", path.display())]
pub struct Error {
    path: PathBuf,
    source: io::Error,
}

pub struct Recorder {
    file: Option<(PathBuf, File)>,
    entries: Vec<Entry>,
}

impl Recorder {
    /// Opens the file now, so that a bad path fails before the job starts.
    pub fn new(options: &Options, _run_name: &str) -> Result<Self, Error> {
        let open = |path: PathBuf| match File::create(&path) {
            Ok(file) => Ok((path, file)),
            Err(source) => Err(Error { path, source }),
        };
        Ok(Self {
            file: options.file.clone().map(open).transpose()?,
            entries: Vec::new(),
        })
    }

    pub fn note(&mut self, notice: &Notice) {
        if let (Some(_), Notice::Log(entries)) = (&self.file, notice) {
            self.entries.extend_from_slice(entries);
        }
    }

    pub fn finish(self) -> Result<(), Error> {
        let Some((path, file)) = self.file else {
            return Ok(());
        };
        serde_json::to_writer(io::BufWriter::new(file), &self.entries).map_err(|error| Error {
            path,
            source: error.into(),
        })
    }
}
