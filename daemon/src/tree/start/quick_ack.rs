//! Spares an ssh login its waits for delayed acknowledgements.
//!
//! ssh and sshd leave Nagle's algorithm on until the session begins. Two or three times a login,
//! one holds a message back until the last is acknowledged, which the other's kernel puts off for
//! 40 ms. ssh has no option against that, so we borrow its socket and set the kernel's. Nothing is
//! read or written. Where the kernel does not lend it, the login takes its usual time.

use std::io;
use std::net::TcpStream;
use std::ops::Range;
use std::os::fd::{OwnedFd, RawFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::sockopt::set_tcp_quickack;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use rustix::thread::{SecureComputingMode, secure_computing_mode};
use tokio::io::Interest;
use tokio::time::sleep;

use crate::os::readiness::watch;
use crate::tree::{Task, spawn};

/// ssh closes all that it inherits, so only a name service's files come before its socket.
const DESCRIPTORS: Range<RawFd> = 3..8;
/// Nothing announces the socket. The pause between looks doubles, and they end after 4 s.
const FIRST_PAUSE: Duration = Duration::from_millis(4);
const LOOKS: u32 = 10;

/// Goes on until the task is dropped. The child must not have been reaped.
pub fn enable(ssh: u32) -> Task {
    let process = open_process(ssh);
    spawn(async move {
        if let Err(error) = async { tune_socket_of(process?).await }.await {
            tracing::debug!(target: "plm", "cannot set quick ACK for the ssh with pid {ssh}: {error}");
        }
    })
}

fn open_process(child: u32) -> io::Result<OwnedFd> {
    // systemd's usual filter kills a process that asks for another's descriptor.
    if secure_computing_mode()? != SecureComputingMode::Disabled {
        return Err(io::Error::other("system calls are filtered"));
    }
    let pid = Pid::from_raw(child.cast_signed()).ok_or(Errno::SRCH)?;
    Ok(pidfd_open(pid, PidfdFlags::empty())?)
}

/// `None` if ssh goes through a proxy or a shared connection.
async fn await_connection(process: OwnedFd) -> io::Result<Option<TcpStream>> {
    for look in 0..LOOKS {
        sleep(FIRST_PAUSE * (1 << look)).await;
        for number in DESCRIPTORS {
            match pidfd_getfd(&process, number, PidfdGetfdFlags::empty()).map(TcpStream::from) {
                // Only TCP takes the option.
                Ok(file) if file.peer_addr().is_ok() && file.set_nodelay(true).is_ok() => {
                    return Ok(Some(file));
                }
                Ok(_) | Err(Errno::BADF) => {}
                Err(refusal) => return Err(refusal.into()),
            }
        }
    }
    Ok(None)
}

/// The kernel forgets the option as the two sides take turns, so each arrival renews it.
async fn tune_socket_of(process: OwnedFd) -> io::Result<()> {
    let Some(socket) = await_connection(process).await? else {
        return Ok(());
    };
    // ssh may read an arrival before we look. It then shows only as a report of being writable.
    let socket = watch(
        OwnedFd::from(socket),
        Interest::READABLE | Interest::WRITABLE,
    )?;
    loop {
        let mut arrival = socket.writable().await?;
        if arrival.ready().is_write_closed() {
            return Ok(());
        }
        arrival.clear_ready();
        set_tcp_quickack(&socket, true)?;
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::TcpListener;

    use rustix::net::sockopt::tcp_quickack;
    use tokio::process::Command;
    use tokio::time::timeout;

    use super::*;

    async fn until(holds: impl Fn() -> bool) {
        while !holds() {
            sleep(Duration::from_millis(1)).await;
        }
    }

    #[tokio::test]
    async fn the_child_s_socket_sends_at_once_and_acknowledges_every_arrival() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let mut server = listener.accept().unwrap().0;
        server.set_nodelay(true).unwrap();
        // Behind a file, as with a name service. It reads all that arrives, as ssh does.
        let mut child = Command::new("sh");
        child.args(["-c", "exec cat 3</dev/null 4<&0 >/dev/null"]);
        child.stdin(OwnedFd::from(client.try_clone().unwrap()));
        let child = child.kill_on_drop(true).spawn().unwrap();
        let observing = async {
            until(|| client.nodelay().unwrap()).await;
            for _ in 0..5 {
                set_tcp_quickack(&client, false).unwrap();
                server.write_all(b"x").unwrap();
                until(|| tcp_quickack(&client).unwrap()).await;
            }
        };
        tokio::select! {
            ended = async { tune_socket_of(open_process(child.id().unwrap())?).await } => {
                // As in a container.
                let refusal = ended.unwrap_err();
                assert!(std::env::var_os("CI").is_none(), "{refusal}");
                writeln!(io::stderr(), "NOT RUN: borrowing a socket: {refusal}").unwrap();
            }
            observed = timeout(Duration::from_secs(30), observing) => observed.unwrap(),
        }
    }
}
