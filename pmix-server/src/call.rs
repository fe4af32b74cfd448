//! What the server asks of the runtime, and the answers it takes.

use std::ffi::OsString;

use std::time::Duration;

use crate::{Channel, CleanupPath};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use crate::modex::{Chunk, Piece};
use crate::{
    ConnectionId, Event, ExternalClient, JobId, Member, NodeSamples, ProcId, RequestId, Resource,
    SampledNodes, SharedLayout, Spawn, Value,
};

/// What the server wants done, in order.
#[derive(Debug)]
pub enum Output {
    Send(ConnectionId, Bytes),
    /// Close the socket once what was sent has been written.
    Close(ConnectionId),
    /// The rank began to speak PMIx or PMI. It may do so again after finalizing.
    Initialized(ProcId),
    Finalized(ProcId),
    /// Files that the job's MPI library may make, to be removed when the job has ended.
    RegisterCleanup(JobId, Vec<CleanupPath>),
    /// The rank committed data, which a held `Call::DirectModex` may be waiting for.
    Committed(ProcId),
    /// The rank waits for `Server::release`, or for a debugger's word.
    Held(ProcId),
    /// Must be answered with `Server::welcome` or `Server::reject`.
    ConnectRequest(ConnectionId, ExternalClient),
    /// The tool that started this run has hung up, or refused the call.
    ParentToolGone,
    /// The rank cannot be served. libpmix would hang or run alone, so its job has to end.
    Refused(ProcId, String),
    /// Must be answered exactly once, with `Status::Timeout` when `timeout` has passed.
    Call {
        id: RequestId,
        from: ProcId,
        timeout: Option<Duration>,
        call: Call,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Call {
    /// No targets means the caller's whole job. Answer: `Done`.
    Abort {
        code: i32,
        message: String,
        targets: Vec<Member>,
    },
    /// Text for the user. Of those with one key, only the first is shown. Answer: `Done`.
    Log {
        channel: Channel,
        text: Bytes,
        key: Option<String>,
    },
    /// Paths to remove when the caller's job ends. Answer: `Done`.
    Cleanup(Vec<CleanupPath>),
    /// Answer: `Done`.
    Signal { targets: Vec<Member>, signal: i32 },
    /// The caller has entered a collective. Answer: `Completed`.
    Enter {
        collective: Collective,
        collect: bool,
    },
    /// Direct modex: the caller needs what the target committed. Answer: `Data`, which the
    /// target's server gives as soon as `Server::export` has some.
    DirectModex(DirectModex),
    /// The caller asks about a job that this server was never told of. Answer: `Job`.
    JobInfo { namespace: String },
    /// Answer: `Spawned`.
    Spawn(Box<Spawn>),
    /// Answer: `Done`.
    Publish {
        entries: Vec<(String, Value)>,
        range: Range,
        persistence: Persistence,
    },
    /// Held until `wait_for` of the keys exist. Answer: `Found`.
    Lookup {
        keys: Vec<String>,
        range: Range,
        wait_for: u32,
    },
    /// No keys means all that the caller published. Answer: `Done`.
    Unpublish { keys: Vec<String>, range: Range },
    /// Hand the event to `Server::deliver` on the nodes of these jobs, or with none named on
    /// every node. The caller's node is one of them. Answer: `Done`.
    Notify { event: Event, jobs: Vec<JobId> },
    /// The running jobs, and the processes of one. Answer: `ProcessTable`.
    ProcessTable { procs_of: Option<JobId> },
    /// An external client wants a copy of these jobs' output. Answer: `Done`.
    PullOutput(Vec<JobId>),
    /// For the stdin of a spawned job. Answer: `Done`, once the bytes are on their way.
    PushInput {
        targets: Vec<Member>,
        bytes: Bytes,
        is_last: bool,
    },
    /// Answer: `Hosts`.
    Hosts,
    /// A tool ends the run. Answer: `Done`.
    Shutdown,
    /// The tool that started this run lets its job start. Answer: `Done`.
    ReleaseLaunch,
    /// Only the timeout ends it. The caller does not wait, and is not stuck.
    Sleep,
    /// The node's devices, whose discovery is slow, as seen from these cpus. Answer: `Devices`.
    Devices { cpus: Option<String> },
    /// Answer: `Samples`.
    Sample(Resource, SampledNodes),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Failed(Status),
    /// With the cause, for the user.
    Refused(Status, String),
    Hosts(Vec<HostSlots>),
    /// The collective's data has already gone to `Server::store_contributions`.
    Completed {
        context: u64,
    },
    Devices(Devices),
    Samples(Vec<NodeSamples>),
    Data(Bytes),
    Job(SharedLayout),
    Spawned(SharedLayout),
    Found(Vec<(ProcId, String, Value)>),
    ProcessTable {
        jobs: Vec<SharedLayout>,
        procs: Vec<ProcRecord>,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Devices {
    /// hwloc XML of the node with every device.
    pub topology_file: Option<OsString>,
    pub distances: Vec<DeviceDistance>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceDistance {
    pub uuid: String,
    pub name: String,
    pub kind: DeviceKind,
    /// Only its order among others means anything.
    pub distance: u16,
}

/// With PMIx's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeviceKind {
    Gpu = 2,
    Network = 4,
    Fabric = 8,
}

/// Why a call failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    BadParameter,
    DuplicateKey,
    FailedToMap,
    FailedToStart,
    /// A member of the collective, or the target of the call, has ended.
    MemberGone,
    NoPermission,
    NotFound,
    NotSupported,
    OutOfResource,
    Timeout,
}

/// Calls that are equal belong to one collective.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Collective {
    pub kind: CollectiveKind,
    /// Sorted, without repeats, and with a job's ranks folded into one member if all are named.
    pub members: Vec<Member>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum CollectiveKind {
    Fence,
    /// A PMI 1.2 barrier with a tag other than 0, which only that tag matches.
    TaggedBarrier(i32),
    Connect,
    Disconnect,
    ConstructGroup(String),
    DestructGroup(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DirectModex {
    pub target: ProcId,
    /// There is nothing to export until the target has committed this key.
    pub key: Option<Bytes>,
    pub extent: ModexScope,
}

/// How much a direct modex request brings back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ModexScope {
    /// The requester shares the target's server, and only waits.
    Nothing,
    Target,
    /// The target's data, and the keys of its neighbours that never change.
    Node,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Range {
    Process,
    Node,
    Job,
    Run,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Persistence {
    FirstRead,
    Process,
    Job,
    Run,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostSlots {
    pub name: String,
    pub slots: u32,
    pub free: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcRecord {
    pub proc: ProcId,
    /// 0 until the process has started.
    pub pid: u32,
    /// The status as a shell would give it, once the process has ended.
    pub status: Option<i32>,
}

/// What the runtime tells clients that registered for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RuntimeEvent {
    /// A process failed and its job goes on. The status is as a shell would give it.
    ProcFailed {
        proc: ProcId,
        status: i32,
        how: Termination,
    },
    JobEnded {
        job: JobId,
        status: i32,
    },
    /// All of the job's ranks have started.
    Launched(JobId),
    /// All of them wait for a debugger.
    Held(JobId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Termination {
    Aborted,
    Signaled,
    /// It exited with a non-zero status, or without finalizing.
    Exited,
    NodeLost,
}
