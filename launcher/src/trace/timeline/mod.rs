//! A run as stretches of time on one clock: a track for each job, node and rank.

mod build;
mod levels;

use std::collections::BTreeMap;
use std::time::Duration;

use client::{JobId, NodeId, Rank, Time};

/// Microseconds since the timeline began.
pub type Moment = u64;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Timeline {
    pub run: String,
    pub began: Time,
    pub nodes: BTreeMap<NodeId, Node>,
    pub jobs: BTreeMap<JobId, JobTracks>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub host: String,
    /// Microseconds ahead of the head's clock. The slices are already corrected for it.
    pub clock_offset: i64,
    /// Unlike those of a job or a rank, these slices may overlap.
    pub track: Track,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct JobTracks {
    pub track: Track,
    pub ranks: BTreeMap<Rank, Process>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Process {
    pub node: NodeId,
    pub track: Track,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Track {
    /// In the order of their starts.
    pub slices: Vec<Slice>,
    /// The first thing that went wrong.
    pub failure: Option<(Moment, Failure)>,
    /// Of a rank that was sampled, in the order of their starts. The last is zero.
    pub levels: Vec<Level>,
}

/// What a rank uses from this moment until the next level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Level {
    pub start: Moment,
    /// Of one cpu.
    pub cpu_percent: u64,
    pub resident_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice {
    pub phase: Phase,
    pub start: Moment,
    pub end: Moment,
    /// It was cut short by a failure, or by the end of the log.
    pub unfinished: bool,
}

/// Defines an enum whose variants have one name, in trace files and in reports.
/// Stored files depend on these names.
macro_rules! named {
    ($(#[$doc:meta])* $type:ident { $($(#[$note:meta])* $variant:ident = $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $type {
            $($(#[$note])* $variant,)*
        }

        impl $type {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|known| known.name() == name)
            }
        }
    };
}

named! {
    /// In the order in which they occur.
    Phase {
        /// The whole of it, for a job or where a log has no detail.
        DaemonLaunch = "daemon launch",
        /// A job waits for slots, or a daemon for its turn to be started.
        Queued = "queued",
        NameLookup = "name lookup",
        /// From the start of the command until the daemon announces itself.
        Login = "ssh or srun",
        Topology = "topology",
        Connect = "connect",
        /// A connection for which TCP failed, and that runs through the daemon's ssh.
        Tunnel = "tunnel",
        /// From the daemon's announcement until the head has its report.
        Report = "report",
        Mapping = "mapping",
        /// From the finished map until every rank runs.
        Launch = "launch",
        Spawn = "spawn",
        /// The program runs, and has not called `MPI_Init`.
        BeforeInit = "before init",
        /// For a rank, until its first fence. For a job, until every rank has called `MPI_Init`.
        Init = "init",
        Fence = "fence",
        Run = "run",
        /// From `MPI_Finalize` until the process has exited.
        Finalize = "finalize",
        Stopping = "stopping",
        Teardown = "teardown",
    }
}

named! {
    Failure {
        NotStarted = "failed to start",
        NonZeroExit = "exited with a non-zero status",
        Signaled = "died of a signal",
        Aborted = "called abort",
        NotFinalized = "exited without finalizing",
        Refused = "was refused by the server",
        Killed = "was killed",
        Lost = "was lost",
        MapFailed = "could not be placed",
        LostRank = "lost a rank",
        LostNode = "lost a node",
    }
}

impl Timeline {
    pub fn end(&self) -> Moment {
        let nodes = self.nodes.values().map(|node| &node.track);
        let jobs = self.jobs.values().flat_map(JobTracks::tracks);
        nodes.chain(jobs).map(Track::end).max().unwrap_or(0)
    }

    /// The job is named only if there are several.
    pub fn rank_name(&self, job: JobId, rank: Rank) -> String {
        match self.jobs.len() {
            1 => format!("rank {rank}"),
            _ => format!("job {job} rank {rank}"),
        }
    }

    pub fn host(&self, node: NodeId) -> &str {
        self.nodes.get(&node).map_or("", |node| &node.host)
    }
}

impl Node {
    /// The slices that its daemon's start had to wait for. A name lookup is timed beside ssh, and
    /// one that outlasted the start shows that ssh made do without it.
    pub fn start_up(&self) -> impl Iterator<Item = &Slice> + Clone {
        let slices = self.track.slices.iter();
        let steps = slices.clone().filter(|it| it.phase != Phase::NameLookup);
        let end = steps.map(|slice| slice.end).max();
        slices.filter(move |slice| Some(slice.end) <= end)
    }
}

impl JobTracks {
    fn tracks(&self) -> impl Iterator<Item = &Track> {
        let ranks = self.ranks.values().map(|process| &process.track);
        ranks.chain([&self.track])
    }

    /// When the job, or else the first of its ranks, first appears.
    pub fn start(&self) -> Moment {
        let own = self.track.start();
        own.or_else(|| self.tracks().filter_map(Track::start).min())
            .unwrap_or(0)
    }

    pub fn end(&self) -> Moment {
        self.tracks().map(Track::end).max().unwrap_or(0)
    }

    /// False if the log has ranks of which it shows only the end.
    pub fn shows_all_ranks(&self) -> bool {
        self.ranks
            .values()
            .all(|process| !process.track.slices.is_empty())
    }

    /// When it was told to stop, or its log broke off. None if it ran to its end.
    pub fn stopped(&self) -> Option<Moment> {
        let mut slices = self.track.slices.iter();
        let cut = slices.find(|slice| slice.unfinished && slice.phase < Phase::Teardown);
        let ordered = self.track.failure.map(|(at, _)| at);
        ordered.or(cut.map(|slice| slice.end))
    }
}

impl Track {
    pub fn phase_at(&self, at: Moment) -> Option<Phase> {
        let current = self.slices.iter().rfind(|s| s.start < at && at <= s.end);
        current.map(|slice| slice.phase)
    }

    pub fn start(&self) -> Option<Moment> {
        self.slices.first().map(|slice| slice.start)
    }

    pub fn end(&self) -> Moment {
        let ends = self.slices.iter().map(|slice| slice.end);
        ends.chain(self.failure.map(|(at, _)| at))
            .max()
            .unwrap_or(0)
    }

    pub fn of_phase(&self, phase: Phase) -> impl Iterator<Item = &Slice> {
        self.slices.iter().filter(move |slice| slice.phase == phase)
    }

    /// None if the track never was in that phase.
    pub fn time_in(&self, phase: Phase) -> Option<Duration> {
        let lengths = self.of_phase(phase).map(Slice::length);
        lengths.reduce(Duration::saturating_add)
    }

    /// When a rank had done its own part of the start-up.
    pub fn ready(&self) -> Moment {
        let early = self.slices.iter().take_while(|s| s.phase <= Phase::Init);
        early.last().map_or(0, |slice| slice.end)
    }
}

impl Slice {
    pub fn length(&self) -> Duration {
        between(self.start, self.end)
    }
}

pub fn between(start: Moment, end: Moment) -> Duration {
    Duration::from_micros(end.saturating_sub(start))
}
