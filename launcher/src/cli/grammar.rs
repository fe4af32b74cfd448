//! Words to typed arguments, with the programs of an appfile or a Hydra config file read in.

use std::ffi::OsString;
use std::marker::PhantomData;
use std::path::Path;

use clap::{Args, Command, FromArgMatches};

use super::arguments::{ParameterArguments, ProgramArguments};
use super::words::{Part, Split, Tables, without_dashes};
use super::{Context, Error, values};

/// The parser of a command whose options, besides each program's own, are a `T`.
pub struct Grammar<T> {
    tables: Tables,
    options: PhantomData<T>,
}

pub enum Parsed<T> {
    Command(T),
    Help(String),
    Version,
}

#[derive(Clone, Debug)]
pub struct CommandLine<T> {
    pub options: T,
    /// What holds for each program that does not say otherwise.
    pub shared: ProgramArguments,
    /// Never empty.
    pub programs: Vec<Program>,
    /// The names of the options that it has, without their dashes.
    pub typed: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Program {
    pub arguments: ProgramArguments,
    /// Never empty.
    pub argv: Vec<OsString>,
}

impl<T> CommandLine<T> {
    /// The shared arguments, then each program's.
    pub(super) fn parts(&self) -> impl DoubleEndedIterator<Item = &ProgramArguments> + Clone {
        let own = self.programs.iter().map(|program| &program.arguments);
        std::iter::once(&self.shared).chain(own)
    }

    pub fn parameters(&self) -> Vec<&ParameterArguments> {
        self.parts().map(|part| &part.parameters).collect()
    }
}

impl<T: Args> Grammar<T> {
    /// For a command that runs programs, to be read by [`Self::parse`]. `command` brings its name
    /// and description.
    pub fn with_programs(command: Command) -> Self {
        Self::new(command, ProgramArguments::augment_args(Command::new("")))
    }

    /// For a command that takes only options, to be read by [`Self::parse_options`].
    pub fn without_programs(command: Command) -> Self {
        Self::new(command, Command::new(""))
    }

    fn new(command: Command, program: Command) -> Self {
        Self {
            tables: Tables {
                described: command,
                whole: configure(T::augment_args(Command::new(""))),
                program: configure(program),
            },
            options: PhantomData,
        }
    }

    /// All options in one definition, for manual pages and completions.
    pub fn definition(&self) -> Command {
        self.tables.joined()
    }

    pub fn parse(
        &mut self,
        words: impl IntoIterator<Item = OsString>,
        context: &Context,
    ) -> Result<Parsed<CommandLine<T>>, Error> {
        self.parse_with(words, |grammar, parts| grammar.command_line(parts, context))
    }

    pub fn parse_options(
        &mut self,
        words: impl IntoIterator<Item = OsString>,
    ) -> Result<Parsed<T>, Error> {
        self.parse_with(words, |grammar, parts| {
            if let Some(word) = parts.iter().find_map(|part| part.argv.first()) {
                return Err(Error::Unexpected(word.display().to_string()));
            }
            let words = parts.into_iter().flat_map(|part| part.whole).collect();
            typed(&mut grammar.tables.whole, words)
        })
    }

    fn parse_with<U>(
        &mut self,
        words: impl IntoIterator<Item = OsString>,
        read: impl FnOnce(&mut Self, Vec<Part>) -> Result<U, Error>,
    ) -> Result<Parsed<U>, Error> {
        match self.tables.split(words)? {
            Split::Parts(parts) => read(self, parts).map(Parsed::Command),
            Split::Help { all } => Ok(Parsed::Help(self.tables.help(all))),
            Split::Version => Ok(Parsed::Version),
        }
    }

