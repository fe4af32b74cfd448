//! A run's nodes, jobs and ranks as tables, for `dvm ps` and `rankrun status`.

use client::{Awaited, FinishedJob, JobState, JobStatus, NodeState, RankState, RankStatus, Status};

use super::table::{self, cell};
use super::{stuck, words};

pub use super::json::{finished as finished_json, status as json};

/// A command is cut to this many characters.
const COMMAND_WIDTH: usize = 80;

/// The nodes and the jobs.
pub fn overview(status: &Status) -> String {
    let nodes = status.nodes.iter().map(|node| {
        [
            node.host.clone(),
            node_state(node.state).to_owned(),
            node.slots.to_string(),
            node.used.to_string(),
            cell(node.pid),
        ]
    });
    let nodes = table::render(["NODE", "STATE", "SLOTS", "USED", "DAEMON"], nodes);
    let jobs = if status.jobs.is_empty() {
        "no jobs\n".to_owned()
    } else {
        let header = [
            "JOB", "PARENT", "STATE", "RANKS", "WAITED", "RAN", "COMMAND",
        ];
        table::render(header, status.jobs.iter().map(|job| job_row(job, status)))
    };
    format!("{}\n\n{nodes}\n{jobs}", words::printable(&status.run))
}

/// The overview, and then the ranks of each job, with their stacks if those were gathered.
pub fn detailed(status: &Status) -> String {
    let mut text = overview(status);
    for job in status.jobs.iter().filter(|job| !job.ranks.is_empty()) {
        let header = [
            "RANK", "NODE", "PID", "STATE", "PROCESS", "CPU", "MEMORY", "AWAITS",
        ];
        let ranks = table::render(header, job.ranks.iter().map(rank_row));
        text += &format!("\njob {}\n{ranks}", job.job);
        for line in stuck::stacks(job) {
            text += &words::printable(&line);
            text.push('\n');
        }
    }
    text
}

/// A further table, after an empty line.
pub fn finished(jobs: &[FinishedJob]) -> String {
    let row = |job: &FinishedJob| {
        [
            job.job.to_string(),
            job.status.to_string(),
            cell(Some(job.size).filter(|&size| size > 0)),
            words::duration(job.launched.unwrap_or(job.ended).since(job.submitted)),
            cell(job.launched.map(|at| words::duration(job.ended.since(at)))),
            cell(job.usage.map(|it| words::duration(it.cpu_time))),
            cell(job.usage.map(|it| words::size(it.peak_memory))),
            job.hosts.clone(),
            job.command.chars().take(COMMAND_WIDTH).collect(),
        ]
    };
    let header = [
        "FINISHED", "STATUS", "RANKS", "WAITED", "RAN", "CPU", "MEMORY", "HOSTS", "COMMAND",
    ];
    match jobs {
        [] => String::new(),
        _ => format!("\n{}", table::render(header, jobs.iter().map(row))),
    }
}

fn job_row(job: &JobStatus, status: &Status) -> [String; 7] {
    let waited = job.launched.unwrap_or(status.at).since(job.submitted);
    [
        job.job.to_string(),
        cell(
            job.parent
                .map(|it| format!("job {} rank {}", it.job, it.rank)),
        ),
        job_state(job.state).to_owned(),
        cell(Some(job.size).filter(|&size| size > 0)),
        words::duration(waited),
        cell(job.launched.map(|at| words::duration(status.at.since(at)))),
        job.command.chars().take(COMMAND_WIDTH).collect(),
    ]
}

fn rank_row(rank: &RankStatus) -> [String; 8] {
    let inspection = rank.inspection.as_ref();
    let waiting = rank.waiting.as_ref();
    [
        rank.rank.to_string(),
        rank.host.clone(),
        cell(rank.pid),
        match rank.state {
            RankState::Ended(ending) => words::ending(ending),
            state => rank_state(state).to_owned(),
        },
        cell(inspection.map(|it| kernel_state(it.kernel_state))),
        cell(inspection.map(|it| words::duration(it.cpu_time))),
        cell(inspection.map(|it| words::size(it.resident_bytes))),
        cell(
            waiting
                .map(|(what, time)| format!("{}, for {}", awaited(what), words::duration(*time))),
        ),
    ]
}

pub fn node_state(state: NodeState) -> &'static str {
    match state {
        NodeState::Unused => "unused",
        NodeState::Starting => "starting",
        NodeState::Up => "up",
        NodeState::Unresponsive => "unresponsive",
        NodeState::Lost => "lost",
        NodeState::Drained => "drained",
        NodeState::SetAside => "set aside",
        NodeState::Leaving => "leaving",
    }
}

pub fn job_state(state: JobState) -> &'static str {
    match state {
        JobState::AwaitingDaemons => "awaiting daemons",
        JobState::Queued => "queued",
        JobState::Starting => "starting",
        JobState::Running => "running",
        JobState::Stopping => "stopping",
    }
}

pub fn rank_state(state: RankState) -> &'static str {
    match state {
        RankState::NotStarted => "not started",
        RankState::Started => "started",
        RankState::Initialized => "initialized",
        RankState::Finalized => "finalized",
        RankState::Ended(_) => "ended",
    }
}

pub fn kernel_state(letter: char) -> &'static str {
    match letter {
        'R' => "running",
        'S' | 'I' => "sleeping",
        'D' => "blocked on a disk or file system",
        'T' => "stopped",
        't' => "stopped by a debugger",
        'Z' | 'X' => "exiting",
        _ => "unknown",
    }
}

pub fn awaited(what: &Awaited) -> String {
    match what {
        Awaited::Fence => "a fence".to_owned(),
        Awaited::Data(proc) => format!("data of rank {} of job {}", proc.rank, proc.job),
        Awaited::Names(names) => format!("someone to publish {}", words::list(names)),
        Awaited::Spawn => "a job that it spawned".to_owned(),
        Awaited::Head => "an answer from the head".to_owned(),
    }
}
