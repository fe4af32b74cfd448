//! The PMIx protocol as OpenPMIx speaks it: one module for each family of requests.
//!
//! A handler replies at once, or makes a call and leaves a [`Continuation`] that replies later.

mod bootstrap;
mod code;
mod collective;
mod control;
mod data;
mod directives;
mod events;
mod forwarding;
mod frame;
mod handshake;
mod job_info;
mod members;
mod monitor;
mod parent_tool;
mod publish;
mod query;
mod refusal;
mod spawn;
mod usage;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;

use crate::server::{self, Peer};
use crate::wire::{Dialect, Int, Name, Reader, WireError, Writer};
use crate::{
    Answer, Call, CollectiveKind, ConnectionId, ExternalKind, JobId, Member, ProcId, Server, limits,
};
use code::Code;
pub use events::{CachedEvent, Event};
pub use forwarding::Unclaimed;
pub use frame::Framing;
pub use handshake::ExternalHandshake;
pub use job_info::View;
pub use parent_tool::{ParentTool, greeting};

/// A process that has passed the handshake.
pub struct Client {
    pub proc: ProcId,
    pub finalized: bool,
    external: Option<ExternalKind>,
    /// What an external client calls itself, which another may have taken first.
    own_namespace: Option<String>,
    forwarding: forwarding::Forwarding,
    format: WireFormat,
    interest: events::Interest,
    monitors: monitor::Monitors,
    /// Kept per client, because disjoint groups may have one name.
    groups: BTreeMap<String, Vec<Member>>,
    /// The nodes, by job, whose values of a key the client has been sent all at once.
    sent_in_bulk: BTreeSet<(JobId, u32, Bytes)>,
    sent: data::SentValues,
    /// The other jobs that a get has already described to it in full.
    described: BTreeSet<JobId>,
}

/// What decides the form of a client's messages.
#[derive(Clone, Copy)]
struct WireFormat {
    framing: Framing,
    dialect: Dialect,
    /// The major, minor and patch number of its libpmix.
    version: [u32; 3],
}

/// Where a request's reply goes.
#[derive(Clone, Copy)]
pub struct Caller {
    connection: ConnectionId,
    proc: ProcId,
    tag: u32,
    format: WireFormat,
}

pub enum Continuation {
    Nothing,
    Acknowledge,
    Fail(Code),
    /// Serve this request again, now that the namespace it names is known.
    Retry {
        namespace: String,
        request: Bytes,
    },
    Get(data::Get),
    Connect(Vec<JobId>),
    Construct(collective::Construct),
    Bootstrap(Box<bootstrap::Bootstrap>),
    Control,
    Distances(Name),
    Lookup,
    /// The period of the monitor with this index.
    Period(usize),
    /// What that monitor measures at the end of a period.
    Sampled(usize),
    Usage(Box<usage::UsageRequest>),
    Spawn,
    Query(query::Progress),
}

/// Why a handler stopped.
enum RequestError {
    Fail(Code),
    /// With the cause, for the user.
    Refuse(Code, String),
    UnknownNamespace(String),
}

type Outcome<T = ()> = Result<T, RequestError>;

impl From<Code> for RequestError {
    fn from(code: Code) -> Self {
        Self::Fail(code)
    }
}

impl From<WireError> for RequestError {
    fn from(error: WireError) -> Self {
        Self::Fail(match error {
            WireError::Malformed => Code::UNPACK_FAILURE,
            WireError::TooLarge => Code::OUT_OF_RESOURCE,
            WireError::UnknownType => Code::NOT_SUPPORTED,
        })
    }
}

impl Client {
    /// One parent may spawn jobs without end.
    pub fn forget(&mut self, job: JobId) {
        self.sent_in_bulk.retain(|&(of, ..)| of != job);
        self.sent.retain(|proc, _| proc.job != job);
        self.described.remove(&job);
    }
}

