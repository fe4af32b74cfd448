//! What a user asks for: a job, its programs and its options.

use std::ffi::{OsStr, OsString};
use std::time::Duration;

use crate::{Rank, VariableEdit};
use placement::{Host, Request};
use serde::{Deserialize, Serialize};

use crate::{Environment, Variables};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    pub apps: Vec<AppSpec>,
    /// Hosts that join the run for this job and later ones.
    pub add_hosts: Vec<Host>,
    /// The launcher's own.
    pub environment: Environment,
    pub options: JobOptions,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AppSpec {
    /// Never empty.
    pub argv: Vec<OsString>,
    pub directory: WorkingDirectory,
    /// Searched before `PATH`.
    pub search_path: Vec<OsString>,
    /// From `-x` and parameters. These reach every node, and spawned jobs.
    pub exports: Variables,
    /// What spawns asked to change, in order, after the exports. Only a node knows the old values.
    pub edits: Vec<(OsString, VariableEdit)>,
    /// In place of the job's.
    pub forward: Option<Forward>,
    /// Already normalized against the launcher's names.
    pub placement: Request,
    pub process_set: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum WorkingDirectory {
    /// The launcher's, which the command does not seem to need. A node that lacks it uses the home
    /// directory.
    Inherited(OsString),
    /// Absolute. A node that lacks it fails the job.
    Required(OsString),
    /// The job's scratch directory, which holds the staged files.
    #[default]
    Scratch,
}

impl WorkingDirectory {
    /// No other directory will do.
    pub fn require(&mut self) {
        if let Self::Inherited(path) = self {
            *self = Self::Required(std::mem::take(path));
        }
    }

    pub fn path(&self) -> Option<&OsStr> {
        match self {
            Self::Inherited(path) | Self::Required(path) => Some(path),
            Self::Scratch => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobOptions {
    /// Whose variables the ranks get, besides those that every MPI needs.
    pub dialect: Dialect,
    pub forward: Forward,
    pub stdin: Stdin,
    pub stdout: Stdout,
    /// Ranks write both streams to one descriptor, which keeps their order.
    pub merge_stderr: bool,
    /// Ranks are offered PMI-1 as well as PMIx.
    pub pmi1: bool,
    pub on_failure: OnFailure,
    pub allow_exit_without_finalize: bool,
    /// Spawned jobs do not decide the exit status.
    pub report_children_separately: bool,
    /// Show every copy of a message that many ranks log.
    pub repeat_messages: bool,
    pub timeout: Option<Duration>,
    /// The ranks get the signal this long before the time limit or the allocation ends.
    pub warn_before: Option<(crate::Signal, Duration)>,
    pub restarts: crate::Restarts,
    /// Gather stacks for the report that precedes a timeout.
    pub stack_traces: bool,
    /// When a start-up fence has waited this long, say who is missing.
    pub stuck_after: Duration,
    /// A job that makes no progress for this long has hung.
    pub hang_after: Option<Duration>,
    pub on_hang: Option<OnHang>,
    /// From TERM to KILL, when the user ends the job.
    pub grace: Duration,
    /// From TERM to KILL, after a failure.
    pub failure_grace: Duration,
    /// How long the ranks' background children may hold their streams, and how long the jobs of a
    /// singleton may outlive it.
    pub linger: Duration,
    /// What the ranks left running is killed even after a success.
    pub kill_background: bool,
    /// The ranks deal with TERM, so the scheduler's does not end the job.
    pub forwards_term: bool,
    pub universe: Universe,
    /// Without them, ranks have their daemon's.
    pub limits: Option<Limits>,
    /// Words that precede every program.
    pub exec_agent: Vec<OsString>,
    pub stop_at: Option<StopAt>,
    /// How long a rank that crashes waits for a debugger.
    pub hold_on_crash: Option<Duration>,
    pub attachment: Option<crate::Attachment>,
    /// The output that a tool gets only if it asks for it.
    pub withheld: Vec<Channel>,
    /// Set the variables of `torch.distributed`.
    pub torch: bool,
    /// Let the MPI library skip probing for hardware that no node has.
    pub skip_probes: bool,
    /// The client sends `InputKind::Staging` before any rank starts.
    pub staging: bool,
    /// Send `Notice::Started`.
    pub report_ranks: bool,
    /// Send `Notice::Endings`.
    pub report_endings: bool,
    /// Send `Notice::Exits`.
    pub report_exits: bool,
    /// Send `Notice::Remark`.
    pub remarks: bool,
    /// Send `Notice::Log`.
    pub trace: bool,
    pub queueing: crate::Queueing,
}

impl Default for JobOptions {
    fn default() -> Self {
        Self {
            dialect: Dialect::OpenMpi,
            forward: Forward::All,
            stdin: Stdin::Rank(Rank(0)),
            stdout: Stdout::Terminal,
            merge_stderr: false,
            pmi1: true,
            on_failure: OnFailure::EndJob,
            allow_exit_without_finalize: false,
            report_children_separately: false,
            repeat_messages: false,
            timeout: None,
            warn_before: None,
            restarts: crate::Restarts::default(),
            stack_traces: false,
            stuck_after: Duration::from_secs(30),
            hang_after: None,
            on_hang: None,
            grace: Duration::from_secs(10),
            failure_grace: Duration::from_secs(1),
            linger: Duration::from_secs(5),
            kill_background: false,
            forwards_term: false,
            universe: Universe::Slots,
            limits: None,
            exec_agent: Vec::new(),
            stop_at: None,
            hold_on_crash: None,
            attachment: None,
            withheld: Vec::new(),
            torch: false,
            skip_probes: true,
            staging: false,
            report_ranks: false,
            report_endings: false,
            report_exits: false,
            remarks: false,
            trace: false,
            queueing: crate::Queueing::default(),
        }
    }
}

/// The launcher that a job's script was written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dialect {
    OpenMpi,
    Hydra,
    Intel,
}

impl Dialect {
    pub const ALL: [Self; 3] = [Self::OpenMpi, Self::Hydra, Self::Intel];

    /// As `--dialect` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::OpenMpi => "open-mpi",
            Self::Hydra => "hydra",
            Self::Intel => "intel",
        }
    }
}

/// What a process inherits from its shell besides variables.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub umask: u32,
    /// The soft limit of each resource, by its `RLIMIT_` number.
    pub soft: Vec<u64>,
}

/// How much of the launcher's environment reaches ranks on other nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Forward {
    /// All but what belongs to a node.
    All,
    /// Only the exports and the MPI library's parameters.
    Exports,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stdin {
    None,
    Rank(Rank),
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stdout {
    Terminal,
    Pipe,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnFailure {
    EndJob,
    /// A non-zero exit is no failure. Signals, aborts and lost nodes still end the job.
    IgnoreExitStatus,
    /// The other ranks are told and run on. Only an abort ends the job.
    Recover,
}

/// What follows the report of a hang.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnHang {
    Report,
    End,
    Restart,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Channel {
    Stdout,
    Stderr,
}

/// Where ranks wait for a debugger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StopAt {
    /// At their first instruction.
    Exec,
    /// When they first call their server.
    Init,
    /// Where the program chooses. Open MPI 5 chooses `MPI_Init`.
    App,
}

/// What `MPI_UNIVERSE_SIZE` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Universe {
    Slots,
    /// It is not set for a PMI client. PMIx requires a number, and gets the slots.
    Infinite,
    Size(u32),
}
