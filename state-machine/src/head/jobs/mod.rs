//! The jobs that have not ended, and how they depend on each other.

mod attachment;
mod calls;
mod ending;
mod failures;
mod family;
mod job;
mod ranks;
mod requeue;
mod scheduler;
mod state;
mod streams;
mod time_left;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};

use pmix_server::{Member, RuntimeEvent};

pub use self::calls::SLOW_LOOKUP;
pub use self::ending::Grace;
pub use self::family::Dependence;
use self::family::Families;
pub use self::job::{Job, Origin, Spawner};
pub use self::state::{DaemonWait, State, Stop};
pub use self::streams::OUTPUT_BUDGET;
use self::time_left::AllocationEnd;
pub use self::verdict::Verdict;
use super::context::{Context, Event, Owner};
use crate::tree::{FailedRanks, Interface, JobOrder, JobReport, NodeOrder};
use crate::{Cause, Fault, JobId, JobSpec, JobStep, NodeId, Notice, RankFailure, Warning};

#[derive(Default)]
pub struct Jobs {
    jobs: BTreeMap<JobId, Job>,
    last_id: u32,
    pub families: Families,
    allocation_end: AllocationEnd,
}

impl Jobs {
    pub fn next_id(&mut self) -> JobId {
        self.last_id += 1;
        JobId(self.last_id)
    }

    /// Makes the job, and tells its client of it.
    pub fn add(
        &mut self,
        id: JobId,
        client: Owner,
        spec: JobSpec,
        origin: Origin,
        cx: &mut Context,
    ) {
        let mut job = Job::new(id, client, spec, origin, cx.now);
        let (namespace, parent) = (cx.config.run.namespace(id), job.parent());
        job.hardware = parent.and_then(|parent| self.get(parent.job)?.hardware);
        cx.notify(
            client,
            Notice::Accepted {
                job: id,
                namespace,
                parent,
            },
        );
        if let Some(attachment) = job.attachment() {
            self.families.add_dependant(attachment.target.job, id);
        }
        if !job.is_external() {
            cx.raise(Event::Submitted(id));
        }
        self.jobs.insert(id, job);
    }

    pub fn get(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(&id)
    }

    pub fn get_mut(&mut self, id: JobId) -> Option<&mut Job> {
        self.jobs.get_mut(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Job> {
        self.jobs.values()
    }

    fn ids(&self) -> Vec<JobId> {
        self.jobs.keys().copied().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    /// The job, unless it is on its way out.
    pub fn active(&self, id: JobId) -> Option<&Job> {
        self.get(id).filter(|job| job.stop().is_none())
    }

    pub fn live_nodes(&self, members: &[Member]) -> BTreeSet<NodeId> {
        let nodes = |member: &Member| Some(self.get(member.job)?.ranks.live_nodes(member.rank));
        members.iter().filter_map(nodes).flatten().collect()
    }

    fn notify_ranks(&self, event: RuntimeEvent, audience: Vec<Member>, cx: &mut Context) {
        cx.order(
            self.live_nodes(&audience),
            NodeOrder::NotifyClients(event, audience),
        );
    }

    fn notify_of_failures(&self, failed: FailedRanks, audience: Vec<Member>, cx: &mut Context) {
        cx.order(
            self.live_nodes(&audience),
            NodeOrder::NotifyOfFailures(Box::new(failed), audience),
        );
    }

    /// Warns each client once that has ranks on such a node.
    pub fn warn_users_of(
        &self,
        is_meant: impl Fn(NodeId) -> bool,
        warning: &Warning,
        cx: &mut Context,
    ) {
        let there = self
            .iter()
            .filter(|job| job.ranks.open_nodes().any(&is_meant));
        for client in there.map(|job| job.client).collect::<BTreeSet<_>>() {
            cx.warn(client, warning.clone());
        }
    }

    pub fn daemon_reported(&mut self, node: NodeId, cx: &mut Context) {
        for job in self.jobs.values_mut() {
            job.daemon_reported(Some(node), cx);
        }
    }

    /// The job, if it still listens to the node.
    pub fn heard_from(&mut self, id: JobId, node: NodeId) -> Option<&mut Job> {
        let job = self.get_mut(id).filter(|job| job.ranks.is_open(node))?;
        job.ranks.mark_active(node);
        Some(job)
    }

    pub fn report(&mut self, id: JobId, node: NodeId, report: JobReport, cx: &mut Context) {
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        match report {
            JobReport::Unprepared(why) => {
                let host = job.ranks.host(node);
                self.fail(id, Cause::Unprepared { host, why }, cx);
            }
            JobReport::MasterPort(port) => job.order(JobOrder::MasterPort(port), cx),
            JobReport::Started(ranks) => job.node_started(node, ranks, cx),
            JobReport::Registered => {
                job.unregistered_nodes = job.unregistered_nodes.saturating_sub(1);
                if job.unregistered_nodes == 0 {
                    job.log(JobStep::Registered, cx);
                }
            }
            // Two MPIs would wait for each other's addresses for ever.
            JobReport::Speaks(interface, rank) => {
                job.interfaces.entry(interface).or_insert(rank);
                let rank_of = |interface| job.interfaces.get(&interface).copied();
                if let Some((pmi, pmix)) = rank_of(Interface::Pmi).zip(rank_of(Interface::Pmix))
                    && let Some(failure) = job.failure(pmi, Fault::OtherMpi(pmix))
                {
                    self.fail(id, Cause::Ranks(vec![failure]), cx);
                }
            }
            JobReport::Held(rank) => job.rank_held(rank, cx),
            JobReport::InputWritten(kind, bytes) => job.input_written(node, kind, bytes, cx),
            JobReport::StdinRead(_) if job.spawner().is_some() => {}
            JobReport::StdinRead(bytes) => cx.notify(job.client, Notice::StdinRead(bytes)),
            JobReport::Signaled(signal) => self.scheduler_signal(id, signal, Some(node), cx),
            JobReport::Failed {
                rank,
                pid,
                fault,
                core,
            } => {
                if let Some(failure) = job.failure(rank, fault) {
                    self.rank_failed(
                        RankFailure {
                            pid,
                            core,
                            ..failure
                        },
                        cx,
                    );
                }
            }
            JobReport::Crashed(rank, crash) => job.rank_crashed(rank, node, *crash, cx),
            JobReport::Unwatched(why) if job.shown.insert("unwatched".into()) => {
                let host = job.ranks.host(node);
                cx.warn(job.client, Warning::CannotHold { host, why });
            }
            JobReport::Unwatched(_) => {}
            JobReport::Lingered => {
                let (host, waited) = (job.ranks.host(node), job.spec.options.linger);
                cx.warn(job.client, Warning::Lingered { host, waited });
            }
            JobReport::Exits(ranks) => {
                let host = job.ranks.host(node);
                cx.notify(
                    job.client,
                    Notice::Exits {
                        job: id,
                        host,
                        ranks,
                    },
                );
            }
            JobReport::Remark(remark) => job.remark(remark, cx),
            JobReport::Log(entries) => cx.notify(job.client, Notice::Log(entries)),
            // These concern other parts too, so `Head` routes them.
            JobReport::Output(..)
            | JobReport::OtherDirectory(_)
            | JobReport::Stuck
            | JobReport::Looked(_)
            | JobReport::Ended(_)
            | JobReport::Done(..) => {}
        }
    }
}
