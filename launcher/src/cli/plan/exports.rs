//! The variables that reach ranks on every node: `-x` and its relatives, and parameters.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use client::Variables;

use crate::cli::arguments::{ExportArguments, JobArguments, ProgramArguments};
use crate::cli::parameters::Parameter;
use crate::cli::words::split_at_equals;
use crate::cli::{Context, Error, Parameters};

type ByName = BTreeMap<OsString, OsString>;

pub struct Exports<'a> {
    of_job: ByName,
    /// Names that were asked for and are not set.
    unset: BTreeSet<OsString>,
    context: &'a Context,
}

impl<'a> Exports<'a> {
    pub fn of_job(
        job: &JobArguments,
        shared: &ExportArguments,
        parameters: &Parameters,
        context: &'a Context,
    ) -> Result<Self, Error> {
        let mut exports = Self {
            of_job: ByName::new(),
            unset: BTreeSet::new(),
            context,
        };
        let mut variables = parameters.exports.clone();
        let delimiter = parameters
            .text(Parameter::ExportListDelimiter)
            .unwrap_or(";");
        let listed = (parameters.text(Parameter::ExportList).unwrap_or_default())
            .split(delimiter)
            .map(str::trim_start)
            .filter(|request| !request.is_empty())
            .map(OsStr::new);
        let others = parameters.export_requests.iter().chain(&job.genvlist);
        for request in listed.chain(others.map(OsString::as_os_str)) {
            exports.add(request, &mut variables)?;
        }
        add_pairs(&job.genv, &mut variables)?;
        exports.add_options(shared, &mut variables)?;
        variables.extend(library_options(job));
        exports.of_job = variables;
        Ok(exports)
    }

    pub fn of_program(&mut self, own: &ProgramArguments) -> Result<Variables, Error> {
        let mut variables = self.of_job.clone();
        self.add_options(&own.exports, &mut variables)?;
        let mut parameters = Parameters::default();
        parameters.read_options(&own.parameters)?;
        variables.extend(parameters.exports);
        self.choose_intels_pmi(&mut variables);
        Ok(variables.into_iter().collect())
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        (self.unset.iter())
            .map(|name| format!("{} is not set, so it is not exported", name.display()))
    }

    /// Under its own launcher, Intel's library ignores these however they are set. rankrun also
    /// serves PMIx, so a choice of that holds.
    fn choose_intels_pmi(&self, variables: &mut ByName) {
        for name in ["I_MPI_PMI", "I_MPI_PMI_LIBRARY"] {
            let value = variables.remove(OsStr::new(name));
            let value = value.or_else(|| self.context.variable_os(name).map(OsStr::to_owned));
            let is_pmix = |value: &OsString| {
                let file = Path::new(value).file_name().unwrap_or_default();
                file.to_string_lossy().contains("pmix")
            };
            variables.extend(value.filter(is_pmix).map(|value| (name.into(), value)));
        }
    }

    fn add_options(
        &mut self,
        given: &ExportArguments,
        variables: &mut ByName,
    ) -> Result<(), Error> {
        for request in given.envlist.iter().chain(&given.export) {
            self.add(request, variables)?;
        }
        add_pairs(&given.env, variables)
    }

    /// `NAME=VALUE`, `NAME` or `PREFIX*`.
    fn add(&mut self, request: &OsStr, variables: &mut ByName) -> Result<(), Error> {
        let (name, value) = split_at_equals(request);
        if let Some(value) = value {
            return set(name, value, variables);
        }
        check_name(name)?;
        let prefix = name.as_bytes().strip_suffix(b"*");
        let first = OsStr::from_bytes(prefix.unwrap_or(name.as_bytes())).to_owned();
        let mut matching = (self.context.environment.range(first..))
            .take_while(|(other, _)| match prefix {
                Some(prefix) => other.as_bytes().starts_with(prefix),
                None => *other == name,
            })
            .peekable();
        if matching.peek().is_none() && prefix.is_none() && !variables.contains_key(name) {
            self.unset.insert(name.to_owned());
        }
        // Horovod names every variable that it finds, which must not undo a value that was given.
        for (name, value) in matching {
            variables
                .entry(name.clone())
                .or_insert_with(|| value.clone());
        }
        Ok(())
    }
}

fn add_pairs(words: &[OsString], variables: &mut ByName) -> Result<(), Error> {
    (words.as_chunks().0.iter()).try_for_each(|[name, value]| set(name, value, variables))
}

fn set(name: &OsStr, value: &OsStr, variables: &mut ByName) -> Result<(), Error> {
    check_name(name)?;
    variables.insert(name.to_owned(), value.to_owned());
    Ok(())
}

pub fn check_name(name: &OsStr) -> Result<(), Error> {
    if name.is_empty() {
        return Err(Error::Syntax("a variable to export has no name"));
    }
    Ok(())
}

/// Options that are only other names for parameters of Open MPI.
fn library_options(job: &JobArguments) -> impl Iterator<Item = (OsString, OsString)> {
    let display_comm = match (job.display_comm, job.display_comm_finalize) {
        (true, true) => Some("mpi_init,mpi_finalize"),
        (true, false) => Some("mpi_init"),
        (false, true) => Some("mpi_finalize"),
        (false, false) => None,
    };
    [
        (
            "OMPI_MCA_mpi_ft_enable",
            (job.limits.with_ft == Some(true)).then_some("1"),
        ),
        (
            "OMPI_MCA_mpi_initial_errhandler",
            job.initial_errhandler.as_deref(),
        ),
        (
            "OMPI_MCA_mpi_memory_alloc_kinds",
            job.memory_alloc_kinds.as_deref(),
        ),
        ("OMPI_MCA_ompi_display_comm", display_comm),
        (
            "OMPI_MCA_ompi_stream_buffering",
            job.stream_buffering.as_deref(),
        ),
    ]
    .into_iter()
    .filter_map(|(name, value)| Some((name.into(), value?.into())))
}
