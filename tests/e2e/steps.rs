//! Runs `mpi_steps` and `pmix_steps`, whose arguments say what their ranks do. The C files list the
//! steps.

use crate::harness::{Library, Mpi, Need, Pmix, Script, Testbed, sh};

/// Where a test's four slots are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Site {
    OneNode,
    Ssh,
    Slurm,
}

impl Site {
    pub fn all() -> impl Iterator<Item = Self> {
        Self::local_and_remote().chain(Testbed.is_met().then_some(Self::Slurm))
    }

    pub fn local_and_remote() -> impl Iterator<Item = Self> {
        let remote = Testbed.is_met().then_some(Self::Ssh);
        [Self::OneNode].into_iter().chain(remote)
    }

    /// The host of each slot.
    pub fn hosts(self) -> [&'static str; 4] {
        match self {
            Self::OneNode => ["head"; 4],
            Self::Ssh | Self::Slurm => ["node1", "node1", "node2", "node2"],
        }
    }

    /// A script in which `run` is rankrun on these slots, and prints its status unless that is 0.
    pub fn script(self, text: &str) -> Script {
        println!("{self:?}");
        let launcher = match self {
            Self::OneNode => "rankrun -H head:4",
            Self::Ssh => "rankrun -H node1:2,node2:2",
            Self::Slurm => "salloc -Q -N2 --ntasks-per-node=2 rankrun",
        };
        let script = sh(format!(
            "run() {{ {launcher} --bind-to none \"$@\" || echo \"status $?\"; }}\n{text}"
        ));
        match self {
            // Jobs share no memory with each other, and a lone test host has only loopback.
            Self::OneNode => script.env("OMPI_MCA_btl_tcp_if_include", "lo"),
            Self::Ssh => script.nodes(2),
            Self::Slurm => script.nodes(2).slurm(),
        }
    }
}

/// Gives the script `./mpi_steps`.
pub fn with_mpi(script: Script, mpi: Mpi) -> Script {
    println!("{mpi:?}");
    let script = script.program(mpi, "mpi_steps");
    // After a disconnect, MPICH leaves requests of which UCX warns on stdout.
    let script = script.env("UCX_LOG_LEVEL", "error");
    // A rank that outlives its peer may log an error.
    let script = script.env("UCX_LOG_FILE", "stderr");
    // The file of Open MPI's trial of POSIX shared memory can stay: see Clean-up in docs/faults.md.
    let script = script.env("OMPI_MCA_shmem", "mmap");
    script.env("OMPI_MCA_mpi_yield_when_idle", "1")
}

/// Gives the script `./pmix_steps`.
pub fn with_pmix(script: Script) -> Script {
    script.program(Pmix::V4, "pmix_steps")
}

/// Debian's MPICH 4.0 cannot spawn under any launcher.
pub fn spawning_mpis() -> impl Iterator<Item = Mpi> {
    Mpi::installed().filter(|&mpi| mpi != Mpi::Mpich4)
}
