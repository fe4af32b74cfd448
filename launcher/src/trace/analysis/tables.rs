//! The sections of the report. Each is empty if it has nothing to show.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use super::{Actor, Analysis, Segment, median};
use crate::trace::text::{counted, elapsed, table};
use crate::trace::timeline::{Job, Phase, Track, between};

const CHART_WIDTH: u64 = 40;
const CHART_ROWS: usize = 16;
const SLOWEST: usize = 5;

impl Analysis<'_> {
    pub fn title(&self) -> String {
        format!(
            "Job {} of {}: {}",
            self.id,
            self.timeline.run,
            outline(self.job)
        )
    }

    pub(super) fn path_chart(&self) -> String {
        let total = between(self.job.start(), self.job.end());
        let mut shown: Vec<&Segment> = self.path.iter().collect();
        shown.sort_by_key(|segment| Reverse(segment.length()));
        let notable = shown.partition_point(|it| it.length().saturating_mul(200) >= total);
        let rest = shown.split_off(notable.min(CHART_ROWS));
        shown.sort_by_key(|segment| segment.start);
        let row = |segment: &Segment| {
            vec![
                segment.phase.name().to_owned(),
                self.name(segment.actor),
                elapsed(segment.length()),
                self.bar(segment),
            ]
        };
        let mut rows: Vec<_> = shown.into_iter().map(row).collect();
        if !rest.is_empty() {
            let time = elapsed(rest.iter().map(|segment| segment.length()).sum());
            rows.push(vec![
                counted(rest.len(), "shorter step"),
                String::new(),
                time,
            ]);
        }
        section("Critical path", &["STEP", "WHERE", ">TIME", ""], rows)
    }

    fn bar(&self, segment: &Segment) -> String {
        let (start, end) = (self.job.start(), self.job.end());
        let column = |at: u64| {
            let share = (at - start) as f64 / (end - start) as f64;
            (share * CHART_WIDTH as f64).round() as u64
        };
        let from = column(segment.start).min(CHART_WIDTH - 1);
        let covered = from..column(segment.end).max(from + 1);
        let cell = |column| if covered.contains(&column) { '#' } else { '.' };
        (0..CHART_WIDTH).map(cell).collect()
    }

    pub(super) fn job_states(&self) -> String {
        let row = |&phase: &Phase| {
            let time = self.job.track.time_in(phase)?;
            Some(vec![phase.name().to_owned(), elapsed(time)])
        };
        let rows = Phase::ALL.iter().filter_map(row).collect();
        section("Time in each state: the job", &["STATE", ">TIME"], rows)
    }

    pub(super) fn rank_states(&self) -> String {
        let row = |&phase: &Phase| {
            let ranks = self.job.ranks.iter();
            let times = ranks.filter_map(|(&rank, it)| Some((it.track.time_in(phase)?, rank)));
            let (&(most, slowest), times) = (&times.clone().max()?, times.map(|(time, _)| time));
            Some(vec![
                phase.name().to_owned(),
                elapsed(times.clone().min()?),
                elapsed(median(times.collect())?),
                elapsed(most),
                self.name(Actor::Rank(slowest)),
            ])
        };
        let header = ["STATE", ">LEAST", ">MEDIAN", ">MOST", "MOST IN"];
        let rows = Phase::ALL.iter().filter_map(row).collect();
        section("Time in each state: its ranks", &header, rows)
    }

    pub(super) fn slowest_nodes(&self) -> String {
        let nodes = self.timeline.nodes.values();
        let started = nodes.filter_map(|node| {
            let last = node.track.slices.iter().map(|slice| slice.end).max()?;
            let time = between(node.track.start()?, last);
            Some((time, node.host.as_str(), &node.track))
        });
        ranking(
            "Slowest nodes",
            "HOST",
            started,
            Phase::Report,
            str::to_owned,
        )
    }

    pub(super) fn slowest_ranks(&self) -> String {
        let ranks = self.job.ranks.iter();
        let ready = ranks.map(|(&rank, process)| {
            let time = between(self.job.start(), process.track.ready());
            (time, Actor::Rank(rank), &process.track)
        });
        ranking("Slowest ranks", "RANK", ready, Phase::Init, |it| {
            self.name(it)
        })
    }

    pub(super) fn other_jobs(&self) -> String {
        let others = self.timeline.jobs.iter().filter(|(id, _)| **id != self.id);
        let rows = others.map(|(id, job)| vec![id.to_string(), outline(job)]);
        section(
            "Other jobs, which --job explains",
            &["JOB", ""],
            rows.collect(),
        )
    }
}

/// As in `8 ranks on 2 nodes, 1.20 s`.
fn outline(job: &Job) -> String {
    let nodes: BTreeSet<_> = job.ranks.values().map(|process| process.node).collect();
    let ending = match (job.track.mishap, job.stopped()) {
        (Some((_, mishap)), _) => format!("; it {}", mishap.name()),
        (None, Some(_)) => "; the log ends before the job does".to_owned(),
        (None, None) => String::new(),
    };
    format!(
        "{} on {}, {}{ending}",
        counted(job.ranks.len(), "rank"),
        counted(nodes.len(), "node"),
        elapsed(between(job.start(), job.end()))
    )
}

/// The tracks that were ready last, with their time in each phase up to `last_phase`.
fn ranking<'a, T>(
    title: &str,
    subject: &str,
    tracks: impl Iterator<Item = (Duration, T, &'a Track)>,
    last_phase: Phase,
    name: impl Fn(T) -> String,
) -> String {
    let mut tracks: Vec<_> = tracks.collect();
    tracks.sort_by_key(|(ready, ..)| Reverse(*ready));
    tracks.truncate(SLOWEST);
    let occurs = |phase: &Phase| tracks.iter().any(|it| it.2.time_in(*phase).is_some());
    let phases = Phase::ALL.iter().copied().filter(|it| *it <= last_phase);
    let phases: Vec<_> = phases.filter(occurs).collect();

    let titles = phases
        .iter()
        .map(|it| format!(">{}", it.name().to_uppercase()));
    let titles: Vec<_> = titles.collect();
    let mut header = vec![subject, ">READY AFTER"];
    header.extend(titles.iter().map(String::as_str));
    header.push("");
    let row = |(ready, subject, track): (Duration, T, &Track)| {
        let mut row = vec![name(subject), elapsed(ready)];
        let times = phases.iter().map(|&phase| track.time_in(phase));
        row.extend(times.map(|time| time.map_or_else(|| "-".to_owned(), elapsed)));
        row.extend(track.mishap.map(|(_, mishap)| mishap.name().to_owned()));
        row
    };
    section(title, &header, tracks.into_iter().map(row).collect())
}

fn section(title: &str, header: &[&str], rows: Vec<Vec<String>>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let table = table(header, &rows);
    let indented = table.lines().map(|line| format!("  {line}\n"));
    format!("{title}\n{}", indented.collect::<String>())
}
