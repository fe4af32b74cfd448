//! A job's flow control. Output and input move only against credit, so a slow reader slows the
//! writer and nothing piles up between them.

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;

use bytes::Bytes;
use pmix_server::{Answer, Status};

use super::ranks::Ranks;
use super::{Job, Jobs};
use crate::head::context::Context;
use crate::tree::{JobOrder, Requester};
use crate::{Cause, InputKind, JobId, JobOptions, NodeId, Notice, Stdin};

/// The output that one job may have under way, shared among its nodes.
pub const OUTPUT_BUDGET: usize = 8 << 20;
const SMALLEST_WINDOW: usize = 4 << 10;
const LARGEST_WINDOW: usize = 2 << 20;
const INPUT_WINDOW: usize = 1 << 20;
const INPUT_PIECE: usize = 64 << 10;

#[derive(Default)]
pub struct Streams {
    /// The output that each node may have under way.
    window: usize,
    output: BTreeMap<NodeId, NodeOutput>,
    /// By `InputKind`.
    input: [Input; 2],
}

#[derive(Default)]
struct NodeOutput {
    /// What the client has yet to deal with.
    unconsumed: usize,
    /// Credit that the node has earned and not yet been sent.
    owed: usize,
}

/// Input on its way to some nodes. The slowest sets the pace.
#[derive(Default)]
struct Input {
    /// How much each node has passed on.
    written: BTreeMap<NodeId, usize>,
    /// How many nodes stand at each of those counts.
    counts: BTreeMap<usize, usize>,
    credit: usize,
    granted: usize,
    /// All the credit that the client has had, and has used. Earlier attempts count too.
    offered: usize,
    received: usize,
    /// Input waits here for credit. A spawned job's comes in calls, and each is answered when its
    /// piece has gone. An empty piece ends the input.
    queued: VecDeque<(Bytes, Option<Requester>)>,
    is_ended: bool,
}

impl Input {
    fn insert(&mut self, node: NodeId, written: usize) {
        self.written.insert(node, written);
        *self.counts.entry(written).or_default() += 1;
    }

    fn remove(&mut self, node: NodeId) -> Option<usize> {
        let written = self.written.remove(&node)?;
        match self.counts.get_mut(&written) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.counts.remove(&written)),
        }
        Some(written)
    }
}

impl Streams {
    pub fn open(&mut self, ranks: &Ranks, options: &JobOptions) {
        for node in ranks.open_nodes() {
            let reads_stdin = match options.stdin {
                Stdin::None => false,
                Stdin::Rank(rank) => ranks.runs_on(Some(rank), node),
                Stdin::All => true,
            };
            if reads_stdin {
                self.input[InputKind::Stdin as usize].insert(node, 0);
            }
            if options.staging {
                self.input[InputKind::Staging as usize].insert(node, 0);
            }
            self.output.insert(node, NodeOutput::default());
        }
        let share = OUTPUT_BUDGET / self.output.len().max(1);
        self.window = share.clamp(SMALLEST_WINDOW, LARGEST_WINDOW);
    }

    pub fn awaits_client(&self, node: NodeId) -> bool {
        self.output.get(&node).is_some_and(|it| it.unconsumed > 0)
    }
}

impl Job {
    pub fn awaits_reader(&self) -> bool {
        (self.ranks.open_nodes()).any(|node| self.streams.awaits_client(node))
    }

    pub fn output_window(&self) -> usize {
        self.streams.window
    }

    pub fn output_arrived(&mut self, node: NodeId, bytes: usize) {
        let output = self.streams.output.entry(node);
        output.and_modify(|output| output.unconsumed += bytes);
    }

    pub fn output_consumed(&mut self, node: NodeId, bytes: usize, cx: &mut Context) {
        if let Some(output) = self.streams.output.get_mut(&node) {
            output.unconsumed -= bytes;
            output.owed += bytes;
            self.ranks.mark_active(node);
            if output.owed >= self.streams.window / 4 {
                cx.order_job([node], self.id, JobOrder::Credit(take(&mut output.owed)));
            }
        }
    }

