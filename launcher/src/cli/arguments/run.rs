//! Options about the daemons. `mpirun` and `prte` share them.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};

use crate::cli::values;
use crate::session::Destination;

#[derive(Clone, Debug, Default, Args)]
#[group(skip)]
#[command(next_help_heading = "Daemons")]
pub struct RunArguments {
    /// Use the hosts in this file when no other is named
    #[arg(long, value_name = "FILE", help_heading = "Hosts")]
    pub default_hostfile: Option<PathBuf>,
    /// Read the allocation of only this scheduler, or of none (user)
    #[arg(long, value_name = "NAME", help_heading = "Hosts")]
    pub rmk: Option<String>,
    /// Use at most this many hosts
    #[arg(long, value_name = "N", value_parser = values::positive, help_heading = "Hosts")]
    pub max_vm_size: Option<u32>,
    /// Accepted, and not needed: each node reports its own hardware
    #[arg(long, help_heading = "Hosts")]
    pub hetero_nodes: bool,
    /// How daemons are started
    #[arg(
        long,
        visible_alias = "bootstrap",
        value_name = "NAME",
        ignore_case = true
    )]
    pub launcher: Option<Launcher>,
    /// Run this in place of ssh or srun
    #[arg(long, visible_alias = "bootstrap-exec", value_name = "COMMAND")]
    pub launcher_exec: Option<String>,
    /// Give ssh or srun these words too
    #[arg(long, value_name = "WORDS")]
    pub bootstrap_exec_args: Option<String>,
    /// Have ssh forward X11 to the ranks
    #[arg(long, overrides_with = "disable_x")]
    pub enable_x: bool,
    /// Have it forward none, which is the default
    #[arg(long)]
    pub disable_x: bool,
    /// Run this in place of the daemon's program
    #[arg(long, value_name = "COMMAND")]
    pub launch_agent: Option<String>,
    /// Put DIR/bin and DIR/lib first on the ranks' paths, and look for rankrun there
    #[arg(long, value_name = "DIR")]
    pub prefix: Option<String>,
    /// Ignore --prefix, and the one that a full path to mpirun implies
    #[arg(long)]
    pub noprefix: bool,
    /// Fail if a daemon has not reported after this long [default: 60]
    #[arg(long, value_name = "TIME", value_parser = values::positive_duration)]
    pub launch_timeout: Option<Duration>,
    /// Give up a node that is unreachable for this long [default: 30]
    #[arg(long, value_name = "TIME", value_parser = values::positive_duration)]
    pub node_timeout: Option<Duration>,
    /// The most children that a daemon has in the tree [default: 64]
    #[arg(long, value_name = "N", value_parser = values::positive)]
    pub tree_width: Option<u32>,
    /// Link daemons through these interfaces or CIDR blocks
    #[arg(long, value_name = "LIST")]
    pub iface: Option<String>,
    /// Keep scratch directories here on every node
    #[arg(long, value_name = "DIR")]
    pub tmpdir: Option<PathBuf>,
    /// Show what the daemons log, tagged with their hosts
    #[arg(long, visible_alias = "leave-session-attached")]
    pub debug_daemons: bool,
    /// Write rankrun's pid to stdout (-), to stderr (+) or to a file
    #[arg(long, value_name = "FILE", value_parser = values::destination)]
    pub report_pid: Option<Destination>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Launcher {
    Ssh,
    Rsh,
    #[value(alias = "srun")]
    Slurm,
    #[value(alias = "blaunch")]
    Lsf,
    #[value(aliases = ["qrsh", "gridengine"])]
    Sge,
    #[value(aliases = ["pbsdsh", "tm"])]
    Pbs,
    Pals,
    Flux,
    // Every host's daemon runs on this one.
    Fork,
    Manual,
}
