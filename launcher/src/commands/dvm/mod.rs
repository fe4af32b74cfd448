//! The commands of a DVM, which is a head that stays: `rankrun dvm`, `prte`, `prun` and `pterm`.

mod array;
mod batch;
pub mod choice;
pub mod control;
mod detach;
mod detached;
mod hosts;
mod lifetime;
pub mod remote;
pub mod start;
pub mod submit;

use clap::Command;
use client::HostChange::{Drain, Remove, Resume};

pub(super) use self::choice::uri_file;
use super::error::Error;
use super::invocation::Invocation;
use super::steps::print;

/// All of `rankrun dvm`, for help, manual pages and completions.
pub fn definition() -> Command {
    Command::new("dvm")
        .bin_name("rankrun dvm")
        .about("Keep daemons running, and queue many jobs on them")
        .disable_help_subcommand(true)
        .subcommands([
            start::grammar("start").definition(),
            submit::grammar("rankrun dvm run").definition().name("run"),
            (detached::submit_grammar("rankrun dvm submit").definition()).name("submit"),
            detached::wait_definition(),
            detached::logs_definition(),
            batch::definition(),
            control::ps_definition(),
            control::kill_definition(),
            hosts::definition(Some(Drain)),
            hosts::definition(Some(Resume)),
            hosts::definition(None),
            hosts::definition(Some(Remove)),
            control::stop_grammar("stop").definition(),
        ])
}

pub(super) fn run(mut call: Invocation) -> Result<u8, Error> {
    let word = (!call.words.is_empty()).then(|| call.words.remove(0));
    let named = |name| Invocation { name, ..call };
    match word.as_ref().map(|word| word.to_string_lossy()).as_deref() {
        Some("start") => start::run(named("rankrun dvm start"), true),
        Some("run") => submit::run(named("rankrun dvm run")),
        Some("submit") => detached::submit(named("rankrun dvm submit")),
        Some("wait") => detached::wait(named("rankrun dvm wait")),
        Some("logs") => detached::logs(named("rankrun dvm logs")),
        Some("drain") => hosts::run(named("rankrun dvm drain"), Some(Drain)),
        Some("resume") => hosts::run(named("rankrun dvm resume"), Some(Resume)),
        Some("add") => hosts::run(named("rankrun dvm add"), None),
        Some("remove") => hosts::run(named("rankrun dvm remove"), Some(Remove)),
        Some("batch") => batch::run(named("rankrun dvm batch")),
        Some("ps") => control::ps(named("rankrun dvm ps")),
        Some("kill") => control::kill(named("rankrun dvm kill")),
        Some("stop") => control::stop(named("rankrun dvm stop")),
        Some("-h" | "--help" | "help") | None => {
            print(&definition().render_help().to_string())?;
            Ok(word.is_none().into())
        }
        Some(other) => {
            let expected = "start, run, submit, wait, logs, batch, ps, kill, drain, resume, add, remove or stop";
            Err(Error::Unrecognized("rankrun dvm", expected, other.into()))
        }
    }
}
