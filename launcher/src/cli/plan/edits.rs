//! Changes to variables that each node makes, since only it knows their old values.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use client::{Dialect, VariableEdit, Variables};

use super::JobPlan;
use super::exports::check_name;
use crate::cli::arguments::{EditArguments, RunArguments};
use crate::cli::parameters::Parameter;
use crate::cli::{Context, Error, Parameters};

type Edits = Vec<(OsString, VariableEdit)>;

/// `exports` are the program's.
pub fn of_program(
    shared: &EditArguments,
    own: &EditArguments,
    exports: &Variables,
    context: &Context,
) -> Result<Edits, Error> {
    // A value that an option gives beats what is unset for all programs.
    let is_given = |name: &OsStr| {
        let inherited = context.environment.get(name);
        (exports.iter()).any(|(it, value)| it == name && Some(value) != inherited)
    };
    let mut names = unset(shared, exports, context)?;
    names.retain(|name| !is_given(name));
    names.extend(unset(own, exports, context)?);
    let mut edits = Edits::from_iter(names.into_iter().map(|name| (name, VariableEdit::Unset)));
    for given in [shared, own] {
        extend(&given.prepend_env, VariableEdit::Prepend, &mut edits)?;
        extend(&given.append_env, VariableEdit::Append, &mut edits)?;
    }
    Ok(edits)
}

/// As under Hydra, MPICH uses the daemons' interface too. It takes one name, and no CIDR block.
pub fn add_interface(run: &RunArguments, job: &mut JobPlan, parameters: &Parameters) {
    let is_hydra = job.spec.options.dialect == Dialect::Hydra;
    let inherited = parameters.text(Parameter::IncludeInterfaces);
    let interface = run.iface.as_deref().or(inherited.filter(|_| is_hydra));
    if let Some(interface) = interface.filter(|it| !it.contains([',', '/'])) {
        for app in &mut job.spec.apps {
            let variable = (
                "MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE".into(),
                interface.into(),
            );
            app.exports.insert(0, variable);
        }
    }
}

fn unset(
    given: &EditArguments,
    exports: &Variables,
    context: &Context,
) -> Result<BTreeSet<OsString>, Error> {
    let known = (context.environment.keys()).chain(exports.iter().map(|(name, _)| name));
    let mut names = BTreeSet::new();
    for name in given.unset_env.iter().chain(&given.envexcl) {
        check_name(name)?;
        match name.as_bytes().strip_suffix(b"*") {
            Some(prefix) => {
                let matching = (known.clone()).filter(|it| it.as_bytes().starts_with(prefix));
                names.extend(matching.cloned());
            }
            None => drop(names.insert(name.clone())),
        }
    }
    Ok(names)
}

fn extend(
    words: &[OsString],
    edit: fn(OsString, u8) -> VariableEdit,
    edits: &mut Edits,
) -> Result<(), Error> {
    for [typed, text] in words.as_chunks().0 {
        let (name, separator) = match typed.as_bytes() {
            [name @ .., b'[', separator, b']'] => (OsStr::from_bytes(name), *separator),
            other if other.contains(&b'[') => {
                let why = "expected one separator, as in PATH[:]";
                return Err(Error::value("a variable's name", typed.display(), why));
            }
            _ => (&**typed, b':'),
        };
        check_name(name)?;
        edits.push((name.into(), edit(text.clone(), separator)));
    }
    Ok(())
}

/// Puts the programs and libraries of `--prefix` first on the ranks' paths.
pub fn add_prefix(given: &RunArguments, job: &mut JobPlan, context: &Context) {
    let implied = || implied_prefix(context).filter(|_| job.dialect.dialect == Dialect::OpenMpi);
    let named = given.prefix.as_ref().filter(|prefix| !prefix.is_empty());
    let prefix = named
        .map(|prefix| context.absolute(prefix))
        .or_else(implied);
    let Some(prefix) = prefix.filter(|_| !given.noprefix) else {
        return;
    };
    for app in &mut job.spec.apps {
        for (name, directory) in [("PATH", "bin"), ("LD_LIBRARY_PATH", "lib")] {
            let edit = VariableEdit::Prepend(prefix.join(directory).into(), b':');
            app.edits.push((name.into(), edit));
        }
    }
}

/// Open MPI takes `/opt/mpi/bin/mpirun` for `--prefix /opt/mpi`. Any directory but that of an
/// Open MPI of its own would put unrelated libraries before the user's.
fn implied_prefix(context: &Context) -> Option<PathBuf> {
    let directory = context.command.parent()?;
    let prefix = directory.parent()?;
    let is_implied = !context.is_called_rankrun
        && directory.is_absolute()
        && directory.ends_with("bin")
        && !["/", "/usr"].map(Path::new).contains(&prefix)
        && (context.is_file)(&directory.join("ompi_info"));
    is_implied.then(|| prefix.into())
}
