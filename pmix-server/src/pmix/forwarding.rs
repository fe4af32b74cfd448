//! Ranks' output on its way to an external client, whose library prints it or hands it to a callback,
//! and the input that a client pushes to them.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::frame::OUTPUT_TAG;
use super::refusal::{ignore, refusal};
use super::{Caller, Code, Continuation, Outcome, WireFormat};
use crate::server::Peer;
use crate::wire::{Infos, Int, Name, Reader, Writer};
use crate::{Call, Channel, ConnectionId, ProcId, Server, limits};

/// The handler that libpmix has from the start, which prints.
const PRINTER: u64 = 0;

/// What becomes of output for which the external client has registered no callback.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unclaimed {
    Print,
    /// For a later `PMIx_IOF_pull`, as far as there is room.
    Keep,
    Drop,
}

#[derive(Default)]
pub struct Forwarding {
    /// By the external client's number for the callback.
    pulls: BTreeMap<u64, Pull>,
    kept: Vec<Piece>,
    kept_bytes: usize,
}

struct Pull {
    /// An empty namespace stands for any.
    sources: Vec<Name>,
    channels: u16,
}

struct Piece {
    source: Name,
    channel: u16,
    bytes: Bytes,
}

impl Pull {
    fn wants(&self, piece: &Piece) -> bool {
        let source = &piece.source;
        let names_it = |name: &Name| {
            (name.namespace.is_empty() || name.namespace == source.namespace)
                && (name.rank >= Name::FIRST_SPECIAL || name.rank == source.rank)
        };
        self.channels & piece.channel != 0 && self.sources.iter().any(names_it)
    }
}

impl Piece {
    fn message(&self, format: WireFormat, handler: u64) -> Bytes {
        format.message(OUTPUT_TAG, |message| {
            message.one().name(&self.source);
            message.one().int(Int::U16, self.channel);
            message.one().int(Int::Size, handler);
            message.list(&[], Writer::info).one().blob(&self.bytes)
        })
    }

    fn stored_size(&self) -> usize {
        self.bytes.len() + limits::BYTES_PER_KEY
    }
}

pub(super) fn read_push(request: &mut Reader) -> Outcome<(Vec<Name>, Infos, Bytes)> {
    let (names, directives) = (request.names()?, request.infos()?);
    // A push that only closes the input may have no bytes at all.
    let bytes = request.one().and_then(Reader::blob).unwrap_or_default();
    Ok((names, directives, bytes))
}

impl Server {
    pub fn forward(
        &mut self,
        to: ConnectionId,
        (source, channel, bytes): (ProcId, Channel, Bytes),
        unclaimed: Unclaimed,
    ) {
        let piece = Piece {
            source: self.name_of(source.into()),
            channel: match channel {
                Channel::Stdout => 2,
                Channel::Stderr => 4,
            },
            bytes,
        };
        let Some(Peer::Pmix(client)) = self.peer_mut(to) else {
            return;
        };
        let (format, forwarding) = (client.format, &mut client.forwarding);
        let pulls = forwarding.pulls.iter();
        let pulls = pulls.filter(|(_, pull)| pull.wants(&piece));
        let mut handlers: Vec<_> = pulls.map(|(&handler, _)| handler).collect();
        match unclaimed {
            _ if !handlers.is_empty() => {}
            Unclaimed::Print => handlers.push(PRINTER),
            Unclaimed::Keep if forwarding.kept_bytes < limits::KEPT_OUTPUT_BYTES => {
                forwarding.kept_bytes += piece.stored_size();
                return forwarding.kept.push(piece);
            }
            Unclaimed::Keep | Unclaimed::Drop => {}
        }
        for handler in handlers {
            self.send(to, piece.message(format, handler));
        }
    }

    pub(super) fn pull_output(&mut self, caller: Caller, request: &mut Reader) -> Outcome {
        let (sources, _directives) = (request.names()?, request.infos()?);
        let channels = request.one()?.int(Int::U16)?;
        let handler = request.one()?.int(Int::Size)?;
        let client = self.client_at(caller.connection).ok_or(Code::ERROR)?;
        if client.external.is_none() {
            let why = "only tools and singletons can pull output";
            return Err(refusal(Code::NOT_SUPPORTED, "PMIx_IOF_pull", why));
        }
        if client.forwarding.pulls.len() >= limits::PULLS {
            return Err(Code::OUT_OF_RESOURCE.into());
        }
        let mut jobs = Vec::new();
        for Name { namespace, .. } in &sources {
            // A job of the external client's own may have ended by now.
            let mut kept = client.forwarding.kept.iter();
            if !namespace.is_empty() && !kept.any(|piece| piece.source.namespace == *namespace) {
                jobs.push(self.job_named(caller, namespace)?.layout.job);
            }
        }
        let pull = Pull { sources, channels };
        let forwarding = &mut self.client(caller)?.forwarding;
        let due = forwarding.kept.extract_if(.., |piece| pull.wants(piece));
        let due: Vec<_> = due.collect();
        forwarding.kept_bytes -= due.iter().map(Piece::stored_size).sum::<usize>();
        forwarding.pulls.insert(handler, pull);
        self.call(caller, Call::PullOutput(jobs), None, Continuation::Nothing);
        self.reply(caller, |reply| reply.one().int(Int::Size, handler));
        for piece in due {
            self.send(caller.connection, piece.message(caller.format, handler));
        }
        Ok(())
    }

    pub(super) fn push_input(&mut self, caller: Caller, request: &mut Reader) -> Outcome {
        const PUSH: &str = "PMIx_IOF_push";
        const KNOWN: [&str; 4] = ["pmix.iof.cmp", "pmix.iof.stdin", "pmix.euid", "pmix.egid"];
        let (names, directives, bytes) = read_push(request)?;
        let unknown = directives.iter().filter(|it| !KNOWN.contains(&&*it.key));
        let warning = ignore(PUSH, unknown)?;
        if names.is_empty() && !bytes.is_empty() {
            return Err(refusal(Code::BAD_PARAMETER, PUSH, "it names no process"));
        }
        // After a success libpmix would read the end of its stdin again, for ever.
        let next = match bytes.is_empty() {
            true => Continuation::Fail(Code::INPUT_COMPLETE),
            false => Continuation::Acknowledge,
        };
        let call = Call::PushInput {
            targets: self.members(caller, &names)?,
            is_last: bytes.is_empty() || directives.is_set("pmix.iof.cmp"),
            bytes,
        };
        self.warn_user(caller, warning);
        self.call(caller, call, None, next);
        Ok(())
    }

    pub(super) fn stop_pulling(&mut self, caller: Caller, request: &mut Reader) -> Outcome {
        let _directives = request.infos()?;
        let handler = request.one()?.int(Int::Size)?;
        let pulls = &mut self.client(caller)?.forwarding.pulls;
        pulls.remove(&handler).ok_or(Code::NOT_FOUND)?;
        self.reply_status(caller, Code::SUCCESS);
        Ok(())
    }
}
