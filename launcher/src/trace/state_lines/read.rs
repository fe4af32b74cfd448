//! Picks the state lines out of a job's output, whether rankrun or PRRTE printed them.

use client::{JobId, JobStep, NodeId, ProcId, Rank, Step, Time};

use super::names;
use crate::trace::EventLog;
use crate::trace::event_log::{NodeFacts, Record};

/// PRRTE's head repeats what other daemons tell it, without saying which.
const RELAYING_SOURCE: &str = "plm_base_receive.c";
const SOME_OTHER_NODE: NodeId = NodeId(u32::MAX);

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(
        "it is not a trace file, and holds no state lines\n  \
         try: run the job with --trace-file FILE, or keep its stderr with --mca state_base_verbose 1"
    )]
    NoStateLines,
    #[error("its state lines carry no times; Open MPI prints them from version 5 on")]
    NoTimes,
    #[error(
        "it holds the state lines of more than one run: {first}, and from line {line} on {second}\n  \
         try: grep -F '{first}' FILE | rankrun trace -"
    )]
    SeveralRuns {
        first: String,
        second: String,
        line: usize,
    },
}

pub fn read(text: &str) -> Result<EventLog, ReadError> {
    let mut log = EventLog::default();
    let mut daemons_wanted = None;
    for (index, line) in text.lines().enumerate() {
        let Some(line) = Line::parse(line) else {
            continue;
        };
        if log.run.is_empty() {
            log.run = line.run.to_owned();
        } else if log.run != line.run {
            return Err(ReadError::SeveralRuns {
                first: log.run,
                second: line.run.to_owned(),
                line: index + 1,
            });
        }
        if line.is_of_daemons_job() && line.state == names::DAEMONS_WANTED[0] {
            daemons_wanted.get_or_insert(line.at);
        }
        line.add_to(&mut log);
    }
    if log.records.is_empty() {
        let timeless = log.run.is_empty() && text.contains("] ACTIVATE JOB ");
        return Err(match timeless {
            true => ReadError::NoTimes,
            false => ReadError::NoStateLines,
        });
    }
    if let Some(wanted) = daemons_wanted {
        count_daemon_launch(&mut log, wanted);
    }
    Ok(log)
}

/// `prterun` submits its job only when the daemons are up, but the user has waited for them too.
fn count_daemon_launch(log: &mut EventLog, wanted: Time) {
    // The daemons of a DVM were started long before, and for no job in particular.
    if log.run.starts_with("prte-") {
        return;
    }
    let mut records = log.records.iter_mut();
    match records.find(|record| matches!(record.step, Step::Job(_, JobStep::Submitted))) {
        Some(submitted) => submitted.at = submitted.at.min(wanted),
        None => log.records.push(Record {
            at: wanted,
            node: NodeId::HEAD,
            step: Step::Job(JobId(1), JobStep::Submitted),
        }),
    }
}

/// `[HOST:PID] [RUN@0,NODE] [TIME] ACTIVATE JOB|PROC SUBJECT STATE NAME AT SOURCE`
struct Line<'a> {
    host: &'a str,
    run: &'a str,
    node: NodeId,
    at: Time,
    /// None for a job that has no id yet, or none any more.
    subject: Option<(JobId, Option<Rank>)>,
    state: &'a str,
    source: &'a str,
}

impl<'a> Line<'a> {
    /// Parses outwards from the middle, since a rank's unfinished line or a tag may come first.
    fn parse(line: &'a str) -> Option<Self> {
        let (origin, event) = line.rsplit_once("] ACTIVATE ")?;
        let (origin, time) = origin.rsplit_once(" [")?;
        let (origin, daemon) = origin.rsplit_once(' ')?;
        let (host, _pid) = origin.rsplit_once('[')?.1.rsplit_once(':')?;
        let (run, _, node) = parse_proc(daemon)?;
        let (subject, event) = event.split_once(" STATE ")?;
        let (state, source) = event.split_once(" AT ").unwrap_or((event, ""));
        let subject = match subject.split_once(' ')? {
            ("JOB", job) => parse_job(job).map(|(_, job)| (job, None)),
            ("PROC", proc) => parse_proc(proc).map(|(_, job, rank)| (job, Some(Rank(rank)))),
            _ => return None,
        };
        Some(Self {
            host,
            run,
            node: NodeId(node),
            at: parse_time(time)?,
            subject,
            state: state.trim_end(),
            source,
        })
    }

    fn is_of_daemons_job(&self) -> bool {
        self.subject == Some((JobId::DAEMONS, None))
    }

    fn step(&self) -> Option<Step> {
        let by_head = self.node == NodeId::HEAD;
        match self.subject? {
            (JobId::DAEMONS, None) => None,
            (JobId::DAEMONS, Some(node)) => {
                names::daemon_step(self.state).map(|step| Step::Daemon(NodeId(node.0), step))
            }
            // Other daemons' job states are about their own share of the job.
            (_, None) if !by_head => None,
            (job, None) => names::job_step(self.state).map(|step| Step::Job(job, step)),
            (job, Some(rank)) => {
                names::proc_step(self.state).map(|step| Step::Proc(ProcId { job, rank }, step))
            }
        }
    }

    fn add_to(&self, log: &mut EventLog) {
        let (node, host) = match self.subject {
            Some((_, Some(_))) if self.source.contains(RELAYING_SOURCE) => {
                (SOME_OTHER_NODE, "another host")
            }
            _ => (self.node, self.host),
        };
        log.nodes.0.entry(node).or_insert_with(|| NodeFacts {
            host: host.to_owned(),
            ..NodeFacts::default()
        });
        let at = self.at;
        log.records
            .extend(self.step().map(|step| Record { at, node, step }));
    }
}

/// `RUN@JOB`, or before PRRTE 2 `[RUN,JOB]`.
fn parse_job(text: &str) -> Option<(&str, JobId)> {
    let (run, job) = match unbracketed(text) {
        Some(numbers) => numbers.split_once(',')?,
        None => text.rsplit_once('@')?,
    };
    Some((run, JobId(job.parse().ok()?)))
}

/// `[JOB,RANK]`.
fn parse_proc(text: &str) -> Option<(&str, JobId, u32)> {
    let (job, rank) = unbracketed(text)?.rsplit_once(',')?;
    let (run, job) = parse_job(job)?;
    Some((run, job, rank.parse().ok()?))
}

fn unbracketed(text: &str) -> Option<&str> {
    text.strip_prefix('[')?.strip_suffix(']')
}

fn parse_time(text: &str) -> Option<Time> {
    // A double holds microseconds since 1970 exactly enough for the next two centuries.
    let seconds: f64 = text.parse().ok()?;
    (0.0..1e10)
        .contains(&seconds)
        .then(|| Time((seconds * 1e6).round() as u64))
}
