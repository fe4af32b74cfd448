//! Finds a program, its MPI library and the files that configure that, without running it.
//!
//! Nothing is remembered from one job to the next. It all reads the user's files, and so may block.

mod loader;
mod object;
mod open_mpi;
mod program;
mod python;

use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use state_machine::{Linkage, MpiLibrary, Ucx};

use self::loader::{Closure, Loader};
use self::object::Object;
pub(crate) use self::program::Located;
use self::program::search;

const LARGEST_FILE: u64 = 1 << 20;

/// Why a program's MPI library, or how it is configured, cannot be told.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unknown {
    #[error("it is a script, or not readable")]
    Script,
    #[error("it is linked to no MPI library that is known")]
    NoMpi,
    #[error("it is linked to several MPI libraries")]
    SeveralMpis,
    #[error("its library {0} cannot be located")]
    MissingLibrary(String),
    #[error("{} cannot be read", .0.display())]
    Unreadable(PathBuf),
    #[error("{0} is set")]
    Variable(String),
    #[error("HOME is not set")]
    NoHome,
    #[error("{} is not of Open MPI 4.1 or 5.0", .0.display())]
    OtherSeries(PathBuf),
    #[error("its site's parameters are not in {}", .0.display())]
    NoSiteFile(PathBuf),
    #[error("the parameter file {0} is missing")]
    NoParameterFile(String),
    #[error("its Python's packages cannot be located")]
    NoPackages,
    #[error("its Python has no mpi4py")]
    NoMpi4py,
    #[error("its Python has several copies of mpi4py")]
    SeveralMpi4pys,
    #[error("its mpi4py is not tied to one MPI library")]
    UntiedMpi4py,
    #[error("its mpi4py cannot be read")]
    UnreadableMpi4py,
}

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

    fn command(&self, name: &OsStr) -> Option<PathBuf> {
        let found = search(self.program, name, &self.directory).ok()?;
        Some(self.directory.join(found))
    }
}

pub(crate) fn examine(located: &Located) -> Result<Linkage, Unknown> {
    let file = located.directory.join(&located.file);
    let loader = Loader::new(located);
    let mut package = None;
    let closure = match Object::open(&file) {
        Some(object) if !python::is_interpreter(&file) => loader.load(vec![object])?,
        object => {
            let interpreter = match object {
                Some(_) => file,
                None => python::interpreter_of(&file, located).ok_or(Unknown::Script)?,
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
        [] => return Err(Unknown::NoMpi),
        _ => return Err(Unknown::SeveralMpis),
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
) -> Result<Ucx, Unknown> {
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
fn text_of(path: &Path) -> Result<Option<String>, Unknown> {
    let bytes = match fs::metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        // Opening a FIFO could wait for ever.
        Ok(file) if file.is_file() && file.len() <= LARGEST_FILE => fs::read(path).ok(),
        _ => None,
    };
    let bytes = bytes.ok_or_else(|| Unknown::Unreadable(path.into()))?;
    Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
}
