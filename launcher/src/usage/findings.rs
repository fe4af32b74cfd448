//! What stands out in a job's usage, and what to try. docs/long-runs.md gives the thresholds.

use std::time::Duration;

use client::{Ending, MemoryLimit, MemoryScope};
use serde::Serialize;

use super::rank::{Overload, Samples};
use super::summary::{median, middle_two, percent, size, who};
use super::{JobUsage, Point, RankUsage};
use crate::report::words;

const MIB: f64 = (1 << 20) as f64;

#[derive(Debug, Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub text: String,
    pub advice: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    TooManyThreads,
    SharedCpus,
    WaitedForCpu,
    MemoryNearLimit,
    MemoryGrowing,
    OddNode,
}

type Sampled<'a> = (&'a RankUsage, &'a Samples);

/// At most one of each kind, with the figures of the worst rank or node.
pub fn of(job: &JobUsage) -> Vec<Finding> {
    let sampled = job.measured();
    let sampled = Vec::from_iter(sampled.filter_map(|it| Some((it, it.samples.as_ref()?))));
    // A rank's wait is put down to the nearest of three causes.
    let (threaded, rest): (Vec<Sampled>, Vec<_>) =
        (sampled.iter()).partition(|(_, it)| it.is_usual(&it.overload));
    let (sharing, disturbed): (Vec<_>, Vec<_>) =
        (rest.into_iter().filter(has_waited)).partition(|(_, it)| it.is_usual(&it.shared_overload));
    let findings = [
        memory_near_limit(&sampled),
        memory_growing(&sampled),
        too_many_threads(&threaded),
        shared_cpus(&sharing),
        waited_for_cpu(&disturbed),
        odd_node(job),
    ];
    findings.into_iter().flatten().collect()
}

fn names(ranks: &[Sampled]) -> String {
    who(ranks.iter().map(|(rank, _)| *rank))
}

fn has_waited((rank, samples): &Sampled) -> bool {
    samples.wait_share() >= 0.1
        && samples.run_queue_wait >= (rank.wall_time / 10).max(Duration::from_secs(1))
}

/// As in `8 busy threads on 1 cpu`.
fn worst_overload(ranks: &[Sampled], of: fn(&Samples) -> &Overload) -> Option<String> {
    let samples = ranks.iter().map(|(_, samples)| *samples);
    let worst = samples.max_by_key(|it| of(it).most_busy)?;
    let cpus = words::count(worst.cpus.len(), "cpu");
    Some(format!("{} busy threads on {cpus}", of(worst).most_busy))
}

fn waited(ranks: &[Sampled]) -> Option<String> {
    let shares = ranks.iter().map(|(_, samples)| samples.wait_share());
    let (who, most) = (names(ranks), percent(shares.reduce(f64::max)?));
    Some(format!("{who} waited for a cpu up to {most} of the time"))
}

fn too_many_threads(ranks: &[Sampled]) -> Option<Finding> {
    let overload = worst_overload(ranks, |it| &it.overload)?;
    Some(Finding {
        kind: Kind::TooManyThreads,
        text: format!(
            "threads outnumber cpus: {} had up to {overload}",
            names(ranks)
        ),
        advice: "more cpus for each rank (--map-by slot:PE=N), or fewer threads (OMP_NUM_THREADS)",
    })
}

fn shared_cpus(ranks: &[Sampled]) -> Option<Finding> {
    let overload = worst_overload(ranks, |it| &it.shared_overload)?;
    Some(Finding {
        kind: Kind::SharedCpus,
        text: format!("{}: ranks together had {overload}", waited(ranks)?),
        advice: "fewer ranks or threads on a node; --report-bindings shows which ranks share cpus",
    })
}

fn waited_for_cpu(ranks: &[Sampled]) -> Option<Finding> {
    Some(Finding {
        kind: Kind::WaitedForCpu,
        text: waited(ranks)?,
        advice: "look there for other processes (top), a CPU quota, or bindings that overlap",
    })
}

fn memory_near_limit(ranks: &[Sampled]) -> Option<Finding> {
    let nodes = words::grouped(ranks.iter().copied(), |&(rank, _)| &rank.host);
    let full = Vec::from_iter(nodes.iter().filter_map(|node| nearly_full(node)));
    let (largest, limit) = full.iter().min_by_key(|(_, limit)| limit.room())?;
    let (whose, advice) = match limit.scope {
        MemoryScope::Node => ("node's", "fewer ranks on a node (-N), and more nodes"),
        MemoryScope::Cgroup => (
            "cgroup's",
            "ask the scheduler for more memory, or put fewer ranks on a node (-N)",
        ),
    };
    let text = format!(
        "memory was near the limit on {}: {} of the {whose} {}, with {} in {}",
        words::hosts(full.iter().map(|(rank, _)| rank.host.as_str())),
        percent(limit.used_bytes as f64 / limit.bytes.max(1) as f64),
        words::size(limit.bytes),
        words::size(largest.peak_bytes),
        who([*largest]),
    );
    Some(Finding {
        kind: Kind::MemoryNearLimit,
        text,
        advice,
    })
}

/// The largest of a node's ranks, and their limit, unless it is others who have filled the node.
fn nearly_full<'a>(node: &[Sampled<'a>]) -> Option<(&'a RankUsage, MemoryLimit)> {
    let limits = node.iter().filter_map(|(_, samples)| samples.memory_limit);
    let mut limit = limits.min_by_key(MemoryLimit::room)?;
    let ranks = node.iter().map(|(rank, _)| *rank);
    let largest = ranks.clone().max_by_key(|rank| rank.peak_bytes)?;
    let held: u64 = ranks.clone().map(|rank| rank.peak_bytes).sum();
    // The peak may have come between two samples.
    limit.used_bytes = match ranks.clone().any(ran_out_of_memory) {
        true => limit.bytes,
        false => limit.used_bytes.max(largest.peak_bytes).min(limit.bytes),
    };
    (limit.room() <= limit.bytes / 10 && held >= limit.bytes / 10).then_some((largest, limit))
}

