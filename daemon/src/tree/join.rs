//! A daemon's first steps: it listens, announces itself and waits to be adopted.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use futures_util::future::OptionFuture;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::stat::{SFlag, fstat};
use tokio::io::Interest;
use tokio::net::unix::pipe;

use super::arguments::{Announcement, Callback, DaemonArguments};
use super::context::{Context, Greeting};
use super::link::{
    Dialer, Handshake, Keepalive, LinkError, Listener, PrivateKey, Secret, Transport,
};
use super::start::JoinRequest;
use super::{Tree, relays, spawn};
use crate::os::readiness::watch;
use crate::{DAEMON_FLAG, Events, Mechanism};

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error("{DAEMON_FLAG} takes exactly the arguments that rankrun gave out")]
    Usage,
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error("cannot announce this daemon on stdout: {0}")]
    Announce(io::Error),
    #[error("the launcher gave up on this daemon, or is gone")]
    Abandoned,
    #[error("no daemon linked to this one within {} s", .0.as_secs())]
    NotAdopted(Duration),
    #[error(
        "cannot join the launcher on {0}: {1}\n  \
         it must still be waiting, and have the same secret as this daemon"
    )]
    Unreachable(String, LinkError),
    #[error("the launcher on {0} refuses: this host's daemon has joined already, or came too late")]
    Refused(String),
    #[error("lost the launcher on {0}: {1}")]
    Lost(String, io::Error),
}

impl Tree {
    /// Takes the words that follow the daemon's flag.
    pub async fn join(words: Vec<OsString>, events: Events) -> Result<Self, JoinError> {
        let (arguments, secret_file) = DaemonArguments::parse(&words).ok_or(JoinError::Usage)?;
        let (key, run_key) = (PrivateKey::random(), arguments.run_key);
        let public = key.public();
        let mut listener =
            Listener::<Greeting>::open(&arguments.links, move || Handshake::child(&key, &run_key))?;
        let announcement = Announcement {
            endpoint: listener.endpoint.clone(),
            key: public,
        };

        // The parent may be up to a deadline late, and then needs time to dial.
        let limit = arguments.launch_deadline.saturating_mul(2);
        let limit = limit.max(Duration::from_secs(30));
        let tunnel = match &arguments.callback {
            Some(head) => {
                let secret = match secret_file {
                    Some(file) if head.started_by != Mechanism::Manual => Secret::in_file(file)?,
                    _ => Secret::find(secret_file)?,
                };
                Some(call_head(&arguments, head, &secret, announcement).await?)
            }
            None => announce(&announcement).map_err(JoinError::Announce)?,
        };
        let by_tunnel = OptionFuture::from(tunnel.map(|tunnel| listener.offer(tunnel)));
        let has_called = arguments.callback.is_some();
        let (link, adoption) = tokio::select! {
            biased;
            // Nothing is relayed to a daemon that has no ranks yet.
            (link, Greeting::Parent(adoption)) = listener.accept() => (link, adoption),
            Some(Ok(Err(_))) = by_tunnel, if has_called => return Err(JoinError::Abandoned),
            // The end of stdin means nothing: some stand-ins for ssh pass none.
            Ok(()) = stdout_closed(), if !has_called => return Err(JoinError::Abandoned),
            () = tokio::time::sleep(limit) => return Err(JoinError::NotAdopted(limit)),
        };

        // The first line of the daemon's log. Its reader may be gone already.
        let (node, parent, pid) = (adoption.child.0, adoption.parent.0, std::process::id());
        let line = format!("daemon {node} joined under daemon {parent}, with pid {pid}\n");
        // PBS would put it in the job's own output, and PALS does not say whose line it is.
        if (arguments.callback).is_none_or(|it| it.started_by == Mechanism::Manual) {
            let _ = io::stderr().write_all(line.as_bytes());
        }

        let (parent, number) = (adoption.parent, adoption.number);
        let mut tree = Self::new(Context::new(adoption.child, adoption.config, events));
        let (links, context) = (tree.links.clone(), tree.context.clone());
        links.add_parent(parent, number, link);
        tree._adoptions = Some(spawn(async move {
            loop {
                match listener.accept().await {
                    (link, Greeting::Parent(it)) => links.add_parent(it.parent, it.number, link),
                    (link, Greeting::Relay) => relays::accept(context.clone(), link),
                }
            }
        }));
        Ok(tree)
    }
}

/// Announces the daemon on stdout. Returns the standard streams, if a link can run over them.
fn announce(announcement: &Announcement) -> io::Result<Option<Transport>> {
    let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    stdout.write_all(announcement.line().as_bytes())?;
    Ok(standard_streams(stdout.into()).ok())
}

fn standard_streams(stdout: OwnedFd) -> io::Result<Transport> {
    let stdin = io::stdin().as_fd().try_clone_to_owned()?;
    for stream in [&stdin, &stdout] {
        let kind = SFlag::from_bits_truncate(fstat(stream)?.st_mode) & SFlag::S_IFMT;
        if ![SFlag::S_IFIFO, SFlag::S_IFSOCK].contains(&kind) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        fcntl(stream, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    }
    // Unchecked, because some builds of sshd use sockets, which behave like pipes here.
    Ok(Transport::new(
        pipe::Receiver::from_owned_fd_unchecked(stdin)?,
        pipe::Sender::from_owned_fd_unchecked(stdout)?,
        Keepalive::login(),
    ))
}

/// Returns when nobody reads stdout any more.
async fn stdout_closed() -> io::Result<()> {
    let stdout = watch(
        io::stdout().as_fd().try_clone_to_owned()?,
        Interest::WRITABLE,
    )?;
    loop {
        let mut guard = stdout.writable().await?;
        if guard.ready().is_write_closed() {
            return Ok(());
        }
        guard.clear_ready();
    }
}

/// Announces a daemon whose stdout nobody reads. Returns the connection, for a link to run over.
async fn call_head(
    arguments: &DaemonArguments,
    Callback {
        node, host, head, ..
    }: &Callback,
    secret: &Secret,
    announcement: Announcement,
) -> Result<Transport, JoinError> {
    let dialer = Dialer::new(&arguments.links, || {
        Handshake::caller(&arguments.run_key, secret)
    });
    let link = dialer.dial(host, head, &mut None, |_| ()).await;
    let mut link = link.map_err(|error| JoinError::Unreachable(host.clone(), error))?;
    let lost = |error| JoinError::Lost(host.clone(), error);
    link.send(&JoinRequest(*node, announcement))
        .await
        .map_err(lost)?;
    match link.receive().await.map_err(lost)? {
        true => Ok(link.transport),
        false => Err(JoinError::Refused(host.clone())),
    }
}
