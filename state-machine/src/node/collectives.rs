//! The local half of fences and other collectives: who of this node has entered.
//!
//! The node enters a collective at the head once all its live members have. It has at most one
//! such entry open for each collective, so the head's replies cannot be mistaken. A fence
//! whose members all live on this node completes without the head.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use pmix_server::{Answer, Chunk, Collective, CollectiveKind, Member, Piece, RequestId, Status};

use super::{JobTimer, Node, NodeJob};
use crate::tree::{
    CollectedData, Completion, Contribution, Interface, JobReport, Report, TransferId,
};
use crate::{JobId, ProcId, ProcStep};

/// A contribution that is this many times smaller than a piece goes to the head unasked.
const SMALL_CONTRIBUTION_DIVISOR: usize = 64;

/// A rank may enter one collective again before the first has completed, so each has rounds.
pub type Collectives = BTreeMap<Collective, VecDeque<Round>>;

#[derive(Default)]
pub struct Round {
    entered: BTreeMap<ProcId, RequestId>,
    collect: bool,
    at_head: bool,
    /// Calls that timed out after the node had entered. The head says whether that was in time.
    withdrawing: Vec<RequestId>,
    /// The chunks that the head has yet to ask for.
    offered: VecDeque<Chunk>,
}

/// Completions and their data arrive apart, and either waits for the other.
#[derive(Default)]
pub struct Completions {
    waiting: Vec<Completion>,
    transferred: BTreeMap<TransferId, Vec<Piece>>,
}

impl Completions {
    /// A job's collectives complete in order, or older data could replace newer.
    fn pop_ready(&mut self) -> Option<(Collective, Answer, Vec<Piece>)> {
        let mut held_jobs = BTreeSet::new();
        let index = self.waiting.iter().position(|completion| {
            let jobs = || completion.collective.members.iter().map(|it| it.job);
            let has_data = match completion.data {
                CollectedData::Whole(_) => true,
                CollectedData::Transfer(id) => self.transferred.contains_key(&id),
            };
            let is_ready = has_data && !jobs().any(|job| held_jobs.contains(&job));
            held_jobs.extend(jobs());
            is_ready
        })?;
        let completion = self.waiting.remove(index);
        let pieces = match completion.data {
            CollectedData::Whole(pieces) => pieces,
            CollectedData::Transfer(id) => self.transferred.remove(&id)?,
        };
        Some((completion.collective, completion.answer, pieces))
    }
}

impl Node {
    pub(super) fn enter(
        &mut self,
        id: RequestId,
        from: ProcId,
        collective: Collective,
        collect: bool,
    ) {
        if !collective
            .members
            .iter()
            .any(|member| member.includes(from))
        {
            return self.answer(id, Answer::Failed(Status::BadParameter));
        }
        let rounds = self.collectives.entry(collective.clone()).or_default();
        let open = rounds
            .iter()
            .position(|round| !round.entered.contains_key(&from));
        let index = open.unwrap_or_else(|| {
            rounds.push_back(Round::default());
            rounds.len() - 1
        });
        rounds[index].entered.insert(from, id);
        rounds[index].collect |= collect;
        let interface = match self.server.speaks_only_pmi(from) {
            true => Interface::Pmi,
            false => Interface::Pmix,
        };
        self.with_job(from.job, |job, out| {
            job.log(from.rank, ProcStep::FenceEntered, out);
            if !job.fenced {
                if job.interfaces.insert(interface) {
                    out.report_job(from.job, JobReport::Speaks(interface, from.rank));
                }
                job.due_within(JobTimer::Stuck, job.options().stuck_after, out);
            }
        });
        self.enter_at_head(&collective);
    }

    fn enter_at_head(&mut self, collective: &Collective) {
        let Some(rounds) = self.collectives.get(collective) else {
            return;
        };
        let Some(round) = rounds
            .iter()
            .find(|round| round.at_head || !round.entered.is_empty())
        else {
            self.collectives.remove(collective);
            return;
        };
        if round.at_head || round.entered.len() < self.live_members(collective) {
            return;
        }
        // A rank may get here before its keeper has reported it. Whoever leaves a job's fence can
        // rely on the head to know the job's pids.
        let mut whole_jobs = collective.members.iter().filter(|it| it.rank.is_none());
        if whole_jobs.any(|it| self.is_starting(it.job)) {
            return;
        }
        let requests: Vec<_> = round.entered.values().copied().collect();
        let all_here = collective.members.iter().all(|member| {
            self.jobs
                .get(&member.job)
                .is_some_and(|job| match member.rank {
                    Some(rank) => job.proc(rank).is_some(),
                    None => job.launch.layout.nodes.len() == 1,
                })
        });
        let (limit, collect) = (self.run.piece_size, round.collect);
        if let Some(rounds) = self.collectives.get_mut(collective) {
            rounds.retain(|round| !round.entered.is_empty());
        }
        if all_here && self.is_plain_fence(collective) {
            return self.finish_round(collective, Answer::Completed { context: 0 });
        }
        let chunks = match all_here {
            true => Vec::new(),
            false => self.server.contribution(&requests, collect, limit),
        };
        let sizes: Vec<_> = chunks.iter().map(Chunk::size).collect();
        let (data, offered) =
            match sizes.iter().sum::<usize>() <= limit / SMALL_CONTRIBUTION_DIVISOR {
                true => (Contribution::Whole(chunks), Vec::new()),
                false => (Contribution::Offered(sizes), chunks),
            };
        // The head must know of the members that have ended before it completes the collective.
        for member in &collective.members {
            self.with_job(member.job, |job, out| job.report_exits(out));
        }
        self.out.report(Report::Enter(collective.clone(), data));
        if let Some(round) = self.first_round(collective) {
            (round.at_head, round.offered) = (true, offered.into());
        }
    }

