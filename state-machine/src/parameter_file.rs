//! Parameter files and tune files: lines of `name = value`, or of `--mca` and `-x` options.

/// Whom a parameter was addressed to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// The MPI library, unless the name is a runtime's.
    Any,
    Runtime,
    Pmix,
}

impl Audience {
    /// What precedes a parameter's name in the environment.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Any => "OMPI_MCA_",
            Self::Runtime => "PRTE_MCA_",
            Self::Pmix => "PMIX_MCA_",
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("expected NAME = VALUE")]
    NoAssignment,
    #[error("a quote is not closed, or the line ends in a backslash")]
    OpenQuote,
    #[error("{option} needs {values} after it")]
    MissingValue { option: String, values: String },
    #[error("unexpected word '{0}'")]
    Unexpected(String),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Entry {
    Parameter {
        /// `None` leaves it to the kind of file.
        audience: Option<Audience>,
        name: String,
        value: String,
    },
    /// What follows `-x`.
    Export(String),
}

pub fn parse_line(line: &str) -> Result<Vec<Entry>, Error> {
    let line = line.trim();
    if line.is_empty() || line.starts_with('#') || line.starts_with("//") {
        Ok(Vec::new())
    } else if line.starts_with('-') {
        options(line)
    } else {
        assignment(line).map(|entry| vec![entry])
    }
}

fn assignment(line: &str) -> Result<Entry, Error> {
    let (name, value) = line.split_once('=').ok_or(Error::NoAssignment)?;
    Ok(Entry::Parameter {
        audience: None,
        name: name.trim_end().to_owned(),
        value: unquoted(without_comment(value).trim()).to_owned(),
    })
}

/// A comment starts at a `#` that follows a space and is outside quotes.
fn without_comment(value: &str) -> &str {
    let mut quote = None;
    let mut after_space = false;
    for (index, character) in value.char_indices() {
        match (character, quote) {
            ('#', None) if after_space => return &value[..index],
            ('"' | '\'', None) => quote = Some(character),
            (_, Some(open)) if open == character => quote = None,
            _ => {}
        }
        after_space = character.is_whitespace();
    }
    value
}

fn unquoted(value: &str) -> &str {
    let inside = |quote| {
        let inside = value.strip_prefix(quote)?.strip_suffix(quote)?;
        (!inside.contains(quote)).then_some(inside)
    };
    inside('"').or_else(|| inside('\'')).unwrap_or(value)
}

/// Words as a shell would split them, and also at the no-break spaces of pasted text. `None` if a
/// quote is not closed.
pub fn split_words(line: &str) -> Option<Vec<String>> {
    let (mut quote, mut is_escaped) = (None, false);
    let plain = line.chars().map(|character| {
        match (quote, character) {
            _ if std::mem::take(&mut is_escaped) => {}
            (None | Some('"'), '\\') => is_escaped = true,
            (None, '"' | '\'') => quote = Some(character),
            (None, _) if character.is_whitespace() && !character.is_ascii() => return ' ',
            _ if quote == Some(character) => quote = None,
            _ => {}
        }
        character
    });
    shlex::split(&String::from_iter(plain))
}

fn options(line: &str) -> Result<Vec<Entry>, Error> {
    let mut words = split_words(line)
        .ok_or(Error::OpenQuote)?
        .into_iter()
        .peekable();
    let mut entries = Vec::new();
    while let Some(option) = words.next() {
        let missing = |values: &str| Error::MissingValue {
            option: option.clone(),
            values: values.to_owned(),
        };
        let audience = match option
            .strip_prefix('-')
            .map(|name| name.trim_start_matches('-'))
        {
            Some("mca" | "gmca" | "omca" | "gomca") => Audience::Any,
            Some("prtemca") => Audience::Runtime,
            Some("pmixmca" | "gpmixmca") => Audience::Pmix,
            Some("x") => {
                let mut export = words.next().ok_or_else(|| missing("NAME"))?;
                // Open MPI's tune files allow `-x NAME = VALUE`.
                if words.next_if_eq("=").is_some() {
                    export = format!("{export}={}", words.next().unwrap_or_default());
                }
                entries.push(Entry::Export(export));
                continue;
            }
            _ => return Err(Error::Unexpected(option)),
        };
        let (name, value) =
            (words.next().zip(words.next())).ok_or_else(|| missing("NAME and VALUE"))?;
        entries.push(Entry::Parameter {
            audience: Some(audience),
            name,
            value,
        });
    }
    Ok(entries)
}
