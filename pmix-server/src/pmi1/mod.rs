//! PMI-1, the lines of text that MPICH exchanges with its launcher over an inherited socket.

mod fields;
mod key_space;
mod spawn;

use std::os::unix::ffi::OsStrExt;

use bytes::Bytes;

use crate::server::{self, Peer};
use crate::{
    Answer, Call, Collective, CollectiveKind, ConnectionId, Member, Output, Persistence, ProcId,
    Range, Rank, Server, Value, limits,
};
use fields::Fields;
pub use key_space::KeySpace;

const KEY_BYTES: usize = 64;
const VALUE_BYTES: usize = 1024;
const INITIALIZED: &str = "response_to_init pmi_version=1 pmi_subversion=2 rc=0";

pub struct Client {
    pub proc: ProcId,
    /// How much of the inbox is known to hold no line end.
    searched: usize,
    /// The blocks of a spawn so far, and where the last of them starts.
    spawn: Vec<u8>,
    block_start: usize,
    /// The text of an abort may run over several lines, which are no commands.
    aborted: bool,
    /// Its `init` is answered when a debugger releases it.
    held: bool,
}

pub enum Continuation {
    Nothing,
    /// A reply of this name, with only a result code.
    Report(&'static str),
    Barrier {
        tag: Option<u32>,
        whole_job: bool,
    },
    Lookup,
}

impl Client {
    pub fn new(proc: ProcId) -> Self {
        Self {
            proc,
            searched: 0,
            spawn: Vec::new(),
            block_start: 0,
            aborted: false,
            held: false,
        }
    }

    /// Takes a line of a spawn, and gives all of them after the last.
    fn extend_spawn(&mut self, line: &[u8]) -> Option<Vec<u8>> {
        self.spawn.extend(line.iter().chain(b"\n"));
        if line != spawn::END {
            return None;
        }
        let is_last = spawn::is_last(&self.spawn[self.block_start..]);
        let blocks = is_last.then(|| std::mem::take(&mut self.spawn));
        self.block_start = self.spawn.len();
        blocks
    }
}

/// What a command leads to.
enum Step {
    Reply(Vec<u8>),
    Call(Call, Continuation),
    Hold,
}

fn reply(text: impl Into<Vec<u8>>) -> Step {
    Step::Reply(text.into())
}

fn failure(name: &str, why: &str) -> String {
    format!("{name} rc=-1 msg={why}")
}

fn spawn_step(blocks: &[u8]) -> Step {
    let name = "spawn_result";
    match spawn::parse(blocks) {
        Some(spawn) => Step::Call(Call::Spawn(Box::new(spawn)), Continuation::Report(name)),
        None => reply(failure(name, "malformed_request")),
    }
}

impl Server {
    /// Serves the connection's next line, if all of it has come.
    pub(crate) fn serve_line(&mut self, id: ConnectionId) -> Option<()> {
        let connection = self.connections.get_mut(&id)?;
        let (inbox, Peer::Pmi1(client)) = (&mut connection.inbox, &mut connection.peer) else {
            return None;
        };
        let proc = client.proc;
        let end =
            memchr::memchr(b'\n', &inbox[client.searched..]).map(|offset| client.searched + offset);
        if client.spawn.len() + end.unwrap_or(inbox.len()) > limits::PMI1_COMMAND_BYTES {
            let why = format!(
                "it sent a PMI-1 command of over {} bytes",
                limits::PMI1_COMMAND_BYTES
            );
            self.refuse(proc, why);
            self.close(id);
            return None;
        }
        client.searched = if end.is_some() { 0 } else { inbox.len() };
        let line = inbox.split_to(end? + 1);
        let line = &line[..line.len() - 1];
        let step = if !client.spawn.is_empty() || line.starts_with(b"mcmd=") {
            client.extend_spawn(line).map(|blocks| spawn_step(&blocks))
        } else if client.aborted && !line.starts_with(b"cmd=") {
            None
        } else {
            let fields = Fields::of_line(line);
            client.aborted = fields.get("cmd") == Some(b"abort");
            Some(
                self.command(proc, &fields)
                    .unwrap_or_else(|| reply(failure("error", "malformed_request"))),
            )
        };
        match step {
            Some(Step::Reply(text)) => self.send_line(id, &text),
            Some(Step::Call(call, continuation)) => {
                self.ask(id, call, None, server::Continuation::Pmi1(continuation))
            }
            Some(Step::Hold) => {
                if let Peer::Pmi1(client) = self.peer_mut(id)? {
                    client.held = true;
                }
                self.outputs.push_back(Output::Held(proc));
            }
            None => {}
        }
        Some(())
    }

