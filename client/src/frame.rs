//! Messages on a byte stream: each in postcard, behind four bytes of length.

use std::{io, slice};

use bytes::{Bytes, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::codec::{Decoder, LengthDelimitedCodec};

/// The longest between a client and the head. It holds the status of a job of a million ranks.
pub const MESSAGE_LIMIT: usize = 256 << 20;

pub fn encode(message: &impl Serialize) -> io::Result<Bytes> {
    encode_all(slice::from_ref(message))
}

/// One after another.
pub fn encode_all(messages: &[impl Serialize]) -> io::Result<Bytes> {
    let mut frames = Vec::new();
    for message in messages {
        let length = length_of(message)?;
        frames.reserve(size_of::<u32>() + length as usize);
        frames = write_with(length, message, frames)?;
    }
    Ok(frames.into())
}

pub fn write<W: io::Write>(message: &impl Serialize, writer: W) -> io::Result<W> {
    write_with(length_of(message)?, message, writer)
}

fn length_of(message: &impl Serialize) -> io::Result<u32> {
    let length = postcard::serialize_with_flavor(message, postcard::ser_flavors::Size::default());
    u32::try_from(length.map_err(io::Error::other)?).map_err(io::Error::other)
}

fn write_with<W: io::Write>(length: u32, message: &impl Serialize, mut writer: W) -> io::Result<W> {
    writer.write_all(&length.to_be_bytes())?;
    postcard::to_io(message, writer).map_err(io::Error::other)
}

/// Cuts a byte stream into messages.
pub struct Messages {
    frames: LengthDelimitedCodec,
    /// What has been read, and not yet decoded.
    pub buffer: BytesMut,
}

impl Messages {
    pub fn up_to(limit: usize) -> Self {
        let frames = LengthDelimitedCodec::builder()
            .max_frame_length(limit)
            .new_codec();
        Self {
            frames,
            buffer: BytesMut::new(),
        }
    }

    /// The next message, if all of it is in the buffer.
    pub fn decode<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let frame = self.frames.decode(&mut self.buffer)?;
        let message = frame.map(|frame| postcard::from_bytes(&frame));
        message.transpose().map_err(io::Error::other)
    }
}
