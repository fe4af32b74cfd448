//! What the loss of a rank or a node means for a job: it fails, or goes on without them.

use std::mem::{replace, take};
use std::time::Duration;

use pmix_server::{Member, RankSet, Termination};

use super::{Job, Jobs, State};
use crate::head::context::{Context, Event, JobTimer};
use crate::tree::{EndedRank, FailedRanks};
use crate::{Cause, Fault, JobId, NodeId, OnFailure, RankFailure, Warning};

/// A rank can see its peer's socket close, and abort, before the peer's death is reported. Nobody
/// is signalled for this long, so that a death reported meanwhile is none of our doing.
const AWAIT_ROOT_CAUSE: Duration = Duration::from_secs(1);

impl Jobs {
    pub(super) fn rank_failed(&mut self, failure: RankFailure, cx: &mut Context) {
        let id = failure.proc.job;
        let Some(job) = self.get_mut(id) else {
            return;
        };
        let recovers = job.recovers();
        match (&mut job.state, &failure.fault) {
            // Only of a singleton, whose node does not know its options.
            (_, Fault::NotFinalized) if job.spec.options.allow_exit_without_finalize => {}
            (State::Stopping(stop), fault) => {
                if let Cause::Ranks(failures) = &mut stop.cause
                    && failures
                        .first()
                        .is_some_and(|it| are_alike(&it.fault, fault))
                {
                    failures.push(failure);
                }
            }
            (_, Fault::Exited(_) | Fault::NotFinalized) if recovers => {
                self.survive(failure, Termination::Exited, cx)
            }
            (_, Fault::Signaled { .. }) if recovers => {
                self.survive(failure, Termination::Signaled, cx)
            }
            (_, fault) if fault.may_be_secondary() && !recovers => {
                job.secondary.push(failure);
                let timer = job.timer(JobTimer::AwaitRootCause);
                cx.timers.set_at_latest(timer, cx.now + AWAIT_ROOT_CAUSE);
            }
            _ => self.fail(id, Cause::Ranks(vec![failure]), cx),
        }
    }

    /// No other cause has turned up.
    pub fn accept_secondary_failures(&mut self, id: JobId, cx: &mut Context) {
        let failures = self.get_mut(id).map(|job| take(&mut job.secondary));
        if self.active(id).is_some() {
            self.fail_for_ranks(id, failures.unwrap_or_default(), cx);
        }
    }

    fn fail_for_ranks(&mut self, id: JobId, failures: Vec<RankFailure>, cx: &mut Context) {
        if !failures.is_empty() {
            self.fail(id, Cause::Ranks(failures), cx);
        }
    }

    /// The job goes on without the rank.
    pub(super) fn survive(&mut self, failure: RankFailure, how: Termination, cx: &mut Context) {
        let (proc, status) = (failure.proc, failure.fault.status());
        let Some(job) = self.get(proc.job) else {
            return;
        };
        // Being killed is what a fault-tolerant job is written to survive. A rank's own word that
        // something went wrong must still show in the status.
        let is_own_word = matches!(failure.fault, Fault::Exited(_) | Fault::Aborted { .. });
        if is_own_word && status != 0 && job.decides_status() {
            cx.raise(Event::ExitStatus(job.client, status));
        }
        cx.warn(job.client, Warning::RankFailed(failure.clone()));
        let ranks = RankSet::from_iter([proc.rank]);
        self.notify_survivors(proc.job, ranks, how, Cause::Ranks(vec![failure]), cx);
    }

    /// The cause ends the job if no rank is left that has not failed.
    fn notify_survivors(
        &mut self,
        id: JobId,
        ranks: RankSet,
        how: Termination,
        cause: Cause,
        cx: &mut Context,
    ) {
        let audience = self.families.connected_to(id).chain([id]);
        let count = ranks.count() as usize;
        let failed = FailedRanks {
            job: id,
            ranks,
            status: cause.status().into(),
            how,
        };
        self.notify_of_failures(failed, audience.map(Member::all_of).collect(), cx);
        if let Some(job) = self.get_mut(id) {
            let was_short = job.survived < job.ranks.size();
            job.survived += count;
            if was_short && job.survived >= job.ranks.size() {
                self.fail(id, cause, cx);
            }
        }
    }

