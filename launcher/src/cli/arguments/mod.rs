//! The one definition of the options. Help, manual pages and completions come from it.
//!
//! A command flattens the groups that it takes into a struct of its own, as [`Mpirun`] does.

mod dvm;
mod edits;
mod job;
mod output;
mod plain;
mod program;
mod run;

pub use dvm::{ChoiceArguments, Prte, Prun};
pub use edits::EditArguments;
pub use job::{JobArguments, LimitArguments};
pub use output::{OutputArguments, ReportArguments};
pub use plain::{PLAIN_OPTIONS, PlainArguments};
pub use program::{
    ExportArguments, HostArguments, ParameterArguments, PlacementArguments, ProgramArguments,
};
pub use run::{Launcher, RunArguments};

use super::values;
use crate::session::Destination;

// Everything that `mpirun` takes besides each program's own options.
#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct Mpirun {
    #[command(flatten)]
    pub job: JobArguments,
    #[command(flatten)]
    pub run: RunArguments,
    /// Write the URI for PMIx tools to stdout (-), to stderr (+) or to a file
    #[arg(long, value_name = "FILE", value_parser = values::destination, help_heading = "Daemons")]
    pub report_uri: Option<Destination>,
    /// Run in a DVM, as prun does: search, file:F, uri:URI, pid:P or ns:NAME
    #[arg(long, value_name = "WHICH", help_heading = "Daemons")]
    pub dvm: Option<String>,
}
