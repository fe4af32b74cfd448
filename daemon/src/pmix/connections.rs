//! The sockets of the PMIx and PMI-1 clients.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use nix::errno::Errno;
use rustix::net::sockopt::set_tcp_quickack;
use slab::Slab;
use state_machine::{ConnectionId, LocalEvent, ProcId, Protocol};
use tokio::task::{AbortHandle, spawn_local, yield_now};
use tokio::time::timeout;

use crate::events::LocalEvents;
use crate::os::socket::Socket;
use crate::os::unauthenticated::{self, GREETING_DEADLINE, MOST_LOCAL};

/// A client with this much left to read is not read from until it has caught up.
const PAUSING_BACKLOG: usize = 4 << 20;
/// One that is this far behind when yet more is sent to it is dropped.
const FATAL_BACKLOG: usize = 256 << 20;
/// How long a client that is being closed has to read what it was sent.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
/// An id is a serial number, which is never used again, above a key of the slab, which is.
const KEY_BITS: u32 = 24;
const READ_SIZE: usize = 64 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transport {
    Tcp,
    Unix,
    Inherited,
}

pub(crate) struct Connections {
    events: LocalEvents,
    open: RefCell<Slab<Connection>>,
    /// Those that a listener accepted, and whose handshake the server has not answered.
    unauthenticated: RefCell<BTreeSet<ConnectionId>>,
    most_unauthenticated: usize,
    pmix_clients: Cell<usize>,
    opened: Cell<u64>,
    buffer: RefCell<Vec<u8>>,
    /// Work that only jobs with a PMIx or PMI-1 client need.
    pub before_first_message: Cell<Option<Box<dyn FnOnce()>>>,
}

struct Connection {
    id: ConnectionId,
    socket: Arc<Socket>,
    transport: Transport,
    reader: AbortHandle,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Received {
    /// More may be waiting.
    Part,
    All,
    Nothing,
    End,
}

impl Connections {
    pub fn new(events: LocalEvents) -> Rc<Self> {
        Rc::new(Self {
            events,
            open: RefCell::default(),
            unauthenticated: RefCell::default(),
            most_unauthenticated: unauthenticated::room(MOST_LOCAL),
            pmix_clients: Cell::new(0),
            opened: Cell::new(0),
            buffer: vec![0; READ_SIZE].into(),
            before_first_message: Cell::new(None),
        })
    }

    /// How many of the open connections are not inherited PMI-1 sockets.
    pub fn pmix_clients(&self) -> usize {
        self.pmix_clients.get()
    }

    pub fn add_pmi1(self: &Rc<Self>, proc: ProcId, socket: OwnedFd) -> Option<ConnectionId> {
        self.add(socket, Transport::Inherited, Protocol::Pmi1(proc))
    }

    /// A connection that this end made, and so needs no handshake.
    pub fn add_outgoing(self: &Rc<Self>, socket: OwnedFd, protocol: Protocol) {
        if self.add(socket, Transport::Tcp, protocol).is_some() {
            self.pmix_clients.update(|count| count + 1);
        }
    }

    pub async fn add_accepted(self: &Rc<Self>, socket: OwnedFd, transport: Transport) {
        let Some(id) = self.add(socket, transport, Protocol::Pmix) else {
            return;
        };
        self.pmix_clients.update(|count| count + 1);
        self.unauthenticated.borrow_mut().insert(id);
        self.catch_up(id);
        let crowded = self.unauthenticated.borrow().len() > self.most_unauthenticated;
        let oldest = self.unauthenticated.borrow().first().copied();
        if let Some(oldest) = oldest.filter(|_| crowded) {
            self.drop_if_unauthenticated(oldest).await;
        }
    }

    fn add(
        self: &Rc<Self>,
        socket: OwnedFd,
        transport: Transport,
        protocol: Protocol,
    ) -> Option<ConnectionId> {
        let socket = Socket::new(socket).ok()?;
        self.opened.update(|count| count + 1);
        let key = self.open.borrow().vacant_key();
        let id = ConnectionId((self.opened.get() << KEY_BITS) | key as u64);
        let reading = Rc::clone(self).serve(id, Arc::clone(&socket), transport);
        let connection = Connection {
            id,
            socket,
            transport,
            reader: spawn_local(reading).abort_handle(),
        };
        self.open.borrow_mut().insert(connection);
        self.events.send(LocalEvent::Accepted(id, protocol));
        Some(id)
    }

