//! What the loss of a rank or a node means for a job: it fails, or goes on without them.

use std::mem::{replace, take};
use std::time::Duration;

use super::ending::{counts, recovers};
use super::job::{Job, State, Stop};
use super::scheduler::Step;
use super::{Head, JobTimer, Timer};
use crate::tree::EndedRank;
use crate::{Cause, Fault, JobId, JobState, NodeId, ProcId, Rank, RankFailure, Signal, Warning};
use pmix_server::{Member, RuntimeEvent, Termination};

/// A rank can see its peer's socket close, and abort, before the peer's death is reported. Nobody
/// is signalled for this long, so that a death reported meanwhile is none of our doing.
const AWAIT_TRUE_CAUSE: Duration = Duration::from_secs(1);

impl Head {
    pub(super) fn rank_failed(&mut self, failure: RankFailure) {
        let id = failure.proc.job;
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        if failure.fault == Fault::NotFinalized && job.spec.options.allow_exit_without_finalize {
            // Only of a singleton, whose node does not know its options.
            return;
        }
        let recovers = recovers(job);
        // A scheduler signals a rank before or after its keeper, so that news may be on its way too.
        let may_be_scheduler = self.config.in_allocation
            && matches!(failure.fault, Fault::Signaled { core_dumped: false, out_of_memory: false, signal } if !is_crash(signal));
        match (&mut job.stop, &failure.fault) {
            (
                Some(Stop {
                    cause: Cause::Ranks(failures),
                    ..
                }),
                fault,
            ) => {
                if failures
                    .first()
                    .is_some_and(|first| are_alike(&first.fault, fault))
                {
                    failures.push(failure);
                }
            }
            (Some(_), _) => {}
            (None, Fault::Exited(_) | Fault::NotFinalized) if recovers => {
                self.survive(failure, Termination::Exited)
            }
            (None, Fault::Signaled { .. }) if recovers => {
                self.survive(failure, Termination::Signaled)
            }
            (None, fault) if (fault.may_be_secondary() || may_be_scheduler) && !recovers => {
                job.echoes.push(failure);
                let timer = Timer::Job(id, JobTimer::BlameEchoes);
                (self.out.timers).set_at_latest(timer, self.out.now + AWAIT_TRUE_CAUSE);
            }
            (None, _) => self.fail(id, Cause::Ranks(vec![failure])),
        }
    }

    pub(super) fn blame_echoes(&mut self, id: JobId) {
        if let Some(job) = self.jobs.get_mut(&id).filter(|job| job.awaits_true_cause()) {
            let echoes = take(&mut job.echoes);
            self.fail(id, Cause::Ranks(echoes));
        }
    }

    /// The job goes on without the rank.
    pub(super) fn survive(&mut self, failure: RankFailure, how: Termination) {
        let (proc, status) = (failure.proc, failure.fault.status());
        let Some(job) = self.jobs.get(&proc.job) else {
            return;
        };
        // Being killed is what a fault-tolerant job is written to survive. A rank's own word that
        // something went wrong must still show in the status.
        let is_own_word =
            status != 0 && matches!(failure.fault, Fault::Exited(_) | Fault::Aborted { .. });
        if let Some(client) = self
            .clients
            .get_mut(&job.client)
            .filter(|_| is_own_word && counts(job))
        {
            client.status.get_or_insert(status);
        }
        self.out
            .warn(job.client, Warning::RankFailed(failure.clone()));
        self.announce_failure(proc, status, how, Cause::Ranks(vec![failure]));
    }

    /// The cause ends the job if no rank is left that has not failed.
    fn announce_failure(&mut self, proc: ProcId, status: u8, how: Termination, cause: Cause) {
        let audience: Vec<_> = self
            .families
            .connected_to(proc.job)
            .chain([proc.job])
            .map(Member::all_of)
            .collect();
        self.announce(
            RuntimeEvent::ProcFailed {
                proc,
                status: status.into(),
                how,
            },
            audience,
        );
        let Some(launched) = self.jobs.get_mut(&proc.job).and_then(Job::launched_mut) else {
            return;
        };
        launched.survived += 1;
        if launched.survived == launched.procs.len() {
            self.fail(proc.job, cause);
        }
    }

