//! Why a job ended badly, with enough to say where and what to try.

use std::time::Duration;

use crate::{JobId, ProcId, Rank};
use serde::{Deserialize, Serialize};

use crate::Signal;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cause {
    /// The first rank to fail, then those that failed alike before they could be stopped.
    Ranks(Vec<RankFailure>),
    /// The job cannot be placed, or the request makes no sense.
    Refused(String),
    Daemon(Box<DaemonFailure>),
    /// The node could not make the job's directory or stage its files. No rank started there.
    Unprepared {
        host: String,
        why: String,
    },
    NodeLost {
        host: String,
        why: String,
    },
    Timeout(Duration),
    /// It made no progress for this long.
    Hung(Duration),
    /// The launcher got this signal.
    Interrupted(Signal),
    /// The scheduler sent TERM, or killed the step.
    Scheduler(Signal),
    /// The client could not write the output or read the input.
    Client {
        why: String,
        status: u8,
    },
    ClientGone,
    /// Someone asked for it with `dvm kill`.
    Killed,
    Shutdown,
    /// It was taken along by the end of its parent, or of a job that it was connected to.
    Relative(JobId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RankFailure {
    pub proc: ProcId,
    pub host: String,
    /// 0 if it never started.
    pub pid: u32,
    pub program: String,
    pub fault: Fault,
    pub core: Option<CoreFile>,
}

/// Where the core of a rank has gone, on its host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CoreFile {
    Found(String),
    /// No such file was seen. The name may have wildcards, and be relative to the rank's last directory.
    Named(String),
    /// The kernel has passed it to this program.
    Collector(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    NotStarted(StartError),
    Exited(u8),
    Signaled {
        signal: Signal,
        core_dumped: bool,
        out_of_memory: bool,
    },
    Aborted {
        code: i32,
        message: String,
    },
    /// It exited with 0 between init and finalize.
    NotFinalized,
    /// It exited with 0 before init, and others wait for it there.
    NotInitialized,
    /// It speaks PMI, as MPICH does, in a start-up where this other rank speaks PMIx.
    OtherMpi(Rank),
    /// The server could not serve it.
    Refused(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StartError {
    pub step: StartStep,
    /// The program, directory or cpus concerned.
    pub subject: String,
    pub errno: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StartStep {
    /// Making the streams or the process itself.
    Create,
    EnterDirectory,
    Bind,
    Execute,
    /// That of a script's `#!` line.
    RunInterpreter,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DaemonFailure {
    pub host: String,
    /// The host on which the command ran.
    pub from: String,
    pub command: String,
    /// The last lines of the command's stderr.
    pub stderr: Vec<String>,
    pub fault: DaemonFault,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DaemonFault {
    /// The command could not be run at all.
    NotRun(String),
    /// The command, or the daemon under it, ended before the daemon reported.
    Ended(Ending),
    Silent(Duration),
    /// The daemon runs, but no link to it could be made. It names each address and port tried.
    Unreachable(String),
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Ending {
    Exited(u8),
    Signaled {
        signal: Signal,
        core_dumped: bool,
        out_of_memory: bool,
    },
}

const NO_SUCH_FILE: i32 = 2;
/// What Open MPI 5 aborts with when a peer's socket closes.
const MPI_ERR_UNKNOWN: i32 = 14;
/// What it logs before that, and then the message of the abort.
pub const SOCKET_CLOSED: &str = "Socket closed";

impl Signal {
    fn status(self) -> u8 {
        128 | self.0 as u8
    }
}

impl Ending {
    /// The status as a shell would give it.
    pub fn status(self) -> u8 {
        match self {
            Self::Exited(code) => code,
            Self::Signaled { signal, .. } => signal.status(),
        }
    }
}

impl Fault {
    pub fn is_kill(&self) -> bool {
        matches!(
            self,
            Self::Signaled {
                signal: Signal::KILL,
                out_of_memory: false,
                ..
            }
        )
    }

    /// Whether it may only follow from another rank's death.
    pub fn may_be_secondary(&self) -> bool {
        matches!(self, Self::Aborted { code, .. } if *code == MPI_ERR_UNKNOWN)
    }

    pub fn status(&self) -> u8 {
        match self {
            Self::NotStarted(StartError {
                step: StartStep::Execute | StartStep::RunInterpreter,
                errno: NO_SUCH_FILE,
                ..
            }) => 127,
            Self::NotStarted(_) => 126,
            Self::Exited(code) => *code,
            Self::Signaled { signal, .. } => signal.status(),
            Self::Aborted { code: 0, .. } => 0,
            // A multiple of 256 would pass for success.
            Self::Aborted { code, .. } => (*code as u8).max(1),
            Self::NotFinalized | Self::NotInitialized | Self::OtherMpi(_) | Self::Refused(_) => 1,
        }
    }
}

impl Cause {
    /// Where it arose, if that is one host.
    pub fn host(&self) -> Option<&str> {
        match self {
            Self::Ranks(failures) => failures.first().map(|first| first.host.as_str()),
            Self::Daemon(failure) => Some(&failure.host),
            Self::Unprepared { host, .. } | Self::NodeLost { host, .. } => Some(host),
            _ => None,
        }
    }

    /// The launcher's exit status.
    pub fn status(&self) -> u8 {
        match self {
            Self::Ranks(failures) => failures.first().map_or(1, |first| first.fault.status()),
            Self::Timeout(_) | Self::Hung(_) => 124,
            Self::Interrupted(signal) | Self::Scheduler(signal) => signal.status(),
            Self::Killed | Self::Shutdown => Signal::TERM.status(),
            Self::Client { status, .. } => *status,
            Self::Refused(_)
            | Self::Daemon(_)
            | Self::Unprepared { .. }
            | Self::NodeLost { .. }
            | Self::ClientGone
            | Self::Relative(_) => 1,
        }
    }
}
