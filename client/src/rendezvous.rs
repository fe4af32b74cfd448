//! The head's socket and its card in the run directory, and how other processes find them.
//!
//! A head is alive if its socket takes a connection. The kernel answers that, even while the head
//! is stopped.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use nix::libc;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, UnixAddr, sockopt};
use nix::unistd::geteuid;

use crate::handshake::BUILD;
use crate::session_directory::{run_directories, scratch_roots};
use crate::{AllocationId, Connection};

const SOCKET: &str = "head.socket";
/// Four lines, which every build reads alike: `rankrun BUILD` or `rankrun BUILD in ALLOCATION`, the
/// pid, whether the head is persistent, and the run's name.
const CARD: &str = "head.card";

/// A head of this user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeadInfo {
    /// For a head on another host, the file that says how to reach it.
    pub socket: PathBuf,
    /// `None` for this one.
    pub host: Option<String>,
    pub pid: u32,
    pub name: String,
    pub persistent: bool,
    pub build: String,
    pub allocation: Option<AllocationId>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot reach the head at {path}: {1}", path = .0.display())]
    Unreachable(PathBuf, io::Error),
    #[error(
        "{name} runs another build of rankrun ({build}), and this is {own}\n  \
        try: use the rankrun that started it, or stop it and its jobs with: kill {pid}",
        name = .0.name, build = .0.build, own = *BUILD, pid = .0.pid
    )]
    OtherBuild(Box<HeadInfo>),
}

/// This user's live heads, by pid. Without a root, those under `TMPDIR` and its fallbacks.
pub fn running_heads(scratch_root: Option<&OsStr>) -> Vec<HeadInfo> {
    let roots = scratch_roots(scratch_root);
    let roots: BTreeSet<_> = roots.iter().flat_map(fs::canonicalize).collect();
    let directories = roots.iter().flat_map(|root| run_directories(root));
    let mut heads: Vec<_> = directories.filter_map(|it| live_head(&it)).collect();
    heads.sort_by_key(|head| head.pid);
    heads
}

pub fn live_head(directory: &Path) -> Option<HeadInfo> {
    let socket = directory.join(SOCKET);
    // A full backlog belongs to a head that lives.
    if dial(&socket).is_err_and(|error| error.kind() != io::ErrorKind::WouldBlock) {
        return None;
    }
    read_card(socket)
}

fn read_card(socket: PathBuf) -> Option<HeadInfo> {
    let card = fs::read_to_string(socket.with_file_name(CARD)).ok()?;
    let mut lines = card.splitn(4, '\n');
    let mut origin = lines.next()?.strip_prefix("rankrun ")?.splitn(2, " in ");
    Some(HeadInfo {
        socket,
        host: None,
        build: origin.next()?.into(),
        allocation: origin.next().and_then(AllocationId::parse),
        pid: lines.next()?.parse().ok()?,
        persistent: lines.next()?.parse().ok()?,
        name: lines.next()?.into(),
    })
}

/// The card is complete before the socket exists.
pub fn listen(
    directory: &Path,
    name: &str,
    persistent: bool,
) -> io::Result<(UnixListener, PathBuf)> {
    let pid = std::process::id();
    let within = AllocationId::of_this_process().map_or(String::new(), |it| format!(" in {it}"));
    let build = &*BUILD;
    let card = format!("rankrun {build}{within}\n{pid}\n{persistent}\n{name}");
    fs::write(directory.join(CARD), card)?;
    let socket = directory.join(SOCKET);
    let listener = by_short_path(&socket, |path| UnixListener::bind(path))?;
    listener.set_nonblocking(true)?;
    Ok((listener, socket))
}

impl Connection {
    /// Connects to another process's head, of this user and this build.
    pub fn open(socket: &Path) -> Result<Self, ConnectError> {
        let failed = |error| ConnectError::Unreachable(socket.into(), error);
        // Without a card, it is left to the head to refuse the greeting.
        let other = read_card(socket.into()).filter(|head| head.build != *BUILD);
        loop {
            let stream = dial(socket).map_err(failed)?;
            if let Some(head) = other {
                return Err(ConnectError::OtherBuild(Box::new(head)));
            }
            stream.set_nonblocking(false).map_err(failed)?;
            match Self::over(stream.into()) {
                // A head that many dial at once closes the oldest that have not greeted it yet.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
                greeted => return greeted.map_err(failed),
            }
        }
    }
}

pub fn dial(path: &Path) -> io::Result<UnixStream> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let stream = socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
    by_short_path(path, |path| {
        Ok(socket::connect(stream.as_raw_fd(), &UnixAddr::new(path)?)?)
    })?;
    check_peer(&stream)?;
    Ok(stream.into())
}

/// Refuses a peer that the kernel knows as another user.
pub fn check_peer(stream: &impl AsFd) -> io::Result<()> {
    let owner = socket::getsockopt(stream, sockopt::PeerCredentials)?.uid();
    if owner == geteuid().as_raw() {
        return Ok(());
    }
    Err(io::Error::other(format!("it belongs to user {owner}")))
}

/// A socket's address holds only 107 bytes, so a longer one's directory is named by a descriptor.
fn by_short_path<T>(socket: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    if UnixAddr::new(socket).is_ok() {
        return act(socket);
    }
    let directory = File::options()
        .read(true)
        .custom_flags(libc::O_PATH | libc::O_DIRECTORY)
        .open(socket.with_file_name("."))?;
    let short = PathBuf::from(format!("/proc/self/fd/{}", directory.as_raw_fd()));
    act(&short.join(socket.file_name().unwrap_or_default()))
}
