//! The local half of fences and other collectives: who of this node has entered.
//!
//! The node enters a collective at the head once all its live members have. It has at most one
//! such entry open for each collective, so the head's replies cannot be mistaken.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use pmix_server::{Answer, Collective, RequestId, Status};

use super::{JobTimer, Node};
use crate::tree::{Completion, Interface, JobReport, Report};
use crate::{ProcId, ProcStep};

/// A rank may enter one collective again before the first has completed, so each has rounds.
pub type Collectives = BTreeMap<Collective, VecDeque<Round>>;

#[derive(Default)]
pub struct Round {
    entered: BTreeMap<ProcId, RequestId>,
    collect: bool,
    at_head: bool,
    /// Calls that timed out after the node had entered. The head says whether that was in time.
    withdrawing: Vec<RequestId>,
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
        let requests: Vec<_> = round.entered.values().copied().collect();
        let all_here = collective.members.iter().all(|member| {
            self.jobs
                .get(&member.job)
                .is_some_and(|job| match member.rank {
                    Some(rank) => job.proc(rank).is_some(),
                    None => job.launch.layout.nodes.len() == 1,
                })
        });
        let data = if all_here {
            Bytes::new()
        } else {
            self.server.contribution(&requests, round.collect)
        };
        // The head must know of the members that have ended before it completes the collective.
        for member in &collective.members {
            self.with_job(member.job, |job, out| job.report_exits(out));
        }
        self.out.report(Report::Enter(collective.clone(), data));
        if let Some(rounds) = self.collectives.get_mut(collective) {
            rounds.retain(|round| !round.entered.is_empty());
            rounds[0].at_head = true;
        }
    }

    fn live_members(&self, collective: &Collective) -> usize {
        let live = |member: &pmix_server::Member| match member.rank {
            Some(rank) => usize::from(self.is_live(ProcId {
                job: member.job,
                rank,
            })),
            None if self.externals.contains_key(&member.job) => 1,
            None => self.jobs.get(&member.job).map_or(0, |job| job.live),
        };
        collective.members.iter().map(live).sum()
    }

    pub(super) fn complete(
        &mut self,
        Completion {
            collective,
            answer,
            data,
            jobs,
        }: Completion,
    ) {
        let Some(round) = self
            .collectives
            .get_mut(&collective)
            .and_then(VecDeque::pop_front)
        else {
            return;
        };
        jobs.into_iter()
            .for_each(|layout| self.server.learn_job(layout));
        self.server.store_contributions(&data);
        for (proc, id) in round.entered {
            self.with_job(proc.job, |job, out| {
                job.log(proc.rank, ProcStep::FenceLeft, out);
                job.fenced = true;
                out.timers.cancel(job.timer(JobTimer::Stuck));
            });
            self.answer(id, answer.clone());
        }
        self.enter_at_head(&collective);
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
        let Some(round) = self
            .collectives
            .get_mut(collective)
            .and_then(VecDeque::front_mut)
        else {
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
