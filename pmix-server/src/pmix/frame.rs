//! The header before each message: a peer index, a tag that the reply repeats, a length, padding.

use bytes::{Buf, Bytes, BytesMut};

pub const EVENT_TAG: u32 = 0;
pub const HEARTBEAT_TAG: u32 = 1;
pub const OUTPUT_TAG: u32 = 2;
const HEADER: usize = 16;

/// The byte order of headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// Any handshake, and everything on the Unix socket.
    Host,
    Network,
}

impl Framing {
    /// Takes the tag and body of a whole message. The error is the length of one over the limit.
    pub fn split(self, inbox: &mut BytesMut, limit: usize) -> Option<Result<(u32, Bytes), usize>> {
        let &[_, tag, length, _] = inbox.first_chunk::<HEADER>()?.as_chunks().0 else {
            return None;
        };
        let [tag, length] = [tag, length].map(match self {
            Self::Host => u32::from_ne_bytes,
            Self::Network => u32::from_be_bytes,
        });
        let length = length as usize;
        if length > limit {
            return Some(Err(length));
        }
        (inbox.len() >= HEADER + length).then(|| {
            inbox.advance(HEADER);
            Ok((tag, inbox.split_to(length).freeze()))
        })
    }

    pub fn frame(self, tag: u32, body: &[u8]) -> Bytes {
        let header = [0, tag, body.len() as u32, 0].map(|word| self.word(word));
        [header.as_flattened(), body].concat().into()
    }

    pub fn word(self, word: u32) -> [u8; 4] {
        match self {
            Self::Host => word.to_ne_bytes(),
            Self::Network => word.to_be_bytes(),
        }
    }
}
