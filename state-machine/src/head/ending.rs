//! How jobs end. A failure takes the same road as success, and the first cause is kept.

use std::collections::{BTreeSet, VecDeque};
use std::mem::{replace, take};
use std::time::Duration;

use pmix_server::{Member, RuntimeEvent, Termination};

use super::job::{Job, Stop};
use super::{Head, JobTimer, Timer};
use crate::tree::{EndedRank, JobOrder, NodeOrder};
use crate::{
    Cause, JobId, JobOptions, JobStep, NodeId, Notice, OnFailure, ProcId, Rank, StopReason, Warning,
};

/// How long a node that should have killed its ranks may say nothing.
const AWAIT_CONFIRMATION: Duration = Duration::from_secs(5);
const AWAIT_CONFIRMATION_IN_HASTE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Haste {
    Gently,
    AfterFailure,
    AtOnce,
}

impl Haste {
    pub fn of(cause: &Cause) -> Self {
        match cause {
            Cause::Timeout(_) | Cause::Interrupted(_) | Cause::Killed => Self::Gently,
            _ => Self::AfterFailure,
        }
    }

    fn grace(self, options: &JobOptions) -> Duration {
        match self {
            Self::Gently => options.grace,
            Self::AfterFailure => options.failure_grace,
            Self::AtOnce => Duration::ZERO,
        }
    }
}

/// Whether a job's ending is the user's concern.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Weight {
    /// It is reported, and gives the exit status if it is the first.
    Failure,
    /// It only follows from something else.
    Consequence,
}

impl Head {
    pub(super) fn fail(&mut self, id: JobId, cause: Cause) {
        let haste = Haste::of(&cause);
        self.stop(id, cause, Weight::Failure, haste);
    }

    /// Ends one client's jobs for one cause, which is reported once.
    pub(super) fn stop_all(&mut self, jobs: Vec<JobId>, cause: &Cause, haste: Haste) {
        for (index, id) in jobs.into_iter().enumerate() {
            let weight = if index == 0 {
                Weight::Failure
            } else {
                Weight::Consequence
            };
            self.stop(id, cause.clone(), weight, haste);
        }
    }

    /// Stops the job, and the relatives that it takes along.
    pub(super) fn stop(&mut self, id: JobId, cause: Cause, weight: Weight, haste: Haste) {
        let mut doomed = VecDeque::from([(id, cause, weight)]);
        while let Some((id, cause, weight)) = doomed.pop_front() {
            let Some(job) = self.jobs.get(&id) else {
                continue;
            };
            if job.stop.is_none() {
                // A job must not pass for a success because its ending came from another client's,
                // or from a child whose status does not count.
                let taken = self
                    .taken_along_by(job)
                    .into_iter()
                    .filter_map(|other| self.jobs.get(&other));
                doomed.extend(taken.map(|other| {
                    let is_explained = other.client == job.client
                        && (counts(job) || !counts(other) || job.is_unborn());
                    (
                        other.id,
                        Cause::Relative(id),
                        if is_explained {
                            Weight::Consequence
                        } else {
                            Weight::Failure
                        },
                    )
                }));
                self.mark_stopping(id, cause.clone(), weight);
            }
            if !self.lets_ranks_save(id, &cause, haste) {
                self.hasten(id, haste);
            }
        }
    }

    fn taken_along_by(&self, job: &Job) -> Vec<JobId> {
        let mut taken = self.families.dependants(job.id);
        if !job.is_unborn() {
            let would_hang = |peer: &JobId| self.jobs.get(peer).is_some_and(|peer| !recovers(peer));
            taken.extend(self.families.peers(job.id).into_iter().filter(would_hang));
        }
        taken
    }

    fn mark_stopping(&mut self, id: JobId, cause: Cause, weight: Weight) {
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        job.log(JobStep::Stopping(reason(&cause)), &mut self.out);
        let reported = weight == Weight::Failure;
        if let Some(client) = self
            .clients
            .get_mut(&job.client)
            .filter(|_| reported && counts(job))
        {
            client.status.get_or_insert(cause.status());
        }
        job.stop = Some(Stop {
            cause,
            reported,
            lost_a_node: false,
        });
    }

