//! Options that each program of a job may have for itself.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;
use placement::{BindTo, CpuList, MapBy, Objects, Pinning, RankBy, Words};

use super::EditArguments;
use crate::cli::values::{count, positive};

#[derive(Clone, Debug, Default, Args)]
#[group(skip)]
#[command(next_help_heading = "Programs")]
pub struct ProgramArguments {
    /// Run this many ranks [default: one per slot]
    #[arg(short = 'n', long = "np", visible_short_alias = 'c', alias = "n", value_name = "N", value_parser = count::<u32>)]
    pub count: Option<u32>,
    /// Run in this directory; the default is the current one
    #[arg(long, visible_alias = "wd", value_name = "DIR")]
    pub wdir: Option<PathBuf>,
    /// Look for the program here before PATH
    #[arg(long, value_name = "DIRS")]
    pub path: Vec<OsString>,
    /// Name the program's ranks as a process set
    #[arg(long, value_name = "NAME")]
    pub pset: Option<String>,
    /// Read programs from a file, one a line
    #[arg(long, visible_alias = "configfile", value_name = "FILE")]
    pub app: Option<PathBuf>,
    #[command(flatten)]
    pub hosts: HostArguments,
    #[command(flatten)]
    pub placement: PlacementArguments,
    #[command(flatten)]
    pub exports: ExportArguments,
    #[command(flatten)]
    pub edits: EditArguments,
    #[command(flatten)]
    pub parameters: ParameterArguments,
}

#[derive(Clone, Debug, Default, Args)]
#[group(skip)]
#[command(next_help_heading = "Hosts")]
pub struct HostArguments {
    /// Use these hosts, as in a:4,b:4 or n[01-16]:8
    #[arg(short = 'H', long, value_name = "LIST")]
    pub host: Vec<String>,
    /// Use the hosts in this file
    #[arg(long, value_name = "FILE")]
    pub hostfile: Vec<PathBuf>,
    /// As --hostfile; for Intel MPI, a line is one rank
    #[arg(long, value_name = "FILE")]
    pub machinefile: Vec<PathBuf>,
    /// As --host, and ranks wrap round when the slots run out
    #[arg(long = "hosts", visible_alias = "hostlist", value_name = "LIST")]
    pub hydra_hosts: Vec<String>,
    /// As --hostfile, and ranks wrap round when the slots run out
    #[arg(short = 'f', value_name = "FILE")]
    pub hydra_hostfile: Vec<PathBuf>,
}

#[derive(Clone, Debug, Default, Args)]
#[group(skip)]
#[command(next_help_heading = "Placement")]
pub struct PlacementArguments {
    /// Deal ranks by slot, node, numa, ppr:N:node...
    #[arg(long, alias = "mapby", value_name = "POLICY")]
    pub map_by: Option<Words<MapBy, Objects>>,
    /// Number ranks by slot, node, fill or span
    #[arg(long, alias = "rankby", value_name = "POLICY")]
    pub rank_by: Option<RankBy>,
    /// Bind ranks to a core, numa, package... or none
    #[arg(long, aliases = ["bindto", "binding"], value_name = "OBJECT")]
    pub bind_to: Option<Words<BindTo, Pinning>>,
    /// Bind ranks to N cpus each, or as in list:0-3:4-7
    #[arg(long, value_name = "CPUS", value_parser = Pinning::of_cpu_bind)]
    pub cpu_bind: Option<Pinning>,
    /// Put this many ranks on each node
    #[arg(short = 'N', long, alias = "N", value_name = "N", value_parser = positive)]
    pub npernode: Option<u32>,
    /// Put one rank on each node
    #[arg(long)]
    pub pernode: bool,
    /// Put this many ranks on each package
    #[arg(long, value_name = "N", value_parser = positive)]
    pub npersocket: Option<u32>,
    /// As --map-by ppr:N:OBJECT
    #[arg(long, value_name = "N:OBJECT")]
    pub ppr: Option<String>,
    /// Deal this many ranks to each host in turn, whatever its slots
    #[arg(long, visible_aliases = ["perhost", "grr"], value_name = "N", value_parser = positive)]
    pub ppn: Option<u32>,
    /// As -ppn 1
    #[arg(long)]
    pub rr: bool,
    /// Allow more ranks than slots
    #[arg(long)]
    pub oversubscribe: bool,
    /// Refuse more ranks than slots
    #[arg(long)]
    pub nooversubscribe: bool,
    /// Count hardware threads as cpus and slots
    #[arg(long)]
    pub use_hwthread_cpus: bool,
    /// Give each rank this many cpus
    #[arg(long, visible_alias = "cpus-per-rank", value_name = "N", value_parser = positive)]
    pub cpus_per_proc: Option<u32>,
    /// Use only these cpus, as in 0-3,8
    #[arg(long, visible_alias = "cpu-list", value_name = "LIST")]
    pub cpu_set: Option<CpuList>,
    /// Give each rank its N nearest GPUs
    #[arg(long, value_name = "N", value_parser = count::<u16>)]
    pub gpus_per_proc: Option<u16>,
    /// Take each rank's host and cpus from this file
    #[arg(long, visible_alias = "rf", value_name = "FILE")]
    pub rankfile: Option<PathBuf>,
    /// Run no rank on this host
    #[arg(long, visible_alias = "skip-launch-node")]
    pub nolocal: bool,
    /// As --map-by node
    #[arg(long)]
    pub bynode: bool,
    /// As --map-by slot
    #[arg(long)]
    pub byslot: bool,
    /// As --map-by core
    #[arg(long)]
    pub bycore: bool,
    /// As --map-by package
    #[arg(long)]
    pub bysocket: bool,
    /// As --bind-to core
    #[arg(long)]
    pub bind_to_core: bool,
    /// As --bind-to package
    #[arg(long)]
    pub bind_to_socket: bool,
    /// As --bind-to none
    #[arg(long)]
    pub bind_to_none: bool,
}

#[derive(Clone, Debug, Default, Args)]
#[group(skip)]
#[command(next_help_heading = "Environment")]
pub struct ExportArguments {
    /// Give ranks NAME, NAME=VALUE or PREFIX*
    #[arg(short = 'x', long = "set-env", alias = "x", value_name = "NAME")]
    pub export: Vec<OsString>,
    /// Set a variable for this program
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    pub env: Vec<OsString>,
    /// Send only these variables to this program's other hosts
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub envlist: Vec<OsString>,
    /// As --export-only, for this program
    #[arg(long)]
    pub envnone: bool,
    /// As --fwd-environment, for this program
    #[arg(long)]
    pub envall: bool,
}

#[derive(Clone, Debug, Default, Args)]
#[group(skip)]
#[command(next_help_heading = "Parameters")]
pub struct ParameterArguments {
    /// Set a parameter of MPI or of rankrun
    #[arg(long, visible_aliases = ["gmca", "omca", "gomca"], num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    pub mca: Vec<String>,
    /// Set a parameter of rankrun
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    pub prtemca: Vec<String>,
    /// Set a parameter of the ranks' PMIx library
    #[arg(long, alias = "gpmixmca", num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    pub pmixmca: Vec<String>,
    /// Read parameters and -x options from these files
    #[arg(long, visible_aliases = ["am", "amca"], value_name = "FILES", value_delimiter = ',')]
    pub tune: Vec<PathBuf>,
}
