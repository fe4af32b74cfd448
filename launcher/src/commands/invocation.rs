//! The name and words with which a command was called, and the answers to `--help` and `--version`.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use clap::{Command, FromArgMatches};

use super::error::Error;
use super::steps::print;
use crate::cli::{self, Context, Parsed};

/// Horovod and many build scripts choose their options by finding "Open MPI" in this text. Some
/// look separately for the names of other implementations, so it names none of those.
const VERSION: &str = concat!(
    env!("CARGO_PKG_VERSION"),
    ", a replacement for the launcher of Open MPI 5.0 and 4.1"
);

/// The names that the binary answers to, besides its own.
pub const NAMES: [&str; 8] = [
    "mpirun", "mpiexec", "prterun", "orterun", "oshrun", "prte", "prun", "pterm",
];

pub struct Invocation {
    /// One of [`NAMES`], or `rankrun`.
    pub name: &'static str,
    /// The words after the name, and after a subcommand.
    pub words: Vec<OsString>,
    pub context: Context,
}

impl Invocation {
    /// Distributions add a suffix to the name, as in `mpirun.openmpi` and `mpiexec-mpich-mp`.
    pub fn new(binary: &OsStr, words: Vec<OsString>) -> Result<Self, Error> {
        let file = Path::new(binary).file_name().unwrap_or_default();
        let file = file.to_string_lossy();
        let mut pieces = file.split(['.', '-']);
        let mut context = Context::of_this_process()?;
        // Open MPI 5's `mpirun` may run us under any name, and says which was typed.
        let typed = context.environment.get(OsStr::new("OMPI_TOOL_NAME"));
        let stem = pieces.next();
        let known = |name: &str| NAMES.into_iter().find(|known| *known == name);
        let name = match stem.and_then(known) {
            name @ (None | Some("prterun")) => {
                typed.and_then(|typed| known(typed.to_str()?)).or(name)
            }
            name => name,
        };
        context.called_as_hydra = pieces.any(|piece| piece == "hydra" || piece == "mpich");
        Ok(Self {
            name: name.unwrap_or("rankrun"),
            words,
            context,
        })
    }

    /// The command to carry out. `None` if help or the version was asked for, and has been printed.
    pub fn unless_answered<T>(&self, parsed: Parsed<T>) -> Result<Option<T>, Error> {
        match parsed {
            Parsed::Command(command) => return Ok(Some(command)),
            Parsed::Help(text) => print(&text)?,
            Parsed::Version => print(&format!("{} (rankrun) {VERSION}\n", self.name))?,
        }
        Ok(None)
    }

    /// For a command that owes nothing to mpirun's grammar. `None` if help has been printed.
    pub fn parse<T: FromArgMatches>(&self, definition: Command) -> Result<Option<T>, Error> {
        let definition = definition.bin_name(self.name).no_binary_name(true);
        let matches = definition.try_get_matches_from(&self.words);
        match matches.and_then(|it| T::from_arg_matches(&it)) {
            Ok(arguments) => Ok(Some(arguments)),
            Err(help) if !help.use_stderr() => print(&help.to_string()).map(|()| None),
            Err(error) => Err(cli::Error::from(error).into()),
        }
    }
}
