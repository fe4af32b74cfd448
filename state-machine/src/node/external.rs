//! The tools and singletons that are connected to this node's server.
//!
//! Each one's namespace lasts until it finalizes or hangs up, or until the head orders its end.

use pmix_server::{ConnectionId, ExternalClient, SharedLayout};

use super::Node;
use crate::tree::{EndedRank, ExternalOrder, ExternalReport, JobReport};
use crate::{Ending, Fault, JobId, LocalEffect, NodeId, Orphans, ProcId, Rank, Singleton};

pub struct External {
    connection: ConnectionId,
    /// The pid of a singleton that this run was started for. Its failure is its job's, as a rank's is.
    singleton: Option<u32>,
}

impl Node {
    pub(super) fn connect_request(&mut self, connection: ConnectionId, peer: ExternalClient) {
        match &self.info {
            Some(here) if self.out.node == NodeId::HEAD => {
                let request =
                    ExternalReport::ConnectRequest(connection, peer, here.environment.clone());
                self.out.report_external(request);
            }
            _ => self.server.reject(connection),
        }
    }

    pub(super) fn obey_external(&mut self, order: ExternalOrder) {
        match order {
            ExternalOrder::Connect(parent) => self.out.effect(LocalEffect::Dial(parent)),
            ExternalOrder::Admit {
                connection,
                layout,
                singleton,
            } => self.admit(connection, layout, singleton),
            ExternalOrder::Reject(connection) => self.server.reject(connection),
            ExternalOrder::Forward(namespace, output, unclaimed) => {
                if let Some(client) = self.externals.get(&namespace) {
                    self.server.forward(client.connection, output, unclaimed);
                }
            }
            ExternalOrder::Flush(namespace) => {
                self.serve();
                let client = self.externals.get(&namespace);
                let flush = client.map(|client| LocalEffect::Flush(client.connection));
                self.out.effects.extend(flush);
            }
        }
    }

    fn admit(
        &mut self,
        connection: ConnectionId,
        layout: SharedLayout,
        singleton: Option<Singleton>,
    ) {
        let client = External {
            connection,
            singleton: singleton.as_ref().map(|singleton| singleton.pid),
        };
        let files = singleton.map(|it| LocalEffect::RegisterCleanup(layout.job, it.files));
        self.out.effects.extend(files);
        self.externals.insert(layout.job, client);
        self.server.welcome(connection, layout);
        self.end_disconnected_externals();
    }

    pub(super) fn flushed(&mut self, connection: ConnectionId) {
        let mut clients = self.externals.iter();
        if let Some((&namespace, _)) = clients.find(|(_, client)| client.connection == connection) {
            self.out.report_external(ExternalReport::Flushed(namespace));
        }
    }

    /// Ends those whose connections have closed.
    pub(super) fn end_disconnected_externals(&mut self) {
        let procs = self
            .externals
            .keys()
            .map(|&job| ProcId { job, rank: Rank(0) });
        let gone = procs.filter(|&proc| !self.server.is_connected(proc));
        for proc in gone.collect::<Vec<_>>() {
            self.fail_external(proc.job, Fault::NotFinalized);
        }
    }

    pub(super) fn fail_external(&mut self, job: JobId, fault: Fault) {
        if let Some(pid) = self.externals.get(&job).and_then(|client| client.singleton) {
            let rank = Rank(0);
            self.out.report_job(
                job,
                JobReport::Failed {
                    rank,
                    pid,
                    fault,
                    core: None,
                },
            );
        }
        self.end_external(job);
    }

    pub(super) fn stop_external(&mut self, job: JobId) {
        if let Some(&External {
            connection,
            singleton: Some(pid),
        }) = self.externals.get(&job)
        {
            // It hears nothing more, or its own complaints would hide the report of the cause.
            self.server.closed(connection);
            self.out.effect(LocalEffect::EndParent(pid));
        }
        self.end_external(job);
    }

    pub(super) fn end_external(&mut self, job: JobId) {
        if self.externals.remove(&job).is_none() {
            return;
        }
        let ended = EndedRank {
            rank: Rank(0),
            ending: Ending::Exited(0),
            initialized: true,
        };
        // It removes the files that the client has registered.
        self.out.effect(LocalEffect::Release(job, Orphans::None));
        self.out.report_job(job, JobReport::Done(vec![ended], None));
        self.end_waits_for(ProcId { job, rank: Rank(0) });
    }
}
