//! The running totals of one rank.

use std::time::Duration;

use client::{Ending, Inspection, MemoryLimit, Rank, ResourceUsage};
use placement::CpuSet;

use super::history::{History, Point};

/// The kernel counts in ticks of 10 ms, so a rate over less than this is mostly noise.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(150);

pub struct RankUsage {
    pub rank: Rank,
    pub host: String,
    /// `None` while it runs, and if its node was lost.
    pub ending: Option<Ending>,
    pub wall_time: Duration,
    pub cpu_time: Duration,
    pub peak_bytes: u64,
    /// `None` if it ended before the first sample.
    pub samples: Option<Samples>,
    history: History,
}

#[derive(Default)]
pub struct Samples {
    last: Point,
    last_wait: Duration,
    /// From the first sample to the last.
    observed: Duration,
    pub run_queue_wait: Duration,
    /// In cpus, between the last two samples.
    pub recent_cpu_use: f64,
    pub recent_wait: f64,
    pub cpus: CpuSet,
    pub most_threads: u32,
    /// By its own threads.
    pub overload: Overload,
    /// By those of all ranks that have the same cpus.
    pub shared_overload: Overload,
    /// When it had least room.
    pub memory_limit: Option<MemoryLimit>,
}

/// Busy threads that outnumber their cpus.
#[derive(Default)]
pub struct Overload {
    time: Duration,
    pub most_busy: u32,
}

impl RankUsage {
    pub(super) fn new(rank: Rank, host: &str, points: usize) -> Self {
        Self {
            rank,
            host: host.to_owned(),
            ending: None,
            wall_time: Duration::ZERO,
            cpu_time: Duration::ZERO,
            peak_bytes: 0,
            samples: None,
            history: History::new(points),
        }
    }

    /// `all_busy` counts the busy threads of all ranks that have the same cpus.
    pub(super) fn sample(&mut self, seen: &Inspection, all_busy: u32) {
        self.raise_totals(seen.age, seen.cpu_time, seen.peak_bytes);
        let last = self.samples.as_ref().map(|it| it.last);
        let interval = seen.age.saturating_sub(last.unwrap_or_default().age);
        // A rank that is exiting has given up its memory, and may have been reaped in part.
        if interval < SHORTEST_INTERVAL || seen.resident_bytes == 0 {
            return;
        }
        let samples = self.samples.get_or_insert_default();
        let point = Point {
            age: seen.age,
            cpu_time: seen.cpu_time.max(samples.last.cpu_time),
            resident_bytes: seen.resident_bytes,
        };
        let waited = seen.run_queue_wait.saturating_sub(samples.last_wait);
        samples.run_queue_wait += waited;
        samples.recent_wait = waited.div_duration_f64(interval);
        samples.recent_cpu_use = point.cpu_use_since(samples.last);
        (samples.last, samples.last_wait) = (point, seen.run_queue_wait);
        samples.cpus.clone_from(&seen.cpus);
        samples.most_threads = samples.most_threads.max(seen.threads);
        // A first sample says nothing of how long its threads have been as they are.
        let lasted = last.map_or(Duration::ZERO, |_| interval);
        samples.observed += lasted;
        samples.overload.add(seen.busy_threads, &seen.cpus, lasted);
        samples.shared_overload.add(all_busy, &seen.cpus, lasted);
        let limits = samples.memory_limit.into_iter().chain(seen.memory_limit);
        samples.memory_limit = limits.min_by_key(MemoryLimit::room);
        self.history.push(point);
    }

    pub(super) fn exited(&mut self, ending: Ending, usage: ResourceUsage) {
        self.ending = Some(ending);
        let is_better_known = usage.may_be_keepers_peak && self.samples.is_some();
        let peak = if is_better_known {
            0
        } else {
            usage.peak_memory
        };
        self.raise_totals(usage.wall_time, usage.cpu_time, peak);
    }

    /// An exit lacks the children that nobody waited for, and a sample what came after it.
    fn raise_totals(&mut self, wall_time: Duration, cpu_time: Duration, peak_bytes: u64) {
        self.wall_time = self.wall_time.max(wall_time);
        self.cpu_time = self.cpu_time.max(cpu_time);
        self.peak_bytes = self.peak_bytes.max(peak_bytes);
    }

    /// In cpus, over its whole life.
    pub fn cpu_use(&self) -> f64 {
        self.cpu_time.div_duration_f64(self.wall_time)
    }

    pub fn sampled_points(&self) -> &[Point] {
        &self.history.points
    }

    /// With its exit as the last.
    pub fn points(&self) -> Vec<Point> {
        let mut points = self.history.points.clone();
        if let Some(&last) = points.last() {
            points.pop_if(|_| self.wall_time < last.age + SHORTEST_INTERVAL);
            points.push(Point {
                age: self.wall_time,
                cpu_time: self.cpu_time,
                ..last
            });
        }
        points
    }
}

impl Point {
    /// In cpus.
    pub fn cpu_use_since(self, earlier: Self) -> f64 {
        let used = self.cpu_time.saturating_sub(earlier.cpu_time);
        used.div_duration_f64(self.age.saturating_sub(earlier.age))
    }
}

impl Samples {
    /// Of the time for which its threads wanted a cpu, the part in which they had none.
    pub fn wait_share(&self) -> f64 {
        let wanted = self.run_queue_wait + self.last.cpu_time;
        (self.run_queue_wait).div_duration_f64(wanted.max(Duration::from_nanos(1)))
    }

    /// Whether it has lasted, and is not just a thread that woke at the moment of a sample.
    pub fn is_usual(&self, overload: &Overload) -> bool {
        overload.time >= (self.observed / 3).max(Duration::from_secs(1))
    }
}

impl Overload {
    fn add(&mut self, busy: u32, cpus: &CpuSet, lasted: Duration) {
        self.most_busy = self.most_busy.max(busy);
        if busy as usize > cpus.len() && !cpus.is_empty() {
            self.time += lasted;
        }
    }
}
