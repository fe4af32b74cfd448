//! The chain of steps that a job's end had to wait for, found by walking back from that end.
//!
//! A fence leads to the rank that entered it last, the launch to the daemon that reported last.

use std::collections::HashMap;
use std::time::Duration;

use client::{NodeId, Rank};

use crate::trace::timeline::{
    Failure, JobTracks, Moment, Node, Phase, Slice, Timeline, Track, between,
};

/// What remains of the difference between two nodes' clocks after they are aligned.
const CLOCK_ERROR: Moment = 5_000;

/// Where a node does several things at once, the first of these holds it up.
const NODE_PHASES: [Phase; 8] = [
    Phase::NameLookup,
    Phase::Connect,
    Phase::Tunnel,
    Phase::Login,
    Phase::Topology,
    Phase::Report,
    Phase::DaemonLaunch,
    Phase::Queued,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub actor: Actor,
    pub phase: Phase,
    pub start: Moment,
    pub end: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Actor {
    /// The head, or nobody in particular.
    Job,
    Node(NodeId),
    Rank(Rank),
}

impl Segment {
    pub fn length(&self) -> Duration {
        between(self.start, self.end)
    }
}

/// In time order, without gaps or overlaps.
pub fn critical_path(timeline: &Timeline, job: &JobTracks) -> Vec<Segment> {
    let mut walk = Walk {
        timeline,
        job,
        at: job.end(),
        earliest: job.start(),
        path: Vec::new(),
    };
    if let Some((rank, until)) = last_rank(job).filter(|_| job.shows_all_ranks()) {
        let ending = job
            .track
            .failure
            .map_or(Phase::Teardown, |_| Phase::Stopping);
        walk.back_to(until, Actor::Job, ending);
        walk.ranks(rank);
    }
    walk.job();
    walk.path.reverse();
    walk.path
}

/// The rank on which the job's end hung, and until when.
pub fn last_rank(job: &JobTracks) -> Option<(Rank, Moment)> {
    let tracks = || job.ranks.iter().map(|(&rank, it)| (rank, &it.track));
    let Some(stopped) = job.stopped() else {
        return tracks()
            .map(|(rank, track)| (rank, track.end()))
            .max_by_key(|it| it.1);
    };
    let failed = tracks().filter_map(|(rank, track)| match track.failure? {
        (at, failure)
            if failure != Failure::Killed && at <= stopped.saturating_add(CLOCK_ERROR) =>
        {
            Some((at, rank))
        }
        _ => None,
    });
    if let Some((at, rank)) = failed.min() {
        return Some((rank, at.min(stopped)));
    }
    let progress = |track: &Track| track.slices.partition_point(|s| s.start < stopped);
    let gone = |track: &Track| track.end().saturating_add(CLOCK_ERROR) < stopped;
    tracks()
        .min_by_key(|(_, track)| (gone(track), progress(track)))
        .map(|(rank, _)| (rank, stopped))
}

/// The end of a daemon's start.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Report {
    end: Moment,
    /// From here on it may have let another begin, which happens before the head has its report.
    nearly: Moment,
    node: NodeId,
}

struct Walk<'a> {
    timeline: &'a Timeline,
    job: &'a JobTracks,
    /// Everything after this is explained.
    at: Moment,
    earliest: Moment,
    path: Vec<Segment>,
}

