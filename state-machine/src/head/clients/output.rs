//! What ranks send to their client, and the credit that keeps it from piling up.

use std::collections::VecDeque;

use bytes::Bytes;
use pmix_server::Answer;

use super::{Clients, external};
use crate::head::context::{Context, Owner};
use crate::head::jobs::{Job, Jobs, OUTPUT_BUDGET};
use crate::tree::{ExternalOrder, JobOrder, Requester};
use crate::{Cause, Channel, JobId, NodeId, Notice, ProcId, Rank, Warning};

/// The notices that a client has not dealt with.
#[derive(Default)]
pub struct Backlog {
    /// The credit of each, and for output whose that is.
    notices: VecDeque<(Option<(JobId, NodeId)>, usize)>,
    size: usize,
    /// Answers that wait for the backlog to shrink, since their calls have added to it.
    withheld: Vec<(Requester, Answer)>,
    /// Jobs that get no output credit until then.
    muted: Vec<JobId>,
    /// The client kept someone else waiting, so its output is dropped.
    given_up: bool,
}

impl Backlog {
    pub fn consume(&mut self, count: u32, jobs: &mut Jobs, cx: &mut Context) {
        let count = self.notices.len().min(count as usize);
        for (from, credit) in self.notices.drain(..count) {
            self.size -= credit;
            if let Some((id, node)) = from
                && let Some(job) = jobs.get_mut(id)
            {
                job.output_consumed(node, credit, cx);
            }
        }
        if self.size < OUTPUT_BUDGET {
            for (requester, answer) in self.withheld.drain(..) {
                cx.answer(requester, answer);
            }
            for job in self.muted.drain(..).filter_map(|id| jobs.get(id)) {
                job.order(JobOrder::Credit(job.output_window()), cx);
            }
        }
    }
}

impl Clients {
    pub fn output(
        &mut self,
        job: &mut Job,
        node: NodeId,
        rank: Rank,
        channel: Channel,
        bytes: Bytes,
        cx: &mut Context,
    ) {
        let proc = ProcId { job: job.id, rank };
        self.copy_to_pullers(job, (proc, channel, &bytes), cx);
        job.output_arrived(node, bytes.len());
        if self.takes_output(job.client) {
            external::forward(job, (proc, channel, &bytes), cx);
            let notice = Notice::Output {
                proc,
                channel,
                bytes,
            };
            self.deliver(job.client, Some((job.id, node)), notice, cx);
        } else {
            job.output_consumed(node, bytes.len(), cx);
        }
    }

    /// Text that a rank has logged through its server.
    pub fn message(
        &mut self,
        job: &Job,
        requester: Requester,
        proc: ProcId,
        channel: Channel,
        text: Bytes,
        cx: &mut Context,
    ) {
        if self.takes_output(job.client) {
            external::forward(job, (proc, channel, &text), cx);
            self.deliver(
                job.client,
                None,
                Notice::Message {
                    proc,
                    channel,
                    text,
                },
                cx,
            );
        }
        self.answer_paced(job.client, requester, Answer::Done, cx);
    }

    pub fn warn_of_spawn(&mut self, id: Owner, parent: ProcId, cause: Cause, cx: &mut Context) {
        let warning = Warning::SpawnFailed { parent, cause };
        self.deliver(id, None, Notice::Warning(warning), cx);
    }

    fn takes_output(&self, id: Owner) -> bool {
        self.clients.get(&id).is_some_and(|it| !it.backlog.given_up)
    }

    /// Sends a notice that takes credit.
    pub(super) fn deliver(
        &mut self,
        id: Owner,
        from: Option<(JobId, NodeId)>,
        notice: Notice,
        cx: &mut Context,
    ) {
        let Some(backlog) = self.clients.get_mut(&id).map(|it| &mut it.backlog) else {
            return;
        };
        if let Some(credit) = notice.credit().filter(|_| !backlog.given_up) {
            backlog.notices.push_back((from, credit));
            backlog.size += credit;
        }
        match id {
            Owner::Connection(_) => cx.notify(id, notice),
            Owner::External(namespace) => cx.order_external(ExternalOrder::Flush(namespace)),
        }
    }

    fn full_backlog(&mut self, id: Owner) -> Option<&mut Backlog> {
        let backlog = &mut self.clients.get_mut(&id)?.backlog;
        (backlog.size >= OUTPUT_BUDGET).then_some(backlog)
    }

    /// Answers a call that may have sent the client something, once the client has caught up.
    pub fn answer_paced(
        &mut self,
        id: Owner,
        requester: Requester,
        answer: Answer,
        cx: &mut Context,
    ) {
        match self.full_backlog(id) {
            Some(backlog) => backlog.withheld.push((requester, answer)),
            None => cx.answer(requester, answer),
        }
    }

    /// Each job has a window of its own, so a long line of spawns could outrun a stalled client.
    pub fn mute_if_backlogged(&mut self, job: &Job) -> bool {
        let backlog = self.full_backlog(job.client);
        backlog.map(|backlog| backlog.muted.push(job.id)).is_some()
    }

    /// Whoever kills a job or stops the DVM must not wait for another client's stalled reader.
    /// Returns whether the job is still muted.
    pub fn give_up_on_reader(&mut self, id: JobId, jobs: &mut Jobs, cx: &mut Context) -> bool {
        let job = jobs.get(id);
        let is_killed = job.is_some_and(|job| !job.killers.is_empty());
        let Some(client) = job.and_then(|job| self.clients.get_mut(&job.client)) else {
            return false;
        };
        if client.backlog.size > 0 && (self.closing.is_some() || (is_killed && client.root == id)) {
            client.backlog.given_up = true;
            client.backlog.consume(u32::MAX, jobs, cx);
        }
        client.backlog.muted.contains(&id)
    }
}
