//! The call to a tool that has started this run, as a debugger starts `mpirun`.
//!
//! For its first two messages the server is the tool's client: it gives its name, and asks for the
//! tool's directives. Then the roles are swapped on the same connection.

use bytes::{Buf, Bytes};

use super::directives::{is_off, stop_at};
use super::handshake::{ExternalHandshake, NAME_BYTES, Role, UNTAGGED_BUFFERS};
use super::refusal::warning;
use super::{Framing, WireFormat};
use crate::server::Peer;
use crate::wire::{Dialect, Info, Infos, Int, Reader, Value};
use crate::{ConnectionId, ExternalClient, ExternalKind, SERVER_VERSION, Server, external, limits};

/// The tool numbers its own requests from 101.
const DIRECTIVES_TAG: u32 = 0x7fff_0000;
const JOB_INFO: u8 = 0;
/// A status, the tool's namespace and rank, and another status.
const ACCEPTANCE_BYTES: usize = 4 + NAME_BYTES + 4 + 4;
/// The tool says nothing of its library, and only the group messages depend on that.
const FORMAT: WireFormat = WireFormat {
    framing: Framing::Network,
    dialect: Dialect::V41,
    version: [5, 0, 0],
};

/// Launch directives, besides the stops, that are heeded or ask for what always happens.
const IMPLIED: [&str; 6] = [
    "pmix.nohup",
    "pmix.notecomp",
    "pmix.note.jev",
    "pmix.fwd.stdout",
    "pmix.fwd.stderr",
    "pmix.fwd.stddiag",
];

pub enum ParentTool {
    Greeted,
    /// With its namespace, and the requests that it has sent before its answer.
    Asked(String, Vec<u8>),
}

pub fn greeting(namespace: &str, rank: u32, uid: u32, gid: u32) -> Vec<u8> {
    let text = |text: &str| [text.as_bytes(), &[0]].concat();
    let body = [
        &text("native")[..],
        &8u32.to_be_bytes(),
        &uid.to_ne_bytes(),
        &gid.to_ne_bytes(),
        &[Role::STARTED_LAUNCHER],
        &uid.to_be_bytes(),
        &gid.to_be_bytes(),
        &text(namespace),
        &rank.to_be_bytes(),
        &text(SERVER_VERSION),
        &text("v41"),
        &[UNTAGGED_BUFFERS],
        &text("hash"),
    ];
    Framing::Host.frame(u32::MAX, &body.concat()).into()
}

/// All that the tool gave to `PMIx_Spawn`, with the directives for the job in place of their list.
fn read_directives(answer: Bytes) -> Infos {
    let mut answer = Reader::new(FORMAT.dialect, answer);
    let _namespace = answer.one().and_then(Reader::text);
    let facts = std::iter::from_fn(|| {
        let key = answer.one().and_then(Reader::string).ok()?;
        Some(Info::new(&key, answer.value().ok()?))
    });
    let mut facts = Infos(facts.collect());
    let for_the_job = facts.get("pmix.lnch.dirs").and_then(Value::as_infos);
    facts.0.retain(|fact| fact.key == "pmix.nohup");
    facts.0.extend(for_the_job.unwrap_or_default());
    facts
}

impl Server {
    /// Takes the tool's next message, if all of it has come.
    pub(crate) fn serve_parent_tool(&mut self, id: ConnectionId) -> Option<()> {
        let connection = self.connections.get_mut(&id)?;
        let (inbox, Peer::ParentTool(tool)) = (&mut connection.inbox, &mut connection.peer) else {
            return None;
        };
        match tool {
            ParentTool::Greeted if *inbox.first_chunk::<4>()? != [0; 4] => self.close(id),
            ParentTool::Greeted => {
                let acceptance = Bytes::copy_from_slice(inbox.get(4..ACCEPTANCE_BYTES)?);
                inbox.advance(ACCEPTANCE_BYTES);
                let name = Reader::new(FORMAT.dialect, acceptance).c_string();
                let name = String::from_utf8_lossy(&name.unwrap_or_default()).into_owned();
                *tool = ParentTool::Asked(name, Vec::new());
                let ask = FORMAT.message(DIRECTIVES_TAG, |ask| ask.one().int(Int::U8, JOB_INFO));
                self.send(id, ask);
            }
            ParentTool::Asked(name, early) => {
                let room = limits::MESSAGE_BYTES.saturating_sub(early.len());
                match FORMAT.framing.split(inbox, room)? {
                    Ok((DIRECTIVES_TAG, answer)) => {
                        *inbox = [early, &inbox[..]].concat()[..].into();
                        let name = std::mem::take(name);
                        self.request_parent_tool_admission(id, name, &read_directives(answer));
                    }
                    Ok((tag, request)) => early.extend(FORMAT.framing.frame(tag, &request)),
                    Err(_) => self.close(id),
                }
            }
        }
        Some(())
    }

    fn request_parent_tool_admission(
        &mut self,
        id: ConnectionId,
        namespace: String,
        directives: &Infos,
    ) {
        let kind = ExternalKind::ParentTool {
            stop_at: directives.iter().find_map(stop_at),
            detached: directives.is_set("pmix.nohup"),
        };
        let handshake = ExternalHandshake {
            format: FORMAT,

            kind,
            namespace: Some(namespace.clone()),
        };
        let external = ExternalClient {
            kind,
            namespace: Some(namespace),
            pid: None,
            command: None,
        };
        let is_ignored = |info: &&Info| {
            stop_at(info).is_none() && !is_off(&info.value) && !IMPLIED.contains(&&*info.key)
        };
        let warning = warning(
            "PMIX_LAUNCH_DIRECTIVES",
            directives.iter().filter(is_ignored),
        );
        let pending = external::PendingExternal::ParentTool(handshake, warning);
        self.request_admission(id, pending, external);
    }
}