impl Server {
    /// Serves the connection's next message, if all of it has come.
    pub(crate) fn serve_message(&mut self, id: ConnectionId) -> Option<()> {
        let connection = self.connections.get_mut(&id)?;
        let (framing, limit) = match &connection.peer {
            Peer::Pmix(client) => (client.format.framing, limits::MESSAGE_BYTES),
            Peer::Rejected(framing) => (*framing, limits::HANDSHAKE_BYTES),
            Peer::AwaitingAdmission(_) => return None,
            _ => (Framing::Host, limits::HANDSHAKE_BYTES),
        };
        match (
            framing.split(&mut connection.inbox, limit)?,
            &connection.peer,
        ) {
            (Ok((tag, body)), Peer::Pmix(client)) => {
                let caller = Caller {
                    connection: id,
                    proc: client.proc,
                    tag,
                    format: client.format,
                };
                match tag {
                    frame::HEARTBEAT_TAG => self.heartbeat(caller),
                    _ => self.serve_request(caller, body),
                }
            }
            (Ok((tag, _)), Peer::Rejected(_)) => {
                self.send(id, framing.frame(tag, &[]));
                self.close(id);
            }
            (Ok((_, body)), _) => self.handshake(id, body),
            (Err(length), peer) => {
                if let Peer::Pmix(client) = peer {
                    let why =
                        format!("it sent a PMIx message of {length} bytes; the limit is {limit}");
                    let proc = client.proc;
                    self.refuse(proc, why);
                }
                self.close(id);
            }
        }
        Some(())
    }

    fn serve_request(&mut self, caller: Caller, request: Bytes) {
        match self.dispatch(
            caller,
            &mut Reader::new(caller.format.dialect, request.clone()),
        ) {
            Ok(()) => {}
            Err(RequestError::Fail(code)) => self.reply_status(caller, code),
            Err(RequestError::Refuse(code, why)) => {
                self.tell_user(caller, why, Continuation::Fail(code))
            }
            Err(RequestError::UnknownNamespace(namespace)) => {
                let call = Call::JobInfo {
                    namespace: namespace.clone(),
                };
                self.call(
                    caller,
                    call,
                    None,
                    Continuation::Retry { namespace, request },
                );
            }
        }
    }

    fn dispatch(&mut self, caller: Caller, request: &mut Reader) -> Outcome {
        match request.one()?.int(Int::U8)? {
            0 => self.send_job_info(caller),
            1 => self.abort(caller, request),
            2 => self.commit(caller, request),
            3 => self.collective(caller, CollectiveKind::Fence, request),
            4 => self.get(caller, request),
            5 => self.finalize(caller),
            6 => self.publish(caller, request),
            7 => self.lookup(caller, request),
            8 => self.unpublish(caller, request),
            9 => self.spawn(caller, request),
            10 => self.collective(caller, CollectiveKind::Connect, request),
            11 => self.collective(caller, CollectiveKind::Disconnect, request),
            events::NOTIFY => self.notify(caller, request),
            13 => self.register_events(caller, request),
            14 => self.deregister_events(caller, request),
            15 => self.query(caller, request),
            16 => self.log(caller, request),
            18 => self.control(caller, request),
            19 => self.monitor(caller, request),
            22 => self.pull_output(caller, request),
            23 => self.push_input(caller, request),
            24 => self.construct_group(caller, request),
            28 => self.destruct_group(caller, request),
            29 => self.stop_pulling(caller, request),
            33 => self.refresh(caller, request),
            37 => self.resolve_peers(caller, request),
            38 => self.resolve_nodes(caller, request),
            command => Err(refusal::unserved(command)),
        }
    }

