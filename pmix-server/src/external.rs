//! External clients: tools and singletons, which the runtime serves and did not start.
//!
//! The runtime makes each a job of one rank, so that it spawns, connects and publishes as ranks do.

use crate::ParentAddress;
use serde::{Deserialize, Serialize};

use crate::server::Peer;
use crate::{ConnectionId, LocalJob, Output, ProcId, Rank, Server, SharedLayout, StopAt};
use crate::{pmi, pmix};

/// What an external client says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExternalClient {
    pub kind: ExternalKind,
    pub namespace: Option<String>,
    pub pid: Option<u32>,
    pub command: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExternalKind {
    Singleton,
    Tool,
    /// The tool that started this run, and what it asks of the run's job.
    ParentTool {
        stop_at: Option<StopAt>,
        /// The job goes on when the tool has gone.
        detached: bool,
    },
}

/// The first bytes of the call. The answer is for the server.
pub fn parent_handshake(parent: &ParentAddress, uid: u32, gid: u32) -> Vec<u8> {
    match parent {
        ParentAddress::Tool {
            namespace, rank, ..
        } => pmix::greeting(namespace, *rank, uid, gid),
        ParentAddress::Singleton { .. } => {
            b"cmd=singinit pmi_version=1 pmi_subversion=1 stdio=no authtype=none\n".into()
        }
    }
}

/// How an external client is to be served once it is admitted.
pub enum PendingExternal {
    Pmix(pmix::ExternalHandshake),
    /// With the warning about its directives for the job.
    ParentTool(pmix::ExternalHandshake, Option<String>),
    Pmi1,
}

impl Server {
    pub(crate) fn request_admission(
        &mut self,
        id: ConnectionId,
        pending: PendingExternal,
        external: ExternalClient,
    ) {
        self.set_peer(id, Peer::AwaitingAdmission(pending));
        self.outputs.push_back(Output::ConnectRequest(id, external));
    }

    /// Answers an `Output::ConnectRequest`: the external client is rank 0 of this job.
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
            Some(Peer::AwaitingAdmission(PendingExternal::Pmix(pending))) => {
                self.admit_external(id, proc, pending)
            }
            Some(Peer::AwaitingAdmission(PendingExternal::ParentTool(pending, warning))) => {
                if let Some(job) = self.jobs.get_mut(&proc.job) {
                    job.launch_warning = warning;
                }
                self.admit_external(id, proc, pending)
            }
            Some(Peer::AwaitingAdmission(PendingExternal::Pmi1)) => {
                self.set_peer(id, Peer::Pmi(pmi::Client::new(proc)));
                self.update_connected(proc, |rank| rank.speaks_pmi = true);
            }
            _ => {}
        }
        self.receive(id, &[]);
    }

    /// The other answer to an `Output::ConnectRequest`.
    pub fn reject(&mut self, id: ConnectionId) {
        self.close(id);
    }
}
