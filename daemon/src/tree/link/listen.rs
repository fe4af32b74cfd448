//! Accepts the connections of daemons that hold the right key, and sheds all others.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use nix::{libc, setsockopt_impl, sockopt_impl};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::error::LinkError;
use super::interfaces;
use super::noise::{
    HANDSHAKE_DEADLINE, HANDSHAKE_RECORD, Handshake, Link, NO_ROOM, read_record, write_record,
};
use super::transport::{Keepalive, Transport};
use crate::LinkSettings;
use crate::os::unauthenticated::{MOST_REMOTE, Unauthenticated};
use crate::tree::{Task, spawn};

/// How long the kernel keeps a connection to itself while that has sent nothing.
const DEFER_SECONDS: usize = 3;

sockopt_impl!(
    TcpDeferAccept,
    SetOnly,
    libc::IPPROTO_TCP,
    libc::TCP_DEFER_ACCEPT,
    usize
);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub addresses: Vec<IpAddr>,
    pub port: u16,
}

/// Yields each new link with its first message, a `T`.
pub struct Listener<T> {
    pub endpoint: Endpoint,
    acceptor: Rc<Acceptor<T>>,
    accepted: UnboundedReceiver<(Link, T, Underway)>,
    _accepting: Task,
}

/// Each link holds a clone from its handshake until it is accepted.
type Underway = Rc<()>;

struct Acceptor<T> {
    handshake: Box<dyn Fn() -> Handshake>,
    give_up_after: Duration,
    /// Handshakes that wait for their keepalive connection, by name.
    pending: RefCell<HashMap<Vec<u8>, oneshot::Sender<TcpStream>>>,
    underway: Underway,
    /// For how many more links of callers that can wait.
    room: Cell<usize>,
    /// From the first link on, nobody cares whether an unused tunnel is cut off.
    has_link: CancellationToken,
    accepted: UnboundedSender<(Link, T, Underway)>,
}

impl<T: DeserializeOwned + 'static> Listener<T> {
    pub fn open(
        settings: &LinkSettings,
        handshake: impl Fn() -> Handshake + 'static,
    ) -> Result<Self, LinkError> {
        let addresses = interfaces::usable_addresses(settings)?;
        let (socket, port) = bind_allowed_port(settings)?;
        tracing::debug!(target: "oob", "listening on port {port} of {addresses:?}");
        let (sender, accepted) = unbounded_channel();
        let acceptor = Rc::new(Acceptor {
            handshake: Box::new(handshake),
            give_up_after: settings.give_up_after,
            pending: RefCell::default(),
            underway: Underway::default(),
            room: Cell::new(usize::MAX),
            has_link: CancellationToken::new(),
            accepted: sender,
        });
        let only = interfaces::are_restricted(settings).then(|| addresses.clone());
        Ok(Self {
            endpoint: Endpoint { addresses, port },
            _accepting: spawn(acceptor.clone().serve(socket, only)),
            acceptor,
            accepted,
        })
    }

    pub async fn accept(&mut self) -> (Link, T) {
        let link = self.accepted.recv().await;
        let (link, first, _) = link.expect("the acceptor holds the sender");
        (link, first)
    }

    /// Beyond this many more links, callers that can wait are told to.
    pub fn set_room(&self, links: usize) {
        self.acceptor.room.set(links);
    }

    /// Lets a link come over `tunnel` too. The task fails if that ends without one.
    pub fn offer(&self, tunnel: Transport) -> JoinHandle<io::Result<()>> {
        spawn_local(self.acceptor.clone().admit_tunnel(tunnel))
    }
}

