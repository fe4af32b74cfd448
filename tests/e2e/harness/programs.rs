//! The MPI and PMIx libraries under test, and the C programs of `tests/programs/` built on them.

use std::fmt::Debug;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Need, PROJECT};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mpi {
    /// 3.1, with the PMIx 2 of its tarball. It is not in `ALL`, since it has tests of its own.
    OpenMpi3,
    /// Debian's 4.1, on libpmix 4.2.
    OpenMpi4,
    /// 4.1.6 with the PMIx 3.2 of its tarball.
    OpenMpi4Bundled,
    /// 5.0, on libpmix 5.0. Its `bin/python` has mpi4py and numpy.
    OpenMpi5,
    /// Debian's. Across nodes it often deadlocks in `MPI_Finalize`, so no test may wait for that.
    Mpich4,
    Mpich5,
    /// MVAPICH 4.1, of MPICH's family.
    Mvapich,
    /// Intel MPI 2021, of MPICH's family.
    Intel,
}

impl Mpi {
    pub fn is_open_mpi(self) -> bool {
        matches!(
            self,
            Self::OpenMpi3 | Self::OpenMpi4 | Self::OpenMpi4Bundled | Self::OpenMpi5
        )
    }
}

/// Only 4.2 comes with headers, so every program is compiled with those, and must keep to what its
/// own library exports. `LIBPMIX` is defined as that library's major version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pmix {
    /// The copy within Open MPI 4.1.6.
    V3 = 3,
    V4,
    V5,
    V6,
}

/// What a C program can be built on.
pub trait Library: Copy + Debug + 'static {
    const ALL: &[Self];

    /// Where `contrib/test` installs it. `None` for Debian's.
    fn prefix(self) -> Option<PathBuf>;

    /// For the system's `cc`.
    fn flags(self) -> Vec<String>;

    /// Those that are at hand. The user is told of the others.
    fn installed() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(Need::is_met)
    }
}

impl<L: Library> Need for L {
    fn lack(&self) -> Option<String> {
        let missing = !self.prefix()?.join("lib").exists();
        missing.then(|| format!("{self:?} is missing; contrib/test installs it"))
    }
}

impl Library for Mpi {
    const ALL: &[Self] = &[
        Self::OpenMpi4,
        Self::OpenMpi4Bundled,
        Self::OpenMpi5,
        Self::Mpich4,
        Self::Mpich5,
        Self::Mvapich,
        Self::Intel,
    ];

    fn prefix(self) -> Option<PathBuf> {
        match self {
            Self::OpenMpi4 | Self::Mpich4 => None,
            Self::OpenMpi3 => Some(installed_prefix("openmpi3")),
            Self::OpenMpi4Bundled => Some(installed_prefix("openmpi4-bundled")),
            Self::OpenMpi5 => Some(installed_prefix("openmpi5")),
            Self::Mpich5 => Some(installed_prefix("mpich5")),
            Self::Mvapich => Some(installed_prefix("mvapich")),
            Self::Intel => Some(installed_prefix("intel")),
        }
    }

    fn flags(self) -> Vec<String> {
        match (self, self.prefix()) {
            (_, Some(prefix)) => {
                let include = vec![format!("-I{}/include", prefix.display())];
                [include, link(&prefix.join("lib"), "-lmpi")].concat()
            }
            (Self::Mpich4, None) => pkg_config(&["--cflags", "--libs", "mpich"]),
            (_, None) => pkg_config(&["--cflags", "--libs", "ompi-c"]),
        }
    }
}

impl Library for Pmix {
    const ALL: &[Self] = &[Self::V3, Self::V4, Self::V5, Self::V6];

    fn prefix(self) -> Option<PathBuf> {
        match self {
            Self::V3 => Mpi::OpenMpi4Bundled.prefix(),
            Self::V4 => None,
            Self::V5 => Mpi::OpenMpi5.prefix(),
            Self::V6 => Some(installed_prefix("pmix6")),
        }
    }

    fn flags(self) -> Vec<String> {
        let mut flags = pkg_config(&["--cflags", "pmix"]);
        flags.push(format!("-DLIBPMIX={}", self as u8));
        flags.extend(match (self, self.prefix()) {
            (Self::V3, Some(prefix)) => link(&prefix.join("lib/openmpi"), "-l:mca_pmix_pmix3x.so"),
            (_, Some(prefix)) => link(&prefix.join("lib"), "-lpmix"),
            (_, None) => pkg_config(&["--libs", "pmix"]),
        });
        flags
    }
}

/// Slurm's PMI-2 client library.
#[derive(Clone, Copy, Debug)]
pub struct Pmi2;

impl Library for Pmi2 {
    const ALL: &[Self] = &[Self];

    fn prefix(self) -> Option<PathBuf> {
        None
    }

    fn flags(self) -> Vec<String> {
        vec!["-lpmi2".into()]
    }
}

/// A Python with other projects' packages.
#[derive(Clone, Copy, Debug)]
pub enum Python {
    /// dask-mpi, on Open MPI 5.
    Dask,
    /// PyTorch, Lightning and JAX.
    Torch,
    /// A virtual environment with mpi4py, Open MPI 5, executorlib and py-spy from PyPI.
    Wheels,
}

impl Python {
    pub fn path(self) -> PathBuf {
        installed_prefix(&format!("{self:?}").to_lowercase()).join("bin/python")
    }
}

impl Need for Python {
    fn lack(&self) -> Option<String> {
        let missing = !self.path().exists();
        missing.then(|| format!("{self:?} is missing; contrib/test installs it"))
    }
}

pub(super) fn installed_prefix(name: &str) -> PathBuf {
    let home = std::env::home_dir().unwrap();
    home.join(".cache/rankrun-test").join(name)
}

fn link(directory: &Path, library: &str) -> Vec<String> {
    let directory = directory.display();
    vec![
        format!("-L{directory}"),
        format!("-Wl,-rpath,{directory}"),
        library.into(),
    ]
}

fn pkg_config(arguments: &[&str]) -> Vec<String> {
    let flags = succeed(Command::new("pkg-config").args(arguments));
    flags.split_whitespace().map(str::to_owned).collect()
}

fn succeed(command: &mut Command) -> String {
    let output = command.output();
    let output = output.unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}:\n{stderr}");
    String::from_utf8(output.stdout).unwrap()
}

/// Builds `tests/programs/NAME.c`, unless it has been built from the same text and flags.
pub(super) fn compile(name: &str, flags: &[String]) -> PathBuf {
    let source = Path::new(PROJECT).join(format!("tests/programs/{name}.c"));
    let siblings = fs::read_dir(source.parent().unwrap()).unwrap();
    let mut inputs: Vec<_> = siblings.map(|entry| entry.unwrap().path()).collect();
    inputs.retain(|path| *path == source || path.extension() == Some("h".as_ref()));
    inputs.sort();
    let texts: Vec<_> = inputs.iter().map(|path| fs::read(path).unwrap()).collect();
    let mut hasher = DefaultHasher::new();
    (name, texts, flags).hash(&mut hasher);

    let cache = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let program = cache.join(format!("program-{:016x}", hasher.finish()));
    let turn = File::create(program.with_extension("lock")).unwrap();
    turn.lock().unwrap();
    if !program.exists() {
        let draft = program.with_extension("draft");
        let mut cc = Command::new("cc");
        cc.args(["-Wall", "-Werror", "-pthread", "-o"]).arg(&draft);
        succeed(cc.arg(&source).args(flags));
        fs::rename(draft, &program).unwrap();
    }
    program
}