    pub(super) fn hasten(&mut self, id: JobId, haste: Haste) {
        if self.out.timers.cancel(Timer::Job(id, JobTimer::SendLaunch)) {
            self.send_launch(id);
        }
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        let grace = haste.grace(&job.spec.options);
        let Some(launched) = job.launched_mut().filter(|it| it.open_parts > 0) else {
            return self.finish(id);
        };
        launched
            .parts
            .values_mut()
            .for_each(|part| part.active = false);
        job.order(JobOrder::Stop { grace }, &mut self.out);
        let wait = if haste == Haste::AtOnce {
            AWAIT_CONFIRMATION_IN_HASTE
        } else {
            AWAIT_CONFIRMATION
        };
        self.out.timers.set_at_latest(
            Timer::Job(id, JobTimer::GiveUp),
            self.out.now + grace + wait,
        );
    }

    /// A stopped or unreachable daemon must not keep a job from ending. One whose output only
    /// waits for the client is neither.
    pub(super) fn give_up_on_silent_nodes(&mut self, id: JobId) {
        self.give_up_on_reader(id);
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        let client = job.client;
        let is_muted = self
            .clients
            .get(&client)
            .is_some_and(|client| client.muted.contains(&id));
        let parts = job
            .launched_mut()
            .into_iter()
            .flat_map(|launched| &mut launched.parts);
        let silent = parts.filter_map(|(&node, part)| {
            (!take(&mut part.active) && !part.closed && part.unconsumed == 0 && !is_muted)
                .then_some(node)
        });
        let silent: Vec<_> = silent.collect();
        self.out.timers.set(
            Timer::Job(id, JobTimer::GiveUp),
            self.out.now + AWAIT_CONFIRMATION,
        );
        for node in silent {
            self.daemon_mut(node).silent = true;
            self.out.warn(
                client,
                Warning::Unconfirmed {
                    host: self.daemon(node).host.name.clone(),
                },
            );
            self.write_off_part(node, id);
        }
    }

    pub(super) fn announce(&mut self, news: RuntimeEvent, audience: Vec<Member>) {
        self.out.order(
            self.live_nodes(&audience),
            NodeOrder::Announce(news, audience),
        );
    }

    pub(super) fn live_nodes(&self, members: &[Member]) -> BTreeSet<NodeId> {
        let nodes = members
            .iter()
            .filter_map(|&member| Some(self.jobs.get(&member.job)?.live_nodes(member)));
        nodes.flatten().collect()
    }

    pub(super) fn ranks_ended(&mut self, node: NodeId, id: JobId, ranks: &[EndedRank]) {
        let Some(launched) = self.jobs.get_mut(&id).and_then(Job::launched_mut) else {
            return;
        };
        for ended in ranks {
            let proc = launched.procs.get_mut(ended.rank.0 as usize);
            let Some(proc) = proc.filter(|proc| proc.status.is_none()) else {
                continue;
            };
            (proc.status, proc.initialized) = (Some(ended.status), ended.initialized);
            launched.live -= 1;
            launched
                .parts
                .entry(proc.node)
                .and_modify(|part| part.live -= 1);
        }
        self.directory
            .procs_ended(id, ranks.iter().map(|ended| ended.rank));
        self.stop_awaiting_the_dead(node);
        self.require_mpi_children_to_initialize(id, ranks);
    }

    pub(super) fn close_part(&mut self, node: NodeId, id: JobId) {
        self.stop_feeding(node, id);
        let Some(launched) = self.jobs.get_mut(&id).and_then(Job::launched_mut) else {
            return;
        };
        if launched
            .parts
            .get_mut(&node)
            .is_some_and(|part| !replace(&mut part.closed, true))
        {
            launched.open_parts -= 1;
            self.finish_if_closed(id);
        }
    }

    pub(super) fn finish_if_closed(&mut self, id: JobId) {
        let launched = self.jobs.get(&id).and_then(Job::launched);
        if launched.is_none_or(|it| it.open_parts > 0)
            || self
                .out
                .timers
                .is_set(Timer::Job(id, JobTimer::AwaitScheduler))
        {
            return;
        }
        if !self.jobs.get(&id).is_some_and(Job::awaits_true_cause) {
            self.finish(id);
        } else if self.families.connected_to(id).next().is_none() {
            // No rank is left whose death could turn up.
            self.blame_echoes(id);
        }
    }

