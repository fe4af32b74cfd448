//! What a node finds out about a program's MPI library, without running the program.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Linkage {
    pub library: MpiLibrary,
    /// Present if loading the MPI library loads UCX.
    pub ucx: Option<Ucx>,
    /// It could load ROCm, and so compute on AMD's graphics.
    pub has_rocm: bool,
    /// The same for Level Zero and Intel's.
    pub has_level_zero: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MpiLibrary {
    OpenMpi(OpenMpi),
    Mpich {
        /// Each rank discovers the node with hwloc 2, and asks the launcher for no topology.
        discovers_topology: bool,
    },
    Intel,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenMpi {
    pub series: OpenMpiSeries,
    /// The text of each parameter file that it reads, strongest first.
    pub files: Vec<String>,
    /// The text of the site's file that outranks the environment.
    pub overrides: String,
    /// Its libfabric may have a provider that Open MPI takes on plain Ethernet.
    pub software_fabric: bool,
}

/// The releases whose choice of components is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenMpiSeries {
    /// From 4.1.1. Earlier ones take UCX whatever the hardware.
    V4_1,
    /// And 6.0, which chooses alike.
    V5_0,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ucx {
    /// Something besides the MPI library may call it.
    pub has_other_users: bool,
    /// It is loaded before the process can have a second thread.
    pub loads_before_threads: bool,
    /// It knows `UCX_MEM_BISTRO_GRACE_DURATION`. UCX warns of variables that it does not know.
    pub knows_grace: bool,
    /// It knows `UCX_MODULES`.
    pub knows_modules: bool,
    /// The text of each `ucx.conf` that it may read.
    pub files: Vec<String>,
}
