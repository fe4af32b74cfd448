//! Finds a program's libraries in the order and by the rules of glibc's dynamic loader.

use std::cell::OnceCell;
use std::collections::{HashSet, VecDeque};
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::object::{self, Object};
use super::{Located, Unknown};

/// The number that follows differs from one MPI to another, and does not tell them apart.
const MPI_NAMES: [&str; 3] = ["libmpi.so", "libmpich.so", "libmpi_abi.so"];

/// The languages' own libraries lead to no MPI and start no thread as they load.
#[rustfmt::skip]
const RUNTIMES: [&str; 13] = [
    "ld-linux", "libc.", "libm.", "libmvec.", "libdl.", "librt.", "libutil.", "libpthread.",
    "libgcc_s.", "libstdc++.", "libgfortran.", "libquadmath.", "libgomp.",
];

pub(super) struct Loader<'a> {
    located: &'a Located<'a>,
    /// The bytes of `/etc/ld.so.cache`.
    system: OnceCell<Vec<u8>>,
}

#[derive(Default)]
pub(super) struct Closure {
    /// What these need in turn is left out.
    pub mpi: Vec<Mpi>,
    /// The program comes first.
    pub others: Vec<Object>,
}

#[derive(Clone, Copy)]
pub(super) enum Family {
    OpenMpi,
    /// With MVAPICH and others that derive from it.
    Mpich,
    Intel,
}

impl Family {
    fn of(name: &str, library: &Object) -> Option<Self> {
        MPI_NAMES.iter().find(|start| name.starts_with(*start))?;
        if library
            .needed
            .iter()
            .any(|it| it.starts_with("libopen-pal") || it.starts_with("libopen_mpi"))
        {
            return Some(Self::OpenMpi);
        }
        let symbols = library.section(".dynstr")?;
        match object::has(&symbols, "\0I_MPI_") {
            true => Some(Self::Intel),
            false => object::has(&symbols, "\0MPIR_").then_some(Self::Mpich),
        }
    }
}

pub(super) struct Mpi {
    pub family: Family,
    pub object: Object,
    /// The `rpath` directories of those that led to it.
    pub inherited: Vec<PathBuf>,
}

impl<'a> Loader<'a> {
    pub fn new(located: &'a Located) -> Self {
        Self {
            located,
            system: OnceCell::new(),
        }
    }

    /// `roots` is the program, and the modules that it will open.
    pub fn load(&self, mut roots: Vec<Object>) -> Result<Closure, Unknown> {
        let program = &mut roots[0];
        let preloaded = self
            .located
            .variable("LD_PRELOAD")
            .unwrap_or_default()
            .to_string_lossy();
        let preloaded = preloaded.split([' ', ':']).filter(|name| !name.is_empty());
        program.needed.splice(..0, preloaded.map(String::from));
        let of_program = program.directories(&program.rpath);

        let mut queue: VecDeque<_> = roots
            .into_iter()
            .map(|root| (root, of_program.clone()))
            .collect();
        let (mut closure, mut seen) = (Closure::default(), HashSet::new());
        while let Some((dependent, inherited)) = queue.pop_front() {
            for name in &dependent.needed {
                if RUNTIMES.iter().any(|start| name.starts_with(start))
                    || !seen.insert(name.clone())
                {
                    continue;
                }
                let mut object = (self.find(name, &dependent, &inherited))
                    .ok_or_else(|| Unknown::MissingLibrary(name.clone()))?;
                let inherited =
                    [dependent.directories(&dependent.rpath), inherited.clone()].concat();
                let name = name.rsplit('/').next().unwrap_or(name).to_owned();
                // The loader also knows a library by the name that it gives itself.
                seen.extend(object.soname.clone());
                if let Some(family) = Family::of(&name, &object) {
                    closure.mpi.push(Mpi {
                        family,
                        object,
                        inherited,
                    });
                } else {
                    if is_binding(&name) {
                        object.needed.retain(|name| name.starts_with("libmpi"));
                    }
                    queue.push_back((object, inherited));
                }
            }
            closure.others.push(dependent);
        }
        Ok(closure)
    }

    /// The library that MPI's own needs, and whose name begins so.
    pub fn dependency(&self, mpi: &Mpi, start: &str) -> Option<Object> {
        let name = mpi.object.needed.iter().find(|it| it.starts_with(start))?;
        self.find(name, &mpi.object, &mpi.inherited)
    }

    pub fn find(&self, name: &str, dependent: &Object, inherited: &[PathBuf]) -> Option<Object> {
        let open = |path: &Path| {
            let object = Object::open_library(&self.located.directory.join(path));
            object.filter(|object| object.architecture == dependent.architecture)
        };
        if name.contains('/') {
            return open(name.as_ref());
        }
        let mut directories = dependent.directories(&dependent.rpath);
        if dependent.runpath.is_none() {
            directories.extend_from_slice(inherited);
        }
        directories.extend(
            self.located
                .variable("LD_LIBRARY_PATH")
                .into_iter()
                .flat_map(env::split_paths),
        );
        directories.extend(dependent.directories(&dependent.runpath));
        for directory in directories {
            // Only the loader knows what `$LIB` and `$PLATFORM` stand for, or splits at a semicolon.
            if directory
                .as_os_str()
                .as_bytes()
                .iter()
                .any(|byte| b"$;".contains(byte))
            {
                return None;
            }
            if let Some(object) = open(&directory.join(name)) {
                return Some(object);
            }
        }
        let cache = self
            .system
            .get_or_init(|| fs::read("/etc/ld.so.cache").unwrap_or_default());
        let usual = ["/lib64", "/usr/lib64", "/lib", "/usr/lib"]
            .map(|directory| Path::new(directory).join(name));
        cached(cache, name)
            .find_map(open)
            .or_else(|| usual.iter().find_map(|path| open(path)))
    }
}

/// MPI's Fortran and C++ interfaces are linked to all that the library itself is, UCX included.
fn is_binding(name: &str) -> bool {
    [
        "libmpi_",
        "libmpifort.",
        "libmpicxx.",
        "libmpichfort.",
        "libmpichcxx.",
    ]
    .iter()
    .any(|start| name.starts_with(start))
}

/// The paths that `ldconfig` has listed under a name.
fn cached<'a>(cache: &'a [u8], name: &'a str) -> impl Iterator<Item = &'a Path> {
    const HEADER: usize = 48;
    const ENTRY: usize = 24;
    // Before glibc 2.32, a table in an older format comes first.
    let start = memchr::memmem::find(cache, b"glibc-ld.so.cache1.1");
    let cache = &cache[start.unwrap_or(cache.len())..];
    let number =
        move |at: usize| Some(u32::from_ne_bytes(*cache.get(at..)?.first_chunk()?) as usize);
    let string = move |at| {
        Some(
            CStr::from_bytes_until_nul(cache.get(number(at)?..)?)
                .ok()?
                .to_bytes(),
        )
    };
    let entries = (HEADER..cache.len())
        .step_by(ENTRY)
        .take(number(20).unwrap_or(0));
    let named = entries.filter(move |entry| string(entry + 4) == Some(name.as_bytes()));
    named.filter_map(move |entry| Some(Path::new(OsStr::from_bytes(string(entry + 8)?))))
}

#[cfg(test)]
mod tests {
    use super::super::object::tests::damaged;
    use super::*;

    proptest::proptest! {
        #[test]
        fn a_damaged_cache_causes_no_panic(cache in damaged("/etc/ld.so.cache")) {
            cached(&cache, "libc.so.6").for_each(drop);
        }
    }
}
