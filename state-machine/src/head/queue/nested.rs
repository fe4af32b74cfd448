//! Jobs that a rank submits with `prun`, and for which it waits while it holds its own slots.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use super::View;
use crate::head::context::Context;
use crate::head::jobs::{Job, Jobs};
use crate::{Cause, JobId};

/// The job whose rank submitted this one, while it runs.
pub fn parent(job: &Job, jobs: &Jobs, cx: &Context) -> Option<JobId> {
    let namespace = job.spec.options.queueing.within.as_ref()?;
    let id = JobId(namespace.rsplit_once('@')?.1.parse().ok()?);
    let is_ours = id < job.id && cx.config.run.namespace(id) == *namespace;
    jobs.active(id)
        .filter(|it| is_ours && it.launched.is_some())
        .map(|_| id)
}

/// The job, and those that wait for it in turn.
fn chain(id: JobId, jobs: &Jobs, cx: &Context) -> Vec<JobId> {
    successors(Some(id), |&id| parent(jobs.get(id)?, jobs, cx)).collect()
}

/// Whether it fits once every job has ended that does not wait for it.
pub fn fits_beside(job: &Job, parent: JobId, view: View, cx: &Context) -> bool {
    let waiting = chain(parent, view.jobs, cx);
    view.pool.map_beside(&waiting, &job.requests()).is_ok()
}

/// The last of these waiting jobs and its parent, if every job that holds a slot waits for one.
pub fn deadlock(
    nested: &BTreeMap<JobId, JobId>,
    view: View,
    cx: &Context,
) -> Option<(JobId, JobId)> {
    let (&last, &parent) = nested.last_key_value()?;
    let chains = nested
        .values()
        .flat_map(|&parent| chain(parent, view.jobs, cx));
    let waiting = BTreeSet::from_iter(chains.filter(|&id| view.jobs.active(id).is_some()));
    let mut holders = (0..view.pool.nodes().len()).flat_map(|host| view.pool.holders(host));
    // A closed host may come back, and bring the slots that are lacking.
    let is_stuck =
        holders.all(|(id, _)| waiting.contains(&id)) && view.pool.closed_hosts().is_empty();
    is_stuck.then_some((last, parent))
}

pub fn refusal(parent: JobId) -> Cause {
    Cause::Refused(format!(
        "this job would wait for ever: job {parent} started it, and the slots that it needs are held by jobs that wait for jobs of their own\n  \
        try: give the DVM more slots, add --oversubscribe, or use `rankrun dvm submit`, which does not wait"
    ))
}
