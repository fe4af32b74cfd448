//! What the user may ask of the client, as opposed to the job.

use std::path::PathBuf;

use client::{Request, Signal};

use crate::output::OutputOptions;
use crate::report::map::Format;

/// `session::run` derives the job's `report_ranks`, `remarks`, `staging` and `trace` from these.
#[derive(Clone, Debug, Default)]
pub struct SessionOptions {
    /// The head's, as in `prterun-HOST-PID`.
    pub run_name: String,
    pub output: OutputOptions,
    pub verbosity: Verbosity,
    pub display_map: Option<Format>,
    pub display_allocation: Option<Format>,
    pub report_bindings: bool,
    /// This host, if every rank's exit code is to be shown.
    pub exit_codes: Option<String>,
    pub proctable: Option<Destination>,
    /// Passed on to the ranks, besides USR1, USR2, ABRT and ALRM.
    pub forward_signals: Vec<Signal>,
    /// Sent to the job's directory on every node.
    pub staged: Vec<daemon::StagedFile>,
    pub trace: crate::trace::Options,
    pub usage: crate::usage::Options,
}

impl SessionOptions {
    pub(super) fn measures_usage(&self) -> bool {
        self.usage.summary || self.trace.file.is_some()
    }

    /// Makes the job send and expect what this client needs.
    pub(super) fn configure(&self, opening: &mut Request) {
        let (Request::Submit(spec) | Request::Singleton(spec, _)) = opening else {
            return;
        };
        spec.apps
            .iter_mut()
            .for_each(super::working_directory::require_if_used);
        let job = &mut spec.options;
        job.report_ranks |= self.display_map.is_some()
            || self.report_bindings
            || self.usage.summary
            || self.proctable.is_some()
            || self.output.needs_processes();
        job.report_endings = self.exit_codes.is_some();
        job.report_exits = self.measures_usage();
        job.remarks |= self.verbosity >= Verbosity::Verbose;
        job.staging = !self.staged.is_empty();
        job.trace |= self.trace.is_on();
        job.forwards_term = self.forward_signals.contains(&Signal::TERM);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verbosity {
    /// No warnings and no progress, and no report of a rank's own exit status or abort.
    Quiet,
    #[default]
    Normal,
    Verbose,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Stdout,
    Stderr,
    File(PathBuf),
}
