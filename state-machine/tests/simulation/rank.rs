//! What simulated ranks do. A program's arguments are its script, one step a word.
//!
//! A step is `NAME=VALUE`, and with `RANK:` before it only that rank takes it.

use std::collections::VecDeque;
use std::ffi::OsString;

use rankrun_state_machine::{ProcId, Rank};

#[derive(Clone, Debug)]
pub enum Step {
    Init,
    Barrier,
    Finalize,
    /// Publishes a name, and looks it up.
    Publish,
    Lookup,
    /// The child's size, and its script with `+` between the steps.
    Spawn(u32, String),
    Print(usize),
    ReadInput,
    Sleep(u64),
    Forever,
    IgnoreTerm,
    /// Leaves a background child that holds the streams.
    Fork,
    Abort(u8),
    Crash,
    Exit(u8),
}

pub fn script(argv: &[OsString], Rank(rank): Rank) -> VecDeque<Step> {
    let words = argv[1..].iter().map(|word| word.to_str().unwrap());
    let own = words.filter_map(|word| match word.split_once(':') {
        Some((only, step)) if !only.contains('=') => (only == rank.to_string()).then_some(step),
        _ => Some(word),
    });
    own.flat_map(parse).chain([Step::Exit(0)]).collect()
}

fn parse(word: &str) -> Vec<Step> {
    let (name, value) = word.split_once('=').unwrap_or((word, ""));
    vec![match name {
        "init" => Step::Init,
        "barrier" => Step::Barrier,
        "finalize" => Step::Finalize,
        "names" => return vec![Step::Publish, Step::Lookup],
        "spawn" => {
            let (size, script) = value.split_once('+').unwrap();
            Step::Spawn(size.parse().unwrap(), script.into())
        }
        "print" => Step::Print(value.parse().unwrap()),
        "read" => Step::ReadInput,
        "sleep" => Step::Sleep(value.parse().unwrap()),
        "forever" => Step::Forever,
        "deaf" => Step::IgnoreTerm,
        "fork" => Step::Fork,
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

/// The PMI-1 request of a step, and words that its reply must have.
pub fn exchange(step: &Step, proc: ProcId, steps_left: usize) -> Option<(String, String)> {
    let service = |left| format!("{}-{}-{left}", proc.job, proc.rank);
    Some(match step {
        Step::Init => (
            "cmd=init pmi_version=1 pmi_subversion=1\n".into(),
            "cmd=response_to_init".into(),
        ),
        Step::Barrier => ("cmd=barrier_in\n".into(), "cmd=barrier_out".into()),
        Step::Finalize => ("cmd=finalize\n".into(), "cmd=finalize_ack".into()),
        Step::Publish => {
            let name = service(steps_left);
            (
                format!("cmd=publish_name service={name} port=port-{name}\n"),
                "cmd=publish_result rc=0".into(),
            )
        }
        Step::Lookup => {
            let name = service(steps_left + 1);
            (
                format!("cmd=lookup_name service={name}\n"),
                format!("cmd=lookup_result port=port-{name}"),
            )
        }
        Step::Spawn(size, script) => {
            // A child's own spawn is the last of its steps, and takes the rest of the text.
            let (own, nested) = script.find("spawn=").map_or((&script[..], None), |at| {
                let start = script[..at].rfind('+').map_or(0, |plus| plus + 1);
                (&script[..start], Some(&script[start..]))
            });
            let words: Vec<_> = own.split('+').filter(|word| !word.is_empty()).collect();
            let (last, words) = words.split_last().unwrap();
            let words: Vec<_> = words.iter().copied().chain(nested).chain([*last]).collect();
            let arguments: String = (1..)
                .zip(&words)
                .map(|(index, word)| format!("arg{index}={word}\n"))
                .collect();
            let request = format!(
                "mcmd=spawn\nnprocs={size}\nexecname={}\ntotspawns=1\nspawnssofar=1\nargcnt={}\n{arguments}preput_num=0\ninfo_num=0\nendcmd\n",
                program_spawned_by(proc),
                words.len(),
            );
            (request, "cmd=spawn_result".into())
        }
        _ => return None,
    })
}

/// Every stream has its own bytes, so one that is lost, repeated or misplaced shows.
pub fn stream(proc: ProcId, range: std::ops::Range<usize>) -> impl Iterator<Item = u8> {
    let salt = proc.job.0 as usize * 31 + proc.rank.0 as usize * 7;
    range.map(move |offset| (offset % 251 + offset / 251 + salt) as u8)
}
