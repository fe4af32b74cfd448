//! The bytes on the head's socket: postcard messages, each behind its length.
//!
//! A client's first message is its build. Requests and notices follow.

use std::io;

use bytes::{BufMut, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::codec::{Decoder, LengthDelimitedCodec};

use crate::tree::BUILD;

/// Holds the status of a job of a million ranks.
pub(super) const MESSAGE_LIMIT: usize = 256 << 20;

const LENGTH_BYTES: usize = size_of::<u32>();

/// A client's first message. Postcard does not describe itself, so both ends must be one build.
pub(super) fn greeting() -> BytesMut {
    let mut buffer = BytesMut::new();
    encode(&*BUILD, &mut buffer).expect("a string can be serialized");
    buffer
}

/// Appends a message to `buffer`.
pub(super) fn encode(message: &impl Serialize, buffer: &mut BytesMut) -> io::Result<()> {
    let start = buffer.len();
    buffer.put_u32(0);
    postcard::to_io(message, buffer.writer()).map_err(io::Error::other)?;
    let length = buffer.len() - start - LENGTH_BYTES;
    buffer[start..][..LENGTH_BYTES].copy_from_slice(&(length as u32).to_be_bytes());
    Ok(())
}

/// Cuts a byte stream into messages.
pub(super) struct Messages {
    frames: LengthDelimitedCodec,
    pub buffer: BytesMut,
}

impl Messages {
    pub fn new() -> Self {
        let mut frames = LengthDelimitedCodec::new();
        frames.set_max_frame_length(MESSAGE_LIMIT);
        Self {
            frames,
            buffer: BytesMut::new(),
        }
    }

    /// The next message, if all of it is in the buffer.
    pub fn next<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let frame = self.frames.decode(&mut self.buffer)?;
        let message = frame.map(|frame| postcard::from_bytes(&frame));
        message.transpose().map_err(io::Error::other)
    }
}
