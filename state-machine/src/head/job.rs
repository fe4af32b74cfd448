//! A job as the head sees it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use pmix_server::{Member, SharedLayout};

use super::Outbox;
use super::streams::{Inflow, output_window};
use crate::tree::{JobOrder, Requester};
use crate::{
    Cause, ClientId, Entry, Hardware, JobId, JobSpec, JobState, JobStep, NodeId, Notice, ProcId,
    Rank, RankFailure, Step, Time,
};

pub struct Job {
    pub id: JobId,
    pub spec: Arc<JobSpec>,
    pub client: ClientId,
    /// Taken from the connection that asked for the job, and never changed.
    pub origin: Option<Origin>,
    /// Of its family's hosts. A spawned job has its parent's; any other gets it at its launch.
    pub hardware: Option<Hardware>,
    pub submitted: Time,
    pub state: State,
    /// The first cause, once the job is on its way out.
    pub stop: Option<Stop>,
    /// Aborts that become the cause only if no other turns up soon.
    pub echoes: Vec<RankFailure>,
    /// Clients that asked for its end, and wait for it.
    pub killers: Vec<ClientId>,
    /// Keys of the messages shown so far.
    pub shown: BTreeSet<String>,
    pub signals: super::scheduler::Signals,
}

pub struct Origin {
    pub parent: ProcId,
    pub requester: Requester,
    /// The caller has been told that the job started.
    pub answered: bool,
    pub is_mpi: bool,
    pub notify_end: bool,
    pub preput: Vec<(String, String)>,
}

pub enum State {
    AwaitingDaemons {
        needed: BTreeSet<NodeId>,
        missing: BTreeSet<NodeId>,
        total: usize,
    },
    Queued,
    Launched(Box<Launched>),
}

pub struct Stop {
    pub cause: Cause,
    /// The cause is the user's to read. Jobs that are only taken along add nothing to it.
    pub reported: bool,
    /// A node was lost afterwards, and the user was told.
    pub lost_a_node: bool,
}

pub struct Launched {
    pub at: Time,
    pub layout: SharedLayout,
    /// By rank.
    pub procs: Vec<Proc>,
    pub live: usize,
    pub parts: BTreeMap<NodeId, Part>,
    /// Other nodes that have been given its layout.
    pub acquainted: BTreeSet<NodeId>,
    pub starting_parts: usize,
    pub open_parts: usize,
    pub unregistered_parts: usize,
    pub window: usize,
    pub stdin: Inflow,
    pub staging: Inflow,
    /// Ranks whose failure the job has survived.
    pub survived: usize,
    pub stuck_reported: bool,
}

#[derive(Clone, Copy)]
pub struct Proc {
    pub node: NodeId,
    pub pid: u32,
    pub status: Option<u8>,
    pub initialized: bool,
}

/// The job on one node.
#[derive(Default)]
pub struct Part {
    /// The node is done, lost or given up.
    pub closed: bool,
    pub live: usize,
    /// Output that the client has yet to deal with.
    pub unconsumed: usize,
    /// Credit that the node has earned and not yet been sent.
    pub owed: usize,
    /// Something has happened since the head last wondered whether to give the node up.
    pub active: bool,
}

impl Launched {
    /// Its ranks are yet to start, and take no input.
    pub fn new(
        at: Time,
        layout: SharedLayout,
        procs: Vec<Proc>,
        parts: BTreeMap<NodeId, Part>,
    ) -> Self {
        Self {
            at,
            layout,
            live: procs.len(),
            procs,
            acquainted: BTreeSet::new(),
            starting_parts: parts.len(),
            open_parts: parts.len(),
            unregistered_parts: parts.len(),
            window: output_window(parts.len()),
            stdin: Inflow::to([]),
            staging: Inflow::to([]),
            parts,
            survived: 0,
            stuck_reported: false,
        }
    }
}

impl Job {
    pub fn launched(&self) -> Option<&Launched> {
        match &self.state {
            State::Launched(launched) => Some(launched),
            _ => None,
        }
    }

    pub fn launched_mut(&mut self) -> Option<&mut Launched> {
        match &mut self.state {
            State::Launched(launched) => Some(launched),
            _ => None,
        }
    }