impl<T: DeserializeOwned + 'static> Acceptor<T> {
    async fn serve(self: Rc<Self>, socket: TcpListener, only: Option<Vec<IpAddr>>) {
        let mut unauthenticated = Unauthenticated::new(MOST_REMOTE);
        loop {
            let Ok((stream, peer)) = socket.accept().await else {
                unauthenticated.close_oldest();
                // Descriptors have run out, and nothing tells when one is free again.
                tokio::time::sleep(Duration::from_millis(20)).await;
                continue;
            };
            let at = stream.local_addr().map(|at| at.ip().to_canonical());
            if let Some(only) = &only
                && !at.is_ok_and(|at| only.contains(&at))
            {
                continue;
            }
            let acceptor = self.clone();
            let authenticating = spawn_local(async move {
                if let Err(error) = in_time(acceptor.authenticate(stream)).await {
                    tracing::debug!(target: "oob", "turned {peer} away: {error}");
                }
            });
            unauthenticated.add(authenticating.abort_handle()).await;
        }
    }

    /// A first record either names the handshake whose keepalive this connection is, or begins one.
    async fn authenticate(self: Rc<Self>, mut stream: TcpStream) -> io::Result<()> {
        let record = read_record(&mut stream, HANDSHAKE_RECORD).await?;
        if let Some(waiting) = self.pending.borrow_mut().remove(&record) {
            let _ = waiting.send(stream);
            return Ok(());
        }
        let mut handshake = (self.handshake)();
        let answer = handshake.respond(&record)?;
        if handshake.can_wait && Rc::strong_count(&self.underway) > self.room.get() {
            return write_record(&mut stream, NO_ROOM).await;
        }
        let (name, (sender, second)) = (handshake.name(), oneshot::channel());
        let link = handshake.secure(Transport::tcp(stream, self.give_up_after)?)?;
        self.pending.borrow_mut().insert(name.clone(), sender);
        let underway = self.underway.clone();
        spawn_local(async move {
            let _ = in_time(self.admit(link, &answer, Some(second), underway)).await;
            self.pending.borrow_mut().remove(&name);
        });
        Ok(())
    }

    async fn admit(
        &self,
        mut link: Link,
        answer: &[u8],
        second: Option<oneshot::Receiver<TcpStream>>,
        underway: Underway,
    ) -> io::Result<()> {
        write_record(&mut link.transport.writer, answer).await?;
        // A dialer that got through at several addresses goes on at only one.
        let first = link.receive().await?;
        if let Some(second) = second {
            let second = second.await.map_err(io::Error::other)?;
            link.transport.keepalive = Keepalive::connection(second, self.give_up_after)?;
        }
        self.has_link.cancel();
        let _ = self.accepted.send((link, first, underway));
        Ok(())
    }

    async fn admit_tunnel(self: Rc<Self>, mut transport: Transport) -> io::Result<()> {
        let lost = self
            .has_link
            .run_until_cancelled(transport.keepalive.lost(self.give_up_after));
        let record = tokio::select! {
            record = read_record(&mut transport.reader, HANDSHAKE_RECORD) => record?,
            Some(()) = lost => return Err(io::ErrorKind::TimedOut.into()),
        };
        let mut handshake = (self.handshake)();
        let answer = handshake.respond(&record)?;
        let link = handshake.secure(transport)?;
        self.admit(link, &answer, None, self.underway.clone()).await
    }
}

async fn in_time(work: impl Future<Output = io::Result<()>>) -> io::Result<()> {
    timeout(HANDSHAKE_DEADLINE, work).await?
}

fn bind_allowed_port(settings: &LinkSettings) -> Result<(TcpListener, u16), LinkError> {
    if settings.ports.is_empty() {
        return bind(0).map_err(LinkError::AnyPort);
    }
    let mut failure = io::Error::from(io::ErrorKind::InvalidInput);
    for port in settings.ports.iter().cloned().flatten() {
        match bind(port) {
            Ok(bound) => return Ok(bound),
            Err(error) => failure = error,
        }
    }
    let ranges = settings.ports.iter();
    let ranges = ranges.map(|range| format!("{}-{}", range.start(), range.end()));
    Err(LinkError::AllowedPorts(ranges.collect(), failure))
}

/// One socket serves IPv4 and, where the kernel has it, IPv6.
fn bind(port: u16) -> io::Result<(TcpListener, u16)> {
    let (socket, anywhere) = match TcpSocket::new_v6() {
        Ok(socket) => {
            setsockopt(&socket, sockopt::Ipv6V6Only, &false)?;
            (socket, IpAddr::from(Ipv6Addr::UNSPECIFIED))
        }
        Err(_) => (TcpSocket::new_v4()?, Ipv4Addr::UNSPECIFIED.into()),
    };
    // The last run's connections must not keep a fixed port busy.
    socket.set_reuseaddr(true)?;
    // So that a crowd of callers that are slow to begin is not shed as a flood. Sandboxes may lack it.
    let _ = setsockopt(&socket, TcpDeferAccept, &DEFER_SECONDS);
    socket.bind(SocketAddr::new(anywhere, port))?;
    let listener = socket.listen(4096)?;
    let port = listener.local_addr()?.port();
    Ok((listener, port))
}
