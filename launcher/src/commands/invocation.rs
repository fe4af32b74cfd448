//! The name and words with which a command was called, and the answers to `--help` and `--version`.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use clap::{Args, Command, FromArgMatches};

use super::error::Error;
use super::steps::print;
use crate::cli::dialect::{self, Choice, Typed};
use crate::cli::{self, Context, Grammar, Parameters, Parsed};
use crate::report::Report;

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

        let mut context = Context::of_this_process()?;
        // Open MPI 5's `mpirun` may run us under any name, and says which was typed.
        let typed = context.environment.get(OsStr::new("OMPI_TOOL_NAME"));
        let stem = file.split(['.', '-']).next();
        let known = |name: &str| NAMES.into_iter().find(|known| *known == name);
        let name = match stem.and_then(known) {
            name @ (None | Some("prterun")) => {
                typed.and_then(|typed| known(typed.to_str()?)).or(name)
            }
            name => name,
        };
        (context.command, context.is_called_rankrun) = (binary.into(), name.is_none());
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
            Parsed::Help(text) if self.name == "rankrun" => print(&text)?,
            // Tools also recognize a launcher by its help.
            Parsed::Help(text) => print(&(self.version()? + &text))?,
            Parsed::Version => print(&self.version()?)?,
        }
        Ok(None)
    }

    /// For a command that runs no program. `None` as for [`Self::unless_answered`].
    pub fn options<T: Args>(&self, mut grammar: Grammar<T>) -> Result<Option<T>, Error> {
        let parsed = self.unless_answered(grammar.parse_options(self.words.clone())?)?;
        Ok(parsed.map(|(options, warnings)| {
            warnings.iter().for_each(|it| Report::warning(it).print());
            options
        }))
    }

    fn version(&self) -> Result<String, Error> {
        let words = Vec::from_iter(
            self.words
                .iter()
                .filter_map(|word| word.to_str())
                .flat_map(|it| it.splitn(2, '=')),
        );
        let asked = words
            .windows(2)
            .find(|pair| pair[0].trim_start_matches('-') == "dialect");
        let typed = Typed {
            dialect: asked.and_then(|pair| dialect::parse(pair[1]).ok()),
            ..Typed::default()
        };
        let parameters = Parameters::gather(&[], &self.context).unwrap_or_default();
        let replaces = Choice::new(&typed, &parameters, &self.context)?
            .defaults
            .replaces;
        Ok(format!(
            "{} (rankrun) {}, a replacement for {replaces}\n",
            self.name,
            env!("CARGO_PKG_VERSION")
        ))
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