impl Walk<'_> {
    fn back_to(&mut self, start: Moment, actor: Actor, phase: Phase) {
        let start = start.max(self.earliest);
        if start >= self.at {
            return;
        }
        match self.path.last_mut() {
            Some(next) if (next.actor, next.phase) == (actor, phase) => next.start = start,
            _ => self.path.push(Segment {
                actor,
                phase,
                start,
                end: self.at,
            }),
        }
        self.at = start;
    }

    fn ranks(&mut self, mut rank: Rank) {
        let arrivals = Arrivals::of(self.job);
        loop {
            let process = &self.job.ranks[&rank];
            let slices = &process.track.slices;
            let begun = slices.partition_point(|slice| slice.start < self.at);
            let Some(index) = begun.checked_sub(1).filter(|_| self.at > self.earliest) else {
                return;
            };
            let slice = &slices[index];
            let last = arrivals.last((rank, process.node), index, slice, self.at);
            let (start, next) = last.unwrap_or((slice.start, rank));
            // Each turn goes back in time, even where a clock's error puts an arrival too late.
            self.back_to(start.min(self.at - 1), Actor::Rank(rank), slice.phase);
            rank = next;
        }
    }

    fn job(&mut self) {
        for slice in self.job.track.slices.iter().rev() {
            if slice.phase == Phase::DaemonLaunch && slice.start < self.at {
                self.daemons(slice);
            }
            self.back_to(slice.start, Actor::Job, slice.phase);
        }
    }

    fn daemons(&mut self, launch: &Slice) {
        let report = |(&id, node): (&NodeId, &Node)| {
            let early = node.start_up().filter(|s| s.start < self.at);
            let end = early.map(|slice| slice.end.min(self.at)).max()?;
            let began = node.start_up().find(|s| s.phase != Phase::Queued);
            let length = began.map_or(0, |slice| end.saturating_sub(slice.start));
            (end > launch.start).then_some(Report {
                end,
                nearly: end - length / 10,
                node: id,
            })
        };
        let mut reports: Vec<_> = self.timeline.nodes.iter().filter_map(report).collect();
        reports.sort_unstable();
        // A daemon that failed ended the launch, however long the others would have taken.
        let failed = reports.iter().position(|report| {
            let failure = self.timeline.nodes[&report.node].track.failure;
            failure.is_some_and(|(_, failure)| failure == Failure::NotStarted)
        });
        reports.truncate(failed.map_or(reports.len(), |index| index + 1));
        while let Some(Report { end, nearly, node }) = reports.pop() {
            if nearly <= self.at {
                self.back_to(end, Actor::Job, Phase::DaemonLaunch);
                self.node(node, &reports);
            }
        }
    }

    /// Goes back until the node waited for another: its parent, or one whose login made room.
    fn node(&mut self, node: NodeId, reports: &[Report]) {
        let slices = self.timeline.nodes[&node].start_up();
        while self.at > self.earliest {
            let at = self.at;
            let busy = slices.clone().filter(|s| s.start < at && at <= s.end);
            let first = |slice: &&Slice| NODE_PHASES.iter().position(|&it| it == slice.phase);
            let Some(slice) = busy.min_by_key(first) else {
                return;
            };
            let ends = slices
                .clone()
                .map(|slice| slice.end)
                .filter(|&end| end < at);
            let change = ends.fold(slice.start, Moment::max);
            let mut since = reports.iter().rev().take_while(|it| it.end > change);
            if slice.phase == Phase::Queued && since.any(|it| it.nearly <= at) {
                return;
            }
            self.back_to(change, Actor::Node(node), slice.phase);
        }
    }
}

/// When each rank came to each point at which the ranks wait for one another.
#[derive(Default)]
struct Arrivals {
    /// For each rank's first fence, its second, and so on; in time order.
    fences: Vec<Vec<(Moment, Rank)>>,
    /// The indices of each rank's fence slices.
    positions: HashMap<Rank, Vec<usize>>,
    /// State lines show no fences, but no rank leaves `MPI_Init` before the last has entered it.
    last_to_init: Option<(Moment, Rank)>,
    /// MPICH's ranks on a node wait for one another before their first fence, in shared memory.
    last_to_init_on: HashMap<NodeId, Option<(Moment, Rank)>>,
}

impl Arrivals {
    fn of(job: &JobTracks) -> Self {
        let mut arrivals = Self::default();
        for (&rank, process) in &job.ranks {
            let slices = process.track.slices.iter().enumerate();
            let fences = slices.filter(|(_, slice)| slice.phase == Phase::Fence);
            for (ordinal, (index, slice)) in fences.enumerate() {
                if ordinal == arrivals.fences.len() {
                    arrivals.fences.push(Vec::new());
                }
                arrivals.fences[ordinal].push((slice.start, rank));
                arrivals.positions.entry(rank).or_default().push(index);
            }
            let init = process.track.of_phase(Phase::BeforeInit).next();
            let init = init.map(|it| (it.end, rank));
            let on_its_node = arrivals.last_to_init_on.entry(process.node).or_default();
            *on_its_node = init.max(*on_its_node);
            arrivals.last_to_init = init.max(arrivals.last_to_init);
        }
        arrivals.fences.iter_mut().for_each(|it| it.sort_unstable());
        arrivals
    }

    /// The last arrival that this slice of the rank waited for, if it waited for any.
    fn last(
        &self,
        (rank, node): (Rank, NodeId),
        index: usize,
        slice: &Slice,
        until: Moment,
    ) -> Option<(Moment, Rank)> {
        let arrival = match slice.phase {
            Phase::Fence => {
                let ordinal = self.positions.get(&rank)?.binary_search(&index).ok()?;
                let arrivals = &self.fences[ordinal];
                let in_time =
                    arrivals.partition_point(|it| it.0 <= until.saturating_add(CLOCK_ERROR));
                *arrivals[..in_time].last()?
            }
            Phase::Init => self.last_to_init_on[&node].filter(|it| it.0 < until)?,
            Phase::Run if self.fences.is_empty() => self.last_to_init.filter(|it| it.0 < until)?,
            _ => return None,
        };
        (arrival.0 > slice.start).then_some(arrival)
    }
}
