//! Asks the kernel about a TCP socket of another process.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};

use netlink_packet_core::{NLM_F_REQUEST, NetlinkHeader, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::SockDiagMessage;
use netlink_packet_sock_diag::constants::{
    AF_INET, AF_INET6, IPPROTO_TCP, TCP_ESTABLISHED, TCP_LISTEN,
};
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, SocketId, StateFlags, Timer};
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket,
};

/// The table is read in pieces, and can miss a socket when others come and go meanwhile.
const TABLE_READINGS: usize = 3;

/// Names a socket.
#[derive(Clone, Copy)]
pub(crate) struct Ends {
    pub own: SocketAddr,
    pub other: SocketAddr,
}

#[derive(Default)]
pub(crate) struct TcpTable {
    diagnostics: Option<OwnedFd>,
}

#[derive(Debug, PartialEq, Eq)]
struct Entry {
    state: u8,
    retransmits: bool,
    user: u32,
    inode: u64,
}

impl TcpTable {
    /// A socket that has been closed is listed as root's, with inode 0, so only an established one
    /// with an inode counts.
    pub fn user_of(&mut self, socket: Ends) -> Option<u32> {
        let entry = self.find(socket)?;
        (entry.state == TCP_ESTABLISHED && entry.inode != 0).then_some(entry.user)
    }

    /// Whether what the socket has sent goes unanswered.
    pub fn retransmits(&mut self, socket: Ends) -> bool {
        self.find(socket).is_some_and(|entry| entry.retransmits)
    }

    fn find(&mut self, socket: Ends) -> Option<Entry> {
        // Diagnostics answer with the port's listener where they miss, as for a link-local address.
        let entry = (self.ask_diagnostics(socket)).filter(|entry| entry.state != TCP_LISTEN);
        entry.or_else(|| (0..TABLE_READINGS).find_map(|_| search_table(socket)))
    }

    fn ask_diagnostics(&mut self, about: Ends) -> Option<Entry> {
        let socket = self.diagnostics.take().or_else(|| {
            let (kind, protocol) = (SockType::Datagram, SockProtocol::NetlinkSockDiag);
            socket(
                AddressFamily::Netlink,
                kind,
                SockFlag::SOCK_CLOEXEC,
                protocol,
            )
            .ok()
        })?;
        send(socket.as_raw_fd(), &request(about), MsgFlags::MSG_DONTWAIT).ok()?;
        // The kernel has answered by the time `send` returns.
        let mut answer = [0; 1024];
        let size = recv(socket.as_raw_fd(), &mut answer, MsgFlags::MSG_DONTWAIT).ok()?;
        // Only a socket with no answer outstanding is used again.
        self.diagnostics = Some(socket);
        match NetlinkMessage::deserialize(&answer[..size]).ok()?.payload {
            NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(response)) => Some(Entry {
                state: response.header.state,
                retransmits: matches!(response.header.timer, Some(Timer::Retransmit(_, 1..))),
                user: response.header.uid,
                inode: response.header.inode.into(),
            }),
            _ => None,
        }
    }
}

fn request(Ends { own, other }: Ends) -> Vec<u8> {
    let request = SockDiagMessage::InetRequest(InetRequest {
        family: if own.is_ipv4() { AF_INET } else { AF_INET6 },
        protocol: IPPROTO_TCP,
        extensions: ExtensionFlags::empty(),
        states: StateFlags::all(),
        socket_id: SocketId {
            source_port: own.port(),
            destination_port: other.port(),
            source_address: own.ip(),
            destination_address: other.ip(),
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

/// For containers that deny socket diagnostics. It takes milliseconds, however few sockets there are.
fn search_table(Ends { own, other }: Ends) -> Option<Entry> {
    let search = |table, own, other| {
        let ends = format!(" {} {} ", spelled(own), spelled(other));
        let table = BufReader::new(File::open(table).ok()?);
        table.lines().map_while(Result::ok).find_map(|line| {
            let fields: Vec<_> = line.split_once(&ends)?.1.split_whitespace().collect();
            Some(Entry {
                state: u8::from_str_radix(fields.first()?, 16).ok()?,
                retransmits: u32::from_str_radix(fields.get(3)?, 16).ok()? > 0,
                user: fields.get(4)?.parse().ok()?,
                inode: fields.get(6)?.parse().ok()?,
            })
        })
    };
    // An IPv6 socket can carry IPv4.
    let mapped = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => (ip.to_ipv6_mapped(), address.port()).into(),
        IpAddr::V6(_) => address,
    };
    let plain = own.is_ipv4().then(|| search("/proc/net/tcp", own, other));
    (plain.flatten()).or_else(|| search("/proc/net/tcp6", mapped(own), mapped(other)))
}

fn spelled(address: SocketAddr) -> String {
    let octets = match address.ip() {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let words = octets.as_chunks().0.iter().copied().map(u32::from_ne_bytes);
    let ip: String = words.map(|word| format!("{word:08X}")).collect();
    format!("{ip}:{:04X}", address.port())
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    /// The client's socket, the client and the server.
    fn connection(at: &str) -> (Ends, TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let other = listener.local_addr().unwrap();
        let client = TcpStream::connect((at, other.port())).unwrap();
        let (server, own) = listener.accept().unwrap();
        (Ends { own, other }, client, server)
    }

    #[test]
    fn diagnostics_and_the_table_agree_on_the_peer() {
        for at in ["127.0.0.1", "::ffff:127.0.0.1"] {
            let (mut table, (ends, _client, _server)) = (TcpTable::default(), connection(at));
            assert_eq!(table.user_of(ends), Some(nix::unistd::geteuid().as_raw()));
            let listed = (0..TABLE_READINGS).find_map(|_| search_table(ends));
            assert!(listed.is_some());
            assert_eq!(table.ask_diagnostics(ends), listed);
        }
    }

    #[test]
    fn a_peer_that_has_closed_does_not_pass_for_root() {
        let (ends, client, _server) = connection("127.0.0.1");
        drop(client);
        assert_eq!(TcpTable::default().user_of(ends), None);
    }
}
