//! Where parameters come from, weakest first: the site's files, the user's, the environment,
//! tune files, and the command line.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use state_machine::parameter_file::{self, Audience, Entry};

use super::names::{self, Parameter};
use super::{Parameters, is_runtime};
use crate::cli::arguments::ParameterArguments;
use crate::cli::{Context, Error};

/// Each file's name in a site's directory, and its path in a home directory.
const FILES: [(Audience, &str, &str); 2] = [
    (
        Audience::Runtime,
        "prte-mca-params.conf",
        ".prte/mca-params.conf",
    ),
    (
        Audience::Any,
        "openmpi-mca-params.conf",
        ".openmpi/mca-params.conf",
    ),
];

/// Open MPI 5's `mpirun` sets these for the launcher that it executes.
const FOR_THE_LAUNCHER: [&str; 3] = [
    "OMPI_MCA_PREFIXES",
    "OMPI_TOOL_NAME",
    "PRTE_MCA_schizo_proxy",
];

impl Parameters {
    /// `given` holds each program's options. Where they differ, the first is the job's.
    pub fn gather(given: &[&ParameterArguments], context: &Context) -> Result<Self, Error> {
        let mut parameters = Self::default();
        parameters.read_site_files(context);
        parameters.read_user_files(context)?;
        parameters.read_environment(context);
        for path in given.iter().flat_map(|given| &given.tune) {
            let text = context.named_file("tune file", path)?;
            parameters.read_file(path, &text, Audience::Any)?;
        }
        for given in given.iter().rev() {
            parameters.read_options(given)?;
        }
        Ok(parameters)
    }

    /// A user cannot mend these files, so a bad line in one only draws a warning.
    fn read_site_files(&mut self, context: &Context) {
        let read = |directory: PathBuf| {
            let files = FILES.iter().filter_map(|(audience, name, _)| {
                let path = directory.join(name);
                Some((context.text(&path).ok()?, path, *audience))
            });
            Some(files.collect::<Vec<_>>()).filter(|files| !files.is_empty())
        };
        for (text, path, audience) in site_directories(context).find_map(read).unwrap_or_default() {
            for (number, line) in (1..).zip(text.lines()) {
                if let Err(error) = self.read_line(&path, number, line, audience) {
                    self.complaints.push(error.to_string());
                }
            }
        }
        // Each MPI library reads its own site's file, and this may be another's.
        self.exports.clear();
    }

    fn read_user_files(&mut self, context: &Context) -> Result<(), Error> {
        let Some(home) = context.variable_os("HOME") else {
            return Ok(());
        };
        for (audience, _, path) in FILES {
            let path = Path::new(home).join(path);
            if let Ok(text) = context.text(&path) {
                self.read_file(&path, &text, audience)?;
            }
        }
        Ok(())
    }

    fn read_file(&mut self, path: &Path, text: &str, audience: Audience) -> Result<(), Error> {
        (1..)
            .zip(text.lines())
            .try_for_each(|(number, line)| self.read_line(path, number, line, audience))
    }

    fn read_line(
        &mut self,
        path: &Path,
        number: usize,
        line: &str,
        usual: Audience,
    ) -> Result<(), Error> {
        let located = |error: Error| error.at(path, number);
        for entry in parameter_file::parse_line(line).map_err(|error| located(error.into()))? {
            match entry {
                Entry::Export(export) => self.export_requests.push(export.into()),
                Entry::Parameter {
                    audience,
                    name,
                    value,
                } => {
                    check_name(&name).map_err(located)?;
                    let origin = format!("{}, line {number}: {name}", path.display());
                    self.set(audience.unwrap_or(usual), &name, value.as_ref(), origin);
                }
            }
        }
        Ok(())
    }

    fn read_environment(&mut self, context: &Context) {
        let is_nested = context.is_nested();
        for (variable, value) in &context.environment {
            let Some((audience, name)) = variable.to_str().and_then(parameter_in_variable) else {
                continue;
            };
            // The outer run has warned already, or set the variable itself.
            let is_ignored = Parameter::named(&name).is_none() && is_runtime(audience, &name);
            if is_meant_for_this_run(variable, is_nested) && !(is_nested && is_ignored) {
                self.set(audience, &name, value, variable.display().to_string());
            }
        }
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
                self.set(audience, name, value.as_ref(), format!("{option} {name}"));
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

fn check_name(name: &str) -> Result<(), Error> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    if name.starts_with(|first: char| first.is_ascii_alphabetic()) && name.bytes().all(is_plain) {
        return Ok(());
    }
    let why = "expected letters, digits and underscores";
    Err(Error::value("a parameter's name", name, why))
}

/// Where the Open MPI in use may keep its files, likeliest first.
fn site_directories(context: &Context) -> impl Iterator<Item = PathBuf> {
    let variable = |name| context.variable_os(name).map(PathBuf::from);
    let beside = |directory: PathBuf| match directory.parent()? {
        prefix if prefix == Path::new("/usr") => Some(PathBuf::from("/etc/openmpi")),
        prefix => Some(prefix.join("etc")),
    };
    let named = [
        variable("OPAL_SYSCONFDIR"),
        variable("OPAL_PREFIX").map(|prefix| prefix.join("etc")),
        variable("OMPI_LIBDIR_LOC").and_then(beside),
    ];
    let installed = context
        .search_path()
        .filter(|directory| (context.is_file)(&directory.join("ompi_info")))
        .take(1)
        .filter_map(beside);
    named.into_iter().flatten().chain(installed)
}
