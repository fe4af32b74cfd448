//! Reaches a listening daemon: at all of its addresses side by side, or else over a channel.

use std::cell::Cell;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{FusedFuture, FutureExt};
use futures_util::stream::FuturesUnordered;
use state_machine::Time;
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::noise::write_record;
use super::wire::is_closed;
use super::{Handshake, Secured, Watch, Wire, interfaces};
use crate::LinkSettings;
use crate::os::blocking::BlockingTask;
use crate::os::clock;
use crate::tree::ticket::Endpoint;

/// A kernel answers at once, however busy its node. This leaves room for three lost packets.
const CONNECT_DEADLINE: Duration = Duration::from_secs(8);
/// Here the daemon itself must answer, and it may be starved.
pub const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(45);
const LOOKUP_DEADLINE: Duration = Duration::from_secs(30);
/// The announced addresses nearly always work, which spares the name server.
const LOOKUP_DELAY: Duration = Duration::from_millis(100);
/// How long TCP has to itself while no address has answered, and how much longer if one has.
const CHANNEL_DELAY: Duration = Duration::from_millis(500);
const CHANNEL_DELAY_IF_CONNECTED: Duration = Duration::from_secs(5);
const CHANNEL_DEADLINE: Duration = Duration::from_secs(10);

pub struct Dialler<'a, F> {
    settings: &'a LinkSettings,
    handshake: F,
    /// How many addresses have taken the connection, and are yet to answer the handshake.
    connected: Cell<usize>,
}

impl<'a, F: Fn() -> Handshake> Dialler<'a, F> {
    pub fn new(settings: &'a LinkSettings, handshake: F) -> Self {
        Self {
            settings,
            handshake,
            connected: Cell::new(0),
        }
    }

    /// `looked_up` is told when a name lookup began, once it has ended. An error names every attempt.
    pub async fn dial(
        &self,
        host: &str,
        endpoint: &Endpoint,
        looked_up: impl Fn(Time),
    ) -> Result<Secured, String> {
        let attempt = |ip: &IpAddr| {
            let address = SocketAddr::new(*ip, endpoint.port);
            self.attempt(address).map(move |result| (address, result))
        };
        let mut attempts: FuturesUnordered<_> = endpoint.addresses.iter().map(attempt).collect();
        let mut failures = Vec::new();
        // The name may lead to an address that the node does not know, as behind NAT.
        let mut may_look_up = !interfaces::are_restricted(self.settings);
        let mut lookup_delay = pin!(sleep(LOOKUP_DELAY));
        let mut lookup = pin!(futures_util::future::Fuse::terminated());
        loop {
            if may_look_up && (attempts.is_empty() || lookup_delay.is_elapsed()) {
                may_look_up = false;
                let began = clock::now();
                lookup.set(look_up(host).map(move |found| (began, found)).fuse());
            }
            tokio::select! {
                Some((address, result)) = attempts.next() => {
                    let watched = async { self.watch(address, result?).await };
                    match watched.await {
                        Ok(link) => return Ok(link),
                        Err(error) => failures.push(format!("{address}: {}", explain(&error))),
                    }
                }
                (began, found) = &mut lookup, if !lookup.is_terminated() => {
                    looked_up(began);
                    match found {
                        Ok(found) => {
                            let new = found.iter().filter(|ip| !endpoint.addresses.contains(ip));
                            attempts.extend(new.map(attempt));
                        }
                        Err(error) => failures.push(format!("{host}: {}", explain(&error))),
                    }
                }
                () = &mut lookup_delay, if may_look_up => {}
                else => return Err(failures.join("; ")),
            }
        }
    }

    /// Gives `tcp` a head start, and then also tries `channel`, which it takes only if that wins.
    pub async fn or_channel(
        &self,
        tcp: impl Future<Output = Result<Secured, String>>,
        channel: &mut Option<Wire>,
    ) -> Result<Secured, String> {
        let Some(wire) = channel else {
            return tcp.await;
        };
        let (tcp_failed, tcp_failure) = oneshot::channel();
        let mut failures = [String::new(), String::new()];
        let [by_tcp, by_channel] = &mut failures;
        let tcp = async {
            let link = tcp.await.map_err(|why| *by_tcp = why).ok();
            let _ = tcp_failed.send(());
            link
        };
        let fallback = async {
            tokio::select! {
                _ = tcp_failure => {}
                () = self.head_start() => {}
            }
            let mut handshake = (self.handshake)();
            let shaken = within(CHANNEL_DEADLINE, handshake.initiate(wire)).await;
            shaken.map_err(|error| *by_channel = explain(&error)).ok()?;
            Some(handshake)
        };
        let handshake = tokio::select! {
            Some(link) = tcp => return Ok(link),
            Some(handshake) = fallback => Some(handshake),
            else => None,
        };
        let Some((handshake, wire)) = handshake.zip(channel.take()) else {
            return Err(failures.join("; through the command that started it: "));
        };
        tracing::debug!(target: "oob", "linked through the starting command, as TCP is blocked");
        handshake.secure(wire).map_err(|error| explain(&error))
    }

    async fn head_start(&self) {
        sleep(CHANNEL_DELAY).await;
        // After a stall of this process, the connections that were made meanwhile count.
        tokio::task::yield_now().await;
        if self.connected.get() > 0 {
            sleep(CHANNEL_DELAY_IF_CONNECTED).await;
        }
    }

    async fn attempt(&self, address: SocketAddr) -> io::Result<(Handshake, Wire)> {
        let stream = within(CONNECT_DEADLINE, TcpStream::connect(address)).await?;
        let mut wire = Wire::tcp(stream, self.settings.give_up_after)?;
        let mut handshake = (self.handshake)();
        self.connected.update(|count| count + 1);
        let shaken = within(HANDSHAKE_DEADLINE, handshake.initiate(&mut wire)).await;
        self.connected.update(|count| count - 1);
        shaken.map(|()| (handshake, wire))
    }

    /// Opens the second connection of a link.
    async fn watch(
        &self,
        address: SocketAddr,
        (handshake, mut wire): (Handshake, Wire),
    ) -> io::Result<Secured> {
        let mut stream = within(CONNECT_DEADLINE, TcpStream::connect(address)).await?;
        write_record(&mut stream, &handshake.name()).await?;
        wire.watch = Watch::connection(stream, self.settings.give_up_after)?;
        tracing::debug!(target: "oob", "linked to {address}");
        handshake.secure(wire)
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

fn explain(error: &io::Error) -> String {
    if is_closed(error) {
        "it closed the connection during the handshake".into()
    } else {
        error.to_string()
    }
}