    fn is_starting(&self, job: JobId) -> bool {
        self.jobs.get(&job).is_some_and(NodeJob::is_starting)
    }

    pub(super) fn enter_if_started(&mut self, job: JobId) {
        if !self.is_starting(job) {
            for collective in Vec::from_iter(self.collectives.keys().cloned()) {
                self.enter_at_head(&collective);
            }
        }
    }

    fn first_round(&mut self, collective: &Collective) -> Option<&mut Round> {
        self.collectives.get_mut(collective)?.front_mut()
    }

    /// Whether the head would have nothing to decide. It numbers groups, keeps track of which jobs
    /// are connected, and judges what a member's end means.
    fn is_plain_fence(&self, Collective { kind, members }: &Collective) -> bool {
        let is_live = |&Member { job, rank }: &Member| match rank {
            Some(rank) => self.is_live(ProcId { job, rank }),
            None => {
                (self.jobs.get(&job)).is_some_and(|it| it.live == it.launch.layout.size() as usize)
            }
        };
        matches!(
            kind,
            CollectiveKind::Fence | CollectiveKind::TaggedBarrier(_)
        ) && members
            .iter()
            .all(|member| member.job == members[0].job && is_live(member))
    }

    pub(super) fn send_chunk(&mut self, collective: Collective) {
        let round = self.first_round(&collective);
        if let Some(chunk) = round.and_then(|round| round.offered.pop_front()) {
            self.out.report(Report::Chunk(collective, chunk));
        }
    }

    fn live_members(&self, collective: &Collective) -> usize {
        let live = |member: &Member| match member.rank {
            Some(rank) => usize::from(self.is_live(ProcId {
                job: member.job,
                rank,
            })),
            None if self.externals.contains_key(&member.job) => 1,
            None => self.jobs.get(&member.job).map_or(0, |job| job.live),
        };
        collective.members.iter().map(live).sum()
    }

    pub(super) fn complete(&mut self, mut completion: Completion) {
        for layout in completion.jobs.drain(..) {
            self.server.learn_job(layout);
        }
        self.completions.waiting.push(completion);
        self.finish_ready_rounds();
    }

    pub fn transferred(&mut self, transfer: TransferId, pieces: Vec<Piece>) {
        self.completions.transferred.insert(transfer, pieces);
        self.finish_ready_rounds();
    }

    fn finish_ready_rounds(&mut self) {
        while let Some((collective, answer, pieces)) = self.completions.pop_ready() {
            self.server.store_contributions(&collective, &pieces);
            self.finish_round(&collective, answer);
        }
    }

    fn finish_round(&mut self, collective: &Collective, answer: Answer) {
        let rounds = self.collectives.get_mut(collective);
        let Some(round) = rounds.and_then(VecDeque::pop_front) else {
            return;
        };
        for (proc, id) in round.entered {
            self.with_job(proc.job, |job, out| {
                job.log(proc.rank, ProcStep::FenceLeft, out);
                job.fenced = true;
                out.timers.cancel(job.timer(JobTimer::Stuck));
            });
            self.answer(id, answer.clone());
        }
        self.enter_at_head(collective);
    }

    pub(super) fn withdraw(&mut self, id: RequestId, collective: &Collective) {
        let mut rounds = self.collectives.get_mut(collective).into_iter().flatten();
        let Some(round) = rounds.find(|round| round.entered.values().any(|&entered| entered == id))
        else {
            return;
        };
        if round.at_head {
            if round.withdrawing.is_empty() {
                self.out.report(Report::Withdraw(collective.clone()));
            }
            return round.withdrawing.push(id);
        }
        round.entered.retain(|_, entered| *entered != id);
        self.answer(id, Answer::Failed(Status::Timeout));
        self.enter_at_head(collective);
    }

    pub(super) fn withdrawn(&mut self, collective: &Collective) {
        let Some(round) = self.first_round(collective) else {
            return;
        };
        round.at_head = false;
        let timed_out = std::mem::take(&mut round.withdrawing);
        round
            .entered
            .retain(|_, entered| !timed_out.contains(entered));
        timed_out
            .into_iter()
            .for_each(|id| self.answer(id, Answer::Failed(Status::Timeout)));
        self.enter_at_head(collective);
    }

    pub(super) fn leave_collectives(&mut self, proc: ProcId) {
        let mut joined = Vec::new();
        for (collective, rounds) in &mut self.collectives {
            if collective
                .members
                .iter()
                .any(|member| member.includes(proc))
            {
                for round in rounds {
                    round.entered.remove(&proc);
                }
                joined.push(collective.clone());
            }
        }
        joined
            .iter()
            .for_each(|collective| self.enter_at_head(collective));
    }
}
