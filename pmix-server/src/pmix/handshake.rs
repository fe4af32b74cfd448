//! A connection's first message, which says who is calling and in which encoding.
//!
//! The credential in it is only the client's own word, and is ignored: the kernel has been asked.

use bytes::Bytes;

use super::{Client, Code, Framing, Speech};
use crate::server::Peer;
use crate::wire::{self, Dialect, Name, Reader};
use crate::{ConnectionId, Output, ProcId, Rank, Server};

const UNTAGGED_BUFFERS: u8 = 1;

enum Hello {
    /// A process that a daemon started.
    Rank(Framing, Name, Library),
    /// A tool, a launcher or a singleton.
    OtherRole,
}

struct Library {
    version: String,
    encoding: String,
    buffers: u8,
}

fn string(hello: &mut Reader) -> wire::Result<String> {
    Ok(String::from_utf8_lossy(&hello.c_string()?).into_owned())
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
        if hello.array()? != [0] {
            return Ok(Self::OtherRole);
        }
        let name = Name {
            namespace: string(hello)?,
            rank: u32::from_be_bytes(hello.array()?),
        };
        let version = string(hello)?;
        Ok(Self::Rank(
            Framing::Network,
            name,
            Library::parse(version, hello)?,
        ))
    }

    fn over_unix_socket(namespace: String, hello: &mut Reader) -> wire::Result<Self> {
        let name = Name {
            namespace,
            rank: u32::from_ne_bytes(hello.array()?),
        };
        let version = string(hello)?;
        let credential = usize::from_ne_bytes(hello.array()?);
        hello.take(credential)?;
        let _security = hello.c_string()?;
        Ok(Self::Rank(
            Framing::Host,
            name,
            Library::parse(version, hello)?,
        ))
    }
}

impl Library {
    fn parse(version: String, hello: &mut Reader) -> wire::Result<Self> {
        let encoding = string(hello)?;
        let [buffers] = hello.array()?;
        Ok(Self {
            version,
            encoding,
            buffers,
        })
    }

    fn speech(&self, framing: Framing) -> Result<Speech, String> {
        let Self {
            version, encoding, ..
        } = self;
        let dialect = match &**encoding {
            "v41" => Dialect::V41,
            "v3" | "v21" => Dialect::V3,
            _ => {
                return Err(format!(
                    "its libpmix {version:?} chose the encoding {encoding:?}, and only v41 and v3 are served; \
                 check that nothing sets PMIX_SERVER_URI variables or PMIX_MCA_bfrops"
                ));
            }
        };
        if self.buffers != UNTAGGED_BUFFERS {
            return Err(format!(
                "its libpmix {version:?} packs type-tagged buffers; check that nothing changes PMIX_BFROP_BUFFER_TYPE"
            ));
        }
        let mut numbers = version.split(|c: char| !c.is_ascii_digit()).map(str::parse);
        let version = std::array::from_fn(|_| numbers.next().and_then(Result::ok).unwrap_or(0));
        Ok(Speech {
            framing,
            dialect,
            version,
        })
    }
}

impl Server {
    pub(super) fn greet(&mut self, id: ConnectionId, body: Bytes) {
        match Hello::parse(body) {
            Ok(Hello::Rank(framing, name, library)) => {
                let peer = self.admit(framing, &name, &library);
                if let Some(connection) = self.connections.get_mut(&id) {
                    // libpmix 4 and 5 hang on an error here, and 6 carries on as a singleton.
                    // All fail `PMIx_Init` on an empty reply to their first request.
                    connection.peer = peer.unwrap_or(Peer::Unwelcome(framing));
                }
                // The status, and the client's peer index.
                self.send(id, vec![0; 8]);
            }
            Ok(Hello::OtherRole) => {
                self.send(id, Code::NOT_SUPPORTED.0.to_be_bytes().to_vec());
                self.close(id);
            }
            Err(_) => self.close(id),
        }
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
        let speech = (library.speech(framing))
            .map_err(|why| self.outputs.push_back(Output::Refused(proc, why)))
            .ok()?;
        self.change_presence(proc, |rank| rank.speaks_pmix = true);
        Some(Peer::Pmix(Box::new(Client {
            proc,
            finalized: false,
            speech,
            interest: Default::default(),
            groups: Default::default(),
            sent_in_bulk: Default::default(),
            described: Default::default(),
        })))
    }
}
