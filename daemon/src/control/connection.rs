//! A client's side of its conversation with the head.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use state_machine::{Notice, Request};

use super::clients::Ticket;
use super::rendezvous;
use super::wire::{self, Messages};
use crate::Error;

/// Dropping it tells the head that the client has gone.
pub struct Connection(Transport);

enum Transport {
    InProcess {
        ticket: Arc<Ticket>,
        notices: mpsc::Receiver<Notice>,
    },
    Socket {
        requests: mpsc::Sender<Request>,
        notices: SocketReader,
    },
}

/// Sends requests from any thread, and never waits for the head.
#[derive(Clone)]
pub struct Sender(Route);

#[derive(Clone)]
enum Route {
    InProcess(Weak<Ticket>),
    Socket(mpsc::Sender<Request>),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the connection to the head has closed")]
pub struct Disconnected;

impl Connection {
    pub(super) fn in_process(ticket: Ticket, notices: mpsc::Receiver<Notice>) -> Self {
        let ticket = Arc::new(ticket);
        Self(Transport::InProcess { ticket, notices })
    }

    /// Connects to another process's head.
    pub fn open(socket: &Path) -> Result<Self, Error> {
        let failed = |why| {
            Error(format!(
                "cannot reach the head at {}: {why}",
                socket.display()
            ))
        };
        let stream = Arc::new(rendezvous::connect(socket).map_err(failed)?);
        // At once, since the head gives a stranger little time.
        (&*stream).write_all(&wire::greeting()).map_err(failed)?;
        let (requests, queue) = mpsc::channel();
        let writer = Arc::clone(&stream);
        thread::Builder::new()
            .name("requests".into())
            .spawn(move || write_requests(&writer, queue))
            .map_err(failed)?;
        let notices = SocketReader {
            stream,
            messages: Messages::new(),
            chunk: vec![0; 128 << 10],
        };
        Ok(Self(Transport::Socket { requests, notices }))
    }

    pub fn sender(&self) -> Sender {
        Sender(match &self.0 {
            Transport::InProcess { ticket, .. } => Route::InProcess(Arc::downgrade(ticket)),
            Transport::Socket { requests, .. } => Route::Socket(requests.clone()),
        })
    }

    /// The next notice, or `None` if the timeout passes first.
    pub fn recv(&mut self, timeout: Option<Duration>) -> Result<Option<Notice>, Disconnected> {
        match &mut self.0 {
            Transport::InProcess { notices, .. } => {
                match notices.recv_timeout(timeout.unwrap_or(Duration::MAX)) {
                    Ok(notice) => Ok(Some(notice)),
                    Err(RecvTimeoutError::Timeout) => Ok(None),
                    Err(RecvTimeoutError::Disconnected) => Err(Disconnected),
                }
            }
            Transport::Socket { notices, .. } => notices.recv(timeout).map_err(|_| Disconnected),
        }
    }

    /// The next notice, if it is already here.
    pub fn try_recv(&mut self) -> Result<Option<Notice>, Disconnected> {
        self.recv(Some(Duration::ZERO))
    }
}

impl Sender {
    /// If the connection has closed, `Connection::recv` says so.
    pub fn send(&self, request: Request) {
        match &self.0 {
            Route::InProcess(ticket) => {
                if let Some(ticket) = ticket.upgrade() {
                    ticket.send(request);
                }
            }
            Route::Socket(requests) => drop(requests.send(request)),
        }
    }
}

/// It has a thread to itself, so that a stopped head blocks nobody.
fn write_requests(mut stream: &UnixStream, queue: mpsc::Receiver<Request>) -> io::Result<()> {
    let mut buffer = BytesMut::new();
    for request in queue {
        wire::encode(&request, &mut buffer)?;
        stream.write_all(&buffer)?;
        buffer.clear();
    }
    Ok(())
}

struct SocketReader {
    stream: Arc<UnixStream>,
    messages: Messages,
    chunk: Vec<u8>,
}

impl SocketReader {
    fn recv(&mut self, timeout: Option<Duration>) -> io::Result<Option<Notice>> {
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
            match (&*self.stream).read(&mut self.chunk)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                length => (self.messages.buffer).extend_from_slice(&self.chunk[..length]),
            }
        }
    }
}

impl Drop for SocketReader {
    fn drop(&mut self) {
        // The writer's thread still holds the socket open.
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}