fn ran_out_of_memory(rank: &RankUsage) -> bool {
    matches!(rank.ending, Some(Ending::Signaled { out_of_memory, .. }) if out_of_memory)
}

fn memory_growing<'a>(ranks: &[Sampled<'a>]) -> Option<Finding> {
    let growing = |&(rank, samples): &Sampled<'a>| {
        let rate = steady_growth(rank.sampled_points())?;
        Some((rank, samples.memory_limit, rate))
    };
    let growing = Vec::from_iter(ranks.iter().filter_map(growing));
    let fastest = growing.iter().map(|(.., rate)| *rate).reduce(f64::max)?;
    let mut text = format!(
        "memory grew steadily in {}, by up to {} a minute",
        who(growing.iter().map(|(rank, ..)| *rank)),
        size(fastest * 60.0),
    );
    let nodes = words::grouped(growing, |&(rank, ..)| &rank.host);
    let time_left = nodes.iter().filter_map(|node| {
        let (rank, limit, _) = node[0];
        let rate: f64 = node.iter().map(|(.., rate)| rate).sum();
        let seconds = limit?.room() as f64 / rate;
        Some((Duration::try_from_secs_f64(seconds).ok()?, &rank.host))
    });
    if let Some((time, host)) = time_left.min() {
        text += &format!("; {host} has room for {} more", words::duration(time));
    }
    Some(Finding {
        kind: Kind::MemoryGrowing,
        text,
        advice: "look for a leak, such as MPI requests, datatypes or communicators that are never freed",
    })
}

/// Bytes a second, if memory has risen in every part of the time after the first quarter.
fn steady_growth(points: &[Point]) -> Option<f64> {
    const PARTS: u32 = 5;
    let (first, last) = (points.first()?, points.last()?);
    let span = Some(last.age - first.age).filter(|span| span.as_secs() >= 5)?;
    let part = span * 3 / 4 / PARTS;
    let before = |parts: u32| {
        let is_early = move |it: &&Point| it.age + part * parts <= last.age;
        points.iter().filter(is_early)
    };
    // The most so far, so that memory which is freed and taken again does not count.
    let most_before = |parts| Some(before(parts).map(|it| it.resident_bytes).max()? as f64);
    let levels: Vec<_> = (0..=PARTS).rev().map(most_before).collect::<Option<_>>()?;
    let growth = levels.last()? - levels[0];
    let least_step = growth / f64::from(PARTS) / 4.0;
    let is_steady = levels.windows(2).all(|it| it[1] - it[0] >= least_step);
    let since = before(PARTS).next_back()?.age;
    (is_steady && growth >= (levels[0] / 10.0).max(16.0 * MIB))
        .then(|| growth / (last.age - since).as_secs_f64())
}

/// Something in which nodes may differ.
struct Measure {
    name: &'static str,
    of: fn(&RankUsage) -> f64,
    show: fn(f64) -> String,
    /// A smaller difference does not matter, however large a part it is.
    least: f64,
}

const MEASURES: [Measure; 3] = [
    Measure {
        name: "CPU use",
        of: RankUsage::cpu_use,
        show: percent,
        least: 0.2,
    },
    Measure {
        name: "peak memory",
        of: |rank| rank.peak_bytes as f64,
        show: size,
        least: 64.0 * MIB,
    },
    Measure {
        name: "wall time",
        of: |rank| rank.wall_time.as_secs_f64(),
        show: |seconds| words::duration(Duration::from_secs_f64(seconds)),
        least: 2.0,
    },
];

fn odd_node(job: &JobUsage) -> Option<Finding> {
    let nodes = words::grouped(job.measured(), |&rank| &rank.host);
    if nodes.len() < 3 || job.wall_time().as_secs() < 2 {
        return None;
    }
    let difference = |measure: &Measure| {
        let of_node = |node: &Vec<&RankUsage>| middle_two(node.iter().map(|it| (measure.of)(it)));
        let middles = Vec::from_iter(nodes.iter().map(of_node));
        let usual = median(middles.iter().map(|(lower, upper)| lower.midpoint(*upper)));
        // It takes more than half of a node's ranks to make it odd.
        let values = middles
            .iter()
            .map(|&(lower, upper)| usual.clamp(lower, upper));
        let distance = |value: f64| (value - usual).abs();
        let is_odd = |value: f64| distance(value) >= measure.least.max(value.max(usual) / 4.0);
        let odd = Vec::from_iter(nodes.iter().zip(values).filter(|(_, it)| is_odd(*it)));
        let worst = odd.iter().map(|(_, value)| *value);
        let worst = worst.max_by(|a, b| distance(*a).total_cmp(&distance(*b)))?;
        let hosts = words::hosts(odd.iter().map(|(node, _)| node[0].host.as_str()));
        let (name, worst, usual) = (measure.name, (measure.show)(worst), (measure.show)(usual));
        (odd.len() <= nodes.len().div_ceil(10)).then(|| {
            format!(
                "unlike the other nodes: {name} is {worst} a rank on {hosts}, and {usual} elsewhere"
            )
        })
    };
    Some(Finding {
        kind: Kind::OddNode,
        text: MEASURES.iter().find_map(difference)?,
        advice: "check that the work is spread evenly; if it is, suspect the node",
    })
}
