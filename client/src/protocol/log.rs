//! The event log: every transition of a daemon, job or process, with its time.

use std::borrow::Cow;
use std::panic::Location;

use crate::{JobId, ProcId};
use serde::{Deserialize, Serialize};

use crate::{Fault, NodeId, Time};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// On the clock of `node`.
    pub at: Time,
    /// Where it was logged.
    pub node: NodeId,
    pub step: Step,
    pub file: Cow<'static, str>,
    pub line: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Daemon(NodeId, DaemonStep),
    Job(JobId, JobStep),
    Proc(ProcId, ProcStep),
    /// Work of the daemon that ended at the entry's time.
    Span(Span),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DaemonStep {
    /// The head wants it.
    Wanted,
    /// Its ssh or srun runs.
    Launched,
    /// It runs, and has said where to reach it.
    Announced,
    /// It is linked to its parent, and the head knows its topology.
    Reported,
    Failed,
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobStep {
    Submitted,
    DaemonsReported,
    Queued,
    Mapping,
    Mapped,
    LaunchSent,
    /// Every rank has started.
    Running,
    /// Every rank has initialized.
    Registered,
    FenceCompleted,
    Stopping(StopReason),
    /// Every rank is gone and its output has arrived.
    Ended,
    Notified,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StopReason {
    MapFailed,
    DaemonFailed,
    NodeLost,
    Rank(ProcFault),
    /// The user, a time limit or a relative ended it.
    Killed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProcStep {
    /// The node was told to start it.
    Assigned,
    Running,
    Initialized,
    FenceEntered,
    FenceLeft,
    Finalized,
    Reaped,
    OutputEnded,
    Failed(ProcFault),
    /// It was ended on the head's order.
    Killed,
    /// It exited with 0, and its output has ended.
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProcFault {
    NotStarted,
    NonZeroExit,
    Signaled,
    Aborted,
    NotFinalized,
    Refused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub activity: Activity,
    pub began: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Activity {
    /// Of that daemon's host.
    NameLookup(NodeId),
    /// Dialling that daemon, with the handshake.
    Connect(NodeId),
    /// The same, where TCP failed and the link runs through the daemon's ssh.
    Tunnel(NodeId),
    Topology,
}

impl Entry {
    #[track_caller]
    pub fn new(at: Time, node: NodeId, step: Step) -> Self {
        let caller = Location::caller();
        Self {
            at,
            node,
            step,
            file: caller.file().into(),
            line: caller.line(),
        }
    }
}

impl From<&Fault> for ProcFault {
    fn from(fault: &Fault) -> Self {
        match fault {
            Fault::NotStarted(_) => Self::NotStarted,
            Fault::Exited(_) => Self::NonZeroExit,
            Fault::Signaled { .. } => Self::Signaled,
            Fault::Aborted { .. } => Self::Aborted,
            Fault::NotFinalized | Fault::NotInitialized | Fault::OtherMpi(_) => Self::NotFinalized,
            Fault::Refused(_) => Self::Refused,
        }
    }
}
