//! Says where a job's time went, and why.

mod cause;
mod critical_path;
mod tables;

use std::time::Duration;

use client::JobId;

pub use cause::explain;
pub use critical_path::{Actor, Segment};

use super::timeline::{JobTracks, Timeline};

/// One job of a timeline, with the path that its end had to wait for.
pub struct Analysis<'a> {
    pub timeline: &'a Timeline,
    pub id: JobId,
    job: &'a JobTracks,
    pub path: Vec<Segment>,
}

impl<'a> Analysis<'a> {
    /// Without an id, of the run's first job. None if there is no such job.
    pub fn of(timeline: &'a Timeline, id: Option<JobId>) -> Option<Self> {
        let id = id.or(timeline.jobs.keys().next().copied())?;
        let job = timeline.jobs.get(&id)?;
        Some(Self {
            timeline,
            id,
            job,
            path: critical_path::critical_path(timeline, job),
        })
    }

    pub fn report(&self) -> String {
        let head = format!("{}\n{}\n", self.title(), self.cause());
        let sections = [
            head,
            self.path_chart(),
            self.job_states(),
            self.rank_states(),
            self.slowest_nodes(),
            self.slowest_ranks(),
            self.other_jobs(),
        ];
        let sections: Vec<_> = sections.into_iter().filter(|it| !it.is_empty()).collect();
        sections.join("\n")
    }

    /// As in `rank 3 on node1`.
    pub fn name(&self, actor: Actor) -> String {
        match actor {
            Actor::Job => String::new(),
            Actor::Node(node) => self.timeline.host(node).to_owned(),
            Actor::Rank(rank) => {
                let host = self.timeline.host(self.job.ranks[&rank].node);
                format!("rank {rank} on {host}")
            }
        }
    }
}

/// The middle one, or the smaller of the two in the middle.
fn median(mut times: Vec<Duration>) -> Option<Duration> {
    let middle = times.len().checked_sub(1)? / 2;
    Some(*times.select_nth_unstable(middle).1)
}
