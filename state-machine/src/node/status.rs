//! This node's part of a status: what each rank is doing and waiting for.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Node;
use super::calls::On;
use crate::tree::Report;
use crate::{Awaited, Inspection, JobId, LocalEffect, ProcId, RankState, RankStatus, TaskId};

impl Node {
    pub(super) fn query_status(&mut self, task: TaskId, only: Option<&[JobId]>, stacks: bool) {
        let mut waits = BTreeMap::new();
        for waiting in self.calls.waiting.values() {
            let awaited = match &waiting.on {
                On::Head(awaited) => awaited.clone(),
                On::LocalData(target) => Awaited::Data(*target),
                On::Collective(_) => Awaited::Fence,
                On::Node => continue,
                On::Files { .. } => Awaited::Spawn,
            };
            waits
                .entry(waiting.from)
                .or_insert((awaited, self.out.now.since(waiting.since)));
        }
        let mut ranks = Vec::new();
        for job in self
            .jobs
            .values()
            .filter(|job| only.is_none_or(|only| only.contains(&job.id)))
        {
            let host = job
                .launch
                .layout
                .node(self.out.node.0)
                .map(|node| node.name.clone());
            ranks.extend(job.procs.iter().map(|proc| {
                let status = RankStatus {
                    rank: proc.rank,
                    host: host.clone().unwrap_or_default(),
                    pid: proc.pid,
                    state: proc.state(),
                    waiting: waits.remove(&ProcId {
                        job: job.id,
                        rank: proc.rank,
                    }),
                    inspection: None,
                };
                (job.id, status)
            }));
        }
        let pids = ranks
            .iter()
            .filter_map(|(_, status)| live_pid(status))
            .collect();
        self.out.effect(LocalEffect::Inspect { task, pids, stacks });
        self.status_queries.insert(task, ranks);
    }

    pub(super) fn look(&mut self, jobs: &[JobId], window: Duration) {
        let here = jobs.iter().filter_map(|id| self.jobs.get(id));
        let here = Vec::from_iter(here.filter(|job| !job.is_released()));
        let procs = here.iter().flat_map(|job| &job.procs);
        let pids = Vec::from_iter(procs.filter(|it| !it.has_ended()).filter_map(|it| it.pid));
        if let Some(job) = here.first().map(|job| job.id) {
            self.out.effect(LocalEffect::Look { job, pids, window });
        }
    }

    pub(super) fn inspected(&mut self, task: TaskId, inspections: Vec<Option<Inspection>>) {
        let Some(mut ranks) = self.status_queries.remove(&task) else {
            return;
        };
        let live = ranks
            .iter_mut()
            .filter(|(_, status)| live_pid(status).is_some());
        live.zip(inspections)
            .for_each(|((_, status), inspection)| status.inspection = inspection);
        self.out.report(Report::Status(task, ranks));
    }
}

fn live_pid(status: &RankStatus) -> Option<u32> {
    status
        .pid
        .filter(|_| !matches!(status.state, RankState::Ended(_)))
}
