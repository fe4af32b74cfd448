//! Names the one thing to look at: what ended the job, or else its longest wait.

use std::collections::BTreeMap;
use std::time::Duration;

use super::critical_path::last_rank;
use super::{Actor, Analysis, median};
use crate::report::words::{count, elapsed, printable};
use crate::trace::timeline::{Failure, Moment, Phase, Track, between};

/// A step stands out if it takes this many times as long as the others' median.
const OUTLIER: f64 = 1.5;

/// Below this share of the job's time, no step is called a cause.
const NOTABLE: f64 = 0.2;

impl Analysis<'_> {
    /// A few lines, without a final newline.
    pub fn cause(&self) -> String {
        let failure = self.job.stopped().and_then(|at| self.failure(at));
        let text = failure.unwrap_or_else(|| self.longest_wait());
        Vec::from_iter(text.lines().map(printable)).join("\n")
    }

    fn failure(&self, stopped: Moment) -> Option<String> {
        let after = elapsed(between(self.job.start(), stopped));
        let failure = self.job.track.failure.map(|(_, failure)| failure);
        match failure {
            Some(Failure::NotStarted | Failure::LostNode) => {
                let nodes = self.timeline.nodes.values();
                let failed = nodes.filter_map(|node| Some((node.track.failure?, &node.host)));
                let (subject, failure) =
                    match failed.min_by_key(|((at, _), _)| at.abs_diff(stopped)) {
                        Some(((_, failure), host)) => (format!("daemon on {host}"), failure),
                        None => ("job".into(), failure?),
                    };
                Some(format!(
                    "Cause: the {subject} {} after {after}.",
                    failure.name()
                ))
            }
            Some(Failure::MapFailed) => Some("Cause: the job could not be placed.".into()),
            _ => self.rank_failure(stopped, &after),
        }
    }

    fn rank_failure(&self, stopped: Moment, after: &str) -> Option<String> {
        let (rank, _) = last_rank(self.job)?;
        let (name, track) = (self.name(Actor::Rank(rank)), &self.job.ranks[&rank].track);
        if let Some((_, failure)) = track.failure.filter(|(_, it)| *it != Failure::Killed) {
            return Some(format!("Cause: {name} {} after {after}.", failure.name()));
        }
        let phase = track.phase_at(stopped)?;
        let in_phase = |phase| {
            let tracks = self.job.ranks.values().map(|process| &process.track);
            tracks
                .filter(|it| it.phase_at(stopped) == Some(phase))
                .count()
        };
        let waiting = match phase {
            Phase::Spawn | Phase::BeforeInit => in_phase(Phase::Fence) + in_phase(Phase::Run),
            _ => in_phase(Phase::Fence),
        };
        if phase == Phase::Fence || waiting == 0 {
            return None;
        }
        let alike = match in_phase(phase) - 1 {
            0 => String::new(),
            more => format!(", like {}", count(more, "other rank")),
        };
        Some(format!(
            "Cause: {name} never arrived. After {after} it was still in state \"{}\"{alike}, \
             with {} waiting.\n  try: --timeout SECONDS --get-stack-traces shows where it is",
            phase.name(),
            count(waiting, "rank"),
        ))
    }

    fn longest_wait(&self) -> String {
        let mut totals = BTreeMap::<_, Duration>::new();
        for segment in self.path.iter().filter(|it| it.phase != Phase::Run) {
            *totals.entry((segment.actor, segment.phase)).or_default() += segment.length();
        }
        let Some(((actor, phase), time)) = totals.into_iter().max_by_key(|(_, time)| *time) else {
            return "All of the time is the program's own.".into();
        };
        let place = match actor {
            Actor::Job => String::new(),
            Actor::Node(_) => format!(" on {}", self.name(actor)),
            Actor::Rank(_) => format!(" of {}", self.name(actor)),
        };
        let took = format!("\"{}\"{place} took {}", phase.name(), elapsed(time));
        let share = time.div_duration_f64(between(self.job.start(), self.job.end()));
        if share < NOTABLE {
            return format!("No step stands out. Beside the program's own run, {took}.");
        }
        let typical = self.typical(actor, phase);
        let alone = typical.is_some_and(|it| time.as_secs_f64() > it.as_secs_f64() * OUTLIER);
        let (verdict, remedy) = match (actor, phase) {
            (Actor::Job, Phase::Init) => (
                "ranks that were slow to reach MPI_Init",
                "the log does not say which; PRRTE logs other hosts' ranks with --leave-session-attached",
            ),
            _ => explain(phase, alone),
        };
        let others = typical.map_or_else(String::new, |typical| {
            format!("; the median of the others is {}", elapsed(typical))
        });
        format!(
            "Cause: {verdict}. {took}, {:.0}% of the job{others}.\n  try: {remedy}",
            share * 100.0
        )
    }

    /// The median time in that phase of the actor's peers.
    fn typical(&self, actor: Actor, phase: Phase) -> Option<Duration> {
        let nodes = self.timeline.nodes.iter();
        let ranks = self.job.ranks.iter();
        let peers: Vec<(Actor, &Track)> = match actor {
            Actor::Job => Vec::new(),
            // The others' time in a fence is spent waiting, which says nothing of its speed.
            Actor::Rank(_) if phase == Phase::Fence => Vec::new(),
            Actor::Node(_) => nodes
                .map(|(&id, it)| (Actor::Node(id), &it.track))
                .collect(),
            Actor::Rank(_) => ranks
                .map(|(&id, it)| (Actor::Rank(id), &it.track))
                .collect(),
        };
        let others = peers.into_iter().filter(|(peer, _)| *peer != actor);
        median(others.filter_map(|(_, it)| it.time_in(phase)).collect())
    }
}

