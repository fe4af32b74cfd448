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

use super::wire::VERSION;
use crate::local::{run_directories, scratch_roots};

const SOCKET: &str = "head.socket";
/// Lines of text: the version, the pid, whether the head is persistent, and the run's name.
const CARD: &str = "head.card";

/// A head that runs on this node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeadInfo {
    pub socket: PathBuf,
    pub pid: u32,
    pub name: String,
    pub persistent: bool,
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

pub(crate) fn live_head(directory: &Path) -> Option<HeadInfo> {
    let socket = directory.join(SOCKET);
    // A full backlog belongs to a head that lives.
    if dial(&socket).is_err_and(|error| error.kind() != io::ErrorKind::WouldBlock) {
        return None;
    }
    let card = fs::read_to_string(directory.join(CARD)).ok()?;
    let mut lines = card.splitn(4, '\n').skip(1);
    Some(HeadInfo {
        socket,
        pid: lines.next()?.parse().ok()?,
        persistent: lines.next()?.parse().ok()?,
        name: lines.next()?.into(),
    })
}

/// The card is complete before the socket exists.
pub(super) fn listen(
    directory: &Path,
    name: &str,
    persistent: bool,
) -> io::Result<(UnixListener, PathBuf)> {
    let pid = std::process::id();
    let card = format!("{VERSION}\n{pid}\n{persistent}\n{name}");
    fs::write(directory.join(CARD), card)?;
    let socket = directory.join(SOCKET);
    let listener = by_short_path(&socket, |path| UnixListener::bind(path))?;
    listener.set_nonblocking(true)?;
    Ok((listener, socket))
}

/// Connects to a head of this user and this version.
pub(super) fn connect(socket: &Path) -> io::Result<UnixStream> {
    let stream = dial(socket)?;
    let card = fs::read_to_string(socket.with_file_name(CARD))?;
    let version = card.lines().next().unwrap_or_default();
    if version != VERSION {
        let why = format!("it runs {version}, and this is {VERSION}");
        return Err(io::Error::other(why));
    }
    stream.set_nonblocking(false)?;
    Ok(stream)
}

fn dial(path: &Path) -> io::Result<UnixStream> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let stream = socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
    by_short_path(path, |path| {
        Ok(socket::connect(stream.as_raw_fd(), &UnixAddr::new(path)?)?)
    })?;
    check_peer(&stream)?;
    Ok(stream.into())
}

/// Refuses a peer that the kernel knows as another user.
pub(super) fn check_peer(stream: &impl AsFd) -> io::Result<()> {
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
