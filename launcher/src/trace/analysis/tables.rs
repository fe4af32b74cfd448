//! The sections of the report. Each is empty if it has nothing to show.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use super::{Actor, Analysis, Segment, median};
use crate::report::table::{self, cell};
use crate::report::words::{count, elapsed, printable};
use crate::trace::timeline::{JobTracks, Phase, Track, between};

const CHART_WIDTH: u64 = 40;
const CHART_ROWS: usize = 16;
/// A step gets a row of the chart if it takes at least one in this many parts of the job's time.
const CHART_PARTS: u32 = 200;
const SLOWEST: usize = 5;

impl Analysis<'_> {
    pub fn title(&self) -> String {
        let run = printable(&self.timeline.run);
        format!("Job {} of {run}: {}", self.id, outline(self.job))
    }

    pub(super) fn path_chart(&self) -> String {
        let least = between(self.job.start(), self.job.end()) / CHART_PARTS;
        let mut shown: Vec<&Segment> = self.path.iter().collect();
        shown.sort_by_key(|segment| Reverse(segment.length()));
        let notable = shown.partition_point(|segment| segment.length() >= least);
        let rest = shown.split_off(notable.min(CHART_ROWS));
        shown.sort_by_key(|segment| segment.start);
        let rows = shown.into_iter().map(|segment| {
            [
                segment.phase.name().to_owned(),
                self.name(segment.actor),
                elapsed(segment.length()),
                self.bar(segment),
            ]
        });
        let remainder = (!rest.is_empty()).then(|| {
            let time = elapsed(rest.iter().map(|segment| segment.length()).sum());
            [
                count(rest.len(), "shorter step"),
                String::new(),
                time,
                String::new(),
            ]
        });
        section(
            "Critical path",
            ["STEP", "WHERE", "TIME", ""],
            rows.chain(remainder),
        )
    }

    fn bar(&self, segment: &Segment) -> String {
        let (start, end) = (self.job.start(), self.job.end());
        let column = |at: u64| {
            let share = (at - start) as f64 / (end - start) as f64;
            (share * CHART_WIDTH as f64).round() as u64
        };
        let from = column(segment.start).min(CHART_WIDTH - 1);
        let covered = from..column(segment.end).max(from + 1);
        let mark = |column| if covered.contains(&column) { '#' } else { '.' };
        (0..CHART_WIDTH).map(mark).collect()
    }

    pub(super) fn job_states(&self) -> String {
        let row = |&phase: &Phase| {
            let time = self.job.track.time_in(phase)?;
            Some([phase.name().to_owned(), elapsed(time)])
        };
        let rows = Phase::ALL.iter().filter_map(row);
        section("Time in each state: the job", ["STATE", "TIME"], rows)
    }

    pub(super) fn rank_states(&self) -> String {
        let row = |&phase: &Phase| {
            let ranks = self.job.ranks.iter();
            let timed = ranks.filter_map(|(&rank, it)| Some((it.track.time_in(phase)?, rank)));
            let (most, slowest) = timed.clone().max()?;
            let times: Vec<_> = timed.map(|(time, _)| time).collect();
            Some([
                phase.name().to_owned(),
                elapsed(*times.iter().min()?),
                elapsed(median(times)?),
                elapsed(most),
                self.name(Actor::Rank(slowest)),
            ])
        };
        let header = ["STATE", "LEAST", "MEDIAN", "MOST", "MOST IN"];
        let rows = Phase::ALL.iter().filter_map(row);
        section("Time in each state: its ranks", header, rows)
    }

    pub(super) fn slowest_nodes(&self) -> String {
        let started = self.timeline.nodes.values().filter_map(|node| {
            let last = node.start_up().map(|slice| slice.end).max()?;
            Some((between(node.track.start()?, last), node))
        });
        let rows = slowest(started).map(|(ready, node)| {
            let time = |phase| time_in(&node.track, phase);
            [
                node.host.clone(),
                elapsed(ready),
                time(Phase::NameLookup),
                time(Phase::Login),
                time(Phase::Connect),
                time(Phase::Tunnel),
                time(Phase::Topology),
                failure(&node.track),
            ]
        });
        let header = [
            "HOST",
            "TOTAL",
            "NAME LOOKUP",
            "SSH OR SRUN",
            "CONNECT",
            "TUNNEL",
            "TOPOLOGY",
            "",
        ];
        section("Slowest nodes", header, rows)
    }

    pub(super) fn slowest_ranks(&self) -> String {
        let start = self.job.start();
        let ranks = self
            .job
            .ranks
            .iter()
            .filter(|(_, it)| !it.track.slices.is_empty());
        let ready = ranks.map(|rank| (between(start, rank.1.track.ready()), rank));
        let rows = slowest(ready).map(|(ready, (&rank, process))| {
            let time = |phase| time_in(&process.track, phase);
            [
                self.name(Actor::Rank(rank)),
                elapsed(ready),
                time(Phase::Spawn),
                time(Phase::BeforeInit),
                time(Phase::Init),
                failure(&process.track),
            ]
        });
        let header = ["RANK", "READY AFTER", "SPAWN", "BEFORE INIT", "INIT", ""];
        section("Slowest ranks", header, rows)
    }

    pub(super) fn other_jobs(&self) -> String {
        let others = self.timeline.jobs.iter().filter(|(id, _)| **id != self.id);
        let rows = others.map(|(id, job)| [id.to_string(), outline(job)]);
        section("Other jobs, which --job explains", ["JOB", ""], rows)
    }
}

/// As in `8 ranks on 2 nodes, 1.20 s`.
fn outline(job: &JobTracks) -> String {
    let nodes: BTreeSet<_> = job.ranks.values().map(|process| process.node).collect();
    let place = match job.shows_all_ranks() {
        true => format!(" on {}", count(nodes.len(), "node")),
        false => String::new(),
    };
    let ending = match (job.track.failure, job.stopped()) {
        (Some((_, failure)), _) => format!("; it {}", failure.name()),
        (None, Some(_)) => "; the log ends before the job does".to_owned(),
        (None, None) => String::new(),
    };
    format!(
        "{}{place}, {}{ending}",
        count(job.ranks.len(), "rank"),
        elapsed(between(job.start(), job.end()))
    )
}

fn slowest<T>(timed: impl Iterator<Item = (Duration, T)>) -> impl Iterator<Item = (Duration, T)> {
    let mut timed: Vec<_> = timed.collect();
    timed.sort_by_key(|(time, _)| Reverse(*time));
    timed.into_iter().take(SLOWEST)
}

fn time_in(track: &Track, phase: Phase) -> String {
    cell(track.time_in(phase).map(elapsed))
}

fn failure(track: &Track) -> String {
    cell(track.failure.map(|(_, failure)| failure.name()))
}

fn section<const N: usize>(
    title: &str,
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let mut rows = rows.peekable();
    if rows.peek().is_none() {
        return String::new();
    }
    let table = table::render(header, rows);
    let indented = table.lines().map(|line| format!("  {line}\n"));
    format!("{title}\n{}", indented.collect::<String>())
}
