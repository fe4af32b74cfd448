//! Guests: tools and singletons, which the runtime serves and did not start.
//!
//! The runtime makes each a job of one rank, so that it spawns, connects and publishes as ranks do.

use serde::{Deserialize, Serialize};

use crate::server::Peer;
use crate::{ConnectionId, LocalJob, Output, ProcId, Rank, Server, SharedLayout, StopAt};
use crate::{pmi1, pmix};

/// What a guest says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guest {
    pub kind: GuestKind,
    pub namespace: Option<String>,
    pub pid: Option<u32>,
    pub command: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GuestKind {
    Singleton,
    Tool,
    /// The tool that started this run, and what it asks of the run's job.
    Inviter {
        stop_at: Option<StopAt>,
        /// The job goes on when the tool has gone.
        detached: bool,
    },
}

/// The process that started this run listens on a loopback port, and waits to be called.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Invitation {
    /// With the namespace and rank under which the tool expects the call.
    Tool {
        port: u16,
        namespace: String,
        rank: u32,
    },
    /// MPICH's, which speaks PMI-1.
    Singleton { port: u16 },
}

impl Invitation {
    pub fn port(&self) -> u16 {
        match *self {
            Self::Tool { port, .. } | Self::Singleton { port } => port,
        }
    }

    /// The first bytes of the call. The answer is for the server.
    pub fn greeting(&self, uid: u32, gid: u32) -> Vec<u8> {
        match self {
            Self::Tool {
                namespace, rank, ..
            } => pmix::greeting(namespace, *rank, uid, gid),
            Self::Singleton { .. } => {
                b"cmd=singinit pmi_version=1 pmi_subversion=1 stdio=no authtype=none\n".into()
            }
        }
    }
}

/// How a guest is to be served once it is admitted.
pub enum PendingGuest {
    Pmix(pmix::GuestHandshake),
    Pmi1,
}

impl Server {
    pub(crate) fn request_admission(
        &mut self,
        id: ConnectionId,
        pending: PendingGuest,
        guest: Guest,
    ) {
        self.set_peer(id, Peer::AwaitingAdmission(pending));
        self.outputs.push_back(Output::Knocked(id, guest));
    }

    /// Answers an `Output::Knocked`: the guest is rank 0 of this job.
    pub fn welcome(&mut self, id: ConnectionId, layout: SharedLayout) {
        let proc = ProcId {
            job: layout.job,
            rank: Rank(0),
        };
        let local = LocalJob {
            directory: self.site.endpoints.directory.clone(),
            ..LocalJob::default()
        };
        self.add_job(layout, local);
        match self.set_peer(id, Peer::AwaitingHandshake) {
            Some(Peer::AwaitingAdmission(PendingGuest::Pmix(pending))) => {
                self.admit_guest(id, proc, pending)
            }
            Some(Peer::AwaitingAdmission(PendingGuest::Pmi1)) => {
                self.set_peer(id, Peer::Pmi1(pmi1::Client::new(proc)));
                self.update_connected(proc, |rank| rank.speaks_pmi1 = true);
            }
            _ => {}
        }
        self.receive(id, &[]);
    }

    /// The other answer to an `Output::Knocked`.
    pub fn turn_away(&mut self, id: ConnectionId) {
        self.close(id);
    }
}
