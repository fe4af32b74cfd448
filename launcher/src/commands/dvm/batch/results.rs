//! What a batch leaves: the directory of its jobs' output, the progress line and the summary.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Write as _;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::file::Line;
use super::retry::{self, Common};
use crate::commands::error::Error;
use crate::report::{Report, terminal, words};
use crate::session::Outcome;

const REDRAW_AFTER: Duration = Duration::from_millis(100);
const FAILURES_SHOWN: usize = 10;

/// Where the output is to go.
pub struct Directory {
    pub path: PathBuf,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The path is the stem of a new directory's name.
    Fresh,
    /// By `-o`.
    Named,
    /// It holds the retry file that is being run.
    Retried,
}

pub struct Results<'a> {
    lines: &'a [Line<'a>],
    common: &'a Common,
    /// They choose the same DVM again.
    dvm_options: Vec<OsString>,
    directory: PathBuf,
    /// Keeps a retry from starting while this batch runs.
    _lock: File,
    retry_file: File,
    /// It may hold the files of an earlier batch.
    is_reused: bool,
    is_quiet: bool,
    began: Instant,
    ended: usize,
    /// By the index of the line.
    failures: BTreeMap<usize, Outcome>,
    drawn: Option<Instant>,
    is_stale: bool,
}

/// Makes `STEM.output`, or `STEM.output.2` and so on, so that no earlier output is lost.
fn fresh_directory(stem: &Path) -> Result<PathBuf, Error> {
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

fn remove_if_there(path: &Path) -> Result<(), Error> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(Error::file("replace", path)(error))
        }
        _ => Ok(()),
    }
}

/// Replaces the retry file in one step, and returns it for appending.
fn write_retry_file(directory: &Path, text: &str) -> Result<File, Error> {
    let path = directory.join(retry::FILE_NAME);
    let draft = path.with_added_extension(std::process::id().to_string());
    let write = || {
        let mut file = File::create(&draft)?;
        file.write_all(text.as_bytes())?;
        fs::rename(&draft, &path).map(|()| file)
    };
    let written = write().inspect_err(|_| drop(fs::remove_file(&draft)));
    written.map_err(Error::file("write", &path))
}

impl<'a> Results<'a> {
    pub fn new(
        lines: &'a [Line<'a>],
        common: &'a Common,
        Directory { path, kind }: Directory,
        dvm_options: Vec<OsString>,
        is_quiet: bool,
    ) -> Result<Self, Error> {
        let is_reused = kind != Kind::Fresh && path.exists();
        let directory = match kind {
            Kind::Fresh => fresh_directory(&path)?,
            _ => fs::create_dir_all(&path)
                .map(|()| path.clone())
                .map_err(Error::file("create", &path))?,
        };
        let lock = File::open(&directory).map_err(Error::file("open", &directory))?;
        // Some cluster file systems have no locks, which is another error.
        if matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) && kind == Kind::Retried {
            return Err(Error::BatchRunning(directory));
        }
        Ok(Self {
            lines,
            common,
            dvm_options,
            _lock: lock,
            retry_file: write_retry_file(&directory, &retry::text(common, lines.iter()))?,
            directory,
            is_reused,
            is_quiet,
            began: Instant::now(),
            ended: 0,
            failures: BTreeMap::new(),
            drawn: None,
            is_stale: true,
        })
    }

    /// The files for a job's stdout and stderr, which do not exist until it writes.
    pub fn files(&self, line: &Line) -> Result<[PathBuf; 2], Error> {
        let files =
            ["out", "err"].map(|kind| self.directory.join(format!("{}.{kind}", line.number)));
        if self.is_reused {
            files.iter().try_for_each(|file| remove_if_there(file))?;
        }
        Ok(files)
    }

    pub fn note(&mut self, index: usize, outcome: Outcome) {
        self.ended += 1;
        self.is_stale = true;
        if outcome.status != 0 {
            self.failures.insert(index, outcome);
        } else {
            // The file is written anew at the end, which reports a failure.
            let _ = (self.retry_file).write_all(retry::done(&self.lines[index]).as_bytes());
        }
    }

    /// Draws the progress line if it is due, and otherwise returns how soon it will be.
    pub fn draw(&mut self) -> Option<Duration> {
        if self.is_quiet || !self.is_stale {
            return None;
        }
        let wait = self
            .drawn
            .and_then(|at| REDRAW_AFTER.checked_sub(at.elapsed()));
        if wait.is_some() {
            return wait;
        }
        (self.drawn, self.is_stale) = (Some(Instant::now()), false);
        let (ended, total) = (self.ended, self.lines.len());
        let mut text = format!("{} jobs", terminal::bar(ended, total));
        if !self.failures.is_empty() {
            let _ = write!(text, ", {} failed", self.failures.len());
        }
        if ended > 0 {
            let left = self
                .began
                .elapsed()
                .mul_f64((total - ended) as f64 / ended as f64);
            let _ = write!(
                text,
                ", {} left",
                words::duration(Duration::from_secs(left.as_secs()))
            );
        }
        redraw(&text);
        None
    }

    /// Prints the summary, and returns whether all went well. `submitted` lines were run.
    pub fn finish(self, submitted: usize) -> Result<bool, Error> {
        if self.drawn.is_some() {
            redraw("");
        }
        let retry = self.directory.join(retry::FILE_NAME);
        let all_well = self.failures.is_empty() && submitted == self.lines.len();
        let failed = self.failures.keys().map(|&index| &self.lines[index]);
        let text = retry::text(self.common, failed.chain(&self.lines[submitted..]));
        let noted = match all_well {
            true => remove_if_there(&retry),
            false => write_retry_file(&self.directory, &text).map(drop),
        };
        let is_empty = !self.is_reused && fs::remove_dir(&self.directory).is_ok();
        let mut report = self.summary(submitted);
        if !is_empty {
            let directory = self.directory.display();
            report = report.detail(format!("output: {directory}/LINE.out and LINE.err"));
        }
        if !all_well && noted.is_ok() {
            let file = self.common.directory.join(retry).into_os_string();
            let command = retry::command([file].into_iter().chain(self.dvm_options));
            report = report.advice(format!("`{command}` runs those again"));
        }
        if !(self.is_quiet && all_well) {
            report.print();
        }
        noted.map(|()| all_well)
    }

    fn summary(&self, submitted: usize) -> Report {
        let (total, failed) = (self.lines.len(), self.failures.len());
        let (jobs, took) = (
            words::count(total, "job"),
            words::duration(self.began.elapsed()),
        );
        let report = match (failed, total - submitted) {
            (0, 0) => Report::note(format!("{jobs} succeeded in {took}")),
            (_, 0) => Report::error(format!("{failed} of {jobs} failed in {took}")),
            (_, left) => Report::error(format!(
                "{failed} of {jobs} failed in {took}, and {left} did not run"
            )),
        };
        let failure = |(&index, outcome): (&usize, &Outcome)| {
            let why = outcome.why.as_deref().unwrap_or("it failed");
            format!(
                "line {} (status {}): {why}",
                self.lines[index].number, outcome.status
            )
        };
        let more = failed.checked_sub(FAILURES_SHOWN).filter(|&more| more > 0);
        report
            .details(self.failures.iter().take(FAILURES_SHOWN).map(failure))
            .details(more.map(|more| format!("and {more} more")))
    }
}

fn redraw(text: &str) {
    if terminal::can_redraw() {
        let _ = io::stderr().write_all(format!("{}{text}", terminal::ERASE_LINE).as_bytes());
    }
}
