//! Writes a job's input to the ranks that take it, as fast as the slowest of them reads.
//!
//! The client leaves the first piece in its own stdin until it learns that a rank has read it.

use std::collections::HashSet;
use std::io::ErrorKind::WouldBlock;
use std::os::fd::OwnedFd;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use nix::fcntl::{FcntlArg, fcntl};
use state_machine::{FIRST_PIECE, InputKind, JobId, LocalEvent, Rank};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::unix::pipe;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::spawn_local;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::events::LocalEvents;

const USUAL_PIPE: usize = 64 << 10;

pub(super) struct Stdin {
    /// The state machine sends no more than its window.
    pieces: UnboundedSender<Bytes>,
    /// Nothing is written until all of these have started or failed to, so that none misses a byte.
    awaited: HashSet<Rank>,
    joining: Option<UnboundedSender<Reader>>,
}

struct Reader {
    pipe: pipe::Sender,
    exited: CancellationToken,
}

impl Stdin {
    /// `None` if no rank takes it.
    pub fn start(
        job: JobId,
        takers: HashSet<Rank>,
        is_terminal: bool,
        events: LocalEvents,
    ) -> Option<Self> {
        if takers.is_empty() {
            return None;
        }
        let (pieces, feed) = unbounded_channel();
        let (joining, readers) = unbounded_channel();
        spawn_local(distribute(job, is_terminal, readers, feed, events));
        Some(Self {
            pieces,
            awaited: takers,
            joining: Some(joining),
        })
    }

    /// The pipe is fed until the result is dropped.
    pub fn add(&self, pipe: OwnedFd) -> Option<DropGuard> {
        let exited = CancellationToken::new();
        let reader = Reader {
            pipe: pipe::Sender::from_owned_fd_unchecked(pipe).ok()?,
            exited: exited.clone(),
        };
        self.joining.as_ref()?.send(reader).ok()?;
        Some(exited.drop_guard())
    }

    pub fn stop_awaiting(&mut self, rank: Rank) {
        self.awaited.remove(&rank);
        if self.awaited.is_empty() {
            self.joining = None;
        }
    }

    /// False if the feed has ended.
    pub fn feed(&self, bytes: Bytes) -> bool {
        self.pieces.send(bytes).is_ok()
    }
}

async fn distribute(
    job: JobId,
    is_terminal: bool,
    mut joining: UnboundedReceiver<Reader>,
    mut feed: UnboundedReceiver<Bytes>,
    events: LocalEvents,
) {
    let mut readers = Vec::new();
    while let Some(reader) = joining.recv().await {
        readers.push(reader);
    }
    let mut next = feed.recv().await;
    // A terminal does not tell its writer what is unread.
    let is_first_piece = |bytes: &mut Bytes| (1..=FIRST_PIECE).contains(&bytes.len());
    if !is_terminal && let Some(first) = next.take_if(is_first_piece) {
        readers.iter().for_each(|reader| reader.resize(FIRST_PIECE));
        readers = write(job, readers, &first, &events).await;
        let unread = readers.iter().map(Reader::unread_in_the_end);
        let mut unread: FuturesUnordered<_> = unread.collect();
        let mut least = first.len();
        next = loop {
            tokio::select! {
                biased;
                Some(unread) = unread.next() => if unread < least {
                    least = unread;
                    events.send(LocalEvent::StdinRead(job, first.len() - unread));
                },
                next = feed.recv() => break next,
            }
        };
        readers.iter().for_each(|reader| reader.resize(USUAL_PIPE));
    }
    while let Some(bytes) = next.filter(|bytes| !bytes.is_empty()) {
        readers = write(job, readers, &bytes, &events).await;
        next = feed.recv().await;
    }
}

/// Returns the readers that remain.
async fn write(
    job: JobId,
    readers: Vec<Reader>,
    bytes: &[u8],
    events: &LocalEvents,
) -> Vec<Reader> {
    let remaining = join_all(readers.into_iter().map(|reader| reader.take(bytes))).await;
    events.send(LocalEvent::InputWritten(job, InputKind::Stdin, bytes.len()));
    remaining.into_iter().flatten().collect()
}

impl Reader {
    fn resize(&self, bytes: usize) {
        let _ = fcntl(&self.pipe, FcntlArg::F_SETPIPE_SZ(bytes as i32));
    }

    /// What is left in a pipe of one page, once that is nothing or its reader has gone.
    async fn unread_in_the_end(&self) -> usize {
        let unread = || rustix::io::ioctl_fionread(&self.pipe).unwrap_or(0) as usize;
        let emptied = async {
            while let Ok(ready) = self.pipe.ready(Interest::WRITABLE).await
                && !ready.is_write_closed()
            {
                let is_empty = || (unread() == 0).then_some(()).ok_or(WouldBlock.into());
                if self.pipe.try_io(is_empty).is_ok() {
                    break;
                }
            }
        };
        self.exited.run_until_cancelled(emptied).await;
        unread()
    }

    /// `None` once the reader has gone.
    async fn take(mut self, bytes: &[u8]) -> Option<Self> {
        let write = self.pipe.write_all(bytes);
        self.exited.run_until_cancelled(write).await?.ok()?;
        Some(self)
    }
}
