//! Follows a client's notices, says when to ask for the next sample, and reports at the end.
//!
//! Only one sample is ever under way, so none pile up behind a client that is stopped.

use std::cmp::Reverse;
use std::fs::File;
use std::io::{self, BufWriter};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use client::{JobId, Notice, StatusReason};

use super::{JobUsage, Usage, json, summary};
use crate::report::{Report, words};

/// The pause between samples is a part of the time so far, within these.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const JOBS_SHOWN: usize = 4;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    pub summary: bool,
    pub file: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot write the usage to {}: {source}", path.display())]
pub struct Error {
    path: PathBuf,
    source: io::Error,
}

pub struct Recorder {
    pub usage: Usage,
    file: Option<(PathBuf, File)>,
    /// Otherwise, a job that has ended is kept only while the summary would show it.
    keeps_all_jobs: bool,
    forgotten_jobs: usize,
    /// The client's job, and each restart of it.
    submitted: Vec<JobId>,
    began: Option<Instant>,
    next_sample: Option<Instant>,
}

impl Recorder {
    /// Opens the file now, so that a bad path fails before the job starts.
    pub fn new(options: &Options, is_traced: bool) -> Result<Self, Error> {
        let open = |path: PathBuf| match File::create(&path) {
            Ok(file) => Ok((path, file)),
            Err(source) => Err(Error { path, source }),
        };
        Ok(Self {
            usage: Usage::default(),
            file: options.file.clone().map(open).transpose()?,
            keeps_all_jobs: is_traced || options.file.is_some(),
            forgotten_jobs: 0,
            submitted: Vec::new(),
            began: None,
            next_sample: None,
        })
    }

    pub fn note(&mut self, notice: &Notice, now: Instant) {
        match notice {
            Notice::Accepted { job, parent, .. } if parent.is_none() => self.submitted.push(*job),
            Notice::Mapped { job, size, .. } => {
                self.forget_surplus();
                self.usage.jobs.insert(*job, JobUsage::new(*size));
                if self.began.is_none() {
                    self.schedule(now);
                }
            }
            Notice::Started { job, host, ranks } => {
                if let Some(job) = self.usage.jobs.get_mut(job) {
                    ranks.iter().for_each(|it| _ = job.rank(it.rank, host));
                }
            }
            Notice::Exits { job, host, ranks } => {
                if let Some(job) = self.usage.jobs.get_mut(job) {
                    for exit in ranks {
                        job.rank(exit.rank, host).exited(exit.ending, exit.usage);
                    }
                }
            }
            Notice::Status(StatusReason::Asked, status) => {
                self.usage.sample(status);
                self.schedule(now);
            }
            _ => {}
        }
    }

    fn schedule(&mut self, now: Instant) {
        let so_far = now - *self.began.get_or_insert(now);
        let wanted = (so_far / 64).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.next_sample = Some(now + self.usage.pause(wanted));
    }

    pub fn next_sample(&self) -> Option<Instant> {
        self.next_sample
    }

    /// If so, the caller has to ask for it.
    pub fn take_due_sample(&mut self, now: Instant) -> bool {
        self.next_sample.take_if(|at| *at <= now).is_some()
    }

    fn forget_surplus(&mut self) {
        if self.keeps_all_jobs {
            return;
        }
        for id in self.by_interest().into_iter().skip(JOBS_SHOWN) {
            if self.usage.jobs[&id].has_ended() {
                self.usage.jobs.remove(&id);
                self.forgotten_jobs += 1;
            }
        }
    }

    /// The last attempts, and then the spawned jobs that used most.
    fn by_interest(&self) -> Vec<JobId> {
        let jobs = self.usage.jobs.iter();
        let mut jobs = Vec::from_iter(jobs.filter(|(_, job)| job.measured().next().is_some()));
        jobs.sort_by_cached_key(|(id, job)| {
            Reverse((self.submitted.binary_search(id).ok(), job.cpu_time()))
        });
        jobs.into_iter().map(|(id, _)| *id).collect()
    }

    pub fn summary(&self) -> Vec<Report> {
        let mut shown = self.by_interest();
        let others = self.forgotten_jobs + shown.len().saturating_sub(JOBS_SHOWN);
        shown.truncate(JOBS_SHOWN);
        shown.sort();
        let of_job = |id: &JobId| summary::reports(*id, &self.usage.jobs[id]);
        let mut reports = Vec::from_iter(shown.iter().flat_map(of_job));
        if shown.is_empty() {
            reports.push(Report::note(
                "no rank was measured, so there is no usage to report",
            ));
        } else if others > 0 {
            let others = words::count(others, "other job");
            reports.push(Report::note(format!(
                "not shown: {others}; --report-usage=FILE has all"
            )));
        }
        reports
    }

    /// `status` is the client's.
    pub fn write_file(self, status: u8) -> Result<(), Error> {
        self.file.map_or(Ok(()), |(path, file)| {
            json::write(&self.usage, &self.submitted, status, BufWriter::new(file))
                .map_err(|source| Error { path, source })
        })
    }
}
