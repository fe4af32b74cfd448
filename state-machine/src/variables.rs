//! Which environment variables hold only where they were set. A trailing `*` marks a prefix.

use std::ffi::OsStr;

/// A node's login or scheduler sets these, and the launcher's values would be wrong there.
#[rustfmt::skip]
const NODE_OWN: &[&str] = &[
    "HOST", "HOSTNAME", "SSH_*", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY",
    "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR", "XDG_SESSION_*", "KRB5CCNAME",
    "TMPDIR", "TMP", "TEMP",
    "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK",
    "SLURMD_*", "SLURM_CONF", "SLURM_CPUS_ON_NODE", "SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS",
    "SLURM_TOPOLOGY_ADDR*", "SLURM_TMPDIR",
    "PBS_NODENUM", "PBS_TASKNUM", "PBS_VNODENUM", "PBS_MOMPORT", "LSF_PM_TASKID", "FLUX_URI",
    "K_MPI_JOB_ROLE", "SLINGSHOT_*",
];

/// These describe the Slurm task that the launcher or a daemon runs as, which no rank is.
#[rustfmt::skip]
const SLURM_TASK_OWN: &[&str] = &[
    "SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS", "SLURM_TASK_PID",
    "SLURM_STEP*", "SLURM_CPU_BIND*", "SLURM_MEM_BIND*", "SLURM_SRUN_COMM_*",
    "SLURM_LAUNCH_NODE_IPADDR", "SLURM_PTY_*", "SLURM_PMIX*", "SLURM_MPI_TYPE",
];

/// A runtime sets these for its own ranks. They are inherited when one run starts another.
#[rustfmt::skip]
const RUNTIME_OWN: &[&str] = &[
    "PMIX_NAMESPACE", "PMIX_RANK", "PMIX_ID", "PMIX_SERVER_*", "PMIX_SYSTEM_TMPDIR", "PMIX_HOSTNAME",
    "PMIX_VERSION", "PMIX_GDS_MODULE", "PMIX_PTL_MODULE", "PMIX_SECURITY_MODE",
    "PMIX_BFROP_BUFFER_TYPE", "PMIX_DSTORE_*",
    "PMI_*", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", "HYDI_CONTROL_FD",
    "MPIR_CVAR_CH3_INTERFACE_HOSTNAME",
    "PALS_RANKID", "PALS_LOCAL_*", "PALS_NODEID", "PALS_APID", "PALS_APINFO", "PALS_SPOOL_DIR",
    "OMPI_COMM_WORLD_*", "OMPI_ARGV", "OMPI_PARENT_PORT", "OMPI_MCA_ess*", "OMPI_MCA_schizo",
    "OMPI_MCA_orte_ess_*", "OMPI_MCA_orte_hnp_uri", "OMPI_MCA_orte_local_daemon_uri",
    "OMPI_MCA_pmix_server_uri", "OMPI_MCA_orte_launch", "OMPI_MCA_orte_app_num", "OMPI_MCA_orte_num_nodes",
    "OMPI_MCA_orte_top_session_dir", "OMPI_MCA_orte_jobfam_session_dir",
    "OMPI_MCA_orte_bound_at_launch", "RANKRUN_SECRET", "RANKRUN_SECRET_FILE", STARTED_BY_SCHEDULER,
];

/// Users set these, though they look like a runtime's.
const USERS_OWN: &[&str] = &["PMI_DEBUG"];

/// Sites set these so that a library finds srun or Flux, and under another launcher it would abort.
#[rustfmt::skip]
const FOR_OTHER_LAUNCHER: &[&str] = &[
    "I_MPI_PMI_LIBRARY", "I_MPI_PMI", "OMPI_MCA_pmix", "PMIX_MCA_psec", "FLUX_PMI_LIBRARY_PATH",
];

/// A tool sets these for the launcher that it starts.
const TOOL_OWN: &[&str] = &["PMIX_LAUNCHER_*", "PMIX_KEEPALIVE_PIPE"];

/// The head sets it for srun and its like. A daemon that has it has inherited the head's environment.
pub const STARTED_BY_SCHEDULER: &str = "RANKRUN_STARTED_BY_SCHEDULER";

/// The start of a daemon changes these, whatever the scheduler does.
const CHANGED_BY_START: &[&str] = &["SLURM_*", "SRUN_*", "_", "SHLVL", "PWD", "OLDPWD"];

/// What Open MPI forwards unasked.
const PARAMETERS: &[&str] = &["OMPI_*", "PMIX_MCA_*"];

fn is_among(name: &OsStr, patterns: &[&str]) -> bool {
    let name = name.as_encoded_bytes();
    patterns.iter().any(|pattern| match pattern.as_bytes() {
        [prefix @ .., b'*'] => name.starts_with(prefix),
        whole => name == whole,
    })
}

pub fn is_node_own(name: &OsStr) -> bool {
    is_among(name, NODE_OWN)
}

pub fn is_slurm_task_own(name: &OsStr) -> bool {
    is_among(name, SLURM_TASK_OWN)
}

pub fn is_runtime_own(name: &OsStr) -> bool {
    is_among(name, RUNTIME_OWN) && !is_among(name, USERS_OWN) || is_among(name, FOR_OTHER_LAUNCHER)
}

pub fn is_tool_own(name: &OsStr) -> bool {
    is_among(name, TOOL_OWN)
}

pub fn is_parameter(name: &OsStr) -> bool {
    is_among(name, PARAMETERS)
}

/// Whether a daemon has the head's value, unless its scheduler set another. A shell may drop a
/// variable whose name it could not read, such as an exported function.
pub fn reaches_daemon(name: &OsStr) -> bool {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let bytes = name.as_encoded_bytes();
    bytes.iter().all(is_plain)
        && !bytes.first().is_none_or(u8::is_ascii_digit)
        && !is_among(name, CHANGED_BY_START)
}
