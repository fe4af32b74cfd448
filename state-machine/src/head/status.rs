//! Status queries: asking the nodes about their ranks, and not waiting long for any.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::context::{Context, Event, Owner, Timer};
use super::daemons::Daemons;
use super::jobs::{Job, Jobs};
use super::pool::Pool;
use crate::tree::NodeOrder;
use crate::{
    JobId, JobStatus, NodeId, NodeState, NodeStatus, OnHang, RankStatus, Status, StatusReason,
    TaskId,
};

const AWAIT_NODES: Duration = Duration::from_secs(2);
const AWAIT_STACKS: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct StatusQueries {
    open: BTreeMap<TaskId, Query>,
    last_id: u64,
}

struct Query {
    client: Owner,
    reason: StatusReason,
    /// The jobs to describe; `None` for all.
    only: Option<Vec<JobId>>,
    awaited: BTreeSet<NodeId>,
    ranks: BTreeMap<JobId, Vec<RankStatus>>,
}

pub struct StatusReply {
    pub client: Owner,
    pub reason: StatusReason,
    /// The client has no jobs, and came only for this.
    pub covers_run: bool,
    pub status: Status,
}

impl StatusQueries {
    /// Unasked, for the client of these jobs.
    pub fn open_for(
        &mut self,
        ids: Vec<JobId>,
        reason: StatusReason,
        jobs: &Jobs,
        cx: &mut Context,
    ) {
        if let Some(first) = ids.first().and_then(|&id| jobs.get(id)) {
            let stacks = first.spec.options.stack_traces;
            self.open(first.client, reason, Some(ids), stacks, jobs, cx);
        }
    }

    pub fn open_for_hang(
        &mut self,
        ids: Vec<JobId>,
        quiet: Duration,
        jobs: &Jobs,
        cx: &mut Context,
    ) {
        if let Some(first) = ids.first().and_then(|&id| jobs.get(id)) {
            let what_follows = first.spec.options.on_hang.unwrap_or(OnHang::Report);
            let reason = StatusReason::Hung(quiet, what_follows);
            self.open(first.client, reason, Some(ids), true, jobs, cx);
        }
    }

    pub fn open(
        &mut self,
        client: Owner,
        reason: StatusReason,
        only: Option<Vec<JobId>>,
        stacks: bool,
        jobs: &Jobs,
        cx: &mut Context,
    ) {
        self.last_id += 1;
        let task = TaskId(self.last_id);
        let nodes = chosen(jobs, &only).flat_map(|job| job.ranks.open_nodes());
        let awaited: BTreeSet<_> = nodes.collect();
        if awaited.is_empty() {
            cx.raise(Event::StatusComplete(task));
        }
        let (jobs, ranks) = (only.clone(), BTreeMap::new());
        cx.order(awaited.clone(), NodeOrder::Status { task, jobs, stacks });
        let wait = if stacks { AWAIT_STACKS } else { AWAIT_NODES };
        cx.timers.set(Timer::Status(task), cx.now + wait);
        self.open.insert(
            task,
            Query {
                client,
                reason,
                only,
                awaited,
                ranks,
            },
        );
    }

    pub fn answered(
        &mut self,
        task: TaskId,
        node: NodeId,
        ranks: Vec<(JobId, RankStatus)>,
        cx: &mut Context,
    ) {
        if let Some(query) = self.open.get_mut(&task) {
            for (job, rank) in ranks {
                query.ranks.entry(job).or_default().push(rank);
            }
            if query.awaited.remove(&node) && query.awaited.is_empty() {
                cx.raise(Event::StatusComplete(task));
            }
        }
    }

    pub fn node_lost(&mut self, node: NodeId, cx: &mut Context) {
        for task in Vec::from_iter(self.open.keys().copied()) {
            self.answered(task, node, Vec::new(), cx);
        }
    }

    pub fn close(
        &mut self,
        task: TaskId,
        jobs: &Jobs,
        pool: &Pool,
        daemons: &Daemons,
        cx: &mut Context,
    ) -> Option<StatusReply> {
        let mut query = self.open.remove(&task)?;
        cx.timers.cancel(Timer::Status(task));
        let jobs = chosen(jobs, &query.only)
            .map(|job| job_status(job, query.ranks.remove(&job.id).unwrap_or_default()));
        let nodes = pool
            .nodes()
            .iter()
            .enumerate()
            .map(|(host, node)| NodeStatus {
                host: node.host.name.clone(),
                state: match pool.daemon(host).map(|id| (id, daemons.state(id))) {
                    None if pool.is_lost(host) => NodeState::Lost,
                    None => NodeState::Unused,
                    Some((id, NodeState::Up)) if query.awaited.contains(&id) => {
                        NodeState::Unresponsive
                    }
                    Some((_, state)) => state,
                },
                slots: node.slots(),
                used: node.used.slots(),
                pid: pool.daemon(host).and_then(|id| daemons.pid(id)),
            });
        let status = Status {
            run: cx.config.run.name.clone(),
            at: cx.now,
            jobs: jobs.collect(),
            nodes: nodes.collect(),
        };
        Some(StatusReply {
            client: query.client,
            reason: query.reason,
            covers_run: query.only.is_none(),
            status,
        })
    }
}

fn chosen<'a>(jobs: &'a Jobs, only: &Option<Vec<JobId>>) -> impl Iterator<Item = &'a Job> {
    let is_chosen = |id| id != JobId::DAEMONS && only.as_ref().is_none_or(|it| it.contains(&id));
    jobs.iter().filter(move |job| is_chosen(job.id))
}

fn job_status(job: &Job, mut ranks: Vec<RankStatus>) -> JobStatus {
    ranks.sort_by_key(|status| status.rank);

    JobStatus {
        job: job.id,
        parent: job.parent(),
        command: job.command(),
        state: job.state().summary(),
        submitted: job.submitted,
        launched: job.launched,
        size: job.ranks.size() as u32,
        ranks,
    }
}
