//! A stream socket that takes what is sent at once, and writes it out as the peer reads.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::future::OptionFuture;
use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, Shutdown, recv, sendmsg, shutdown};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;
use tokio::task::spawn_local;
use tokio::time::sleep;

use crate::os::readiness::watch;

/// Of one system call.
const MOST_PARTS: usize = 16;
/// The pause between writes while no descriptor is free for the watch.
const WITHOUT_DESCRIPTOR: Duration = Duration::from_millis(5);

pub(crate) struct Socket {
    /// Watched only for reading, or the daemon would wake whenever the peer reads.
    pub descriptor: AsyncFd<OwnedFd>,
    /// While it is not empty, a task is writing it out.
    backlog: RefCell<VecDeque<Bytes>>,
    backlog_bytes: Cell<usize>,
    messages_sent: Cell<u64>,
    progress: Notify,
}

impl Socket {
    pub fn new(descriptor: OwnedFd) -> io::Result<Rc<Self>> {
        Ok(Rc::new(Self {
            descriptor: watch(descriptor, Interest::READABLE)?,
            backlog: RefCell::default(),
            backlog_bytes: Cell::new(0),
            messages_sent: Cell::new(0),
            progress: Notify::new(),
        }))
    }

    /// What a peer that has gone would have got is dropped. The reader notices that it has gone.
    pub fn send(self: &Rc<Self>, bytes: Bytes) {
        if self.push(bytes) && !self.write_backlog() {
            spawn_local(Rc::clone(self).flush());
        }
    }

    /// As `send`, but with all else that the caller sends before it yields, so the peer wakes once.
    pub fn send_soon(self: &Rc<Self>, bytes: Bytes) {
        if self.push(bytes) {
            spawn_local(Rc::clone(self).flush());
        }
    }

    /// Returns whether the backlog was empty.
    fn push(&self, bytes: Bytes) -> bool {
        self.messages_sent.update(|count| count + 1);
        self.backlog_bytes.update(|total| total + bytes.len());
        self.backlog.borrow_mut().push_back(bytes);
        self.backlog.borrow().len() == 1
    }

    /// It never blocks.
    pub fn receive(&self, buffer: &mut [u8]) -> nix::Result<usize> {
        recv(self.descriptor.as_raw_fd(), buffer, MsgFlags::MSG_DONTWAIT)
    }

    pub fn messages_sent(&self) -> u64 {
        self.messages_sent.get()
    }

    pub fn backlog(&self) -> usize {
        self.backlog_bytes.get()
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

    pub async fn hang_up_when_written(self: Rc<Self>) {
        self.backlog_at_most(0).await;
        self.hang_up();
    }

    async fn flush(self: Rc<Self>) {
        let mut copy = None;
        while !self.write_backlog() {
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

    /// True if nothing is left.
    fn write_backlog(&self) -> bool {
        let mut backlog = self.backlog.borrow_mut();
        while !backlog.is_empty() {
            let parts = Vec::from_iter(backlog.iter().take(MOST_PARTS).map(|it| IoSlice::new(it)));
            let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
            let mut gone =
                match sendmsg::<()>(self.descriptor.as_raw_fd(), &parts, &[], flags, None) {
                    Ok(written) => written,
                    Err(Errno::EAGAIN) => return false,
                    Err(_) => self.backlog(),
                };
            self.backlog_bytes.update(|total| total - gone);
            while let Some(bytes) = backlog.pop_front_if(|it| it.len() <= gone) {
                gone -= bytes.len();
            }
            backlog.iter_mut().take(1).for_each(|it| it.advance(gone));
        }
        true
    }
}
