//! Finds a program and its working directory, once for all its ranks.

use std::env;
use std::ffi::{CString, OsStr};
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use state_machine::{Program, StartError, StartStep, Variables, WorkingDirectory};

use crate::keeper::protocol::{Image, start_error};

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// A program that has been found.
pub(crate) struct Located<'a> {
    pub program: &'a Program,
    /// Where it will run.
    pub directory: PathBuf,
    /// It may be relative to that.
    pub file: PathBuf,
}

fn c_string(text: impl AsRef<OsStr>) -> Result<CString, Errno> {
    CString::new(text.as_ref().as_bytes()).map_err(|_| Errno::EINVAL)
}

impl<'a> Located<'a> {
    pub fn find(program: &'a Program, job_directory: &OsStr) -> Result<Self, StartError> {
        let directory = working_directory(program, job_directory)?;
        let file = search(program, name_of(program), &directory);
        Ok(Self {
            file: file.map_err(not_executed(program))?,
            program,
            directory,
        })
    }

    /// `added` replaces variables of the same name.
    pub fn image(&self, mut added: Variables) -> Result<Image, StartError> {
        let program = self.program;
        added.push((
            "PWD".into(),
            logical_directory(program, &self.directory).into(),
        ));
        let environment = (program.environment.iter())
            .filter(|(name, _)| added.iter().all(|(other, _)| other != name))
            .chain(added.iter().map(|(name, value)| (&**name, &**value)));
        let build = || {
            Ok(Image {
                file: c_string(&self.file)?,
                directory: c_string(&self.directory)?,
                arguments: (program.argv.iter().map(c_string)).collect::<Result<_, _>>()?,
                environment: environment.collect(),
            })
        };
        build().map_err(not_executed(program))
    }
}

pub(super) fn name_of(program: &Program) -> &OsStr {
    program.argv.first().map_or(OsStr::new(""), |name| name)
}

fn not_executed(program: &Program) -> impl Fn(Errno) -> StartError {
    |errno| start_error(StartStep::Execute, name_of(program), errno)
}

fn working_directory(program: &Program, job_directory: &OsStr) -> Result<PathBuf, StartError> {
    // The final dot makes a file fail as "not a directory".
    let enterable = |path: &OsStr| access(&Path::new(path).join("."), AccessFlags::X_OK);
    match &program.directory {
        WorkingDirectory::Scratch => Ok(job_directory.into()),
        WorkingDirectory::Required(path) => enterable(path)
            .map(|()| path.into())
            .map_err(|errno| start_error(StartStep::EnterDirectory, path, errno)),
        WorkingDirectory::Inherited(path) => {
            let home = env::var_os("HOME");
            let choices = [
                Some(&**path),
                program.environment.get("HOME"),
                home.as_deref(),
            ];
            let usable = |path: &&OsStr| Path::new(path).is_absolute() && enterable(path).is_ok();
            let choice = choices.into_iter().flatten().find(usable);
            Ok(choice.unwrap_or(OsStr::new("/")).into())
        }
    }
}

/// The inherited `PWD` if it leads to the directory, since it keeps the links that the user took.
fn logical_directory<'a>(program: &'a Program, directory: &'a Path) -> &'a OsStr {
    let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    let leads_there = |pwd: &&Path| {
        *pwd == directory || pwd.is_absolute() && identity(pwd) == identity(directory)
    };
    let inherited = program
        .environment
        .get("PWD")
        .map(Path::new)
        .filter(leads_there);
    inherited.unwrap_or(directory).as_os_str()
}

pub(super) fn search(program: &Program, name: &OsStr, directory: &Path) -> Result<PathBuf, Errno> {
    if name.as_bytes().contains(&b'/') {
        return Ok(name.into());
    }
    let path = program
        .environment
        .get("PATH")
        .unwrap_or(OsStr::new(DEFAULT_PATH));
    let places = (program.search_path.iter().map(PathBuf::from))
        .chain(env::split_paths(path))
        .chain([PathBuf::new()]);
    let mut failure = Errno::ENOENT;
    for file in places.map(|place| directory.join(place).join(name)) {
        if fs::metadata(&file).as_ref().is_ok_and(Metadata::is_file) {
            match access(&file, AccessFlags::X_OK) {
                Ok(()) => return Ok(file),
                Err(errno) => failure = errno,
            }
        }
    }
    Err(failure)
}