    pub(crate) fn resume_pmix(
        &mut self,
        caller: Caller,
        continuation: Continuation,
        answer: Answer,
    ) {
        if let Continuation::Construct(group) = &continuation {
            self.withdraw_leader(caller, group.leader_key.clone());
        }
        match (continuation, answer) {
            (Continuation::Nothing, _) => {}
            (Continuation::Bootstrap(state), answer) => {
                self.resume_bootstrap(caller, *state, answer)
            }
            (Continuation::Get(get), answer) => self.resume_get(caller, get, answer),
            (Continuation::Query(progress), answer) => self.resume_query(caller, progress, answer),
            (Continuation::Period(index), answer) => self.end_period(caller, index, &answer),
            (Continuation::Sampled(index), Answer::Samples(found)) => {
                self.conclude_period(caller, index, &found)
            }
            (Continuation::Sampled(index), _) => self.conclude_period(caller, index, &[]),
            (Continuation::Retry { namespace, request }, Answer::Failed(status)) => {
                self.refuse_namespace(caller, &namespace, request, status.into())
            }
            (_, Answer::Refused(status, why)) => {
                self.tell_user(caller, why, Continuation::Fail(status.into()))
            }
            (Continuation::Fail(code), _) => self.reply_status(caller, code),
            (_, Answer::Failed(status)) => self.reply_status(caller, status.into()),
            (Continuation::Acknowledge, _) => self.reply_status(caller, Code::SUCCESS),
            (Continuation::Control, _) => self.reply(caller, |reply| reply.list(&[], Writer::info)),
            (Continuation::Retry { namespace, request }, Answer::Job(layout))
                if layout.namespace == namespace =>
            {
                self.learn_job(layout);
                self.serve_request(caller, request);
            }
            (Continuation::Connect(jobs), _) => self.reply_connected(caller, &jobs),
            (Continuation::Construct(construct), Answer::Completed { context }) => {
                self.reply_constructed(caller, construct, context);
            }
            (Continuation::Distances(name), Answer::Devices(devices)) => {
                self.reply_distances(caller, &name, &devices.distances);
            }
            (Continuation::Usage(request), Answer::Samples(found)) => {
                let infos = self.usage_infos(&request, &found);
                self.reply(caller, |reply| reply.list(&infos, Writer::info));
            }
            (Continuation::Lookup, Answer::Found(found)) => self.reply_found(caller, &found),
            (Continuation::Spawn, Answer::Spawned(layout)) => self.reply_spawned(caller, layout),
            _ => self.reply_status(caller, Code::ERROR),
        }
    }

    /// From here on another program of the same rank may connect, before this socket is seen to close.
    fn finalize(&mut self, caller: Caller) -> Outcome {
        if !std::mem::replace(&mut self.client(caller)?.finalized, true) {
            self.mark_committed(caller.proc);
            self.update_connected(caller.proc, |rank| rank.speaks_pmix = false);
        }
        self.reply_status(caller, Code::SUCCESS);
        Ok(())
    }

    fn client(&mut self, caller: Caller) -> Outcome<&mut Client> {
        match self.peer_mut(caller.connection) {
            Some(Peer::Pmix(client)) => Ok(client),
            _ => Err(Code::ERROR.into()),
        }
    }

    fn client_at(&self, connection: ConnectionId) -> Option<&Client> {
        match &self.connections.get(&connection)?.peer {
            Peer::Pmix(client) => Some(client),
            _ => None,
        }
    }

    fn clients(&self) -> impl Iterator<Item = (ConnectionId, &Client)> {
        self.connections
            .iter()
            .filter_map(|(&id, connection)| match &connection.peer {
                Peer::Pmix(client) if !client.finalized => Some((id, &**client)),
                _ => None,
            })
    }

    fn call(
        &mut self,
        caller: Caller,
        call: Call,
        timeout: Option<Duration>,
        continuation: Continuation,
    ) {
        self.ask(
            caller.connection,
            call,
            timeout,
            server::Continuation::Pmix(caller, continuation),
        );
    }

    fn reply(&mut self, caller: Caller, fill: impl FnOnce(&mut Writer) -> &mut Writer) {
        self.send(caller.connection, caller.reply(Code::SUCCESS, fill));
    }

    fn reply_status(&mut self, caller: Caller, code: Code) {
        self.send(caller.connection, caller.reply(code, |reply| reply));
    }
}

impl WireFormat {
    fn message(self, tag: u32, fill: impl FnOnce(&mut Writer) -> &mut Writer) -> Bytes {
        self.framing.frame(tag, &Writer::pack(self.dialect, fill))
    }
}

impl Caller {
    fn reply(self, code: Code, fill: impl FnOnce(&mut Writer) -> &mut Writer) -> Bytes {
        self.format
            .message(self.tag, |reply| fill(reply.one().int(Int::I32, code.0)))
    }
}
