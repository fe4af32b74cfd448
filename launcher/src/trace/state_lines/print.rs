//! Turns log entries into state lines. Their times are on the head's clock.

use std::fmt::Write;

use client::{DaemonStep, Entry, JobId, JobStep, NodeId, Notice, Step};

use super::names;
use crate::trace::event_log::Nodes;

const DAEMONS: JobId = JobId::DAEMONS;

#[derive(Default)]
pub struct Printer {
    run: String,
    nodes: Nodes,
    /// The log has no entries for the daemons' job. Its states follow from those of the others.
    daemons: DaemonsJob,
    unlaunched: usize,
    latest: Option<Entry>,
    text: String,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum DaemonsJob {
    #[default]
    New,
    Launching,
    Launched,
    Ready,
}

impl Printer {
    pub fn new(run: &str) -> Self {
        Self {
            run: run.to_owned(),
            ..Self::default()
        }
    }

    pub fn lines(&mut self, notice: &Notice) -> String {
        self.nodes.note(notice);
        if let Notice::Log(entries) = notice {
            for entry in entries {
                self.add_daemons_job(entry);
                self.add(entry);
            }
            let by_head = entries.iter().rfind(|entry| entry.node == NodeId::HEAD);
            self.latest = by_head.cloned().or(self.latest.take());
        }
        if matches!(notice, Notice::Finished(_))
            && self.holds_head()
            && let Some(latest) = self.latest.take()
        {
            self.add_states(&latest, "JOB NULL", &[names::DAEMONS_TERMINATED]);
        }
        std::mem::take(&mut self.text)
    }

    /// Only then do the daemons start and end with this process. A head that has no pid yet is
    /// still starting, and so is not another process's.
    fn holds_head(&self) -> bool {
        let head = self.nodes.0.get(&NodeId::HEAD);
        head.is_some_and(|head| [0, std::process::id()].contains(&head.pid))
    }

    fn add(&mut self, entry: &Entry) {
        let run = &self.run;
        let (subject, states) = match entry.step {
            Step::Job(DAEMONS, _) | Step::Span(_) => return,
            Step::Job(job, step) => (format!("JOB {run}@{job}"), names::of_job(step)),
            Step::Proc(proc, step) => (
                format!("PROC [{run}@{},{}]", proc.job, proc.rank),
                names::of_proc(step),
            ),
            Step::Daemon(node, step) => (
                format!("PROC [{run}@{DAEMONS},{}]", node.0),
                names::of_daemon(step),
            ),
        };
        self.add_states(entry, &subject, states);
    }

    fn add_daemons_job(&mut self, entry: &Entry) {
        if self.daemons == DaemonsJob::Ready || entry.node != NodeId::HEAD || !self.holds_head() {
            return;
        }
        let subject = format!("JOB {}@{DAEMONS}", self.run);
        if self.daemons == DaemonsJob::New {
            self.daemons = DaemonsJob::Launching;
            self.add_states(entry, &subject, names::DAEMONS_WANTED);
        }
        match entry.step {
            Step::Daemon(NodeId::HEAD, _) => {}
            Step::Daemon(_, DaemonStep::Wanted) => self.unlaunched += 1,
            Step::Daemon(_, DaemonStep::Launched) if self.daemons == DaemonsJob::Launching => {
                self.unlaunched = self.unlaunched.saturating_sub(1);
                if self.unlaunched == 0 {
                    self.daemons = DaemonsJob::Launched;
                    self.add_states(entry, &subject, &[names::DAEMONS_LAUNCHED]);
                }
            }
            Step::Job(_, JobStep::DaemonsReported) => {
                self.daemons = DaemonsJob::Ready;
                self.add_states(entry, &subject, names::DAEMONS_REPORTED);
            }
            _ => {}
        }
    }

    fn add_states(&mut self, entry: &Entry, subject: &str, states: &[&str]) {
        if states.is_empty() {
            return;
        }
        let facts = self.nodes.0.get(&entry.node);
        let (host, pid) = facts.map_or(("unknown", 0), |facts| (&facts.host, facts.pid));
        let is_ours = entry.node == NodeId::HEAD && self.holds_head();
        let pid = if is_ours { std::process::id() } else { pid };
        let at = self.nodes.aligned(entry.node, entry.at).0;
        let origin = format!(
            "[{host}:{pid:05}] [{}@{DAEMONS},{}] [{}.{:06}]",
            self.run,
            entry.node.0,
            at / 1_000_000,
            at % 1_000_000
        );
        let Entry { file, line, .. } = entry;
        for state in states {
            let _ = writeln!(
                self.text,
                "{origin} ACTIVATE {subject} STATE {state} AT {file}:{line}\n\
                 {origin} ACTIVATING {subject} STATE {state}"
            );
        }
    }
}
