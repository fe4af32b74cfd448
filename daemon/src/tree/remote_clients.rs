//! Carries a client's connection from another host to the head's Unix socket, over a link.
//!
//! Each end has a thread of its own, and passes bytes on without reading them.

use std::cell::RefCell;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::oneshot;
use tokio::task::{JoinSet, LocalSet};

use super::link::{Dialer, Endpoint, Handshake, Link, Listener, PrivateKey, PublicKey, Secret};
use super::link::{LONGEST_RECORD, LinkError, TAG, Transport, read_record, refused, write_record};
use crate::LinkSettings;
use crate::os::unauthenticated::room;

/// How long an exiting head waits for its last notices to be passed on.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// A link's two connections, and both ends of the one that leads on to the head.
const DESCRIPTORS_PER_CLIENT: usize = 4;

/// All that a client on another host needs. Whoever has it can run jobs as the user.
#[derive(Clone, Serialize, Deserialize)]
pub struct ClientAccess {
    endpoint: Endpoint,
    key: PublicKey,
    secret: Secret,
    give_up_after: Duration,
}

/// The head's end. Dropping it closes the port.
pub struct ClientPort {
    pub access: ClientAccess,
    serving: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// Runs `work` on a new thread, and returns what it first answers.
fn on_thread<T: Send + 'static>(
    work: impl AsyncFnOnce(mpsc::Sender<io::Result<T>>) + Send + 'static,
) -> io::Result<(T, JoinHandle<()>)> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let (answer, answered) = mpsc::channel();
    let run = move || runtime.block_on(LocalSet::new().run_until(work(answer)));
    let thread = thread::Builder::new().spawn(run)?;
    Ok((answered.recv().map_err(io::Error::other)??, thread))
}

impl ClientPort {
    pub fn open(socket: PathBuf, settings: LinkSettings) -> io::Result<Self> {
        let (stop, mut stopped) = oneshot::channel();
        let (access, thread) = on_thread(async move |answer| {
            let (own, secret) = (PrivateKey::random(), Secret::random());
            let (key, known) = (own.public(), secret.clone());
            let mut listener = match Listener::open(&settings, move || {
                Handshake::called(&own, &known)
            }) {
                Ok(listener) => listener,
                Err(error) => return drop(answer.send(Err(io::Error::other(error.to_string())))),
            };
            let (endpoint, give_up_after) = (listener.endpoint.clone(), settings.give_up_after);
            let _ = answer.send(Ok(ClientAccess {
                endpoint,
                key,
                secret,
                give_up_after,
            }));
            let mut clients = JoinSet::new();
            loop {
                let most = room(usize::MAX).div_ceil(DESCRIPTORS_PER_CLIENT);
                listener.set_room(most.saturating_sub(clients.len()));
                tokio::select! {
                    _ = &mut stopped => break,
                    Some(_) = clients.join_next() => {}
                    (link, ()) = listener.accept() => {
                        clients.spawn_local(serve(link, socket.clone(), give_up_after));
                    }
                }
            }
            drop(listener);
            let _ = tokio::time::timeout(CLOSE_TIMEOUT, clients.join_all()).await;
        })?;
        Ok(Self {
            access,
            serving: Some((stop, thread)),
        })
    }
}

impl Drop for ClientPort {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.serving.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

async fn serve(link: Link, socket: impl AsRef<Path>, give_up_after: Duration) -> io::Result<()> {
    relay(
        link,
        client::rendezvous::dial(socket.as_ref())?,
        give_up_after,
    )
    .await
}

impl ClientAccess {
    /// A blocking socket that leads to the head's. A client that can wait may get `WouldBlock`.
    pub fn connect(self, host: String, can_wait: bool) -> io::Result<UnixStream> {
        let (near, far) = UnixStream::pair()?;
        on_thread(async move |answer| {
            let give_up_after = self.give_up_after;
            let settings = LinkSettings {
                give_up_after,
                ..LinkSettings::default()
            };
            let dialer = Dialer::new(&settings, || {
                let mut handshake = Handshake::caller(&self.key, &self.secret);
                handshake.can_wait = can_wait;
                handshake
            });
            let link = async {
                let dialled = dialer.dial(&host, &self.endpoint, &mut None, |_| ()).await;
                let mut link = dialled.map_err(|error| match error {
                    LinkError::NoRoom => io::ErrorKind::WouldBlock.into(),
                    error => io::Error::other(error.to_string()),
                })?;
                link.send(&()).await.map(|()| link)
            };
            match link.await {
                Ok(link) => {
                    let _ = answer.send(Ok(()));
                    // The client sees its socket close.
                    let _ = relay(link, far, give_up_after).await;
                }
                Err(error) => drop(answer.send(Err(error))),
            }
        })?;
        Ok(near)
    }
}

/// Returns when the other side has closed, or its host is cut off.
async fn relay(link: Link, local: UnixStream, give_up_after: Duration) -> io::Result<()> {
    let Transport {
        mut reader,
        mut writer,
        mut keepalive,
    } = link.transport;
    let cipher = RefCell::new(link.cipher);
    local.set_nonblocking(true)?;
    let (mut from_local, mut to_local) = tokio::net::UnixStream::from_std(local)?.into_split();
    let outward = async {
        let (mut plain, mut record) = (vec![0; LONGEST_RECORD - TAG], vec![0; LONGEST_RECORD]);
        while let Ok(length @ 1..) = from_local.read(&mut plain).await {
            let sealed = cipher
                .borrow_mut()
                .write_message(&plain[..length], &mut record);
            write_record(&mut writer, &record[..sealed.map_err(refused)?]).await?;
        }
        writer.shutdown().await
    };
    // Closing with unread bytes would reset the connection, and could lose the last notices.
    let outward = async {
        let _ = outward.await;
        std::future::pending().await
    };
    let inward = async {
        loop {
            let record = read_record(&mut reader, LONGEST_RECORD).await?;
            let mut plain = vec![0; record.len()];
            let opened = cipher.borrow_mut().read_message(&record, &mut plain);
            let _ = to_local.write_all(&plain[..opened.map_err(refused)?]).await;
        }
    };
    tokio::select! {
        ended = inward => ended,
        () = outward => Ok(()),
        () = keepalive.lost(give_up_after) => Ok(()),
    }
}
