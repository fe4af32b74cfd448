//! A job of a DVM of which no rank could start is tried on other hosts.
//!
//! It keeps its id, and so never goes back to a host that has known it.

use std::sync::Arc;

use placement::{Map, MapError};

use super::{Job, Jobs, Origin};
use crate::head::context::{Context, Event};
use crate::head::pool::Pool;
use crate::tree::NodeOrder;
use crate::{Cause, Fault, Notice};

/// A program that is missing everywhere is not looked for on every host.
const MOST_PLACES: u32 = 3;

#[derive(Default)]
pub struct FalseStarts {
    count: u32,
    /// By their index in the pool. A restart begins with those that it leaves out.
    pub hosts: Vec<usize>,
    /// Of the last. The job fails of it if there is no other place.
    pub cause: Option<Cause>,
}

impl Job {
    /// Outside a DVM, whose queue has more to weigh.
    pub fn map(&self, pool: &Pool) -> Result<Map, MapError> {
        if self.false_starts.hosts.is_empty() {
            return pool.map(&self.requests());
        }
        let mut allowed = vec![true; pool.nodes().len()];
        (self.false_starts.hosts.iter()).for_each(|&host| allowed[host] = false);
        pool.map_among(&allowed, &self.requests())
    }

    /// Of a job that has ended. The client does not send its staged files or its stdin twice.
    pub fn may_start_elsewhere(&self) -> bool {
        let is_of_its_host = match self.stop().map(|stop| &stop.cause) {
            Some(Cause::Ranks(all)) => all
                .iter()
                .all(|it| matches!(it.fault, Fault::NotStarted(_))),
            cause => matches!(cause, Some(Cause::Unprepared { .. })),
        };
        let has_not_run = || {
            let mut procs = self.ranks.iter();
            procs.all(|(_, it)| it.pid == 0 && it.ended.is_some_and(|it| !it.initialized))
        };
        is_of_its_host
            && matches!(self.origin, Origin::Submitted)
            && self.launched.is_some()
            && self.usage.is_none()
            && self.killers.is_empty()
            && self.attachment().is_none()
            && !self.spec.options.staging
            && self.spec.options.restarts.count == 0
            && self.false_starts.count + 1 < MOST_PLACES
            && has_not_run()
    }
}

impl Jobs {
    pub fn requeue(&mut self, ended: Job, hosts: Vec<usize>, cx: &mut Context) {
        let (id, client) = (ended.id, ended.client);
        let cause = ended.stop().map(|stop| stop.cause.clone());
        cx.order(ended.ranks.nodes_with_layout(), NodeOrder::Forget(id));
        if let Some(cause) = cause.clone() {
            cx.notify(client, Notice::Requeued(cause));
        }
        let spec = Arc::unwrap_or_clone(ended.spec);
        let mut job = Job::new(id, client, spec, ended.origin, ended.submitted);
        job.false_starts = FalseStarts {
            count: ended.false_starts.count + 1,
            hosts: [ended.false_starts.hosts, hosts].concat(),
            cause,
        };
        job.start_time_limit(cx);
        self.jobs.insert(id, job);
        cx.raise(Event::Queued(id));
    }
}
