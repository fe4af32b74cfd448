//! A command beside a rank, and a crashed rank that waits for one.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{JobId, ProcId, Rank, Signal, Stack};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttachRequest {
    /// Without one, the only job that a client has submitted.
    pub job: Option<JobId>,
    pub rank: Rank,
    /// If it is empty, gdb attaches.
    pub command: Vec<OsString>,
    /// Without one, the command's streams are pipes.
    pub terminal: Option<Terminal>,
}

/// Of a job whose only process runs beside a rank, in its environment and directory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    pub target: ProcId,
    /// The command's last argument is yet to come, and is the pid.
    pub takes_pid: bool,
    pub terminal: Option<Terminal>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terminal {
    /// As in `TERM`.
    pub kind: OsString,
    pub size: WindowSize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

/// A process of a rank has been stopped just before a signal would have killed it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Crash {
    pub signal: Signal,
    /// Of the thread that got the signal.
    pub stack: Stack,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldRank {
    pub run: String,
    pub proc: ProcId,
    pub host: String,
    pub crash: Crash,
    pub wait: Duration,
}
