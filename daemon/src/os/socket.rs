//! A stream socket that takes what is sent at once, and writes it out as the peer reads.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::future::OptionFuture;
use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, Shutdown, recv, sendmsg, shutdown};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::spawn_local;
use tokio::time::sleep;

use crate::lock;
use crate::os::readiness::watch;

/// Of one system call.
const MOST_PARTS: usize = 16;
/// The pause between writes while no descriptor is free for the watch.
const WITHOUT_DESCRIPTOR: Duration = Duration::from_millis(5);

pub(crate) struct Socket {
    /// Watched only for reading, or the daemon would wake whenever the peer reads.
    pub descriptor: AsyncFd<OwnedFd>,
    /// While it is not empty, a task is writing it out.
    backlog: Mutex<Backlog>,
    progress: Notify,
    runtime: Handle,
}

#[derive(Default)]
struct Backlog {
    messages: VecDeque<Bytes>,
    bytes: usize,
    messages_ever: u64,
}

impl Socket {
    pub fn new(descriptor: OwnedFd) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            descriptor: watch(descriptor, Interest::READABLE)?,
            backlog: Mutex::default(),
            progress: Notify::new(),
            runtime: Handle::current(),
        }))
    }

    /// Any thread may call it. What a peer that has gone would have got is dropped, and the reader
    /// notices that it has gone.
    pub fn send(self: &Arc<Self>, bytes: Bytes) {
        let mut backlog = lock(&self.backlog);
        if backlog.push(bytes) && !backlog.write_to(&self.descriptor) {
            self.runtime.spawn(Arc::clone(self).flush());
        }
    }

    /// As `send`, but with all else that the caller sends before it yields, so the peer wakes once.
    pub fn send_soon(self: &Arc<Self>, bytes: Bytes) {
        if lock(&self.backlog).push(bytes) {
            spawn_local(Arc::clone(self).flush());
        }
    }

    /// It never blocks.
    pub fn receive(&self, buffer: &mut [u8]) -> nix::Result<usize> {
        recv(self.descriptor.as_raw_fd(), buffer, MsgFlags::MSG_DONTWAIT)
    }

    pub fn messages_sent(&self) -> u64 {
        lock(&self.backlog).messages_ever
    }

    pub fn backlog(&self) -> usize {
        lock(&self.backlog).bytes
    }

    pub async fn backlog_at_most(&self, bytes: usize) {
        while self.backlog() > bytes {
            self.progress.notified().await;
        }
    }

    /// The peer reads the end of the stream, and the backlog is dropped.
    pub fn hang_up(&self) {
        let _ = shutdown(self.descriptor.as_raw_fd(), Shutdown::Both);
    }

    pub async fn hang_up_when_written(self: Arc<Self>) {
        self.backlog_at_most(0).await;
        self.hang_up();
    }

    async fn flush(self: Arc<Self>) {
        let mut copy = None;
        while !lock(&self.backlog).write_to(&self.descriptor) {
            self.progress.notify_waiters();
            copy = copy.or_else(|| {
                watch(
                    self.descriptor.get_ref().try_clone().ok()?,
                    Interest::WRITABLE,
                )
                .ok()
            });
            match OptionFuture::from(copy.as_ref().map(AsyncFd::writable)).await {
                Some(Ok(mut readiness)) => readiness.clear_ready(),
                Some(Err(_)) => return,
                None => sleep(WITHOUT_DESCRIPTOR).await,
            }
        }
        self.progress.notify_waiters();
    }
}

impl Backlog {
    /// Returns whether it was empty.
    fn push(&mut self, bytes: Bytes) -> bool {
        self.messages_ever += 1;
        self.bytes += bytes.len();
        self.messages.push_back(bytes);
        self.messages.len() == 1
    }

    /// True if nothing is left.
    fn write_to(&mut self, socket: &impl AsRawFd) -> bool {
        while !self.messages.is_empty() {
            let parts = self.messages.iter().take(MOST_PARTS);
            let parts = Vec::from_iter(parts.map(|it| IoSlice::new(it)));
            let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
            let mut gone = match sendmsg::<()>(socket.as_raw_fd(), &parts, &[], flags, None) {
                Ok(written) => written,
                Err(Errno::EAGAIN) => return false,
                Err(_) => self.bytes,
            };
            self.bytes -= gone;
            while let Some(message) = self.messages.pop_front_if(|it| it.len() <= gone) {
                gone -= message.len();
            }
            self.messages
                .iter_mut()
                .take(1)
                .for_each(|it| it.advance(gone));
        }
        true
    }
}
