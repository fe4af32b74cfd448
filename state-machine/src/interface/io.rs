//! What the daemon tells the state machine, and what it is told to do.

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use placement::{CpuSet, Host, Topology};
use pmix_server::{
    Channel, CleanupPath, ConnectionId, Devices, Endpoints, JobId, ParentAddress, ProcId, Protocol,
    Rank, StopAt, TopologyCopies,
};
use serde::{Deserialize, Serialize};

use crate::{
    ClientId, Ending, Environment, Frame, InputKind, Inspection, Limits, NodeId, Notice,
    RelayFrame, Request, Signal, Span, StartError, Stdout, WorkingDirectory,
};

/// Copies of a signal that come within this time count as one.
pub const SAME_SIGNAL: Duration = Duration::from_millis(1500);

/// The descriptor on which a rank finds its PMI-1 socket. Shell scripts name 3 to 9 themselves.
pub const PMI_FD: i32 = 23;

#[derive(Debug)]
pub enum Event {
    /// `Machine::next_deadline` has come.
    Tick,
    Local(LocalEvent),
    Tree(TreeEvent),
    Client(ClientId, Request),
    ClientGone(ClientId),
    /// Work for the event log.
    Timed(Span),
    /// Of the allocation: `None` without a limit, or why the scheduler could not be asked.
    TimeLeft(Result<Option<std::time::Duration>, String>),
}

#[derive(Debug)]
pub enum Effect {
    Local(LocalEffect),
    Tree(TreeEffect),
    Notify(ClientId, Notice),
    /// `Event::TimeLeft` follows.
    AskTimeLeft,
    /// The last effect. Write out what was sent, clean up and exit; with a reason, as a failure.
    Exit(Option<String>),
}

/// RuntimeEvent of this node's own processes, sockets and files.
#[derive(Debug)]
pub enum LocalEvent {
    /// Once, when the topology is loaded and the server's sockets listen.
    Ready(Box<NodeInfo>),
    /// The node cannot go on: its keeper died, it has no scratch space, or it got a signal.
    Broken(String),
    /// A signal that is meant for the ranks came to the daemon, or to the keeper. One that came to
    /// the keeper was sent to every process, and so has reached them.
    Signaled {
        signal: Signal,
        reached_ranks: bool,
    },
    /// The process that sent TERM for the scheduler has gone, so no KILL will follow.
    SchedulerGone(JobId),
    Prepared(JobId, Result<Prepared, String>),
    Remark(JobId, String),
    /// A program runs here, since its working directory is missing.
    OtherDirectory(JobId, String),
    /// It precedes all other news of the rank, except the `Accepted` of its PMI-1 socket.
    Started(ProcId, u32),
    /// Nothing more is heard of the rank.
    NotStarted(ProcId, StartError),
    Exited(ProcId, Ending, crate::ResourceUsage),
    /// It precedes `Exited`.
    CoreDumped(ProcId, crate::CoreFile),
    /// The process is stopped until the rank gets CONT, and then dies.
    Crashed(ProcId, Box<crate::Crash>),
    /// Why a rank of the job cannot be watched for a crash.
    Unwatched(JobId, String),
    /// Never empty, and within the job's credit.
    Output(ProcId, Channel, Bytes),
    /// Once for each stream of a rank that started; merged streams are one.
    OutputEnded(ProcId, Channel),
    /// This many bytes of the feed were written, or dropped because their readers have gone.
    InputWritten(JobId, InputKind, usize),
    /// A rank has read this much of the first piece of stdin: all of it, or all that it ever will.
    StdinRead(JobId, usize),
    /// The job has left processes running, which await `Keep` or `Kill`. `Released` follows.
    Background(JobId),
    /// Nothing else of the job is left on this node.
    Released(JobId),
    /// It comes after `Ready`, and before the first `Received`.
    TopologyCopied(Box<TopologyCopies>),
    /// A client whose user the kernel has vouched for.
    Accepted(ConnectionId, Protocol),
    Received(ConnectionId, Bytes),
    Closed(ConnectionId),
    /// The kernel has taken all that was sent before a `Flush`.
    Flushed(ConnectionId),
    /// One for each pid, in order; `None` if it has gone.
    Inspected(TaskId, Vec<Option<Inspection>>),
    Looked(JobId, Progress),
    DevicesFound(TaskId, Devices),
    /// With the seconds since the epoch.
    Sampled(crate::Requester, u64, Vec<pmix_server::Sample>),
    FileRead(TaskId, Result<String, String>),
    /// The staging feed, or why there is none.
    Packed(TaskId, Result<Bytes, String>),
}

