//! Who waits for whom, in a job that is stuck or out of time.

mod hang;
mod stacks;

use client::{
    Awaited, JobState, JobStatus, NodeState, RankState, RankStatus, Status, StatusReason,
};

use self::stacks::stack;
pub use self::stacks::{frame_lines, stacks};
use super::{Report, status, words};

/// A state is spelled out for this many hosts, and the rest share a line.
const HOSTS_SHOWN: usize = 8;
const STATES_SHOWN: usize = 16;

pub fn report(reason: StatusReason, status: &Status) -> Report {
    let (headline, concerned) = match reason {
        StatusReason::Stuck(job, waited) => (
            format!(
                "job {job} has waited {} for all ranks to start up; it keeps waiting",
                words::duration(waited)
            ),
            Some(job),
        ),
        StatusReason::Hung(quiet, what) => return hang::report(quiet, what, status),
        StatusReason::Timeout(_) => ("the time limit is up".to_owned(), None),
        StatusReason::Asked => (format!("the state of {}", status.run), None),
    };
    let jobs = status.jobs.iter();
    let jobs: Vec<_> = jobs
        .filter(|it| concerned.is_none_or(|job| job == it.job))
        .collect();
    let mut report = Report::warning(headline);
    for job in &jobs {
        if jobs.len() > 1 || job.state != JobState::Running {
            let state = status::job_state(job.state);
            report = report.detail(format!("job {} ({}): {state}", job.job, job.command));
        }
        report = report.details(waits(job)).details(stacks(job));
    }
    report = report.details(silent_nodes(status));
    let ranks = || jobs.iter().flat_map(|job| &job.ranks);
    match reason {
        _ if ranks().next().is_none() || ranks().any(|rank| stack(rank).is_some()) => report,
        StatusReason::Timeout(_) => report.advice("--get-stack-traces shows where each rank is"),
        _ => {
            report.advice("`rankrun status --stacks` in another terminal shows where each rank is")
        }
    }
}

fn silent_nodes(status: &Status) -> impl Iterator<Item = String> {
    let states = [
        (NodeState::Starting, "no daemon has reported from"),
        (
            NodeState::Unresponsive,
            "no answer, so nothing is known of the ranks, from",
        ),
    ];
    states.into_iter().filter_map(|(state, words)| {
        let nodes = status.nodes.iter().filter(|node| node.state == state);
        let hosts = words::list(nodes.map(|node| &node.host));
        (!hosts.is_empty()).then(|| format!("{words} {hosts}"))
    })
}

/// The ranks of a job by what they do. If some wait in a fence, the others come first.
pub fn waits(job: &JobStatus) -> Vec<String> {
    let in_fence = |rank: &&RankStatus| matches!(rank.waiting, Some((Awaited::Fence, _)));
    let (arrived, others): (Vec<_>, Vec<_>) = job.ranks.iter().partition(in_fence);
    if arrived.is_empty() {
        return by_state(others);
    }
    let mut lines = Vec::new();
    if !others.is_empty() {
        lines.push(format!(
            "{} of {} not arrived:",
            others.len(),
            words::count(job.size as usize, "rank")
        ));
        lines.extend(by_state(others).iter().map(|line| format!("  {line}")));
    }
    let longest = arrived
        .iter()
        .filter_map(|it| Some(it.waiting.as_ref()?.1))
        .max();
    let longest = words::duration(longest.unwrap_or_default());
    lines.push(format!(
        "waiting in a fence for up to {longest}: {}",
        who(&arrived)
    ));
    lines
}

fn by_state(ranks: Vec<&RankStatus>) -> Vec<String> {
    let mut states = words::grouped(ranks, |rank| doing(rank)).into_iter();
    let mut lines = Vec::new();
    for alike in states.by_ref().take(STATES_SHOWN) {
        let state = doing(alike[0]);
        let mut hosts = words::grouped(alike, |rank| &rank.host).into_iter();
        let shown: Vec<_> = hosts.by_ref().take(HOSTS_SHOWN).collect();
        let rest = Some(hosts.flatten().collect::<Vec<_>>()).filter(|rest| !rest.is_empty());
        let groups = shown.into_iter().chain(rest);
        lines.extend(groups.map(|ranks| format!("{}: {state}", who(&ranks))));
    }
    let rest: Vec<_> = states.flatten().collect();
    if !rest.is_empty() {
        lines.push(format!("{}: in other states", who(&rest)));
    }
    lines
}

fn who(ranks: &[&RankStatus]) -> String {
    let hosts = words::hosts(ranks.iter().map(|rank| rank.host.as_str()));
    let pid = match ranks {
        [RankStatus { pid: Some(pid), .. }] => format!(" (pid {pid})"),
        _ => String::new(),
    };
    let ranks = words::ranks(ranks.iter().map(|rank| rank.rank));
    format!("{ranks} on {hosts}{pid}")
}

fn doing(rank: &RankStatus) -> String {
    let state = match rank.state {
        RankState::NotStarted => "not started".to_owned(),
        RankState::Started => "started, but not in MPI_Init yet".to_owned(),
        RankState::Initialized => "initialized".to_owned(),
        RankState::Finalized => "finalized".to_owned(),
        RankState::Ended(ending) => words::ending(ending),
    };
    let activity = match (&rank.waiting, &rank.inspection) {
        (Some((what, _)), _) => format!("waiting for {}", status::awaited(what)),
        (None, Some(inspection)) => status::kernel_state(inspection.kernel_state).to_owned(),
        (None, None) => return state,
    };
    format!("{state}, {activity}")
}