    /// Whether some rank could still read what a call pushes.
    pub fn takes_pushes(&self) -> bool {
        let input = &self.streams.input[InputKind::Stdin as usize];
        !input.is_ended && !input.written.is_empty()
    }

    pub fn stdin_offered(&self) -> usize {
        self.streams.input[InputKind::Stdin as usize].offered
    }

    /// Begins with what the client has sent to earlier attempts, against the credit that they `offered`.
    pub fn repeat_stdin(&mut self, sent: Bytes, has_ended: bool, offered: usize, cx: &mut Context) {
        let input = &mut self.streams.input[InputKind::Stdin as usize];
        (input.offered, input.received) = (offered, sent.len());
        let sent = Some(sent).filter(|sent| !sent.is_empty());
        for piece in sent.into_iter().chain(has_ended.then(Bytes::new)) {
            self.queue_input(InputKind::Stdin, piece, None, cx);
        }
    }

    pub fn queue_input(
        &mut self,
        kind: InputKind,
        bytes: Bytes,
        requester: Option<Requester>,
        cx: &mut Context,
    ) {
        let input = &mut self.streams.input[kind as usize];
        input.is_ended |= bytes.is_empty();
        input.queued.push_back((bytes, requester));
        self.send_queued(kind, cx);
    }

    fn send_queued(&mut self, kind: InputKind, cx: &mut Context) {
        let input = &mut self.streams.input[kind as usize];
        while input.credit > 0
            && let Some((bytes, _)) = input.queued.front_mut()
        {
            let piece = bytes.split_to(bytes.len().min(input.credit).min(INPUT_PIECE));
            input.credit -= piece.len();
            let nodes = input.written.keys().copied();
            cx.order_job(nodes, self.id, JobOrder::Input(kind, piece));
            if bytes.is_empty()
                && let Some((_, Some(requester))) = input.queued.pop_front()
            {
                cx.answer(requester, Answer::Done);
            }
        }
    }

    /// Uses the credit that is newly earned, or sends it to the client.
    pub fn grant_input(&mut self, kind: InputKind, cx: &mut Context) {
        let input = &mut self.streams.input[kind as usize];
        if let Some(slowest) = input.counts.keys().next()
            && let earned = (slowest + INPUT_WINDOW).saturating_sub(input.granted)
            && earned >= INPUT_WINDOW / 4
        {
            input.granted += earned;
            input.credit += earned;
            let owed = input.granted.saturating_sub(input.offered);
            input.offered += owed;
            if owed > 0 && self.spawner().is_none() {
                cx.notify(self.client, Notice::Credit(kind, owed));
            }
            self.send_queued(kind, cx);
        }
    }

    pub(super) fn input_written(
        &mut self,
        node: NodeId,
        kind: InputKind,
        bytes: usize,
        cx: &mut Context,
    ) {
        let input = &mut self.streams.input[kind as usize];
        if let Some(before) = input.remove(node) {
            input.insert(node, before + bytes);
        }
        self.grant_input(kind, cx);
    }

    pub(super) fn close_streams(&mut self, node: NodeId, cx: &mut Context) {
        self.streams.output.remove(&node);
        for kind in [InputKind::Stdin, InputKind::Staging] {
            let input = &mut self.streams.input[kind as usize];
            if input.remove(node).is_some() && input.granted > 0 {
                self.grant_input(kind, cx);
            }
            let input = &mut self.streams.input[kind as usize];
            if input.written.is_empty() {
                for requester in take(&mut input.queued).into_iter().filter_map(|it| it.1) {
                    cx.answer(requester, Answer::Failed(Status::MemberGone));
                }
            }
        }
    }
}

impl Jobs {
    pub fn input(&mut self, id: JobId, kind: InputKind, bytes: Bytes, cx: &mut Context) {
        let Some(job) = self.get_mut(id) else {
            return;
        };
        let input = &mut job.streams.input[kind as usize];
        input.received += bytes.len();
        if input.offered == 0 || input.received > input.offered {
            let why = "the client sent input that was not asked for";
            return self.fail(id, Cause::Refused(why.into()), cx);
        }
        job.queue_input(kind, bytes, None, cx);
    }
}
