//! The conversation between a client and the head.
//!
//! `mpirun` and `prun` speak it alike. A connection carries one opening request and ends with
//! `Notice::Finished`. If the client goes away first, its jobs are ended.

use std::ffi::OsString;
use std::time::Duration;

use crate::{Channel, JobId, ProcId, Rank};
use bytes::Bytes;
use placement::{CpuSet, Host, TooFewCpus};
use serde::{Deserialize, Serialize};

use crate::{
    Cause, Ending, Entry, FinishedJob, HostChange, JobSpec, NodeId, RankFailure, ResourceUsage,
    Signal, Status,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Before the opening, from a client that may stay long: one `Notice::Room`.
    AskForRoom,
    /// Before the opening, or after `Finished`: what follows is a new client's, and the connection
    /// stays open when that has finished.
    Renew,
    /// Opens: run a job, and the jobs that it spawns.
    Submit(Box<JobSpec>),
    /// Opens: run the jobs that this process spawns, as if it were the job's only rank.
    Singleton(Box<JobSpec>, Singleton),
    /// Opens: run a command beside a rank, as a job of one process.
    Attach(Box<crate::AttachRequest>),
    /// Of that command's terminal.
    Resize(crate::WindowSize),
    /// Opens: call the tool that started the run. Finishes when that lets the next job start.
    ConnectToTool(ParentAddress),
    /// Opens: start a daemon on every host. Finishes when all have reported.
    StartDaemons { trace: bool },
    /// Opens: the same, with these hosts as well.
    AddHosts(Vec<Host>),
    /// Opens. Finishes when the change is complete.
    ChangeHosts(HostChange, Vec<String>),
    /// Opens: `Notice::Unfinished` unless the job has finished, and `Notice::History` when it has.
    Wait(JobId),
    /// Opens: one `Notice::History`, of all that the head remembers.
    History,
    /// Opens: one `Notice::Status`. After a `Submit`, it covers that client's jobs and finishes
    /// nothing; its answer shows that the nodes have dealt with the requests before it.
    Status { stacks: bool },
    /// Opens: end a job and its descendants. Finishes when the job is gone.
    Kill(JobId),
    /// Opens: end all jobs and daemons. The connection closes when the head has gone.
    Shutdown,
    /// Opens: the same, on the scheduler's TERM and in the scheduler's time.
    Terminate,
    /// The next bytes of a feed, within its credit. Empty bytes end the feed.
    Input(InputKind, Bytes),
    /// This many more of the notices that [take credit](Notice::credit) have been dealt with.
    Consumed(u32),
    /// Pass a signal on to the client's jobs. In an allocation, TERM is taken for the scheduler's.
    Signal(Signal),
    /// End the client's jobs with a grace period. A second one kills them at once.
    Stop(Cause),
    /// End the client's job if it has not left the queue.
    Withdraw,
}

/// An MPI program that was started by itself, and has started this run as its child.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Singleton {
    pub pid: u32,
    /// Open MPI's calls the server under this name.
    pub namespace: Option<String>,
    /// MPICH's waits to be called here.
    pub port: Option<u16>,
    /// What it made before it had a server to clean up after it.
    pub files: Vec<CleanupPath>,
}

/// One page: a pipe of that size tells its writer when it has been emptied.
pub const FIRST_PIECE: usize = 4096;

/// A byte stream from the client to its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum InputKind {
    Stdin,
    /// Files for the job's scratch directory on every node.
    Staging,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Notice {
    /// Whether the head can spare a descriptor. If not, the client leaves and asks again later.
    Room(bool),
    /// The first notice about each job, spawned ones too.
    Accepted {
        job: JobId,
        namespace: String,
        parent: Option<ProcId>,
    },
    /// The job waits for slots, behind this many others.
    Queued {
        ahead: usize,
    },
    /// No rank could start where the job was placed, and it waits for another place.
    Requeued(Cause),
    /// The client's jobs have failed, and a new one takes their place. It needs the staged files
    /// again, while stdin and its credit carry on.
    Restarting(crate::Restart),
    /// Daemons are starting. Sent a few times a second, from one second on.
    Launching {
        reported: usize,
        total: usize,
    },
    /// Someone has to run this command on the host.
    DaemonCommand {
        host: String,
        command: String,
    },
    DaemonLog(DaemonLog),
    /// The job is placed. It precedes the job's output.
    Mapped {
        job: JobId,
        size: u32,
        hosts: Vec<Host>,
    },
    /// One node's ranks have started. It precedes their output.
    Started {
        job: JobId,
        host: String,
        ranks: Vec<StartedRank>,
    },
    /// More of a node's ranks have exited.
    Exits {
        job: JobId,
        host: String,
        ranks: Vec<RankExit>,
    },
    /// How a job's ranks ended, by host.
    Endings(Vec<(String, Vec<Ending>)>),
    /// All ranks of a job wait for a debugger.
    Held,
    /// The client may send this many more bytes of the feed.
    Credit(InputKind, usize),
    /// A rank has read this much of the first piece of stdin: all of it, or all that it ever will.
    /// It is said only of a piece of up to [`FIRST_PIECE`] bytes, that no other has followed yet.
    StdinRead(usize),
    /// Bytes as the rank wrote them, cut anywhere. Empty bytes end a stream that had some.
    /// Unless the client says `Consumed`, the ranks are held up.
    Output {
        proc: ProcId,
        channel: Channel,
        bytes: Bytes,
    },
    /// Whole text that a rank logged through the server, such as Open MPI's error banners.
    Message {
        proc: ProcId,
        channel: Channel,
        text: Bytes,
    },
    Warning(Warning),
    /// A line for `-v`.
    Remark(String),
    Log(Vec<Entry>),
    /// Names a node for the log. Its clock is this many microseconds ahead of the head's.
    Node {
        node: NodeId,
        host: String,
        pid: u32,
        clock_offset: i64,
    },
    Status(StatusReason, Box<Status>),
    History(Vec<FinishedJob>),
    Unfinished {
        output_stem: Option<OsString>,
    },
    /// Of all the client's jobs in a DVM, just before `Finished`.
    Usage {
        usage: ResourceUsage,
        /// Since its own job left the queue.
        elapsed: Option<Duration>,
    },
    /// A job failed, or was ended. It follows the job's last output.
    Failed {
        job: Option<JobId>,
        cause: Cause,
    },
    /// The last notice, with the client's exit status.
    Finished(u8),
}