    pub fn send(&self, id: ConnectionId, bytes: Bytes) {
        self.unauthenticated.borrow_mut().remove(&id);
        match self.find(id) {
            Some((socket, _)) if socket.backlog() > FATAL_BACKLOG => self.lose(id),
            Some((socket, _)) => socket.send(bytes),
            None => {}
        }
    }

    pub fn flush(&self, id: ConnectionId) {
        if let Some((socket, _)) = self.find(id) {
            let events = self.events.clone();
            spawn_local(async move {
                socket.backlog_at_most(0).await;
                events.send(LocalEvent::Flushed(id));
            });
        }
    }

    /// No event of the connection follows.
    pub fn close(&self, id: ConnectionId) {
        if let Some(socket) = self.remove(id).filter(|socket| socket.backlog() > 0) {
            spawn_local(async move {
                let _ = timeout(CLOSE_TIMEOUT, socket.backlog_at_most(0)).await;
                socket.hang_up();
            });
        }
    }

    /// Passes on what has arrived, without waiting for the runtime to notice it.
    pub fn catch_up(&self, id: ConnectionId) {
        if let Some((socket, transport)) = self.find(id) {
            self.receive(id, &socket);
            acknowledge(&socket, transport);
        }
    }

    async fn serve(self: Rc<Self>, id: ConnectionId, socket: Arc<Socket>, transport: Transport) {
        let receiving = || self.receive_all(id, &socket, transport);
        if transport != Transport::Inherited {
            let _ = timeout(GREETING_DEADLINE, receiving()).await;
            self.drop_if_unauthenticated(id).await;
        }
        receiving().await;
    }

    async fn receive_all(&self, id: ConnectionId, socket: &Socket, transport: Transport) {
        while let Ok(mut readiness) = socket.descriptor.readable().await {
            let messages_before = socket.messages_sent();
            let received = self.receive(id, socket);
            match received {
                Received::Part => {}
                Received::All | Received::Nothing => readiness.clear_ready(),
                Received::End => break,
            }
            if received == Received::Nothing {
                continue;
            }
            // The state machine takes each piece before the next is read, so none pile up.
            yield_now().await;
            if socket.messages_sent() == messages_before {
                acknowledge(socket, transport);
            }
            socket.backlog_at_most(PAUSING_BACKLOG).await;
        }
    }

    fn receive(&self, id: ConnectionId, socket: &Socket) -> Received {
        let mut buffer = self.buffer.borrow_mut();
        match socket.receive(&mut buffer) {
            Err(Errno::EAGAIN) => Received::Nothing,
            Ok(0) | Err(_) => {
                self.lose(id);
                Received::End
            }
            Ok(count) => {
                if let Some(prepare) = self.before_first_message.take() {
                    prepare();
                }
                let bytes = Bytes::copy_from_slice(&buffer[..count]);
                self.events.send(LocalEvent::Received(id, bytes));
                if count < READ_SIZE {
                    Received::All
                } else {
                    Received::Part
                }
            }
        }
    }

    /// The server first gets its turn to answer what has arrived.
    async fn drop_if_unauthenticated(&self, id: ConnectionId) {
        self.catch_up(id);
        yield_now().await;
        if self.unauthenticated.borrow().contains(&id) {
            self.lose(id);
        }
    }

    fn find(&self, id: ConnectionId) -> Option<(Arc<Socket>, Transport)> {
        let open = self.open.borrow();
        let connection = open.get(key_of(id)).filter(|it| it.id == id)?;
        Some((Arc::clone(&connection.socket), connection.transport))
    }

    fn lose(&self, id: ConnectionId) {
        if let Some(socket) = self.remove(id) {
            // The task that writes a backlog would keep the socket open.
            if socket.backlog() > 0 {
                socket.hang_up();
            }
            self.events.send(LocalEvent::Closed(id));
        }
    }

    fn remove(&self, id: ConnectionId) -> Option<Arc<Socket>> {
        self.find(id)?;
        let connection = self.open.borrow_mut().remove(key_of(id));
        connection.reader.abort();
        self.unauthenticated.borrow_mut().remove(&id);
        if connection.transport != Transport::Inherited {
            self.pmix_clients.update(|count| count - 1);
        }
        Some(connection.socket)
    }
}

fn key_of(id: ConnectionId) -> usize {
    (id.0 % (1 << KEY_BITS)) as usize
}

/// libpmix leaves Nagle's algorithm on, so after a message that gets no answer its next one would
/// wait 40 ms for a delayed ACK. An answer carries the ACK, and saves that packet.
fn acknowledge(socket: &Socket, transport: Transport) {
    if transport == Transport::Tcp {
        let _ = set_tcp_quickack(&socket.descriptor, true);
    }
}
