//! Where parameters come from, weakest first: other launchers' variables, the site's files, the
//! user's, the environment, tune files, the command line, and the site's overrides.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use state_machine::parameter_file::Audience;

use super::foreign::{Effect, VARIABLES};
use super::names::{self, Parameter};
use super::{Parameters, is_runtime};
use crate::cli::arguments::ParameterArguments;
use crate::cli::{Context, Error};

/// Open MPI 5's `mpirun` sets these for the launcher that it executes.
const FOR_THE_LAUNCHER: [&str; 3] = [
    "OMPI_MCA_PREFIXES",
    "OMPI_TOOL_NAME",
    "PRTE_MCA_schizo_proxy",
];

impl Parameters {
    /// `given` holds each program's options. Where they differ, the first is the job's.
    pub fn gather(given: &[&ParameterArguments], context: &Context) -> Result<Self, Error> {
        // These two sources may say which files the others are.
        let mut direct = Self::default();
        direct.read_environment(context)?;
        direct.read_all_options(given)?;

        let mut parameters = Self::default();
        parameters.read_launcher_variables(context)?;
        parameters.read_standing_files(&direct, context)?;
        parameters.read_environment(context)?;
        parameters.read_tune_files(given, &direct, context)?;
        parameters.read_all_options(given)?;
        parameters.read_overrides(context);
        Ok(parameters)
    }

    fn read_all_options(&mut self, given: &[&ParameterArguments]) -> Result<(), Error> {
        (given.iter().rev()).try_for_each(|given| self.read_options(given))
    }

    fn read_launcher_variables(&mut self, context: &Context) -> Result<(), Error> {
        for (names, effect) in VARIABLES {
            // The outer run has warned already.
            if matches!(effect, Effect::Ignored(_)) && context.is_nested() {
                continue;
            }
            for &name in *names {
                if let Some(text) = context.variable(name) {
                    self.apply(*effect, name, text, name.to_owned())?;
                }
            }
        }
        Ok(())
    }

    fn read_environment(&mut self, context: &Context) -> Result<(), Error> {
        let is_nested = context.is_nested();
        for (variable, value) in &context.environment {
            let Some((audience, name)) = variable.to_str().and_then(parameter_in_variable) else {
                continue;
            };
            // The outer run has warned already, or set the variable itself.
            let is_ignored = Parameter::named(&name).is_none() && is_runtime(audience, &name);
            if is_meant_for_this_run(variable, is_nested) && !(is_nested && is_ignored) {
                self.set(audience, &name, value, variable.display().to_string())?;
            }
        }
        Ok(())
    }

    pub(in crate::cli) fn read_options(&mut self, given: &ParameterArguments) -> Result<(), Error> {
        let lists = [
            (Audience::Any, "--mca", &given.mca),
            (Audience::Runtime, "--prtemca", &given.prtemca),
            (Audience::Pmix, "--pmixmca", &given.pmixmca),
        ];
        for (audience, option, words) in lists {
            let mut seen = BTreeMap::new();
            for [name, value] in words.as_chunks().0 {
                check_name(name)?;
                if let Some(earlier) = seen.insert(name, value).filter(|earlier| *earlier != value)
                {
                    return Err(Error::contradiction(
                        format_args!("{option} {name} '{value}'"),
                        format_args!("{option} {name} '{earlier}'"),
                    ));
                }
                self.set(audience, name, value.as_ref(), format!("{option} {name}"))?;
            }
        }
        Ok(())
    }
}

/// False for what another launcher left in the environment, which no rank of ours should see.
pub fn is_meant_for_this_run(variable: &OsStr, is_nested: bool) -> bool {
    let variable = variable.to_str().unwrap_or_default();
    let name = variable.strip_prefix("OMPI_MCA_");
    !(FOR_THE_LAUNCHER.contains(&variable)
        || is_nested && name.is_some_and(names::describes_outer_job))
}

fn parameter_in_variable(variable: &str) -> Option<(Audience, String)> {
    if variable.starts_with("RANKRUN_") {
        let name = variable.to_ascii_lowercase();
        return Parameter::named(&name).map(|_| (Audience::Runtime, name));
    }
    [Audience::Any, Audience::Runtime, Audience::Pmix]
        .into_iter()
        .find_map(|audience| {
            Some((
                audience,
                variable.strip_prefix(audience.prefix())?.to_owned(),
            ))
        })
}

pub fn check_name(name: &str) -> Result<(), Error> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    if name.starts_with(|first: char| first.is_ascii_alphabetic()) && name.bytes().all(is_plain) {
        return Ok(());
    }
    let why = "expected letters, digits and underscores";
    Err(Error::value("a parameter's name", name, why))
}
