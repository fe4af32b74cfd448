//! Puts the ranks' CPU use and memory on the timeline.

use super::{Level, Moment, Phase, Timeline, Track};
use crate::usage::{Point, Usage};

impl Timeline {
    pub fn add_usage(&mut self, usage: &Usage) {
        for (id, job) in &mut self.jobs {
            for (rank, process) in &mut job.ranks {
                if let Some(used) = usage.jobs.get(id).and_then(|job| job.ranks.get(rank)) {
                    process.track.levels = levels(&used.points(), &process.track);
                }
            }
        }
    }
}

fn levels(points: &[Point], track: &Track) -> Vec<Level> {
    let (Some(spawn), Some(last)) = (track.of_phase(Phase::Spawn).next(), points.last()) else {
        return Vec::new();
    };
    // The process began somewhere within its spawn, and did not outlive its track.
    let micros = |point: &Point| point.age.as_micros() as Moment;
    let born = (track.end().saturating_sub(micros(last))).clamp(spawn.start, spawn.end);
    let at = |point: &Point| (born + micros(point)).min(track.end());
    let birth = Point::default();
    let intervals = [&birth].into_iter().chain(points).zip(points);
    let levels = intervals.map(|(earlier, later)| Level {
        start: at(earlier),
        cpu_percent: (later.cpu_use_since(*earlier) * 100.0).round() as u64,
        resident_bytes: later.resident_bytes,
    });
    let gone = Level {
        start: at(last),
        ..Level::default()
    };
    levels.chain([gone]).collect()
}
