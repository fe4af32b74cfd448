//! What every part of the head is handed: the configuration, the time, and places for its results.

use std::collections::VecDeque;

use pmix_server::{Answer, Piece};

use super::jobs::Job;
use crate::timers::Timers;
use crate::tree::{ExternalOrder, JobOrder, NodeOrder, Order, Requester, Route};
use crate::{
    Cause, ClientId, Entry, HeadConfig, JobId, NodeId, Notice, Step, TaskId, Time, Warning,
};

/// Whose jobs these are, and who gets their output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    /// `mpirun`, `prun` and the like.
    Connection(ClientId),
    /// The tool or singleton that has this namespace, on the PMIx server of the head's node.
    External(JobId),
}

#[derive(Debug)]
pub enum Command {
    Order(Vec<NodeId>, Order),
    /// Send a transfer's pieces over relay links.
    Relay(Route, Vec<Piece>),
    /// These nodes have a path to the head again.
    Resume(Vec<NodeId>),
    /// Orders for the node go through that parent.
    SetParent(NodeId, NodeId),
    Forget(NodeId),
    Notify(ClientId, Notice),
    AskTimeLeft,
    Exit(Option<String>),
}

/// What has happened in one part of the head, and concerns others.
pub enum Event {
    DaemonLogged(Entry),
    DaemonStderr(NodeId, String),
    /// For the clients whose jobs run on the node or below it.
    DaemonWarning(NodeId, Warning),
    /// For all clients.
    DaemonNotice(Notice),
    DaemonReported(NodeId),
    DaemonLost(NodeId, Cause),
    /// srun has said how the node's task ends.
    StepEnded {
        node: NodeId,
        cancelled: bool,
    },
    Submitted(JobId),
    /// The job has its daemons.
    Queued(JobId),
    Running(JobId),
    /// All of its ranks wait for a debugger.
    Held(JobId),
    /// The node will not report on the job's ranks any more.
    WrittenOff(JobId, NodeId),
    Ended(Box<Job>),
    /// The child was spawned to end with its parent.
    ParentEnded {
        child: JobId,
        parent: JobId,
    },
    /// The first one counts.
    ExitStatus(Owner, u8),
    ExitStatusCorrected {
        client: Owner,
        old: u8,
        new: u8,
    },
    StatusComplete(TaskId),
    /// The client's jobs have made no progress for this long.
    Hung(Owner, std::time::Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Daemon(NodeId),
    Status(TaskId),
    Lookup(Requester),
    TimeLimit(Owner),
    /// For the next look at the client's ranks, or the end of one.
    Hang(Owner),
    /// The client's singleton has ended before its children.
    Orphans(Owner),
    /// The host, by its index in the pool, has been set aside for long enough.
    Trial(usize),
    /// The queue's pause is over.
    Queue,
    AskTimeLeft,
    Job(JobId, JobTimer),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobTimer {
    Progress,
    SlowDaemons,
    SpawnWait,
    AwaitRootCause,
    GiveUp,
    RelaySignals,
    /// The wait of the ranks that have crashed.
    Hold,
    /// A rank's end may turn out to be its answer to a scheduler's signal.
    AwaitSignal,
    TimeToSave,
    AwaitScheduler,
    EndIsNear,
    /// Of a spawned job.
    TimeLimit,
}

impl JobTimer {
    pub const ALL: [Self; 12] = [
        Self::Progress,
        Self::SlowDaemons,
        Self::SpawnWait,
        Self::AwaitRootCause,
        Self::GiveUp,
        Self::RelaySignals,
        Self::Hold,
        Self::AwaitSignal,
        Self::TimeToSave,
        Self::AwaitScheduler,
        Self::EndIsNear,
        Self::TimeLimit,
    ];
}

pub struct Context {
    pub config: HeadConfig,
    pub now: Time,
    pub timers: Timers<Timer>,
    events: VecDeque<Event>,
    commands: VecDeque<Command>,
    /// Commands that wait for the next reading of the clock.
    deferred: Option<VecDeque<Command>>,
}

impl Context {
    pub fn new(config: HeadConfig) -> Self {
        Self {
            config,
            now: Time::default(),
            timers: Timers::default(),
            events: VecDeque::new(),
            commands: VecDeque::new(),
            deferred: None,
        }
    }

    /// After work that may have taken long. What follows keeps its order, and gets a fresh time.
    pub fn await_clock(&mut self) {
        self.deferred.get_or_insert_default();
    }

    pub fn set_time(&mut self, now: Time) {
        self.now = now;
        for mut command in self.deferred.take().unwrap_or_default() {
            if let Command::Notify(_, Notice::Log(entries)) = &mut command
                && let [entry] = &mut entries[..]
                && matches!(entry.step, Step::Job(..))
            {
                entry.at = now;
            }
            self.commands.push_back(command);
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        match self.deferred {
            Some(_) => Some(self.now),
            None => self.timers.next(),
        }
    }

    pub fn raise(&mut self, event: Event) {
        self.events.push_back(event);
    }

    pub fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    pub fn command(&mut self, command: Command) {
        let queue = self.deferred.as_mut().unwrap_or(&mut self.commands);
        queue.push_back(command);
    }

    pub fn next_command(&mut self) -> Option<Command> {
        self.commands.pop_front()
    }

    /// Nodes that are lost are left out later.
    pub fn order(&mut self, nodes: impl IntoIterator<Item = NodeId>, order: impl Into<Order>) {
        self.command(Command::Order(Vec::from_iter(nodes), order.into()));
    }

    pub fn order_job(
        &mut self,
        nodes: impl IntoIterator<Item = NodeId>,
        job: JobId,
        order: JobOrder,
    ) {
        self.order(nodes, NodeOrder::Job(job, order));
    }

    pub fn order_external(&mut self, order: ExternalOrder) {
        self.order([NodeId::HEAD], NodeOrder::External(order));
    }

    pub fn answer(&mut self, requester: Requester, answer: Answer) {
        self.timers.cancel(Timer::Lookup(requester));
        self.order(
            [requester.node],
            NodeOrder::Answer(requester.request, answer),
        );
    }

    /// PMIx has no form for notices, so a tool or singleton gets none.
    pub fn notify(&mut self, client: Owner, notice: Notice) {
        if let Owner::Connection(client) = client {
            self.command(Command::Notify(client, notice));
        }
    }

    pub fn warn(&mut self, client: Owner, warning: Warning) {
        self.notify(client, Notice::Warning(warning));
    }
}
