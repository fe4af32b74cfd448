//! What a rank's stream is called: the label of its lines, and the path of its file.

use std::collections::HashMap;
use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use client::{Channel, JobId, Notice, ProcId};

use super::pattern::Origin;
use super::style::channel_name;
use super::xml::Escaped;
use super::{Layout, Tag};

/// What the head has said of the jobs and their ranks.
pub struct Names {
    began: Instant,
    first_job: Option<JobId>,
    jobs: HashMap<JobId, JobNames>,
    processes: HashMap<ProcId, (Arc<str>, u32)>,
}

#[derive(Default)]
struct JobNames {
    namespace: String,
    /// Open MPI pads the ranks in file names to the width of the job's size.
    digits: usize,
    host_numbers: HashMap<String, usize>,
}

impl Names {
    pub fn new() -> Self {
        Self {
            began: Instant::now(),
            first_job: None,
            jobs: HashMap::new(),
            processes: HashMap::new(),
        }
    }

    pub fn note(&mut self, notice: &Notice) {
        match notice {
            Notice::Accepted { job, namespace, .. } => {
                self.first_job.get_or_insert(*job);
                self.jobs.entry(*job).or_default().namespace = namespace.clone();
            }
            Notice::Restarting(_) => {
                self.jobs.clear();
                self.processes.clear();
            }
            Notice::Mapped { job, size, hosts } => {
                let job = self.jobs.entry(*job).or_default();
                job.digits = size.to_string().len();
                job.host_numbers = hosts.iter().map(|it| it.name.clone()).zip(0..).collect();
            }
            Notice::Started { job, host, ranks } => {
                let host = Arc::<str>::from(host.as_str());
                for started in ranks {
                    let (job, rank) = (*job, started.rank);
                    self.processes
                        .insert(ProcId { job, rank }, (host.clone(), started.pid));
                }
            }
            _ => {}
        }
    }

    pub fn label(
        &self,
        proc: ProcId,
        channel: Channel,
        tag: Option<&Tag>,
        time: Option<&str>,
    ) -> String {
        let ProcId { job, rank } = proc;
        let stream = channel_name(channel);
        let mut label = time.map_or_else(String::new, |time| format!("[{time}]"));
        let _ = match tag {
            None if time.is_none() => Ok(()),
            None => write!(label, "<{stream}>: "),
            Some(Tag::Job) => write!(label, "[{job},{rank}]<{stream}>:"),
            Some(Tag::SpacedJob) => write!(label, "[{job},{rank}]<{stream}>: "),
            Some(Tag::Rank) => write!(label, "[{rank}]<{stream}>: "),
            Some(Tag::Detailed) => {
                let (host, pid) = self.process(proc);
                write!(label, "[{job},{rank}][{host}:{pid}]<{stream}>: ")
            }
            Some(Tag::FullName) => write!(label, "[{},{rank}]<{stream}>: ", self.job(job).0),
            Some(Tag::Hydra(pattern)) => label.write_str(&pattern.fill_in(&self.origin(proc))),
        };
        label
    }

    pub fn xml_attributes(&self, proc: ProcId, tag: Option<&Tag>, time: Option<&str>) -> String {
        let mut attributes = format!(" rank=\"{}\"", proc.rank);
        let mut add = |name: &str, value: &str| {
            let _ = write!(attributes, " {name}=\"{}\"", Escaped(value));
        };
        if tag.is_some() || self.first_job != Some(proc.job) {
            add("job", &proc.job.to_string());
        }
        if tag == Some(&Tag::FullName) {
            add("namespace", self.job(proc.job).0);
        }
        if tag == Some(&Tag::Detailed) {
            let (host, pid) = self.process(proc);
            add("host", host);
            add("pid", &pid.to_string());
        }
        if let Some(time) = time {
            add("timestamp", time);
        }
        attributes
    }

    /// `None` if the layout has no file for this stream.
    pub fn path(&self, layout: &Layout, proc: ProcId, channel: Channel) -> Option<PathBuf> {
        let (namespace, digits) = self.job(proc.job);
        let rank = format!("{:0digits$}", proc.rank.0);
        let stream = channel_name(channel);
        Some(match layout {
            Layout::ByJob(root) => root.join(format!("{}/rank.{rank}/{stream}", proc.job)),
            Layout::ByNamespace(root) => root.join(format!("{namespace}/rank.{rank}/{stream}")),
            Layout::Flat(stem) => {
                let mut path = stem.clone().into_os_string();
                let extension = stream.trim_start_matches("std");
                path.push(format!(".{namespace}.{rank}.{extension}"));
                path.into()
            }
            Layout::Patterns { stdout, stderr } => {
                let pattern = match channel {
                    Channel::Stdout => stdout,
                    Channel::Stderr => stderr,
                };
                pattern.as_ref()?.fill_in(&self.origin(proc)).into()
            }
        })
    }

    fn origin(&self, proc: ProcId) -> Origin<'_> {
        let host = self.process(proc).0;
        let numbers = self.jobs.get(&proc.job).map(|job| &job.host_numbers);
        Origin {
            rank: proc.rank.0,
            job: (proc.job.0).saturating_sub(self.first_job.map_or(0, |it| it.0)),
            host,
            host_number: numbers.and_then(|it| it.get(host)).map_or(0, |it| *it),
            seconds: self.began.elapsed().as_secs(),
        }
    }

    fn job(&self, job: JobId) -> (&str, usize) {
        let job = self.jobs.get(&job);
        job.map_or(("", 0), |job| (&job.namespace, job.digits))
    }

    fn process(&self, proc: ProcId) -> (&str, u32) {
        let process = self.processes.get(&proc);
        process.map_or(("", 0), |(host, pid)| (host, *pid))
    }
}
