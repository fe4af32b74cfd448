//! PMI-1: a command is a line of `name=value` fields, and a spawn is many lines.

use bytes::BytesMut;

use super::fields::Fields;
use super::request::{Failure, Group, Outcome, Request, Response, Version};
use super::{KEY_BYTES, VALUE_BYTES, spawn};
use crate::{Rank, limits};

/// The name of a reply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ReplyName(&'static str);

const INIT: ReplyName = ReplyName("response_to_init");
const MAXES: ReplyName = ReplyName("maxes");
const APP: ReplyName = ReplyName("appnum");
const UNIVERSE: ReplyName = ReplyName("universe_size");
const SINGLETON: ReplyName = ReplyName("singinit_info");
const BARRIER: ReplyName = ReplyName("barrier_out");
const FINALIZE: ReplyName = ReplyName("finalize_ack");
const ERROR: ReplyName = ReplyName("error");

pub type Command = (ReplyName, Outcome<Request>);

pub struct TooLong;

#[derive(Default)]
pub struct Decoder {
    /// How much of the inbox is known to hold no line end.
    searched: usize,
    /// The blocks of a spawn so far, and where the last of them starts.
    spawn: Vec<u8>,
    block_start: usize,
    /// The text of an abort may run over several lines, which are no commands.
    aborted: bool,
}

impl Decoder {
    /// The next command, if all of it has come.
    pub fn next(&mut self, inbox: &mut BytesMut) -> Result<Option<Command>, TooLong> {
        while let Some(line) = self.next_line(inbox)? {
            let line = &line[..line.len() - 1];
            if !self.spawn.is_empty() || line.starts_with(b"mcmd=") {
                if let Some(blocks) = self.extend_spawn(line) {
                    return Ok(Some((ReplyName("spawn_result"), parse_spawn(&blocks))));
                }
            } else if !self.aborted || line.starts_with(b"cmd=") {
                let fields = Fields::of_line(line);
                self.aborted = fields.get("cmd") == Some(b"abort");
                let malformed = (ERROR, Err(Failure::Malformed));
                return Ok(Some(parse(&fields).unwrap_or(malformed)));
            }
        }
        Ok(None)
    }

    fn next_line(&mut self, inbox: &mut BytesMut) -> Result<Option<BytesMut>, TooLong> {
        let offset = memchr::memchr(b'\n', &inbox[self.searched..]);
        let end = offset.map(|offset| self.searched + offset);
        if self.spawn.len() + end.unwrap_or(inbox.len()) > limits::PMI1_COMMAND_BYTES {
            return Err(TooLong);
        }
        self.searched = if end.is_some() { 0 } else { inbox.len() };
        Ok(end.map(|end| inbox.split_to(end + 1)))
    }

    /// Takes a line of a spawn, and gives all of them after the last.
    fn extend_spawn(&mut self, line: &[u8]) -> Option<Vec<u8>> {
        self.spawn.extend(line.iter().chain(b"\n"));
        if line != END_OF_BLOCK {
            return None;
        }
        let block = Fields::of_list(&lines(&self.spawn[self.block_start..]));
        let is_last = block.number::<u32>("spawnssofar") >= block.number("totspawns");
        let blocks = is_last.then(|| std::mem::take(&mut self.spawn));
        self.block_start = self.spawn.len();
        blocks
    }
}

const END_OF_BLOCK: &[u8] = b"endcmd";

fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split(|&byte| byte == b'\n').collect()
}

/// Each program has a block of lines from `mcmd=spawn` to `endcmd`.
fn parse_spawn(text: &[u8]) -> Outcome<Request> {
    let lines = lines(text.trim_ascii_end());
    let blocks = lines.split_inclusive(|&line| line == END_OF_BLOCK);
    let blocks: Vec<_> = blocks.map(Fields::of_list).collect();
    spawn::parse(&spawn::V1, &blocks, &blocks).ok_or(Failure::Malformed)
}

