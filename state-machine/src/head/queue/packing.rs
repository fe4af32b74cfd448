//! The order in which a batch's waiting jobs are tried: the largest first, and none for ever.

use std::cmp::Reverse;

use crate::head::jobs::Job;

/// A batch's largest job lets others go first until they have taken every slot this many times.
const TURNS_YIELDED: u64 = 8;
/// The others wait for their turn in any case, and yield this many times as long.
const WEIGHT_OF_LARGEST: u64 = 32;

/// How long a job has let later ones go first.
#[derive(Clone, Copy, Default)]
pub struct Overtaken(u64);

impl Overtaken {
    pub fn add(&mut self, slots: u32, is_largest: bool) {
        self.0 += u64::from(slots) * if is_largest { WEIGHT_OF_LARGEST } else { 1 };
    }

    /// `slots` are those that the job may use.
    pub fn is_too_often(self, slots: u64) -> bool {
        self.0 >= TURNS_YIELDED * WEIGHT_OF_LARGEST * slots
    }
}

/// No job passes one of another client in this way.
pub fn reorder(waiting: &mut [&Job], is_overdue: impl Fn(&Job) -> bool) {
    let batch = |job: &Job| {
        let queueing = &job.spec.options.queueing;
        queueing.batch.filter(|_| !queueing.keeps_order)
    };
    for run in waiting.chunk_by_mut(|a, b| batch(a).is_some() && batch(a) == batch(b)) {
        run.sort_by_key(|job| (!is_overdue(job), Reverse(job.spec.least_size())));
    }
}
