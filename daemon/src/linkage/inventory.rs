//! The files that a command needs, in a form that can be compared between hosts.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use client::handshake::OWN_EXECUTABLE;
use nix::unistd::{AccessFlags, access};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use state_machine::Program;

use super::command::{Executables, Search};
use super::executable::Executable;
use super::object::Object;
use super::{Located, Unknown, program, python};

/// Of a longer file, so much is read at either end. A build's id is near the start.
const SAMPLE: u64 = 4 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    /// The working directory's inode, which a network file system shows alike on all hosts.
    pub directory: Option<u64>,
    /// The digest of each, by the name under which the command or the loader asks for it.
    pub files: Vec<(Role, String, u64)>,
    pub mpi: Option<PathBuf>,
    /// Why the command cannot start.
    pub faults: BTreeSet<String>,
    /// The same for programs behind a script or wrapper, which may yet set up what they lack.
    pub inner_faults: BTreeSet<String>,
    /// The MPI program is behind a script or wrapper.
    pub is_wrapped: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    Program,
    Mpi,
    Library,
    Argument,
}

type Files = BTreeMap<(Role, String), PathBuf>;

#[derive(Debug, thiserror::Error)]
enum CannotStart {
    #[error("the working directory {path} cannot be entered: {1}", path = .0.display())]
    Directory(PathBuf, std::io::Error),
    #[error("{0} cannot be run: {1}")]
    Program(String, &'static str),
}

impl Inventory {
    /// It reads the user's files and runs `ldd`, and so may block.
    pub fn take(program: &Program, directory: &Path) -> Self {
        let mut inventory = Self::default();
        match inventory.fill(program, directory) {
            Ok(files) => {
                let digests = files.into_iter().filter_map(|((role, name), path)| {
                    Some((role, name, digest(&directory.join(path)).ok()?))
                });
                inventory.files = digests.collect();
            }
            Err(fault) => drop(inventory.faults.insert(fault.to_string())),
        }
        inventory
    }

    fn fill(&mut self, program: &Program, directory: &Path) -> Result<Files, CannotStart> {
        let entered = fs::metadata(directory.join("."))
            .map_err(|it| CannotStart::Directory(directory.into(), it));
        self.directory = Some(entered?.ino());
        let typed = program::name_of(program);
        let name = typed.display().to_string();
        let first = program::search(program, typed, directory)
            .and_then(|file| access(&directory.join(&file), AccessFlags::X_OK).map(|()| file))
            .map_err(|errno| CannotStart::Program(name.clone(), errno.desc()))?;
        if !directory.join(&first).is_file() {
            return Err(CannotStart::Program(name, "it is not a file"));
        }

        let mut executables = Executables::default();
        Search::new(program, directory, &mut executables);
        let mut files = Files::new();
        for ((directory, file), executable) in BTreeMap::from_iter(executables.kinds) {
            let is_first = file == first;
            let is_users = match executable.as_deref() {
                Ok(Executable::Linked(_) | Executable::Script(_)) => true,
                Err(why) => matches!(why, Unknown::MissingLibrary(_)),
                Ok(_) => false,
            };
            if is_first || is_users {
                let name = if is_first {
                    &name
                } else {
                    &file.display().to_string()
                };
                let located = Located {
                    program,
                    directory,
                    file,
                };
                let faults = self.add(name, &located, executable.as_deref().ok(), &mut files);
                match is_first {
                    true => self.faults.extend(faults),
                    false => self.inner_faults.extend(faults),
                }
            }
        }
        for argument in &program.argv[1..] {
            let name = argument.display().to_string();
            if !files.contains_key(&(Role::Program, name.clone())) {
                files.insert((Role::Argument, name), argument.into());
            }
        }
        Ok(files)
    }

    /// Returns what the executable lacks.
    fn add(
        &mut self,
        name: &str,
        located: &Located,
        executable: Option<&Executable>,
        files: &mut Files,
    ) -> Vec<String> {
        let path = located.directory.join(&located.file);
        // Python's patch level differs between hosts as harmlessly as a library's.
        let role = match python::is_interpreter(&path) {
            true => Role::Library,
            false => Role::Program,
        };
        files.insert((role, name.into()), path.clone());
        let mut roots = vec![path];
        match executable {
            Some(Executable::Script(words)) => {
                let interpreter = words
                    .first()
                    .filter(|it| !located.directory.join(it).is_file());
                let lack = interpreter.map(|it| format!("{name} lacks its interpreter {it}"));
                return Vec::from_iter(lack);
            }
            Some(Executable::Linked(linked)) if self.mpi.is_none() => {
                let library = &linked.mpi.object.path;
                self.is_wrapped = located.program.argv[0] != name;
                self.mpi = Some(library.clone());
                files.insert((Role::Mpi, "the MPI library".into()), library.clone());
                // Python opens these later, so `ldd` does not see them.
                if linked.package.is_some() {
                    roots.extend(linked.others.get(1).map(|it| it.path.clone()));
                    roots.push(library.clone());
                }
            }
            _ => {}
        }
        let own = Object::open(OWN_EXECUTABLE.as_ref());
        if let Some((own, its)) = own.zip(Object::open(&roots[0]))
            && own.architecture.0 == its.architecture.0
            && own.architecture.1 != its.architecture.1
        {
            return vec![format!("{name} is built for another kind of processor")];
        }
        let listing = ldd(&roots, located).unwrap_or_else(|error| {
            (self.inner_faults).insert(format!(
                "libraries are not checked, for want of ldd: {error}"
            ));
            String::new()
        });
        let mut faults = Vec::new();
        for line in listing.lines().map(str::trim) {
            match line.split_once(" => ") {
                // The MPI library that mpi4py opens first serves its extension.
                Some((library, "not found"))
                    if roots.len() > 1 && library.starts_with("libmpi.") => {}
                Some((library, "not found")) => faults.push(format!("{name} lacks {library}")),
                Some((library, place)) => {
                    let path = place.rsplit_once(" (").map_or(place, |(path, _)| path);
                    files.insert(
                        (Role::Library, library.into()),
                        located.directory.join(path),
                    );
                }
                // Such as a version of a symbol.
                None if line.contains("not found") || line.contains("error while") => {
                    faults.push(line.into());
                }
                None => {}
            }
        }
        faults
    }
}

/// The host's own loader has the last word on which libraries it finds, and whether they will do.
fn ldd(files: &[PathBuf], located: &Located) -> io::Result<String> {
    let mut ldd = Command::new("/usr/bin/ldd");
    ldd.args(files).current_dir(&located.directory);
    ldd.env_clear().envs(located.program.environment.iter());
    let output = ldd.env("LC_ALL", "C").stdin(Stdio::null()).output()?;
    Ok(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

fn digest(path: &Path) -> io::Result<u64> {
    // Opening a FIFO could wait for ever.
    if !path.is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let mut file = File::open(path)?;
    let size = file.metadata()?.len();
    let mut sample = Vec::from(size.to_le_bytes());
    (&mut file).take(SAMPLE).read_to_end(&mut sample)?;
    file.seek(SeekFrom::Start(size.saturating_sub(SAMPLE).max(SAMPLE)))?;
    file.take(SAMPLE).read_to_end(&mut sample)?;
    let digest = Sha256::digest(sample);
    Ok(u64::from_le_bytes(
        *digest.first_chunk().expect("it has 32 bytes"),
    ))
}
