//! Turns the log's transitions into slices. Whatever is still open when the log ends is unfinished.

use std::collections::BTreeMap;

use client::{
    Activity, DaemonStep, JobId, JobStep, NodeId, ProcFault, ProcStep, Rank, Span, Step,
    StopReason, Time,
};

use super::{Failure, JobTracks, Moment, Node, Phase, Process, Slice, Timeline, Track};
use crate::trace::EventLog;

impl From<EventLog> for Timeline {
    fn from(mut log: EventLog) -> Self {
        let mut began = None::<Time>;
        for record in &mut log.records {
            record.at = log.nodes.aligned(record.node, record.at);
            let mut earliest = record.at;
            if let Step::Span(span) = &mut record.step {
                span.began = log.nodes.aligned(record.node, span.began).min(record.at);
                earliest = span.began;
            }
            began = Some(began.map_or(earliest, |began| began.min(earliest)));
        }
        // Stable, so steps of the same microsecond keep their order.
        log.records.sort_by_key(|record| record.at);

        let mut builder = Builder {
            began: began.unwrap_or_default(),
            ..Builder::default()
        };
        for record in &log.records {
            builder.add(record.at, record.node, record.step);
        }
        builder.finish(log)
    }
}

#[derive(Default)]
struct Builder {
    began: Time,
    end: Moment,
    nodes: BTreeMap<NodeId, NodeBuilder>,
    jobs: BTreeMap<JobId, JobBuilder>,
}

impl Builder {
    fn add(&mut self, at: Time, node: NodeId, step: Step) {
        let at = at.0 - self.began.0;
        self.end = at;
        match step {
            // PRRTE logs a daemon's orderly exit in the same words.
            Step::Daemon(_, DaemonStep::Lost)
                if self.jobs.values().all(|job| job.ended.is_some()) => {}
            Step::Daemon(node, step) => self.nodes.entry(node).or_default().add(at, step),
            Step::Job(job, step) => self.jobs.entry(job).or_default().add(at, step),
            Step::Proc(proc, step) => {
                self.nodes.entry(node).or_default();
                let job = self.jobs.entry(proc.job).or_default();
                job.add_of_rank(at, node, proc.rank, step);
            }
            Step::Span(Span { activity, began }) => {
                let (node, phase) = match activity {
                    Activity::NameLookup(of) => (of, Phase::NameLookup),
                    Activity::Connect(to) => (to, Phase::Connect),
                    Activity::Tunnel(to) => (to, Phase::Tunnel),
                    Activity::Topology => (node, Phase::Topology),
                };
                self.nodes.entry(node).or_default().spans.push(Slice {
                    phase,
                    start: began.0 - self.began.0,
                    end: at,
                    unfinished: false,
                });
            }
        }
    }

    fn finish(self, mut log: EventLog) -> Timeline {
        let node = |(id, node): (NodeId, NodeBuilder)| {
            let facts = log.nodes.0.remove(&id);
            let node = Node {
                clock_offset: facts.as_ref().map_or(0, |facts| facts.clock_offset),
                host: facts.map_or_else(|| format!("daemon {}", id.0), |facts| facts.host),
                track: node.finish(self.end),
            };
            (id, node)
        };
        let job = |(id, job): (JobId, JobBuilder)| (id, job.finish(self.end));
        Timeline {
            began: self.began,
            nodes: self.nodes.into_iter().map(node).collect(),
            jobs: self.jobs.into_iter().map(job).collect(),
            run: log.run,
        }
    }
}

/// While a track is built, its last slice may be open: it ends at `Moment::MAX`.
impl Track {
    fn open(&mut self) -> Option<&mut Slice> {
        let last = self.slices.last_mut();
        last.filter(|slice| slice.end == Moment::MAX)
    }

    fn phase(&mut self) -> Option<Phase> {
        self.open().map(|slice| slice.phase)
    }

    fn enter(&mut self, at: Moment, phase: Phase) {
        self.leave(at);
        self.slices.push(Slice {
            phase,
            start: at,
            end: Moment::MAX,
            unfinished: false,
        });
    }

