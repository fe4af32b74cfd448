//! Other runtimes' parameters, and other launchers' variables, that are no plain second name.

use clap::ValueEnum;

use self::Effect::{Converts, Ignored, Refused, Sets, SetsIfOn};
use super::Parameter;
use crate::cli::arguments::Launcher;
use crate::cli::foreign::{USE_DVM, is_usual_memory_policy};
use crate::cli::values;
use crate::output::Pattern;

#[derive(Clone, Copy)]
pub enum Effect {
    Sets(Parameter),
    /// It is a switch for this value of the parameter.
    SetsIfOn(Parameter, &'static str),
    /// `None` leaves the parameter alone.
    Converts(Parameter, fn(&str) -> Option<String>),
    /// It draws a warning, if its value passes the test.
    Ignored(fn(&str) -> bool),
    /// Unless it is switched off.
    Refused(&'static str),
}

type Table = &'static [(&'static [&'static str], Effect)];

pub const LAUNCHER_VARIABLES: [&str; 3] =
    ["HYDRA_LAUNCHER", "HYDRA_BOOTSTRAP", "I_MPI_HYDRA_BOOTSTRAP"];

pub const ALWAYS: fn(&str) -> bool = |_| true;

#[rustfmt::skip]
const PARAMETERS: Table = &[
    (&["rmaps_base_bynode"], SetsIfOn(Parameter::MapBy, "node")),
    (&["rmaps_base_byslot"], SetsIfOn(Parameter::MapBy, "slot")),
    (&["rmaps_base_bycore"], SetsIfOn(Parameter::MapBy, "core")),
    (&["rmaps_base_pernode", "rmaps_ppr_pernode"], SetsIfOn(Parameter::MapBy, "ppr:1:node")),
    (&["rmaps_base_n_pernode", "rmaps_ppr_n_pernode"], Converts(Parameter::MapBy, |count| per(count, "node"))),
    (&["rmaps_base_n_persocket", "rmaps_ppr_n_persocket"], Converts(Parameter::MapBy, |count| per(count, "package"))),
    (&["rmaps_base_pattern", "rmaps_ppr_pattern"], Converts(Parameter::MapBy, |pattern| Some(format!("ppr:{pattern}")))),
    (&["hwloc_base_bind_to_core"], SetsIfOn(Parameter::BindTo, "core")),
    (&["hwloc_base_bind_to_socket"], SetsIfOn(Parameter::BindTo, "package")),
    (&["rmaps_base_cpus_per_proc", "rmaps_base_cpus_per_rank"], Refused("use --cpus-per-proc")),
    (&["prte_set_default_slots_override"], Refused("give the slots with --host or --hostfile")),
    (&["rmaps_rank_file_physical"], Refused("a rankfile's cpus are numbered logically")),
    (&["ras_simulator_num_nodes", "ras_base_multiplier"], Refused("use --do-not-launch with --host")),
    (&["hwloc_base_mem_alloc_policy", "hwloc_default_mem_alloc_policy"], Ignored(|policy| !is_usual_memory_policy(policy))),
    (&[
        "hwloc_base_mem_bind_failure_action", "hwloc_default_mem_bind_failure_action",
        "hwloc_base_topo_file", "hwloc_base_use_topo_file", "hwloc_use_topo_file",
        "mca_base_override_param_file",
    ], Ignored(ALWAYS)),
];

/// The later of two names holds. Variables that ask for nothing, such as `I_MPI_ROOT`, have no row.
#[rustfmt::skip]
pub const VARIABLES: Table = &[
    (&["I_MPI_MPIEXEC_TIMEOUT", "I_MPI_JOB_TIMEOUT", "MPIEXEC_TIMEOUT"], Converts(Parameter::Timeout, limit)),
    (&["I_MPI_JOB_STARTUP_TIMEOUT"], Converts(Parameter::LaunchTimeout, limit)),
    (&["I_MPI_FAULT_CONTINUE", "I_MPI_FAULT_NODE_CONTINUE"], SetsIfOn(Parameter::Recovery, "1")),
    (&["I_MPI_HYDRA_IFACE", "HYDRA_IFACE"], Sets(Parameter::IncludeInterfaces)),
    (&[
        "MPIR_CVAR_PORTRANGE", "MPIR_CVAR_PORT_RANGE", "MPIR_CVAR_CH3_PORT_RANGE", "MPICH_CH3_PORT_RANGE",
        "MPICH_PORTRANGE", "MPICH_PORT_RANGE", "MPIEXEC_PORTRANGE", "MPIEXEC_PORT_RANGE", "I_MPI_PORT_RANGE",
    ], Converts(Parameter::Ports, |range| Some(range.replace([':', ','], "-")).filter(|range| range != "0-0"))),
    (&["I_MPI_HYDRA_RMK", "HYDRA_RMK"], Sets(Parameter::Schedulers)),
    (&["I_MPI_HYDRA_HOSTS_GROUP"], Sets(Parameter::DefaultHosts)),
    (&["I_MPI_HYDRA_BRANCH_COUNT"], Converts(Parameter::TreeWidth, limit)),
    (&["I_MPI_HYDRA_BRANCH_COUNT"], Converts(Parameter::NoTreeSpawn, |count| (count == "0").then(|| "1".into()))),
    (&["I_MPI_HYDRA_ENV", "HYDRA_ENV"], Converts(Parameter::ExportOnly, |which| (which != "all").then(|| "1".into()))),
    (&["I_MPI_HYDRA_DEBUG", "HYDRA_DEBUG"], SetsIfOn(Parameter::Verbose, "1")),
    (&["HYDRA_TOPO_DEBUG"], SetsIfOn(Parameter::ReportBindings, "1")),
    (&["I_MPI_GTOOL"], Sets(Parameter::Gtool)),
    (&["MPIEXEC_PREFIX_DEFAULT"], Converts(Parameter::PrependPattern, |_| Some("%r>".into()))),
    (&["MPIEXEC_PREFIX_STDOUT"], Converts(Parameter::PrependPattern, pattern)),
    (&["MPIEXEC_PREFIX_STDOUT"], Ignored(|prefix| pattern(prefix).is_none())),
    (&LAUNCHER_VARIABLES, Ignored(is_unusual_launcher)),
    (&["HYDRA_MEMBIND"], Ignored(|policy| !is_usual_memory_policy(policy))),
    (&[
        "I_MPI_JOB_TIMEOUT_SIGNAL", "MPIEXEC_TIMEOUT_SIGNAL", "I_MPI_JOB_ABORT_SIGNAL", "I_MPI_JOB_IDLE_TIMEOUT",
        "I_MPI_JOB_TRACE_LIBS", "I_MPI_JOB_CHECK_LIBS", "I_MPI_GTOOL_ATTACH_ARGS", "I_MPI_HYDRA_SERVICE_PORT",
        "I_MPI_HBW_POLICY", "I_MPI_HBM_POLICY", "I_MPI_BIND_WIN_ALLOCATE",
        "MPIEXEC_PREFIX_STDERR", "HYDRA_HOSTNAME_PROPAGATION", "HYDRA_USE_DDD", "HYDRA_USE_STRACE",
        "HYDRA_USE_VALGRIND", "HYDRA_BSTRAP_VALGRIND", "HYDRA_BSTRAP_XTERM", "OMPI_MEMPROFILE",
        "I_MPI_OFFLOAD_PIN", "I_MPI_YARN", "PMIX_APP_PREFIX",
    ], Ignored(is_not_off)),
    (&["I_MPI_BIND_NUMA", "I_MPI_BIND_ORDER", "PRTEPROXY_USE_DVM", "ORTE_HNP_DVM_URI"], Ignored(ALWAYS)),
    (&[
        "I_MPI_OFFLOAD_CELL", "I_MPI_OFFLOAD_CELL_LIST", "I_MPI_OFFLOAD_DEVICES", "I_MPI_OFFLOAD_DEVICE_LIST",
        "I_MPI_OFFLOAD_DOMAIN", "I_MPI_OFFLOAD_DOMAIN_SIZE",
    ], Ignored(ALWAYS)),
    (&["I_MPI_PIN_RESPECT_CPUSET"], Ignored(|respects| !is_not_off(respects))),
    (&["I_MPI_HYDRA_NAMESERVER"], Refused(USE_DVM)),
];

pub fn effect_of_parameter(name: &str) -> Option<Effect> {
    let (_, effect) = PARAMETERS.iter().find(|(names, _)| names.contains(&name))?;
    Some(*effect)
}

pub fn is_not_off(value: &str) -> bool {
    values::switch(value) != Ok(false)
}

fn per(count: &str, object: &str) -> Option<String> {
    is_not_off(count).then(|| format!("ppr:{count}:{object}"))
}

/// A prefix has other letters than a pattern, and some that no pattern has.
fn pattern(prefix: &str) -> Option<String> {
    let pattern = prefix.replace("%d", "%r").replace("%w", "%g");
    pattern.parse::<Pattern>().is_ok().then_some(pattern)
}

/// Hydra and Intel's launcher take 0 and -1 for none.
fn limit(text: &str) -> Option<String> {
    (!["0", "-1"].contains(&text)).then(|| text.to_owned())
}

/// Sites name PBS's launcher in every shell, in several ways.
fn is_unusual_launcher(name: &str) -> bool {
    !name.starts_with("pbs") && Launcher::from_str(name, true).is_err()
}
