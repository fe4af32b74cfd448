//! A client's side of its conversation with the head.

use std::io;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use state_machine::{Notice, Request};

use super::clients::Ticket;
use super::rendezvous;
use super::socket::{SocketReader, SocketWriter};
use crate::Error;

/// Dropping it tells the head that the client has gone.
pub struct Connection(Transport);

enum Transport {
    InProcess {
        ticket: Arc<Ticket>,
        notices: mpsc::Receiver<Notice>,
    },
    Socket {
        requests: Arc<SocketWriter>,
        notices: SocketReader,
    },
}

/// Sends requests from any thread, and never waits for the head.
#[derive(Clone)]
pub struct Sender(Route);

#[derive(Clone)]
enum Route {
    InProcess(Weak<Ticket>),
    Socket(Arc<SocketWriter>),
}

/// Takes the head's notices, and then hears of the connection's end.
pub trait Deliver: Fn(Result<Notice, Disconnected>) + Send + 'static {}
impl<F: Fn(Result<Notice, Disconnected>) + Send + 'static> Deliver for F {}

/// Keeps a client whose notices are forwarded in the head's books.
#[must_use]
pub struct Forwarding {
    _ticket: Option<Arc<Ticket>>,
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
        let stream = rendezvous::connect(socket).map_err(|why| Error(why.to_string()))?;
        let stream = Arc::new(stream);
        let requests = Arc::new(SocketWriter::new(Arc::clone(&stream)));
        let notices = SocketReader::new(stream);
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

    /// Calls `deliver` with each notice up to the last, from another thread. It must not block.
    pub fn forward(mut self, deliver: impl Deliver) -> io::Result<Forwarding> {
        if let Transport::InProcess { ticket, notices } = self.0 {
            ticket.deliver_directly(notices, deliver);
            return Ok(Forwarding {
                _ticket: Some(ticket),
            });
        }
        thread::Builder::new().spawn(move || {
            while let Some(heard) = self.recv(None).transpose() {
                let is_last = matches!(heard, Err(_) | Ok(Notice::Finished(_)));
                deliver(heard);
                if is_last {
                    break;
                }
            }
        })?;
        Ok(Forwarding { _ticket: None })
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
            Route::Socket(requests) => requests.send(&request),
        }
    }
}
