//! One job as the head sees it, and its way from submission to running.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};
use std::sync::Arc;

use bytes::Bytes;
use pmix_server::{AppLayout, Layout, NodeLayout, SharedLayout, Value};

use super::attachment::Crashes;
use super::ranks::Ranks;
use super::requeue::FalseStarts;
use super::scheduler::Signals;
use super::state::{DaemonWait, State, Stop, Transition};
use super::streams::Streams;
use crate::head::context::{Context, Event, JobTimer, Owner, Timer};
use crate::tree::{Interface, JobOrder, Requester};
use crate::{
    Entry, Fault, Hardware, InputKind, JobId, JobSpec, JobStep, NodeId, Notice, OnFailure, ProcId,
    Rank, RankFailure, ResourceUsage, StartedRank, Step, StopAt, Time, Universe,
};

/// Past this many different messages from one job, repeats are no longer looked for.
const MESSAGE_KEYS_KEPT: usize = 1000;

pub struct Job {
    pub id: JobId,
    pub spec: Arc<JobSpec>,
    pub client: Owner,
    pub origin: Origin,
    /// Of its family's hosts. A spawned job has its parent's; any other gets it at its launch.
    pub hardware: Option<Hardware>,
    pub submitted: Time,
    pub launched: Option<Time>,
    /// Clients that asked for its end, and wait for it.
    pub killers: Vec<Owner>,
    pub ranks: Ranks,
    /// `None` until a node has said that a rank ran.
    pub usage: Option<ResourceUsage>,
    pub false_starts: FalseStarts,
    pub(super) state: State,
    pub(super) streams: Streams,
    pub(super) signals: Signals,
    pub(super) crashes: Crashes,
    /// Failures that become the cause only if no other turns up soon.
    pub(super) secondary: Vec<RankFailure>,
    /// How many ranks' failures it has survived.
    pub(super) survived: usize,
    pub(super) unregistered_nodes: usize,
    /// A rank for each interface by which the start-up fence was entered.
    pub(super) interfaces: BTreeMap<Interface, Rank>,
    /// The ranks that wait for a debugger.
    held: BTreeSet<Rank>,
    /// Keys of the messages shown so far.
    pub(super) shown: BTreeSet<String>,
    stuck_reported: bool,
}

pub enum Origin {
    Submitted,
    Spawned(Spawner),
    /// The namespace of a tool or singleton. It has no slots, streams or launch, and its `spec`
    /// is what its children inherit.
    External,
}

pub struct Spawner {
    /// Taken from the connection that asked for the job, and never changed.
    pub parent: ProcId,
    pub requester: Requester,
    /// The caller has been told that the job started.
    pub answered: bool,
    pub is_mpi: bool,
    pub notify_end: bool,
    pub preput: Vec<(String, String)>,
    pub facts: Vec<(String, Value)>,
    /// For each program, whether it is a debugger's daemon.
    pub debuggers: Vec<bool>,
    pub debug_target: Option<JobId>,
    /// The staging feed, until the launch.
    pub preloaded: Option<Bytes>,
}

