//! Asks the kernel which user is at the other end of a loopback TCP connection.
//!
//! A socket that has been closed is listed as root's, with inode 0, so only an established one
//! with an inode counts.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::SocketAddrV4;
use std::os::fd::OwnedFd;

use netlink_packet_core::{NLM_F_REQUEST, NetlinkHeader, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::SockDiagMessage;
use netlink_packet_sock_diag::constants::{AF_INET, IPPROTO_TCP, TCP_ESTABLISHED};
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, SocketId, StateFlags};
use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send, socket_with,
};

/// The table is read in pieces, and can miss a socket when others come and go meanwhile.
const TABLE_READINGS: usize = 3;

pub(super) struct TcpOwners {
    listener: SocketAddrV4,
    diagnostics: Option<OwnedFd>,
}

#[derive(Debug, PartialEq, Eq)]
struct Entry {
    state: u8,
    user: u32,
    inode: u64,
}

impl TcpOwners {
    pub fn new(listener: SocketAddrV4) -> Self {
        Self {
            listener,
            diagnostics: None,
        }
    }

    pub fn user_of(&mut self, peer: SocketAddrV4) -> Option<u32> {
        let entry = self.ask_diagnostics(peer);
        let entry = entry.or_else(|| (0..TABLE_READINGS).find_map(|_| self.search_table(peer)))?;
        (entry.state == TCP_ESTABLISHED && entry.inode != 0).then_some(entry.user)
    }

    fn ask_diagnostics(&mut self, peer: SocketAddrV4) -> Option<Entry> {
        let request = self.request(peer);
        let socket = self.diagnostics.take().or_else(|| {
            let (kind, protocol) = (SocketType::DGRAM, Some(netlink::SOCK_DIAG));
            socket_with(AddressFamily::NETLINK, kind, SocketFlags::CLOEXEC, protocol).ok()
        })?;
        send(&socket, &request, SendFlags::DONTWAIT).ok()?;
        // The kernel has answered by the time `send` returns.
        let mut answer = [0; 1024];
        let (size, _) = recv(&socket, &mut answer, RecvFlags::DONTWAIT).ok()?;
        // Only a socket with no answer outstanding is used again.
        self.diagnostics = Some(socket);
        match NetlinkMessage::deserialize(&answer[..size]).ok()?.payload {
            NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(response)) => Some(Entry {
                state: response.header.state,
                user: response.header.uid,
                inode: response.header.inode.into(),
            }),
            _ => None,
        }
    }

    fn request(&self, peer: SocketAddrV4) -> Vec<u8> {
        let request = SockDiagMessage::InetRequest(InetRequest {
            family: AF_INET,
            protocol: IPPROTO_TCP,
            extensions: ExtensionFlags::empty(),
            states: StateFlags::all(),
            socket_id: SocketId {
                source_port: peer.port(),
                destination_port: self.listener.port(),
                source_address: (*peer.ip()).into(),
                destination_address: (*self.listener.ip()).into(),
                interface_id: 0,
                cookie: [0xff; 8],
            },
        });
        let mut header = NetlinkHeader::default();
        header.flags = NLM_F_REQUEST;
        let mut message = NetlinkMessage::new(header, request.into());
        message.finalize();
        let mut bytes = vec![0; message.buffer_len()];
        message.serialize(&mut bytes);
        bytes
    }

    /// For containers that deny socket diagnostics.
    fn search_table(&self, peer: SocketAddrV4) -> Option<Entry> {
        let spelled = |address: SocketAddrV4| {
            let ip = u32::from_ne_bytes(address.ip().octets());
            format!("{ip:08X}:{:04X}", address.port())
        };
        let ends = format!(" {} {} ", spelled(peer), spelled(self.listener));
        let table = BufReader::new(File::open("/proc/net/tcp").ok()?);
        table.lines().map_while(Result::ok).find_map(|line| {
            let fields: Vec<_> = line.split_once(&ends)?.1.split_whitespace().collect();
            Some(Entry {
                state: u8::from_str_radix(fields.first()?, 16).ok()?,
                user: fields.get(4)?.parse().ok()?,
                inode: fields.get(6)?.parse().ok()?,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use std::net::{SocketAddr, TcpListener, TcpStream};

    use super::*;

    fn connection() -> (TcpOwners, SocketAddrV4, TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (server, peer) = listener.accept().unwrap();
        let (SocketAddr::V4(own), SocketAddr::V4(peer)) = (server.local_addr().unwrap(), peer)
        else {
            unreachable!("the listener is IPv4");
        };
        (TcpOwners::new(own), peer, client, server)
    }

    #[test]
    fn diagnostics_and_the_table_agree_on_the_peer() {
        let (mut owners, peer, _client, _server) = connection();
        assert_eq!(owners.user_of(peer), Some(nix::unistd::geteuid().as_raw()));
        let listed = (0..TABLE_READINGS).find_map(|_| owners.search_table(peer));
        assert!(listed.is_some());
        assert_eq!(owners.ask_diagnostics(peer), listed);
    }

    #[test]
    fn a_peer_that_has_closed_does_not_pass_for_root() {
        let (mut owners, peer, client, _server) = connection();
        drop(client);
        assert_eq!(owners.user_of(peer), None);
    }
}
