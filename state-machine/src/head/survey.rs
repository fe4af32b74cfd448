//! Taking a status: asking the nodes about their ranks, and not waiting long for any.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::daemons::Link;
use super::ending::Haste;
use super::job::Job;
use super::{Head, Timer};
use crate::tree::NodeOrder;
use crate::{
    Cause, ClientId, JobId, JobStatus, NodeId, NodeState, NodeStatus, Notice, RankStatus, Status,
    StatusReason, TaskId,
};

const AWAIT_NODES: Duration = Duration::from_secs(2);
const AWAIT_STACKS: Duration = Duration::from_secs(30);

pub struct Survey {
    client: ClientId,
    reason: StatusReason,
    /// The jobs to describe; `None` for all.
    jobs: Option<Vec<JobId>>,
    awaited: BTreeSet<NodeId>,
    ranks: BTreeMap<JobId, Vec<RankStatus>>,
}

impl Head {
    pub(super) fn survey_run(&mut self, client: ClientId, stacks: bool) {
        let own = self
            .clients
            .contains_key(&client)
            .then(|| self.jobs_of(client));
        self.open_survey(client, StatusReason::Asked, own, stacks);
    }

    pub(super) fn survey_job(&mut self, id: JobId, reason: StatusReason) {
        let Some(job) = self.jobs.get(&id) else {
            return;
        };
        self.open_survey(
            job.client,
            reason,
            Some(vec![id]),
            job.spec.options.stack_traces,
        );
    }

    /// The time limit is the whole family's, even if the job that was submitted has ended.
    pub(super) fn time_is_up(&mut self, id: ClientId) {
        let jobs = self.jobs_of(id);
        let Some(job) = jobs.first().and_then(|job| self.jobs.get(job)) else {
            return;
        };
        self.open_survey(
            id,
            StatusReason::Timeout(job.id),
            Some(jobs),
            job.spec.options.stack_traces,
        );
    }

    fn open_survey(
        &mut self,
        client: ClientId,
        reason: StatusReason,
        jobs: Option<Vec<JobId>>,
        stacks: bool,
    ) {
        self.last_survey.0 += 1;
        let task = self.last_survey;
        let awaited: BTreeSet<_> = self
            .chosen(jobs.as_deref())
            .flat_map(Job::open_nodes)
            .collect();
        self.out.order(
            awaited.iter().copied(),
            NodeOrder::Survey {
                task,
                jobs: jobs.clone(),
                stacks,
            },
        );
        self.out.timers.set(
            Timer::Survey(task),
            self.out.now + if stacks { AWAIT_STACKS } else { AWAIT_NODES },
        );
        self.surveys.insert(
            task,
            Survey {
                client,
                reason,
                jobs,
                awaited,
                ranks: BTreeMap::new(),
            },
        );
        self.close_survey_if_complete(task);
    }

    fn chosen(&self, jobs: Option<&[JobId]>) -> impl Iterator<Item = &Job> {
        let is_chosen = move |job: &&Job| {
            job.id != JobId::DAEMONS && jobs.is_none_or(|jobs| jobs.contains(&job.id))
        };
        self.jobs.values().filter(is_chosen)
    }

    pub(super) fn surveyed(&mut self, node: NodeId, task: TaskId, ranks: Vec<(JobId, RankStatus)>) {
        let Some(survey) = self.surveys.get_mut(&task) else {
            return;
        };
        survey.awaited.remove(&node);
        ranks
            .into_iter()
            .for_each(|(job, rank)| survey.ranks.entry(job).or_default().push(rank));
        self.close_survey_if_complete(task);
    }

    fn close_survey_if_complete(&mut self, task: TaskId) {
        if self
            .surveys
            .get(&task)
            .is_some_and(|survey| survey.awaited.is_empty())
        {
            self.close_survey(task);
        }
    }

    pub(super) fn stop_awaiting_survey(&mut self, lost: NodeId) {
        for task in self.surveys.keys().copied().collect::<Vec<_>>() {
            self.surveyed(lost, task, Vec::new());
        }
    }

    pub(super) fn close_survey(&mut self, task: TaskId) {
        let Some(mut survey) = self.surveys.remove(&task) else {
            return;
        };
        self.out.timers.cancel(Timer::Survey(task));
        let jobs = self
            .chosen(survey.jobs.as_deref())
            .map(|job| job_status(job, survey.ranks.remove(&job.id).unwrap_or_default()));
        let status = Status {
            run: self.config.run.name.clone(),
            at: self.out.now,
            jobs: jobs.collect(),
            nodes: (0..self.pool.nodes().len())
                .map(|host| self.node_status(host, &survey.awaited))
                .collect(),
        };
        let (client, limit) = (
            survey.client,
            self.clients
                .get(&survey.client)
                .and_then(|client| client.time_limit),
        );
        if survey.reason == StatusReason::Asked || self.clients.contains_key(&client) {
            self.out
                .notify(client, Notice::Status(survey.reason, Box::new(status)));
        }
        match (survey.reason, limit) {
            (StatusReason::Asked, _) if survey.jobs.is_none() => {
                self.out.notify(client, Notice::Finished(0))
            }
            (StatusReason::Timeout(_), Some(limit)) => {
                self.stop_client(client, &Cause::Timeout(limit), Haste::Gently)
            }
            _ => {}
        }
    }

    fn node_status(&self, host: usize, unanswered: &BTreeSet<NodeId>) -> NodeStatus {
        let (node, daemon) = (&self.pool.nodes()[host], self.pool.daemon(host));
        let state = match daemon.map(|id| (id, self.daemon(id))) {
            None if self.pool.is_lost(host) => NodeState::Lost,
            None => NodeState::Unused,
            Some((_, daemon)) if daemon.pid.is_none() => NodeState::Starting,
            Some((id, daemon))
                if daemon.silent
                    || unanswered.contains(&id)
                    || !matches!(daemon.link, Link::Linked(_)) =>
            {
                NodeState::Unresponsive
            }
            Some(_) => NodeState::Up,
        };
        let pid = daemon.and_then(|id| self.daemon(id).pid);
        NodeStatus {
            host: node.host.name.clone(),
            state,
            slots: node.slots(),
            used: node.used.slots(),
            pid,
        }
    }
}

fn job_status(job: &Job, mut ranks: Vec<RankStatus>) -> JobStatus {
    ranks.sort_by_key(|status| status.rank);
    let words = job
        .spec
        .apps
        .iter()
        .take(1)
        .flat_map(|app| &app.argv)
        .map(|word| word.to_string_lossy());
    JobStatus {
        job: job.id,
        parent: job.origin.as_ref().map(|origin| origin.parent),
        command: words.collect::<Vec<_>>().join(" "),
        state: job.summary(),
        submitted: job.submitted,
        launched: job.launched().map(|launched| launched.at),
        size: job.launched().map_or(0, |launched| launched.layout.size()),
        ranks,
    }
}