    /// A fence of the whole job lacks a rank. The others would only report that their `MPI_Init`
    /// failed, which hides the cause.
    pub fn fence_failed(&mut self, id: JobId, cx: &mut Context) {
        self.stop_awaiting_signal(id, cx);
        let job = self.get(id);
        if let Some(job) = job.filter(|job| job.spec.options.on_failure == OnFailure::EndJob) {
            let ended = job.ranks.iter().filter_map(|(_, proc)| proc.ended);
            self.fail_for_ranks(id, uninitialized(job, ended), cx);
        }
    }

    /// `MPI_Comm_spawn` returns only when the children have called `MPI_Init`.
    pub fn require_mpi_init(&mut self, id: JobId, ended: &[EndedRank], cx: &mut Context) {
        let spawner = self.get(id).and_then(Job::spawner);
        let Some(spawner) = spawner.filter(|spawner| spawner.is_mpi) else {
            return;
        };
        let parent_waits = spawner.answered && ended.iter().any(|ended| !ended.initialized);
        let parent = spawner.parent.job;
        if let Some(job) = self.active(id) {
            self.fail_for_ranks(id, uninitialized(job, ended.iter().copied()), cx);
        }
        // Even a parent that recovers from failures would wait for ever.
        if parent_waits && self.active(parent).is_some() {
            self.fail(parent, Cause::Relative(id), cx);
        }
    }

    /// `in_step`: the node's daemon ran in a Slurm step that is not known to have ended.
    pub fn node_lost(&mut self, node: NodeId, cause: &Cause, in_step: bool, cx: &mut Context) {
        for id in self.ids() {
            let Some(job) = self.get(id) else {
                continue;
            };
            if job.is_waiting_restart() {
                // Its hosts have to be chosen anew.
                self.fail(id, cause.clone(), cx);
            } else if let State::AwaitingDaemons(wait) = &job.state {
                // Without the host the job would be refused for want of slots, or run smaller.
                let needs_all = !cx.config.persistent && job.spawner().is_none();
                if wait.missing.contains(&node) || (needs_all && wait.needed.contains(&node)) {
                    self.fail(id, cause.clone(), cx);
                }
            } else if job.ranks.is_open(node) {
                if in_step {
                    job.await_scheduler(cx);
                }
                self.ranks_lost(id, node, cause, cx);
                cx.raise(Event::WrittenOff(id, node));
            }
        }
    }

    fn ranks_lost(&mut self, id: JobId, node: NodeId, cause: &Cause, cx: &mut Context) {
        let Some(job) = self.get_mut(id) else {
            return;
        };
        let recovers = job.recovers();
        match (&mut job.state, cause.clone()) {
            // Ranks that never started are nothing that the others could recover from.
            (State::Running, Cause::NodeLost { host, why }) if recovers => {
                cx.warn(job.client, Warning::NodeLost { host, why });
                let lost = job.ranks.written_off(node);
                let ranks = lost.iter().map(|ended| ended.rank).collect();
                self.notify_survivors(id, ranks, Termination::NodeLost, cause.clone(), cx);
            }
            // Ranks may miss a node before the daemons do, so a loss that comes second may be the cause.
            (State::Stopping(stop), Cause::NodeLost { host, why }) => {
                if matches!(stop.cause, Cause::Ranks(_)) && !replace(&mut stop.lost_a_node, true) {
                    cx.warn(job.client, Warning::LostWhileEnding { host, why });
                }
            }
            (State::Stopping(_), Cause::Scheduler(_)) => self.step_ended(node, true, cx),
            (State::Stopping(_), _) => {}
            (_, cause) => self.fail(id, cause, cx),
        }
    }
}

/// Those of the ranks that exited with 0 before they had initialized.
fn uninitialized(job: &Job, ended: impl Iterator<Item = EndedRank>) -> Vec<RankFailure> {
    let absent = ended.filter(|ended| ended.ending.status() == 0 && !ended.initialized);
    let failure = |ended: EndedRank| job.failure(ended.rank, Fault::NotInitialized);
    absent.filter_map(failure).collect()
}

fn are_alike(first: &Fault, other: &Fault) -> bool {
    match (first, other) {
        (Fault::Aborted { code, .. }, Fault::Aborted { code: other, .. }) => code == other,
        (Fault::Signaled { signal, .. }, Fault::Signaled { signal: other, .. }) => signal == other,
        _ => first == other,
    }
}
