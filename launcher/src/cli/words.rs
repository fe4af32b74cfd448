//! The pass before clap, for what clap cannot read: `:` between programs, long options with one
//! dash, and options that end at the program. It knows options only from clap's own table.

use std::ffi::{OsStr, OsString};
use std::iter::Peekable;
use std::os::unix::ffi::OsStrExt;

use clap::{Arg, Command};

use client::Dialect;

use super::foreign::{self, Foreign, Treatment};
use super::{Error, spelling};

/// The options of a command, in two tables.
pub struct Tables {
    /// The name and description, without any option.
    pub described: Command,
    /// Those that hold for the whole command line.
    pub whole: Command,
    /// Those that each program has for itself.
    pub program: Command,
}

/// The words between two colons. Its options are spelled as clap reads them.
#[derive(Default)]
pub struct Part {
    pub whole: Vec<OsString>,
    pub own: Vec<OsString>,
    /// Options of a program that hold for every program.
    pub shared: Vec<OsString>,
    pub argv: Vec<OsString>,
    /// The names of its options, as typed.
    pub typed: Vec<String>,
    /// Its options that have no effect, each with the reason.
    pub ignored: Vec<(String, &'static str)>,
}

pub enum Split {
    Parts(Vec<Part>),
    Help { all: bool },
    Version,
}

/// An option that a word named.
struct Named<'a> {
    option: &'a Arg,
    is_own: bool,
    /// What followed the name in the same word.
    attached: Option<&'a OsStr>,
}

impl Tables {
    /// Parts without any word are left out: scripts that join programs in a loop end with a `:`.
    pub fn split(
        &self,
        words: impl IntoIterator<Item = OsString>,
        dialect: Dialect,
    ) -> Result<Split, Error> {
        let mut words = words.into_iter().peekable();
        let mut parts = Vec::new();
        let mut part = Part::default();
        let mut in_program = false;
        while let Some(word) = words.next() {
            match word.as_bytes() {
                b":" => {
                    parts.push(std::mem::take(&mut part));
                    in_program = false;
                }
                _ if in_program => part.argv.push(word),
                b"--" => in_program = true,
                b"-h" | b"-help" | b"--help" => {
                    let all = words.next().is_some();
                    return Ok(Split::Help { all });
                }
                b"--help=all" => return Ok(Split::Help { all: true }),
                b"-V" | b"-version" | b"--version" | b"-info" | b"--info" => {
                    return Ok(Split::Version);
                }
                [b'-', _, ..] => self.take_option(&word, &mut words, dialect, &mut part)?,
                _ => {
                    spelling::check_program(&word.to_string_lossy())?;
                    in_program = true;
                    part.argv.push(word);
                }
            }
        }
        parts.push(part);
        parts.retain(|part| !part.typed.is_empty() || !part.argv.is_empty());
        Ok(Split::Parts(parts))
    }

    fn take_option(
        &self,
        word: &OsStr,
        words: &mut Peekable<impl Iterator<Item = OsString>>,
        dialect: Dialect,
        part: &mut Part,
    ) -> Result<(), Error> {
        let (typed, attached) = split_at_equals(word);
        let typed = typed.to_string_lossy().into_owned();
        let name = without_dashes(&typed);
        let next = attached.or(words.peek().map(OsString::as_os_str));
        let next = next.unwrap_or_default().to_string_lossy();
        let long = self.find_long(word);
        let foreign = foreign::overriding(name, &next, dialect)
            .or_else(|| foreign::find(name).filter(|_| long.is_none()));
        if let Some(foreign) = foreign {
            let value = (attached.map(OsStr::to_owned))
                .or_else(|| foreign.value.and_then(|_| words.next()));
            self.take_foreign(foreign, &typed, value, part)?;
        } else {
            let named =
                (long.or_else(|| self.find_short(word))).ok_or_else(|| self.unknown(&typed))?;
            Self::take_named(&named, &typed, words, part)?;
        }
        part.typed.push(typed);
        Ok(())
    }

    fn take_foreign(
        &self,
        foreign: &Foreign,
        typed: &str,
        value: Option<OsString>,
        part: &mut Part,
    ) -> Result<(), Error> {
        let what = typed.to_owned();
        let meaning = match (foreign.treatment, foreign.value, &value) {
            (Treatment::Refused(why), ..) => return Err(Error::Unsupported { what, why }),
            (_, Some(name), None) => {
                let values = name.to_owned();
                return Err(Error::MissingValue {
                    option: what,
                    values,
                });
            }
            (_, None, Some(value)) => {
                return Err(Error::value(typed, value.display(), "it takes none"));
            }
            (Treatment::Harmless, ..) => return Ok(()),
            (Treatment::Ignored(why), ..) => {
                let value = value.map(|value| format!(" {}", value.display()));
                part.ignored.push((what + &value.unwrap_or_default(), why));
                return Ok(());
            }
            (Treatment::Means(words) | Treatment::MeansForAll(words), ..) => words,
        };
        let named = (self.find_long(meaning[0].as_ref())).ok_or_else(|| self.unknown(typed))?;
        let mut words = meaning[1..].iter().map(OsString::from).chain(value);
        let own_before = part.own.len();
        Self::take_named(&named, typed, &mut words, part)?;
        if matches!(foreign.treatment, Treatment::MeansForAll(_)) {
            part.shared.extend(part.own.drain(own_before..));
        }
        Ok(())
    }

