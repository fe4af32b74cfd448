//! The bytes of a PMIx client, in the encoding `v41`. They are written apart from the server's codec.

use bytes::{Buf, BufMut, Bytes};

pub const EVENT_TAG: u32 = 0;
pub const OUTPUT_TAG: u32 = 2;
const REQUEST_TAG: u32 = 101;
const HEADER: usize = 16;
const STRING: u64 = 3;
const JOB_ENDED: i64 = -145;

/// A rank gives its name, and a tool asks for one.
pub fn handshake(name: Option<(&str, u32)>) -> Bytes {
    let identity = match name {
        Some((namespace, rank)) => [&[0], namespace.as_bytes(), &[0], &rank.to_be_bytes()].concat(),
        None => [&[3][..], &[0; 8]].concat(),
    };
    let body = [
        &b"native\0\0\0\0\0"[..],
        &identity,
        b"5.0.8\0v41\0\x01hash\0",
    ]
    .concat();
    let header = [u32::MAX, u32::MAX, body.len() as u32, 0].map(u32::to_ne_bytes);
    [header.as_flattened(), &body].concat().into()
}

pub fn job_info() -> Bytes {
    Writer::request(0).finish()
}

pub fn abort(code: u8) -> Bytes {
    let request = Writer::request(1).one().signed(code.into());
    request.one().text("").list(0).finish()
}

/// A global key, which is in the scopes of both this node and the others.
pub fn commit(key: &str, value: &str) -> Bytes {
    let pair = Writer(Vec::new()).one().text(key);
    let pair = pair.unsigned(STRING).text(value).0;
    let scope =
        |request: Writer, scope| request.one().unsigned(scope).one().unsigned(1).blob(&pair);
    [1, 2].into_iter().fold(Writer::request(2), scope).finish()
}

pub fn fence(collect: bool) -> Bytes {
    const BOOL: u64 = 1;
    let request = Writer::request(3).list(0).list(1);
    let request = request.info("pmix.collect", BOOL);
    request.unsigned(collect.into()).finish()
}

/// Without a timeout it waits only for the rank's first commit.
pub fn get(namespace: &str, rank: u32, key: &str, timeout_seconds: i64) -> Bytes {
    const INT: u64 = 6;
    let request = Writer::request(4).one().text(namespace);
    let request = request.one().unsigned(rank.into());
    let request = match timeout_seconds {
        0 => request.list(0),
        seconds => request.list(1).info("pmix.timeout", INT).signed(seconds),
    };
    request.one().text(key).finish()
}

pub fn finalize() -> Bytes {
    Writer::request(5).finish()
}

pub fn spawn(size: u32, argv: &[&str]) -> Bytes {
    let request = Writer::request(9).list(0).list(1).text(argv[0]);
    let request = request.signed(argv.len() as i64);
    let request = argv.iter().copied().fold(request, Writer::text);
    // No variables, no directory, and after the size no directives.
    let request = request.signed(0).signed(0).signed(size.into());
    request.unsigned(0).finish()
}

pub fn register_for_job_ends() -> Bytes {
    let request = Writer::request(13).list(1).signed(JOB_ENDED);
    request.list(0).finish()
}

struct Writer(Vec<u8>);

impl Writer {
    fn request(command: u64) -> Self {
        Self(Vec::new()).one().unsigned(command)
    }

    fn unsigned(mut self, mut number: u64) -> Self {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
        self
    }

    fn signed(self, number: i64) -> Self {
        self.unsigned(((number << 1) ^ (number >> 63)) as u64)
    }

    /// The count before a single top-level item.
    fn one(self) -> Self {
        self.signed(1)
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.put_slice(bytes);
        self
    }

    fn text(self, text: &str) -> Self {
        let length = text.len() as i64 + 1;
        self.signed(length).raw(text.as_bytes()).raw(&[0])
    }

    fn blob(self, bytes: &[u8]) -> Self {
        self.unsigned(bytes.len() as u64).raw(bytes)
    }

    /// The elements follow.
    fn list(self, length: u64) -> Self {
        match length {
            0 => self.one().unsigned(0),
            _ => self.one().unsigned(length).signed(length as i64),
        }
    }

    /// The payload follows.
    fn info(self, key: &str, kind: u64) -> Self {
        self.text(key).unsigned(0).unsigned(kind)
    }

    fn finish(self) -> Bytes {
        let header = [0, REQUEST_TAG, self.0.len() as u32, 0].map(u32::to_be_bytes);
        [header.as_flattened(), &self.0].concat().into()
    }
}

/// One message of the server's.
pub struct Reader {
    pub tag: u32,
    rest: Bytes,
}

impl Reader {
    pub fn new(mut message: Bytes) -> Self {
        let mut header = message.split_to(HEADER);
        let [_, tag, length] = [(); 3].map(|()| header.get_u32());
        assert_eq!(length as usize, message.len(), "not one whole message");
        Self { tag, rest: message }
    }

    fn unsigned(&mut self) -> u64 {
        match self.rest.get_u8() {
            last @ ..0x80 => last.into(),
            byte => u64::from(byte & 0x7f) | self.unsigned() << 7,
        }
    }

    fn signed(&mut self) -> i64 {
        let bits = self.unsigned() as i64;
        (bits >> 1) ^ -(bits & 1)
    }

    pub fn one(&mut self) -> &mut Self {
        assert_eq!(self.signed(), 1);
        self
    }

    pub fn text(&mut self) -> String {
        let length = self.signed() as usize;
        String::from_utf8(self.rest.split_to(length)[..length - 1].into()).unwrap()
    }

    fn blob(&mut self) -> Bytes {
        let length = self.unsigned() as usize;
        self.rest.split_to(length)
    }

    fn name(&mut self) -> (String, u32) {
        (self.text(), self.unsigned() as u32)
    }

    pub fn is_success(&mut self) -> bool {
        self.one().signed() == 0
    }

    /// Each rank for which the reply to a get has the key, with its value.
    pub fn values(&mut self, key: &str) -> Vec<(u32, String)> {
        let mut values = Vec::new();
        while !self.rest.is_empty() {
            let rest = self.one().blob();
            let mut blob = Self { rest, ..*self };
            let (_, rank) = blob.one().name();
            while !blob.rest.is_empty() {
                let found = blob.one().text();
                // The ranks commit only strings. The rest are the server's own facts.
                if blob.unsigned() != STRING {
                    break;
                }
                let value = blob.text();
                values.extend((found == key).then_some((rank, value)));
            }
        }
        values
    }

    /// The namespace and rank that wrote it, and the bytes if they are of stdout.
    pub fn output(&mut self) -> ((String, u32), Option<Bytes>) {
        const STDOUT: u64 = 2;
        let source = self.one().name();
        let [channel, _handler, _infos] = [(); 3].map(|()| self.one().unsigned());
        (source, (channel == STDOUT).then(|| self.one().blob()))
    }

    /// The namespace that the event is about.
    pub fn ended_job(&mut self) -> String {
        let _command = self.one().unsigned();
        assert_eq!(self.one().signed(), JOB_ENDED);
        let _source = self.one().name();
        let _infos = (self.one().unsigned(), self.signed());
        assert_eq!(self.text(), "pmix.evproc");
        let _flags_and_type = (self.unsigned(), self.unsigned());
        self.name().0
    }
}
