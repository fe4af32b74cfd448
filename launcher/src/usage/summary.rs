//! A job's usage in a few lines.

use client::JobId;

use super::{JobUsage, RankUsage, findings};
use crate::report::{Report, table, words};

/// The figures, and then each finding.
pub fn reports(id: JobId, job: &JobUsage) -> Vec<Report> {
    let ranks = job.measured();
    let headline = format!(
        "job {id} ran for {} with {} on {}, and used {} of CPU time",
        words::duration(job.wall_time()),
        words::count(job.ranks.len(), "rank"),
        words::count(
            words::grouped(job.ranks.values(), |&it| &it.host).len(),
            "node"
        ),
        words::duration(job.cpu_time()),
    );
    let cpu_use = ranks.clone().map(|it| (it.cpu_use(), it)).collect();
    let peaks = ranks.map(|it| (it.peak_bytes as f64, it)).collect();
    let name = |rank: &&RankUsage| who([*rank]);
    let mut figures = Report::note(headline).detail(spreads([
        spread("CPU use", cpu_use, percent, name),
        spread("peak memory", peaks, size, name),
    ]));
    let unended = Vec::from_iter(job.ranks.values().filter(|it| it.ending.is_none()));
    if !unended.is_empty() {
        figures = figures.detail(format!(
            "counted only up to the last sample: {}",
            who(unended)
        ));
    }
    let findings = findings::of(job).into_iter();
    let findings = findings.map(|it| Report::note(it.text).advice(it.advice));
    [figures].into_iter().chain(findings).collect()
}

/// A table of the rows that `spread` makes.
pub fn spreads(rows: impl IntoIterator<Item = Option<[String; 4]>>) -> String {
    table::render(["", "LEAST", "MEDIAN", "MOST"], rows.into_iter().flatten())
}

/// The least, the median and the most, and whose the two extremes are.
pub fn spread<Owner>(
    title: &str,
    mut values: Vec<(f64, Owner)>,
    show: fn(f64) -> String,
    name: impl Fn(&Owner) -> String,
) -> Option<[String; 4]> {
    values.sort_by(|a, b| a.0.total_cmp(&b.0));
    let named = |(value, owner): &(f64, Owner)| format!("{} ({})", show(*value), name(owner));
    let (least, most) = (named(values.first()?), named(values.last()?));
    let middle = show(median(values.iter().map(|(value, _)| *value)));
    Some([title.to_owned(), least, middle, most])
}

/// Of at least one value.
pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let (lower, upper) = middle_two(values);
    lower.midpoint(upper)
}

/// Of an odd number of values, they are the same.
pub fn middle_two(values: impl Iterator<Item = f64>) -> (f64, f64) {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2], values[values.len() / 2])
}

pub fn percent(part: f64) -> String {
    format!("{:.0}%", part * 100.0)
}

pub fn size(bytes: f64) -> String {
    words::size(bytes as u64)
}

/// As in `ranks 0-3 on node1, node2`.
pub fn who<'a>(ranks: impl IntoIterator<Item = &'a RankUsage>) -> String {
    let (ranks, hosts): (Vec<_>, Vec<_>) =
        (ranks.into_iter().map(|it| (it.rank, it.host.as_str()))).unzip();
    format!("{} on {}", words::ranks(ranks), words::hosts(hosts))
}
