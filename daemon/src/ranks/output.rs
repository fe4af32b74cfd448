//! Reads the ranks' output, within their job's credit.
//!
//! Streams that have something to say take turns in the order in which they asked. An idle stream
//! holds no buffer, and a waiting one holds a single byte: it reads that much ahead to tell output,
//! which needs credit, from the stream's end, which does not.

use std::cell::Cell;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Mutex;

use bytes::Bytes;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::unistd::read;
use state_machine::{Channel, LocalEvent, ProcId};
use tokio::io::Interest;
use tokio::sync::Notify;
use tokio::task::spawn_local;
use tokio_util::sync::CancellationToken;

use crate::events::LocalEvents;
use crate::lock;
use crate::os::readiness::watch;

/// The most that one event carries, and the size to which a busy pipe is grown.
const PIECE: usize = 256 * 1024;
/// What a pipe holds at first. A smaller piece is copied out, so that it pins no large buffer.
const FULL_PIPE: usize = 64 * 1024;
/// The most that a pipe can be grown to hold. More after a sweep comes from an orphan.
const LARGEST_PIPE: usize = 1024 * 1024;
const MOST_SPARE_BUFFERS: usize = 16;

static SPARE_BUFFERS: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// What all the streams of a job share.
pub(super) struct JobOutput {
    events: LocalEvents,
    credit: Cell<usize>,
    credited: Notify,
    turn: tokio::sync::Mutex<()>,
    draining: CancellationToken,
    closed: CancellationToken,
}

impl JobOutput {
    pub fn new(events: LocalEvents) -> Rc<Self> {
        Rc::new(Self {
            events,
            credit: Cell::new(0),
            credited: Notify::new(),
            turn: tokio::sync::Mutex::new(()),
            draining: CancellationToken::new(),
            closed: CancellationToken::new(),
        })
    }

    pub fn credit(&self, bytes: usize) {
        self.credit.update(|credit| credit.saturating_add(bytes));
        self.credited.notify_waiters();
    }

    /// From now on a stream ends as soon as it is empty.
    pub fn drain(&self) {
        self.draining.cancel();
    }

    /// Ends every stream, whatever is left in it.
    pub fn close(&self) {
        self.closed.cancel();
    }

    /// Reads a non-blocking pipe or terminal to its end.
    pub fn read(self: &Rc<Self>, proc: ProcId, channel: Channel, source: OwnedFd) {
        let output = Rc::clone(self);
        spawn_local(async move {
            let stream = Stream {
                output: &output,
                proc,
                channel,
                grown: false,
            };
            if let Some(Err(error)) = output.closed.run_until_cancelled(stream.pump(source)).await {
                let why = format!("cannot watch the output of rank {}: {error}", proc.rank);
                output.events.send(LocalEvent::Broken(why));
            }
            output.events.send(LocalEvent::OutputEnded(proc, channel));
        });
    }
}

struct Stream<'a> {
    output: &'a JobOutput,
    proc: ProcId,
    channel: Channel,
    grown: bool,
}

/// How a stream was left.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Left {
    Unfinished,
    /// It gave all that it had ready. A terminal may have more on the way, which will be announced.
    CaughtUp,
    Empty,
    Ended,
}

impl Stream<'_> {
    async fn pump(mut self, source: OwnedFd) -> io::Result<()> {
        let source = watch(source, Interest::READABLE)?;
        let draining = &self.output.draining;
        while let Some(readiness) = draining.run_until_cancelled(source.readable()).await {
            let mut readiness = readiness?;
            match self.take_turn(source.get_ref()).await.1 {
                // Reading a terminal again at once would wait for the kernel to refill it, while
                // the other terminals stand full.
                Left::CaughtUp | Left::Empty if !readiness.ready().is_read_closed() => {
                    readiness.clear_ready();
                }
                Left::Unfinished | Left::CaughtUp => {}
                Left::Empty | Left::Ended => return Ok(()),
            }
        }
        let mut drained = 0;
        while drained <= LARGEST_PIPE {
            match self.take_turn(source.get_ref()).await {
                (count, Left::Unfinished | Left::CaughtUp) => drained += count,
                _ => break,
            }
        }
        Ok(())
    }

    /// Passes on one piece, and returns its size.
    async fn take_turn(&mut self, source: &OwnedFd) -> (usize, Left) {
        let output = self.output;
        let mut first = [0];
        if let Err(left) = read_some(source, &mut first) {
            return (0, left);
        }
        let _turn = output.turn.lock().await;
        while output.credit.get() == 0 {
            output.credited.notified().await;
        }

        let most = if self.grown { PIECE } else { FULL_PIPE };
        let mut buffer = Buffer::take(most);
        buffer.memory[0] = first[0];
        let room = &mut buffer.memory[1..output.credit.get().min(most)];
        let (count, left) = fill(source, room);
        let count = count + 1;
        output.credit.update(|credit| credit - count);
        if count >= FULL_PIPE && !self.grown {
            self.grown = true;
            let _ = fcntl(source, FcntlArg::F_SETPIPE_SZ(PIECE as i32));
        }
        let event = LocalEvent::Output(self.proc, self.channel, buffer.into_bytes(count));
        output.events.send(event);
        (count, left)
    }
}

fn fill(source: &OwnedFd, room: &mut [u8]) -> (usize, Left) {
    if room.is_empty() {
        return (0, Left::Unfinished);
    }
    match read_some(source, room) {
        Ok(count) if count < room.len() => (count, Left::CaughtUp),
        Ok(count) => (count, Left::Unfinished),
        Err(left) => (0, left),
    }
}

fn read_some(source: &OwnedFd, room: &mut [u8]) -> Result<usize, Left> {
    match read(source, room) {
        Err(Errno::EAGAIN) => Err(Left::Empty),
        // A terminal ends with `EIO`, once all that was written to it has been read.
        Ok(0) | Err(_) => Err(Left::Ended),
        Ok(count) => Ok(count),
    }
}

/// Memory that is used again once its bytes have been delivered, since fresh pages cost more than
/// the read that fills them.
struct Buffer {
    memory: Vec<u8>,
}

impl Buffer {
    fn take(size: usize) -> Self {
        let mut memory = lock(&SPARE_BUFFERS).pop().unwrap_or_default();
        memory.resize(memory.len().max(size), 0);
        Self { memory }
    }

    fn into_bytes(self, count: usize) -> Bytes {
        if count < FULL_PIPE {
            Bytes::copy_from_slice(&self.memory[..count])
        } else {
            Bytes::from_owner(self).slice(..count)
        }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.memory
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let mut spare = lock(&SPARE_BUFFERS);
        if spare.len() < MOST_SPARE_BUFFERS {
            spare.push(std::mem::take(&mut self.memory));
        }
    }
}
