//! Why a command line was refused.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use clap::error::ContextKind;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", first_paragraph(.0))]
    Option(#[from] clap::Error),
    #[error("unknown option {typed}{}\n  '--help all' lists the options", hint(.similar))]
    UnknownOption {
        typed: String,
        similar: Option<String>,
    },
    #[error(
        "'{typed}' has {character}, as text from a web page or a PDF often does\n  try: {plain}"
    )]
    Pasted {
        typed: String,
        character: &'static str,
        plain: String,
    },
    #[error("{option} needs {values} after it")]
    MissingValue { option: String, values: String },
    #[error("{what} is not supported: {why}")]
    Unsupported { what: String, why: &'static str },
    #[error("{0} contradicts {1}")]
    Contradiction(String, String),
    #[error("{origin}: bad value '{value}': {why}")]
    Value {
        origin: String,
        value: String,
        why: String,
    },
    #[error("no program to run\n  try: mpirun -n 4 ./program, or --help")]
    NoProgram,
    #[error("'{0}' is followed by no program")]
    OptionsWithoutProgram(String),
    #[error("unexpected word '{0}'")]
    Unexpected(String),
    #[error("{0}")]
    Syntax(&'static str),
    #[error(transparent)]
    ParameterFile(#[from] state_machine::parameter_file::Error),
    #[error("cannot read the {kind} {}: {source}", path.display())]
    Unreadable {
        kind: &'static str,
        path: PathBuf,
        source: io::Error,
    },
    #[error("{}, line {line}: {source}", file.display())]
    AtLine {
        file: PathBuf,
        line: usize,
        source: Box<Error>,
    },
    #[error("cannot find the working directory: {0}")]
    NoDirectory(io::Error),
    #[error(transparent)]
    Hosts(#[from] placement::HostError),
    #[error(transparent)]
    Allocation(#[from] placement::AllocationError),
    #[error(transparent)]
    Map(#[from] placement::MapError),
}

impl Error {
    pub(super) fn value(origin: impl Display, value: impl Display, why: impl Display) -> Self {
        Self::Value {
            origin: origin.to_string(),
            value: value.to_string(),
            why: why.to_string(),
        }
    }

    pub(super) fn contradiction(one: impl Display, other: impl Display) -> Self {
        Self::Contradiction(one.to_string(), other.to_string())
    }

    pub(super) fn at(self, file: &Path, line: usize) -> Self {
        Self::AtLine {
            file: file.to_owned(),
            line,
            source: Box::new(self),
        }
    }
}

/// clap goes on to a usage line, which would show only the options that it was given.
fn first_paragraph(error: &clap::Error) -> String {
    let text = error.to_string();
    let text = text.strip_prefix("error: ").unwrap_or(&text);
    let complaint = text.split("\n\n").next().unwrap_or(text).trim();
    let similar = [ContextKind::SuggestedArg, ContextKind::SuggestedValue]
        .into_iter()
        .find_map(|kind| Some(error.get(kind)?.to_string()));
    complaint.to_owned() + &hint(&similar)
}

fn hint(similar: &Option<String>) -> String {
    similar
        .as_ref()
        .map(|option| format!("; did you mean {option}?"))
        .unwrap_or_default()
}