    fn take_named(
        named: &Named,
        typed: &str,
        words: &mut impl Iterator<Item = OsString>,
        part: &mut Part,
    ) -> Result<(), Error> {
        let values = values_of(named, words).ok_or_else(|| Error::MissingValue {
            option: typed.to_owned(),
            values: value_names(named.option).join(" and "),
        })?;
        let spelled = if named.is_own {
            &mut part.own
        } else {
            &mut part.whole
        };
        let mut name = OsString::from(spelled_for_clap(named.option));
        // Joined by `=`, a value cannot be taken for an option.
        if let [value] = values.as_slice() {
            name.extend([OsStr::new("="), value]);
            spelled.push(name);
        } else {
            spelled.push(name);
            spelled.extend(values);
        }
        Ok(())
    }

    fn find_long<'a>(&'a self, word: &'a OsStr) -> Option<Named<'a>> {
        let (name, attached) = split_at_equals(word);
        name.to_str().map(without_dashes).and_then(|name| {
            self.first(attached, |option| {
                option.get_long() == Some(name)
                    || option
                        .get_all_aliases()
                        .is_some_and(|all| all.contains(&name))
            })
        })
    }

    /// `-n`, and also `-n4`, `-n=4` and `-xNAME`. A lower-case letter after the first makes a
    /// long option that we do not know.
    fn find_short<'a>(&'a self, word: &'a OsStr) -> Option<Named<'a>> {
        let (letter, attached) = match word.as_bytes() {
            [b'-', letter] | [b'-', b'-', letter] => (letter, None),
            [b'-', _, next, ..] if next.is_ascii_lowercase() => return None,
            [b'-', letter, b'=', value @ ..] | [b'-', letter, value @ ..] => (letter, Some(value)),
            _ => return None,
        };
        let letter = char::from(*letter);
        self.first(attached.map(OsStr::from_bytes), |option| {
            option.get_short() == Some(letter)
                || (option.get_all_short_aliases()).is_some_and(|all| all.contains(&letter))
        })
    }

    fn first<'a>(
        &'a self,
        attached: Option<&'a OsStr>,
        wanted: impl Fn(&Arg) -> bool,
    ) -> Option<Named<'a>> {
        let among = |table: &'a Command, is_own| {
            let option = table.get_arguments().find(|option| wanted(option))?;
            Some(Named {
                option,
                is_own,
                attached,
            })
        };
        among(&self.program, true).or_else(|| among(&self.whole, false))
    }

    fn unknown(&self, typed: &str) -> Error {
        let options = (self.program.get_arguments()).chain(self.whole.get_arguments());
        let own = options.flat_map(|option| {
            (option.get_long().into_iter()).chain(option.get_all_aliases().unwrap_or_default())
        });
        let mut known = Vec::from_iter(own.chain(["help", "version"]));
        for (name, meaning) in foreign::synonyms() {
            known.extend(self.find_long(meaning.as_ref()).map(|_| name));
        }
        spelling::unknown(typed, &known)
    }
}

pub fn without_dashes(name: &str) -> &str {
    let name = name.strip_prefix('-').unwrap_or(name);
    name.strip_prefix('-').unwrap_or(name)
}

fn spelled_for_clap(option: &Arg) -> String {
    match (option.get_long(), option.get_short()) {
        (Some(long), _) => format!("--{long}"),
        (None, short) => format!("-{}", short.unwrap_or_default()),
    }
}

fn value_names(option: &Arg) -> Vec<&str> {
    let names = option.get_value_names().unwrap_or_default();
    names.iter().map(|name| name.as_str()).collect()
}

/// `None` if the words run out.
fn values_of(named: &Named, words: &mut impl Iterator<Item = OsString>) -> Option<Vec<OsString>> {
    let wanted = match named.option.get_num_args() {
        Some(range) => range.min_values(),
        None => named.option.get_action().takes_values().into(),
    };
    let mut values = Vec::from_iter(named.attached.map(OsStr::to_owned));
    if values.is_empty() && wanted > 0 {
        values.push(words.next()?);
    }
    if wanted == 2 {
        // Hydra also takes `-genv NAME=VALUE`, and no name has a `=` in it.
        match split_at_equals(&values[0]) {
            (name, Some(value)) => values = vec![name.to_owned(), value.to_owned()],
            (_, None) => values.push(words.next()?),
        }
    }
    Some(values)
}

/// Splits at the first `=`.
pub fn split_at_equals(word: &OsStr) -> (&OsStr, Option<&OsStr>) {
    let mut pieces = (word.as_bytes().splitn(2, |byte| *byte == b'=')).map(OsStr::from_bytes);
    (pieces.next().unwrap_or_default(), pieces.next())
}
