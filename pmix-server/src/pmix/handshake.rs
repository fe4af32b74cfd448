//! A connection's first message, which says who is calling and in which encoding.
//!
//! The credential in it is only the client's own word, and is ignored: the kernel has been asked.

use std::fmt;

use bytes::Bytes;

use super::{Client, Code, Framing, WireFormat};
use crate::server::Peer;
use crate::wire::{self, Dialect, Infos, Name, Reader};
use crate::{ConnectionId, ExternalClient, ExternalKind, ProcId, Rank, Server, external};

pub const UNTAGGED_BUFFERS: u8 = 1;
/// A namespace is padded to this length.
pub const NAME_BYTES: usize = 256;
/// Older libraries have other encodings, and their handshake does not name one.
const OLDEST_SERVED: [u32; 3] = [2, 1, 0];
/// The status, and the client's peer index.
const RANK_REPLY: [u8; 8] = [0; 8];

/// What a caller says that it is.
#[derive(Clone, Copy)]
pub struct Role(u8);

impl Role {
    const RANK: u8 = 0;
    const NAMELESS_TOOL: u8 = 3;
    const STARTED_TOOL: u8 = 5;
    const NAMELESS_LAUNCHER: u8 = 6;
    pub const STARTED_LAUNCHER: u8 = 8;
    const SINGLETON: u8 = 9;

    fn is_external(self) -> bool {
        (Self::NAMELESS_TOOL..=Self::SINGLETON).contains(&self.0)
    }

    fn has_name(self) -> bool {
        ![Self::NAMELESS_TOOL, Self::NAMELESS_LAUNCHER].contains(&self.0)
    }

    fn may_be_rank(self) -> bool {
        [Self::STARTED_TOOL, Self::STARTED_LAUNCHER].contains(&self.0)
    }

    fn kind(self) -> ExternalKind {
        match self.0 {
            Self::SINGLETON => ExternalKind::Singleton,
            _ => ExternalKind::Tool,
        }
    }
}

/// What is known of an external client until it is admitted.
pub struct ExternalHandshake {
    pub(super) format: WireFormat,
    pub(super) kind: ExternalKind,
    pub(super) namespace: Option<String>,
}

enum Hello {
    /// A process that a daemon started.
    Rank(Framing, Name, Library),
    /// A tool, a launcher or a singleton, with its pid and its command.
    ExternalClient(Role, Option<Name>, Library, Infos),
    /// A scheduler, or a tool of libpmix 3.
    OtherRole,
}

struct Library {
    version: String,
    encoding: String,
    buffers: u8,
}

/// Why a client's libpmix cannot be served. Each variant begins with its version.
enum UnsupportedLibrary {
    TooOld(String),
    Encoding(String, String),
    TaggedBuffers(String),
}

impl fmt::Display for UnsupportedLibrary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooOld(version) => write!(
                f,
                "its libpmix {version:?} is too old; rankrun serves 2.1 and later, \
                 as in Open MPI from 3.1 on"
            ),
            Self::Encoding(version, encoding) => write!(
                f,
                "its libpmix {version:?} chose the encoding {encoding:?}, which is not served; \
                 check that nothing sets PMIX_SERVER_URI variables or PMIX_MCA_bfrops"
            ),
            Self::TaggedBuffers(version) => write!(
                f,
                "its libpmix {version:?} packs type-tagged buffers; \
                 check that nothing changes PMIX_BFROP_BUFFER_TYPE"
            ),
        }
    }
}

fn string(hello: &mut Reader) -> wire::Result<String> {
    Ok(String::from_utf8_lossy(&hello.c_string()?).into_owned())
}

fn name(hello: &mut Reader) -> wire::Result<Name> {
    Ok(Name {
        namespace: string(hello)?,
        rank: u32::from_be_bytes(hello.array()?),
    })
}

fn version_numbers(version: &str) -> [u32; 3] {
    let mut numbers = version.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    std::array::from_fn(|_| numbers.next().and_then(Result::ok).unwrap_or(0))
}

