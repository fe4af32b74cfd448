//! The sockets of the PMIx and PMI-1 clients.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::net::sockopt::set_tcp_quickack;
use rustix::net::{RecvFlags, recv};
use state_machine::{ConnectionId, LocalEvent, ProcId, Protocol};
use tokio::task::{AbortHandle, spawn_local, yield_now};
use tokio::time::timeout;

use crate::events::LocalEvents;
use crate::hardware::Original;
use crate::os::socket::Socket;
use crate::os::unauthenticated::{self, GREETING_DEADLINE, MOST_LOCAL};

/// A client with this much left to read is not heard until it has caught up.
const PAUSING_BACKLOG: usize = 4 << 20;
/// One that is this far behind when yet more is sent to it is dropped.
const FATAL_BACKLOG: usize = 256 << 20;
/// How long a client that is being closed has to read what it was sent.
const LAST_WORD_LIMIT: Duration = Duration::from_secs(5);
const READ_SIZE: usize = 64 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transport {
    Tcp,
    Unix,
    Inherited,
}

pub(crate) struct Connections {
    news: LocalEvents,
    open: RefCell<HashMap<ConnectionId, Connection>>,
    /// Those that dialled, and whose handshake the server has not answered.
    strangers: RefCell<BTreeSet<ConnectionId>>,
    most_strangers: usize,
    dialled: Cell<usize>,
    last_id: Cell<u64>,
    buffer: RefCell<Vec<u8>>,
    /// With the directory for its copies, until the first client speaks.
    pub uncopied_topology: Cell<Option<(Original, PathBuf)>>,
}

struct Connection {
    socket: Rc<Socket>,
    transport: Transport,
    reader: AbortHandle,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Heard {
    /// More may be waiting.
    Part,
    All,
    Nothing,
    End,
}

impl Connections {
    pub fn new(news: LocalEvents) -> Rc<Self> {
        Rc::new(Self {
            news,
            open: RefCell::default(),
            strangers: RefCell::default(),
            most_strangers: unauthenticated::room(MOST_LOCAL),
            dialled: Cell::new(0),
            last_id: Cell::new(0),
            buffer: RefCell::default(),
            uncopied_topology: Cell::new(None),
        })
    }

    /// How many of the open connections came through a listener.
    pub fn dialled(&self) -> usize {
        self.dialled.get()
    }

    pub fn add_pmi1(self: &Rc<Self>, proc: ProcId, socket: OwnedFd) -> Option<ConnectionId> {
        self.add(socket, Transport::Inherited, Protocol::Pmi1(proc))
    }

    /// A connection that this end made, and so no stranger's.
    pub fn add_called(self: &Rc<Self>, socket: OwnedFd, protocol: Protocol) {
        if self.add(socket, Transport::Tcp, protocol).is_some() {
            self.dialled.update(|count| count + 1);
        }
    }

    pub async fn add_dialled(self: &Rc<Self>, socket: OwnedFd, transport: Transport) {
        let Some(id) = self.add(socket, transport, Protocol::Pmix) else {
            return;
        };
        self.dialled.update(|count| count + 1);
        self.strangers.borrow_mut().insert(id);
        self.catch_up(id);
        let crowded = self.strangers.borrow().len() > self.most_strangers;
        let oldest = self.strangers.borrow().first().copied();
        if let Some(oldest) = oldest.filter(|_| crowded) {
            self.drop_if_stranger(oldest).await;
        }
    }

    fn add(
        self: &Rc<Self>,
        socket: OwnedFd,
        transport: Transport,
        protocol: Protocol,
    ) -> Option<ConnectionId> {
        let socket = Socket::new(socket).ok()?;
        self.last_id.update(|last| last + 1);
        let id = ConnectionId(self.last_id.get());
        let reading = Rc::clone(self).attend(id, Rc::clone(&socket), transport);
        let connection = Connection {
            socket,
            transport,
            reader: spawn_local(reading).abort_handle(),
        };
        self.open.borrow_mut().insert(id, connection);
        self.news.send(LocalEvent::Accepted(id, protocol));
        Some(id)
    }

    pub fn send(&self, id: ConnectionId, bytes: Bytes) {
        self.strangers.borrow_mut().remove(&id);
        match self.find(id) {
            Some((socket, _)) if socket.backlog() > FATAL_BACKLOG => self.lose(id),
            Some((socket, _)) => socket.send(bytes),
            None => {}
        }
    }

