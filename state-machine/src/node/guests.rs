//! The tools and singletons that are connected to this node's server.
//!
//! A guest's job lasts until it finalizes or hangs up, or until the head orders its end.

use pmix_server::{ConnectionId, ExternalClient, SharedLayout};

use super::Node;
use crate::tree::{EndedRank, GuestOrder, GuestReport, JobReport, Report};
use crate::{Fault, JobId, LocalEffect, NodeId, Orphans, ProcId, Rank, Singleton};

pub struct Visit {
    connection: ConnectionId,
    /// The pid of a singleton that this run was started for. Its failure is its job's, as a rank's is.
    singleton: Option<u32>,
}

impl Node {
    pub(super) fn knocked(&mut self, connection: ConnectionId, guest: ExternalClient) {
        match &self.info {
            Some(here) if self.out.node == NodeId::HEAD => {
                let knock =
                    GuestReport::ConnectRequest(connection, guest, here.environment.clone());
                self.out
                    .reports
                    .push_back(Report::ExternalClient(Box::new(knock)));
            }
            _ => self.server.reject(connection),
        }
    }

    pub(super) fn obey_about_guest(&mut self, order: GuestOrder) {
        match order {
            GuestOrder::Accept(parent) => self.out.effects.push(LocalEffect::Dial(parent)),
            GuestOrder::Welcome {
                connection,
                layout,
                singleton,
            } => self.welcome(connection, layout, singleton),
            GuestOrder::Reject(connection) => self.server.reject(connection),
            GuestOrder::Forward(guest, output, unclaimed) => {
                if let Some(visit) = self.guests.get(&guest) {
                    self.server.forward(visit.connection, output, unclaimed);
                }
            }
            GuestOrder::Flush(guest) => {
                self.serve();
                let visit = self.guests.get(&guest);
                let flush = visit.map(|visit| LocalEffect::Flush(visit.connection));
                self.out.effects.extend(flush);
            }
        }
    }

    fn welcome(
        &mut self,
        connection: ConnectionId,
        layout: SharedLayout,
        singleton: Option<Singleton>,
    ) {
        let visit = Visit {
            connection,
            singleton: singleton.as_ref().map(|singleton| singleton.pid),
        };
        let files = singleton.map(|it| LocalEffect::RegisterCleanup(layout.job, it.files));
        self.out.effects.extend(files);
        self.guests.insert(layout.job, visit);
        self.server.welcome(connection, layout);
        self.miss_guests();
    }

    pub(super) fn flushed(&mut self, connection: ConnectionId) {
        let mut visits = self.guests.iter();
        if let Some((&guest, _)) = visits.find(|(_, visit)| visit.connection == connection) {
            let flushed = Box::new(GuestReport::Flushed(guest));
            self.out.reports.push_back(Report::ExternalClient(flushed));
        }
    }

    /// Sees off those whose connections have closed.
    pub(super) fn miss_guests(&mut self) {
        let procs = self.guests.keys().map(|&job| ProcId { job, rank: Rank(0) });
        let gone = procs.filter(|&proc| !self.server.is_connected(proc));
        for proc in gone.collect::<Vec<_>>() {
            self.blame_guest(proc.job, Fault::NotFinalized);
        }
    }

    pub(super) fn blame_guest(&mut self, job: JobId, fault: Fault) {
        if let Some(pid) = self.guests.get(&job).and_then(|visit| visit.singleton) {
            let rank = Rank(0);
            self.out
                .report_job(job, JobReport::Failed { rank, pid, fault });
        }
        self.see_off(job);
    }

    pub(super) fn expel(&mut self, job: JobId) {
        if let Some(&Visit {
            connection,
            singleton: Some(pid),
        }) = self.guests.get(&job)
        {
            // It hears nothing more, or its own complaints would bury the report of the cause.
            self.server.closed(connection);
            self.out.effects.push(LocalEffect::EndParent(pid));
        }
        self.see_off(job);
    }

    pub(super) fn see_off(&mut self, job: JobId) {
        if self.guests.remove(&job).is_none() {
            return;
        }
        let ended = EndedRank {
            rank: Rank(0),
            status: 0,
            initialized: true,
        };
        // It removes the files that the guest has registered.
        self.out
            .effects
            .push(LocalEffect::Release(job, Orphans::None));
        self.out.report_job(job, JobReport::Done(vec![ended]));
        self.bury(ProcId { job, rank: Rank(0) });
    }
}