#[derive(Debug)]
pub enum LocalEffect {
    Prepare(JobId, Preparation),
    Spawn(Box<SpawnBatch>),
    /// Signal the process groups of these ranks. It also holds for ranks that are being started.
    Signal(JobId, Vec<Rank>, Signal),
    /// The same for a scheduler's signal, unless the keeper has just had it and is slow to say so.
    Relay(JobId, Vec<Rank>, Signal),
    /// This many more bytes of the job's output may be read. A job starts with none.
    Credit(JobId, usize),
    /// Bytes for every rank that takes stdin, or for staging. Empty bytes end the feed.
    /// Stdin comes only after `Spawn`.
    Input(JobId, InputKind, Bytes),
    Resize(JobId, crate::WindowSize),
    /// The ranks have exited. Kill what they left running, and end each stream once it is empty.
    Kill(JobId, Orphans),
    /// What the job left running may outlive the run.
    Keep(JobId),
    RegisterCleanup(JobId, Vec<CleanupPath>),
    /// Kill the ranks and these of their orphans, remove the job's files and give up its cores. It
    /// may come at any time after `Prepare`.
    Release(JobId, Orphans),
    Send(ConnectionId, Bytes),
    Close(ConnectionId),
    Flush(ConnectionId),
    /// Call and greet. `Accepted` follows, or `Broken`.
    Dial(ParentAddress),
    /// When the run is over, end this process if it is still the launcher's parent.
    EndParent(u32),
    /// `SchedulerGone` may follow.
    WatchScheduler(JobId),
    Inspect {
        task: TaskId,
        pids: Vec<u32>,
        stacks: bool,
    },
    /// Whether these ranks have got anywhere since the last look for this job. If not, wait for up
    /// to `window` for an MPI call to return. Answered by `Looked`, unless a look is under way.
    Look {
        job: JobId,
        pids: Vec<u32>,
        window: std::time::Duration,
    },
    /// With their distances from these cpus.
    FindDevices(TaskId, Option<CpuSet>),
    /// With the pids of the ranks that are meant.
    Sample(crate::Requester, pmix_server::Resource, Vec<(ProcId, u32)>),
    ReadFile(TaskId, OsString),
    Pack(TaskId, Preload),
}

/// The files that a spawn takes along.
#[derive(Debug)]
pub struct Preload {
    /// The caller's.
    pub directory: PathBuf,
    pub files: Vec<PathBuf>,
    /// A bare name is looked for in `PATH` first.
    pub programs: Vec<PathBuf>,
}

/// Which of the processes that ranks left running are meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Orphans {
    None,
    /// Those that hold a rank's stdout or stderr, unless nohup started them.
    HoldingOutput,
    All,
}

/// Ties a result to the effect that asked for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TaskId(pub u64);

#[derive(Debug)]
pub struct NodeInfo {
    /// What the node calls itself.
    pub hostname: String,
    /// The daemon's.
    pub pid: u32,
    pub uid: u32,
    /// The daemon's, as the login or the scheduler set it up.
    pub environment: Environment,
    pub topology: Arc<Topology>,
    pub hardware: Hardware,
    pub endpoints: Endpoints,
}

impl NodeInfo {
    pub fn is_started_by_scheduler(&self) -> bool {
        self.environment.get(crate::STARTED_BY_SCHEDULER).is_some()
    }
}

/// The devices and kernel modules that MPI libraries probe for. In doubt, one counts as present.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hardware {
    /// InfiniBand, RoCE, Omni-Path, EFA, Slingshot and their kind.
    pub fabric: bool,
    /// A fabric that libibverbs serves.
    pub verbs: bool,
    /// Omni-Path, or True Scale before it.
    pub omni_path: bool,
    /// NVIDIA's, or an accelerator that drives no display.
    pub gpu: bool,
    /// These two are GPUs only for a library that has their compute runtime.
    pub amd_graphics: bool,
    pub intel_graphics: bool,
}

impl Hardware {
    pub fn union(self, other: Self) -> Self {
        Self {
            fabric: self.fabric || other.fabric,
            verbs: self.verbs || other.verbs,
            omni_path: self.omni_path || other.omni_path,
            gpu: self.gpu || other.gpu,
            amd_graphics: self.amd_graphics || other.amd_graphics,
            intel_graphics: self.intel_graphics || other.intel_graphics,
        }
    }
}

#[derive(Debug)]
pub struct Preparation {
    /// The cpus of each local rank.
    pub bindings: Vec<Option<CpuSet>>,
    /// The part of the node that the job was placed on.
    pub topology: Arc<Topology>,
    /// Cores that another run holds may be swapped for free ones.
    pub movable: bool,
    /// The job is prepared only when its staging feed has been unpacked.
    pub staging: bool,
    pub wants_port: bool,
}

