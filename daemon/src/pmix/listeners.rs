//! Where PMIx clients dial in: a Unix socket, and loopback TCP for libpmix 4 and later.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use nix::libc::{ECONNABORTED, EMFILE};
use nix::sys::socket::{self, Backlog, setsockopt, sockopt};
use nix::unistd::geteuid;
use state_machine::Endpoints;
use tokio::io::Interest;
use tokio::task::spawn_local;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::connections::{Connections, Transport};
use crate::os::readiness::watch;
use crate::os::tcp_table::{Ends, TcpTable};
use crate::session_directory::SessionDirectory;

/// Nothing announces that the system has memory or descriptors again.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// Those who connect before the server is `ready` wait.
pub(crate) fn listen(
    directory: &SessionDirectory,
    connections: &Rc<Connections>,
    ready: &CancellationToken,
) -> io::Result<Endpoints> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    listener.set_nonblocking(true)?;
    // Accepted sockets inherit it.
    setsockopt(&listener, sockopt::TcpNoDelay, &true)?;
    let (other, mut table) = (listener.local_addr()?, TcpTable::default());
    let accept = move |listener: &TcpListener| {
        let (socket, own) = listener.accept()?;
        let is_own = table.user_of(Ends { own, other }) == Some(geteuid().as_raw());
        Ok(is_own.then(|| (socket.into(), Transport::Tcp)))
    };
    spawn_local(serve(
        listener,
        accept,
        Rc::clone(connections),
        ready.clone(),
    )?);

    let (connections, ready, mut task) = (Rc::clone(connections), ready.clone(), None);
    let mut bind = move |path: &Path| {
        let listener = UnixListener::bind(path)?;
        listener.set_nonblocking(true)?;
        let serving = serve(
            listener,
            accept_unix,
            Rc::clone(&connections),
            ready.clone(),
        )?;
        task.replace(AbortOnDropHandle::new(spawn_local(serving)));
        Ok(())
    };
    // Clients that can use it can use TCP too, so a path that cannot hold a socket is no failure.
    let path = directory.path.join("pmix");
    let bound = bind(&path).map(|()| directory.keep(&path, bind));
    Ok(Endpoints {
        directory: directory.path.clone().into(),
        tcp_port: other.port(),
        unix_socket: bound.is_ok().then(|| path.into()),
    })
}

/// `None` for another user's connection.
type Accepted = io::Result<Option<(OwnedFd, Transport)>>;

fn accept_unix(listener: &UnixListener) -> Accepted {
    let (socket, _) = listener.accept()?;
    let is_own = client::rendezvous::check_peer(&socket).is_ok();
    Ok(is_own.then(|| (socket.into(), Transport::Unix)))
}

fn serve<Listener: AsFd + AsRawFd + Into<OwnedFd>>(
    listener: Listener,
    mut accept: impl FnMut(&Listener) -> Accepted,
    connections: Rc<Connections>,
    ready: CancellationToken,
) -> io::Result<impl Future<Output = ()>> {
    socket::listen(&listener, Backlog::MAXALLOWABLE)?;
    let listener = watch(listener, Interest::READABLE)?;
    Ok(async move {
        ready.cancelled().await;
        // Given up for a moment to turn a client away, which would otherwise wait for ever.
        let mut spare = None;
        loop {
            spare = spare.or_else(|| listener.as_fd().try_clone_to_owned().ok());
            match listener.async_io(Interest::READABLE, &mut accept).await {
                Ok(Some((socket, transport))) => connections.add_accepted(socket, transport).await,
                Ok(None) => tracing::debug!("refused a PMIx client that is not this user's"),
                Err(error) => match error.raw_os_error() {
                    Some(ECONNABORTED) => {}
                    // `accept` fails for want of a descriptor even when nobody is waiting.
                    Some(EMFILE) if spare.take().is_some() => {
                        if let Ok(mut readiness) = listener.readable().await
                            && let Ok(Ok(_)) = readiness.try_io(|it| accept(it.get_ref()))
                        {
                            tracing::warn!(
                                "turned a PMIx client away: too many open files (see ulimit -Hn)"
                            );
                        }
                    }
                    _ => sleep(PAUSE_AFTER_FAILURE).await,
                },
            }
        }
    })
}
