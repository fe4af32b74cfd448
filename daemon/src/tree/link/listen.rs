//! Accepts the connections of daemons that hold the right key, and sheds all others.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::dial::HANDSHAKE_DEADLINE;
use super::noise::{HANDSHAKE_RECORD, read_record, write_record};
use super::{Handshake, Secured, Watch, Wire, interfaces};
use crate::LinkSettings;
use crate::os::unauthenticated::{MOST_REMOTE, Unauthenticated};
use crate::tree::ticket::Endpoint;
use crate::tree::{Task, spawn};

/// Yields each new link with its first message, a `T`.
pub struct Listener<T> {
    pub endpoint: Endpoint,
    door: Rc<Door<T>>,
    arrivals: UnboundedReceiver<(Secured, T)>,
    tasks: Vec<Task>,
}

struct Door<T> {
    handshake: Box<dyn Fn() -> Handshake>,
    give_up_after: Duration,
    /// Handshakes that wait for their watch connection, by name.
    unwatched: RefCell<HashMap<Vec<u8>, oneshot::Sender<TcpStream>>>,
    arrivals: UnboundedSender<(Secured, T)>,
}

impl<T: DeserializeOwned + 'static> Listener<T> {
    pub fn open(
        settings: &LinkSettings,
        handshake: impl Fn() -> Handshake + 'static,
    ) -> Result<Self, String> {
        let addresses = interfaces::usable_addresses(settings)?;
        let (socket, port) = bind_allowed_port(settings)?;
        tracing::debug!(target: "oob", "listening on port {port} of {addresses:?}");
        let (sender, arrivals) = unbounded_channel();
        let door = Rc::new(Door {
            handshake: Box::new(handshake),
            give_up_after: settings.give_up_after,
            unwatched: RefCell::default(),
            arrivals: sender,
        });
        let only = interfaces::are_restricted(settings).then(|| addresses.clone());
        Ok(Self {
            endpoint: Endpoint { addresses, port },
            tasks: vec![spawn(door.clone().serve(socket, only))],
            door,
            arrivals,
        })
    }

    pub async fn accept(&mut self) -> (Secured, T) {
        let arrival = self.arrivals.recv().await;
        arrival.expect("the door holds the sender")
    }

    /// Lets a link come over `channel` too. The result completes if the channel ends without one.
    pub fn offer(&mut self, channel: Wire) -> impl Future<Output = ()> + use<T> {
        let (mut failed, failure) = oneshot::channel();
        let door = self.door.clone();
        self.tasks.push(spawn(async move {
            if door.admit_channel(channel, failed.closed()).await.is_err() {
                let _ = failed.send(());
            }
        }));
        async {
            if failure.await.is_err() {
                std::future::pending().await
            }
        }
    }
}

impl<T: DeserializeOwned + 'static> Door<T> {
    async fn serve(self: Rc<Self>, socket: TcpListener, only: Option<Vec<IpAddr>>) {
        let mut strangers = Unauthenticated::new(MOST_REMOTE);
        loop {
            let Ok((stream, peer)) = socket.accept().await else {
                strangers.close_oldest();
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
            let door = self.clone();
            let screening = tokio::task::spawn_local(async move {
                if let Err(error) = in_time(door.screen(stream)).await {
                    tracing::debug!(target: "oob", "turned {peer} away: {error}");
                }
            });
            strangers.add(screening.abort_handle()).await;
        }
    }

    /// A first record either names the handshake that the connection watches, or begins one.
    async fn screen(self: Rc<Self>, mut stream: TcpStream) -> io::Result<()> {
        let record = read_record(&mut stream, HANDSHAKE_RECORD).await?;
        if let Some(waiting) = self.unwatched.borrow_mut().remove(&record) {
            let _ = waiting.send(stream);
            return Ok(());
        }
        let mut handshake = (self.handshake)();
        handshake.read(&record)?;
        let answer = handshake.write()?;
        let mut wire = Wire::tcp(stream, self.give_up_after)?;
        let (name, (sender, watch)) = (handshake.name(), oneshot::channel());
        self.unwatched.borrow_mut().insert(name.clone(), sender);
        tokio::task::spawn_local(async move {
            let admitting = async {
                write_record(&mut wire.writer, &answer).await?;
                // A dialler that got through at several addresses goes on at only one.
                let mut link = handshake.secure(wire)?;
                let first = link.receive().await?;
                let watch = watch.await.map_err(io::Error::other)?;
                link.wire.watch = Watch::connection(watch, self.give_up_after)?;
                let _ = self.arrivals.send((link, first));
                Ok(())
            };
            let _ = in_time(admitting).await;
            self.unwatched.borrow_mut().remove(&name);
        });
        Ok(())
    }

    /// A channel that stays unused is watched only until nobody cares about its end.
    async fn admit_channel(
        &self,
        mut wire: Wire,
        unheeded: impl Future<Output = ()>,
    ) -> io::Result<()> {
        let lost = async {
            tokio::select! {
                () = wire.watch.lost(self.give_up_after) => {}
                () = unheeded => std::future::pending().await,
            }
        };
        let record = tokio::select! {
            record = read_record(&mut wire.reader, HANDSHAKE_RECORD) => record?,
            () = lost => return Err(io::ErrorKind::TimedOut.into()),
        };
        let mut handshake = (self.handshake)();
        handshake.read(&record)?;
        write_record(&mut wire.writer, &handshake.write()?).await?;
        let mut link = handshake.secure(wire)?;
        let first = link.receive().await?;
        let _ = self.arrivals.send((link, first));
        Ok(())
    }
}

async fn in_time(work: impl Future<Output = io::Result<()>>) -> io::Result<()> {
    timeout(HANDSHAKE_DEADLINE, work).await?
}

fn bind_allowed_port(settings: &LinkSettings) -> Result<(TcpListener, u16), String> {
    if settings.ports.is_empty() {
        return bind(0).map_err(|error| format!("cannot listen on a TCP port: {error}"));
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
    let ranges = ranges.collect::<Vec<_>>().join(",");
    Err(format!(
        "cannot listen on any TCP port of {ranges}: {failure}"
    ))
}

/// One socket serves IPv4 and, where the kernel has it, IPv6.
fn bind(port: u16) -> io::Result<(TcpListener, u16)> {
    let (socket, anywhere) = match Socket::new(Domain::IPV6, Type::STREAM, None) {
        Ok(socket) => {
            socket.set_only_v6(false)?;
            (socket, IpAddr::from(Ipv6Addr::UNSPECIFIED))
        }
        Err(_) => {
            let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
            (socket, Ipv4Addr::UNSPECIFIED.into())
        }
    };
    // The last run's connections must not keep a fixed port busy.
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&SocketAddr::new(anywhere, port).into())?;
    socket.listen(4096)?;
    let listener = TcpListener::from_std(socket.into())?;
    let port = listener.local_addr()?.port();
    Ok((listener, port))
}
