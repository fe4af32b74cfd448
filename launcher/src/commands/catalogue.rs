//! The list of commands, from which dispatch, help, manual pages and completions are all made.

use clap::{Command, CommandFactory};

use super::{Error, Invocation, doctor, dvm, links, mpirun, status, trace};

/// The names that the binary answers to, besides its own.
pub const NAMES: [&str; 8] = [
    "mpirun", "mpiexec", "prterun", "orterun", "oshrun", "prte", "prun", "pterm",
];

pub(super) struct Subcommand {
    pub name: &'static str,
    pub run: fn(Invocation) -> Result<u8, Error>,
    definition: fn() -> Command,
}

pub(super) const SUBCOMMANDS: [Subcommand; 5] = [
    Subcommand {
        name: "doctor",
        run: doctor::run,
        definition: || doctor::grammar().definition(),
    },
    Subcommand {
        name: "dvm",
        run: dvm::run,
        definition: dvm::definition,
    },
    Subcommand {
        name: "links",
        run: links::run,
        definition: links::Arguments::command,
    },
    Subcommand {
        name: "status",
        run: status::run,
        definition: status::Arguments::command,
    },
    Subcommand {
        name: "trace",
        run: trace::run,
        definition: trace::Arguments::command,
    },
];

/// The options of the binary under this name.
pub fn definition(name: &'static str) -> Command {
    match name {
        "prte" => dvm::start_grammar(name).definition(),
        "prun" => dvm::run_grammar(name).definition(),
        "pterm" => dvm::stop_grammar(name).definition(),
        _ => mpirun::grammar(name).definition(),
    }
}

/// Those that only `rankrun` has.
pub fn subcommands() -> impl Iterator<Item = Command> {
    (SUBCOMMANDS.iter()).map(|subcommand| (subcommand.definition)().name(subcommand.name))
}

/// The last line of `rankrun --help`.
pub(super) fn subcommand_help() -> String {
    let names = SUBCOMMANDS.map(|subcommand| subcommand.name).join(", ");
    format!("Subcommands, each with its own --help: {names}")
}
