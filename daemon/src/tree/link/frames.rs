//! Frames over a secured transport.
//!
//! The stream of bytes that `client::frame` makes is cut into encrypted records, without regard to
//! where frames end. An empty record ends it.

use std::cell::RefCell;
use std::io;
use std::ops::Range;
use std::time::Duration;

use client::frame::{self, Messages};
use serde::Serialize;
use serde::de::DeserializeOwned;
use snow::TransportState;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc::UnboundedReceiver;

use super::noise::{LONGEST_RECORD, Link, TAG, refused};
use super::transport::is_closed;

const LONGEST_FRAME: usize = 1 << 30;
const RECORD_PAYLOAD: usize = LONGEST_RECORD - TAG;
/// A large frame is serialized a piece at a time, or a broadcast would take a whole copy for each
/// child. Every piece costs a pass over the frame's fields.
const SMALLEST_PIECE: usize = 2 << 20;
const MOST_PIECES: usize = 16;
/// A buffer that one large frame has stretched beyond this is given back.
const KEPT_CAPACITY: usize = 1 << 20;

/// Sends and delivers frames until the link ends, and says why it did. Closing `outbox` ends it
/// once the peer has had every frame.
pub async fn exchange<T: Serialize + DeserializeOwned>(
    link: Link,
    give_up_after: Duration,
    outbox: UnboundedReceiver<T>,
    deliver: impl FnMut(T),
) -> String {
    let (mut transport, cipher) = (link.transport, RefCell::new(link.cipher));
    let sending = async {
        match send(&mut transport.writer, &cipher, outbox).await {
            Err(error) if !is_closed(&error) => error,
            // The peer's last frames are still to be read, and then its end.
            _ => std::future::pending().await,
        }
    };
    let error = tokio::select! {
        biased;
        ended = receive(&mut transport.reader, &cipher, deliver) => match ended {
            Ok(()) => return "its daemon left".into(),
            Err(error) => error,
        },
        error = sending => error,
        () = transport.keepalive.lost(give_up_after) => {
            return format!("it was unreachable for {} s", give_up_after.as_secs_f64());
        }
    };
    if is_closed(&error) {
        "the connection to its daemon closed".into()
    } else {
        format!("the link to its daemon failed: {error}")
    }
}

async fn send<T: Serialize>(
    writer: &mut (impl AsyncWrite + Unpin),
    cipher: &RefCell<TransportState>,
    mut outbox: UnboundedReceiver<T>,
) -> io::Result<()> {
    let mut record = Vec::new();
    let mut write = async |payload: &[u8]| {
        let length = payload.len() + TAG;
        let record = room(&mut record, 2 + length);
        record[..2].copy_from_slice(&(length as u16).to_be_bytes());
        let sealed = cipher.borrow_mut().write_message(payload, &mut record[2..]);
        sealed.map_err(refused)?;
        writer.write_all(record).await
    };
    let mut batch = Vec::new();
    while let Some(frame) = outbox.recv().await {
        let mut piece = 0..SMALLEST_PIECE;
        while !piece.is_empty() {
            let length = append(&mut batch, &frame, piece.clone())?;
            piece = piece.end..length.min(piece.end + SMALLEST_PIECE.max(length / MOST_PIECES));
            if outbox.is_empty() || batch.len() >= RECORD_PAYLOAD {
                for payload in batch.chunks(RECORD_PAYLOAD) {
                    write(payload).await?;
                }
                batch.clear();
            }
        }
        batch.shrink_to(KEPT_CAPACITY);
    }
    write(&[]).await
}

/// Appends that piece of the frame's bytes, and returns how many it has in all.
fn append(batch: &mut Vec<u8>, frame: &impl Serialize, piece: Range<usize>) -> io::Result<usize> {
    let window = Window {
        batch,
        piece,
        position: 0,
    };
    match frame::write(frame, window)?.position {
        length @ ..=LONGEST_FRAME => Ok(length),
        length => Err(io::Error::other(format!(
            "a message of {length} bytes is over the limit of 1 GiB"
        ))),
    }
}

/// Keeps one piece of what is written to it.
struct Window<'a> {
    batch: &'a mut Vec<u8>,
    piece: Range<usize>,
    position: usize,
}

impl io::Write for Window<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let index = |at: usize| at.saturating_sub(self.position).min(bytes.len());
        let kept = &bytes[index(self.piece.start)..index(self.piece.end)];
        self.batch.extend_from_slice(kept);
        self.position += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

