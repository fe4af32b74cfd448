//! Calls of ranks that only the head can answer. Each is answered exactly once.

use std::collections::{BTreeMap, BTreeSet};

use std::time::Duration;

use bytes::Bytes;
use pmix_server::{
    Answer, Call, DirectModex, Member, ProcRecord, SharedLayout, Status, Termination,
};

use super::directory::Party;
use super::job::Job;
use super::{Head, Timer};
use crate::tree::{JobOrder, NodeOrder, Requester, size_of_message};
use crate::{Cause, Fault, JobId, NodeId, Notice, ProcId, Rank, Signal, Warning};

/// Past this many different messages from one job, repeats are no longer looked for.
const MESSAGE_KEYS_KEPT: usize = 1000;
/// How many bytes of ranks' events may be on their way to a node, such as a stopped one.
const EVENT_BUDGET: usize = 64 << 20;
const SLOW_LOOKUP: Duration = Duration::from_secs(5);

impl Head {
    pub(super) fn call(&mut self, requester: Requester, from: ProcId, call: Call) {
        let party = Party {
            proc: from,
            node: requester.node,
        };
        let answer = match call {
            Call::Abort {
                code,
                message,
                targets,
            } => self.abort(from, &targets, &Fault::Aborted { code, message }),
            Call::Signal { targets, signal } => self.signal(from, &targets, Signal(signal)),
            Call::Log { channel, text, key } => {
                if let Some(job) = self.jobs.get_mut(&from.job) {
                    let key = key.filter(|_| {
                        !job.spec.options.repeat_messages && job.shown.len() < MESSAGE_KEYS_KEPT
                    });
                    if key.is_none_or(|key| job.shown.insert(key)) {
                        let client = job.client;
                        self.deliver(
                            client,
                            None,
                            Notice::Message {
                                proc: from,
                                channel,
                                text,
                            },
                        );
                        return self.answer_paced(client, requester, Answer::Done);
                    }
                }
                Answer::Done
            }
            Call::DirectModex(fetch) => return self.fetch(requester, fetch),
            Call::JobInfo { namespace } => {
                let named = self
                    .layouts()
                    .find(|layout| layout.namespace == namespace)
                    .map(|layout| layout.job);
                named
                    .and_then(|job| self.acquaint(job, &[requester.node]))
                    .map_or(Answer::Failed(Status::NotFound), Answer::Job)
            }
            Call::Publish {
                entries,
                range,
                persistence,
            } => {
                let answer = self.directory.publish(party, entries, range, persistence);
                for (requester, answer) in self.directory.take_satisfied() {
                    self.answer(requester, answer);
                }
                answer
            }
            Call::Lookup {
                keys,
                range,
                wait_for,
            } => {
                let Some(answer) = self
                    .directory
                    .look_up(requester, party, keys, range, wait_for)
                else {
                    return self
                        .out
                        .timers
                        .set(Timer::Lookup(requester), self.out.now + SLOW_LOOKUP);
                };
                answer
            }
            Call::Unpublish { keys, range } => self.directory.unpublish(from, &keys, range),
            Call::Notify { event, jobs } => {
                let mut nodes = match &jobs[..] {
                    [] => self.reported_nodes().into_iter().collect(),
                    _ => self.live_nodes(&jobs.into_iter().map(Member::all_of).collect::<Vec<_>>()),
                };
                nodes.insert(requester.node);
                if nodes
                    .iter()
                    .any(|&node| self.daemon(node).events_under_way > EVENT_BUDGET)
                {
                    return self.answer(requester, Answer::Failed(Status::OutOfResource));
                }
                let size = size_of_message(&event);
                nodes
                    .iter()
                    .for_each(|&node| self.daemon_mut(node).events_under_way += size);
                self.out.order(nodes, NodeOrder::Deliver(event));
                Answer::Done
            }
            Call::PullOutput(jobs) => self.guests.tap(from.job, jobs),
            Call::ReleaseLaunch => self.proceed(),
            Call::ProcessTable { procs_of } => self.census(procs_of),
            // Nodes handle these themselves, or report them in another form.
            Call::Cleanup(_) | Call::Enter { .. } | Call::Spawn(_) => {
                Answer::Failed(Status::NotSupported)
            }
        };
        self.answer(requester, answer);
    }

    pub(super) fn answer(&mut self, requester: Requester, answer: Answer) {
        self.out.timers.cancel(Timer::Lookup(requester));
        if self.is_alive(requester.node) {
            self.out.order(
                [requester.node],
                NodeOrder::Answer(requester.request, answer),
            );
        }
    }

    /// Separate runs share no names, so `MPI_Comm_accept` in one never hears of `MPI_Comm_connect`
    /// in another. In a DVM, or beside another job, the name may well come.
    pub(super) fn warn_of_lookup(&mut self, requester: Requester) {
        if let Some((proc, keys)) = self.directory.awaited_by(requester)
            && !self.config.persistent
            && self.jobs.len() == 1
            && let Some(job) = self.jobs.get_mut(&proc.job)
            && job.shown.insert("lookup".into())
        {
            self.out.warn(
                job.client,
                Warning::Unpublished {
                    proc,
                    keys,
                    waited: SLOW_LOOKUP,
                },
            );
        }
    }

    pub(super) fn cancel(&mut self, requester: Requester) {
        self.fetches.remove(&requester);
        self.directory.cancel(requester);
        self.cancel_spawn(requester);
    }

