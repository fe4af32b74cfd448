//! The jobs of a DVM that have finished, and the clients that wait for one to.
//!
//! A job has finished when those that it spawned have too, and it has its client's exit status.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use client::report::{cause, words};

use crate::head::clients::ClientResult;
use crate::head::context::{Context, Owner};
use crate::head::jobs::{Job, Jobs, Origin};
use crate::{Cause, FinishedJob, JobId, Notice};

/// Of detached jobs, and again of the others, so that a batch does not displace the former.
const JOBS_KEPT: usize = 10_000;
const CHARACTERS_KEPT: usize = 256;

#[derive(Default)]
pub struct History {
    detached: Kept,
    others: Kept,
    /// They have ended, and jobs that they spawned have not.
    unfinished: BTreeMap<Owner, FinishedJob>,
    waiting: BTreeSet<(JobId, Owner)>,
}

#[derive(Default)]
struct Kept {
    jobs: BTreeMap<JobId, FinishedJob>,
    /// In the order in which they finished.
    order: VecDeque<JobId>,
}

pub enum Progress<'a> {
    Unfinished,
    Finished(&'a FinishedJob),
}

fn cut(text: &str) -> String {
    text.chars().take(CHARACTERS_KEPT).collect()
}

impl History {
    pub fn progress(&self, id: JobId, jobs: &Jobs) -> Result<Progress<'_>, Cause> {
        if let Some(finished) = self.detached.jobs.get(&id).or(self.others.jobs.get(&id)) {
            return Ok(Progress::Finished(finished));
        }
        let first = jobs.get(id).and_then(|job| job.spec.options.restarts.first);
        if let Some(first) = first {
            let why = format!("job {id} belongs to a restart of job {first}; use that number");
            return Err(Cause::Refused(why));
        }
        let why = match jobs.get(id).map(|job| &job.origin) {
            Some(Origin::Submitted) if id != JobId::DAEMONS => return Ok(Progress::Unfinished),
            None if self.unfinished.values().any(|it| it.job == id) => {
                return Ok(Progress::Unfinished);
            }
            Some(_) => format!("job {id} was not submitted by a client of this DVM"),
            None => format!("this DVM has no job {id}, or no longer remembers it"),
        };
        Err(Cause::Refused(why))
    }

    pub fn all(&self) -> Vec<FinishedJob> {
        let both = self.detached.jobs.values().chain(self.others.jobs.values());
        let mut all = Vec::from_iter(both.cloned());
        all.sort_by_key(|it| it.job);
        all
    }

    pub fn wait(
        &mut self,
        client: Owner,
        id: JobId,
        jobs: &Jobs,
        cx: &mut Context,
    ) -> Result<(), Cause> {
        if let Progress::Finished(finished) = self.progress(id, jobs)? {
            tell(client, finished, cx);
            return Ok(());
        }
        let stem = match jobs.get(id) {
            Some(job) => job.spec.options.queueing.output_stem.clone(),
            None => (self.unfinished.values())
                .find_map(|it| it.output_stem.clone().filter(|_| it.job == id)),
        };
        cx.notify(client, Notice::Unfinished { output_stem: stem });
        self.waiting.insert((id, client));
        Ok(())
    }

    pub fn client_gone(&mut self, client: Owner) {
        self.waiting.retain(|&(_, other)| other != client);
    }

    /// `result` is its client's, if that has no other job.
    pub fn job_ended(&mut self, job: &Job, result: Option<ClientResult>, cx: &mut Context) {
        let why = (job.stop())
            .map(|it| cut(&cause::report(&it.cause, Some(job.id), Some(job.id)).headline()));
        if matches!(job.origin, Origin::Submitted) && job.id != JobId::DAEMONS {
            let mut finished = describe(job, why.clone());
            // A job that was restarted is known by its first attempt.
            if let Some(first) = self.unfinished.get(&job.client) {
                (finished.job, finished.submitted) = (first.job, first.submitted);
                finished.launched = first.launched;
            }
            self.unfinished.insert(job.client, finished);
        }
        if let Some(ClientResult { status, usage }) = result
            && let Some(mut finished) = self.unfinished.remove(&job.client)
        {
            (finished.status, finished.usage, finished.ended) = (status, usage, cx.now);
            finished.cause = finished.cause.or(why).filter(|_| status != 0);
            self.keep(finished, cx);
        }
    }

    fn keep(&mut self, finished: FinishedJob, cx: &mut Context) {
        for (_, client) in self.waiting.extract_if(.., |it| it.0 == finished.job) {
            tell(client, &finished, cx);
        }
        let kept = match finished.output_stem {
            Some(_) => &mut self.detached,
            None => &mut self.others,
        };
        kept.order.push_back(finished.job);
        kept.jobs.insert(finished.job, finished);
        if kept.order.len() > JOBS_KEPT
            && let Some(oldest) = kept.order.pop_front()
        {
            kept.jobs.remove(&oldest);
        }
    }
}

fn describe(job: &Job, cause: Option<String>) -> FinishedJob {
    let nodes = job.ranks.layout().into_iter().flat_map(|it| &it.nodes);
    FinishedJob {
        job: job.id,
        command: cut(&job.command()),
        status: 0,
        cause,
        size: job.ranks.size() as u32,
        hosts: cut(&words::list(nodes.map(|node| &node.name))),
        submitted: job.submitted,
        launched: job.launched,
        ended: job.submitted,
        usage: None,
        output_stem: job.spec.options.queueing.output_stem.clone(),
    }
}

fn tell(client: Owner, finished: &FinishedJob, cx: &mut Context) {
    cx.notify(client, Notice::History(vec![finished.clone()]));
    cx.notify(client, Notice::Finished(0));
}
