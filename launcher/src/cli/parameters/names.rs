//! Which parameters are the runtime's, and their names in Open MPI 4.1 and 5.0.

use crate::cli::arguments::PLAIN_OPTIONS;
use crate::cli::values;

macro_rules! parameters {
    ($($parameter:ident: $($name:literal)|+,)*) => {
        /// A parameter that rankrun acts on.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Parameter {
            $($parameter,)*
            /// That of the plain option with this name.
            Plain(&'static str),
        }

        impl Parameter {
            /// `name` has `prte_` where Open MPI 4.1 has `orte_`.
            fn from_new_name(name: &str) -> Option<Self> {
                match name {
                    $($($name)|+ => Some(Self::$parameter),)*
                    _ => Self::of_plain_option(name),
                }
            }
        }
    };
}

parameters! {
    // Daemons
    Launchers: "plm",
    Schedulers: "ras",
    Launcher: "rankrun_launcher",
    SshAgent: "plm_ssh_agent" | "plm_rsh_agent" | "prte_rsh_agent" | "prte_ssh_agent",
    SshArguments: "plm_ssh_args" | "plm_rsh_args",
    SrunArguments: "plm_slurm_args",
    SshQuickAck: "rankrun_ssh_quick_ack",
    NoTreeSpawn: "plm_ssh_no_tree_spawn" | "plm_rsh_no_tree_spawn",
    Concurrency: "plm_ssh_num_concurrent" | "plm_rsh_num_concurrent",
    DisableQrsh: "plm_ssh_disable_qrsh" | "plm_rsh_disable_qrsh",
    SkipAffinityFile: "ras_lsf_skip_affinity_file",
    OwnDaemon: "ras_base_launch_orted_on_hn",
    Routing: "routed",
    TreeWidth: "rankrun_tree_width" | "routed_radix" | "rml_base_radix" | "prte_rml_radix",
    LaunchAgent: "prte_launch_agent",
    LaunchTimeout: "rankrun_launch_timeout" | "prte_startup_timeout",
    NodeTimeout: "rankrun_node_timeout",
    ScratchRoot: "prte_tmpdir_base",
    DebugDaemons: "prte_debug_daemons" | "prte_leave_session_attached",
    IncludeInterfaces: "prte_if_include" | "oob_tcp_if_include" | "oob_tcp_include",
    ExcludeInterfaces: "prte_if_exclude" | "oob_tcp_if_exclude" | "oob_tcp_exclude",
    Ports: "oob_tcp_dynamic_ipv4_ports" | "oob_tcp_static_ipv4_ports"
        | "prte_dynamic_ipv4_ports" | "prte_static_ipv4_ports",
    // Hosts
    DefaultHostfile: "prte_default_hostfile",
    DefaultHosts: "prte_default_dash_host",
    DefaultSlots: "prte_set_default_slots",
    MostHosts: "prte_max_vm_size",
    AllocationRequired: "prte_allocation_required",
    KeepDottedNames: "prte_keep_fqdn_hostnames",
    // Placement
    MapBy: "rmaps_default_mapping_policy" | "rmaps_base_mapping_policy" | "rmaps_base_schedule_policy"
        | "mapby" | "map_by",
    RankBy: "rmaps_default_ranking_policy" | "rmaps_base_ranking_policy" | "rankby" | "rank_by",
    BindTo: "hwloc_default_binding_policy" | "hwloc_base_binding_policy" | "bindto" | "bind_to",
    Oversubscribe: "rmaps_base_oversubscribe",
    NoOversubscribe: "rmaps_base_no_oversubscribe",
    NoLocal: "rmaps_base_no_schedule_local",
    HwThreads: "hwloc_base_use_hwthreads_as_cpus" | "hwloc_use_hwthreads_as_cpus",
    CpuList: "hwloc_default_cpu_list" | "hwloc_base_cpu_list" | "hwloc_base_cpu_set" | "hwloc_base_slot_list",
    Rankfile: "rmaps_rank_file_path" | "prte_rankfile",
    GpusPerProc: "rankrun_gpus_per_proc",
    // Environment
    Dialect: "rankrun_dialect",
    ExportList: "mca_base_env_list",
    ExportListDelimiter: "mca_base_env_list_delimiter",
    ExportOnly: "rankrun_export_only",
    ExecAgent: "prte_fork_agent" | "odls_base_exec_agent",
    ForwardEnvironment: "prte_fwd_environment",
    Gtool: "rankrun_gtool",
    // Files of parameters
    Files: "mca_base_param_files" | "mca_param_files",
    RuntimeFiles: "prte_param_files",
    TuneFiles: "mca_base_envar_file_prefix",
    AggregateFiles: "mca_base_param_file_prefix",
    TunePath: "mca_base_param_file_path",
    FirstTunePath: "mca_base_param_file_path_force",
    // Limits and failures
    Timeout: "rankrun_timeout",
    KillTimeout: "odls_base_sigkill_timeout",
    AbortOnNonzero: "prte_abort_on_non_zero_status" | "state_base_error_nonzero_exit"
        | "state_base_error_non_zero_exit",
    ExitWithoutFinalize: "prte_allowed_exit_without_sync",
    Recovery: "prte_enable_recovery" | "state_base_recoverable" | "state_base_continuous"
        | "state_base_notify_errors",
    RuntimeOptions: "rtos" | "runtime_options",
    ForwardSignals: "ess_base_forward_signals" | "ess_hnp_forward_signals",
    ChildrenSeparately: "prte_report_child_jobs_separately",
    // Output and reports
    TagOutput: "prte_tag_output" | "iof_tag_output",
    TimestampOutput: "prte_timestamp_output" | "iof_timestamp_output",
    XmlOutput: "prte_xml_output" | "iof_xml_output",
    MergeStderr: "iof_base_redirect_app_stderr_to_stdout",
    PrependPattern: "rankrun_prepend_pattern",
    Output: "output",
    Display: "display",
    DisplayAllocation: "prte_display_alloc" | "prte_display_devel_alloc" | "ras_base_display_alloc"
        | "ras_base_display_devel_alloc",
    DisplayTopology: "rmaps_base_display_topo_with_map",
    DoNotLaunch: "prte_do_not_launch",
    Verbose: "rankrun_verbose",
    AggregateHelp: "prte_base_help_aggregate",
    Quiet: "prte_execute_quiet",
    ReportBindings: "hwloc_base_report_bindings",
    DisplayMap: "rmaps_base_display_map" | "rmaps_base_display_devel_map",
    ReportUsage: "rankrun_report_usage",
    TraceFile: "rankrun_trace_file",
    StateVerbose: "state_base_verbose" | "prte_state_base_verbose",
    LaunchVerbose: "plm_base_verbose",
    AllocationVerbose: "ras_base_verbose",
    MappingVerbose: "rmaps_base_verbose",
    RanksVerbose: "odls_base_verbose",
    LinksVerbose: "oob_base_verbose",
}

