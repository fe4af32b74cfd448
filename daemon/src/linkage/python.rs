//! Finds the mpi4py that a Python interpreter would import, where only one is possible.

use std::collections::BTreeSet;
use std::env;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use super::object::Object;
use super::{Located, Unknown, text_of};

/// The kernel reads no more of a script's first line.
const LONGEST_FIRST_LINE: u64 = 256;

pub(super) fn is_interpreter(file: &Path) -> bool {
    let version = file
        .file_name()
        .and_then(|name| name.to_str()?.strip_prefix("python"));
    version.is_some_and(|version| {
        version
            .bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b'.')
    })
}

/// The Python that a script's first line names, directly or through `env`.
pub(super) fn interpreter_of(script: &Path, located: &Located) -> Option<PathBuf> {
    let file = script.is_file().then(|| File::open(script).ok())??;
    let line = BufReader::new(file.take(LONGEST_FIRST_LINE))
        .lines()
        .next()?
        .ok()?;
    let mut words = line.strip_prefix("#!")?.split_whitespace();
    let name = words
        .next()
        .filter(|first| !first.ends_with("/env"))
        .or_else(|| words.next())?;
    located
        .command(name.as_ref())
        .filter(|file| is_interpreter(file))
}

pub(super) struct Mpi4py {
    interpreter: PathBuf,
    directory: PathBuf,
    /// Where the interpreter looks for packages.
    places: Vec<PathBuf>,
}

impl Mpi4py {
    pub fn find(interpreter: &Path, located: &Located) -> Result<Self, Unknown> {
        let places = places(interpreter, located).ok_or(Unknown::NoPackages)?;
        let copies = places
            .iter()
            .filter_map(|place| fs::canonicalize(place.join("mpi4py")).ok());
        let mut copies: BTreeSet<_> = copies.collect();
        match copies.pop_first() {
            Some(directory) if copies.is_empty() => Ok(Self {
                interpreter: interpreter.into(),
                directory,
                places,
            }),
            Some(_) => Err(Unknown::SeveralMpi4pys),
            None => Err(Unknown::NoMpi4py),
        }
    }

    /// The interpreter, and the extension that it will open.
    pub fn objects(&self) -> Result<Vec<Object>, Unknown> {
        let entries = fs::read_dir(&self.directory)
            .into_iter()
            .flatten()
            .flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let extensions: Vec<_> = names
            .filter(|name| name.starts_with("MPI.") && name.ends_with(".so"))
            .collect();
        // The wheels have one for each MPI, and choose as they are imported.
        let [extension] = &extensions[..] else {
            return Err(Unknown::UntiedMpi4py);
        };
        let objects = [
            Object::open(&self.interpreter),
            Object::open_library(&self.directory.join(extension)),
        ];
        objects
            .into_iter()
            .collect::<Option<_>>()
            .ok_or(Unknown::UnreadableMpi4py)
    }

    /// Whether the script could import UCX's own bindings.
    pub fn lies_beside_ucx(&self) -> bool {
        self.places.iter().any(|place| {
            ["ucp", "ucxx", "libucx"]
                .iter()
                .any(|name| place.join(name).exists())
        })
    }
}

fn places(interpreter: &Path, located: &Located) -> Option<Vec<PathBuf>> {
    if located.variable("PYTHONHOME").is_some() {
        return None;
    }
    let real = fs::canonicalize(interpreter).ok()?;
    let packages = Path::new("lib").join(real.file_name()?);
    let mut places = vec![located.directory.clone()];
    let listed = located
        .variable("PYTHONPATH")
        .into_iter()
        .flat_map(env::split_paths);
    places.extend(listed.map(|place| located.directory.join(place)));

    let environment = interpreter.parent()?.parent()?;
    let mut prefixes = Vec::new();
    let settings = text_of(&environment.join("pyvenv.cfg")).ok()?;
    prefixes.extend(settings.as_ref().map(|_| environment.to_owned()));
    if settings.is_none_or(|text| text.contains("include-system-site-packages = true")) {
        let prefix = real.parent()?.parent()?;
        let user = located.path_in("PYTHONUSERBASE");
        prefixes.extend(user.or_else(|| Some(located.path_in("HOME")?.join(".local"))));
        prefixes.push(prefix.into());
        // Debian's two.
        places.push(prefix.join("local").join(&packages).join("dist-packages"));
        places.push(prefix.join("lib/python3/dist-packages"));
    }
    places.extend(
        prefixes
            .iter()
            .map(|prefix| prefix.join(&packages).join("site-packages")),
    );
    Some(places)
}