#[derive(Debug, Default)]
pub struct Prepared {
    pub directory: OsString,
    /// The cpus that each local rank gets, and their PMIx locality string.
    pub bindings: Vec<Option<(CpuSet, String)>>,
    /// A free TCP port, if one was wanted.
    pub port: Option<u16>,
}

/// All of a job's ranks on this node.
#[derive(Debug, Serialize, Deserialize)]
pub struct SpawnBatch {
    pub job: JobId,
    pub programs: Vec<Program>,
    pub ranks: Vec<RankStart>,
    pub stdout: Stdout,
    pub merge_stderr: bool,
    /// Give each rank a socket pair, on `PMI_FD`.
    pub pmi1: bool,
    /// Let debuggers attach. For `Exec`, leave each rank stopped at its first instruction.
    pub stop_at: Option<StopAt>,
    pub holds_on_crash: bool,
    pub ignores_sigpipe: bool,
    pub attachment: Option<crate::Attachment>,
    pub limits: Option<Limits>,
    /// What the run's hosts may have. With it, each program gets what `probes::skip` says.
    pub hardware: Option<Hardware>,
    /// Send `Remark`s on that.
    pub remarks: bool,
    /// A `NAME=value` in the ranks' environment that tells their orphans from other jobs'.
    pub mark: OsString,
}

impl SpawnBatch {
    /// The interactive one of a command beside a rank.
    pub fn terminal(&self) -> Option<&crate::Terminal> {
        self.attachment.as_ref()?.terminal.as_ref()
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Program {
    /// A bare name is looked for in `search_path`, the environment's `PATH`, and the directory.
    pub argv: Vec<OsString>,
    pub directory: WorkingDirectory,
    pub search_path: Vec<OsString>,
    /// Complete but for the rank's own variables, which it never repeats.
    pub environment: Environment,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RankStart {
    pub rank: Rank,
    /// An index into the batch's programs.
    pub program: usize,
    pub environment: Environment,
    pub cpus: Option<CpuSet>,
    /// Its stdin is a pipe that takes the feed, not `/dev/null`.
    pub takes_stdin: bool,
}

/// How to reach and recognize a daemon. Only the links read it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contact(pub Bytes);

#[derive(Debug, Serialize, Deserialize)]
pub struct RelayTarget {
    pub node: NodeId,
    pub contact: Contact,
}

/// News of other daemons.
#[derive(Debug)]
pub enum TreeEvent {
    /// Of a daemon that this one was told to start.
    Starter(NodeId, LaunchEvent),
    /// An `Adopt` succeeded.
    ChildLinked(NodeId),
    /// An `Adopt` failed. It names each address and port tried.
    ChildUnreachable(NodeId, String),
    /// That daemon has linked to this one, by that adoption. Of two parents, one gets `Abandon`.
    ParentLinked(NodeId, u32),
    /// The addresses of this node and of that parent on their link, if it has any.
    LinkAddresses {
        own: IpAddr,
        parent: (NodeId, IpAddr),
    },
    /// The link closed, or the peer's node has been unreachable for too long.
    LinkLost(NodeId, String),
    Frame(NodeId, Frame),
    Relayed(RelayFrame),
    /// No relay link could be made to that daemon, and the frames for it are dropped.
    RelayUnreachable(NodeId),
    /// The relay link to that daemon has ended, perhaps with frames under way.
    RelayLost(NodeId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LaunchEvent {
    /// This command now runs, or for a manual start should be run. The deadline begins.
    Launched(String),
    /// A line of its stderr, at any time.
    Said(String),
    Announced(Contact),
    NotRun(String),
    /// The command, or the daemon under it, has ended. It follows the last `Said`.
    Ended(Ending),
    /// The srun under which the daemon runs was killed, so Slurm is about to kill that too.
    StepKilled(Signal),
    /// Slurm has said that it cancels the daemon's step.
    StepCancelled,
    /// The daemon's task has ended, and srun has said all that it will of the cause.
    TaskEnded,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewChild {
    pub node: NodeId,
    pub host: String,
    pub contact: Contact,
    /// Counts the child's adoptions, so that it can tell an old order from a new one.
    pub adoption: u32,
}

#[derive(Debug)]
pub enum TreeEffect {
    /// Start daemons. They announce themselves, and wait to be adopted.
    Start(Vec<(NodeId, Host)>),
    /// Link to a daemon as its parent: by TCP, or else through the command that started it here.
    Adopt(NewChild),
    Send(NodeId, Frame),
    /// Send over the relay link to that daemon, which is made if there is none.
    Relay(Arc<RelayTarget>, RelayFrame),
    /// Drop the link to the daemon, and end its command if that serves no other. No news follows.
    Abandon(NodeId),
}

/// What a look at a node's ranks has found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub moved: bool,
    /// Why only the CPU time of some thread is known, and not its place.
    pub refusal: Option<String>,
}