    pub(super) fn layouts(&self) -> impl Iterator<Item = &SharedLayout> {
        self.jobs
            .values()
            .filter_map(|job| Some(&job.launched()?.layout))
    }

    /// The job's layout, for nodes that will have to be told when to forget it.
    pub(super) fn acquaint(&mut self, job: JobId, nodes: &[NodeId]) -> Option<SharedLayout> {
        let launched = self.jobs.get_mut(&job)?.launched_mut()?;
        launched.acquainted.extend(nodes);
        Some(launched.layout.clone())
    }

    fn fetch(&mut self, requester: Requester, fetch: DirectModex) {
        let holder = self
            .jobs
            .get(&fetch.target.job)
            .and_then(|job| job.proc(fetch.target.rank));
        match holder.map(|proc| proc.node) {
            Some(node) if self.is_alive(node) => {
                self.fetches.insert(requester, node);
                self.out.order([node], NodeOrder::Export(requester, fetch));
            }
            Some(_) => self.answer(requester, Answer::Failed(Status::MemberGone)),
            None => self.answer(requester, Answer::Failed(Status::NotFound)),
        }
    }

    pub(super) fn exported(&mut self, requester: Requester, data: Option<Bytes>) {
        if self.fetches.remove(&requester).is_some() {
            self.answer(
                requester,
                data.map_or(Answer::Failed(Status::NotFound), Answer::Data),
            );
        }
    }

    pub(super) fn fail_calls_needing(&mut self, lost: NodeId) {
        let needs_it =
            |requester: &Requester, holder: &mut NodeId| requester.node == lost || *holder == lost;
        for (requester, _) in self.fetches.extract_if(.., needs_it).collect::<Vec<_>>() {
            self.answer(requester, Answer::Failed(Status::MemberGone));
        }
    }

    fn census(&self, procs_of: Option<JobId>) -> Answer {
        let procs = procs_of.and_then(|job| Some((job, self.jobs.get(&job)?.launched()?)));
        let procs = procs.into_iter().flat_map(|(job, launched)| {
            (0..)
                .map(Rank)
                .zip(&launched.procs)
                .map(move |(rank, proc)| ProcRecord {
                    proc: ProcId { job, rank },
                    pid: proc.pid,
                    status: proc.status.map(i32::from),
                })
        });
        Answer::ProcessTable {
            jobs: (self
                .layouts()
                .filter(|layout| !self.guests.is_tool(layout.job)))
            .cloned()
            .collect(),
            procs: procs.collect(),
        }
    }

    /// The targets by job, with `None` for a whole job. A rank may act on its own client's jobs and
    /// on those connected to it, and a tool on any.
    fn targets(
        &self,
        from: ProcId,
        members: &[Member],
    ) -> Result<BTreeMap<JobId, Option<Vec<Rank>>>, Status> {
        let own = [Member::all_of(from.job)];
        let client = self.jobs.get(&from.job).map(|job| job.client);
        let mut targets: BTreeMap<_, Option<BTreeSet<_>>> = BTreeMap::new();
        for member in if members.is_empty() { &own } else { members } {
            let job = self.jobs.get(&member.job).ok_or(Status::NotFound)?;
            if Some(job.client) != client
                && !self.guests.is_tool(from.job)
                && !self
                    .families
                    .connected_to(from.job)
                    .any(|peer| peer == job.id)
            {
                return Err(Status::NoPermission);
            }
            let ranks = targets
                .entry(job.id)
                .or_insert_with(|| Some(BTreeSet::new()));
            match member.rank {
                Some(rank) if job.proc(rank).is_none() => return Err(Status::BadParameter),
                Some(rank) => ranks.iter_mut().for_each(|ranks| _ = ranks.insert(rank)),
                None => *ranks = None,
            }
            ranks.take_if(|ranks| {
                Some(ranks.len()) == job.launched().map(|launched| launched.procs.len())
            });
        }
        Ok(targets
            .into_iter()
            .map(|(job, ranks)| (job, ranks.map(Vec::from_iter)))
            .collect())
    }

    fn signal(&mut self, from: ProcId, members: &[Member], signal: Signal) -> Answer {
        let targets = match self.targets(from, members) {
            Ok(targets) => targets,
            Err(status) => return Answer::Failed(status),
        };
        for (job, ranks) in targets {
            self.jobs[&job].order(JobOrder::Signal(ranks, signal), &mut self.out);
        }
        Answer::Done
    }

    fn abort(&mut self, from: ProcId, members: &[Member], fault: &Fault) -> Answer {
        let targets = match self.targets(from, members) {
            Ok(targets) => targets,
            Err(status) => return Answer::Failed(status),
        };
        for (id, ranks) in targets {
            let Some(ranks) = ranks else {
                let caller = self.failure(from, fault.clone());
                self.fail(id, Cause::Ranks(caller.into_iter().collect()));
                continue;
            };
            let Some(job) = self.jobs.get(&id) else {
                continue;
            };
            let is_live =
                |job: &Job, rank| job.proc(rank).is_some_and(|proc| proc.status.is_none());
            let ranks: Vec<_> = ranks
                .into_iter()
                .filter(|&rank| is_live(job, rank))
                .collect();
            job.order(JobOrder::EndRanks(ranks.clone()), &mut self.out);
            for rank in ranks {
                if let Some(failure) = self.failure(ProcId { job: id, rank }, fault.clone()) {
                    self.survive(failure, Termination::Aborted);
                }
            }
        }
        Answer::Done
    }
}