impl Job {
    pub(super) fn new(id: JobId, client: Owner, spec: JobSpec, origin: Origin, now: Time) -> Self {
        Self {
            id,
            spec: Arc::new(spec),
            client,
            origin,
            hardware: None,
            submitted: now,
            launched: None,
            killers: Vec::new(),
            ranks: Ranks::default(),
            usage: None,
            false_starts: FalseStarts::default(),
            state: State::default(),
            streams: Streams::default(),
            signals: Signals::default(),
            crashes: Crashes::default(),
            secondary: Vec::new(),
            survived: 0,
            unregistered_nodes: 0,
            held: BTreeSet::new(),
            interfaces: BTreeMap::new(),
            shown: BTreeSet::new(),
            stuck_reported: false,
        }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub(super) fn advance(&mut self, transition: Transition) {
        self.state = take(&mut self.state).next(transition);
    }

    pub fn stop(&self) -> Option<&Stop> {
        match &self.state {
            State::Stopping(stop) | State::Ended(Some(stop)) => Some(stop),
            _ => None,
        }
    }

    pub fn spawner(&self) -> Option<&Spawner> {
        match &self.origin {
            Origin::Spawned(spawner) => Some(spawner),
            _ => None,
        }
    }

    pub fn parent(&self) -> Option<ProcId> {
        self.spawner().map(|spawner| spawner.parent)
    }

    pub fn debug_target(&self) -> Option<JobId> {
        self.spawner()?.debug_target
    }

    pub fn debugs_another(&self) -> bool {
        self.debug_target().is_some()
    }

    pub fn is_debugger(&self, app: usize) -> bool {
        self.attachment().is_some() || self.spawner().is_some_and(|it| it.debuggers[app])
    }

    pub fn is_external(&self) -> bool {
        matches!(self.origin, Origin::External)
    }

    /// Its parent has not heard of the job yet. If it fails, only the caller is told.
    pub fn is_pending_spawn(&self) -> bool {
        self.spawner().is_some_and(|spawner| !spawner.answered)
    }

    pub fn recovers(&self) -> bool {
        self.spec.options.on_failure == OnFailure::Recover
    }

    /// Whether the job's failure may give the exit status.
    pub(super) fn decides_status(&self) -> bool {
        let is_separate = self.spec.options.report_children_separately;
        self.spawner()
            .is_none_or(|spawner| spawner.answered && !is_separate)
    }

    pub fn requests(&self) -> Vec<placement::Request> {
        self.spec
            .apps
            .iter()
            .map(|app| app.placement.clone())
            .collect()
    }

    /// The first program and its arguments.
    pub fn command(&self) -> String {
        let words = self.spec.apps.iter().take(1).flat_map(|app| &app.argv);
        Vec::from_iter(words.map(|word| word.to_string_lossy())).join(" ")
    }

    pub fn app_of(&self, rank: Rank) -> usize {
        self.ranks.layout().map_or(0, |layout| layout.app_of(rank))
    }

    pub(super) fn failure(&self, rank: Rank, fault: Fault) -> Option<RankFailure> {
        let proc = self.ranks.get(rank)?;
        let app = self.spec.apps.get(self.app_of(rank));
        let program = app.and_then(|app| app.argv.first());
        Some(RankFailure {
            proc: ProcId { job: self.id, rank },
            host: self.ranks.host(proc.node),
            pid: proc.pid,
            program: program.map_or_else(String::new, |it| it.to_string_lossy().into()),
            fault,
            core: None,
        })
    }

    pub fn timer(&self, timer: JobTimer) -> Timer {
        Timer::Job(self.id, timer)
    }

    pub fn start_time_limit(&self, cx: &mut Context) {
        if let Some(limit) = self.spec.options.timeout {
            let timer = match self.origin {
                Origin::Spawned(_) => self.timer(JobTimer::TimeLimit),
                _ => Timer::TimeLimit(self.client),
            };
            cx.timers.set(timer, cx.now + limit);
        }
    }

    pub fn await_daemons(&mut self, wait: DaemonWait, cx: &mut Context) {
        self.advance(Transition::NeedsDaemons(wait));
        self.daemon_reported(None, cx);
    }

    pub(super) fn daemon_reported(&mut self, node: Option<NodeId>, cx: &mut Context) {
        if let State::AwaitingDaemons(wait) = &mut self.state {
            node.map(|node| wait.missing.remove(&node));
            if wait.missing.is_empty() {
                cx.timers.cancel(self.timer(JobTimer::Progress));
                cx.timers.cancel(self.timer(JobTimer::SlowDaemons));
                self.advance(Transition::DaemonsReported);
                self.log(JobStep::DaemonsReported, cx);
                cx.raise(Event::Queued(self.id));
            }
        }
    }

    pub fn layout(
        &self,
        namespace: String,
        sizes: &[u32],
        slots: u32,
        nodes: Vec<NodeLayout>,
    ) -> SharedLayout {
        let apps = self.spec.apps.iter().zip(sizes).enumerate();
        let apps = apps.map(|(index, (app, &size))| {
            let directory = app.directory.path().unwrap_or_default();
            AppLayout {
                size,
                argv: app
                    .argv
                    .iter()
                    .map(|it| it.to_string_lossy().into())
                    .collect(),
                directory: directory.to_string_lossy().into(),
                process_sets: app.process_set.iter().cloned().collect(),
                is_debugger: self.is_debugger(index),
            }
        });
        Arc::new(Layout {
            job: self.id,
            namespace,
            universe: match self.spec.options.universe {
                Universe::Size(size) => size,
                Universe::Slots | Universe::Infinite => slots,
            },
            is_universe_infinite: self.spec.options.universe == Universe::Infinite,
            parent: self.parent(),
            apps: apps.collect(),
            nodes,
            preput: self.spawner().map_or(Vec::new(), |it| it.preput.clone()),
            facts: self.spawner().map_or(Vec::new(), |it| it.facts.clone()),
            stop_at: self.spec.options.stop_at,
        })
    }

    pub fn mapped(&mut self, layout: SharedLayout, now: Time) {
        let nodes = layout.nodes.len();
        (self.ranks, self.launched) = (Ranks::new(layout), Some(now));
        self.streams.open(&self.ranks, &self.spec.options);
        self.unregistered_nodes = nodes;
        self.advance(Transition::Mapped { nodes });
    }

    pub fn connected(&mut self, layout: SharedLayout, pid: u32, now: Time) {
        (self.ranks, self.launched) = (Ranks::new(layout), Some(now));
        self.ranks.set_pid(Rank(0), pid);
        self.advance(Transition::Connected);
    }

    pub(super) fn node_started(&mut self, node: NodeId, ranks: Vec<StartedRank>, cx: &mut Context) {
        for started in &ranks {
            self.ranks.set_pid(started.rank, started.pid);
        }
        if self.spec.options.report_ranks {
            let (job, host) = (self.id, self.ranks.host(node));
            cx.notify(self.client, Notice::Started { job, host, ranks });
        }
        self.advance(Transition::NodeStarted);
        if matches!(self.state, State::Running) {
            self.log(JobStep::Running, cx);
            self.grant_input(InputKind::Stdin, cx);
            cx.raise(Event::Running(self.id));
            if self.is_held() {
                cx.raise(Event::Held(self.id));
            }
        }
    }

    pub(super) fn rank_held(&mut self, rank: Rank, cx: &mut Context) {
        if self.held.insert(rank) && !self.stops_on_exec() && self.is_held() {
            cx.raise(Event::Held(self.id));
        }
    }

    fn stops_on_exec(&self) -> bool {
        self.spec.options.stop_at == Some(StopAt::Exec) && !self.is_external()
    }

    /// Whether all ranks have come to wait for a debugger.
    pub fn is_held(&self) -> bool {
        let debuggees = self.ranks.layout().map_or(0, |it| it.debuggees() as usize);
        matches!(self.state, State::Running)
            && debuggees > 0
            && (self.stops_on_exec() || self.held.len() == debuggees)
    }

    /// True at most once. Ranks that were stopped for a debugger are late on purpose.
    pub fn take_stuck_report(&mut self) -> bool {
        self.stop().is_none()
            && self.spec.options.stop_at.is_none()
            && !replace(&mut self.stuck_reported, true)
    }

    pub fn is_new_message(&mut self, key: Option<String>) -> bool {
        self.spec.options.repeat_messages
            || self.shown.len() >= MESSAGE_KEYS_KEPT
            || key.is_none_or(|key| self.shown.insert(key))
    }

    /// Says it once, however many nodes do.
    pub fn remark(&mut self, remark: String, cx: &mut Context) {
        if self.spec.options.remarks && self.shown.insert(remark.clone()) {
            cx.notify(self.client, Notice::Remark(remark));
        }
    }

    pub fn order(&self, order: JobOrder, cx: &mut Context) {
        cx.order_job(self.ranks.open_nodes(), self.id, order);
    }

    #[track_caller]
    pub fn log(&self, step: JobStep, cx: &mut Context) {
        if self.spec.options.trace {
            let entry = Entry::new(cx.now, NodeId::HEAD, Step::Job(self.id, step));
            cx.notify(self.client, Notice::Log(vec![entry]));
        }
    }
}