impl Notice {
    /// What it adds to the client's backlog, if ranks can cause any number of its kind.
    pub fn credit(&self) -> Option<usize> {
        const REPORT: usize = 1024;
        match self {
            Self::Output { bytes, .. } => Some(bytes.len()),
            Self::Message { text, .. } => Some(text.len() + REPORT),
            Self::Failed { job: Some(_), .. } | Self::Warning(Warning::SpawnFailed { .. }) => {
                Some(REPORT)
            }
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StartedRank {
    pub rank: Rank,
    pub app: usize,
    pub pid: u32,
    /// The cpus, and the same as in `package[0][core:L0]`.
    pub binding: Option<(CpuSet, String)>,
    /// As its vendor's variable names them.
    pub gpus: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RankExit {
    pub rank: Rank,
    pub ending: Ending,
    pub usage: ResourceUsage,
}

/// Why a status was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StatusReason {
    Asked,
    /// The job's start-up fence has waited this long. Nothing is killed.
    Stuck(JobId, Duration),
    /// The job's time is up, and it is ended next.
    Timeout(JobId),
    /// The client's jobs have made no progress for this long, and this follows.
    Hung(Duration, crate::OnHang),
}

/// Something that the user should know, and that ends nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Warning {
    /// These daemons have not reported yet.
    SlowDaemons {
        hosts: Vec<String>,
        waited: Duration,
    },
    /// `--hang-after` has to take any use of a cpu there for progress.
    CannotSeePlaces {
        host: String,
        why: String,
    },
    /// The node is reachable, but its daemon is starved or stopped.
    Unresponsive {
        host: String,
        silent_for: Duration,
    },
    Responsive {
        host: String,
    },
    /// The job does not fit without some of these.
    AwaitsHosts(Vec<(String, crate::NodeState)>),
    /// With the cause of the last failure there.
    SetAside {
        host: String,
        failures: u32,
        cause: Cause,
    },
    /// The DVM has stopped without the daemons on these hosts, which do not answer.
    DaemonsLeft(Vec<String>),
    /// The job goes on without the node.
    NodeLost {
        host: String,
        why: String,
    },
    /// The job goes on without the rank.
    RankFailed(RankFailure),
    /// Of the ranks that crash at one place, only the first is named.
    Held(Box<crate::HeldRank>),
    /// Ranks that crash there will not be held. It is said of the first such host only.
    CannotHold {
        host: String,
        why: String,
    },
    /// The ranks' background children still held their streams, and were ended.
    Lingered {
        host: String,
        waited: Duration,
    },
    /// The host lacks the working directory. It is said of the first such host only.
    OtherDirectory {
        host: String,
        wanted: String,
        used: String,
    },
    NotRestarted(crate::NoRestart),
    /// The ranks are sent the signal of `--warn-before`.
    EndIsNear {
        signal: Signal,
        left: Duration,
    },
    /// `--warn-before` knows of no limit, or the scheduler could not be asked for this reason.
    NoEndKnown(Option<String>),
    /// The ranks have the scheduler's TERM, and only its KILL will end them.
    SchedulerEnding,
    /// The job has failed soon after the scheduler's warning, and its ranks are left alone for this long.
    MayBeSaving(Duration),
    /// A rank has waited this long for names that no job of the run has published.
    Unpublished {
        proc: ProcId,
        keys: Vec<String>,
        waited: Duration,
    },
    /// After a rank had failed.
    LostWhileEnding {
        host: String,
        why: String,
    },
    /// The job was ended without the node's word that its ranks are gone.
    Unconfirmed {
        host: String,
    },
    TooFewCpus(TooFewCpus),
    /// The caller got an error.
    SpawnFailed {
        parent: ProcId,
        cause: Cause,
    },
}

/// A line that a daemon, or its ssh or srun, printed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DaemonLog {
    pub host: String,
    pub line: String,
}

/// The process that started this run listens on a loopback port, and waits to be called.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ParentAddress {
    /// With the namespace and rank under which the tool expects the call.
    Tool {
        port: u16,
        namespace: String,
        rank: u32,
    },
    /// MPICH's, which speaks PMI-1.
    Singleton { port: u16 },
}

impl ParentAddress {
    pub fn port(&self) -> u16 {
        match *self {
            Self::Tool { port, .. } | Self::Singleton { port } => port,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CleanupPath {
    pub path: OsString,
    pub kind: CleanupKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CleanupKind {
    File,
    /// The directory and the files directly in it.
    Directory,
    Tree,
}
