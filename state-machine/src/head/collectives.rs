//! The run-wide half of fences and other collectives, and of the direct modex.
//!
//! A collective completes when every node with a live member has entered. If a member has ended
//! by then, all get an error. Data that no fence has collected is fetched from its owner's node.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use pmix_server::{Answer, Collective, CollectiveKind, DirectModex, Member, Status};

use super::context::Context;
use super::daemons::Daemons;
use super::jobs::Jobs;
use crate::tree::{Completion, NodeOrder, Requester};
use crate::{JobStep, NodeId};

#[derive(Default)]
pub struct Collectives {
    trackers: BTreeMap<Collective, Tracker>,
    /// The last context id given to a group.
    last_context: u64,
    /// Direct modex requests under way, and the node that holds each one's data.
    modex_requests: BTreeMap<Requester, NodeId>,
}

struct Tracker {
    awaited: BTreeSet<NodeId>,
    /// With each node's modex data.
    entered: BTreeMap<NodeId, Bytes>,
}

impl Collectives {
    pub fn enter(
        &mut self,
        node: NodeId,
        collective: Collective,
        data: Bytes,
        jobs: &mut Jobs,
        cx: &mut Context,
    ) {
        let tracker = self.trackers.remove(&collective);
        let mut tracker = tracker.unwrap_or_else(|| Tracker {
            awaited: jobs.live_nodes(&collective.members),
            entered: BTreeMap::new(),
        });
        tracker.awaited.remove(&node);
        tracker.entered.insert(node, data);
        self.complete_or_keep(collective, tracker, jobs, cx);
    }

    /// If the collective has completed meanwhile, the node is about to hear that instead.
    pub fn withdraw(
        &mut self,
        node: NodeId,
        collective: Collective,
        jobs: &mut Jobs,
        cx: &mut Context,
    ) {
        if let Some(tracker) = self.trackers.get_mut(&collective)
            && tracker.entered.remove(&node).is_some()
        {
            tracker.awaited.insert(node);
            if tracker.entered.is_empty() {
                self.trackers.remove(&collective);
            }
            cx.order([node], NodeOrder::Withdrawn(collective));
            self.ranks_ended(node, jobs, cx);
        }
    }

    /// Stops waiting for the node wherever it has no live member left.
    pub fn ranks_ended(&mut self, node: NodeId, jobs: &mut Jobs, cx: &mut Context) {
        let runs = |it: &Member| {
            jobs.get(it.job)
                .is_some_and(|job| job.ranks.runs_on(it.rank, node))
        };
        let waits_in_vain = |collective: &Collective, tracker: &mut Tracker| {
            tracker.awaited.contains(&node) && !collective.members.iter().any(runs)
        };
        let affected: Vec<_> = self.trackers.extract_if(.., waits_in_vain).collect();
        for (collective, mut tracker) in affected {
            tracker.awaited.remove(&node);
            self.complete_or_keep(collective, tracker, jobs, cx);
        }
    }

    fn complete_or_keep(
        &mut self,
        collective: Collective,
        tracker: Tracker,
        jobs: &mut Jobs,
        cx: &mut Context,
    ) {
        if !tracker.awaited.is_empty() {
            self.trackers.insert(collective, tracker);
            return;
        }
        let (nodes, mut data): (Vec<_>, Vec<_>) = tracker.entered.into_iter().unzip();
        data.retain(|data| !data.is_empty());
        let mut ids: BTreeSet<_> = collective.members.iter().map(|it| it.job).collect();
        let spans_jobs = ids.len() > 1;
        ids.retain(|&id| jobs.get(id).is_some());
        let absence = collective.members.iter().find_map(|member| {
            let job = jobs.get(member.job);
            job.map_or(Some(Status::MemberGone), |job| {
                job.ranks.absence(member.rank)
            })
        });
        // Open MPI's `MPI_Comm_disconnect` is a fence over the jobs. Only a spawn tells whether a
        // job is an MPI one.
        let mut spawners = ids.iter().filter_map(|&id| jobs.get(id)?.spawner());
        let disconnects = match &collective.kind {
            CollectiveKind::Fence => spans_jobs && spawners.all(|spawner| spawner.is_mpi),
            kind => *kind == CollectiveKind::Disconnect,
        };
        match (&collective.kind, absence, &collective.members[..]) {
            (CollectiveKind::Connect, None, _) => jobs.families.connect(&ids),
            _ if disconnects => jobs.families.disconnect(&ids),
            (CollectiveKind::Fence, Some(_), &[Member { job, rank: None }]) => {
                jobs.fail_if_uninitialized(job, cx);
            }
            _ => {}
        }
        let mut layouts = Vec::new();
        for id in ids {
            if let Some(job) = jobs.get_mut(id) {
                job.log(JobStep::FenceCompleted, cx);
                if spans_jobs && !disconnects {
                    layouts.extend(job.ranks.share_layout(&nodes));
                }
            }
        }
        let answer = absence.map(Answer::Failed).unwrap_or_else(|| {
            self.last_context += 1;
            Answer::Completed {
                context: self.last_context,
            }
        });
        let completion = Completion {
            collective,
            answer,
            data,
            jobs: layouts,
        };
        cx.order(nodes, NodeOrder::Complete(Box::new(completion)));
    }

    /// `None` if the answer is to come from the owner's node.
    pub fn direct_modex(
        &mut self,
        requester: Requester,
        request: DirectModex,
        jobs: &Jobs,
        daemons: &Daemons,
        cx: &mut Context,
    ) -> Option<Answer> {
        let job = jobs.get(request.target.job);
        match job.and_then(|job| job.ranks.get(request.target.rank)) {
            Some(owner) if daemons.is_alive(owner.node) => {
                self.modex_requests.insert(requester, owner.node);
                cx.order([owner.node], NodeOrder::DirectModex(requester, request));
                None
            }
            Some(_) => Some(Answer::Failed(Status::MemberGone)),
            None => Some(Answer::Failed(Status::NotFound)),
        }
    }

    pub fn modex_data(&mut self, requester: Requester, data: Option<Bytes>, cx: &mut Context) {
        if self.modex_requests.remove(&requester).is_some() {
            let answer = data.map_or(Answer::Failed(Status::NotFound), Answer::Data);
            cx.answer(requester, answer);
        }
    }

    pub fn cancel_direct_modex(&mut self, requester: Requester) {
        self.modex_requests.remove(&requester);
    }

    pub fn node_lost(&mut self, lost: NodeId, cx: &mut Context) {
        let needs_it =
            |requester: &Requester, holder: &mut NodeId| requester.node == lost || *holder == lost;
        for (requester, _) in self.modex_requests.extract_if(.., needs_it) {
            cx.answer(requester, Answer::Failed(Status::MemberGone));
        }
    }
}
