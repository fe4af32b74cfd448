//! Finds a program's MPI library, and the files that configure it, without running the program.
//!
//! Nothing is remembered from one job to the next. Each error says why the library cannot be told.

mod loader;
mod object;
mod open_mpi;
mod python;

use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use state_machine::{Linkage, MpiLibrary, Ucx};

use self::loader::{Closure, Loader};
use self::object::Object;
use super::program::{Located, search};

const LARGEST_FILE: u64 = 1 << 20;

impl Located<'_> {
    fn variable(&self, name: &str) -> Option<&OsStr> {
        self.program
            .environment
            .get(name)
            .filter(|value| !value.is_empty())
    }

    fn path_in(&self, name: &str) -> Option<PathBuf> {
        self.variable(name).map(|path| self.directory.join(path))
    }

    fn command(&self, name: &OsStr) -> Result<PathBuf, String> {
        let found = search(self.program, name, &self.directory);
        found
            .map(|file| self.directory.join(file))
            .map_err(|_| format!("{} is not found", name.display()))
    }
}

pub(super) fn examine(located: &Located) -> Result<Linkage, String> {
    let file = located.directory.join(&located.file);
    let loader = Loader::new(located);
    let mut package = None;
    let closure = match Object::open(&file) {
        Some(object) if !python::is_interpreter(&file) => loader.load(vec![object])?,
        object => {
            let interpreter = match object {
                Some(_) => file,
                None => python::interpreter_of(&file, located)
                    .ok_or("it is a script, or not readable")?,
            };
            loader.load(
                package
                    .insert(python::Mpi4py::find(&interpreter, located)?)
                    .objects()?,
            )?
        }
    };
    let mpi = match &closure.mpi[..] {
        [mpi] => mpi,
        [] => return Err("it is linked to no MPI library that is known".into()),
        _ => return Err("it is linked to several MPI libraries".into()),
    };
    let library = match mpi.name.as_str() {
        loader::OPEN_MPI => MpiLibrary::OpenMpi(open_mpi::describe(mpi, &loader, located)?),
        _ => MpiLibrary::Mpich {
            discovers_topology: discovers_topology(&mpi.object),
        },
    };
    let core = mpi
        .object
        .needed
        .iter()
        .find(|name| name.starts_with("libucs."));
    let ucx = core.and_then(|name| loader.find(name, &mpi.object, &mpi.inherited));
    let ucx = ucx.map(|core| describe_ucx(&core, &closure, package.as_ref(), located));
    Ok(Linkage {
        library,
        ucx: ucx.transpose()?,
    })
}

/// Later releases than 4.0, whose library is `.so.12.2`, may ask for `PMI_hwloc_xmlfile`.
fn discovers_topology(mpich: &Object) -> bool {
    let file = fs::canonicalize(&mpich.path).unwrap_or_default();
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    [".so.12.1.", ".so.12.2."]
        .iter()
        .any(|it| name.contains(it))
        && mpich.needed.iter().any(|name| name == "libhwloc.so.15")
}

fn describe_ucx(
    core: &Object,
    closure: &Closure,
    package: Option<&python::Mpi4py>,
    located: &Located,
) -> Result<Ucx, String> {
    let beside = core.origin().map(|libraries| libraries.join("../etc"));
    let directories = [
        Some("/etc/ucx".into()),
        beside.as_ref().map(|etc| etc.join("ucx")),
        beside,
        located.path_in("HOME"),
        located.path_in("UCX_CONFIG_DIR"),
        Some(located.directory.clone()),
    ];
    let files = directories
        .into_iter()
        .flatten()
        .filter_map(|directory| text_of(&directory.join("ucx.conf")).transpose());
    let calls_ucx = |name: &String| {
        ["libucp.", "libuct.", "libucc.", "liboshmem."]
            .iter()
            .any(|start| name.starts_with(start))
    };
    // The program's own constructors run after those of every library.
    let mut libraries = closure.others.iter().skip(1);
    let constants = core.section(".rodata").unwrap_or_default();
    Ok(Ucx {
        has_other_users: package.is_some_and(python::Mpi4py::lies_beside_ucx)
            || closure
                .others
                .iter()
                .any(|object| object.needed.iter().any(calls_ucx)),
        loads_before_threads: package.is_none() && !libraries.any(Object::may_start_threads),
        knows_grace: object::has(&constants, "BISTRO_GRACE_DURATION\0"),
        knows_modules: object::has(&constants, "\0MODULES\0"),
        files: files.collect::<Result<_, _>>()?,
    })
}

/// `None` if there is no such file.
fn text_of(path: &Path) -> Result<Option<String>, String> {
    let bytes = match fs::metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        // Opening a FIFO could wait for ever.
        Ok(file) if file.is_file() && file.len() <= LARGEST_FILE => fs::read(path).ok(),
        _ => None,
    };
    let bytes = bytes.ok_or_else(|| format!("{} cannot be read", path.display()))?;
    Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
}
