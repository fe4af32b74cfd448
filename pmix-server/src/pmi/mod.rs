//! PMI-1 and PMI-2, the text that MPICH and its kin exchange with their launcher over an inherited
//! socket. `v1` and `v2` turn it into requests, which are served alike.

mod attributes;
mod fields;
mod key_space;
mod request;
mod spawn;
mod v1;
mod v2;

use std::os::unix::ffi::OsStringExt;

use bytes::{Bytes, BytesMut};

use crate::job::ServerJob;
use crate::server::{self, Peer};
use crate::{
    Answer, Call, Collective, CollectiveKind, ConnectionId, Devices, Member, Output, Persistence,
    ProcId, Range, Rank, Server, Value, limits,
};
pub use attributes::AttributeWait;
pub use key_space::KeySpace;
use request::{Description, Failure, Group, Outcome, Request, Response, Version};

const KEY_BYTES: usize = 64;
const VALUE_BYTES: usize = 1024;
/// Every spawn leaves the parent's namespace under this key, by which children know of it.
const SPAWNER_KEY: &str = "PMI_spawner_jobid";

pub struct Client {
    pub proc: ProcId,
    /// Of its latest `init`. A rank may run several programs, one after another.
    version: Version,
    lines: v1::Decoder,
    /// An `init` that is answered when a debugger releases the rank.
    held: Option<ReplyTo>,
}

/// Where a reply goes, and in what form.
pub struct ReplyTo {
    connection: ConnectionId,
    proc: ProcId,
    form: Form,
}

enum Form {
    V1(v1::ReplyName),
    V2(v2::ReplyHeader),
}

pub enum Continuation {
    Nothing,
    Acknowledge,
    Barrier { tag: Option<i32>, whole_job: bool },
    Ring,
    Lookup,
    TopologyFile,
}

/// What a request leads to.
enum Step {
    Reply(Response),
    Call(Call, Continuation),
    Hold,
    NodeAttribute { key: Bytes, wait: bool },
}

impl Client {
    pub fn new(proc: ProcId) -> Self {
        Self {
            proc,
            version: Version::V1_1,
            lines: v1::Decoder::default(),
            held: None,
        }
    }

    fn next(
        &mut self,
        inbox: &mut BytesMut,
    ) -> Result<Option<(Form, Outcome<Request>)>, Unreadable> {
        // A line begins with a letter, and PMI-2's length does not.
        let is_line = inbox.first().is_some_and(u8::is_ascii_alphabetic);
        if self.version == Version::V2_0 && !is_line {
            let command = v2::next(inbox).map_err(|v2::BadLength| Unreadable::NoLength)?;
            return Ok(command.map(|(header, request)| (Form::V2(header), request)));
        }
        let command = self
            .lines
            .next(inbox)
            .map_err(|v1::TooLong| Unreadable::TooLong)?;
        if let Some((_, Ok(Request::Init(Some(version))))) = command {
            self.version = version;
        }
        Ok(command.map(|(name, request)| (Form::V1(name), request)))
    }
}

/// Why nothing more can be read of a connection.
#[derive(Debug, thiserror::Error)]
enum Unreadable {
    #[error("it sent a PMI-2 command without a length")]
    NoLength,
    #[error("it sent a PMI-1 command of over {} bytes", limits::PMI1_COMMAND_BYTES)]
    TooLong,
}

impl ReplyTo {
    fn has_threads(&self) -> bool {
        matches!(&self.form, Form::V2(header) if header.thread.is_some())
    }
}

fn found(value: Option<Bytes>) -> Step {
    Step::Reply(value.map_or(Response::Absent, Response::Value))
}

/// It begins with a byte that no client's key can hold.
fn ring_key(rank: u32) -> Bytes {
    format!("\0ring{rank}").into()
}

impl Server {
    /// Serves the connection's next command, if all of it has come.
    pub(crate) fn serve_command(&mut self, id: ConnectionId) -> Option<()> {
        let connection = self.connections.get_mut(&id)?;
        let Peer::Pmi(client) = &mut connection.peer else {
            return None;
        };
        let proc = client.proc;
        let (form, request) = match client.next(&mut connection.inbox) {
            Ok(command) => command?,
            Err(why) => {
                self.refuse(proc, why);
                self.close(id);
                return None;
            }
        };
        let to = ReplyTo {
            connection: id,
            proc,
            form,
        };
        match request.and_then(|request| self.serve_pmi(proc, request)) {
            Err(failure) => self.respond(&to, Err(failure)),
            Ok(Step::Reply(response)) => self.respond(&to, Ok(response)),
            Ok(Step::Call(call, continuation)) => {
                self.ask(id, call, None, server::Continuation::Pmi(to, continuation));
            }
            Ok(Step::NodeAttribute { key, wait }) => self.get_node_attribute(to, key, wait),
            Ok(Step::Hold) => {
                if let Peer::Pmi(client) = self.peer_mut(id)? {
                    client.held = Some(to);
                }
                self.outputs.push_back(Output::Held(proc));
            }
        }
        Some(())
    }