/// The verdict and the remedy. `alone` is whether the actor's peers were much faster.
pub fn explain(phase: Phase, alone: bool) -> (&'static str, &'static str) {
    match phase {
        Phase::NameLookup => (
            "a slow name lookup",
            "time getent hosts HOST; list the hosts in /etc/hosts, or give their addresses",
        ),
        Phase::Login => (
            "a slow ssh or srun",
            "time ssh HOST true; look at the shell's start-up files, and at UseDNS and GSSAPI in sshd",
        ),
        Phase::Connect => (
            "a slow connection between daemons",
            "look for a firewall that drops packets, or choose a network with oob_tcp_if_include",
        ),
        Phase::Tunnel => (
            "a blocked TCP port",
            "open the firewall, which ranks need too, or name open ports with oob_tcp_dynamic_ipv4_ports",
        ),
        Phase::Topology => ("a slow topology discovery", "time lstopo-no-graphics there"),
        Phase::DaemonLaunch | Phase::Report => (
            "a slow daemon launch",
            "rankrun doctor with the same hosts times each step of it",
        ),
        Phase::Queued => (
            "a wait in the queue",
            "rankrun status shows what runs ahead",
        ),
        Phase::Mapping => ("slow mapping", "a simpler --map-by or --rank-by"),
        Phase::Launch | Phase::Spawn => (
            "slow process creation",
            "check the node's load, and the file system that holds the program",
        ),
        Phase::BeforeInit | Phase::Init if alone => (
            "a late rank",
            "look at what that rank does before MPI_Init returns, and at its node's load",
        ),
        Phase::BeforeInit => (
            "the program's own start, before MPI_Init",
            "look at what it loads and does first; libraries on a shared file system are often slow",
        ),
        Phase::Init | Phase::Run => (
            "the MPI library's own start",
            "name the transport, as with --mca pml ob1, so that it probes for no others",
        ),
        Phase::Fence => (
            "a slow exchange of the ranks' data",
            "check the load of the nodes, and the network between them",
        ),
        Phase::Finalize => (
            "a slow exit after MPI_Finalize",
            "look at what the program does after MPI_Finalize",
        ),
        Phase::Stopping => (
            "ranks that were slow to stop",
            "look at how the program handles SIGTERM",
        ),
        Phase::Teardown => (
            "a slow teardown",
            "look for background processes that hold a rank's output open, or a slow reader of it",
        ),
    }
}