/// Whether a singleton does. In other releases it reads the reply to a tool.
fn reads_a_ranks_reply(WireFormat { version, .. }: WireFormat) -> bool {
    ([5, 0, 9]..[6, 0, 0]).contains(&version) || version >= [6, 1, 0]
}

impl Hello {
    fn parse(body: Bytes) -> wire::Result<Self> {
        let mut hello = Reader::new(Dialect::V3, body);
        // Over TCP the security module comes first, over the Unix socket the namespace.
        match string(&mut hello)? {
            security if ["native", "none", "munge"].contains(&&*security) => {
                Self::over_tcp(&mut hello)
            }
            namespace => Self::over_unix_socket(namespace, &mut hello),
        }
    }

    fn over_tcp(hello: &mut Reader) -> wire::Result<Self> {
        let credential = u32::from_be_bytes(hello.array()?);
        hello.take(credential as usize)?;
        let role = Role(u8::from_be_bytes(hello.array()?));
        if role.0 == Role::RANK {
            let name = name(hello)?;
            let library = Library::parse(string(hello)?, hello)?;
            return Ok(Self::Rank(Framing::Network, name, library));
        }
        if !role.is_external() {
            return Ok(Self::OtherRole);
        }
        let _user_and_group = hello.array::<8>()?;
        let name = role.has_name().then(|| name(hello)).transpose()?;
        let library = Library::parse(string(hello)?, hello)?;
        let _store = hello.c_string()?;
        let about = hello.rest_in(Dialect::V41).infos().unwrap_or_default();
        Ok(Self::ExternalClient(role, name, library, about))
    }

    fn over_unix_socket(namespace: String, hello: &mut Reader) -> wire::Result<Self> {
        let name = Name {
            namespace,
            rank: u32::from_ne_bytes(hello.array()?),
        };
        let version = string(hello)?;
        if version_numbers(&version) >= OLDEST_SERVED {
            let credential = usize::from_ne_bytes(hello.array()?);
            hello.take(credential)?;
            let _security = hello.c_string()?;
        }
        let library = Library::parse(version, hello)?;
        Ok(Self::Rank(Framing::Host, name, library))
    }
}

impl Library {
    fn parse(version: String, hello: &mut Reader) -> wire::Result<Self> {
        let (encoding, [buffers]) = match version_numbers(&version) {
            numbers if numbers < OLDEST_SERVED => Default::default(),
            _ => (string(hello)?, hello.array()?),
        };
        Ok(Self {
            version,
            encoding,
            buffers,
        })
    }

    fn format(&self, framing: Framing) -> Result<WireFormat, UnsupportedLibrary> {
        let (version, numbers) = (self.version.clone(), version_numbers(&self.version));
        if numbers < OLDEST_SERVED {
            return Err(UnsupportedLibrary::TooOld(version));
        }
        let dialect = match &*self.encoding {
            // An external client takes the newest that it knows. The later ones only add types.
            "v41" | "v51" | "v61" => Dialect::V41,
            "v3" | "v21" => Dialect::V3,
            other => return Err(UnsupportedLibrary::Encoding(version, other.into())),
        };
        if self.buffers != UNTAGGED_BUFFERS {
            return Err(UnsupportedLibrary::TaggedBuffers(version));
        }
        Ok(WireFormat {
            framing,
            dialect,
            version: numbers,
        })
    }
}

impl Server {
    pub(super) fn handshake(&mut self, id: ConnectionId, body: Bytes) {
        match Hello::parse(body) {
            Ok(Hello::Rank(framing, name, library)) => {
                // libpmix 4 and 5 hang on an error here, and 6 carries on as a singleton.
                // All fail `PMIx_Init` on an empty reply to their first request.
                let peer = self.admit(framing, &name, &library);
                self.set_peer(id, peer.unwrap_or(Peer::Rejected(framing)));
                self.send(id, RANK_REPLY.to_vec());
            }
            Ok(Hello::ExternalClient(role, name, library, about)) => {
                self.guest_handshake(id, role, name, &library, &about);
            }
            Ok(Hello::OtherRole) => self.refuse_external(id),
            Err(_) => self.close(id),
        }
    }

