//! The transport over a stream socket of any kind.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::socket::{MsgFlags, Shutdown, send, shutdown};

use crate::frame::{self, MESSAGE_LIMIT, Messages};
use crate::{Connection, Disconnected, Notice, Notices, Request, Requests, handshake};

const READ_SIZE: usize = 32 << 10;

impl Connection {
    /// Greets the head at the other end of a connected, blocking socket.
    pub fn over(socket: OwnedFd) -> io::Result<Self> {
        let socket = Arc::new(File::from(socket));
        let writer = Writer {
            socket: socket.clone(),
            queue: Mutex::default(),
        };
        writer.write(handshake::greeting())?;
        Ok(Self::new(
            writer,
            Reader {
                socket,
                messages: Messages::up_to(MESSAGE_LIMIT),
                chunk: vec![0; READ_SIZE],
            },
        ))
    }
}

/// It never blocks, not even on a stopped head: once the socket has been full, a thread writes.
struct Writer {
    socket: Arc<File>,
    queue: Mutex<Option<mpsc::Sender<Bytes>>>,
}

impl Requests for Writer {
    fn send(&self, request: Request) {
        self.send_all(vec![request]);
    }

    fn send_all(&self, requests: Vec<Request>) {
        // The head then sees the client leave, and closes its side.
        if frame::encode_all(&requests)
            .and_then(|it| self.write(it))
            .is_err()
        {
            let _ = shutdown(self.socket.as_raw_fd(), Shutdown::Write);
        }
    }

    fn close(&self) {
        let _ = shutdown(self.socket.as_raw_fd(), Shutdown::Both);
    }
}

impl Writer {
    fn write(&self, mut bytes: Bytes) -> io::Result<()> {
        let mut queue = self.queue.lock().map_err(|_| io::ErrorKind::BrokenPipe)?;
        if queue.is_none() {
            match send(
                self.socket.as_raw_fd(),
                &bytes,
                MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL,
            ) {
                Err(Errno::EAGAIN) => {}
                sent => bytes.advance(sent?),
            }
            if bytes.is_empty() {
                return Ok(());
            }
            let ((sender, queued), mut socket) = (mpsc::channel::<Bytes>(), self.socket.clone());
            thread::Builder::new()
                .spawn(move || queued.iter().try_for_each(|it| socket.write_all(&it)))?;
            *queue = Some(sender);
        }
        let queued = queue.as_ref().and_then(|queue| queue.send(bytes).ok());
        queued.ok_or(io::ErrorKind::BrokenPipe.into())
    }
}

struct Reader {
    socket: Arc<File>,
    messages: Messages,
    chunk: Vec<u8>,
}

impl Notices for Reader {
    fn recv(&mut self, timeout: Option<Duration>) -> Result<Option<Notice>, Disconnected> {
        let (began, chunk) = (Instant::now(), &mut self.chunk);
        loop {
            if let Some(notice) = self.messages.decode().map_err(|_| Disconnected)? {
                return Ok(Some(notice));
            }
            let left = timeout.map(|timeout| timeout.saturating_sub(began.elapsed()).into());
            match ppoll(
                &mut [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)],
                left,
                None,
            ) {
                Ok(0) => return Ok(None),
                Err(Errno::EINTR) => continue,
                _ => {}
            }
            match self.socket.read(chunk) {
                Ok(length @ 1..) => self.messages.buffer.extend_from_slice(&chunk[..length]),
                _ => return Err(Disconnected),
            }
        }
    }
}