    fn command_line(
        &mut self,
        mut parts: Vec<Part>,
        context: &Context,
    ) -> Result<CommandLine<T>, Error> {
        let mut found = Found::default();
        let typed_words: Vec<_> = parts
            .iter_mut()
            .flat_map(|part| part.whole.drain(..))
            .collect();
        for part in parts {
            self.add_part(part, &mut found)?;
        }
        let mut shared: ProgramArguments = typed(&mut self.tables.program, found.shared.clone())?;
        if let Some(path) = &shared.app {
            if let Some(program) = found.programs.first() {
                return Err(beside_appfile(program));
            }
            self.read_appfile(path, context, &mut found)?;
            shared = typed(&mut self.tables.program, found.shared)?;
        } else if let Some(first) = found.programs.first() {
            (shared.exports.export).extend_from_slice(&first.arguments.exports.export);
        }
        if found.programs.is_empty() {
            return Err(Error::NoProgram);
        }
        // The command line comes last, and so overrides the file.
        found.whole.extend(typed_words);
        let options = typed(&mut self.tables.whole, found.whole)?;
        Ok(CommandLine {
            options,
            shared,
            programs: found.programs,
            typed: found.typed,
        })
    }

    /// Options that precede all programs, and have none of their own, are shared.
    fn add_part(&mut self, mut part: Part, found: &mut Found) -> Result<(), Error> {
        found
            .typed
            .extend(part.typed.iter().map(|it| without_dashes(it).to_owned()));
        if part.argv.is_empty() {
            if !found.programs.is_empty() {
                let option = part.typed.pop().unwrap_or_default();
                return Err(Error::OptionsWithoutProgram(option));
            }
            found.shared.extend(part.own);
            return Ok(());
        }
        let program = Program {
            arguments: typed(&mut self.tables.program, part.own)?,
            argv: part.argv,
        };
        if program.arguments.app.is_some() {
            return Err(beside_appfile(&program));
        }
        found.programs.push(program);
        Ok(())
    }

    fn read_appfile(
        &mut self,
        path: &Path,
        context: &Context,
        found: &mut Found,
    ) -> Result<(), Error> {
        let text = context.named_file("appfile", path)?;
        let typed_words = std::mem::take(&mut found.shared);
        for (number, line) in (1..).zip(text.lines()) {
            self.add_line(line, found)
                .map_err(|error| error.at(path, number))?;
        }
        found.shared.extend(typed_words);
        if found.programs.is_empty() {
            return Err(Error::value("--app", path.display(), "it names no program"));
        }
        Ok(())
    }

    fn add_line(&mut self, line: &str, found: &mut Found) -> Result<(), Error> {
        let words = values::words(line).map_err(|why| Error::Syntax(why.0))?;
        let Split::Parts(parts) = self.tables.split(words.into_iter().map(OsString::from))? else {
            return Err(Error::Syntax("help and version cannot be asked for here"));
        };
        for mut part in parts {
            // These words are read again with the command line's, when their line is forgotten.
            if !part.whole.is_empty() {
                typed::<T>(&mut self.tables.whole, part.whole.clone())?;
            }
            if part.argv.is_empty() {
                let shared: ProgramArguments = typed(&mut self.tables.program, part.own.clone())?;
                if shared.app.is_some() {
                    return Err(Error::Syntax("an appfile cannot name another"));
                }
            }
            found.whole.append(&mut part.whole);
            self.add_part(part, found)?;
        }
        Ok(())
    }
}

#[derive(Default)]
struct Found {
    whole: Vec<OsString>,
    shared: Vec<OsString>,
    programs: Vec<Program>,
    typed: Vec<String>,
}
fn configure(table: Command) -> Command {
    table
        .no_binary_name(true)
        .args_override_self(true)
        .disable_help_flag(true)
}

fn typed<T: FromArgMatches>(table: &mut Command, words: Vec<OsString>) -> Result<T, Error> {
    let mut matches = table.try_get_matches_from_mut(words)?;
    Ok(T::from_arg_matches_mut(&mut matches)?)
}

fn beside_appfile(program: &Program) -> Error {
    let name = program.argv[0].display();
    Error::contradiction("--app", format_args!("the program '{name}' beside it"))
}
