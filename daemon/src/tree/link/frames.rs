//! Frames over a secured wire.
//!
//! Each frame is four bytes of length and its postcard form. That stream of bytes is cut into
//! encrypted records, without regard to where frames end. An empty record ends it.

use std::cell::RefCell;
use std::io;
use std::ops::Range;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use snow::TransportState;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc::UnboundedReceiver;

use super::noise::{LONGEST_RECORD, Secured, TAG, refused};
use super::wire::is_closed;

const LONGEST_FRAME: usize = 1 << 30;
const HEADER: usize = size_of::<u32>();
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
    link: Secured,
    give_up_after: Duration,
    outbox: UnboundedReceiver<T>,
    deliver: impl FnMut(T),
) -> String {
    let (mut wire, cipher) = (link.wire, RefCell::new(link.cipher));
    let sending = async {
        match send(&mut wire.writer, &cipher, outbox).await {
            Err(error) if !is_closed(&error) => error,
            // The peer's last frames are still to be read, and then its end.
            _ => std::future::pending().await,
        }
    };
    let error = tokio::select! {
        biased;
        ended = receive(&mut wire.reader, &cipher, deliver) => match ended {
            Ok(()) => return "its daemon left".into(),
            Err(error) => error,
        },
        error = sending => error,
        () = wire.watch.lost(give_up_after) => {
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
        let mut rest = begin(&mut batch, &frame)?;
        loop {
            let is_last = rest.is_empty() && outbox.is_empty();
            if is_last || batch.len() >= RECORD_PAYLOAD {
                for payload in batch.chunks(RECORD_PAYLOAD) {
                    write(payload).await?;
                }
                batch.clear();
            }
            if rest.is_empty() {
                break;
            }
            let piece = rest.start..rest.start + SMALLEST_PIECE.max(rest.end / MOST_PIECES);
            rest.start = piece.end;
            append(&mut batch, &frame, piece)?;
        }
        batch.shrink_to(KEPT_CAPACITY);
    }
    write(&[]).await
}

/// Appends the frame's header and first piece. Returns the bytes of it that remain.
fn begin(batch: &mut Vec<u8>, frame: &impl Serialize) -> io::Result<Range<usize>> {
    let start = batch.len();
    batch.extend_from_slice(&[0; HEADER]);
    let length = within_limit(append(batch, frame, 0..SMALLEST_PIECE)?)?;
    batch[start..][..HEADER].copy_from_slice(&(length as u32).to_be_bytes());
    Ok(SMALLEST_PIECE..length)
}

/// Appends that piece of the frame's bytes, and returns how many it has in all.
fn append(batch: &mut Vec<u8>, frame: &impl Serialize, piece: Range<usize>) -> io::Result<usize> {
    let window = Window {
        batch,
        piece,
        position: 0,
    };
    let window = postcard::to_io(frame, window).map_err(io::Error::other)?;
    Ok(window.position)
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

fn within_limit(length: usize) -> io::Result<usize> {
    if length > LONGEST_FRAME {
        let why = format!("a message of {length} bytes is over the limit of 1 GiB");
        return Err(io::Error::other(why));
    }
    Ok(length)
}

async fn receive<T: DeserializeOwned>(
    reader: &mut (impl AsyncRead + Unpin),
    cipher: &RefCell<TransportState>,
    mut deliver: impl FnMut(T),
) -> io::Result<()> {
    let mut reader = BufReader::new(reader);
    let (mut record, mut payload, mut pending) = (Vec::new(), Vec::new(), Vec::new());
    loop {
        let length = usize::from(reader.read_u16().await?);
        let (record, payload) = (room(&mut record, length), room(&mut payload, length));
        reader.read_exact(record).await?;
        let opened = cipher.borrow_mut().read_message(record, payload);
        match opened.map_err(refused)? {
            0 => return Ok(()),
            length => pending.extend_from_slice(&payload[..length]),
        }
        let used = deliver_whole_frames(&pending, &mut deliver)?;
        if used > 0 {
            pending.drain(..used);
            pending.shrink_to(KEPT_CAPACITY);
        }
    }
}

/// Returns how many bytes they took.
fn deliver_whole_frames<T: DeserializeOwned>(
    bytes: &[u8],
    deliver: &mut impl FnMut(T),
) -> io::Result<usize> {
    let mut rest = bytes;
    while let Some((header, body)) = rest.split_first_chunk() {
        let length = within_limit(u32::from_be_bytes(*header) as usize)?;
        let Some((frame, after)) = body.split_at_checked(length) else {
            break;
        };
        deliver(postcard::from_bytes(frame).map_err(refused)?);
        rest = after;
    }
    Ok(bytes.len() - rest.len())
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

    use super::super::{Handshake, PrivateKey, Watch, Wire};
    use super::*;

    fn linked() -> (Secured, Secured) {
        let (run, own) = (PrivateKey::random(), PrivateKey::random());
        let mut parent = Handshake::parent(&run, &own.public());
        let mut child = Handshake::child(&own, &run.public());
        child.read(&parent.write().unwrap()).unwrap();
        parent.read(&child.write().unwrap()).unwrap();
        let secure = |handshake: Handshake, stream| {
            let (reader, writer) = tokio::io::split(stream);
            let wire = Wire::new(reader, writer, Watch::None);
            handshake.secure(wire).unwrap()
        };
        let (near, far) = tokio::io::duplex(5000);
        (secure(parent, near), secure(child, far))
    }

    async fn received_until_the_end(link: Secured) -> (Vec<Bytes>, String) {
        let (_open, outbox) = unbounded_channel();
        let mut frames = Vec::new();
        let why = exchange(link, Duration::MAX, outbox, |frame| frames.push(frame)).await;
        (frames, why)
    }

    #[tokio::test]
    async fn frames_of_any_size_arrive_in_order_before_the_end() {
        let sizes = [0, 1, 5_000_000, SMALLEST_PIECE - 3, 7].into_iter();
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
        parent.wire.writer.write_all(&[0, 20]).await.unwrap();
        parent.wire.writer.write_all(&[7; 20]).await.unwrap();
        let (received, why) = received_until_the_end(child).await;
        assert!(received.is_empty());
        assert!(why.contains("not a message of this run"), "{why}");
    }

    #[test]
    fn a_frame_over_the_limit_is_refused_at_its_header() {
        let refusal = deliver_whole_frames(&[0x40, 0, 0, 1], &mut drop::<Bytes>).unwrap_err();
        assert!(refusal.to_string().contains("1 GiB"));
    }
}