    pub(crate) fn answer_released_pmi(&mut self) {
        let mut released = Vec::new();
        for connection in self.connections.values_mut() {
            if let Peer::Pmi(client) = &mut connection.peer
                && let Some(job) = self.jobs.get(&client.proc.job)
                && !job.holds(client.proc.rank)
            {
                released.extend(client.held.take().map(|to| (to, client.version)));
            }
        }
        for (to, version) in released {
            self.respond(&to, Ok(Response::Initialized(version)));
        }
    }

    fn serve_pmi(&mut self, proc: ProcId, request: Request) -> Outcome<Step> {
        let job = self.jobs.get(&proc.job).ok_or(Failure::Malformed)?;
        let range = Range::Run;
        Ok(match request {
            Request::Init(version) => {
                let version = version.ok_or(Failure::NotSupported)?;
                let is_held = job.holds(proc.rank);
                self.update_connected(proc, |rank| rank.speaks_pmi = true);
                if is_held {
                    Step::Hold
                } else {
                    Step::Reply(Response::Initialized(version))
                }
            }
            Request::Finalize => {
                self.update_connected(proc, |rank| rank.speaks_pmi = false);
                Step::Reply(Response::Done)
            }
            Request::Describe => Step::Reply(Response::Description(Description {
                namespace: job.layout.namespace.clone(),
                rank: proc.rank,
                size: job.size,
                app: job.layout.app_of(proc.rank),
                universe: job.layout.pmi_universe(),
                spawner: job.key_space.get(&job.layout, SPAWNER_KEY.as_bytes()),
            })),
            Request::Put { key, value } => {
                self.put_within_limits(proc, key, value, KeySpace::put)?;
                Step::Reply(Response::Done)
            }
            // MPICH crashes if its network card is not in the file.
            Request::Get { key, .. } | Request::GetJobAttribute(key)
                if key == "PMI_hwloc_xmlfile" =>
            {
                Step::Call(Call::Devices { cpus: None }, Continuation::TopologyFile)
            }
            Request::Get { namespace, key } => {
                let named = namespace.and_then(|name| self.jobs.get(self.namespaces.get(&name)?));
                let job = named.unwrap_or(job);
                found(job.key_space.get(&job.layout, &key))
            }
            Request::PutNodeAttribute { key, value } => {
                self.put_within_limits(proc, key, value, |keys, key, value| {
                    keys.node_attributes.insert(key, value).is_none()
                })?;
                self.answer_attribute_waits(proc.job);
                Step::Reply(Response::Done)
            }
            Request::GetNodeAttribute { key, .. } if key.len() > KEY_BYTES => {
                return Err(Failure::TooLong);
            }
            Request::GetNodeAttribute { key, wait } => Step::NodeAttribute { key, wait },
            Request::GetJobAttribute(key) => found(job.attribute(&key)),
            Request::Barrier(group, tag) => {
                let members = self.barrier_members(job, proc, group)?;
                let whole_job = members == [Member::all_of(proc.job)];
                enter(members, tag, Continuation::Barrier { tag, whole_job })
            }
            Request::Ring(value) => {
                self.put_within_limits(proc, ring_key(proc.rank.0), value, KeySpace::put)?;
                enter(vec![Member::all_of(proc.job)], None, Continuation::Ring)
            }
            Request::Abort {
                code,
                message,
                whole_job,
            } => {
                // It exits at once, which must not count as leaving without finalizing.
                if !whole_job {
                    self.update_connected(proc, |rank| rank.speaks_pmi = false);
                }
                let call = Call::Abort {
                    code,
                    message,
                    targets: Vec::from_iter((!whole_job).then_some(proc.into())),
                };
                Step::Call(call, Continuation::Nothing)
            }
            Request::Publish { service, port } => {
                let owner = job.name(Some(proc.rank));
                let entry = Value::published(&owner, &service, &Value::text(port));
                let call = Call::Publish {
                    entries: vec![(service, entry)],
                    range,
                    persistence: Persistence::Job,
                };
                Step::Call(call, Continuation::Acknowledge)
            }
            Request::Unpublish(service) => {
                let keys = vec![service];
                Step::Call(Call::Unpublish { keys, range }, Continuation::Acknowledge)
            }
            Request::Lookup(service) => {
                let call = Call::Lookup {
                    keys: vec![service],
                    range,
                    wait_for: 0,
                };
                Step::Call(call, Continuation::Lookup)
            }
            Request::Spawn(mut spawn) => {
                if spawn.preput.iter().any(|(_, it)| it.len() > VALUE_BYTES) {
                    return Err(Failure::TooLong);
                }
                let spawner = (SPAWNER_KEY.into(), job.layout.namespace.clone());
                spawn.preput.push(spawner);
                Step::Call(Call::Spawn(spawn), Continuation::Acknowledge)
            }
        })
    }

