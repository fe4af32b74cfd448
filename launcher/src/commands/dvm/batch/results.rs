//! What a batch leaves: the directory of its jobs' output, the progress line and the summary.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::file::Line;
use crate::commands::error::Error;
use crate::report::{Report, terminal, words};
use crate::session::Outcome;

const REDRAW_AFTER: Duration = Duration::from_millis(100);
const FAILURES_SHOWN: usize = 10;
/// A batch file of the jobs that failed or did not run.
const RETRY_FILE: &str = "retry.txt";

pub struct Results<'a> {
    lines: &'a [Line<'a>],
    directory: PathBuf,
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

impl<'a> Results<'a> {
    /// Without a `directory`, makes one in the working directory that is named after `stem`.
    pub fn new(
        lines: &'a [Line<'a>],
        directory: Option<&Path>,
        stem: &Path,
        is_quiet: bool,
    ) -> Result<Self, Error> {
        let is_reused = directory.is_some_and(Path::exists);
        let directory = match directory {
            Some(path) => fs::create_dir_all(path)
                .map(|()| path.to_owned())
                .map_err(Error::file("create", path))?,
            None => fresh_directory(stem)?,
        };
        Ok(Self {
            lines,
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
        let retry = self.directory.join(RETRY_FILE);
        let unsuccessful = self
            .failures
            .keys()
            .copied()
            .chain(submitted..self.lines.len());
        let text: String = unsuccessful
            .map(|index| format!("{}\n", self.lines[index].text))
            .collect();
        let noted = match text.as_str() {
            "" => remove_if_there(&retry),
            _ => fs::write(&retry, &text).map_err(Error::file("write", &retry)),
        };
        let is_empty = !self.is_reused && fs::remove_dir(&self.directory).is_ok();
        let mut report = self.summary(submitted);
        if !is_empty {
            let directory = self.directory.display();
            report = report.detail(format!("output: {directory}/LINE.out and LINE.err"));
        }
        if !text.is_empty() && noted.is_ok() {
            let retry = retry.to_string_lossy();
            let quoted = shlex::try_quote(&retry).unwrap_or_default();
            report = report.advice(format!("`rankrun dvm batch {quoted}` runs those again"));
        }
        if !(self.is_quiet && text.is_empty()) {
            report.print();
        }
        noted.map(|()| text.is_empty())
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
