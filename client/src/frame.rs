//! Messages on a byte stream: each in postcard, behind four bytes of length.

use std::io;

use bytes::{Bytes, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::codec::{Decoder, LengthDelimitedCodec};

/// The longest between a client and the head. It holds the status of a job of a million ranks.
pub const MESSAGE_LIMIT: usize = 256 << 20;

pub fn encode(message: &impl Serialize) -> io::Result<Bytes> {
    write(message, Vec::new()).map(Bytes::from)
}

pub fn write<W: io::Write>(message: &impl Serialize, mut writer: W) -> io::Result<W> {
    let length = postcard::serialize_with_flavor(message, postcard::ser_flavors::Size::default());
    let length = u32::try_from(length.map_err(io::Error::other)?).map_err(io::Error::other)?;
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
