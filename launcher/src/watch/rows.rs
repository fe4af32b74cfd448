//! The table of the live view: a row for each rank, node or job.

use client::{JobStatus, RankState, RankStatus};
use placement::CpuSet;

use crate::report::table::{self, cell};
use crate::report::{status, words};
use crate::usage::Usage;
use crate::usage::summary::{percent, size};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Grouping {
    #[default]
    Ranks,
    Nodes,
    Jobs,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    Number,
    Cpu,
    Wait,
    Memory,
    Threads,
}

/// A rank as the last status shows it.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub job: &'a JobStatus,
    pub rank: &'a RankStatus,
    /// The cpus that it has used, and has waited for, since the status before.
    pub rates: Option<(f64, f64)>,
}

impl<'a> Member<'a> {
    pub fn new(job: &'a JobStatus, rank: &'a RankStatus, usage: &Usage) -> Self {
        let rates = || {
            rank.inspection.as_ref()?;
            let totals = usage.jobs.get(&job.job)?.ranks.get(&rank.rank)?;
            let samples = totals.samples.as_ref()?;
            Some((samples.recent_cpu_use, samples.recent_wait))
        };
        Self {
            job,
            rank,
            rates: rates(),
        }
    }

    fn state(&self) -> &'static str {
        match (&self.rank.inspection, self.rank.state) {
            (Some(seen), _) => status::kernel_state(seen.kernel_state),
            (None, state) => status::rank_state(state),
        }
    }
}

/// As in `2 stopped, 510 running`: the rarest first, since the line may be cut.
pub fn states(members: &[Member]) -> String {
    let mut groups = words::grouped(members.iter().map(Member::state), |state| *state);
    groups.sort_by_key(Vec::len);
    words::list(groups.iter().map(|it| format!("{} {}", it.len(), it[0])))
}

pub fn rows(members: Vec<Member>, grouping: Grouping, order: Order) -> Vec<Vec<Member>> {
    let mut rows = match grouping {
        Grouping::Ranks => members.into_iter().map(|it| vec![it]).collect(),
        Grouping::Nodes => words::grouped(members, |it| &it.rank.host),
        Grouping::Jobs => words::grouped(members, |it| it.job.job),
    };
    let amount = |row: &[Member]| total(row, order).unwrap_or(-1.0);
    rows.sort_by(|a, b| amount(b).total_cmp(&amount(a)));
    rows
}

/// `None` if no rank of the row has that figure.
pub fn total(row: &[Member], of: Order) -> Option<f64> {
    let figure = |member: &Member| {
        let seen = member.rank.inspection.as_ref()?;
        match of {
            Order::Number => None,
            Order::Cpu => Some(member.rates?.0),
            Order::Wait => Some(member.rates?.1),
            Order::Memory => Some(seen.resident_bytes as f64),
            Order::Threads => Some(seen.threads.into()),
        }
    };
    row.iter().filter_map(figure).reduce(|a, b| a + b)
}

pub fn render(rows: &[Vec<Member>], grouping: Grouping, names_jobs: bool) -> String {
    let (ranks, state) = match grouping {
        Grouping::Ranks => ("RANK", "STATE"),
        Grouping::Nodes | Grouping::Jobs => ("RANKS", "STATES"),
    };
    let header = [
        "JOB", ranks, "NODE", "PID", "CPU", "WAIT", "MEMORY", "PEAK", "THREADS", "BINDING", state,
        "COMMAND",
    ];
    let cells = |row: &Vec<Member>| cells(row, grouping, names_jobs);
    table::render(header, rows.iter().map(cells))
}

fn cells(row: &[Member], grouping: Grouping, names_jobs: bool) -> [String; 12] {
    let Member { job, rank, .. } = row[0];
    let (is_rank, is_job) = (grouping == Grouping::Ranks, grouping == Grouping::Jobs);
    let seen = Vec::from_iter(row.iter().filter_map(|it| it.rank.inspection.as_ref()));
    let cpus = CpuSet::from_iter(seen.iter().map(|it| &it.cpus));
    let busy: u32 = seen.iter().map(|it| it.busy_threads).sum();
    let peak = rank.inspection.as_ref().map(|it| it.peak_bytes);
    let state = match (rank.state, &rank.waiting) {
        _ if !is_rank => states(row),
        (RankState::Ended(ending), _) => words::ending(ending),
        (_, Some((what, _))) => format!("{}, awaits {}", row[0].state(), status::awaited(what)),
        _ => row[0].state().to_owned(),
    };
    [
        cell((is_job || is_rank && names_jobs).then_some(job.job)),
        if is_rank {
            rank.rank.to_string()
        } else {
            row.len().to_string()
        },
        cell((!is_job).then_some(&rank.host)),
        cell(rank.pid.filter(|_| is_rank)),
        cell(total(row, Order::Cpu).map(percent)),
        cell(total(row, Order::Wait).map(percent)),
        cell(total(row, Order::Memory).map(size)),
        cell(peak.filter(|_| is_rank).map(words::size)),
        cell(total(row, Order::Threads).map(|all| format!("{busy}/{all}"))),
        cell((!is_job).then_some(cpus)),
        state,
        cell(is_job.then_some(&job.command)),
    ]
}
