//! The head's clients: those in its process, and those on its Unix socket.
//!
//! Each client has a queue of its own, so one that stalls delays no other.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc as blocking};
use std::time::Duration;

use client::frame::{self, MESSAGE_LIMIT, Messages};
use client::{Connection, Requests, handshake, rendezvous};
use state_machine::{ClientId, Event, Notice, Request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::{ReadHalf, WriteHalf};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, JoinSet, spawn_local};

use crate::os::unauthenticated::{GREETING_DEADLINE, MOST_LOCAL, Unauthenticated};
use crate::{Error, Events, lock};

/// How long an exiting head waits for clients to take their last notices.
const FAREWELL: Duration = Duration::from_secs(2);
/// Out of descriptors, `accept` fails at once, and nothing signals when one is free again.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const CHUNK: usize = 64 << 10;

/// Dropping it closes every connection.
pub(crate) struct Clients {
    door: Door,
    listener: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// Lets clients in, from any thread.
#[derive(Clone)]
pub(crate) struct Door {
    register: Arc<Mutex<Register>>,
    events: Events,
}

#[derive(Default)]
struct Register {
    last: u64,
    outboxes: BTreeMap<ClientId, Outbox>,
    closed: bool,
}

enum Outbox {
    InProcess(blocking::Sender<Notice>),

    Socket(mpsc::UnboundedSender<Notice>),
}

/// One client's standing with the head. Dropping it says that the client has gone.
pub(super) struct Ticket {
    client: ClientId,
    door: Door,
    is_closed: AtomicBool,
}

impl Clients {
    pub fn new(events: Events) -> Self {
        let register = Arc::default();
        Self {
            door: Door { register, events },
            listener: None,
        }
    }

    pub fn door(&self) -> Door {
        self.door.clone()
    }

    /// Opens the socket in the run's directory, and returns its path.
    pub fn listen(
        &mut self,
        directory: &Path,
        name: &str,
        persistent: bool,
    ) -> Result<PathBuf, Error> {
        let failed = |error| Error(format!("cannot listen in {}: {error}", directory.display()));
        let (listener, path) = rendezvous::listen(directory, name, persistent).map_err(failed)?;
        let listener = UnixListener::from_std(listener).map_err(failed)?;
        let (stop, stopped) = oneshot::channel();
        self.listener = Some((stop, spawn_local(accept(listener, self.door(), stopped))));
        Ok(path)
    }

    pub fn notify(&self, client: ClientId, notice: Notice) {
        let is_last = matches!(notice, Notice::Finished(_));
        let outboxes = &mut lock(&self.door.register).outboxes;
        // A client that has gone is reported by its ticket.
        match outboxes.get(&client) {
            Some(Outbox::InProcess(outbox)) => drop(outbox.send(notice)),

            Some(Outbox::Socket(outbox)) => drop(outbox.send(notice)),
            None => {}
        }
        if is_last {
            outboxes.remove(&client);
        }
    }

    /// Writes out what was sent, and closes every connection.
    pub async fn shutdown(mut self) {
        let listener = self.listener.take();
        drop(self);
        if let Some((stop, task)) = listener {
            drop(stop);
            let _ = tokio::time::timeout(FAREWELL, task).await;
        }
    }
}

impl Drop for Clients {
    fn drop(&mut self) {
        let mut register = lock(&self.door.register);
        register.closed = true;
        register.outboxes.clear();
    }
}

impl Door {
    pub fn connect(&self) -> Connection {
        let (outbox, notices) = blocking::channel();
        Connection::new(self.admit(Outbox::InProcess(outbox)), notices)
    }

    fn admit(&self, outbox: Outbox) -> Ticket {
        let mut register = lock(&self.register);
        register.last += 1;
        let client = ClientId(register.last);
        if !register.closed {
            register.outboxes.insert(client, outbox);
        }
        Ticket {
            client,
            door: self.clone(),
            is_closed: false.into(),
        }
    }
}

impl Requests for Ticket {
    fn send(&self, request: Request) {
        if !self.is_closed.load(Ordering::Relaxed) {
            let _ = self.door.events.send(Event::Client(self.client, request));
        }
    }

    fn close(&self) {
        if !self.is_closed.swap(true, Ordering::Relaxed) {
            lock(&self.door.register).outboxes.remove(&self.client);
            let _ = self.door.events.send(Event::ClientGone(self.client));
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.close();
    }
}

async fn accept(listener: UnixListener, door: Door, mut stopped: oneshot::Receiver<()>) {
    let (mut greetings, mut connections) = (JoinSet::new(), JoinSet::new());
    let mut strangers = Unauthenticated::new(MOST_LOCAL);
    loop {
        tokio::select! {
            _ = &mut stopped => break,
            Some(_) = connections.join_next() => {}
            Some(greeted) = greetings.join_next() => {
                if let Ok(Ok(stream)) = greeted {
                    connections.spawn_local(serve(stream, door.clone()));
                }
            }
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => strangers.add(greetings.spawn_local(greet(stream))).await,
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            },
        }
    }
    drop((listener, greetings));
    connections.join_all().await;
}

/// No length is believed, and no room made for it, until the peer has proved to be a client.
async fn greet(mut stream: UnixStream) -> io::Result<UnixStream> {
    rendezvous::check_peer(&stream)?;
    let expected = handshake::greeting();
    let mut greeting = vec![0; expected.len()];
    tokio::time::timeout(GREETING_DEADLINE, stream.read_exact(&mut greeting)).await??;
    match greeting == expected {
        true => Ok(stream),
        false => Err(io::ErrorKind::InvalidData.into()),
    }
}

async fn serve(mut stream: UnixStream, door: Door) -> io::Result<()> {
    let (outbox, notices) = mpsc::unbounded_channel();
    let ticket = door.admit(Outbox::Socket(outbox));
    let (reader, writer) = stream.split();
    tokio::select! {
        biased;
        ended = read_requests(reader, &ticket) => ended,
        ended = write_notices(writer, notices) => ended,
    }
}

async fn read_requests(mut reader: ReadHalf<'_>, ticket: &Ticket) -> io::Result<()> {
    let mut messages = Messages::up_to(MESSAGE_LIMIT);
    loop {
        while let Some(request) = messages.decode()? {
            ticket.send(request);
        }
        if reader.read_buf(&mut messages.buffer).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
}

async fn write_notices(
    mut writer: WriteHalf<'_>,
    mut notices: mpsc::UnboundedReceiver<Notice>,
) -> io::Result<()> {
    let mut buffer = bytes::BytesMut::new();
    while let Some(notice) = notices.recv().await {
        buffer.extend_from_slice(&frame::encode(&notice)?);
        if notices.is_empty() || buffer.len() >= CHUNK {
            writer.write_all_buf(&mut buffer).await?;
        }
    }
    Ok(())
}