    pub(crate) fn answer_released_pmi1(&mut self) {
        let mut released = Vec::new();
        for (&id, connection) in &mut self.connections {
            if let Peer::Pmi1(client) = &mut connection.peer
                && client.held
                && let Some(job) = self.jobs.get(&client.proc.job)
                && !job.holds(client.proc.rank)
            {
                client.held = false;
                released.push(id);
            }
        }
        for id in released {
            self.send_line(id, INITIALIZED.as_bytes());
        }
    }

    fn command(&mut self, proc: ProcId, fields: &Fields) -> Option<Step> {
        let job = self.jobs.get(&proc.job)?;
        Some(match fields.get("cmd")? {
            b"init" if fields.number("pmi_version") == Some(1) => {
                let is_held = job.holds(proc.rank);
                self.update_connected(proc, |rank| rank.speaks_pmi1 = true);
                if is_held {
                    Step::Hold
                } else {
                    reply(INITIALIZED)
                }
            }
            b"singinit" => reply(format!(
                "singinit_info versionok=yes stdio=no kvsname={}",
                job.layout.namespace
            )),
            b"init" => reply("response_to_init pmi_version=1 pmi_subversion=2 rc=-1"),
            b"finalize" => {
                self.update_connected(proc, |rank| rank.speaks_pmi1 = false);
                reply("finalize_ack")
            }
            b"get_maxes" => reply(format!(
                "maxes kvsname_max=256 keylen_max={KEY_BYTES} vallen_max={VALUE_BYTES}"
            )),
            b"get_appnum" => reply(format!("appnum appnum={}", job.layout.app_of(proc.rank))),
            b"get_my_kvsname" => reply(format!("my_kvsname kvsname={}", job.layout.namespace)),
            b"get_universe_size" => reply(format!("universe_size size={}", job.layout.universe)),
            b"put" => self.put(
                proc,
                fields.get("key")?,
                fields.get("value").unwrap_or_default(),
            )?,
            b"get" => match self.value_of(proc, fields) {
                Some(value) => reply([b"get_result rc=0 msg=success value=", &*value].concat()),
                None => reply(failure("get_result", "key_not_found")),
            },
            b"barrier_in" => self.barrier(proc, fields.string("group"))?,
            b"abort" => {
                let call = Call::Abort {
                    code: fields.number("exitcode").unwrap_or(1),
                    message: fields.string("message").unwrap_or_default(),
                    targets: Vec::new(),
                };
                Step::Call(call, Continuation::Nothing)
            }
            b"publish_name" => {
                let service = fields.string("service")?;
                let entry = Value::published(
                    &job.name(Some(proc.rank)),
                    &service,
                    &Value::text(fields.get("port")?),
                );
                let call = Call::Publish {
                    entries: vec![(service, entry)],
                    range: Range::Run,
                    persistence: Persistence::Job,
                };
                Step::Call(call, Continuation::Report("publish_result"))
            }
            b"unpublish_name" => {
                let call = Call::Unpublish {
                    keys: vec![fields.string("service")?],
                    range: Range::Run,
                };
                Step::Call(call, Continuation::Report("unpublish_result"))
            }
            b"lookup_name" => {
                let call = Call::Lookup {
                    keys: vec![fields.string("service")?],
                    range: Range::Run,
                    wait_for: 0,
                };
                Step::Call(call, Continuation::Lookup)
            }
            _ => reply(failure("error", "not_supported")),
        })
    }

