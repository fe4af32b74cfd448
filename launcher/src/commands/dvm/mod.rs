//! The commands of a DVM, which is a head that stays: `rankrun dvm`, `prte`, `prun` and `pterm`.

mod batch;
mod choice;
mod control;
mod detach;
mod start;
mod submit;

use std::io;
use std::time::Duration;

use clap::{Args, Command, FromArgMatches};

pub(super) use choice::unrecognized;
pub use control::{pterm, stop_grammar};
pub use start::grammar as start_grammar;
pub use submit::{grammar as run_grammar, prun};

use super::{Error as CommandError, Invocation, print};
use crate::report::words;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "no DVM is running\n  try: rankrun dvm start; one that has its own --tmpdir needs that here too"
    )]
    NoneRunning,
    #[error("{0} is not running{others}", others = listed("\n  These are:", .1))]
    Gone(String, Vec<daemon::HeadInfo>),
    #[error("{}", listed("several DVMs are running; choose one:", .0))]
    Several(Vec<daemon::HeadInfo>),
    #[error("{origin}: expected {expected}, and found '{found}'")]
    Unrecognized {
        origin: String,
        expected: &'static str,
        found: String,
    },
    #[error("the DVM has not answered for {}\n  try: check whether process {} is stopped", words::duration(*.0), .1)]
    Silent(Duration, u32),
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Disconnected(#[from] daemon::Disconnected),
    #[error("cannot {0}: {1}")]
    System(&'static str, io::Error),
}

fn listed(heading: &str, heads: &[daemon::HeadInfo]) -> String {
    let line = |head: &daemon::HeadInfo| format!("\n  --pid {:<8} {}", head.pid, head.name);
    match heads {
        [] => String::new(),
        _ => heading.to_owned() + &heads.iter().map(line).collect::<String>(),
    }
}

/// For `map_err`.
fn cannot<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> Error {
    move |error| Error::System(action, error.into())
}

/// All of `rankrun dvm`, for help, manual pages and completions.
pub fn definition() -> Command {
    Command::new("dvm")
        .bin_name("rankrun dvm")
        .about("Keep daemons running, and queue many jobs on them")
        .disable_help_subcommand(true)
        .subcommands([
            start_grammar("start").definition(),
            run_grammar("rankrun dvm run").definition().name("run"),
            batch::definition(),
            control::ps_definition(),
            control::kill_definition(),
            stop_grammar("stop").definition(),
        ])
}

pub fn prte(call: Invocation) -> Result<u8, CommandError> {
    start::run(call, start::Usually::Stays)
}

pub(super) fn run(mut call: Invocation) -> Result<u8, CommandError> {
    let word = (!call.words.is_empty()).then(|| call.words.remove(0));
    let named = |name| Invocation { name, ..call };
    match word.as_ref().map(|word| word.to_string_lossy()).as_deref() {
        Some("start") => start::run(named("rankrun dvm start"), start::Usually::Detaches),
        Some("run") => prun(named("rankrun dvm run")),
        Some("batch") => batch::run(named("rankrun dvm batch")),
        Some("ps") => control::ps(named("rankrun dvm ps")),
        Some("kill") => control::kill(named("rankrun dvm kill")),
        Some("stop") => pterm(named("rankrun dvm stop")),
        Some("-h" | "--help" | "help") | None => {
            print(&definition().render_help().to_string())?;
            Ok(word.is_none().into())
        }
        Some(other) => Err(Error::Unrecognized {
            origin: "rankrun dvm".into(),
            expected: "start, run, batch, ps, kill or stop",
            found: other.into(),
        }
        .into()),
    }
}

/// Reads the words of a command that owes nothing to mpirun's grammar. `None` if help was asked
/// for, and has been printed.
fn parse<T: Args + FromArgMatches>(
    definition: Command,
    call: &Invocation,
) -> Result<Option<T>, CommandError> {
    let definition = definition.bin_name(call.name).no_binary_name(true);
    match definition
        .try_get_matches_from(&call.words)
        .and_then(|it| T::from_arg_matches(&it))
    {
        Ok(arguments) => Ok(Some(arguments)),
        Err(help) if !help.use_stderr() => print(&help.to_string()).map(|()| None),
        Err(error) => Err(crate::cli::Error::from(error).into()),
    }
}