fn parse(fields: &Fields) -> Option<Command> {
    let (reply, request) = match fields.get("cmd")? {
        b"init" => (INIT, Request::Init(version(fields))),
        b"singinit" => (SINGLETON, Request::Describe),
        b"finalize" => (FINALIZE, Request::Finalize),
        b"get_maxes" => (MAXES, Request::Describe),
        b"get_appnum" => (APP, Request::Describe),
        b"get_my_kvsname" => (ReplyName("my_kvsname"), Request::Describe),
        b"get_universe_size" => (UNIVERSE, Request::Describe),
        b"put" => {
            let (key, value) = fields.key_and_value()?;
            (ReplyName("put_result"), Request::Put { key, value })
        }
        b"get" => {
            let (namespace, key) = (fields.string("kvsname"), fields.bytes("key")?);
            (ReplyName("get_result"), Request::Get { namespace, key })
        }
        b"barrier_in" => (BARRIER, barrier(fields.string("group"))?),
        b"abort" => (ERROR, fields.abort()),
        b"publish_name" => {
            let (service, port) = (fields.string("service")?, fields.bytes("port")?);
            let request = Request::Publish { service, port };
            (ReplyName("publish_result"), request)
        }
        b"unpublish_name" => {
            let request = Request::Unpublish(fields.string("service")?);
            (ReplyName("unpublish_result"), request)
        }
        b"lookup_name" => {
            let request = Request::Lookup(fields.string("service")?);
            (ReplyName("lookup_result"), request)
        }
        _ => return Some((ERROR, Err(Failure::NotSupported))),
    };
    Some((reply, Ok(request)))
}

/// Never later than the client's own, since Flux's refuses any other.
fn version(fields: &Fields) -> Option<Version> {
    match (
        fields.number("pmi_version")?,
        fields.number("pmi_subversion"),
    ) {
        (1u32, Some(2u32..)) => Some(Version::V1_2),
        (1, _) => Some(Version::V1_1),
        (2, _) => Some(Version::V2_0),
        _ => None,
    }
}

/// PMI 1.2 names the members and a tag, as in `WORLD:0`, `NODE:0` or `0,2,4:17`.
fn barrier(group: Option<String>) -> Option<Request> {
    let group = group.as_deref().unwrap_or("WORLD");
    let (ranks, tag) = match group.split_once(':') {
        Some((ranks, tag)) => (ranks, Some(tag.parse().ok()?)),
        None => (group, None),
    };
    let group = match ranks {
        "WORLD" => Group::Job,
        "NODE" => Group::Node,
        list => {
            let ranks = list.split(',').map(|rank| rank.parse().ok().map(Rank));
            Group::Ranks(ranks.collect::<Option<_>>()?)
        }
    };
    Some(Request::Barrier(group, tag))
}

pub fn encode(name: ReplyName, outcome: Outcome) -> Vec<u8> {
    let success = |field: &str, value: &[u8]| {
        // A client of another protocol may have stored what a line cannot carry.
        if value.contains(&b'\n') {
            return " rc=-1 msg=value_has_a_line_end".into();
        }
        [b" rc=0 msg=success ", field.as_bytes(), b"=", value].concat()
    };
    let fields = match outcome {
        Err(_) if name == INIT => " pmi_version=1 pmi_subversion=1 rc=-1".into(),
        // MPICH 4 does not read a barrier's result code.
        Err(failure) if name == BARRIER => {
            return encode(ReplyName("barrier_failed"), Err(failure));
        }
        Err(failure) => format!(" rc=-1 msg={}", failure.text()).into(),
        Ok(Response::Initialized(version)) => {
            let (major, minor) = match version {
                Version::V1_1 => (1, 1),
                Version::V1_2 => (1, 2),
                Version::V2_0 => (2, 0),
            };
            format!(" pmi_version={major} pmi_subversion={minor} rc=0").into()
        }
        Ok(Response::Description(job)) => match name {
            MAXES => format!(" kvsname_max=256 keylen_max={KEY_BYTES} vallen_max={VALUE_BYTES}"),
            APP => format!(" appnum={}", job.app),
            UNIVERSE => format!(" size={}", job.universe),
            SINGLETON => format!(" versionok=yes stdio=no kvsname={}", job.namespace),
            _ => format!(" kvsname={}", job.namespace),
        }
        .into(),
        Ok(Response::Value(value)) => success("value", &value),
        Ok(Response::Port(port)) => success("port", &port),
        Ok(Response::Absent) => " rc=-1 msg=key_not_found".into(),
        Ok(Response::BarrierDone(Some(tag))) => format!(" tag={tag}").into(),
        Ok(Response::BarrierDone(None)) => Vec::new(),
        Ok(Response::Done) if name == FINALIZE => Vec::new(),
        Ok(Response::Done | Response::Spawned(_) | Response::Ring { .. }) => {
            " rc=0 msg=success".into()
        }
    };
    [b"cmd=", name.0.as_bytes(), &fields, b"\n"].concat()
}