    fn leave(&mut self, at: Moment) {
        if let Some(slice) = self.open() {
            slice.end = at.max(slice.start);
        }
    }

    fn cut(&mut self, at: Moment) {
        if let Some(slice) = self.open() {
            slice.unfinished = true;
        }
        self.leave(at);
    }

    fn note_failure(&mut self, at: Moment, failure: Failure) {
        self.failure.get_or_insert((at, failure));
    }

    fn rename(&mut self, from: Phase, to: Phase) {
        let slices = self.slices.iter_mut();
        slices
            .filter(|slice| slice.phase == from)
            .for_each(|slice| slice.phase = to);
    }
}

#[derive(Default)]
struct NodeBuilder {
    track: Track,
    spans: Vec<Slice>,
    detailed: bool,
}

impl NodeBuilder {
    fn add(&mut self, at: Moment, step: DaemonStep) {
        self.detailed |= matches!(step, DaemonStep::Wanted | DaemonStep::Announced);
        match step {
            DaemonStep::Wanted => self.track.enter(at, Phase::Queued),
            DaemonStep::Launched => self.track.enter(at, Phase::Login),
            DaemonStep::Announced => self.track.enter(at, Phase::Report),
            DaemonStep::Reported => self.track.leave(at),
            DaemonStep::Failed => self.fail(at, Failure::NotStarted),
            DaemonStep::Lost => self.fail(at, Failure::Lost),
        }
    }

    fn fail(&mut self, at: Moment, failure: Failure) {
        self.track.cut(at);
        self.track.note_failure(at, failure);
    }

    fn finish(mut self, end: Moment) -> Track {
        self.track.cut(end);
        if !self.detailed {
            self.track.rename(Phase::Login, Phase::DaemonLaunch);
        }
        let slices = &mut self.track.slices;
        slices.append(&mut self.spans);
        slices.sort_by_key(|slice| (slice.start, slice.phase));
        self.track
    }
}

#[derive(Default)]
struct JobBuilder {
    track: Track,
    ranks: BTreeMap<Rank, RankBuilder>,
    launch_sent: Option<Moment>,
    ended: Option<Moment>,
    has_init: bool,
    has_fence: bool,
}

impl JobBuilder {
    fn add(&mut self, at: Moment, step: JobStep) {
        let now = self.track.phase();
        let next = match step {
            JobStep::Notified => return self.track.leave(at),
            _ if self.ended.is_some() => return,
            JobStep::Ended => {
                self.ended = Some(at);
                Phase::Teardown
            }
            _ if now == Some(Phase::Stopping) => return,
            JobStep::Stopping(reason) => {
                self.track.cut(at);
                self.track.note_failure(at, reason.into());
                Phase::Stopping
            }
            JobStep::Submitted => Phase::DaemonLaunch,
            JobStep::DaemonsReported | JobStep::Mapping => Phase::Mapping,
            JobStep::Queued => Phase::Queued,
            JobStep::Mapped => Phase::Launch,
            JobStep::LaunchSent => return self.launch_sent = Some(at),
            // The news that all ranks have initialized may overtake the news that they run.
            JobStep::Running if now == Some(Phase::Run) => return,
            JobStep::Running => Phase::Init,
            JobStep::Registered => {
                self.has_init = true;
                Phase::Run
            }
            JobStep::FenceCompleted => return,
        };
        if now != Some(next) {
            self.track.enter(at, next);
        }
    }

    fn add_of_rank(&mut self, at: Moment, node: NodeId, rank: Rank, step: ProcStep) {
        // A fence also ends when the job's other ranks are killed.
        if step == ProcStep::FenceLeft && self.track.failure.is_some() {
            return;
        }
        self.has_init |= step == ProcStep::Initialized;
        self.has_fence |= step == ProcStep::FenceEntered;
        let builder = self.ranks.entry(rank).or_insert_with(|| {
            let assigned = match step {
                ProcStep::Assigned => Some(at),
                // State lines do not say when a node was told to start a rank.
                ProcStep::Running | ProcStep::Failed(ProcFault::NotStarted) => {
                    self.launch_sent.or(Some(at))
                }
                // PRRTE's head logs only the ends of other nodes' ranks.
                _ => None,
            };
            RankBuilder::new(node, assigned)
        });
        // The head also logs steps of other nodes' ranks.
        if node != NodeId::HEAD && (builder.node == NodeId::HEAD || node < builder.node) {
            builder.node = node;
        }
        builder.add(at, step);
    }

