//! Where PMIx clients dial in: a Unix socket, and loopback TCP for libpmix 4 and later.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use nix::unistd::geteuid;
use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::net::addr::SocketAddrArg;
use rustix::net::sockopt::{set_tcp_nodelay, socket_peercred};
use rustix::net::{
    AddressFamily, SocketAddrAny, SocketAddrUnix, SocketFlags, SocketType, acceptfrom_with, bind,
    getsockname, socket_with,
};
use state_machine::Endpoints;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::task::spawn_local;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::connections::{Connections, Transport};
use crate::os::readiness::watch;
use crate::os::tcp_table::{Ends, TcpTable};

/// The kernel lowers it to the most that it allows.
const BACKLOG: i32 = 65535;
/// Nothing announces that the system has memory or descriptors again.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

struct Listener {
    socket: AsyncFd<OwnedFd>,
    /// Only for TCP.
    address: Option<SocketAddrV4>,
    table: TcpTable,
    connections: Rc<Connections>,
}

/// Those who call before the server is `ready` wait.
pub(crate) fn listen(
    directory: &Path,
    connections: &Rc<Connections>,
    ready: &CancellationToken,
) -> Result<Endpoints, String> {
    let serve = |socket, address| {
        let listener = Listener {
            socket,
            address,
            table: TcpTable::default(),
            connections: Rc::clone(connections),
        };
        spawn_local(listener.serve(ready.clone()));
    };
    let (socket, address) =
        listen_on_loopback().map_err(|error| format!("cannot listen on 127.0.0.1: {error}"))?;
    serve(socket, Some(address));

    // Clients that can use it can use TCP too, so a path that cannot hold a socket is no failure.
    let path = directory.join("pmix");
    let unix = (SocketAddrUnix::new(&path).map_err(io::Error::from))
        .and_then(|address| listen_at(AddressFamily::UNIX, &address))
        .map(|socket| serve(socket, None));
    Ok(Endpoints {
        directory: directory.into(),
        tcp_port: address.port(),
        unix_socket: unix.is_ok().then(|| path.into()),
    })
}

fn listen_on_loopback() -> io::Result<(AsyncFd<OwnedFd>, SocketAddrV4)> {
    let any_port = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0);
    let socket = listen_at(AddressFamily::INET, &any_port)?;
    // Accepted sockets inherit it.
    set_tcp_nodelay(&socket, true)?;
    let address = getsockname(&socket)?.try_into()?;
    Ok((socket, address))
}

fn listen_at(family: AddressFamily, address: &impl SocketAddrArg) -> io::Result<AsyncFd<OwnedFd>> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = socket_with(family, SocketType::STREAM, flags, None)?;
    bind(&socket, address)?;
    rustix::net::listen(&socket, BACKLOG)?;
    watch(socket, Interest::READABLE)
}

fn accept(listener: &OwnedFd) -> io::Result<(OwnedFd, Option<SocketAddrAny>)> {
    Ok(acceptfrom_with(listener, SocketFlags::CLOEXEC)?)
}

impl Listener {
    async fn serve(mut self, ready: CancellationToken) {
        ready.cancelled().await;
        // Given up for a moment to turn a client away, which would otherwise wait for ever.
        let mut spare = None;
        loop {
            spare = spare.or_else(|| fcntl_dupfd_cloexec(&self.socket, 0).ok());
            match self.socket.async_io(Interest::READABLE, accept).await {
                Ok((socket, address)) => self.admit(socket, address).await,
                Err(error) => match Errno::from_io_error(&error) {
                    Some(Errno::CONNABORTED) => {}
                    Some(Errno::MFILE) if spare.take().is_some() => self.reject().await,
                    _ => sleep(PAUSE_AFTER_FAILURE).await,
                },
            }
        }
    }

    /// `accept` fails for want of a descriptor even when nobody is waiting.
    async fn reject(&self) {
        if let Ok(mut readiness) = self.socket.readable().await
            && let Ok(Ok(_)) = readiness.try_io(|socket| accept(socket.get_ref()))
        {
            tracing::warn!("turned a PMIx client away: too many open files (see ulimit -Hn)");
        }
    }

    async fn admit(&mut self, socket: OwnedFd, peer: Option<SocketAddrAny>) {
        let (transport, user) = match self.address {
            Some(address) => {
                let (peer, other) = (peer.and_then(|peer| peer.try_into().ok()), address.into());
                let user = peer.and_then(|own| self.table.user_of(Ends { own, other }));
                (Transport::Tcp, user)
            }
            None => {
                let credentials = socket_peercred(&socket).ok();
                (Transport::Unix, credentials.map(|it| it.uid.as_raw()))
            }
        };
        if user == Some(geteuid().as_raw()) {
            self.connections.add_dialled(socket, transport).await;
        } else {
            tracing::debug!(?user, "refused a PMIx client that is not this user's");
        }
    }
}
