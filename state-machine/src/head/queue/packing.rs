//! The order in which the waiting jobs of batches are tried: the largest first, and none for ever.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::BatchId;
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

/// The size of each batch's largest job.
pub struct Largest(BTreeMap<Option<BatchId>, u32>);

impl Largest {
    pub fn among<'a>(waiting: impl Iterator<Item = &'a Job>) -> Self {
        let mut sizes = BTreeMap::new();
        for job in waiting {
            let size = sizes.entry(job.spec.options.queueing.batch).or_default();
            *size = job.spec.least_size().max(*size);
        }
        Self(sizes)
    }

    pub fn includes(&self, job: &Job) -> bool {
        self.0.get(&job.spec.options.queueing.batch) == Some(&job.spec.least_size())
    }
}

/// Such jobs pass each other, whatever their batch: batches that took turns would each leave gaps.
pub fn is_packed(job: &Job) -> bool {
    let queueing = &job.spec.options.queueing;
    queueing.batch.is_some() && !queueing.keeps_order
}

pub fn reorder(waiting: &mut [&Job], is_overdue: impl Fn(&Job) -> bool) {
    for run in waiting.chunk_by_mut(|a, b| is_packed(a) && is_packed(b)) {
        run.sort_by_key(|job| (!is_overdue(job), Reverse(job.spec.least_size())));
    }
}
