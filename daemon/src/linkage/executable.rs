//! What kind of program a file is, as far as finding an MPI library goes.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::loader::{Closure, Loader, Mpi};
use super::object::{self, Object};
use super::python::{self, Mpi4py};
use super::{Located, Unknown};
use crate::lock;

/// The kernel reads no more of a script's first line.
const LONGEST_FIRST_LINE: u64 = 256;

/// Short jobs come by the thousand.
static LAST_PLAIN: Mutex<Option<(Identity, Instant)>> = Mutex::new(None);
/// The identity does not show that one of the program's libraries has changed.
const PLAIN_FOR: Duration = Duration::from_millis(100);

/// A program's file, and the variables that choose its libraries.
#[derive(PartialEq)]
struct Identity {
    path: PathBuf,
    inode: u64,
    changed: (i64, i64),
    variables: [Option<OsString>; 2],
}

impl Identity {
    fn of(path: &Path, located: &Located) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        let variable = |name| located.variable(name).map(Into::into);
        Some(Self {
            path: path.into(),
            inode: file.ino(),
            changed: (file.ctime(), file.ctime_nsec()),
            variables: ["LD_PRELOAD", "LD_LIBRARY_PATH"].map(variable),
        })
    }
}

pub(super) enum Executable {
    Linked(Box<Linked>),
    /// One that reads the POSIX language, and no start-up file.
    Shell,
    /// With the interpreter and the argument that its first line names.
    Script(Vec<String>),
    /// It can start other programs.
    Wrapper(Object),
    Plain,
}

/// A program with its MPI library.
pub(super) struct Linked {
    /// The working directory for which that holds.
    pub directory: PathBuf,
    pub mpi: Mpi,
    /// The program comes first.
    pub others: Vec<Object>,
    pub package: Option<Mpi4py>,
}

impl Executable {
    pub fn read(located: &Located) -> Result<Self, Unknown> {
        let file = located.directory.join(&located.file);
        let identity = Identity::of(&file, located);
        if let Some((last, read_at)) = &*lock(&LAST_PLAIN)
            && identity.as_ref() == Some(last)
            && read_at.elapsed() < PLAIN_FOR
        {
            return Ok(Self::Plain);
        }
        let executable = Self::read_file(file, located)?;
        if matches!(executable, Self::Plain) {
            *lock(&LAST_PLAIN) = identity.map(|it| (it, Instant::now()));
        }
        Ok(executable)
    }

    fn read_file(file: PathBuf, located: &Located) -> Result<Self, Unknown> {
        let name = file.file_name().unwrap_or_default();
        let Some(mut object) = Object::open(&file) else {
            let interpreter = interpreter_of(&file).ok_or(Unknown::Unreadable(file));
            return interpreter.map(Self::Script);
        };
        if ["sh", "dash", "bash", "ash"].iter().any(|it| name == *it) {
            return Ok(Self::Shell);
        }
        if object.needed.is_empty() {
            return Err(Unknown::Static(located.file.clone()));
        }
        let loader = Loader::new(located);
        let package = python::is_interpreter(&file).then(|| Mpi4py::find(&file, located));
        let package = package.transpose()?;
        let extension = (package.as_ref())
            .map(|package| package.extension(&mut object, &loader, located))
            .transpose()?;
        let roots = [object].into_iter().chain(extension);
        let Closure {
            mut mpi,
            mut others,
        } = loader.load(roots.collect())?;
        match mpi.pop() {
            Some(_) if !mpi.is_empty() => Err(Unknown::SeveralMpis),
            Some(mpi) => Ok(Self::Linked(Box::new(Linked {
                directory: located.directory.clone(),
                mpi,
                others,
                package,
            }))),
            None if package.is_some() => Err(Unknown::UntiedMpi4py),
            None if others.iter().any(may_execute) => Ok(Self::Wrapper(others.swap_remove(0))),
            None => Ok(Self::Plain),
        }
    }
}

impl Linked {
    pub fn library_file(&self) -> Option<PathBuf> {
        fs::canonicalize(&self.mpi.object.path).ok()
    }
}

fn may_execute(object: &Object) -> bool {
    let starters = ["execv", "execl", "posix_spawn", "system\0", "popen\0"];
    (object.section(".dynstr"))
        .is_none_or(|symbols| starters.iter().any(|name| object::has(&symbols, name)))
}

fn interpreter_of(script: &Path) -> Option<Vec<String>> {
    let file = script.is_file().then(|| File::open(script).ok())??;
    let mut start = Vec::new();
    file.take(LONGEST_FIRST_LINE).read_to_end(&mut start).ok()?;
    let line = str::from_utf8(start.split(|&byte| byte == b'\n').next()?).ok()?;
    let words = line.strip_prefix("#!").unwrap_or("/bin/sh");
    Some(words.split_whitespace().map(String::from).collect())
}
