//! Flow control. Output and input move only against credit, so a slow reader slows the writer
//! and nothing piles up between them.

use std::collections::BTreeMap;
use std::mem::take;

use bytes::Bytes;
use pmix_server::Answer;

use super::Head;
use super::guests::guest_behind;
use super::job::{Job, Launched};
use crate::tree::{GuestOrder, JobOrder, Requester};
use crate::{Channel, ClientId, InputKind, JobId, NodeId, Notice, ProcId};

/// The output that one job may have under way, shared among its nodes.
const OUTPUT_BUDGET: usize = 8 << 20;
const SMALLEST_WINDOW: usize = 4 << 10;
const LARGEST_WINDOW: usize = 2 << 20;
const INPUT_WINDOW: usize = 1 << 20;

pub fn output_window(nodes: usize) -> usize {
    (OUTPUT_BUDGET / nodes.max(1)).clamp(SMALLEST_WINDOW, LARGEST_WINDOW)
}

/// A feed on its way to some nodes. The slowest sets the pace.
pub struct Inflow {
    /// How much each node has passed on.
    fed: BTreeMap<NodeId, usize>,
    /// How many nodes stand at each of those counts.
    counts: BTreeMap<usize, usize>,
    credit: usize,
    granted: usize,
}

impl Inflow {
    pub fn to(nodes: impl IntoIterator<Item = NodeId>) -> Self {
        let fed: BTreeMap<_, _> = nodes.into_iter().map(|node| (node, 0)).collect();
        let counts = Some((0, fed.len()))
            .filter(|_| !fed.is_empty())
            .into_iter()
            .collect();
        Self {
            fed,
            counts,
            credit: 0,
            granted: 0,
        }
    }

    fn remove(&mut self, node: NodeId) -> Option<usize> {
        let fed = self.fed.remove(&node)?;
        match self.counts.get_mut(&fed) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.counts.remove(&fed)),
        }
        Some(fed)
    }

    fn advance(&mut self, node: NodeId, bytes: usize) {
        if let Some(before) = self.remove(node) {
            self.fed.insert(node, before + bytes);
            *self.counts.entry(before + bytes).or_default() += 1;
        }
    }

    /// The credit that the client has newly earned.
    fn grant(&mut self) -> Option<usize> {
        let (slowest, _) = self.counts.first_key_value()?;
        let earned = (slowest + INPUT_WINDOW).saturating_sub(self.granted);
        (earned >= INPUT_WINDOW / 4).then(|| {
            self.granted += earned;
            self.credit += earned;
            earned
        })
    }
}

impl Launched {
    fn inflow(&mut self, feed: InputKind) -> &mut Inflow {
        match feed {
            InputKind::Stdin => &mut self.stdin,
            InputKind::Staging => &mut self.staging,
        }
    }
}

impl Head {
    pub(super) fn output(&mut self, node: NodeId, proc: ProcId, channel: Channel, bytes: Bytes) {
        self.copy_to_tools(proc, channel, &bytes);
        let Some(job) = self.jobs.get_mut(&proc.job) else {
            return;
        };
        let (id, length) = (job.client, bytes.len());
        job.open_part(node)
            .into_iter()
            .for_each(|part| part.unconsumed += length);
        if !self.deliver(
            id,
            Some((proc.job, node)),
            Notice::Output {
                proc,
                channel,
                bytes,
            },
        ) {
            self.repay(proc.job, node, length);
        }
    }

    /// Sends a notice that takes credit. False if the client takes no more.
    pub(super) fn deliver(
        &mut self,
        id: ClientId,
        from: Option<(JobId, NodeId)>,
        notice: Notice,
    ) -> bool {
        let is_output = matches!(notice, Notice::Output { .. } | Notice::Message { .. });
        let Some(client) = self
            .clients
            .get_mut(&id)
            .filter(|client| !(is_output && client.given_up))
        else {
            return false;
        };
        if let Some(credit) = notice.credit().filter(|_| !client.given_up) {
            client.unconsumed.push_back((from, credit));
            client.backlog += credit;
        }
        if let Notice::Output {
            proc,
            channel,
            bytes,
        }
        | Notice::Message {
            proc,
            channel,
            text: bytes,
        } = &notice
        {
            self.pass_to_guest(id, (*proc, *channel, bytes.clone()));
        }
        match guest_behind(id) {
            Some(guest) => self.order_about_guest(GuestOrder::Flush(guest)),
            None => self.out.notify(id, notice),
        }
        true
    }

    /// Answers a call that may have sent the client something, once the client has caught up.
    pub(super) fn answer_paced(&mut self, client: ClientId, requester: Requester, answer: Answer) {
        match self
            .clients
            .get_mut(&client)
            .filter(|client| client.backlog >= OUTPUT_BUDGET)
        {
            Some(client) => client.withheld.push((requester, answer)),
            None => self.answer(requester, answer),
        }
    }

