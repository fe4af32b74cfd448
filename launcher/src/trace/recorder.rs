//! Follows a run's notices, and makes state lines or keeps the log for a trace file.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use client::Notice;

use super::state_lines::Printer;
use super::timeline::Timeline;
use super::{EventLog, chrome};
use crate::usage::Usage;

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
    printer: Option<Printer>,
    recording: Option<Recording>,
}

struct Recording {
    path: PathBuf,
    file: File,
    log: EventLog,
}

impl Recorder {
    /// Opens the file now, so that a bad path fails before the job starts.
    pub fn new(options: &Options, run_name: &str) -> Result<Self, Error> {
        let open = |path: PathBuf| match File::create(&path) {
            Ok(file) => Ok(Recording {
                path,
                file,
                log: EventLog::new(run_name),
            }),
            Err(source) => Err(Error { path, source }),
        };
        Ok(Self {
            printer: options.state_lines.then(|| Printer::new(run_name)),
            recording: options.file.clone().map(open).transpose()?,
        })
    }

    /// Returns the state lines for stderr, if any.
    pub fn note(&mut self, notice: &Notice) -> Option<String> {
        if let Some(recording) = &mut self.recording {
            recording.log.note(notice);
        }
        Some(self.printer.as_mut()?.lines(notice))
    }

    /// Writes the file.
    pub fn finish(self, usage: Option<&Usage>) -> Result<(), Error> {
        let Some(Recording { path, file, log }) = self.recording else {
            return Ok(());
        };
        let mut timeline = Timeline::from(log);
        usage.into_iter().for_each(|it| timeline.add_usage(it));
        let mut writer = BufWriter::with_capacity(1 << 16, file);
        chrome::write(&timeline, &mut writer)
            .and_then(|()| writer.flush())
            .map_err(|source| Error { path, source })
    }
}
