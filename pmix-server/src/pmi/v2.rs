//! PMI-2: a command is its length in six characters, and then `name=value;` fields in which `;;`
//! stands for a semicolon.

use bytes::{Buf, Bytes, BytesMut};

use super::fields::Fields;
use super::request::{Failure, Group, Outcome, Request, Response};
use super::{VALUE_BYTES, spawn};

const LENGTH_BYTES: usize = 6;

/// What a reply repeats of its command.
pub struct ReplyHeader {
    command: Bytes,
    /// Tells a client with several threads which of them the reply is for.
    pub thread: Option<Bytes>,
}

pub type Command = (ReplyHeader, Outcome<Request>);

pub struct BadLength;

/// The next command, if all of it has come.
pub fn next(inbox: &mut BytesMut) -> Result<Option<Command>, BadLength> {
    let Some(length) = inbox.get(..LENGTH_BYTES) else {
        return Ok(None);
    };
    let length = str::from_utf8(length.trim_ascii()).map_err(|_| BadLength)?;
    let length: usize = length.parse().map_err(|_| BadLength)?;
    if inbox.len() < LENGTH_BYTES + length {
        return Ok(None);
    }
    inbox.advance(LENGTH_BYTES);
    let owned = unescaped_fields(&inbox.split_to(length));
    let list: Vec<_> = owned.iter().map(Vec::as_slice).collect();
    let fields = Fields::of_list(&list);
    // The bound keeps a reply's length within six digits.
    let echoed = |name| fields.bytes(name).filter(|text| text.len() <= VALUE_BYTES);
    let header = ReplyHeader {
        command: echoed("cmd").unwrap_or("error".into()),
        thread: echoed("thrid"),
    };
    let request = parse(&fields, &list).unwrap_or(Err(Failure::Malformed));
    Ok(Some((header, request)))
}

fn unescaped_fields(body: &[u8]) -> Vec<Vec<u8>> {
    let (mut fields, mut field) = (Vec::new(), Vec::new());
    let mut bytes = body.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        if byte == b';' && bytes.next_if_eq(&b';').is_none() {
            fields.push(std::mem::take(&mut field));
        } else {
            field.push(byte);
        }
    }
    fields.push(field);
    fields
}

fn parse(fields: &Fields, list: &[&[u8]]) -> Option<Outcome<Request>> {
    Some(Ok(match fields.get("cmd")? {
        b"fullinit" | b"job-getid" => Request::Describe,
        b"finalize" => Request::Finalize,
        b"abort" => fields.abort(),
        b"kvs-put" => {
            let (key, value) = fields.key_and_value()?;
            Request::Put { key, value }
        }
        b"kvs-get" => Request::Get {
            namespace: fields.string("jobid"),
            key: fields.bytes("key")?,
        },
        b"kvs-fence" => Request::Barrier(Group::Job, None),
        b"ring" => Request::Ring(fields.bytes("ring-left")?),
        b"info-putnodeattr" => {
            let (key, value) = fields.key_and_value()?;
            Request::PutNodeAttribute { key, value }
        }
        b"info-getnodeattr" => Request::GetNodeAttribute {
            key: fields.bytes("key")?,
            wait: fields.flag("wait").unwrap_or(false),
        },
        b"info-getjobattr" => Request::GetJobAttribute(fields.bytes("key")?),
        b"name-publish" => Request::Publish {
            service: fields.string("name")?,
            port: fields.bytes("port")?,
        },
        b"name-unpublish" => Request::Unpublish(fields.string("name")?),
        b"name-lookup" => Request::Lookup(fields.string("name")?),
        // The job's fields come first, and then each program's from its `subcmd` on.
        b"spawn" => {
            let parts = list.chunk_by(|_, next| !next.starts_with(b"subcmd="));
            let parts: Vec<_> = parts.map(Fields::of_list).collect();
            let (job, programs) = parts.split_at_checked(1)?;
            spawn::parse(&spawn::V2, job, programs)?
        }
        _ => return Some(Err(Failure::NotSupported)),
    }))
}

#[derive(Default)]
struct Reply(Vec<u8>);

impl Reply {
    fn field(&mut self, name: &str, value: impl AsRef<[u8]>) -> &mut Self {
        self.0.extend(name.bytes().chain([b'=']));
        for &byte in value.as_ref() {
            self.0.push(byte);
            self.0.extend((byte == b';').then_some(byte));
        }
        self.0.push(b';');
        self
    }

    fn number(&mut self, name: &str, number: impl ToString) -> &mut Self {
        self.field(name, number.to_string())
    }

    fn response(&mut self, header: &ReplyHeader, response: Response) -> &mut Self {
        match response {
            Response::Description(job) if header.command == "fullinit" => {
                if let Some(spawner) = job.spawner {
                    self.field("spawner-jobid", spawner);
                }
                self.number("pmi-version", 2)
                    .number("pmi-subversion", 0)
                    .number("rank", job.rank)
                    .number("size", job.size)
                    .number("appnum", job.app)
                    .field("debugged", "FALSE")
                    .field("pmiverbose", "FALSE")
            }
            Response::Description(job) => self.field("jobid", job.namespace),
            Response::Spawned(namespace) => self.field("jobid", namespace),
            Response::Value(value) => self.field("found", "TRUE").field("value", value),
            Response::Absent => self.field("found", "FALSE"),
            // MPICH reads `port`, and Slurm's library `value`.
            Response::Port(port) => self
                .field("found", "TRUE")
                .field("port", &port)
                .field("value", &port),
            Response::Ring {
                position,
                left,
                right,
            } => self
                .number("ring-count", position)
                .field("ring-left", left)
                .field("ring-right", right),
            Response::Done | Response::BarrierDone(_) | Response::Initialized(_) => self,
        }
    }
}

pub fn encode(header: &ReplyHeader, outcome: Outcome) -> Vec<u8> {
    let mut reply = Reply::default();
    reply.field("cmd", [&header.command[..], b"-response"].concat());
    if let Some(thread) = &header.thread {
        reply.field("thrid", thread);
    }
    match outcome {
        Ok(response) => reply.response(header, response).number("rc", 0),
        Err(failure) => reply.number("rc", -1).field("errmsg", failure.text()),
    };
    let length = format!("{:LENGTH_BYTES$}", reply.0.len());
    [length.as_bytes(), &reply.0].concat()
}
