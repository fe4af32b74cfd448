//! A daemon's first steps: it listens, announces itself and waits to be adopted.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use tokio::io::Interest;
use tokio::net::unix::pipe;

use super::charter::{Adoption, Context};
use super::link::{Dialler, Handshake, Listener, PrivateKey, Secret, Secured, Watch, Wire};
use super::start::Greeting;
use super::ticket::{Announcement, Call, Ticket};
use super::{Tree, Welcome, spawn};
use crate::Events;
use crate::os::readiness::watch;

impl Tree {
    /// Takes the arguments that follow the daemon's flag. An error says why it cannot join.
    pub async fn join(arguments: Vec<OsString>, events: Events) -> Result<(Self, Welcome), String> {
        let (ticket, secret_file) = Ticket::parse(&arguments)?;
        let (key, run_key) = (PrivateKey::random(), ticket.run_key);
        let public = key.public();
        let mut listener =
            Listener::<Adoption>::open(&ticket.links, move || Handshake::child(&key, &run_key))?;
        let announcement = Announcement {
            endpoint: listener.endpoint.clone(),
            key: public,
        };

        // The parent may be up to a deadline late, and then needs time to dial.
        let patience = ticket.launch_deadline.saturating_mul(2);
        let patience = patience.max(Duration::from_secs(30));
        let channel = match &ticket.call {
            Some(call) => {
                let secret = Secret::find(secret_file)?;
                Some(call_head(&ticket, call, &secret, announcement).await?)
            }
            None => announce(&announcement)
                .map_err(|error| format!("cannot announce this daemon on stdout: {error}"))?,
        };
        let channel_closed = channel.map(|channel| listener.offer(channel));
        let starter_gone = async {
            match (&ticket.call, channel_closed) {
                (Some(_), Some(closed)) => closed.await,
                // The end of stdin means nothing: some stand-ins for ssh pass none.
                _ => stdout_closed().await,
            }
        };
        let (link, adoption) = tokio::select! {
            biased;
            adopted = listener.accept() => adopted,
            () = starter_gone => return Err("the launcher gave up on this daemon, or is gone".into()),
            () = tokio::time::sleep(patience) => {
                return Err(format!("no daemon linked to this one within {} s", patience.as_secs()));
            }
        };

        // The first line of the daemon's log. Its reader may be gone already.
        let (node, parent, pid) = (adoption.child.0, adoption.parent.0, std::process::id());
        let line = format!("daemon {node} joined under daemon {parent}, with pid {pid}\n");
        let _ = io::stderr().write_all(line.as_bytes());

        let welcome = Welcome {
            run: adoption.charter.run.clone(),
            node: adoption.child,
            settings: adoption.charter.settings.clone(),
        };
        let mut tree = Self::new(Context::new(adoption.child, adoption.charter, events));
        let links = tree.links.clone();
        links.follow(adoption.parent, link);
        tree._adoptions = Some(spawn(async move {
            loop {
                let (link, adoption) = listener.accept().await;
                links.follow(adoption.parent, link);
            }
        }));
        Ok((tree, welcome))
    }
}

/// Announces the daemon on stdout. Returns the standard streams, if a link can run over them.
fn announce(announcement: &Announcement) -> io::Result<Option<Wire>> {
    let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    stdout.write_all(announcement.line().as_bytes())?;
    Ok(standard_streams(stdout.into()).ok())
}

fn standard_streams(stdout: OwnedFd) -> io::Result<Wire> {
    use nix::fcntl::{FcntlArg, OFlag, fcntl};
    use nix::sys::stat::{SFlag, fstat};

    let stdin = io::stdin().as_fd().try_clone_to_owned()?;
    for stream in [&stdin, &stdout] {
        let kind = SFlag::from_bits_truncate(fstat(stream)?.st_mode) & SFlag::S_IFMT;
        if ![SFlag::S_IFIFO, SFlag::S_IFSOCK].contains(&kind) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        fcntl(stream, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    }
    // Unchecked, because some builds of sshd use sockets, which behave like pipes here.
    Ok(Wire::new(
        pipe::Receiver::from_owned_fd_unchecked(stdin)?,
        pipe::Sender::from_owned_fd_unchecked(stdout)?,
        Watch::login(),
    ))
}

/// Returns when nobody reads stdout any more.
async fn stdout_closed() {
    let stdout = io::stdout().as_fd().try_clone_to_owned();
    if let Ok(stdout) = stdout.and_then(|stdout| watch(stdout, Interest::WRITABLE)) {
        while let Ok(mut guard) = stdout.writable().await {
            if guard.ready().is_write_closed() {
                return;
            }
            guard.clear_ready();
        }
    }
    std::future::pending().await
}

/// Announces a daemon that someone else started. Returns the connection, for a link to run over.
async fn call_head(
    ticket: &Ticket,
    call: &Call,
    secret: &Secret,
    announcement: Announcement,
) -> Result<Wire, String> {
    let dialler = Dialler::new(&ticket.links, || Handshake::caller(&ticket.run_key, secret));
    let greeting = Greeting {
        node: call.node,
        announcement,
    };
    let reached = dialler.dial(&call.host, &call.head, |_| ()).await;
    let mut head: Secured = reached.map_err(|attempts| {
        format!(
            "cannot join the launcher on {}: {attempts}\n  \
             it must still be waiting, and have the same secret as this daemon",
            call.host
        )
    })?;
    let answer = async {
        head.send(&greeting).await?;
        head.receive::<Result<(), String>>().await
    };
    match answer.await {
        Ok(Ok(())) => Ok(head.wire),
        Ok(Err(why)) => Err(format!("the launcher on {} refuses: {why}", call.host)),
        Err(error) => Err(format!("lost the launcher on {}: {error}", call.host)),
    }
}