    fn guest_handshake(
        &mut self,
        id: ConnectionId,
        role: Role,
        name: Option<Name>,
        library: &Library,
        about: &Infos,
    ) {
        let Ok(format) = library.format(Framing::Network) else {
            return self.refuse_external(id);
        };
        // A debugger's daemon is a rank that calls `PMIx_tool_init`.
        let as_rank = name.as_ref().filter(|_| role.may_be_rank());
        if let Some(peer) = as_rank.and_then(|name| self.admit(format.framing, name, library)) {
            self.set_peer(id, peer);
            return self.send_handshake_reply(id, None);
        }
        let namespace = name.map(|name| name.namespace);
        let external = ExternalClient {
            kind: role.kind(),
            namespace: namespace.clone().filter(|name| !name.is_empty()),
            pid: about.number("pmix.ppid"),
            command: about.string("pmix.cmd.line"),
        };
        let handshake = ExternalHandshake {
            format,

            kind: external.kind,
            namespace,
        };
        self.request_admission(id, external::PendingExternal::Pmix(handshake), external);
    }

    fn refuse_external(&mut self, id: ConnectionId) {
        self.send(id, Code::NOT_SUPPORTED.0.to_be_bytes().to_vec());
        self.close(id);
    }

    pub(crate) fn admit_external(
        &mut self,
        id: ConnectionId,
        proc: ProcId,
        handshake: ExternalHandshake,
    ) {
        let given = self.name_of(proc.into());
        // The tool that started this run was the one to answer a handshake.
        if !matches!(handshake.kind, ExternalKind::ParentTool { .. }) {
            if handshake.kind == ExternalKind::Singleton && reads_a_ranks_reply(handshake.format) {
                self.send(id, RANK_REPLY.to_vec());
            } else {
                self.send_handshake_reply(id, handshake.namespace.is_none().then_some(&given));
            }
        }
        let client = Client {
            external: Some(handshake.kind),
            own_namespace: handshake.namespace.or(Some(given.namespace)),
            ..self.new_client(proc, handshake.format)
        };
        self.set_peer(id, Peer::Pmix(Box::new(client)));
    }

    /// A status, the external client's new name, the server's name, and the verdict on the credential.
    fn send_handshake_reply(&mut self, id: ConnectionId, given: Option<&Name>) {
        let mut reply = vec![0; 4];

        for Name { namespace, rank } in given.into_iter().chain([&self.own_name()]) {
            let padded = namespace.bytes().chain(std::iter::repeat(0));
            reply.extend(padded.take(NAME_BYTES - 1).chain([0]));
            reply.extend(rank.to_be_bytes());
        }
        reply.extend([0; 4]);
        self.send(id, reply);
    }

    fn admit(&mut self, framing: Framing, name: &Name, library: &Library) -> Option<Peer> {
        let proc = ProcId {
            job: *self.namespaces.get(&name.namespace)?,
            rank: Rank(name.rank),
        };
        self.jobs.get(&proc.job)?.local.as_ref()?;
        if self.local_rank(proc)?.speaks_pmix {
            return None;
        }
        let format = (library.format(framing))
            .map_err(|why| self.refuse(proc, why))
            .ok()?;
        Some(Peer::Pmix(Box::new(self.new_client(proc, format))))
    }

    fn new_client(&mut self, proc: ProcId, format: WireFormat) -> Client {
        self.update_connected(proc, |rank| rank.speaks_pmix = true);
        Client {
            proc,
            finalized: false,
            external: None,
            own_namespace: None,
            forwarding: Default::default(),
            format,
            interest: Default::default(),
            monitors: Default::default(),
            groups: Default::default(),
            sent_in_bulk: Default::default(),
            sent: Default::default(),
            described: Default::default(),
        }
    }
}
