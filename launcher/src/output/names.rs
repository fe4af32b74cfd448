//! What a rank's stream is called: the label of its lines, and the path of its file.

use std::collections::HashMap;
use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;

use state_machine::{Channel, JobId, Notice, ProcId};

use super::style::channel_name;
use super::xml::Escaped;
use super::{Layout, Tag};

/// What the head has said of the jobs and their ranks.
#[derive(Default)]
pub struct Names {
    first_job: Option<JobId>,
    jobs: HashMap<JobId, Job>,
    processes: HashMap<ProcId, (Arc<str>, u32)>,
}

#[derive(Default)]
struct Job {
    namespace: String,
    /// Open MPI pads the ranks in file names to the width of the job's size.
    digits: usize,
}

impl Names {
    pub fn note(&mut self, notice: &Notice) {
        match notice {
            Notice::Accepted { job, namespace, .. } => {
                self.first_job.get_or_insert(*job);
                self.jobs.entry(*job).or_default().namespace = namespace.clone();
            }
            Notice::Mapped { job, size, .. } => {
                self.jobs.entry(*job).or_default().digits = size.to_string().len();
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
        tag: Option<Tag>,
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
            Some(Tag::Hydra) => write!(label, "[{rank}] "),
        };
        label
    }

    pub fn xml_attributes(&self, proc: ProcId, tag: Option<Tag>, time: Option<&str>) -> String {
        let mut attributes = format!(" rank=\"{}\"", proc.rank);
        let mut add = |name: &str, value: &str| {
            let _ = write!(attributes, " {name}=\"{}\"", Escaped(value));
        };
        if tag.is_some() || self.first_job != Some(proc.job) {
            add("job", &proc.job.to_string());
        }
        if tag == Some(Tag::FullName) {
            add("namespace", self.job(proc.job).0);
        }
        if tag == Some(Tag::Detailed) {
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
                self.expand(pattern.as_ref()?, proc).into()
            }
        })
    }

    fn expand(&self, pattern: &str, proc: ProcId) -> String {
        let group = proc
            .job
            .0
            .saturating_sub(self.first_job.map_or(0, |it| it.0));
        expand(pattern, proc.rank.0, group, self.process(proc).0).unwrap_or_default()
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

/// Fills in one of Hydra's file patterns.
pub fn expand(pattern: &str, rank: u32, group: u32, host: &str) -> Result<String, String> {
    let mut path = String::new();
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        if character != '%' {
            path.push(character);
            continue;
        }
        match characters.next() {
            Some('%') => path.push('%'),
            Some('r') => path += &rank.to_string(),
            Some('g') => path += &group.to_string(),
            Some('h') => path += host,
            other => {
                let other = String::from_iter(other);
                return Err(format!(
                    "the file pattern '{pattern}' has '%{other}'; only %r, %g, %h and %% are known"
                ));
            }
        }
    }
    Ok(path)
}
