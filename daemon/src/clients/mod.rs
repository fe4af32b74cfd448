//! The head's clients: those in its process, and those on its Unix socket.
//!
//! Each client has a queue of its own, so one that stalls delays no other.

#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use client::frame::{self, MESSAGE_LIMIT, Messages};
use client::{Connection, Requests, handshake, rendezvous};
use futures_util::future::join_all;
use state_machine::{ClientId, Event, Notice, Request};
use tokio::io::{AsyncReadExt, Interest};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::os::socket::Socket;
use crate::os::unauthenticated::{GREETING_DEADLINE, MOST_LOCAL, Unauthenticated, room};
use crate::{Events, lock};

/// How long an exiting head waits for clients to take their last notices.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// Out of descriptors, `accept` fails at once, and nothing signals when one is free again.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const READ_SIZE: usize = 64 << 10;

pub(crate) struct Clients {
    connector: Connector,
    sockets: RefCell<BTreeMap<ClientId, (Arc<Socket>, Use)>>,
    listener: Cell<Option<AbortOnDropHandle<()>>>,
    buffer: RefCell<Vec<u8>>,
}

/// For how many clients a socket serves.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    Once,
    Repeated,
    /// Its last client has finished.
    Idle,
}

/// Makes connections within this process, from any thread.
#[derive(Clone)]
pub(crate) struct Connector {
    in_process: Arc<Mutex<InProcess>>,
    events: Events,
}

#[derive(Default)]
struct InProcess {
    last_id: u64,
    queues: BTreeMap<ClientId, mpsc::Sender<Notice>>,
    closed: bool,
}

/// Passes on one client's requests. Dropping it says that the client has gone.
struct RequestSender {
    client: ClientId,
    connector: Connector,
    is_closed: AtomicBool,
}

impl Clients {
    pub fn new(connector: Connector) -> Rc<Self> {
        Rc::new(Self {
            connector,
            sockets: RefCell::default(),
            listener: Cell::new(None),
            buffer: vec![0; READ_SIZE].into(),
        })
    }

    /// Opens the socket in the session directory, in place of an earlier one, and returns its path.
    pub fn listen(
        self: &Rc<Self>,
        directory: &Path,
        name: &str,
        persistent: bool,
    ) -> io::Result<PathBuf> {
        let (listener, path) = rendezvous::listen(directory, name, persistent)?;
        let accepting = spawn_local(Rc::clone(self).accept(UnixListener::from_std(listener)?));
        self.listener.set(Some(AbortOnDropHandle::new(accepting)));
        Ok(path)
    }

    pub fn notify(&self, client: ClientId, notice: Notice) {
        let is_last = matches!(notice, Notice::Finished(_));
        if let Some((socket, in_use)) = self.sockets.borrow_mut().get_mut(&client) {
            match frame::encode(&notice) {
                _ if *in_use == Use::Idle => {}
                Ok(frame) => socket.send_soon(frame),
                Err(_) => socket.hang_up(),
            }
            match in_use {
                Use::Once if is_last => {
                    drop(spawn_local(Arc::clone(socket).hang_up_when_written()))
                }
                Use::Repeated if is_last => *in_use = Use::Idle,
                _ => {}
            }
            return;
        }
        let queues = &mut lock(&self.connector.in_process).queues;
        if let Some(queue) = queues.get(&client) {
            // A client that has gone is reported by its `RequestSender`.
            let _ = queue.send(notice);
        }
        if is_last {
            queues.remove(&client);
        }
    }

    /// Writes out what was sent, and closes every connection.
    pub async fn shutdown(&self) {
        self.connector.close();
        if let Some(listener) = self.listener.take() {
            listener.abort();
            let _ = listener.await;
        }
        let closing = self.sockets.take().into_values();
        let closing = closing.map(|(socket, _)| socket.hang_up_when_written());
        let _ = timeout(CLOSE_TIMEOUT, join_all(closing)).await;
    }

