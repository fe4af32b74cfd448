//! A client's two ends of the head's socket.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use rustix::buffer::spare_capacity;
use rustix::net::{SendFlags, send};
use state_machine::{Notice, Request};

use super::wire::{self, Messages};
use crate::lock;

const CHUNK: usize = 64 << 10;

/// It never blocks, not even on a stopped head: once the socket has been full, a thread writes.
pub(super) struct SocketWriter {
    stream: Arc<UnixStream>,
    queue: Mutex<Option<mpsc::Sender<BytesMut>>>,
}

impl SocketWriter {
    pub fn new(stream: Arc<UnixStream>) -> Self {
        let queue = Mutex::default();
        Self { stream, queue }
    }

    /// If the request cannot be sent, the head sees the client leave, and closes its side.
    pub fn send(&self, request: &Request) {
        if self.try_send(request).is_err() {
            let _ = self.stream.shutdown(Shutdown::Write);
        }
    }

    fn try_send(&self, request: &Request) -> io::Result<()> {
        let mut bytes = BytesMut::new();
        wire::encode(request, &mut bytes)?;
        let mut queue = lock(&self.queue);
        if queue.is_none() {
            let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
            match send(&self.stream, &bytes, flags) {
                Err(rustix::io::Errno::AGAIN) => {}
                sent => bytes.advance(sent?),
            }
            if bytes.is_empty() {
                return Ok(());
            }
            *queue = Some(self.start_thread()?);
        }
        let queued = queue.as_ref().and_then(|queue| queue.send(bytes).ok());
        queued.ok_or(io::ErrorKind::BrokenPipe.into())
    }

    fn start_thread(&self) -> io::Result<mpsc::Sender<BytesMut>> {
        let (queue, queued) = mpsc::channel::<BytesMut>();
        let stream = Arc::clone(&self.stream);
        let write = move || queued.iter().try_for_each(|it| (&*stream).write_all(&it));
        let builder = thread::Builder::new().name("requests".into());
        builder.spawn(write).map(|_| queue)
    }
}

pub(super) struct SocketReader {
    stream: Arc<UnixStream>,
    messages: Messages,
    chunk: Vec<u8>,
}

impl SocketReader {
    pub fn new(stream: Arc<UnixStream>) -> Self {
        Self {
            stream,
            messages: Messages::new(),
            chunk: Vec::with_capacity(CHUNK),
        }
    }

    pub fn recv(&mut self, timeout: Option<Duration>) -> io::Result<Option<Notice>> {
        let began = Instant::now();
        loop {
            if let Some(notice) = self.messages.next()? {
                return Ok(Some(notice));
            }
            let left = timeout.map(|timeout| timeout.saturating_sub(began.elapsed()).into());
            let mut readable = [PollFd::new(self.stream.as_fd(), PollFlags::POLLIN)];
            match ppoll(&mut readable, left, None) {
                Ok(0) => return Ok(None),
                Err(Errno::EINTR) => continue,
                ready => ready?,
            };
            self.chunk.clear();
            if rustix::io::read(&self.stream, spare_capacity(&mut self.chunk))? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.messages.buffer.extend_from_slice(&self.chunk);
        }
    }
}

impl Drop for SocketReader {
    fn drop(&mut self) {
        // Senders still hold the socket open.
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}
