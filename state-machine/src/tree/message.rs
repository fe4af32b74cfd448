//! What the head orders, and what nodes report.

use std::ffi::OsString;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use placement::{Host, Share, Topology};
use pmix_server::{
    Answer, Call, Channel, Chunk, Collective, ConnectionId, DirectModex, ExternalClient, JobId,
    Member, ParentAddress, Piece, ProcId, Rank, RankSet, RequestId, RuntimeEvent, SharedLayout,
    Spawn, Termination, Unclaimed,
};
use serde::{Deserialize, Serialize};

use super::{RelayFrame, Route, TransferId};
use crate::{
    Ending, Entry, Environment, Fault, Hardware, InputKind, JobSpec, LaunchEvent, NewChild, NodeId,
    RankStatus, Signal, Singleton, StartedRank, TaskId, Time,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    StartDaemons(Vec<(NodeId, Host)>),
    Adopt(NewChild),
    Abandon(NodeId),
    TellTime(Time),
    Route(Route),
    /// The relay links have failed the piece's transfer.
    Piece(RelayFrame),
    Exit,
    Node(NodeOrder),
}

/// An order about ranks and their server.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum NodeOrder {
    /// The node's own share of the `Launch` that follows.
    Assign(JobId, Arc<Share>),
    Launch(Arc<Launch>),
    Job(JobId, JobOrder),
    /// Nobody will ask about the job again.
    Forget(JobId),
    /// What becomes of the processes that the job left running.
    Background {
        job: JobId,
        keep: bool,
    },
    Answer(RequestId, Answer),
    /// Send the next of the chunks that were offered.
    SendChunk(Collective),
    Complete(Box<Completion>),
    /// The node's entry into the collective no longer counts.
    Withdrawn(Collective),
    DirectModex(Requester, DirectModex),
    Sample(Requester, pmix_server::Resource),
    Deliver(pmix_server::Event),
    NotifyClients(RuntimeEvent, Vec<Member>),
    /// A `RuntimeEvent::ProcFailed` for each.
    NotifyOfFailures(Box<FailedRanks>, Vec<Member>),
    /// The node will have to name a job that it has no ranks of.
    LearnJob(SharedLayout),
    External(ExternalOrder),
    Status {
        task: TaskId,
        jobs: Option<Vec<JobId>>,
        stacks: bool,
    },
    /// Answered by `JobReport::Looked`, for the first of these jobs that the node has.
    Look {
        jobs: Vec<JobId>,
        window: Duration,
    },
}

/// For the head's own node. A tool or singleton is known by its namespace's id.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ExternalOrder {
    Connect(ParentAddress),
    Admit {
        connection: ConnectionId,
        layout: SharedLayout,
        /// If it is the one that started the run.
        singleton: Option<Singleton>,
    },
    Reject(ConnectionId),
    Forward(JobId, (ProcId, Channel, Bytes), Unclaimed),
    /// Report when the client has taken what was forwarded.
    Flush(JobId),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ExternalReport {
    /// With the daemon's environment.
    ConnectRequest(ConnectionId, ExternalClient, Environment),
    Flushed(JobId),
    ParentToolGone,
}

