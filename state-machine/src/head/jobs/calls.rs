//! The calls in which ranks and tools ask about jobs, or act on them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use pmix_server::{Answer, Member, ProcRecord, SharedLayout, Status, Termination};

use super::{Grace, Jobs, Origin, Stop};
use crate::head::context::Context;
use crate::tree::{JobOrder, Requester};
use crate::{Cause, Fault, InputKind, JobId, NodeId, ProcId, Rank, Signal, Stdin, Warning};

pub const SLOW_LOOKUP: Duration = Duration::from_secs(5);

/// By job, with `None` for a whole job.
type Targets = BTreeMap<JobId, Option<BTreeSet<Rank>>>;

fn refusal(function: &str, status: Status, why: &str) -> Answer {
    Answer::Refused(status, format!("{function} is refused: {why}"))
}

fn bad_targets(function: &str, status: Status) -> Answer {
    let why = match status {
        Status::NoPermission => "it names a job of another client, with which it is not connected",
        _ => "it names a process that is not running",
    };
    refusal(function, status, why)
}

impl Jobs {
    pub fn layouts(&self) -> impl Iterator<Item = &SharedLayout> {
        self.iter().filter_map(|job| job.ranks.layout())
    }

    pub fn job_info(&mut self, namespace: &str, asker: NodeId) -> Answer {
        let named = self.layouts().find(|layout| layout.namespace == namespace);
        let id = named.map(|layout| layout.job);
        let layout = id.and_then(|id| self.get_mut(id)?.ranks.share_layout(&[asker]));
        layout.map_or(Answer::Failed(Status::NotFound), Answer::Job)
    }

    pub fn process_table(
        &self,
        procs_of: Option<JobId>,
        is_listed: impl Fn(JobId) -> bool,
    ) -> Answer {
        let job = procs_of.and_then(|id| self.get(id));
        let procs = job.into_iter().flat_map(|job| {
            job.ranks.iter().map(|(rank, proc)| ProcRecord {
                proc: ProcId { job: job.id, rank },
                pid: proc.pid,
                status: proc.ended.map(|ended| ended.ending.status().into()),
            })
        });
        let listed = self.layouts().filter(|layout| is_listed(layout.job));
        Answer::ProcessTable {
            jobs: listed.cloned().collect(),
            procs: procs.collect(),
        }
    }

    /// Separate runs share no names, so `MPI_Comm_accept` in one never hears of `MPI_Comm_connect`
    /// in another. In a DVM, or beside another job, the name may well come.
    pub fn warn_of_lookup(&mut self, proc: ProcId, keys: Vec<String>, cx: &mut Context) {
        if !cx.config.persistent
            && self.jobs.len() == 1
            && let Some(job) = self.get_mut(proc.job)
            && job.shown.insert("lookup".into())
        {
            let waited = SLOW_LOOKUP;
            cx.warn(job.client, Warning::Unpublished { proc, keys, waited });
        }
    }

    /// The caller has been told that the spawn timed out, even if an answer is on its way.
    pub fn cancel_spawn(&mut self, requester: Requester, cx: &mut Context) {
        for job in self.jobs.values_mut() {
            if let Origin::Spawned(spawner) = &mut job.origin
                && spawner.requester == requester
            {
                spawner.answered = false;
                let id = job.id;
                return self.stop(id, Stop::new(Cause::Killed, false), Grace::None, cx);
            }
        }
    }

    /// A rank may act on its own client's jobs, on those connected to it and on the one that it
    /// debugs. A tool may act on any.
    fn targets(&self, from: JobId, is_tool: bool, members: &[Member]) -> Result<Targets, Status> {
        let own = [Member::all_of(from)];
        let client = self.get(from).map(|job| job.client);
        let debugged = self.get(from).and_then(|job| job.debug_target());
        let peers = || self.families.connected_to(from).chain(debugged);
        let is_connected = |id| peers().any(|peer| peer == id);
        let mut targets = Targets::new();
        for member in if members.is_empty() { &own } else { members } {
            let job = self.get(member.job).ok_or(Status::NotFound)?;
            if Some(job.client) != client && !is_tool && !is_connected(job.id) {
                return Err(Status::NoPermission);
            }
            let ranks = targets.entry(job.id).or_insert(Some(BTreeSet::new()));
            match member.rank {
                Some(rank) if job.ranks.get(rank).is_none() => return Err(Status::BadParameter),
                Some(rank) => ranks.iter_mut().for_each(|ranks| _ = ranks.insert(rank)),
                None => *ranks = None,
            }
            ranks.take_if(|ranks| ranks.len() == job.ranks.size());
        }
        Ok(targets)
    }