    pub(super) fn node_lost(&mut self, node: NodeId, cause: &Cause) {
        self.queue.reconsider();
        for id in self.jobs.keys().copied().collect::<Vec<_>>() {
            let Some(job) = self.jobs.get_mut(&id) else {
                continue;
            };
            if matches!(&job.state, State::AwaitingDaemons { missing, .. } if missing.contains(&node))
            {
                self.fail(id, cause.clone());
            } else if job.open_part(node).is_some() {
                self.job_lost_node(id, node, cause);
            } else if matches!(&job.state, State::AwaitingDaemons { needed, .. } if needed.contains(&node))
                && !self.config.persistent
                && job.origin.is_none()
            {
                // Without the host the job would be refused for want of slots, or run smaller.
                self.fail(id, cause.clone());
            }
        }
        self.fail_calls_needing(node);
        self.stop_awaiting_survey(node);
    }

    fn job_lost_node(&mut self, id: JobId, node: NodeId, cause: &Cause) {
        let Some(job) = self.jobs.get(&id) else {
            return;
        };
        match cause {
            // Ranks that never started are nothing that the others could recover from.
            Cause::NodeLost { host, why }
                if recovers(job) && job.summary() == JobState::Running =>
            {
                self.out.warn(
                    job.client,
                    Warning::NodeLost {
                        host: host.clone(),
                        why: why.clone(),
                    },
                );
                for rank in live_ranks_on(job, node) {
                    self.announce_failure(
                        ProcId { job: id, rank },
                        cause.status(),
                        Termination::NodeLost,
                        cause.clone(),
                    );
                }
            }
            Cause::Scheduler(_) if job.stop.is_some() => self.step_ended(node, Step::Cancelled),
            _ if job.stop.is_some() => self.warn_of_late_loss(id, cause),
            _ => self.fail(id, cause.clone()),
        }
        self.await_scheduler(id, node);
        self.write_off_part(node, id);
    }

    /// Ranks may miss a node before the daemons do, so a loss that comes second may be the cause.
    fn warn_of_late_loss(&mut self, id: JobId, loss: &Cause) {
        if let Cause::NodeLost { host, why } = loss.clone()
            && let Some(job) = self.jobs.get_mut(&id)
            && let Some(stop) = &mut job.stop
            && matches!(stop.cause, Cause::Ranks(_))
            && !replace(&mut stop.lost_a_node, true)
        {
            self.out
                .warn(job.client, Warning::LostWhileEnding { host, why });
        }
    }

    pub(super) fn write_off_part(&mut self, node: NodeId, id: JobId) {
        let Some(job) = self.jobs.get(&id) else {
            return;
        };
        let written_off = |rank| EndedRank {
            rank,
            status: 1,
            initialized: true,
        };
        let ranks: Vec<_> = live_ranks_on(job, node)
            .into_iter()
            .map(written_off)
            .collect();
        self.ranks_ended(node, id, &ranks);
        self.close_part(node, id);
    }
}

fn live_ranks_on(job: &Job, node: NodeId) -> Vec<Rank> {
    let here = job
        .launched()
        .and_then(|launched| launched.layout.node(node.0));
    let ranks = here.into_iter().flat_map(|here| here.ranks.iter());
    ranks
        .filter(|&rank| job.proc(rank).is_some_and(|proc| proc.status.is_none()))
        .collect()
}

/// ILL, ABRT, BUS, FPE, KILL and SEGV.
fn is_crash(Signal(number): Signal) -> bool {
    matches!(number, 4 | 6..=9 | 11)
}

fn are_alike(first: &Fault, other: &Fault) -> bool {
    match (first, other) {
        (Fault::Aborted { code, .. }, Fault::Aborted { code: other, .. }) => code == other,
        (Fault::Signaled { signal, .. }, Fault::Signaled { signal: other, .. }) => signal == other,
        _ => first == other,
    }
}