    fn finish(mut self, end: Moment) -> JobTracks {
        self.track.cut(end);
        // Without these events the program makes no use of the runtime, and simply runs.
        if !self.has_init {
            self.track.rename(Phase::Init, Phase::Run);
        }
        let finish = |(rank, mut builder): (Rank, RankBuilder)| {
            builder.track.cut(self.ended.unwrap_or(end));
            if !self.has_init {
                builder.track.rename(Phase::BeforeInit, Phase::Run);
            }
            if !self.has_fence {
                builder.track.rename(Phase::Init, Phase::Run);
            }
            let (node, track) = (builder.node, builder.track);
            (rank, Process { node, track })
        };
        JobTracks {
            ranks: self.ranks.into_iter().map(finish).collect(),
            track: self.track,
        }
    }
}

struct RankBuilder {
    node: NodeId,
    track: Track,
    output_ended: bool,
}

impl RankBuilder {
    fn new(node: NodeId, assigned: Option<Moment>) -> Self {
        let mut track = Track::default();
        if let Some(assigned) = assigned {
            track.enter(assigned, Phase::Spawn);
        }
        Self {
            node,
            track,
            output_ended: false,
        }
    }

    /// Steps that would lead backwards are repeats, or late news of a rank that has gone.
    fn add(&mut self, at: Moment, step: ProcStep) {
        match step {
            ProcStep::Failed(fault) => self.track.note_failure(at, fault.into()),
            ProcStep::Killed => self.track.note_failure(at, Failure::Killed),
            ProcStep::OutputEnded => self.output_ended = true,
            _ => {}
        }
        let Some(now) = self.track.phase() else {
            return;
        };
        let track = &mut self.track;
        match (step, now) {
            (ProcStep::Ended, _) | (ProcStep::OutputEnded, Phase::Teardown) => track.leave(at),
            (_, Phase::Teardown) => {}
            (ProcStep::Failed(ProcFault::NotStarted), _) => track.cut(at),
            (ProcStep::Running, Phase::Spawn) => track.enter(at, Phase::BeforeInit),
            (ProcStep::Initialized, Phase::Spawn | Phase::BeforeInit) => {
                track.enter(at, Phase::Init);
            }
            (ProcStep::FenceEntered, _) => track.enter(at, Phase::Fence),
            (ProcStep::FenceLeft, Phase::Fence) => track.enter(at, Phase::Run),
            (ProcStep::Finalized, _) => track.enter(at, Phase::Finalize),
            (ProcStep::Reaped, _) => {
                if now == Phase::Fence {
                    track.cut(at);
                }
                match self.output_ended {
                    true => track.leave(at),
                    false => track.enter(at, Phase::Teardown),
                }
            }
            _ => {}
        }
    }
}

impl From<ProcFault> for Failure {
    fn from(fault: ProcFault) -> Self {
        match fault {
            ProcFault::NotStarted => Self::NotStarted,
            ProcFault::NonZeroExit => Self::NonZeroExit,
            ProcFault::Signaled => Self::Signaled,
            ProcFault::Aborted => Self::Aborted,
            ProcFault::NotFinalized => Self::NotFinalized,
            ProcFault::Refused => Self::Refused,
        }
    }
}

impl From<StopReason> for Failure {
    fn from(reason: StopReason) -> Self {
        match reason {
            StopReason::MapFailed => Self::MapFailed,
            StopReason::DaemonFailed => Self::NotStarted,
            StopReason::NodeLost => Self::LostNode,
            StopReason::Rank(_) => Self::LostRank,
            StopReason::Killed => Self::Killed,
        }
    }
}