    pub(super) fn consumed(&mut self, id: ClientId, pieces: u32) {
        let Some(client) = self.clients.get_mut(&id) else {
            return;
        };
        let pieces = client.unconsumed.len().min(pieces as usize);
        let consumed: Vec<_> = client.unconsumed.drain(..pieces).collect();
        client.backlog -= consumed.iter().map(|&(_, length)| length).sum::<usize>();
        let (unmuted, answers) = match client.backlog < OUTPUT_BUDGET {
            true => (take(&mut client.muted), take(&mut client.withheld)),
            false => Default::default(),
        };
        for (from, length) in consumed {
            from.into_iter()
                .for_each(|(job, node)| self.repay(job, node, length));
        }
        for (requester, answer) in answers {
            self.answer(requester, answer);
        }
        for job in unmuted.iter().filter_map(|job| self.jobs.get(job)) {
            job.order(
                JobOrder::Credit(job.launched().map_or(0, |launched| launched.window)),
                &mut self.out,
            );
        }
    }

    /// Whoever kills a job or stops the DVM must not wait for another client's stalled reader.
    pub(super) fn give_up_on_reader(&mut self, id: JobId) {
        let Some(job) = self.jobs.get(&id) else {
            return;
        };
        let (reader, is_killed) = (job.client, !job.killers.is_empty());
        if let Some(client) = self.clients.get_mut(&reader)
            && client.backlog > 0
            && (self.closing.is_some() || (is_killed && client.root == id))
        {
            client.given_up = true;
            self.consumed(reader, u32::MAX);
        }
    }

    fn repay(&mut self, id: JobId, node: NodeId, length: usize) {
        let Some(launched) = self.jobs.get_mut(&id).and_then(Job::launched_mut) else {
            return;
        };
        let Some(part) = launched.parts.get_mut(&node).filter(|part| !part.closed) else {
            return;
        };
        part.unconsumed -= length;
        part.owed += length;
        part.active = true;
        if part.owed >= launched.window / 4 {
            self.out
                .order_job([node], id, JobOrder::Credit(take(&mut part.owed)));
        }
    }

    /// Each job has a window of its own, so a long line of spawns could outrun a stalled client.
    pub(super) fn mute_if_backlogged(&mut self, id: JobId) -> bool {
        let client = self
            .jobs
            .get(&id)
            .and_then(|job| self.clients.get_mut(&job.client));
        client
            .filter(|client| client.backlog >= OUTPUT_BUDGET)
            .map(|client| client.muted.push(id))
            .is_some()
    }

    pub(super) fn open_feed(&mut self, id: JobId, feed: InputKind) {
        self.with_inflow(id, feed, |_| true);
    }

    pub(super) fn fed(&mut self, node: NodeId, id: JobId, feed: InputKind, bytes: usize) {
        self.with_inflow(id, feed, |inflow| {
            inflow.advance(node, bytes);
            true
        });
    }

    pub(super) fn stop_feeding(&mut self, node: NodeId, id: JobId) {
        for feed in [InputKind::Stdin, InputKind::Staging] {
            self.with_inflow(id, feed, |inflow| {
                inflow.remove(node).is_some() && inflow.granted > 0
            });
        }
    }

    /// `change` says whether the client may have earned credit.
    fn with_inflow(
        &mut self,
        id: JobId,
        feed: InputKind,
        change: impl FnOnce(&mut Inflow) -> bool,
    ) {
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        let client = job.client;
        let Some(inflow) = job.launched_mut().map(|launched| launched.inflow(feed)) else {
            return;
        };
        if let Some(earned) = change(inflow).then(|| inflow.grant()).flatten() {
            self.out.notify(client, Notice::Credit(feed, earned));
        }
    }

    pub(super) fn input(&mut self, client: ClientId, feed: InputKind, bytes: Bytes) {
        let Some(id) = self.clients.get(&client).map(|client| client.root) else {
            return;
        };
        let Some(launched) = self.jobs.get_mut(&id).and_then(Job::launched_mut) else {
            return;
        };
        let inflow = launched.inflow(feed);
        match inflow
            .credit
            .checked_sub(bytes.len())
            .filter(|_| inflow.granted > 0)
        {
            Some(left) => {
                inflow.credit = left;
                self.out
                    .order_job(inflow.fed.keys().copied(), id, JobOrder::Input(feed, bytes));
            }
            None => self.fail(
                id,
                crate::Cause::Refused("the client sent input that was not asked for".into()),
            ),
        }
    }
}
