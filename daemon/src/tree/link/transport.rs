//! A byte stream to another daemon, and the means to notice that its node is cut off.
//!
//! Silence proves nothing, since a daemon may be stopped or starved. Only its kernel's silence
//! does. A TCP timeout on the stream itself would also fire when a stopped daemon's buffers are
//! full, so each stream has a second, idle connection that the kernels keep probing.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use nix::{libc, setsockopt_impl, sockopt_impl};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};

use crate::os::tcp_table::{Ends, TcpTable};

/// Since Linux 6.15.
const TCP_RTO_MAX_MS: libc::c_int = 44;
const LONGEST_TIMEOUT_MS: u32 = i32::MAX as u32;

sockopt_impl!(TcpRtoMax, SetOnly, libc::IPPROTO_TCP, TCP_RTO_MAX_MS, usize);

pub struct Transport {
    pub reader: Box<dyn AsyncRead + Unpin>,
    pub writer: Box<dyn AsyncWrite + Unpin>,
    pub keepalive: Keepalive,
}

pub enum Keepalive {
    Connection(TcpStream),
    /// The stream is this daemon's ssh login, which sshd serves on this socket.
    Login(Ends),
    /// Whatever carries the stream will close it.
    None,
}

impl Transport {
    pub fn new(
        reader: impl AsyncRead + Unpin + 'static,
        writer: impl AsyncWrite + Unpin + 'static,
        keepalive: Keepalive,
    ) -> Self {
        Self {
            reader: Box::new(reader),
            writer: Box::new(writer),
            keepalive,
        }
    }

    /// It has no keepalive yet.
    pub fn tcp(stream: TcpStream, give_up_after: Duration) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        setsockopt(&stream, sockopt::TcpUserTimeout, &LONGEST_TIMEOUT_MS)?;
        // So the stream resumes soon after a cut. Older kernels may take as long again as it lasted.
        // The kernel gives up after 15 unanswered window probes, which must outlast any allowed cut.
        let backoff = (give_up_after / 12).as_millis().clamp(1000, 120_000);
        let _ = setsockopt(&stream, TcpRtoMax, &(backoff as usize));
        let (reader, writer) = stream.into_split();
        Ok(Self::new(reader, writer, Keepalive::None))
    }
}

fn probe_interval(give_up_after: Duration) -> Duration {
    Duration::from_secs((give_up_after.as_secs() / 30).clamp(1, 60))
}

impl Keepalive {
    pub fn connection(stream: TcpStream, give_up_after: Duration) -> io::Result<Self> {
        let interval = probe_interval(give_up_after);
        // The last answer may be an interval older than the cut.
        let timeout = give_up_after.saturating_add(interval).as_millis();
        let timeout = timeout.min(LONGEST_TIMEOUT_MS.into()) as u32;
        setsockopt(&stream, sockopt::KeepAlive, &true)?;
        setsockopt(&stream, sockopt::TcpKeepIdle, &(interval.as_secs() as u32))?;
        setsockopt(
            &stream,
            sockopt::TcpKeepInterval,
            &(interval.as_secs() as u32),
        )?;
        setsockopt(&stream, sockopt::TcpUserTimeout, &timeout)?;
        Ok(Self::Connection(stream))
    }

    pub fn login() -> Self {
        let connection = std::env::var("SSH_CONNECTION").unwrap_or_default();
        let words: Vec<_> = connection.split(' ').collect();
        let end = |at: usize| {
            let without_zone = words.get(at)?.split('%').next()?;
            let port = words.get(at + 1)?.parse().ok()?;
            Some(SocketAddr::new(without_zone.parse().ok()?, port))
        };
        match (end(0), end(2)) {
            (Some(other), Some(own)) => Self::Login(Ends { own, other }),
            _ => Self::None,
        }
    }

    pub(crate) fn ends(&self) -> Option<Ends> {
        match self {
            Self::Connection(stream) => Some(Ends {
                own: stream.local_addr().ok()?,
                other: stream.peer_addr().ok()?,
            }),
            Self::Login(ends) => Some(*ends),
            Self::None => None,
        }
    }

    /// Returns when the peer's node has been unreachable for `give_up_after`.
    pub async fn lost(&mut self, give_up_after: Duration) {
        match self {
            Self::Connection(stream) => match stream.read_u8().await {
                Err(error) if !is_closed(&error) => {}
                // The stream's own end is on its way, behind its last bytes.
                _ => sleep(give_up_after).await,
            },
            Self::Login(socket) => {
                // sshd owns the connection, and the kernel has no event for onlookers.
                let (mut table, mut answered) = (TcpTable::default(), Instant::now());
                while answered.elapsed() < give_up_after {
                    sleep(probe_interval(give_up_after).max(give_up_after / 6)).await;
                    if !table.retransmits(*socket) {
                        answered = Instant::now();
                    }
                }
            }
            Self::None => std::future::pending().await,
        }
    }
}

pub fn is_closed(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
}