    pub(super) fn finish(&mut self, id: JobId) {
        let Some(mut job) = self.jobs.remove(&id) else {
            return;
        };
        job.log(JobStep::Ended, &mut self.out);
        for timer in JobTimer::ALL {
            self.out.timers.cancel(Timer::Job(id, timer));
        }
        self.awaiting_daemons.remove(&id);
        self.queue.remove(id);
        self.directory.job_ended(id);
        if let Some(stop) = job.stop.as_ref().filter(|stop| stop.reported) {
            self.explain_to_guest(job.client, id, &stop.cause);
        }
        self.tell_of_end(&job);
        match (job.stop.take(), &job.origin) {
            (Some(stop), Some(origin)) if !origin.answered => {
                self.refuse_spawn(job.client, origin, stop)
            }
            (
                Some(Stop {
                    cause,
                    reported: true,
                    ..
                }),
                _,
            ) => {
                let failed = Some(id).filter(|&id| id != JobId::DAEMONS);
                self.deliver(job.client, None, Notice::Failed { job: failed, cause });
            }
            _ => {}
        }
        job.log(JobStep::Notified, &mut self.out);
        let followers = self.families.followers(id);
        self.families.remove(id);
        self.finish_clients(&job);
        self.update_guests(&job);
        for follower in followers {
            self.blame_echoes(follower);
            self.stop(
                follower,
                Cause::Relative(id),
                Weight::Consequence,
                Haste::AfterFailure,
            );
        }
    }

    fn tell_of_end(&mut self, job: &Job) {
        let Some(launched) = job.launched() else {
            return;
        };
        let status = job.stop.as_ref().map_or(0, |stop| stop.cause.status());
        if job.stop.is_some() && !job.is_unborn() {
            // Those still connected are fault tolerant or separate, and would wait for these ranks.
            let survivors = self.families.connected_to(job.id);
            let survivors = survivors
                .filter(|peer| self.jobs.get(peer).is_some_and(|peer| peer.stop.is_none()));
            let audience: Vec<_> = survivors.map(Member::all_of).collect();
            for rank in (0..launched.layout.size())
                .map(Rank)
                .filter(|_| !audience.is_empty())
            {
                let proc = ProcId { job: job.id, rank };
                self.announce(
                    RuntimeEvent::ProcFailed {
                        proc,
                        status: status.into(),
                        how: Termination::Aborted,
                    },
                    audience.clone(),
                );
            }
        }
        if let Some(origin) = job
            .origin
            .as_ref()
            .filter(|origin| origin.notify_end && origin.answered)
        {
            self.announce(
                RuntimeEvent::JobEnded {
                    job: job.id,
                    status: status.into(),
                },
                vec![origin.parent.into()],
            );
        }
        if !job.is_unborn() && !self.guests.is_tool(job.id) {
            let (job, status) = (job.id, status.into());
            self.tell_tools(RuntimeEvent::JobEnded { job, status });
        }
        if self.guests.is_adopted(job) {
            // Its children may ask for its data until they are stopped, and the run ends with them.
            return;
        }
        let nodes = launched.parts.keys().chain(&launched.acquainted).copied();
        let nodes: BTreeSet<_> = nodes.filter(|&node| self.is_alive(node)).collect();
        self.out.order(nodes, NodeOrder::Forget(job.id));
    }
}

pub(super) fn recovers(job: &Job) -> bool {
    job.spec.options.on_failure == OnFailure::Recover
}

/// Whether the job's failure may give the exit status.
pub(super) fn counts(job: &Job) -> bool {
    !job.is_unborn() && (job.origin.is_none() || !job.spec.options.report_children_separately)
}

fn reason(cause: &Cause) -> StopReason {
    match cause {
        Cause::Ranks(failures) => failures.first().map_or(StopReason::Killed, |first| {
            StopReason::Rank((&first.fault).into())
        }),
        Cause::Refused(_) => StopReason::MapFailed,
        Cause::Daemon(_) | Cause::Unprepared { .. } => StopReason::DaemonFailed,
        Cause::NodeLost { .. } => StopReason::NodeLost,
        _ => StopReason::Killed,
    }
}
