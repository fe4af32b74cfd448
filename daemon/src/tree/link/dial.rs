//! Reaches a listening daemon: at all of its addresses side by side, or else over a tunnel.

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{Either, FusedFuture, FutureExt, select};
use futures_util::stream::FuturesUnordered;
use state_machine::Time;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::error::LinkError;
use super::interfaces;
use super::listen::Endpoint;
use super::noise::{HANDSHAKE_DEADLINE, Handshake, Link, write_record};
use super::transport::{Keepalive, Transport, is_closed};
use crate::LinkSettings;
use crate::os::blocking::BlockingTask;
use crate::os::clock;

/// A kernel answers at once, however busy its node. This leaves room for three lost packets.
const CONNECT_DEADLINE: Duration = Duration::from_secs(8);
const LOOKUP_DEADLINE: Duration = Duration::from_secs(30);
/// The announced addresses nearly always work, which spares the name server.
const LOOKUP_DELAY: Duration = Duration::from_millis(100);
/// How long TCP has to itself while no address has answered, and how much longer if one has.
const TUNNEL_DELAY: Duration = Duration::from_millis(500);
const TUNNEL_DELAY_IF_CONNECTED: Duration = Duration::from_secs(5);
const TUNNEL_DEADLINE: Duration = Duration::from_secs(10);
const TUNNEL: &str = "through the command that started it";

pub struct Dialer<'a, F> {
    settings: &'a LinkSettings,
    handshake: F,
    /// How many addresses have taken the connection, and are yet to answer the handshake.
    connected: Cell<usize>,
    failures: RefCell<Vec<String>>,
    has_no_room: Cell<bool>,
}

impl<'a, F: Fn() -> Handshake> Dialer<'a, F> {
    pub fn new(settings: &'a LinkSettings, handshake: F) -> Self {
        Self {
            settings,
            handshake,
            connected: Cell::new(0),
            failures: RefCell::default(),
            has_no_room: Cell::new(false),
        }
    }

    /// TCP has a head start on `tunnel`, which is taken only if it wins. `looked_up` is told when a
    /// name lookup began, once it has ended.
    pub async fn dial(
        &self,
        host: &str,
        endpoint: &Endpoint,
        tunnel: &mut Option<Transport>,
        looked_up: impl Fn(Time),
    ) -> Result<Link, LinkError> {
        let by_name = async {
            if interfaces::are_restricted(self.settings) || self.has_no_room.get() {
                return None;
            }
            let began = clock::now();
            let found = look_up(host).await;
            looked_up(began);
            // The name may lead to an address that the node does not know, as behind NAT.
            let mut found = self.note_failure(host, found)?;
            found.retain(|ip| !endpoint.addresses.contains(ip));
            self.by_tcp(&found, endpoint.port).await
        };
        let announced = self.by_tcp(&endpoint.addresses, endpoint.port);
        let tcp = race(announced, sleep(LOOKUP_DELAY), by_name);
        let link = race(tcp, self.head_start(), self.by_tunnel(tunnel)).await;
        if self.has_no_room.take() {
            return link.ok_or(LinkError::NoRoom);
        }
        let mut failures = self.failures.take();
        failures.sort_by_key(|failure| failure.starts_with(TUNNEL));
        link.ok_or(LinkError::Unreachable(failures))
    }

    /// For a caller that has another way: TCP gets only the time that it has ahead of a tunnel.
    pub async fn dial_if_near(&self, endpoint: &Endpoint) -> Option<Link> {
        tokio::select! {
            biased;
            link = self.by_tcp(&endpoint.addresses, endpoint.port) => link,
            () = self.head_start() => None,
        }
    }

    async fn by_tcp(&self, addresses: &[IpAddr], port: u16) -> Option<Link> {
        let addresses = addresses.iter().map(|&ip| SocketAddr::new(ip, port));
        let attempts = addresses.map(async |address| (address, self.attempt(address).await));
        let mut attempts: FuturesUnordered<_> = attempts.collect();
        loop {
            let (address, result) = attempts.next().await?;
            let link = async { self.add_keepalive(address, result?).await };
            if let Some(link) = self.note_failure(address, link.await) {
                return Some(link);
            }
            // Its other addresses would say the same, or never answer.
            if self.has_no_room.get() {
                return None;
            }
        }
    }

    async fn by_tunnel(&self, tunnel: &mut Option<Transport>) -> Option<Link> {
        let mut handshake = (self.handshake)();
        let shaken = within(TUNNEL_DEADLINE, handshake.initiate(tunnel.as_mut()?)).await;
        self.note_failure(TUNNEL, shaken)?;
        tracing::debug!(target: "oob", "linked through the starting command, as TCP is blocked");
        self.note_failure(TUNNEL, handshake.secure(tunnel.take()?))
    }

    fn note_failure<T>(&self, target: impl Display, result: io::Result<T>) -> Option<T> {
        let failure = match result {
            Ok(value) => return Some(value),
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                self.has_no_room.set(true);
                return None;
            }
            Err(error) if is_closed(&error) => {
                format!("{target}: it closed the connection during the handshake")
            }
            Err(error) => format!("{target}: {error}"),
        };
        self.failures.borrow_mut().push(failure);
        None
    }

    async fn head_start(&self) {
        sleep(TUNNEL_DELAY).await;
        // After a stall of this process, the connections that were made meanwhile count.
        tokio::task::yield_now().await;
        if self.connected.get() > 0 {
            sleep(TUNNEL_DELAY_IF_CONNECTED).await;
        }
    }

    async fn attempt(&self, address: SocketAddr) -> io::Result<(Handshake, Transport)> {
        let stream = within(CONNECT_DEADLINE, TcpStream::connect(address)).await?;
        let mut transport = Transport::tcp(stream, self.settings.give_up_after)?;
        let mut handshake = (self.handshake)();
        self.connected.update(|count| count + 1);
        let shaken = within(HANDSHAKE_DEADLINE, handshake.initiate(&mut transport)).await;
        self.connected.update(|count| count - 1);
        shaken.map(|()| (handshake, transport))
    }

    /// Opens the second connection of a link.
    async fn add_keepalive(
        &self,
        address: SocketAddr,
        (handshake, mut transport): (Handshake, Transport),
    ) -> io::Result<Link> {
        let mut stream = within(CONNECT_DEADLINE, TcpStream::connect(address)).await?;
        write_record(&mut stream, &handshake.name()).await?;
        transport.keepalive = Keepalive::connection(stream, self.settings.give_up_after)?;
        tracing::debug!(target: "oob", "linked to {address}");
        handshake.secure(transport)
    }
}

/// The first link that either makes. `second` begins after `delay`, or when `first` has failed.
async fn race(
    first: impl Future<Output = Option<Link>>,
    delay: impl Future<Output = ()>,
    second: impl Future<Output = Option<Link>>,
) -> Option<Link> {
    let mut first = pin!(first.fuse());
    if let Either::Left((Some(link), _)) = select(&mut first, pin!(delay)).await {
        return Some(link);
    }
    tokio::select! {
        Some(link) = &mut first, if !first.is_terminated() => Some(link),
        Some(link) = second => Some(link),
        else => None,
    }
}

pub async fn look_up(host: &str) -> io::Result<Vec<IpAddr>> {
    let host = host.to_owned();
    let lookup = BlockingTask::try_start(move || (host, 0).to_socket_addrs())?;
    let found = within(LOOKUP_DEADLINE, lookup.outcome()).await?;
    Ok(found.map(|address| address.ip()).collect())
}

async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| io::Error::other(format!("no answer within {} s", limit.as_secs()));
    timeout(limit, work).await.map_err(late)?
}
