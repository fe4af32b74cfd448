//! What only a head that stays keeps track of: finished jobs, sick hosts, and changes of hosts.

mod health;
mod history;
mod membership;

pub use self::health::Health;
use self::history::History;
pub use self::history::Progress;
use self::membership::Removals;
use super::clients::refuse;
use super::context::{Context, Owner};
use super::jobs::Jobs;
use super::pool::Pool;
use crate::{Cause, JobId, NodeState, Notice, Request, Status};

#[derive(Default)]
pub struct Dvm {
    pub health: Health,
    pub history: History,
    pub removals: Removals,
}

impl Dvm {
    /// Returns what is left for others to do.
    pub fn request(
        &mut self,
        client: Owner,
        request: Request,
        jobs: &Jobs,
        pool: &mut Pool,
        cx: &mut Context,
    ) -> Option<Request> {
        let outcome = match request {
            Request::AddHosts(_) if jobs.get(JobId::DAEMONS).is_some() => Err(Cause::Refused(
                "other hosts are being added; try again when that is done".into(),
            )),
            Request::AddHosts(hosts) => {
                membership::add(&hosts, pool).map(|()| Some(Request::StartDaemons { trace: false }))
            }
            Request::ChangeHosts(change, names) => {
                (self
                    .removals
                    .change(client, change, &names, pool, &mut self.health, cx))
                .map(|()| None)
            }
            Request::Wait(job) => self.history.wait(client, job, jobs, cx).map(|()| None),
            Request::History => {
                cx.notify(client, Notice::History(self.history.all()));
                cx.notify(client, Notice::Finished(0));
                Ok(None)
            }
            other => Ok(Some(other)),
        };
        outcome.map_err(|cause| refuse(client, cause, cx)).ok()?
    }

    /// Shows why a host takes no jobs, and leaves out those that were removed.
    pub fn annotate(&self, status: &mut Status, pool: &Pool) {
        for (host, node) in status.nodes.iter_mut().enumerate() {
            let set_aside = self
                .health
                .is_set_aside(host, pool)
                .then_some(NodeState::SetAside);
            if node.state == NodeState::Up {
                node.state = pool.closure(host).or(set_aside).unwrap_or(NodeState::Up);
            }
        }
        let mut hosts = 0..;
        status
            .nodes
            .retain(|_| hosts.next().is_some_and(|host| !pool.is_removed(host)));
    }
}
