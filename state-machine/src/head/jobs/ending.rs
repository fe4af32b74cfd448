//! How jobs end. A failure takes the same road as success, and the first cause is kept.
//!
//! Calls go one way: `stop`, `kill_ranks`, `end`. What follows from an end is raised as an event.

use std::collections::VecDeque;
use std::time::Duration;

use pmix_server::{Member, RuntimeEvent, Termination};

use super::scheduler::may_answer_signal;
use super::state::Transition;
use super::{Job, Jobs, Stop};
use crate::head::context::{Context, Event, JobTimer};
use crate::tree::{FailedRanks, JobOrder};
use crate::{Cause, JobId, JobStep, NodeId, Notice, StopReason, Warning};

/// How long a node that should have killed its ranks may say nothing.
const AWAIT_CONFIRMATION: Duration = Duration::from_secs(5);
const AWAIT_CONFIRMATION_WITHOUT_GRACE: Duration = Duration::from_secs(1);

/// The time from TERM to KILL.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grace {
    Full,
    AfterFailure,
    None,
}

impl Grace {
    pub fn of(cause: &Cause) -> Self {
        match cause {
            Cause::Timeout(_) | Cause::Interrupted(_) | Cause::Killed => Self::Full,
            _ => Self::AfterFailure,
        }
    }
}

impl Jobs {
    pub fn fail(&mut self, id: JobId, cause: Cause, cx: &mut Context) {
        let grace = Grace::of(&cause);
        self.stop(id, Stop::new(cause, true), grace, cx);
    }

    /// Ends one client's jobs for one cause, which is reported once.
    pub fn stop_all(&mut self, mut ids: Vec<JobId>, cause: &Cause, grace: Grace, cx: &mut Context) {
        ids.retain(|id| self.jobs.contains_key(id));
        for (index, id) in ids.into_iter().enumerate() {
            self.stop(id, Stop::new(cause.clone(), index == 0), grace, cx);
        }
    }

    pub fn parent_ended(&mut self, child: JobId, parent: JobId, cx: &mut Context) {
        self.accept_secondary_failures(child, cx);
        let stop = Stop::new(Cause::Relative(parent), false);
        self.stop(child, stop, Grace::AfterFailure, cx);
    }

    /// Stops the job, and the relatives that it takes along.
    pub(super) fn stop(&mut self, id: JobId, stop: Stop, grace: Grace, cx: &mut Context) {
        let signal_may_follow = cx.config.in_allocation && may_answer_signal(&stop.cause);
        let mut pending = VecDeque::from([(id, stop)]);
        while let Some((id, stop)) = pending.pop_front() {
            pending.extend(
                self.active(id)
                    .into_iter()
                    .flat_map(|job| self.taken_along_by(job)),
            );
            let Some(job) = self.jobs.get_mut(&id) else {
                continue;
            };
            if job.stop().is_none() {
                job.log(JobStep::Stopping(reason(&stop.cause)), cx);
                job.signals.note_cause(&stop.cause, cx.now);
                if stop.reported && job.decides_status() {
                    cx.raise(Event::ExitStatus(job.client, stop.cause.status()));
                }
            }
            let may_be_saving = job.lets_ranks_save(&stop.cause, grace, cx)
                || (signal_may_follow && job.await_signal(cx));
            job.advance(Transition::Stop(stop));
            if !may_be_saving {
                self.kill_ranks(id, grace, cx);
            }
        }
    }

    fn taken_along_by(&self, job: &Job) -> Vec<(JobId, Stop)> {
        let children = self.families.dependants(job.id).into_iter();
        let peers = self.families.peers(job.id).into_iter();
        let would_hang = |peer: &&Job| !job.is_pending_spawn() && !peer.recovers();
        let peers = peers.filter_map(|id| self.get(id)).filter(would_hang);
        let stop = |other: &Job| {
            // A job must not pass for a success because its ending came from another client's,
            // or from a child whose status does not count.
            let is_explained = other.client == job.client
                && (job.decides_status() || !other.decides_status() || job.is_pending_spawn());
            (other.id, Stop::new(Cause::Relative(job.id), !is_explained))
        };
        children
            .filter_map(|id| self.get(id))
            .chain(peers)
            .map(stop)
            .collect()
    }

