//! The options of `prte` and `prun`, and those with which any client chooses its DVM.

use std::os::fd::RawFd;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::{HostArguments, JobArguments, ParameterArguments, RunArguments};
use crate::cli::values;
use crate::session::Destination;

#[derive(Clone, Debug, Default, Args)]
#[group(skip)]
#[command(next_help_heading = "The DVM")]
pub struct Prte {
    /// Return once the DVM is ready, and leave it running; the default of 'dvm start'
    #[arg(long)]
    pub daemonize: bool,
    /// Stay until the DVM is stopped; the default of prte
    #[arg(long, conflicts_with = "daemonize")]
    pub foreground: bool,
    /// Do not print 'DVM ready'
    #[arg(long)]
    pub no_ready_msg: bool,
    /// Write the DVM's URI to stdout (-), to stderr (+), to a file or to a descriptor
    #[arg(long, value_name = "FILE", value_parser = values::destination)]
    pub report_uri: Option<Destination>,
    /// Leave the terminal's session, so that its signals do not reach the DVM
    #[arg(long)]
    pub set_sid: bool,
    /// Stop when this inherited pipe is closed
    #[arg(long, value_name = "FD", value_parser = values::count::<RawFd>)]
    pub keepalive: Option<RawFd>,
    /// Open no port for clients on other hosts
    #[arg(long)]
    pub local_clients: bool,
    /// Be this host's PMIx system server, for this user's tools and singletons
    #[arg(long)]
    pub system_server: bool,
    /// Serve the MPI program that runs this command; Open MPI passes it
    #[arg(long, value_name = "NAME", conflicts_with_all = ["daemonize", "system_server"])]
    pub singleton: Option<String>,
    /// As --launch-timeout
    #[arg(long, value_name = "TIME", value_parser = values::positive_duration)]
    pub timeout: Option<Duration>,
    /// Say what rankrun decides, and why
    #[arg(short, long)]
    pub verbose: bool,
    /// Accepted, and not needed
    #[arg(long)]
    pub allow_run_as_root: bool,
    #[command(flatten)]
    pub hosts: HostArguments,
    #[command(flatten)]
    pub run: RunArguments,
    #[command(flatten)]
    pub parameters: ParameterArguments,
}

// Everything that `prun` takes besides each program's own options.
#[derive(Clone, Debug, Default, Args)]
#[group(skip)]
pub struct Prun {
    #[command(flatten)]
    pub job: JobArguments,
    #[command(flatten)]
    pub choice: ChoiceArguments,
}

#[derive(Clone, Debug, Default, Args)]
#[group(skip)]
#[command(next_help_heading = "Choosing a DVM")]
pub struct ChoiceArguments {
    /// The DVM with this URI, or with the one in file:FILE
    #[arg(long, value_name = "URI", conflicts_with_all = ["pid", "namespace", "dvm"])]
    pub dvm_uri: Option<String>,
    /// The DVM with this pid, or with the one in file:FILE
    #[arg(long, value_name = "PID", conflicts_with_all = ["namespace", "dvm"])]
    pub pid: Option<String>,
    /// The DVM of this name
    #[arg(long, value_name = "NAME", conflicts_with = "dvm")]
    pub namespace: Option<String>,
    /// The same as one word: search, system, file:FILE, uri:URI, pid:PID or ns:NAME
    #[arg(long, value_name = "WHICH")]
    pub dvm: Option<String>,
    /// Look here, for a DVM that was started with --tmpdir
    #[arg(long, value_name = "DIR")]
    pub tmpdir: Option<PathBuf>,
    /// Wait this long for the DVM to appear
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub wait_to_connect: Option<Duration>,
    /// Wait that long, or a second, this many times
    #[arg(long, value_name = "N", value_parser = values::count::<u16>)]
    pub num_connect_retries: Option<u16>,
    /// The DVM that was started with --system-server, if there is one
    #[arg(long)]
    pub system_server_first: bool,
    /// That DVM, and no other
    #[arg(long, conflicts_with_all = ["dvm_uri", "pid", "namespace", "dvm"])]
    pub system_server_only: bool,
}
