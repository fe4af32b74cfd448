//! The run-wide half of fences and other collectives: which nodes have entered.
//!
//! A collective completes when every node with a live member has entered. If a member has ended
//! by then, all get an error.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use pmix_server::{Answer, Collective, CollectiveKind, Member, Status};

use super::Head;
use super::job::Job;
use crate::tree::{Completion, NodeOrder};
use crate::{Cause, Fault, JobId, JobStep, NodeId, OnFailure, ProcId, Rank, RankFailure};

pub struct Gathering {
    awaited: BTreeSet<NodeId>,
    entered: BTreeMap<NodeId, Bytes>,
}

impl Head {
    pub(super) fn enter(&mut self, node: NodeId, collective: Collective, data: Bytes) {
        let mut gathering = self
            .gatherings
            .remove(&collective)
            .unwrap_or_else(|| Gathering {
                awaited: self.live_nodes(&collective.members),
                entered: BTreeMap::new(),
            });
        gathering.awaited.remove(&node);
        gathering.entered.insert(node, data);
        self.complete_or_keep(collective, gathering);
    }

    /// If the collective has completed meanwhile, the node is about to hear that instead.
    pub(super) fn withdraw(&mut self, node: NodeId, collective: Collective) {
        let Some(gathering) = self.gatherings.get_mut(&collective) else {
            return;
        };
        if gathering.entered.remove(&node).is_none() {
            return;
        }
        gathering.awaited.insert(node);
        if gathering.entered.is_empty() {
            self.gatherings.remove(&collective);
        }
        self.out.order([node], NodeOrder::Withdrawn(collective));
        self.stop_awaiting_the_dead(node);
    }

    /// After ranks on the node have ended.
    pub(super) fn stop_awaiting_the_dead(&mut self, node: NodeId) {
        let runs = |&member: &Member| {
            self.jobs
                .get(&member.job)
                .is_some_and(|job| job.runs_on(member, node))
        };
        let is_deserted = |collective: &Collective, gathering: &mut Gathering| {
            gathering.awaited.contains(&node) && !collective.members.iter().any(runs)
        };
        for (collective, mut gathering) in self
            .gatherings
            .extract_if(.., is_deserted)
            .collect::<Vec<_>>()
        {
            gathering.awaited.remove(&node);
            self.complete_or_keep(collective, gathering);
        }
    }

    fn complete_or_keep(&mut self, collective: Collective, gathering: Gathering) {
        if !gathering.awaited.is_empty() {
            self.gatherings.insert(collective, gathering);
            return;
        }
        let nodes: Vec<_> = gathering
            .entered
            .keys()
            .copied()
            .filter(|&node| self.is_alive(node))
            .collect();
        let ids: BTreeSet<_> = collective.members.iter().map(|member| member.job).collect();
        let answer = match collective
            .members
            .iter()
            .find_map(|&member| self.absence(member))
        {
            Some(status) => Answer::Failed(status),
            None => Answer::Completed {
                context: self.next_context(),
            },
        };
        let disconnects = self.disconnects(&collective.kind, &ids);
        match (&collective.kind, &answer) {
            (CollectiveKind::Connect, Answer::Completed { .. }) => self.families.connect(&ids),
            _ if disconnects => {
                self.families.disconnect(
                    &ids.iter()
                        .copied()
                        .filter(|id| self.jobs.contains_key(id))
                        .collect(),
                );
            }
            (CollectiveKind::Fence, Answer::Failed(_)) => self.blame_the_uninitialized(&collective),
            _ => {}
        }
        for job in ids.iter().filter_map(|id| self.jobs.get(id)) {
            job.log(JobStep::FenceCompleted, &mut self.out);
        }
        let foreign = ids.iter().filter(|_| ids.len() > 1 && !disconnects);
        let jobs = foreign
            .filter_map(|&id| self.acquaint(id, &nodes))
            .collect();
        let data = gathering
            .entered
            .into_values()
            .filter(|data| !data.is_empty())
            .collect();
        let completion = Completion {
            collective,
            answer,
            data,
            jobs,
        };
        self.out
            .order(nodes, NodeOrder::Complete(Box::new(completion)));
    }

    /// Open MPI's `MPI_Comm_disconnect` is a fence over the jobs. Only a spawn tells whether a job
    /// is an MPI one.
    fn disconnects(&self, kind: &CollectiveKind, ids: &BTreeSet<JobId>) -> bool {
        let mut origins = ids
            .iter()
            .filter_map(|id| self.jobs.get(id)?.origin.as_ref());
        match kind {
            CollectiveKind::Fence => ids.len() > 1 && origins.all(|origin| origin.is_mpi),
            kind => *kind == CollectiveKind::Disconnect,
        }
    }

    fn absence(&self, member: Member) -> Option<Status> {
        let Some(launched) = self.jobs.get(&member.job).and_then(Job::launched) else {
            return Some(Status::MemberGone);
        };
        match member
            .rank
            .map(|Rank(rank)| launched.procs.get(rank as usize))
        {
            None => (launched.live < launched.procs.len()).then_some(Status::MemberGone),
            Some(Some(proc)) => proc.status.map(|_| Status::MemberGone),
            Some(None) => Some(Status::BadParameter),
        }
    }

    fn next_context(&mut self) -> u64 {
        self.last_context += 1;
        self.last_context
    }

    /// The others would only report that their `MPI_Init` failed, which hides the cause.
    fn blame_the_uninitialized(&mut self, collective: &Collective) {
        let [
            Member {
                job: id,
                rank: None,
            },
        ] = collective.members[..]
        else {
            return;
        };
        let Some(job) = self
            .jobs
            .get(&id)
            .filter(|job| job.spec.options.on_failure == OnFailure::EndJob)
        else {
            return;
        };
        let procs = job
            .launched()
            .into_iter()
            .flat_map(|launched| (0..).map(Rank).zip(&launched.procs));
        let absent = procs.filter(|(_, proc)| proc.status == Some(0) && !proc.initialized);
        let failures: Vec<_> = absent
            .filter_map(|(rank, _)| self.failure(ProcId { job: id, rank }, Fault::NotInitialized))
            .collect();
        if !failures.is_empty() {
            self.fail(id, Cause::Ranks(failures));
        }
    }

    pub(super) fn failure(&self, proc: ProcId, fault: Fault) -> Option<RankFailure> {
        let job = self.jobs.get(&proc.job)?;
        let known = job.proc(proc.rank)?;
        let host = self.daemon(known.node).host.name.clone();
        Some(RankFailure {
            proc,
            host,
            pid: known.pid,
            program: job.program_of(proc.rank),
            fault,
        })
    }
}