    pub fn kill_ranks(&mut self, id: JobId, grace: Grace, cx: &mut Context) {
        let Some(job) = self.get_mut(id).filter(|job| job.ranks.has_open_nodes()) else {
            return self.end(id, cx);
        };
        cx.timers.cancel(job.timer(JobTimer::AwaitSignal));
        let restarts = job.spec.options.restarts;
        let (grace, wait) = match grace {
            // A node that is cut off is lost by then, and those behind it have been reached. So
            // their ranks do not run beside the next attempt's.
            Grace::AfterFailure if restarts.count < restarts.most => (
                job.spec.options.failure_grace,
                cx.config.run.node_timeout + AWAIT_CONFIRMATION,
            ),
            Grace::Full => (job.spec.options.grace, AWAIT_CONFIRMATION),
            Grace::AfterFailure => (job.spec.options.failure_grace, AWAIT_CONFIRMATION),
            Grace::None => (Duration::ZERO, AWAIT_CONFIRMATION_WITHOUT_GRACE),
        };
        // Only what a node does from now on counts as a sign of life.
        job.ranks.take_idle_nodes();
        job.order(JobOrder::Stop { grace }, cx);
        let due = cx.now + grace + wait;
        cx.timers.set_at_latest(job.timer(JobTimer::GiveUp), due);
    }

    /// A stopped or unreachable daemon must not keep a job from ending. One whose output only
    /// waits for the client is neither.
    pub fn give_up_on_silent_nodes(
        &mut self,
        id: JobId,
        is_muted: bool,
        cx: &mut Context,
    ) -> Vec<NodeId> {
        let Some(job) = self.get_mut(id) else {
            return Vec::new();
        };
        let mut silent = job.ranks.take_idle_nodes();
        silent.retain(|&node| !is_muted && !job.streams.awaits_client(node));
        cx.timers
            .set(job.timer(JobTimer::GiveUp), cx.now + AWAIT_CONFIRMATION);
        for &node in &silent {
            let host = job.ranks.host(node);
            cx.warn(job.client, Warning::Unconfirmed { host });
            cx.raise(Event::WrittenOff(id, node));
        }
        silent
    }

    pub fn close_node(&mut self, id: JobId, node: NodeId, cx: &mut Context) {
        if let Some(job) = self.get_mut(id)
            && job.ranks.close(node)
        {
            job.close_streams(node, cx);
            self.end_if_closed(id, cx);
        }
    }

    pub fn end_if_closed(&mut self, id: JobId, cx: &mut Context) {
        let Some(job) = self.get(id) else {
            return;
        };
        if job.ranks.has_open_nodes() || cx.timers.is_set(job.timer(JobTimer::AwaitScheduler)) {
            return;
        }
        if job.stop().is_some() || job.secondary.is_empty() {
            self.end(id, cx);
        } else if self.families.connected_to(id).next().is_none() {
            // No rank is left whose death could turn up.
            self.accept_secondary_failures(id, cx);
        }
    }

    pub fn end(&mut self, id: JobId, cx: &mut Context) {
        let Some(mut job) = self.jobs.remove(&id) else {
            return;
        };
        job.advance(Transition::AllGone);
        job.log(JobStep::Ended, cx);
        for timer in JobTimer::ALL {
            cx.timers.cancel(job.timer(timer));
        }
        if !job.is_pending_spawn() {
            self.notify_relatives(&job, cx);
        }
        if job.spec.options.report_endings && job.ranks.size() > 0 {
            cx.notify(job.client, Notice::Endings(job.ranks.endings()));
        }
        self.attachment_ended(&job, cx);
        cx.raise(Event::Ended(Box::new(job)));
        for child in self.families.followers(id) {
            cx.raise(Event::ParentEnded { child, parent: id });
        }
        self.families.remove(id);
    }

    fn notify_relatives(&self, job: &Job, cx: &mut Context) {
        let status = job.stop().map_or(0, |stop| stop.cause.status()).into();
        // Those still connected are fault tolerant or separate, and would wait for these ranks.
        let peers = self.families.connected_to(job.id);
        let survivors = peers.filter(|&peer| self.active(peer).is_some());
        let audience: Vec<_> = survivors.map(Member::all_of).collect();
        if job.stop().is_some() && !audience.is_empty() {
            let failed = FailedRanks {
                job: job.id,
                ranks: job.ranks.iter().map(|(rank, _)| rank).collect(),
                status,
                how: Termination::Aborted,
            };
            self.notify_of_failures(failed, audience, cx);
        }
        let debuggers = self.iter().filter(|it| it.debug_target() == Some(job.id));
        let parent = job
            .spawner()
            .filter(|it| it.notify_end)
            .map(|it| it.parent.into());
        let audience = Vec::from_iter(debuggers.map(|it| Member::all_of(it.id)).chain(parent));
        if !audience.is_empty() {
            let event = RuntimeEvent::JobEnded {
                job: job.id,
                status,
            };
            self.notify_ranks(event, audience, cx);
        }
    }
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