    async fn accept(self: Rc<Self>, listener: UnixListener) {
        let mut unauthenticated = Unauthenticated::new(MOST_LOCAL);
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let clients = Rc::clone(&self);
            let greeting = spawn_local(async move {
                if let Ok(socket) = greet(stream).await {
                    spawn_local(clients.serve(socket));
                }
            });
            unauthenticated.add(greeting.abort_handle()).await;
        }
    }

    async fn serve(self: Rc<Self>, socket: Arc<Socket>) {
        let mut sender = self.add_client(&socket, Use::Once);
        let _ended = self.read_requests(&socket, &mut sender).await;
        self.sockets.borrow_mut().remove(&sender.client);
        socket.hang_up();
    }

    fn add_client(&self, socket: &Arc<Socket>, in_use: Use) -> RequestSender {
        let sender = self.connector.add_client();
        (self.sockets.borrow_mut()).insert(sender.client, (Arc::clone(socket), in_use));
        sender
    }

    /// Clients get a quarter of the descriptors, as strangers do. The rest is for ranks and links.
    fn has_room(&self) -> bool {
        self.sockets.borrow().len() <= room(usize::MAX)
    }

    async fn read_requests(
        &self,
        socket: &Arc<Socket>,
        sender: &mut RequestSender,
    ) -> io::Result<()> {
        let mut messages = Messages::up_to(MESSAGE_LIMIT);
        loop {
            let receive = |_: &OwnedFd| {
                let mut buffer = self.buffer.borrow_mut();
                let count = socket.receive(&mut buffer)?;
                messages.buffer.extend_from_slice(&buffer[..count]);
                Ok(count)
            };
            if socket
                .descriptor
                .async_io(Interest::READABLE, receive)
                .await?
                == 0
            {
                return Ok(());
            }
            while let Some(request) = messages.decode()? {
                match request {
                    Request::AskForRoom => {
                        self.notify(sender.client, Notice::Room(self.has_room()))
                    }
                    Request::Renew => {
                        self.sockets.borrow_mut().remove(&sender.client);
                        *sender = self.add_client(socket, Use::Repeated);
                    }
                    request => sender.send(request),
                }
            }
        }
    }
}

impl Connector {
    pub fn new(events: Events) -> Self {
        let in_process = Arc::default();
        Self { in_process, events }
    }

    pub fn connect(&self) -> Connection {
        let (sender, (queue, notices)) = (self.add_client(), mpsc::channel());
        let mut in_process = lock(&self.in_process);
        if !in_process.closed {
            in_process.queues.insert(sender.client, queue);
        }
        Connection::new(sender, notices)
    }

    /// Ends the connections within this process, and any that are made later.
    pub fn close(&self) {
        let mut in_process = lock(&self.in_process);
        in_process.closed = true;
        in_process.queues.clear();
    }

    fn add_client(&self) -> RequestSender {
        let mut in_process = lock(&self.in_process);
        in_process.last_id += 1;
        RequestSender {
            client: ClientId(in_process.last_id),
            connector: self.clone(),
            is_closed: false.into(),
        }
    }
}

impl Requests for RequestSender {
    fn send(&self, request: Request) {
        if !self.is_closed.load(Ordering::Relaxed) {
            let _ = self
                .connector
                .events
                .send(Event::Client(self.client, request));
        }
    }

    fn close(&self) {
        if !self.is_closed.swap(true, Ordering::Relaxed) {
            lock(&self.connector.in_process).queues.remove(&self.client);
            let _ = self.connector.events.send(Event::ClientGone(self.client));
        }
    }
}

impl Drop for RequestSender {
    fn drop(&mut self) {
        self.close();
    }
}

/// No length is believed, and no room made for it, until the peer has proved to be a client.
async fn greet(mut stream: UnixStream) -> io::Result<Arc<Socket>> {
    rendezvous::check_peer(&stream)?;
    let expected = handshake::greeting();
    let mut greeting = vec![0; expected.len()];
    timeout(GREETING_DEADLINE, stream.read_exact(&mut greeting)).await??;
    match greeting == expected {
        true => Socket::new(stream.into_std()?.into()),
        false => Err(io::ErrorKind::InvalidData.into()),
    }
}