    pub fn flush(&self, id: ConnectionId) {
        if let Some((socket, _)) = self.find(id) {
            let news = self.news.clone();
            spawn_local(async move {
                socket.backlog_at_most(0).await;
                news.send(LocalEvent::Flushed(id));
            });
        }
    }

    /// No news of the connection follows.
    pub fn close(&self, id: ConnectionId) {
        if let Some(socket) = self.remove(id).filter(|socket| socket.backlog() > 0) {
            spawn_local(async move {
                let _ = timeout(LAST_WORD_LIMIT, socket.backlog_at_most(0)).await;
                socket.hang_up();
            });
        }
    }

    /// Passes on what has arrived, without waiting for the runtime to notice it.
    pub fn catch_up(&self, id: ConnectionId) {
        if let Some((socket, transport)) = self.find(id) {
            self.hear(id, &socket);
            acknowledge(&socket, transport);
        }
    }

    async fn attend(self: Rc<Self>, id: ConnectionId, socket: Rc<Socket>, transport: Transport) {
        let listening = || self.listen_to(id, &socket, transport);
        if transport != Transport::Inherited {
            let _ = timeout(GREETING_DEADLINE, listening()).await;
            self.drop_if_stranger(id).await;
        }
        listening().await;
    }

    async fn listen_to(&self, id: ConnectionId, socket: &Socket, transport: Transport) {
        while let Ok(mut readiness) = socket.descriptor.readable().await {
            let messages_before = socket.messages_sent();
            let heard = self.hear(id, socket);
            match heard {
                Heard::Part => {}
                Heard::All | Heard::Nothing => readiness.clear_ready(),
                Heard::End => break,
            }
            if heard == Heard::Nothing {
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

    fn hear(&self, id: ConnectionId, socket: &Socket) -> Heard {
        let mut buffer = self.buffer.borrow_mut();
        buffer.clear();
        buffer.reserve_exact(READ_SIZE);
        match recv(
            &socket.descriptor,
            spare_capacity(&mut buffer),
            RecvFlags::DONTWAIT,
        ) {
            Err(Errno::AGAIN) => Heard::Nothing,
            Ok((0, _)) | Err(_) => {
                self.lose(id);
                Heard::End
            }
            Ok((count, _)) => {
                if let Some((topology, directory)) = self.uncopied_topology.take() {
                    let copies = Box::new(topology.copy_into(&directory));
                    self.news.send(LocalEvent::TopologyCopied(copies));
                }
                let bytes = Bytes::copy_from_slice(&buffer);
                self.news.send(LocalEvent::Received(id, bytes));
                if count < READ_SIZE {
                    Heard::All
                } else {
                    Heard::Part
                }
            }
        }
    }

    /// The server first gets its turn to answer what has arrived.
    async fn drop_if_stranger(&self, id: ConnectionId) {
        self.catch_up(id);
        yield_now().await;
        if self.strangers.borrow().contains(&id) {
            self.lose(id);
        }
    }

    fn find(&self, id: ConnectionId) -> Option<(Rc<Socket>, Transport)> {
        let open = self.open.borrow();
        open.get(&id)
            .map(|it| (Rc::clone(&it.socket), it.transport))
    }

    fn lose(&self, id: ConnectionId) {
        if let Some(socket) = self.remove(id) {
            // The task that writes a backlog would keep the socket open.
            if socket.backlog() > 0 {
                socket.hang_up();
            }
            self.news.send(LocalEvent::Closed(id));
        }
    }

    fn remove(&self, id: ConnectionId) -> Option<Rc<Socket>> {
        let connection = self.open.borrow_mut().remove(&id)?;
        connection.reader.abort();
        self.strangers.borrow_mut().remove(&id);
        if connection.transport != Transport::Inherited {
            self.dialled.update(|count| count - 1);
        }
        Some(connection.socket)
    }
}

/// libpmix leaves Nagle's algorithm on, so after a message that gets no answer its next one would
/// wait 40 ms for a delayed ACK. An answer carries the ACK, and saves that packet.
fn acknowledge(socket: &Socket, transport: Transport) {
    if transport == Transport::Tcp {
        let _ = set_tcp_quickack(&socket.descriptor, true);
    }
}
