//! The launcher that a script was written for. It is chosen once, and decides the defaults.
//!
//! Each piece of `evidence` narrows the choice, unless it contradicts a stronger one.

mod defaults;
mod evidence;

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;

use client::Dialect;

pub use self::defaults::{Binding, Defaults, HostDefaults};
use self::evidence::Dialects;
use super::parameters::Parameter;
use super::values::BadValue;
use super::{Context, Error, Parameters};

/// `rankrun links --dialect D` makes its links lead through a file of this name and D.
pub const PINNED: &str = "rankrun-as-";

#[derive(Clone, Debug)]
pub struct Choice {
    pub dialect: Dialect,
    pub defaults: Defaults,
    reason: Reason,
}

/// Strongest first.
#[derive(Clone, Debug)]
enum Reason {
    Asked,
    Pinned,
    Name(String),
    Option(&'static str),
    Variable(&'static str),
    Library(OsString),
    Path(PathBuf),
    Default,
}

/// What the command line says.
#[derive(Default)]
pub struct Typed<'a> {
    pub dialect: Option<Dialect>,
    /// The names of its options, without their dashes.
    pub options: &'a [String],
    /// The first program and its arguments.
    pub argv: &'a [OsString],
    pub directory: PathBuf,
    pub search_path: Vec<OsString>,
}

pub fn parse(text: &str) -> Result<Dialect, BadValue> {
    let named = |it: &Dialect| it.name().eq_ignore_ascii_case(text);
    Dialect::ALL
        .into_iter()
        .find(named)
        .ok_or(BadValue("expected open-mpi, hydra or intel"))
}

impl Choice {
    pub fn new(typed: &Typed, parameters: &Parameters, context: &Context) -> Result<Self, Error> {
        let (dialect, reason) = match parameters.unless(typed.dialect, Parameter::Dialect, parse)? {
            Some(dialect) => (dialect, Reason::Asked),
            None => infer(typed, context),
        };
        let mut defaults = defaults::of(dialect);
        // rankrun's own scripts keep their ranks and hosts whatever MPI they meet, and a DVM its queue.
        if context.is_called_rankrun && matches!(reason, Reason::Library(_) | Reason::Path(_)) {
            defaults.hosts = defaults::of(Dialect::OpenMpi).hosts;
        }
        Ok(Self {
            dialect,
            defaults,
            reason,
        })
    }
}

fn infer(typed: &Typed, context: &Context) -> (Dialect, Reason) {
    let names = context.command_names();
    if let Some(pinned) = names
        .iter()
        .find_map(|name| parse(name.strip_prefix(PINNED)?).ok())
    {
        return (pinned, Reason::Pinned);
    }
    let by_name = names
        .into_iter()
        .filter_map(|name| Some((evidence::in_name(&name)?, Reason::Name(name))));
    let by_option =
        evidence::in_options(typed.options).map(|(it, name)| (it, Reason::Option(name)));
    let by_variable =
        evidence::in_variables(context).map(|(it, name)| (it, Reason::Variable(name)));
    let by_library = typed.argv.first().into_iter().filter_map(|program| {
        let library =
            (context.dialect_of_library)(typed.argv, &typed.directory, &typed.search_path)?;
        Some((evidence::only(library), Reason::Library(program.clone())))
    });
    let by_path = context.search_path().filter_map(|directory| {
        Some((
            evidence::in_directory(&directory, context)?,
            Reason::Path(directory),
        ))
    });

    let mut chosen: Option<(Dialects, Reason)> = None;
    for (dialects, reason) in by_name
        .chain(by_option)
        .chain(by_variable)
        .chain(by_library)
        .chain(by_path.take(1))
    {
        // What narrows a choice is no reason for it: that stays the first.
        let (known, _) = chosen.get_or_insert((dialects, reason));
        if dialects.iter().all(|it| known.contains(it)) {
            *known = dialects;
        }
        if known.len() == 1 {
            break;
        }
    }
    chosen.map_or((Dialect::OpenMpi, Reason::Default), |(dialects, reason)| {
        (dialects[0], reason)
    })
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "dialect: {}, ", self.dialect.name())?;
        match &self.reason {
            Reason::Asked => write!(f, "as asked"),
            Reason::Pinned => write!(f, "as pinned by `rankrun links`"),
            Reason::Name(name) => write!(f, "since the command is called {name}"),
            Reason::Option(name) => write!(f, "since the option -{name} is used"),
            Reason::Variable(name) => write!(f, "since {name} is set"),
            Reason::Library(program) => write!(f, "since that is the MPI of {}", program.display()),
            Reason::Path(directory) => write!(
                f,
                "since that is the first MPI on PATH, in {}",
                directory.display()
            ),
            Reason::Default => write!(f, "since nothing points to another"),
        }
    }
}
