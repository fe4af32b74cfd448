//! All that a plan depends on besides the command line.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::iter::successors;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use client::{Dialect, Limits};
use placement::LocalNames;

use super::Error;

const MOST_LINKS: usize = 8;
const LARGEST_FILE: u64 = 64 << 20;

type LibraryDialect = dyn Fn(&[OsString], &Path, &[OsString]) -> Option<Dialect>;
type Reader = dyn Fn(&Path) -> io::Result<Vec<u8>>;

pub struct Context {
    pub environment: BTreeMap<OsString, OsString>,
    /// The working directory, which is absolute.
    pub directory: PathBuf,
    pub local: LocalNames,
    pub pid: u32,
    pub nonce: u64,
    /// What the command was called by: a path, or a name on `PATH`.
    pub command: PathBuf,
    /// By no other launcher's name, or to run a job in a DVM.
    pub is_called_rankrun: bool,
    pub read_link: fn(&Path) -> Option<PathBuf>,
    /// Of the MPI library that a program with these arguments, directory and `--path` uses.
    pub dialect_of_library: Box<LibraryDialect>,
    pub read: Box<Reader>,
    pub is_file: fn(&Path) -> bool,
    /// What a scheduler's command prints.
    pub output: fn(&[&str]) -> io::Result<String>,

    pub limits: Limits,
}

impl Context {
    pub fn of_this_process() -> Result<Self, Error> {
        let pid = std::process::id();
        let libraries = daemon::LibraryDialects::of_this_process();
        Ok(Self {
            environment: std::env::vars_os().collect(),
            directory: working_directory().map_err(Error::NoDirectory)?,
            local: daemon::local_names().with_node_name(std::env::var("SLURMD_NODENAME").ok()),
            pid,
            nonce: RandomState::new().hash_one(pid),
            command: PathBuf::new(),
            is_called_rankrun: true,
            read_link: |path| fs::read_link(path).ok(),
            dialect_of_library: Box::new(move |argv, directory, path| {
                libraries.of(argv, directory, path)
            }),
            read: Box::new(read_limited),
            is_file: Path::is_file,
            output,

            limits: daemon::own_limits(),
        })
    }

    /// A variable that is set and not empty.
    pub(super) fn variable_os(&self, name: &str) -> Option<&OsStr> {
        let value = self.environment.get(OsStr::new(name))?;
        (!value.is_empty()).then_some(value)
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variable_os(name)?.to_str()
    }

    /// This process is a rank of another run.
    pub(super) fn is_nested(&self) -> bool {
        ["OMPI_COMM_WORLD_RANK", "PMIX_RANK"]
            .iter()
            .any(|name| self.variable_os(name).is_some())
    }

    pub(super) fn search_path(&self) -> impl Iterator<Item = PathBuf> {
        std::env::split_paths(self.variable_os("PATH").unwrap_or_default())
    }

    /// The path, and each that its links lead to.
    pub(super) fn links_from(&self, path: &Path) -> Vec<PathBuf> {
        let follow = |link: &PathBuf| Some(link.parent()?.join((self.read_link)(link)?));
        Vec::from_iter(successors(Some(path.into()), follow).take(MOST_LINKS))
    }

    /// The command's file name, and those of the links between it and the binary.
    pub(super) fn command_names(&self) -> Vec<String> {
        let mut on_path = self.search_path().map(|it| it.join(&self.command));
        let is_bare = self.command.parent() == Some(Path::new(""));
        let found = is_bare
            .then(|| on_path.find(|it| (self.is_file)(it)))
            .flatten();
        let links = self.links_from(found.as_ref().unwrap_or(&self.command));
        let names = links.iter().filter_map(|link| link.file_name());
        // Open MPI 5's `mpirun` may run us under any name.
        let handed_over = self
            .variable("OMPI_TOOL_NAME")
            .map(|name| format!("{name}.openmpi"));
        names
            .map(|name| name.to_string_lossy().into())
            .chain(handed_over)
            .collect()
    }

    pub(super) fn absolute(&self, path: impl AsRef<Path>) -> PathBuf {
        self.directory.join(path).components().collect()
    }

    /// A file's text without its byte-order mark, and with `\n` for every kind of line end.
    pub(super) fn text(&self, path: &Path) -> io::Result<String> {
        let bytes = (self.read)(path)?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
    }

    /// The text of a file that the user named as a `kind`, such as "hostfile".
    pub fn named_file(&self, kind: &'static str, path: &Path) -> Result<String, Error> {
        self.text(path).map_err(|source| Error::Unreadable {
            kind,
            path: path.to_owned(),
            source,
        })
    }
}

/// The shell's name for it where that is right: other hosts are likelier to have an automounted
/// directory under that name than under the resolved one.
fn working_directory() -> io::Result<PathBuf> {
    let identity = |path: &Path| fs::metadata(path).map(|it| (it.dev(), it.ino())).ok();
    let resolved = std::env::current_dir()?;
    let typed = std::env::var_os("PWD").map(PathBuf::from).filter(|typed| {
        typed.is_absolute() && (*typed == resolved || identity(typed) == identity(&resolved))
    });
    Ok(typed.unwrap_or(resolved))
}

fn output(words: &[&str]) -> io::Result<String> {
    let output = Command::new(words[0]).args(&words[1..]).output()?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    match output.status.success() {
        true => Ok(text(&output.stdout)),
        false => Err(io::Error::other(text(&output.stderr))),
    }
}

fn read_limited(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let length = File::open(path)?
        .take(LARGEST_FILE + 1)
        .read_to_end(&mut bytes)?;
    if length as u64 > LARGEST_FILE {
        let limit = LARGEST_FILE >> 20;
        return Err(io::Error::other(format!("it is larger than {limit} MiB")));
    }
    Ok(bytes)
}
