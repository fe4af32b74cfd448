//! One module for each command, and the choice among them by the binary's name and first word.

pub mod catalogue;
mod doctor;
mod dry_run;
pub mod dvm;
mod inviter;
mod links;
pub mod mpirun;
mod side_by_side;
mod singleton;
mod status;
mod trace;
mod version;

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::cli::{self, Context, Parsed};
use crate::report::Report;
use catalogue::{NAMES, SUBCOMMANDS};

/// Why a command ended before its work was done.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    CommandLine(#[from] cli::Error),
    #[error(transparent)]
    Daemon(#[from] daemon::Error),
    #[error(transparent)]
    Map(#[from] placement::MapError),
    #[error(transparent)]
    Dvm(#[from] dvm::Error),
    #[error("cannot {action} {}: {source}", path.display())]
    File {
        action: &'static str,
        path: PathBuf,
        source: io::Error,
    },
    #[error("cannot write the output: {0}")]
    Output(io::Error),
}

impl Error {
    fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::File {
            action,
            path: path.to_owned(),
            source,
        }
    }
}

/// How a command was called.
pub struct Invocation {
    /// One of [`NAMES`], or `rankrun`.
    pub name: &'static str,
    /// The words after the name, and after a subcommand.
    pub words: Vec<OsString>,
    pub context: Context,
}

/// `arguments` begin with the binary's name.
pub fn run(mut arguments: impl Iterator<Item = OsString>) -> u8 {
    let binary = arguments.next().unwrap_or_default();
    let mut words: Vec<_> = arguments.collect();
    if words
        .first()
        .is_some_and(|word| word == daemon::DAEMON_FLAG)
    {
        return daemon::run_daemon(words.split_off(1));
    }
    match invocation(&binary, words).and_then(dispatch) {
        Ok(status) => status,
        Err(error) => {
            Report::error(error.to_string()).print();
            1
        }
    }
}

/// Distributions add a suffix to the name, as in `mpirun.openmpi` and `mpiexec-mpich-mp`.
fn invocation(binary: &OsStr, words: Vec<OsString>) -> Result<Invocation, Error> {
    let file = Path::new(binary)
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    let mut pieces = file.split(['.', '-']);
    let mut context = Context::of_this_process()?;
    // Open MPI 5's `mpirun` may run us under any name, and says which was typed.
    let typed = context.environment.get(OsStr::new("OMPI_TOOL_NAME"));
    let stem = pieces.next();
    let known = |name: &str| NAMES.into_iter().find(|known| *known == name);
    let name = match stem.and_then(known) {
        name @ (None | Some("prterun")) => typed.and_then(|typed| known(typed.to_str()?)).or(name),
        name => name,
    };
    context.called_as_hydra = pieces.any(|piece| piece == "hydra" || piece == "mpich");
    Ok(Invocation {
        name: name.unwrap_or("rankrun"),
        words,
        context,
    })
}

fn dispatch(mut call: Invocation) -> Result<u8, Error> {
    let first = call.words.first().filter(|_| call.name == "rankrun");
    let named = first.and_then(|word| SUBCOMMANDS.iter().find(|it| word == it.name));
    if let Some(subcommand) = named {
        call.words.remove(0);
        return (subcommand.run)(call);
    }
    if (call.words.first()).is_some_and(|word| word == singleton::MPICH_FLAG) {
        return singleton::of_mpich(&call);
    }
    match call.name {
        "prte" => dvm::prte(call),
        "prun" => dvm::prun(call),
        "pterm" => dvm::pterm(call),
        _ => mpirun::run(call),
    }
}

/// The command to carry out. `None` if help or the version was asked for, and has been printed.
fn unless_answered<T>(parsed: Parsed<T>, name: &str) -> Result<Option<T>, Error> {
    match parsed {
        Parsed::Command(command) => return Ok(Some(command)),
        Parsed::Help(text) => print(&text)?,
        Parsed::Version => print(&version::text(name))?,
    }
    Ok(None)
}

/// Writes to stdout. A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> Result<(), Error> {
    let mut stdout = io::stdout().lock();
    match stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
    {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error::Output(error)),
        _ => Ok(()),
    }
}