async fn receive<T: DeserializeOwned>(
    reader: &mut (impl AsyncRead + Unpin),
    cipher: &RefCell<TransportState>,
    mut deliver: impl FnMut(T),
) -> io::Result<()> {
    let mut reader = BufReader::new(reader);
    let (mut record, mut payload) = (Vec::new(), Vec::new());
    let mut frames = Messages::up_to(LONGEST_FRAME);
    loop {
        let length = usize::from(reader.read_u16().await?);
        let (record, payload) = (room(&mut record, length), room(&mut payload, length));
        reader.read_exact(record).await?;
        let opened = cipher.borrow_mut().read_message(record, payload);
        match opened.map_err(refused)? {
            0 => return Ok(()),
            length => frames.buffer.extend_from_slice(&payload[..length]),
        }
        let is_stretched = frames.buffer.len() > KEPT_CAPACITY;
        while let Some(frame) = frames.decode()? {
            deliver(frame);
        }
        if is_stretched && frames.buffer.len() <= KEPT_CAPACITY {
            frames.buffer = frames.buffer[..].into();
        }
    }
}

/// Scratch space that grows only as far as it is needed: most links stay nearly idle.
fn room(buffer: &mut Vec<u8>, length: usize) -> &mut [u8] {
    if buffer.len() < length {
        *buffer = vec![0; length.next_power_of_two()];
    }
    &mut buffer[..length]
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use tokio::sync::mpsc::unbounded_channel;

    use super::super::{Handshake, Keepalive, PrivateKey, Transport};
    use super::*;

    fn linked() -> (Link, Link) {
        let (run, own) = (PrivateKey::random(), PrivateKey::random());
        let mut parent = Handshake::parent(&run, &own.public());
        let mut child = Handshake::child(&own, &run.public());
        let answer = child.respond(&parent.write().unwrap()).unwrap();
        parent.read(&answer).unwrap();
        let secure = |handshake: Handshake, stream| {
            let (reader, writer) = tokio::io::split(stream);
            let transport = Transport::new(reader, writer, Keepalive::None);
            handshake.secure(transport).unwrap()
        };
        let (near, far) = tokio::io::duplex(5000);
        (secure(parent, near), secure(child, far))
    }

    async fn received_until_the_end(link: Link) -> (Vec<Bytes>, String) {
        let (_open, outbox) = unbounded_channel();
        let mut frames = Vec::new();
        let why = exchange(link, Duration::MAX, outbox, |frame| frames.push(frame)).await;
        (frames, why)
    }

    #[tokio::test]
    async fn frames_of_any_size_arrive_in_order_before_the_end() {
        let sizes = [0, 1, 5_000_000, 7].into_iter();
        let sizes = sizes.chain(SMALLEST_PIECE - 8..SMALLEST_PIECE - 5);
        let sizes = sizes.chain(RECORD_PAYLOAD - 9..RECORD_PAYLOAD + 2);
        let pattern = Bytes::from(Vec::from_iter(0..251).repeat(20_000));
        let frames: Vec<Bytes> = sizes.map(|size| pattern.slice(..size)).collect();
        let (sender, outbox) = unbounded_channel();
        for frame in &frames {
            sender.send(frame.clone()).unwrap();
        }
        drop(sender);
        let (parent, child) = linked();
        let (_, (received, why)) = tokio::join!(
            exchange(parent, Duration::MAX, outbox, drop),
            received_until_the_end(child)
        );
        assert!(received == frames);
        assert_eq!(why, "its daemon left");
    }

    #[tokio::test]
    async fn a_record_that_was_not_encrypted_for_the_link_ends_it() {
        let (mut parent, child) = linked();
        parent.transport.writer.write_all(&[0, 20]).await.unwrap();
        parent.transport.writer.write_all(&[7; 20]).await.unwrap();
        let (received, why) = received_until_the_end(child).await;
        assert!(received.is_empty());
        assert!(why.contains("not a message of this run"), "{why}");
    }

    #[tokio::test]
    async fn a_frame_over_the_limit_is_refused_at_its_header() {
        let (mut parent, child) = linked();
        parent.send(&[0x40u8, 0, 0, 1]).await.unwrap();
        let (_, why) = received_until_the_end(child).await;
        assert!(why.contains("too big"), "{why}");
    }
}
