//! Connects to the tool or the singleton that started this run, and that listens for it.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::OwnedFd;

use nix::unistd::{getegid, geteuid};
use state_machine::ParentAddress;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::os::tcp_table::{Ends, TcpTable};

#[derive(Debug, thiserror::Error)]
#[error("cannot reach the process that started rankrun, at {0}: {1}")]
pub(crate) struct Unreachable(SocketAddrV4, io::Error);

pub(crate) async fn connect_to_parent(parent: &ParentAddress) -> Result<OwnedFd, Unreachable> {
    let address = SocketAddrV4::new(Ipv4Addr::LOCALHOST, parent.port());
    call(address, parent)
        .await
        .map_err(|error| Unreachable(address, error))
}

async fn call(address: SocketAddrV4, parent: &ParentAddress) -> io::Result<OwnedFd> {
    let user = geteuid().as_raw();
    let mut stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let greeting = pmix_server::parent_handshake(parent, user, getegid().as_raw());
    stream.write_all(&greeting).await?;
    // Its socket has an owner only once it has been accepted. There is no time limit, as the
    // caller may itself be under a debugger.
    if stream.peek(&mut [0]).await? == 0 {
        return Err(io::Error::other("it hung up"));
    }
    let (own, other) = (address.into(), stream.local_addr()?);
    if TcpTable::default().user_of(Ends { own, other }) != Some(user) {
        return Err(io::Error::other("the port is not this user's"));
    }
    Ok(stream.into_std()?.into())
}
