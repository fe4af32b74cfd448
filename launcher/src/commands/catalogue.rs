//! The list of commands, from which dispatch, help, manual pages and completions are all made.

use clap::{Command, CommandFactory};

use super::error::Error;
use super::invocation::Invocation;
pub use super::invocation::NAMES;
use super::{attach, doctor, dvm, links, mpirun, status, trace};
use crate::cli::Grammar;
use crate::cli::arguments::Mpirun;

pub(super) type Run = fn(Invocation) -> Result<u8, Error>;
type Definition = fn() -> Command;

pub(super) const SUBCOMMANDS: [(&str, Run, Definition); 6] = [
    ("attach", attach::run, attach::Arguments::command),
    ("doctor", doctor::run, || doctor::grammar().definition()),
    ("dvm", dvm::run, dvm::definition),
    ("links", links::run, links::Arguments::command),
    ("status", status::run, status::Arguments::command),
    ("trace", trace::run, trace::Arguments::command),
];

/// The options of the binary under this name.
pub fn definition(name: &'static str) -> Command {
    match name {
        "prte" => dvm::start::grammar(name).definition(),
        "prun" => dvm::submit::grammar(name).definition(),
        "pterm" => dvm::control::stop_grammar(name).definition(),
        _ => Grammar::<Mpirun>::with_programs(mpirun_command(name)).definition(),
    }
}

/// Those that only `rankrun` has.
pub fn subcommands() -> impl Iterator<Item = Command> {
    (SUBCOMMANDS.iter()).map(|(name, _, definition)| definition().name(name))
}

/// The help of `rankrun` ends with its subcommands.
pub(super) fn mpirun_command(name: &'static str) -> Command {
    let names = SUBCOMMANDS.map(|(name, ..)| name).join(", ");
    let footer = format!("Subcommands, each with its own --help: {names}");
    match name {
        "rankrun" => mpirun::command(name).after_help(footer),
        _ => mpirun::command(name),
    }
}
