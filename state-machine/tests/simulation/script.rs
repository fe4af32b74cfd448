//! What simulated ranks do. A program's arguments are its script, one step a word.
//!
//! A step is `NAME=VALUE`, and with `RANK:` before it only that rank takes it.

use std::collections::VecDeque;
use std::ffi::OsString;

use rankrun_state_machine::{ProcId, Rank, Signal};

#[derive(Clone, Debug)]
pub enum Step {
    /// PMIx only: it opens a socket of its own. Without this step a rank speaks PMI-1.
    Connect,
    Init,
    Fence {
        collect: bool,
    },
    Finalize,
    /// PMI-1 only.
    Publish,
    Lookup,
    /// PMIx only: commits the next version of its data.
    Put(Exchange),
    /// Gets that rank's data, which must have the same version.
    Get(Exchange, Rank),
    /// The child's size, and its script with `+` between the steps.
    Spawn(u32, String),
    Print(usize),
    ReadInput,
    Sleep(u64),
    Forever,
    /// Survives the signal, and counts it.
    Trap(Signal),
    /// Has the scheduler send the signal.
    Raise(Signal),
    /// Waits for the trapped signal.
    Pause,
    /// Leaves a child that holds the streams.
    Fork,
    /// Leaves a process that holds nothing, as `nohup` does.
    Background,
    Abort(u8),
    Crash,
    Exit(u8),
}

/// The ways in which one rank's data reaches another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exchange {
    /// Open MPI's: in the first commit, got on demand, and sent for a whole node at once.
    Address,
    /// Got on demand, perhaps before it is put.
    NewKey,
    /// It replaces an older value, and a fence that collects data follows.
    Collected,
    /// The same, with a fence that does not.
    Fenced,
    /// 500 random characters, put once and collected.
    Card,
    /// The same, got on demand.
    FetchedCard,
}

impl Exchange {
    pub fn key(self, version: u32) -> String {
        match self {
            Self::Address => "btl.tcp.5.0".into(),
            Self::Card | Self::FetchedCard => "card".into(),
            Self::NewKey => format!("key{version}"),
            Self::Collected | Self::Fenced => "key".into(),
        }
    }
}

pub fn script(argv: &[OsString], Rank(rank): Rank) -> VecDeque<Step> {
    let words = argv[1..].iter().map(|word| word.to_str().unwrap());
    let own = words.filter_map(|word| match word.split_once(':') {
        Some((only, step)) if !only.contains('=') => (only == rank.to_string()).then_some(step),
        _ => Some(word),
    });
    let steps = own.flat_map(|word| parse(word, rank));
    steps.chain([Step::Exit(0)]).collect()
}

fn parse(word: &str, rank: u32) -> Vec<Step> {
    let (name, value) = word.split_once('=').unwrap_or((word, ""));
    // The value is `DISTANCE/SIZE`.
    let exchange = |kind| {
        let (distance, size) = value.split_once('/').unwrap();
        let peer = (rank + distance.parse::<u32>().unwrap()) % size.parse::<u32>().unwrap();
        let (put, get) = (Step::Put(kind), Step::Get(kind, Rank(peer)));
        let fence = |collect| Step::Fence { collect };
        match kind {
            Exchange::Address | Exchange::NewKey => vec![put, get],
            // The second fence keeps the next value back until all have read this one.
            _ => vec![put, fence(kind == Exchange::Collected), get, fence(false)],
        }
    };
    vec![match name {
        "init" if value == "pmix" => return vec![Step::Connect, Step::Init],
        "init" => Step::Init,
        "connect" => Step::Connect,
        "card" => Step::Put(Exchange::Card),
        "get-card" => Step::Get(Exchange::Card, Rank(value.parse().unwrap())),
        "fetch-card" => Step::Get(Exchange::FetchedCard, Rank(value.parse().unwrap())),
        "collect" => Step::Fence { collect: true },
        "barrier" => Step::Fence { collect: false },
        "finalize" => Step::Finalize,
        "names" => return vec![Step::Publish, Step::Lookup],
        "address" => return exchange(Exchange::Address),
        "new-key" => return exchange(Exchange::NewKey),
        "collected" => return exchange(Exchange::Collected),
        "fenced" => return exchange(Exchange::Fenced),
        "spawn" => {
            let (size, script) = value.split_once('+').unwrap();
            Step::Spawn(size.parse().unwrap(), script.into())
        }
        "print" => Step::Print(value.parse().unwrap()),
        "read" => Step::ReadInput,
        "sleep" => Step::Sleep(value.parse().unwrap()),
        "forever" => Step::Forever,
        "trap" => Step::Trap(Signal(value.parse().unwrap())),
        "raise" => Step::Raise(Signal(value.parse().unwrap())),
        "pause" => Step::Pause,
        "fork" => Step::Fork,
        "background" => Step::Background,
        "abort" => Step::Abort(value.parse().unwrap()),
        "crash" => Step::Crash,
        "exit" => Step::Exit(value.parse().unwrap()),
        _ => panic!("no step {word}"),
    }]
}

/// A child's program is named for the rank that asked for it, so its true parent is known.
pub fn program_spawned_by(proc: ProcId) -> String {
    format!("child-of-{}-{}", proc.job, proc.rank)
}

/// A child's own spawn takes the rest of the text, and runs before its last step.
pub fn child_arguments(script: &str) -> Vec<&str> {
    let (own, nested) = script.find("spawn=").map_or((script, None), |at| {
        let start = script[..at].rfind('+').map_or(0, |plus| plus + 1);
        (&script[..start], Some(&script[start..]))
    });
    let words: Vec<_> = own.split('+').filter(|word| !word.is_empty()).collect();
    let (last, words) = words.split_last().unwrap();
    words.iter().copied().chain(nested).chain([*last]).collect()
}

/// Every stream has its own bytes, so one that is lost, repeated or misplaced shows.
pub fn stream(proc: ProcId, range: std::ops::Range<usize>) -> impl Iterator<Item = u8> {
    let salt = proc.job.0 as usize * 31 + proc.rank.0 as usize * 7;
    range.map(move |offset| (offset % 251 + offset / 251 + salt) as u8)
}
