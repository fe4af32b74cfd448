//! Options that hold for a whole job, wherever they stand. `mpirun` and `prun` share them.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use client::{Dialect, Signal};

use super::{OutputArguments, PlainArguments, ReportArguments};
use crate::cli::{dialect, values};

#[derive(Clone, Debug, Default, Args)]
#[group(skip)]
#[command(next_help_heading = "Environment")]
pub struct JobArguments {
    /// Set a variable for all programs
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    pub genv: Vec<OsString>,
    /// Send only these variables to other hosts
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub genvlist: Vec<OsString>,
    /// Send other hosts only -x variables and parameters, as Open MPI does
    #[arg(long, visible_alias = "genvnone")]
    pub export_only: bool,
    /// Send other hosts the whole environment, which is the default
    #[arg(long, visible_alias = "genvall", value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = values::switch)]
    pub fwd_environment: Option<bool>,
    /// Set MPI_UNIVERSE_SIZE: a number, SYSTEM or INFINITE
    #[arg(long = "usize", value_name = "SIZE")]
    pub universe: Option<String>,
    /// Set the MPI library's first error handler
    #[arg(long, value_name = "NAME")]
    pub initial_errhandler: Option<String>,
    /// Ask Open MPI for these kinds of memory, as in mpi,cuda
    #[arg(long, value_name = "KINDS")]
    pub memory_alloc_kinds: Option<String>,
    /// Have Open MPI 5 show its transports in MPI_Init
    #[arg(long)]
    pub display_comm: bool,
    /// Have Open MPI 5 show its transports in MPI_Finalize
    #[arg(long)]
    pub display_comm_finalize: bool,
    /// Have Open MPI 5 buffer stdout not at all (0), by line (1) or fully (2)
    #[arg(long, value_name = "MODE", value_parser = ["0", "1", "2"], hide_possible_values = true)]
    pub stream_buffering: Option<String>,

    /// Send each program to the job's directory on every node, and run there
    #[arg(short = 's', long, help_heading = "Programs")]
    pub preload_binary: bool,
    /// Send these files likewise, and unpack tar and zip archives
    #[arg(
        long,
        value_name = "FILES",
        value_delimiter = ',',
        help_heading = "Programs"
    )]
    pub preload_files: Vec<PathBuf>,
    /// Run in the job's scratch directory
    #[arg(long, help_heading = "Programs")]
    pub set_cwd_to_session_dir: bool,
    /// Put these words before every program
    #[arg(long, value_name = "COMMAND", help_heading = "Programs")]
    pub exec_agent: Option<String>,
    /// Run some ranks under a tool, as in 'valgrind -q:0,2-3;strace:1'
    #[arg(long, value_name = "TOOL:RANKS", help_heading = "Programs")]
    pub gtool: Vec<String>,
    /// Read such tools from a file, one a line
    #[arg(long, value_name = "FILE", help_heading = "Programs")]
    pub gtoolfile: Option<PathBuf>,
    /// Accepted, and not needed
    #[arg(long, help_heading = "Programs")]
    pub allow_run_as_root: bool,
    /// Take the defaults of this launcher, in place of a guess that -v shows
    #[arg(long, value_name = "open-mpi|hydra|intel", value_parser = dialect::parse, help_heading = "Programs")]
    pub dialect: Option<Dialect>,
    /// Accepted, and not needed: ranks of every MPI are served alike
    #[arg(long, value_name = "NAME", help_heading = "Programs")]
    pub personality: Option<String>,
    /// Add these hosts to the run
    #[arg(long, value_name = "LIST", help_heading = "Hosts")]
    pub add_host: Vec<String>,
    /// Add the hosts in this file to the run
    #[arg(long, value_name = "FILE", help_heading = "Hosts")]
    pub add_hostfile: Vec<PathBuf>,

    #[command(flatten)]
    pub output: OutputArguments,
    #[command(flatten)]
    pub limits: LimitArguments,
    #[command(flatten)]
    pub reports: ReportArguments,
    #[command(flatten)]
    pub plain: PlainArguments,
}

#[derive(Clone, Debug, Default, Args)]
#[group(skip)]
#[command(next_help_heading = "Limits and failures")]
pub struct LimitArguments {
    /// End the job after 90, 15m, 1:30:00...
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub timeout: Option<Duration>,
    /// Accepted, and not needed: a timeout always shows the ranks' states
    #[arg(long)]
    pub report_state_on_timeout: bool,
    /// Show the ranks' stacks at a timeout
    #[arg(long)]
    pub get_stack_traces: bool,
    /// Pass these signals on, besides USR1, USR2, ABRT and ALRM
    #[arg(long, value_name = "SIGNALS", value_delimiter = ',', value_parser = values::signal)]
    pub forward_signals: Vec<Signal>,
    /// Let an Open MPI 5 program survive failed ranks and nodes
    #[arg(long, value_name = "ulfm", value_parser = values::fault_tolerance)]
    pub with_ft: Option<bool>,
    /// Let the other ranks run on when one fails
    #[arg(long, visible_aliases = ["continuous", "disable-auto-cleanup"])]
    pub enable_recovery: bool,
    /// End the job when a rank fails, which is the default
    #[arg(long, conflicts_with = "enable_recovery")]
    pub disable_recovery: bool,
    /// Leave spawned jobs out of the exit status
    #[arg(long)]
    pub report_child_jobs_separately: bool,
    /// Open MPI 5's list: error-nonzero-status=false, recoverable, timeout=TIME...
    #[arg(long, visible_alias = "rtos", value_name = "LIST")]
    pub runtime_options: Vec<String>,
    /// What `--runtime-options` says of a non-zero exit status.
    #[arg(skip)]
    pub error_nonzero_status: Option<bool>,
}
