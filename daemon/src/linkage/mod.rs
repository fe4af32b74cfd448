//! Finds a program, its MPI library and the files that configure that, without running it.
//!
//! A node finds the library anew for each job. It all reads the user's files, and so may block.

mod command;
mod executable;
mod inventory;
mod loader;
mod object;
mod open_mpi;
mod program;
mod python;
mod shell;
mod trial;

use std::cell::RefCell;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{env, fs};

use client::Dialect;
use state_machine::{Linkage, MpiLibrary, Program, Ucx, WorkingDirectory};

use self::command::{Executables, Search};
use self::executable::Linked;
pub use self::inventory::{Inventory, Role};
use self::loader::{Family, Loader};
use self::object::Object;
pub(crate) use self::object::parse as parse_elf;
pub(crate) use self::program::Located;
pub use self::trial::LoadedMpi;

const LARGEST_FILE: u64 = 1 << 20;

/// Why a program's MPI library, or how it is configured, cannot be told.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Unknown {
    #[error("it runs nothing that is linked to a known MPI library")]
    NoMpi,
    #[error("it may use several MPI libraries, or one in several ways")]
    SeveralMpis,
    #[error("{} is linked statically", .0.display())]
    Static(PathBuf),
    #[error("what `{0}` runs or changes cannot be told")]
    Unclear(String),
    #[error("{} may give its program another library or other settings", .0.display())]
    Opaque(PathBuf),
    #[error("it may change {0}")]
    Changes(String),
    #[error("its script has a here-document, or other syntax that is not followed")]
    Syntax,
    #[error("it has too many commands to follow")]
    TooLong,
    #[error("its library {0} cannot be located")]
    MissingLibrary(String),
    #[error("{} cannot be read", .0.display())]
    Unreadable(PathBuf),
    #[error("{0} is set")]
    Variable(String),
    #[error("HOME is not set")]
    NoHome,
    #[error("{} is not of Open MPI 4.1, 5.0 or 6.0", .0.display())]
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
    #[error("the MPI library of its mpi4py cannot be told")]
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
}

/// Tells the launcher that commands were written for, by their MPI library. It reads each program
/// only once.
pub struct LibraryDialects(RefCell<(Program, Executables)>);

impl LibraryDialects {
    /// For commands that run in this process's environment.
    pub fn of_this_process() -> Self {
        let program = Program {
            argv: Vec::new(),
            directory: WorkingDirectory::Scratch,
            search_path: Vec::new(),
            environment: env::vars_os().collect(),
        };
        Self(RefCell::new((program, Executables::default())))
    }

    /// Unlike the choice of probes, this goes by what the command seems to run.
    pub fn of(
        &self,
        argv: &[OsString],
        directory: &Path,
        search_path: &[OsString],
    ) -> Option<Dialect> {
        let (program, executables) = &mut *self.0.borrow_mut();
        if program.search_path != search_path {
            program.search_path = search_path.into();
            executables.files.clear();
        }
        program.argv = argv.into();
        let search = Search::new(program, directory, executables);
        let mut dialects = search.found().map(|linked| match linked.mpi.family {
            Family::OpenMpi => Dialect::OpenMpi,
            Family::Mpich => Dialect::Hydra,
            Family::Intel => Dialect::Intel,
        });
        (dialects.next()).filter(|&first| dialects.all(|other| other == first))
    }
}

pub(crate) fn examine(located: &Located) -> Result<Linkage, Unknown> {
    let mut executables = Executables::default();
    let name = program::name_of(located.program).into();
    (executables.files).insert((located.directory.clone(), name), located.file.clone());
    let mut search = Search::new(located.program, &located.directory, &mut executables);
    search.confirm()?;
    let mut programs = Vec::from_iter(search.found());
    programs.sort_by_key(|&linked| std::ptr::from_ref(linked));
    programs.dedup_by_key(|linked| std::ptr::from_ref(*linked));
    let linkages = programs.iter().map(|it| describe(it, located.program));
    let mut linkages = linkages.collect::<Result<Vec<_>, _>>()?;
    linkages.dedup();
    let [linkage] = linkages.try_into().map_err(|_| Unknown::SeveralMpis)?;
    Ok(linkage)
}

fn describe(linked: &Linked, program: &Program) -> Result<Linkage, Unknown> {
    let located = &Located {
        program,
        directory: linked.directory.clone(),
        file: linked.others[0].path.clone(),
    };
    let (loader, mpi) = (Loader::new(located), &linked.mpi);
    let library = match mpi.family {
        Family::OpenMpi => MpiLibrary::OpenMpi(open_mpi::describe(mpi, &loader, located)?),
        Family::Mpich => MpiLibrary::Mpich {
            discovers_topology: discovers_topology(&mpi.object),
        },
        Family::Intel => MpiLibrary::Intel,
    };
    let core = loader.dependency(mpi, "libucs.");
    let can_load = |name| loader.find(name, &mpi.object, &mpi.inherited).is_some();
    // UCX's module may know where its runtime is.
    let module = core.as_ref().and_then(Object::origin);
    let has_rocm = module.is_some_and(|it| it.join("ucx/libuct_rocm.so.0").exists())
        || can_load("libhsa-runtime64.so.1");
    let ucx = core.map(|core| describe_ucx(&core, linked, located));
    Ok(Linkage {
        library,
        ucx: ucx.transpose()?,
        has_rocm,
        has_level_zero: can_load("libze_loader.so.1"),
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

fn describe_ucx(core: &Object, linked: &Linked, located: &Located) -> Result<Ucx, Unknown> {
    let package = linked.package.as_ref();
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
    let mut libraries = linked.others.iter().skip(1);
    let constants = core.section(".rodata").unwrap_or_default();
    Ok(Ucx {
        has_other_users: package.is_some_and(python::Mpi4py::lies_beside_ucx)
            || linked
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
