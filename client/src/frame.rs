//! Messages on a byte stream: each in postcard, behind four bytes of length.

use std::io;

use bytes::{Bytes, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::codec::{Decoder, LengthDelimitedCodec};

/// The longest between a client and the head. It holds the status of a job of a million ranks.
pub const MESSAGE_LIMIT: usize = 256 << 20;

const LENGTH_BYTES: usize = size_of::<u32>();

pub fn encode(message: &impl Serialize) -> io::Result<Bytes> {
    let mut frame = postcard::to_io(message, vec![0; LENGTH_BYTES]).map_err(io::Error::other)?;
    let length = u32::try_from(frame.len() - LENGTH_BYTES).map_err(io::Error::other)?;
    frame[..LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
    Ok(frame.into())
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
