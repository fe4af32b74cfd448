//! Writes a job's input to the ranks that take it, as fast as the slowest of them reads.

use std::collections::HashSet;
use std::os::fd::OwnedFd;

use bytes::Bytes;
use futures_util::future::join_all;
use state_machine::{Feed, JobId, LocalEvent, Rank};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::spawn_local;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::News;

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
    pub fn start(job: JobId, takers: HashSet<Rank>, news: News) -> Option<Self> {
        if takers.is_empty() {
            return None;
        }
        let (pieces, feed) = unbounded_channel();
        let (joining, readers) = unbounded_channel();
        spawn_local(distribute(job, readers, feed, news));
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
    mut joining: UnboundedReceiver<Reader>,
    mut feed: UnboundedReceiver<Bytes>,
    news: News,
) {
    let mut readers = Vec::new();
    while let Some(reader) = joining.recv().await {
        readers.push(reader);
    }
    while let Some(bytes) = feed.recv().await.filter(|bytes| !bytes.is_empty()) {
        let writes = readers.into_iter().map(|reader| reader.take(&bytes));
        readers = join_all(writes).await.into_iter().flatten().collect();
        news.send(LocalEvent::Fed(job, Feed::Stdin, bytes.len()));
    }
}

impl Reader {
    /// `None` once the reader has gone.
    async fn take(mut self, bytes: &[u8]) -> Option<Self> {
        let write = self.pipe.write_all(bytes);
        self.exited.run_until_cancelled(write).await?.ok()?;
        Some(self)
    }
}
