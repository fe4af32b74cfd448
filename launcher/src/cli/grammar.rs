//! Words to typed arguments, with the programs of an appfile or a Hydra config file read in.

use std::collections::BTreeSet;
use std::env::split_paths;
use std::ffi::OsString;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use clap::{Args, Command, FromArgMatches};

use client::Dialect;

use super::arguments::{ParameterArguments, ProgramArguments};
use super::dialect::{self, Choice, Typed};
use super::words::{Part, Split, Tables, without_dashes};
use super::{Context, Error, Parameters, default_files, foreign, values};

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
    /// One for each option that has no effect.
    pub warnings: BTreeSet<String>,
    asked_dialect: Option<Dialect>,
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

    /// The program's `--wdir`, and its `--path`.
    pub(super) fn whereabouts(
        &self,
        program: &Program,
        context: &Context,
    ) -> (Option<PathBuf>, Vec<OsString>) {
        let (own, shared) = (&program.arguments, &self.shared);
        let directory = own.wdir.as_ref().or(shared.wdir.as_ref());
        let search_path = own.path.iter().chain(&shared.path).flat_map(split_paths);
        (
            directory.map(|it| context.absolute(it)),
            search_path.map(|it| context.absolute(it).into()).collect(),
        )
    }

    pub(super) fn evidence(&self, dialect: Option<Dialect>, context: &Context) -> Typed<'_> {
        let (directory, search_path) = self.whereabouts(&self.programs[0], context);
        Typed {
            dialect,
            options: &self.typed,
            argv: &self.programs[0].argv,
            directory: directory.unwrap_or_else(|| context.directory.clone()),
            search_path,
        }
    }

    fn dialect(&self, context: &Context) -> Result<Dialect, Error> {
        let typed = self.evidence(self.asked_dialect, context);
        // Its errors come again, unless they are from a `-tune` file that turns out to be Intel's.
        let parameters = Parameters::gather(&self.parameters(), context)
            .or_else(|_| Parameters::gather(&[], context))?;
        Ok(Choice::new(&typed, &parameters, context)?.dialect)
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

    /// A few options, and the files of default options, depend on the dialect, which in turn
    /// depends on the command line. Where that matters, the line is read twice.
    pub fn parse(
        &mut self,
        words: impl IntoIterator<Item = OsString>,
        context: &Context,
    ) -> Result<Parsed<CommandLine<T>>, Error> {
        let words = Vec::from_iter(words);
        let parsed = self.parse_as(Dialect::OpenMpi, &words, &[], context)?;
        let Parsed::Command(line) = &parsed else {
            return Ok(parsed);
        };
        let files = Dialect::ALL.map(|it| (it, default_files::find(it, &line.typed, context)));
        let matters = files.iter().any(|(_, files)| !files.is_empty())
            || line.typed.iter().any(|it| foreign::depends_on_dialect(it));
        if !matters {
            return Ok(parsed);
        }
        let chosen = line.dialect(context)?;
        match files.iter().find(|(dialect, _)| *dialect == chosen) {
            Some((Dialect::OpenMpi, _)) | None => Ok(parsed),
            Some((_, files)) => self.parse_as(chosen, &words, files, context),
        }
    }

    fn parse_as(
        &mut self,
        dialect: Dialect,
        words: &[OsString],
        default_files: &[PathBuf],
        context: &Context,
    ) -> Result<Parsed<CommandLine<T>>, Error> {
        self.parse_with(dialect, words.iter().cloned(), |grammar, parts| {
            let mut found = Found::new(dialect);
            for path in default_files {
                grammar.read_lines("file of default options", path, context, &mut found)?;
                if let Some(program) = found.programs.first() {
                    let why = "a file of default options names no program; use -configfile";
                    return Err(Error::value(path.display(), program.argv[0].display(), why));
                }
            }
            // They must not change the dialect that they were read for.
            found.typed.clear();
            grammar.command_line(parts, found, context)
        })
    }

    /// Also gives a warning for each option that has no effect.
    pub fn parse_options(
        &mut self,
        words: impl IntoIterator<Item = OsString>,
    ) -> Result<Parsed<(T, Vec<String>)>, Error> {
        self.parse_with(Dialect::OpenMpi, words, |grammar, mut parts| {
            if let Some(word) = parts.iter().find_map(|part| part.argv.first()) {
                return Err(Error::Unexpected(word.display().to_string()));
            }
            let ignored = parts.iter_mut().flat_map(|part| part.ignored.drain(..));
            let warnings = ignored.map(warning).collect();
            let words = parts.into_iter().flat_map(|part| part.whole).collect();
            Ok((typed(&mut grammar.tables.whole, words)?, warnings))
        })
    }

    fn parse_with<U>(
        &mut self,
        dialect: Dialect,
        words: impl IntoIterator<Item = OsString>,
        read: impl FnOnce(&mut Self, Vec<Part>) -> Result<U, Error>,
    ) -> Result<Parsed<U>, Error> {
        match self.tables.split(words, dialect)? {
            Split::Parts(parts) => read(self, parts).map(Parsed::Command),
            Split::Help { all } => Ok(Parsed::Help(self.tables.help(all))),
            Split::Version => Ok(Parsed::Version),
        }
    }

    fn command_line(
        &mut self,
        mut parts: Vec<Part>,
        mut found: Found,
        context: &Context,
    ) -> Result<CommandLine<T>, Error> {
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
        } else if let Some(first) = found.programs.first_mut() {
            (shared.exports.export).extend_from_slice(&first.arguments.exports.export);
            shared.edits.take_from_first(&mut first.arguments.edits);
        }
        if found.programs.is_empty() {
            return Err(Error::NoProgram);
        }
        // The command line comes last, and so overrides the file.
        found.whole.extend(typed_words);
        let asked =
            |word: &OsString| dialect::parse(word.to_str()?.strip_prefix("--dialect=")?).ok();
        Ok(CommandLine {
            asked_dialect: found.whole.iter().rev().find_map(asked),
            options: typed(&mut self.tables.whole, found.whole)?,
            shared,
            programs: found.programs,
            typed: found.typed,
            warnings: found.warnings,
        })
    }

    /// Options that precede all programs, and have none of their own, are shared.
    fn add_part(&mut self, mut part: Part, found: &mut Found) -> Result<(), Error> {
        found
            .typed
            .extend(part.typed.iter().map(|it| without_dashes(it).to_owned()));
        found.warnings.extend(part.ignored.into_iter().map(warning));
        found.shared.extend(part.shared);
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
        let typed_words = std::mem::take(&mut found.shared);
        self.read_lines("appfile", path, context, found)?;
        found.shared.extend(typed_words);
        if found.programs.is_empty() {
            return Err(Error::value("--app", path.display(), "it names no program"));
        }
        Ok(())
    }

    fn read_lines(
        &mut self,
        kind: &'static str,
        path: &Path,
        context: &Context,
        found: &mut Found,
    ) -> Result<(), Error> {
        let text = context.named_file(kind, path)?;
        (1..).zip(text.lines()).try_for_each(|(number, line)| {
            (self.add_line(line, found)).map_err(|error| error.at(path, number))
        })
    }

    fn add_line(&mut self, line: &str, found: &mut Found) -> Result<(), Error> {
        let words = values::words(line).map_err(|why| Error::Syntax(why.0))?;
        let words = words.into_iter().map(OsString::from);
        let Split::Parts(parts) = self.tables.split(words, found.dialect)? else {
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

struct Found {
    dialect: Dialect,
    whole: Vec<OsString>,
    shared: Vec<OsString>,
    programs: Vec<Program>,
    typed: Vec<String>,
    warnings: BTreeSet<String>,
}

impl Found {
    fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            whole: Vec::new(),
            shared: Vec::new(),
            programs: Vec::new(),
            typed: Vec::new(),
            warnings: BTreeSet::new(),
        }
    }
}

fn warning((option, why): (String, &str)) -> String {
    format!("{option} has no effect in rankrun: {why}")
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