    fn put(&mut self, proc: ProcId, key: &[u8], value: &[u8]) -> Option<Step> {
        if key.len() > KEY_BYTES || value.len() > VALUE_BYTES {
            return Some(reply(failure("put_result", "key_or_value_too_long")));
        }
        if self.local_rank(proc)?.put_bytes > limits::COMMITTED_BYTES {
            return Some(reply(failure("put_result", "too_much_data")));
        }
        if self.jobs.get_mut(&proc.job)?.key_space.put(key, value) {
            self.local_rank(proc)?.put_bytes += key.len() + VALUE_BYTES;
        }
        Some(reply("put_result rc=0 msg=success"))
    }

    fn value_of(&self, proc: ProcId, fields: &Fields) -> Option<Bytes> {
        let named = fields
            .string("kvsname")
            .and_then(|name| self.namespaces.get(&name));
        let job = self.jobs.get(named.unwrap_or(&proc.job))?;
        match fields.get("key")? {
            b"PMI_hwloc_xmlfile" => Some(Bytes::copy_from_slice(
                self.topology.xml_file.as_ref()?.as_bytes(),
            )),
            key => job.key_space.get(&job.layout, key),
        }
    }

    /// PMI 1.2 names the members and a tag, as in `WORLD:0`, `NODE:0` or `0,2,4:17`.
    fn barrier(&self, proc: ProcId, group: Option<String>) -> Option<Step> {
        let job = self.jobs.get(&proc.job)?;
        let group = group.as_deref().unwrap_or("WORLD");
        let (ranks, tag) = group
            .split_once(':')
            .map_or((group, None), |(ranks, tag)| (ranks, tag.parse().ok()));
        let member = |rank| Member::from(ProcId { rank, ..proc });
        let members = self.folded(match ranks {
            "WORLD" => vec![Member::all_of(proc.job)],
            "NODE" => job.local_ranks().map(member).collect(),
            list => {
                let ranks = list
                    .split(',')
                    .map(|rank| rank.parse().ok().filter(|&rank| rank < job.size));
                ranks
                    .map(|rank| Some(member(Rank(rank?))))
                    .collect::<Option<_>>()?
            }
        });
        members.iter().find(|member| member.includes(proc))?;
        let continuation = Continuation::Barrier {
            tag,
            whole_job: members == [Member::all_of(proc.job)],
        };
        let kind = CollectiveKind::Fence;
        let (collective, collect) = (Collective { kind, members }, false);
        let call = Call::Enter {
            collective,
            collect,
        };
        Some(Step::Call(call, continuation))
    }

    pub(crate) fn resume_pmi1(
        &mut self,
        id: ConnectionId,
        continuation: Continuation,
        answer: Answer,
    ) {
        let text = match (continuation, answer) {
            (Continuation::Nothing, _) => return,
            // MPICH 4 does not read a barrier's result code, but notices a closed socket.
            (Continuation::Barrier { .. }, Answer::Failed(status)) => {
                self.send_line(
                    id,
                    failure("barrier_failed", &format!("{status:?}")).as_bytes(),
                );
                return self.close(id);
            }
            (Continuation::Barrier { tag: Some(tag), .. }, _) => {
                format!("barrier_out tag={tag}").into()
            }
            (Continuation::Barrier { tag: None, .. }, _) => "barrier_out".into(),
            (Continuation::Report(name), Answer::Failed(status)) => {
                failure(name, &format!("{status:?}")).into()
            }
            (Continuation::Report(name), _) => format!("{name} rc=0 msg=success").into(),
            (Continuation::Lookup, answer) => match found_port(&answer) {
                Some(port) => [b"lookup_result rc=0 msg=success port=", &*port].concat(),
                None => failure("lookup_result", "service_not_found").into(),
            },
        };
        self.send_line(id, &text);
    }

    fn send_line(&mut self, id: ConnectionId, text: &[u8]) {
        self.send(id, [b"cmd=", text, b"\n"].concat());
    }
}

/// A PMIx client may have published what a line cannot carry.
fn found_port(answer: &Answer) -> Option<Bytes> {
    let Answer::Found(found) = answer else {
        return None;
    };
    let port = found.first()?.2.published_value()?.as_text()?;
    (port.len() <= VALUE_BYTES && !port.contains(&b'\n')).then_some(port)
}
