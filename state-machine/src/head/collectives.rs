//! The run-wide half of fences and other collectives, and of the direct modex.
//!
//! A collective completes when every node with a live member has entered. If a member has ended
//! by then, all get an error. Data that no fence has collected is fetched from its owner's node.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use pmix_server::{Answer, Chunk, Collective, CollectiveKind, DirectModex, Member, Status};

use super::context::Context;
use super::contributions::Contributions;
use super::daemons::Daemons;
use super::jobs::Jobs;
use super::transfers::{Transfers, into_pieces};
use crate::tree::{CollectedData, Completion, Contribution, NodeOrder, Requester};
use crate::{JobStep, NodeId};

/// How many pieces' worth of a collective's chunks may be on their way to the head.
const GATHER_WINDOW: usize = 32;
/// Data that is this many times smaller than a piece goes down the tree with the completion.
const SMALL_DATA_DIVISOR: usize = 4;

#[derive(Default)]
pub struct Collectives {
    pub transfers: Transfers,
    trackers: BTreeMap<Collective, Tracker>,
    /// The last context id given to a group.
    last_context: u64,
    /// Direct modex requests under way, and the node that holds each one's data.
    modex_requests: BTreeMap<Requester, NodeId>,
}

struct Tracker {
    awaited: BTreeSet<NodeId>,
    entered: Contributions,
}

impl Tracker {
    fn request_chunks(&mut self, collective: &Collective, cx: &mut Context) {
        let nodes = (self.entered).request(GATHER_WINDOW * cx.config.run.piece_size);
        // A node that is named twice in an order would get it only once if it is the head's.
        let (own, others): (Vec<_>, Vec<_>) = nodes.iter().partition(|&&it| it == NodeId::HEAD);
        for nodes in own
            .chunks(1)
            .chain((!others.is_empty()).then_some(&others[..]))
        {
            cx.order(nodes.to_vec(), NodeOrder::SendChunk(collective.clone()));
        }
    }
}

impl Collectives {
    pub fn enter(
        &mut self,
        node: NodeId,
        collective: Collective,
        data: Contribution,
        jobs: &mut Jobs,
        daemons: &Daemons,
        cx: &mut Context,
    ) {
        let tracker = self.trackers.remove(&collective);
        let mut tracker = tracker.unwrap_or_else(|| Tracker {
            awaited: jobs.live_nodes(&collective.members),
            entered: Contributions::default(),
        });
        tracker.awaited.remove(&node);
        tracker.entered.add(node, data);
        self.complete_or_keep(collective, tracker, jobs, daemons, cx);
    }

    pub fn add_chunk(
        &mut self,
        node: NodeId,
        collective: Collective,
        chunk: Chunk,
        jobs: &mut Jobs,
        daemons: &Daemons,
        cx: &mut Context,
    ) {
        if let Some(mut tracker) = self.trackers.remove(&collective) {
            tracker.entered.add_chunk(node, chunk);
            self.complete_or_keep(collective, tracker, jobs, daemons, cx);
        }
    }

    /// If the collective has completed meanwhile, the node is about to hear that instead.
    pub fn withdraw(
        &mut self,
        node: NodeId,
        collective: Collective,
        jobs: &mut Jobs,
        daemons: &Daemons,
        cx: &mut Context,
    ) {
        if let Some(tracker) = self.trackers.get_mut(&collective)
            && tracker.entered.remove(node)
        {
            tracker.awaited.insert(node);
            tracker.request_chunks(&collective, cx);
            if tracker.entered.is_empty() {
                self.trackers.remove(&collective);
            }
            cx.order([node], NodeOrder::Withdrawn(collective));
            self.ranks_ended(node, jobs, daemons, cx);
        }
    }

    /// Stops waiting for the node wherever it has no live member left.
    pub fn ranks_ended(
        &mut self,
        node: NodeId,
        jobs: &mut Jobs,
        daemons: &Daemons,
        cx: &mut Context,
    ) {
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
            self.complete_or_keep(collective, tracker, jobs, daemons, cx);
        }
    }

    fn complete_or_keep(
        &mut self,
        collective: Collective,
        mut tracker: Tracker,
        jobs: &mut Jobs,
        daemons: &Daemons,
        cx: &mut Context,
    ) {
        if !tracker.awaited.is_empty() || tracker.entered.lacks_chunks() {
            tracker.request_chunks(&collective, cx);
            self.trackers.insert(collective, tracker);
            return;
        }
        let (nodes, chunks) = tracker.entered.finish();
        let pieces = into_pieces(chunks, cx.config.run.piece_size);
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
                jobs.fence_failed(job, cx);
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
        let complete = |data| {
            NodeOrder::Complete(Box::new(Completion {
                collective: collective.clone(),
                answer: answer.clone(),
                data,
                jobs: layouts.clone(),
            }))
        };
        let size: usize = pieces
            .iter()
            .flat_map(|it| it.iter())
            .map(Chunk::size)
            .sum();
        if size <= cx.config.run.piece_size / SMALL_DATA_DIVISOR {
            return cx.order(nodes, complete(CollectedData::Whole(pieces)));
        }
        let (own, others) = nodes.split_at(nodes.partition_point(|&it| it == NodeId::HEAD));
        if let Some(transfer) = self.transfers.start(others, pieces.clone(), daemons, cx) {
            cx.order(others.to_vec(), complete(CollectedData::Transfer(transfer)));
        }
        cx.order(own.to_vec(), complete(CollectedData::Whole(pieces)));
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

    pub fn node_lost(
        &mut self,
        lost: NodeId,
        jobs: &mut Jobs,
        daemons: &Daemons,
        cx: &mut Context,
    ) {
        self.transfers.node_lost(lost, cx);
        // Without its data it has not entered.
        let trackers = self.trackers.iter();
        let lacking = trackers.filter(|(_, tracker)| tracker.entered.lacks_chunks_of(lost));
        for collective in Vec::from_iter(lacking.map(|(collective, _)| collective.clone())) {
            self.withdraw(lost, collective, jobs, daemons, cx);
        }
        let needs_it =
            |requester: &Requester, holder: &mut NodeId| requester.node == lost || *holder == lost;
        for (requester, _) in self.modex_requests.extract_if(.., needs_it) {
            cx.answer(requester, Answer::Failed(Status::MemberGone));
        }
    }
}
