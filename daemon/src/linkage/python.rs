//! Finds the mpi4py that a Python interpreter would import, where only one is possible.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::loader::Loader;
use super::object::Object;
use super::{Located, Unknown, text_of};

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

pub(super) struct Mpi4py {
    directory: PathBuf,
    /// The virtual environment, the user's directory and the installation, as far as they count.
    prefixes: Vec<PathBuf>,
    /// Where the interpreter looks for packages.
    places: Vec<PathBuf>,
}

impl Mpi4py {
    pub fn find(interpreter: &Path, located: &Located) -> Result<Self, Unknown> {
        let (prefixes, places) = places(interpreter, located).ok_or(Unknown::NoPackages)?;
        let copies = places
            .iter()
            .filter_map(|place| fs::canonicalize(place.join("mpi4py")).ok());
        let mut copies: BTreeSet<_> = copies.collect();
        match copies.pop_first() {
            Some(directory) if copies.is_empty() => Ok(Self {
                directory,
                prefixes,
                places,
            }),
            Some(_) => Err(Unknown::SeveralMpi4pys),
            None => Err(Unknown::NoMpi4py),
        }
    }

    /// The extension that will be imported. A library that is opened before it becomes one that
    /// the interpreter needs.
    pub fn extension(
        &self,
        interpreter: &mut Object,
        loader: &Loader,
        located: &Located,
    ) -> Result<Object, Unknown> {
        let entries = fs::read_dir(&self.directory)
            .into_iter()
            .flatten()
            .flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let extensions: Vec<_> = names
            .filter(|name| name.starts_with("MPI.") && name.ends_with(".so"))
            .collect();
        let extension = match &extensions[..] {
            [extension] => extension,
            // The wheels have one for each MPI, and choose by the library that they find.
            _ => {
                let library = self.library_of_wheel(interpreter, loader, located)?;
                let soname = library.soname.unwrap_or_default();
                let start = match soname.as_str() {
                    "libmpi.so.40" => "MPI.openmpi.",
                    "libmpi.so.12" => "MPI.mpich.",
                    _ => return Err(Unknown::UntiedMpi4py),
                };
                (interpreter.needed).push(library.path.to_string_lossy().into());
                (extensions.iter().find(|name| name.starts_with(start)))
                    .ok_or(Unknown::UntiedMpi4py)?
            }
        };
        Object::open_library(&self.directory.join(extension)).ok_or(Unknown::UnreadableMpi4py)
    }

    fn library_of_wheel(
        &self,
        interpreter: &Object,
        loader: &Loader,
        located: &Located,
    ) -> Result<Object, Unknown> {
        let mut choosers = ["MPI4PY_LIBMPI", "MPI4PY_MPIABI"].into_iter();
        if let Some(name) = choosers.find(|name| located.variable(name).is_some()) {
            return Err(Unknown::Variable(name.into()));
        }
        let prefixes = self.prefixes.iter().filter(|&it| it != Path::new("/usr"));
        // Last comes the loader's own search.
        let directories = (prefixes.map(|prefix| prefix.join("lib"))).chain([PathBuf::new()]);
        let names = ["libmpi.so", "libmpi.so.12", "libmpi.so.40"];
        let mut paths = directories.flat_map(|directory| names.map(|name| directory.join(name)));
        let inherited = interpreter.directories(&interpreter.rpath);
        (paths.find_map(|path| loader.find(path.to_str()?, interpreter, &inherited)))
            .ok_or(Unknown::UntiedMpi4py)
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

/// The prefixes, and where packages are looked for.
fn places(interpreter: &Path, located: &Located) -> Option<(Vec<PathBuf>, Vec<PathBuf>)> {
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
    Some((prefixes, places))
}