    pub fn signal(
        &self,
        from: ProcId,
        is_tool: bool,
        members: &[Member],
        signal: Signal,
        cx: &mut Context,
    ) -> Answer {
        let targets = match self.targets(from.job, is_tool, members) {
            Ok(targets) => targets,
            Err(status) => return bad_targets("PMIx_Job_control", status),
        };
        for (id, ranks) in targets {
            self.jobs[&id].order(JobOrder::Signal(ranks.map(Vec::from_iter), signal), cx);
        }
        Answer::Done
    }

    /// `None` if the answer has to wait for the ranks to read.
    pub fn push_input(
        &mut self,
        (requester, from): (Requester, ProcId),
        is_tool: bool,
        members: &[Member],
        (bytes, is_last): (Bytes, bool),
        cx: &mut Context,
    ) -> Option<Answer> {
        const PUSH: &str = "PMIx_IOF_push";
        let refuse = |why| Some(refusal(PUSH, Status::NotSupported, why));
        if members.is_empty() {
            return Some(Answer::Done);
        }
        let mut targets = match self.targets(from.job, is_tool, members) {
            Ok(targets) => targets,
            Err(Status::NotFound) if bytes.is_empty() => return Some(Answer::Done),
            Err(status) => return Some(bad_targets(PUSH, status)),
        };
        let (Some((id, ranks)), true) = (targets.pop_first(), targets.is_empty()) else {
            return refuse("it names several jobs; push to each in turn");
        };
        let Some(job) = self.get_mut(id).filter(|job| job.spawner().is_some()) else {
            return refuse("the job reads the input of its mpirun or prun");
        };
        match (job.spec.options.stdin, ranks) {
            (Stdin::None, _) => return refuse("the job was not spawned with PMIX_FWD_STDIN"),
            (_, None) => {}
            (Stdin::Rank(reader), Some(ranks)) if ranks == [reader].into() => {}
            (_, Some(_)) => return refuse("it names other ranks than the job's spawn did"),
        }
        let pieces = [
            (!bytes.is_empty()).then_some(bytes),
            is_last.then(Bytes::new),
        ];
        let mut pieces = pieces.into_iter().flatten().peekable();
        if !job.takes_pushes() {
            return match pieces.peek() {
                Some(bytes) if !bytes.is_empty() => refuse("the job's input has ended"),
                _ => Some(Answer::Done),
            };
        }
        while let Some(piece) = pieces.next() {
            let requester = pieces.peek().is_none().then_some(requester);
            job.queue_input(InputKind::Stdin, piece, requester, cx);
        }
        None
    }

    pub fn abort(
        &mut self,
        from: ProcId,
        is_tool: bool,
        members: &[Member],
        fault: &Fault,
        cx: &mut Context,
    ) -> Answer {
        let targets = match self.targets(from.job, is_tool, members) {
            Ok(targets) => targets,
            Err(status) => return Answer::Failed(status),
        };
        let caller = self.get(from.job);
        let caller = caller.and_then(|job| job.failure(from.rank, fault.clone()));
        for (id, ranks) in targets {
            let (Some(job), Some(mut ranks)) = (self.get(id), ranks) else {
                self.fail(id, Cause::Ranks(Vec::from_iter(caller.clone())), cx);
                continue;
            };
            ranks.retain(|&rank| job.ranks.is_live(rank));
            job.order(JobOrder::EndRanks(ranks.iter().copied().collect()), cx);
            let failure = |rank| job.failure(rank, fault.clone());
            for failure in Vec::from_iter(ranks.into_iter().filter_map(failure)) {
                self.survive(failure, Termination::Aborted, cx);
            }
        }
        Answer::Done
    }
}
