//! A rank's CPU time and memory over its life, in a fixed number of points.

use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Point {
    pub age: Duration,
    /// Since the rank's start.
    pub cpu_time: Duration,
    /// The most that was seen since the point before.
    pub resident_bytes: u64,
}

/// It has at most one point in each step of time, and doubles the step when it is full.
pub struct History {
    pub points: Vec<Point>,
    capacity: usize,
    step: Duration,
}

impl History {
    pub fn new(capacity: usize) -> Self {
        Self {
            points: Vec::new(),
            capacity,
            step: Duration::from_millis(100),
        }
    }

    pub fn push(&mut self, point: Point) {
        self.points.push(point);
        self.merge();
        while self.points.len() >= self.capacity {
            self.step *= 2;
            self.merge();
        }
    }

    fn merge(&mut self) {
        let step = |point: &Point| point.age.as_millis() / self.step.as_millis();
        self.points.dedup_by(|later, earlier| {
            let is_same = step(later) == step(earlier);
            if is_same {
                later.resident_bytes = later.resident_bytes.max(earlier.resident_bytes);
                *earlier = *later;
            }
            is_same
        });
    }
}