impl From<NodeOrder> for Order {
    fn from(order: NodeOrder) -> Self {
        Self::Node(order)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum JobOrder {
    MasterPort(u16),
    Credit(usize),
    Input(InputKind, Bytes),
    Resize(crate::WindowSize),
    /// With no ranks named, all of them.
    Signal(Option<Vec<Rank>>, Signal),
    /// Signal the ranks, unless the scheduler has just done so.
    Relay(Signal),
    /// Kill these ranks, and take their ending for no failure.
    EndRanks(Vec<Rank>),
    Stop {
        grace: Duration,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    pub spec: Arc<JobSpec>,
    pub layout: SharedLayout,
    /// The output that each node may have under way.
    pub window: usize,
    /// The client is far behind, so the window opens only with a later `Credit`.
    pub muted: bool,
    /// What the hosts of the job's family have between them. `None` if no probe is to be skipped.
    pub hardware: Option<Hardware>,
    /// The variables in which the client's environment differs from the head's.
    pub changed: Vec<OsString>,
    /// An address at which other nodes reach that of rank 0.
    pub first_address: Option<IpAddr>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Completion {
    pub collective: Collective,
    pub answer: Answer,
    pub data: CollectedData,
    /// The members' jobs, if there are several.
    pub jobs: Vec<SharedLayout>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CollectedData {
    Whole(Vec<Piece>),
    Transfer(TransferId),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Contribution {
    Whole(Vec<Chunk>),
    /// The sizes of chunks that the head is to ask for.
    Offered(Vec<usize>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FailedRanks {
    pub job: JobId,
    pub ranks: RankSet,
    pub status: i32,
    pub how: Termination,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SpawnRequest {
    pub parent: ProcId,
    pub spawn: Spawn,
    /// The name and text of each hostfile that it names.
    pub hostfiles: Result<Vec<(OsString, String)>, UnreadableHostfile>,
}

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{0}")]
pub struct UnreadableHostfile(pub String);

/// A call, named so that it is unique in the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Requester {
    pub node: NodeId,
    pub request: RequestId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Report {
    Ready {
        pid: u32,
        topology: Arc<Topology>,
        hardware: Hardware,
    },
    /// Addresses at which this node and its parent have been reached. It precedes `Ready`.
    Addresses {
        own: IpAddr,
        parent: (NodeId, IpAddr),
    },
    /// The node's last report.
    Broken(String),
    Time {
        asked: Time,
        now: Time,
    },
    /// About a daemon that this node starts or is the parent of.
    Daemon(NodeId, DaemonReport),
    Timed(Entry),
    Job(JobId, JobReport),
    /// The job has left processes running. It precedes `JobReport::Done`.
    Background(JobId),
    Call(RequestId, ProcId, Call),
    Spawn(RequestId, Box<SpawnRequest>),
    /// The caller has been told that the call timed out.
    Cancel(RequestId),
    /// All of the node's live members have entered.
    Enter(Collective, Contribution),
    Chunk(Collective, Chunk),
    Transfer(TransferReport),
    Withdraw(Collective),
    /// This many more bytes of ranks' events have arrived.
    Delivered(usize),
    ModexData(Requester, Option<Bytes>),
    Samples(Requester, u64, Vec<pmix_server::Sample>),
    Status(TaskId, Vec<(JobId, RankStatus)>),
    External(Box<ExternalReport>),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum TransferReport {
    /// The node has all the pieces.
    Finished(TransferId),
    /// It has had the `Order::Piece` with this index.
    Confirmed(TransferId, usize),
    /// These two are about a relay link to that node.
    Unreachable(NodeId),
    LinkLost(NodeId),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum DaemonReport {
    Starter(LaunchEvent),
    Linked,
    Unreachable(String),
    Lost(String),
    Silent(Duration),
    Heard,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Interface {
    Pmi,
    Pmix,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum JobReport {
    Unprepared(String),
    MasterPort(u16),
    /// Every local rank has started or failed to. Those that started are listed.
    Started(Vec<StartedRank>),
    /// Every local rank has initialized.
    Registered,
    /// The first of the node's ranks to enter the start-up fence by this interface.
    Speaks(Interface, Rank),
    /// The start-up fence has waited too long.
    Stuck,
    Looked(crate::Progress),
    /// The rank waits for a debugger.
    Held(Rank),
    Output(Rank, Channel, Bytes),
    InputWritten(InputKind, usize),
    StdinRead(usize),
    Failed {
        rank: Rank,
        pid: u32,
        fault: Fault,
        core: Option<crate::CoreFile>,
    },
    Crashed(Rank, Box<crate::Crash>),
    Unwatched(String),
    /// More ranks have ended, and the node has more to say.
    Ended(Vec<EndedRank>),
    /// What more ranks have used, if the client has asked.
    Exits(Vec<crate::RankExit>),
    Lingered,
    /// The node has the scheduler's signal.
    Signaled(Signal),
    Remark(String),
    OtherDirectory(String),
    Log(Vec<Entry>),
    /// The last ranks have ended, all output is sent, and nothing of the job is left.
    Done(Vec<EndedRank>, Option<crate::ResourceUsage>),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct EndedRank {
    pub rank: Rank,
    pub ending: Ending,
    pub initialized: bool,
}

/// How long a daemon may hold a report, to send it along with others.
pub enum Pace {
    Now,
    Soon,
    /// Another report is about to follow, even at a leaf.
    WithNext,
    /// Until every node of the job below it has reported as much.
    Gather(JobId, Milestone),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Milestone {
    Started,
    Registered,
    Fence,
    Done,
}

impl Report {
    pub fn pace(&self) -> Pace {
        match self {
            Self::Job(job, JobReport::Started(_)) => Pace::Gather(*job, Milestone::Started),
            Self::Job(job, JobReport::Registered) => Pace::Gather(*job, Milestone::Registered),
            Self::Job(job, JobReport::Done(..)) => Pace::Gather(*job, Milestone::Done),
            Self::Enter(collective, _) => match collective.members[..] {
                [Member { job, rank: None }] => Pace::Gather(job, Milestone::Fence),
                _ => Pace::Soon,
            },
            Self::Job(_, JobReport::Speaks(..)) => Pace::WithNext,
            Self::Job(
                _,
                JobReport::Ended(_) | JobReport::Exits(_) | JobReport::Log(_) | JobReport::Stuck,
            )
            | Self::Daemon(_, DaemonReport::Starter(_) | DaemonReport::Linked)
            | Self::Addresses { .. }
            | Self::Ready { .. }
            | Self::Timed(_)
            | Self::Transfer(TransferReport::Finished(_))
            | Self::Samples(..)
            | Self::Job(_, JobReport::Looked(_))
            | Self::Status(..) => Pace::Soon,
            _ => Pace::Now,
        }
    }
}

/// About the memory that it takes while it waits somewhere.
pub fn size_of_message(message: &impl Serialize) -> usize {
    const OVERHEAD: usize = 256;
    postcard::serialize_with_flavor(message, postcard::ser_flavors::Size::default()).unwrap_or(0)
        + OVERHEAD
}
