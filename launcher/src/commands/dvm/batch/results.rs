//! What a batch leaves: the journal, `retry.txt` and the summary.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant, SystemTime};

use super::common::Common;
use super::directory::{Directory, remove_if_there};
use super::file::Line;
use super::journal::{Journal, Record};
use super::retry;
use super::schedule::{Rules, Schedule, Task, Verdict};
use crate::commands::error::Error;
use crate::report::{Report, words};
use crate::session::Outcome;

const FAILURES_SHOWN: usize = 10;

pub struct Results<'a> {
    pub directory: Directory,
    common: &'a Common,
    journal: Journal,
    /// It is written anew at the end, which reports a failure to write it.
    retry_file: File,
    began: Instant,
}

impl<'a> Results<'a> {
    pub fn new(
        directory: Directory,
        (common, rules): (&'a Common, Rules),
        lines: &[Line],
        is_resumed: bool,
    ) -> Result<Self, Error> {
        let (path, record) = (
            directory.journal(),
            Record::batch(common, rules, is_resumed, SystemTime::now()),
        );
        let journal = Journal::open(&path).and_then(|mut it| it.append(&record).map(|()| it));
        Ok(Self {
            journal: journal.map_err(Error::file("write", &path))?,
            retry_file: directory.write_retry_file(&retry::text(common, lines.iter()))?,
            directory,
            common,
            began: Instant::now(),
        })
    }

    pub fn add(&mut self, line: &Line) {
        let _ = self.retry_file.write_all(retry::entry(line).as_bytes());
    }

    pub fn note(&mut self, task: &Task, outcome: &Outcome) -> Result<(), Error> {
        match Verdict::of(outcome) {
            // Its files could only say that it was ended.
            Verdict::NotRun => return self.directory.files(&task.line, true).map(drop),
            Verdict::Succeeded => {
                drop((self.retry_file).write_all(retry::done(&task.line).as_bytes()))
            }
            Verdict::Failed => {}
        }
        let appended = (self.journal).append(&Record::attempt(self.common, task, outcome));
        appended.map_err(|why| Error::File("write", self.directory.journal(), why))
    }

    /// Syncs the journal if that is due, and otherwise returns how soon it will be.
    pub fn sync_if_due(&mut self) -> Result<Option<Duration>, Error> {
        let synced = self.journal.sync_if_due();
        synced.map_err(|why| Error::File("write", self.directory.journal(), why))
    }

    /// Prints the summary with its `remarks`, and returns whether all went well. `dvm_options`
    /// choose the same DVM again.
    pub fn finish(
        mut self,
        schedule: Schedule,
        remarks: Vec<String>,
        dvm_options: Vec<OsString>,
        is_quiet: bool,
    ) -> Result<bool, Error> {
        let (total, unfinished) = (schedule.total, schedule.into_unfinished());
        let (retry, all_well) = (self.directory.retry_file(), unfinished.is_empty());
        let text = retry::text(self.common, unfinished.iter().map(|task| &task.line));
        let noted = match all_well {
            true => remove_if_there(&retry),
            false => self.directory.write_retry_file(&text).map(drop),
        };
        let mut report = self.summary(total, &unfinished).details(remarks);
        if self.directory.has_output() {
            let (directory, line) = (self.directory.path.display(), self.noun().to_uppercase());
            report = report.detail(format!("output: {directory}/{line}.out and {line}.err"));
        }
        if !all_well && noted.is_ok() {
            let file = self.common.directory.join(retry).into_os_string();
            let command = retry::command([file].into_iter().chain(dvm_options));
            report = report.advice(format!("`{command}` runs those again"));
        }
        if !(is_quiet && all_well) {
            report.print();
        }
        (self.journal.sync()).map_err(Error::file("write", &self.directory.journal()))?;
        noted.map(|()| all_well)
    }

    fn noun(&self) -> &'static str {
        self.common.array.as_ref().map_or("line", |_| "index")
    }

    fn summary(&self, total: usize, unfinished: &[Task]) -> Report {
        let failures = (unfinished.iter()).filter_map(|it| Some((it, it.failure.as_ref()?)));
        let failed = failures.clone().count();
        let (jobs, took) = (
            words::count(total, "job"),
            words::duration(self.began.elapsed()),
        );
        let report = match (failed, unfinished.len() - failed) {
            (0, 0) => Report::note(format!("{jobs} succeeded in {took}")),
            (_, 0) => Report::error(format!("{failed} of {jobs} failed in {took}")),
            (_, left) => Report::error(format!(
                "{failed} of {jobs} failed in {took}, and {left} did not run"
            )),
        };
        let shown = failures.take(FAILURES_SHOWN).map(|(task, (status, why))| {
            let attempts = match task.attempts {
                1 => String::new(),
                count => format!(", {count} attempts"),
            };
            let (noun, number) = (self.noun(), task.line.number);
            format!("{noun} {number} (status {status}{attempts}): {why}")
        });
        let more = failed.checked_sub(FAILURES_SHOWN).filter(|&more| more > 0);
        report
            .details(shown)
            .details(more.map(|more| format!("and {more} more")))
    }
}
