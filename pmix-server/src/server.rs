//! The server of one node: its connections, its jobs and the calls that await answers.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::{Bytes, BytesMut};

use crate::external::PendingExternal;
use crate::job::{LocalRank, ServerJob};
use crate::modex::Collected;
use crate::wire::Info;
use crate::{
    Answer, Call, ConnectionId, ExternalClient, ExternalKind, JobId, LocalJob, Output,
    ParentAddress, ProcId, RequestId, ServerConfig, SharedLayout, Status, TopologyCopies, limits,
    pmi, pmix,
};

/// What a connection speaks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Protocol {
    Pmix,
    /// The socket pair that this rank inherited.
    Pmi1(ProcId),
    /// This end has called, and has sent the greeting.
    Parent(ParentAddress),
}

/// Serves the ranks of one node. Call [`Server::poll`] until it is empty after every other method.
#[derive(Default)]
pub struct Server {
    pub(crate) site: ServerConfig,
    pub(crate) topology: TopologyCopies,
    pub(crate) jobs: BTreeMap<JobId, ServerJob>,
    pub(crate) namespaces: BTreeMap<String, JobId>,
    pub(crate) connections: BTreeMap<ConnectionId, Connection>,
    pub(crate) pending: BTreeMap<RequestId, Pending>,
    pub(crate) outputs: VecDeque<Output>,
    pub(crate) cached_events: VecDeque<pmix::CachedEvent>,
    /// Newer than the jobs' `remote` data, into which `unpack` moves it.
    pub(crate) collected: BTreeMap<JobId, Collected>,
    /// From the last collective. Its context id comes only with the answers that follow.
    pub(crate) arrived_group_info: Vec<(ProcId, Vec<Info>)>,
    last_request: u64,
}

pub struct Connection {
    /// Bytes that do not yet make a whole message.
    pub inbox: BytesMut,
    pub peer: Peer,
    open_calls: usize,
}

pub enum Peer {
    /// A PMIx connection before its handshake.
    AwaitingHandshake,
    /// It is told so in the reply to its first request.
    Rejected(pmix::Framing),
    /// An external client that waits for the runtime to admit it.
    AwaitingAdmission(PendingExternal),
    ParentTool(pmix::ParentTool),
    Pmix(Box<pmix::Client>),
    Pmi(pmi::Client),
}

pub struct Pending {
    connection: ConnectionId,
    pub proc: ProcId,
    pub continuation: Continuation,
}

/// What to do with a call's answer.
pub enum Continuation {
    Pmix(pmix::Caller, pmix::Continuation),
    Pmi(pmi::ReplyTo, pmi::Continuation),
}

impl Server {
    pub fn new(site: ServerConfig) -> Self {
        Self {
            site,
            ..Self::default()
        }
    }

    /// Call it before any client is heard.
    pub fn offer_topology(&mut self, copies: TopologyCopies) {
        self.topology = copies;
    }