    /// Counts a value against the rank's limit, if `put` says that its key is new.
    fn put_within_limits(
        &mut self,
        proc: ProcId,
        key: Bytes,
        value: Bytes,
        put: fn(&mut KeySpace, Bytes, Bytes) -> bool,
    ) -> Outcome<()> {
        if key.len() > KEY_BYTES || value.len() > VALUE_BYTES {
            return Err(Failure::TooLong);
        }
        let job = self.jobs.get_mut(&proc.job).ok_or(Failure::Malformed)?;
        let put_bytes = &mut job.ranks.entry(proc.rank).or_default().put_bytes;
        if *put_bytes > limits::COMMITTED_BYTES {
            return Err(Failure::TooMuchData);
        }
        let cost = key.len() + VALUE_BYTES;
        if put(&mut job.key_space, key, value) {
            *put_bytes += cost;
        }
        Ok(())
    }

    fn barrier_members(&self, job: &ServerJob, proc: ProcId, group: Group) -> Outcome<Vec<Member>> {
        let member = |rank| Member::from(ProcId { rank, ..proc });
        Ok(self.folded(match group {
            Group::Job => vec![Member::all_of(proc.job)],
            Group::Node => job.local_ranks().map(member).collect(),
            Group::Ranks(ranks) => {
                if !ranks.contains(&proc.rank) || ranks.iter().any(|rank| rank.0 >= job.size) {
                    return Err(Failure::Malformed);
                }
                ranks.into_iter().map(member).collect()
            }
        }))
    }

    pub(crate) fn resume_pmi(&mut self, to: ReplyTo, continuation: Continuation, answer: Answer) {
        let outcome = match (continuation, answer) {
            (Continuation::Nothing, _) => return,
            // MPICH 4 does not read a PMI-1 barrier's result code, but notices a closed socket.
            (Continuation::Barrier { .. }, Answer::Failed(status))
                if matches!(to.form, Form::V1(_)) =>
            {
                self.respond(&to, Err(Failure::Call(status)));
                return self.close(to.connection);
            }
            (Continuation::Lookup, answer) => found_port(&answer).ok_or(Failure::NoSuchService),
            (
                Continuation::TopologyFile,
                Answer::Devices(Devices {
                    topology_file: Some(file),
                    ..
                }),
            ) => Ok(Response::Value(file.into_vec().into())),
            (Continuation::TopologyFile, _) => Ok(Response::Absent),
            (_, Answer::Failed(status)) => Err(Failure::Call(status)),
            (Continuation::Barrier { tag, .. }, _) => Ok(Response::BarrierDone(tag)),
            (Continuation::Ring, _) => self.ring_of(to.proc).ok_or(Failure::Malformed),
            (Continuation::Acknowledge, Answer::Spawned(child)) => {
                Ok(Response::Spawned(child.namespace.clone()))
            }
            (Continuation::Acknowledge, _) => Ok(Response::Done),
        };
        self.respond(&to, outcome);
    }

    fn ring_of(&self, proc: ProcId) -> Option<Response> {
        let (job, Rank(rank)) = (self.jobs.get(&proc.job)?, proc.rank);
        let value = |rank| job.key_space.get(&job.layout, &ring_key(rank % job.size));
        Some(Response::Ring {
            position: proc.rank,
            left: value(rank + job.size - 1)?,
            right: value(rank + 1)?,
        })
    }

    fn respond(&mut self, to: &ReplyTo, outcome: Outcome) {
        if self.connections.contains_key(&to.connection) {
            let reply = match &to.form {
                Form::V1(name) => v1::encode(*name, outcome),
                Form::V2(header) => v2::encode(header, outcome),
            };
            self.send(to.connection, reply);
        }
    }
}

fn enter(members: Vec<Member>, tag: Option<i32>, continuation: Continuation) -> Step {
    let kind = match tag {
        None | Some(0) => CollectiveKind::Fence,
        Some(tag) => CollectiveKind::TaggedBarrier(tag),
    };
    let call = Call::Enter {
        collective: Collective { kind, members },
        collect: false,
    };
    Step::Call(call, continuation)
}

/// A PMIx client may have published more than a PMI client has room for.
fn found_port(answer: &Answer) -> Option<Response> {
    let Answer::Found(found) = answer else {
        return None;
    };
    let port = found.first()?.2.published_value()?.as_text()?;
    (port.len() <= VALUE_BYTES).then_some(Response::Port(port))
}
