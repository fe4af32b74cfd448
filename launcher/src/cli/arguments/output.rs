//! Options about the ranks' streams, and about what rankrun itself shows.

use std::path::PathBuf;

use clap::Args;
use client::Stdin;

use crate::cli::values;
use crate::output::Pattern;
use crate::session::Destination;

#[derive(Clone, Debug, Default, Args)]
#[group(skip)]
#[command(next_help_heading = "Input and output")]
pub struct OutputArguments {
    /// Start each line with its job and rank
    #[arg(long)]
    pub tag_output: bool,
    /// Start each line with its rank, as in [0]
    #[arg(short = 'l', long)]
    pub prepend_rank: bool,
    /// Start each line with this, filled in as for -outfile-pattern
    #[arg(long, value_name = "PATTERN", allow_hyphen_values = true)]
    pub prepend_pattern: Option<Pattern>,
    /// Start each line with the time
    #[arg(long)]
    pub timestamp_output: bool,
    /// Send the ranks' stderr to their stdout
    #[arg(long)]
    pub merge_stderr_to_stdout: bool,
    /// Write the output as one XML document
    #[arg(long)]
    pub xml: bool,
    /// Also write output to DIR/1/rank.N/
    #[arg(long, value_name = "DIR")]
    pub output_filename: Option<String>,
    /// Also write each rank's output to DIR/NAMESPACE/rank.N/
    #[arg(long, value_name = "DIR")]
    pub output_directory: Option<String>,
    /// Open MPI 5's list: tag, rank, timestamp, xml, dir=DIR, file=FILE, :nocopy, :raw...
    #[arg(long, value_name = "LIST")]
    pub output: Vec<String>,
    /// Write stdout to files; %r is the rank, %g the job, %h the host, %p its number, %t the second
    #[arg(long, alias = "outfile", value_name = "PATTERN")]
    pub outfile_pattern: Option<Pattern>,
    /// Write stderr to files likewise
    #[arg(long, alias = "errfile", value_name = "PATTERN")]
    pub errfile_pattern: Option<Pattern>,
    /// Send stdin to this rank, to all or to none [default: 0]
    #[arg(long, value_name = "RANK", value_parser = values::stdin)]
    pub stdin: Option<Stdin>,
    /// Show every copy of a message that many ranks send
    #[arg(long)]
    pub no_aggregate_help: bool,
}

#[derive(Clone, Debug, Default, Args)]
#[group(skip)]
#[command(next_help_heading = "Reports and debugging")]
pub struct ReportArguments {
    /// Say what rankrun decides, and why
    #[arg(short, long)]
    pub verbose: bool,
    /// Print no warnings and no progress
    #[arg(short, long)]
    pub quiet: bool,
    /// Show map[:json], allocation, bind, topo, cpus
    #[arg(long, value_name = "LIST")]
    pub display: Vec<String>,
    /// As --display map
    #[arg(long, alias = "display-devel-map")]
    pub display_map: bool,
    /// Show each host's ranks, as in (a:0,1)
    #[arg(long)]
    pub print_rank_map: bool,
    /// As --display allocation
    #[arg(long, alias = "display-devel-allocation")]
    pub display_allocation: bool,
    /// As --display topo
    #[arg(long)]
    pub display_topo: bool,
    /// Show the cpus that each rank is bound to
    #[arg(long)]
    pub report_bindings: bool,
    /// Place the job as if all hosts were like this one, and start nothing
    #[arg(long)]
    pub do_not_launch: bool,
    /// Write a timeline of the run, for Perfetto or 'rankrun trace'
    #[arg(long, value_name = "FILE")]
    pub trace_file: Option<PathBuf>,
    /// At the end, sum up CPU and memory use and what stands out; with FILE, also write JSON
    #[arg(long, value_name = "FILE", require_equals = true)]
    pub report_usage: Option<Option<PathBuf>>,
    /// Stop each rank before its first instruction, for a debugger
    #[arg(long)]
    pub stop_on_exec: bool,
    /// Hold each rank in MPI_Init, for a debugger
    #[arg(long, conflicts_with = "stop_on_exec")]
    pub stop_in_init: bool,
    /// Write each rank's host and pid to stdout, to stderr (+) or to a file
    #[arg(long, value_name = "FILE", num_args = 0..=1, require_equals = true, default_missing_value = "-", value_parser = values::destination)]
    pub output_proctable: Option<Destination>,
    /// Accepted, and not needed: a slow launch shows progress on a terminal
    #[arg(long)]
    pub show_progress: bool,
    /// Show each rank's wait status at the end, as Hydra does
    #[arg(long)]
    pub print_all_exitcodes: bool,
}
