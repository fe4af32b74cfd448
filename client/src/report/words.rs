//! Ranks, hosts, times and signals as a person would write them.

use std::fmt::Display;
use std::time::Duration;

use crate::{Ending, JobId, Rank, Signal};

/// A list names this many items, and counts the rest.
const LISTED: usize = 12;

pub fn daemon_log(crate::DaemonLog { host, line }: &crate::DaemonLog) -> String {
    format!("[{host}] {}", printable(line))
}

/// Text from a rank or another host must not steer the terminal.
pub fn printable(line: &str) -> String {
    line.replace(|c: char| c.is_control() && c != '\t', " ")
}

/// As in `1 rank` and `2 ranks`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// As in `a, b, c and 20 more`.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let listed: Vec<_> = items
        .by_ref()
        .take(LISTED)
        .map(|it| it.to_string())
        .collect();
    match items.count() {
        0 => listed.join(", "),
        more => format!("{} and {more} more", listed.join(", ")),
    }
}

/// As in `rank 3` and `ranks 0-3,7`.
pub fn ranks(ranks: impl IntoIterator<Item = Rank>) -> String {
    let mut ranks: Vec<_> = ranks.into_iter().map(|rank| rank.0).collect();
    ranks.sort_unstable();
    ranks.dedup();
    let mut runs = ranks.chunk_by(|a, b| a + 1 == *b);
    let range = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let listed: Vec<_> = runs.by_ref().take(LISTED).map(range).collect();
    let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
    match runs.map(<[u32]>::len).sum() {
        0usize => format!("{noun} {}", listed.join(",")),
        more => format!("{noun} {} and {more} more", listed.join(",")),
    }
}

/// Nothing for the user's own job, and ` of job 2` for one that it spawned.
pub fn of_job(job: JobId, own: Option<JobId>) -> String {
    match own == Some(job) {
        true => String::new(),
        false => format!(" of job {job}"),
    }
}

pub fn duration(span: Duration) -> String {
    match span.as_secs() {
        0..10 => format!("{} s", (span.as_secs_f64() * 100.0).round() / 100.0),
        seconds @ 10..120 => format!("{seconds} s"),
        seconds @ 120..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
    }
}

/// Finer than `duration`, to tell the steps of a start-up apart.
pub fn elapsed(span: Duration) -> String {
    let milliseconds = span.as_secs_f64() * 1e3;
    match milliseconds {
        ..9.95 => format!("{milliseconds:.1} ms"),
        ..999.5 => format!("{milliseconds:.0} ms"),
        _ => format!("{:.2} s", span.as_secs_f64()),
    }
}

pub fn size(bytes: u64) -> String {
    match bytes as f64 / f64::from(1 << 20) {
        mebibytes @ ..1024.0 => format!("{mebibytes:.1} MiB"),
        mebibytes => format!("{:.1} GiB", mebibytes / 1024.0),
    }
}

/// As in `signal 11 (SIGSEGV)`.
pub fn signal(Signal(number): Signal) -> String {
    match nix::sys::signal::Signal::try_from(number) {
        Ok(name) => format!("signal {number} ({name})"),
        Err(_) => format!("signal {number}"),
    }
}

/// As in `exited with status 3`, after a subject of either number.
pub fn ending(ending: Ending) -> String {
    match ending {
        Ending::Exited(status) => format!("exited with status {status}"),
        Ending::Signaled {
            signal: killer,
            out_of_memory: true,
            ..
        } => format!("ran out of memory and died of {}", signal(killer)),
        Ending::Signaled {
            signal: killer,
            core_dumped,
            ..
        } => {
            let core = if core_dumped { ", core dumped" } else { "" };
            format!("died of {}{core}", signal(killer))
        }
    }
}

/// Groups `items` by key, in the order in which the keys first appear.
pub fn grouped<Key: Ord, Item>(
    items: impl IntoIterator<Item = Item>,
    key: impl Fn(&Item) -> Key,
) -> Vec<Vec<Item>> {
    let mut places = std::collections::BTreeMap::new();
    let mut groups: Vec<Vec<Item>> = Vec::new();
    for item in items {
        let place = *places.entry(key(&item)).or_insert(groups.len());
        if place == groups.len() {
            groups.push(Vec::new());
        }
        groups[place].push(item);
    }
    groups
}

/// The distinct hosts, as a list.
pub fn hosts<'a>(hosts: impl IntoIterator<Item = &'a str>) -> String {
    list(grouped(hosts, |host| *host).iter().map(|same| same[0]))
}
