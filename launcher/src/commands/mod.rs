//! One module for each command, and the choice among them by the binary's name and first word.
//!
//! Imports run one way: this file, `catalogue`, the commands, `invocation`, `steps`, `error`.

mod attach;
pub mod catalogue;
mod debugger;
mod doctor;
mod dry_run;
mod dvm;
mod error;
mod invocation;
mod links;
pub mod mpirun;
mod parallel;
mod reported;
mod singleton;
mod status;
mod steps;
mod trace;

use std::ffi::OsString;

use crate::report::Report;
use catalogue::SUBCOMMANDS;
use error::Error;
use invocation::Invocation;

/// `arguments` begin with the binary's name.
pub fn run(mut arguments: impl Iterator<Item = OsString>) -> u8 {
    let binary = arguments.next().unwrap_or_default();
    let mut words: Vec<_> = arguments.collect();
    if words
        .first()
        .is_some_and(|word| word == daemon::DAEMON_FLAG)
    {
        return daemon::run_daemon(words.split_off(1));
    }
    let status = Invocation::new(&binary, words).and_then(dispatch);
    status.unwrap_or_else(|error| {
        Report::error(error.to_string()).print();
        1
    })
}

fn dispatch(mut call: Invocation) -> Result<u8, Error> {
    if call.name == "rankrun" && call.words.first().is_some_and(|word| word == "help") {
        // `help dvm start` is `dvm start --help`, and `help all` is `--help all`.
        call.words.remove(0);
        let has_subcommand = SUBCOMMANDS
            .iter()
            .any(|(name, ..)| call.words.first().is_some_and(|word| word == name));
        let at = if has_subcommand { call.words.len() } else { 0 };
        call.words.insert(at, "--help".into());
    }
    let first = call.words.first().filter(|_| call.name == "rankrun");
    let named = first.and_then(|word| SUBCOMMANDS.iter().find(|(name, ..)| word == name));
    if let Some((_, run, _)) = named {
        call.words.remove(0);
        return run(call);
    }
    if (call.words.first()).is_some_and(|word| word == singleton::MPICH_FLAG) {
        return singleton::of_mpich(&call);
    }
    match call.name {
        "prte" => dvm::start::run(call, false),
        "prun" => dvm::submit::run(call),
        "pterm" => dvm::control::stop(call),
        name => mpirun::run(call, catalogue::mpirun_command(name)),
    }
}