    pub fn poll(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// The caller has checked with the kernel that the peer is this user.
    pub fn accept(&mut self, id: ConnectionId, protocol: Protocol) {
        let peer = match protocol {
            Protocol::Pmix | Protocol::Parent(ParentAddress::Singleton { .. }) => {
                Peer::AwaitingHandshake
            }
            Protocol::Parent(ParentAddress::Tool { .. }) => {
                Peer::ParentTool(pmix::ParentTool::Greeted)
            }
            Protocol::Pmi1(proc) => Peer::Pmi(pmi::Client::new(proc)),
        };
        self.connections.insert(
            id,
            Connection {
                inbox: BytesMut::new(),
                peer,
                open_calls: 0,
            },
        );
        if let Protocol::Parent(ParentAddress::Singleton { .. }) = protocol {
            let external = ExternalClient {
                kind: ExternalKind::Singleton,
                namespace: None,
                pid: None,
                command: None,
            };
            self.request_admission(id, PendingExternal::Pmi1, external);
        }
    }

    pub(crate) fn peer_mut(&mut self, id: ConnectionId) -> Option<&mut Peer> {
        Some(&mut self.connections.get_mut(&id)?.peer)
    }

    /// Returns what the peer was before.
    pub(crate) fn set_peer(&mut self, id: ConnectionId, peer: Peer) -> Option<Peer> {
        Some(std::mem::replace(self.peer_mut(id)?, peer))
    }

    /// Takes any bytes, split in any way.
    pub fn receive(&mut self, id: ConnectionId, bytes: &[u8]) {
        let Some(connection) = self.connections.get_mut(&id) else {
            return;
        };
        connection.inbox.extend_from_slice(bytes);
        match connection.peer {
            Peer::Pmi(_) => while self.serve_command(id).is_some() {},
            Peer::ParentTool(_) => while self.serve_parent_tool(id).is_some() {},
            _ => while self.serve_message(id).is_some() {},
        }
        // Or one large message would keep its room for as long as the rank runs.
        if let Some(idle) = self.connections.get_mut(&id)
            && idle.inbox.is_empty()
        {
            idle.inbox = BytesMut::new();
        }
    }

    pub fn closed(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections.remove(&id) else {
            return;
        };
        match connection.peer {
            Peer::Pmix(client) if !client.finalized => {
                if let Some(rank) = self.local_rank(client.proc) {
                    rank.speaks_pmix = false;
                }
            }
            Peer::Pmi(client) => {
                if let Some(rank) = self.local_rank(client.proc) {
                    rank.speaks_pmi = false;
                    rank.has_left_pmi = true;
                }
                self.answer_attribute_waits(client.proc.job);
            }
            Peer::ParentTool(_) => self.outputs.push_back(Output::ParentToolGone),
            _ => {}
        }
    }

    /// Whether the rank has initialized, and not finalized, on a socket that is still open.
    pub fn is_connected(&self, proc: ProcId) -> bool {
        let job = self.jobs.get(&proc.job);
        let rank = job.and_then(|job| job.ranks.get(&proc.rank));
        rank.is_some_and(LocalRank::is_connected)
    }

    /// Whether the rank is connected by PMI and not by PMIx.
    pub fn speaks_only_pmi(&self, proc: ProcId) -> bool {
        let rank = self
            .jobs
            .get(&proc.job)
            .and_then(|job| job.ranks.get(&proc.rank));
        rank.is_some_and(|rank| rank.speaks_pmi && !rank.speaks_pmix)
    }

    /// Lets a job's ranks on this node connect.
    pub fn add_job(&mut self, layout: SharedLayout, local: LocalJob) {
        let job = self.job_for(layout);
        job.local = Some(local);
        job.packed.clear();
    }

    /// Makes known a job that local ranks have to do with.
    pub fn learn_job(&mut self, layout: SharedLayout) {
        self.job_for(layout);
    }

    fn job_for(&mut self, layout: SharedLayout) -> &mut ServerJob {
        self.jobs.entry(layout.job).or_insert_with(|| {
            self.namespaces.insert(layout.namespace.clone(), layout.job);
            ServerJob::new(layout, self.site.node)
        })
    }

    /// Frees all that belongs to the job, and closes its connections.
    pub fn forget_job(&mut self, id: JobId) {
        if let Some(job) = self.jobs.remove(&id) {
            self.namespaces.remove(&job.layout.namespace);
        }
        self.connections
            .retain(|&connection, Connection { peer, .. }| {
                if let Peer::Pmix(client) = peer {
                    client.forget(id);
                }
                let belongs = peer.proc().is_some_and(|proc| proc.job == id);
                if belongs {
                    self.outputs.push_back(Output::Close(connection));
                }
                !belongs
            });
        self.collected.remove(&id);
        self.pending.retain(|_, pending| pending.proc.job != id);
        self.cached_events.retain(|cached| !cached.ends_with(id));
    }

    /// Answers an `Output::Call`. An id that is unknown by now is ignored.
    pub fn answer(&mut self, id: RequestId, answer: Answer) {
        let Some(pending) = self.pending.remove(&id) else {
            return;
        };
        if let Some(connection) = self.connections.get_mut(&pending.connection) {
            connection.open_calls -= 1;
            self.resume(pending, answer);
        }
    }

    fn resume(&mut self, pending: Pending, answer: Answer) {
        match pending.continuation {
            Continuation::Pmix(caller, continuation) => {
                self.resume_pmix(caller, continuation, answer)
            }
            Continuation::Pmi(to, continuation) => self.resume_pmi(to, continuation, answer),
        }
    }

    pub(crate) fn ask(
        &mut self,
        connection: ConnectionId,
        call: Call,
        timeout: Option<Duration>,
        continuation: Continuation,
    ) {
        let Some(Connection {
            peer, open_calls, ..
        }) = self.connections.get_mut(&connection)
        else {
            return;
        };
        let Some(proc) = peer.proc() else { return };
        let pending = Pending {
            connection,
            proc,
            continuation,
        };
        if *open_calls >= limits::OPEN_CALLS {
            return self.resume(pending, Answer::Failed(Status::OutOfResource));
        }
        *open_calls += 1;
        self.last_request += 1;
        let id = RequestId(self.last_request);
        self.pending.insert(id, pending);
        self.outputs.push_back(Output::Call {
            id,
            from: proc,
            timeout,
            call,
        });
    }

    pub(crate) fn send(&mut self, connection: ConnectionId, bytes: impl Into<Bytes>) {
        self.outputs
            .push_back(Output::Send(connection, bytes.into()));
    }

    pub(crate) fn refuse(&mut self, proc: ProcId, why: impl ToString) {
        self.outputs
            .push_back(Output::Refused(proc, why.to_string()));
    }

    pub(crate) fn close(&mut self, connection: ConnectionId) {
        self.closed(connection);
        self.outputs.push_back(Output::Close(connection));
    }

    /// The state of a rank that runs here.
    pub(crate) fn local_rank(&mut self, proc: ProcId) -> Option<&mut LocalRank> {
        let job = self.jobs.get_mut(&proc.job)?;
        job.is_local(proc.rank)
            .then(|| job.ranks.entry(proc.rank).or_default())
    }

    /// Reports a rank's first initialization and its last finalization, as it may use both protocols.
    pub(crate) fn update_connected(&mut self, proc: ProcId, change: impl FnOnce(&mut LocalRank)) {
        let Some(rank) = self.local_rank(proc) else {
            return;
        };
        let before = rank.is_connected();
        change(rank);
        match (before, rank.is_connected()) {
            (false, true) => {
                self.outputs.push_back(Output::Initialized(proc));
                self.register_mpich_files(proc.job);
            }
            (true, false) => self.outputs.push_back(Output::Finalized(proc)),
            _ => {}
        }
    }

    fn register_mpich_files(&mut self, id: JobId) {
        if let Some(job) = self.jobs.get_mut(&id)
            && !std::mem::replace(&mut job.has_initialized, true)
        {
            let files = crate::mpich_files::of(job);
            self.outputs.push_back(Output::RegisterCleanup(id, files));
        }
    }
}

impl Peer {
    fn proc(&self) -> Option<ProcId> {
        match self {
            Self::AwaitingHandshake
            | Self::Rejected(_)
            | Self::AwaitingAdmission(_)
            | Self::ParentTool(_) => None,
            Self::Pmix(client) => Some(client.proc),
            Self::Pmi(client) => Some(client.proc),
        }
    }
}