    pub fn open_part(&mut self, node: NodeId) -> Option<&mut Part> {
        self.launched_mut()?
            .parts
            .get_mut(&node)
            .filter(|part| !part.closed)
    }

    pub fn open_nodes(&self) -> impl Iterator<Item = NodeId> {
        let parts = self
            .launched()
            .into_iter()
            .flat_map(|launched| &launched.parts);
        parts
            .filter(|(_, part)| !part.closed)
            .map(|(&node, _)| node)
    }

    pub fn proc(&self, Rank(rank): Rank) -> Option<&Proc> {
        self.launched()?.procs.get(rank as usize)
    }

    /// The nodes on which the member, which is of this job, still runs.
    pub fn live_nodes(&self, member: Member) -> Vec<NodeId> {
        match (member.rank, self.launched()) {
            (Some(rank), _) => self
                .proc(rank)
                .filter(|proc| proc.status.is_none())
                .map(|proc| proc.node)
                .into_iter()
                .collect(),
            (None, Some(launched)) => launched
                .parts
                .iter()
                .filter(|(_, part)| part.live > 0)
                .map(|(&node, _)| node)
                .collect(),
            (None, None) => Vec::new(),
        }
    }

    pub fn runs_on(&self, member: Member, node: NodeId) -> bool {
        match member.rank {
            Some(rank) => self
                .proc(rank)
                .is_some_and(|proc| proc.node == node && proc.status.is_none()),
            None => self
                .launched()
                .and_then(|launched| launched.parts.get(&node))
                .is_some_and(|part| part.live > 0),
        }
    }

    pub fn awaits_true_cause(&self) -> bool {
        self.stop.is_none() && !self.echoes.is_empty()
    }

    /// A spawn whose caller has not heard of the job yet. If it fails, only the caller is told.
    pub fn is_unborn(&self) -> bool {
        self.origin.as_ref().is_some_and(|origin| !origin.answered)
    }

    pub fn app_of(&self, rank: Rank) -> usize {
        self.launched()
            .map_or(0, |launched| launched.layout.app_of(rank))
    }

    pub fn program_of(&self, rank: Rank) -> String {
        let program = self
            .spec
            .apps
            .get(self.app_of(rank))
            .and_then(|app| app.argv.first());
        program
            .map(|program| program.to_string_lossy().into())
            .unwrap_or_default()
    }

    pub fn summary(&self) -> JobState {
        match &self.state {
            _ if self.stop.is_some() => JobState::Stopping,
            State::AwaitingDaemons { .. } => JobState::AwaitingDaemons,
            State::Queued => JobState::Queued,
            State::Launched(launched) if launched.starting_parts > 0 => JobState::Starting,
            State::Launched(_) => JobState::Running,
        }
    }

    /// True for the last of them.
    pub fn count_registered_node(&mut self) -> bool {
        self.launched_mut().is_some_and(|launched| {
            launched.unregistered_parts = launched.unregistered_parts.saturating_sub(1);
            launched.unregistered_parts == 0
        })
    }

    /// True at most once. Ranks that were stopped for a debugger are late on purpose.
    pub fn take_stuck_report(&mut self) -> bool {
        let wanted = self.stop.is_none() && self.spec.options.stop_at.is_none();
        let launched = self.launched_mut().filter(|_| wanted);
        launched.is_some_and(|launched| !std::mem::replace(&mut launched.stuck_reported, true))
    }

    /// Says it once, however many nodes do.
    pub fn remark(&mut self, remark: String, out: &mut Outbox) {
        if self.spec.options.remarks && self.shown.insert(remark.clone()) {
            out.notify(self.client, Notice::Remark(remark));
        }
    }

    pub fn order(&self, order: JobOrder, out: &mut Outbox) {
        out.order_job(self.open_nodes(), self.id, order);
    }

    #[track_caller]
    pub fn log(&self, step: JobStep, out: &mut Outbox) {
        if self.spec.options.trace {
            let entry = Entry::new(out.now, NodeId::HEAD, Step::Job(self.id, step));
            out.notify(self.client, Notice::Log(vec![entry]));
        }
    }
}