/// The parameters that switch on a `tracing` target.
pub const SUBSYSTEMS: [(Parameter, &str); 5] = [
    (Parameter::LaunchVerbose, "plm"),
    (Parameter::AllocationVerbose, "ras"),
    (Parameter::MappingVerbose, "rmaps"),
    (Parameter::RanksVerbose, "odls"),
    (Parameter::LinksVerbose, "oob"),
];

/// The first words of the names that belong to a runtime, and not to the MPI library.
const RUNTIME_FRAMEWORKS: &[&str] = &[
    "errmgr", "ess", "filem", "grpcomm", "iof", "odls", "oob", "orte", "plm", "prte", "rankrun",
    "ras", "regx", "rmaps", "rml", "routed", "rtc", "schizo", "snapc", "sstore", "state",
];

impl Parameter {
    fn of_plain_option(name: &str) -> Option<Self> {
        let name = name.strip_prefix("rankrun_")?;
        let option = PLAIN_OPTIONS
            .iter()
            .find(|it| it.name.split('-').eq(name.split('_')))?;
        Some(Self::Plain(option.name))
    }

    /// The MPI library reads the same files, for the parameters that are its own.
    pub fn is_also_for_ranks(self) -> bool {
        use Parameter::{AggregateFiles, Files, FirstTunePath, TuneFiles, TunePath};
        matches!(
            self,
            Files | TuneFiles | AggregateFiles | TunePath | FirstTunePath
        )
    }

    pub fn named(name: &str) -> Option<Self> {
        match name.strip_prefix("orte_") {
            Some(rest) => Self::from_new_name(&format!("prte_{rest}")),
            None => Self::from_new_name(name),
        }
    }
}

fn framework(name: &str) -> &str {
    name.split('_').next().unwrap_or(name)
}

pub fn is_runtime(name: &str) -> bool {
    RUNTIME_FRAMEWORKS.contains(&framework(name)) || name.starts_with("pmix_server_")
}

/// Sites set these for srun or Flux. A library would then look for that launcher, or for its
/// kind of credentials, and not for us.
pub fn selects_other_launcher(name: &str, value: &str) -> bool {
    let mut components = values::items(value);
    match name {
        _ if value.is_empty() || value.starts_with('^') => false,
        "pmix" => components.any(|it| ["s1", "s2", "cray", "flux", "isolated"].contains(&it)),
        "psec" => components.all(|it| it != "native"),
        _ => false,
    }
}

/// Open MPI's own programs pass these to the runtime that they start, to choose its dialect.
pub fn is_dialect(name: &str) -> bool {
    framework(name) == "schizo"
}

/// What a launcher sets in its ranks' environment, to tell them about their own job.
pub fn describes_outer_job(name: &str) -> bool {
    const OTHERS: &[&str] = &[
        "cpu_type",
        "initial_wdir",
        "mpi_oversubscribe",
        "num_procs",
        "pmix",
        "shmem_RUNTIME_QUERY_hint",
    ];
    let is_about_hosts = matches!(
        Parameter::named(name),
        Some(Parameter::DefaultHostfile | Parameter::DefaultSlots | Parameter::SshAgent)
    );
    OTHERS.contains(&name) || (matches!(framework(name), "ess" | "orte") && !is_about_hosts)
}
