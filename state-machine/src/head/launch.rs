//! A job's way from submission to running: daemons, placement, the launch order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use placement::{Map, Request};
use pmix_server::{AppLayout, Layout, NodeLayout};

use super::job::{Job, Launched, Origin, Part, Proc, State};
use super::streams::Inflow;
use super::{Head, JobTimer, Timer};
use crate::tree::{Launch, NodeOrder};
use crate::{
    Cause, ClientId, DaemonStep, InputKind, JobId, JobSpec, JobStep, NodeId, Notice, Rank,
    StartedRank, Stdin, Warning,
};

const FIRST_PROGRESS: Duration = Duration::from_secs(1);
const NEXT_PROGRESS: Duration = Duration::from_millis(200);
const SLOW_DAEMON: Duration = Duration::from_secs(5);

pub fn requests(spec: &JobSpec) -> Vec<Request> {
    spec.apps.iter().map(|app| app.placement.clone()).collect()
}

impl Head {
    /// Makes the job, and tells its client of it.
    pub(super) fn accept(
        &mut self,
        id: JobId,
        client: ClientId,
        spec: Arc<JobSpec>,
        origin: Option<Origin>,
    ) -> Job {
        let parent = origin.as_ref().map(|origin| origin.parent);
        let namespace = self.config.run.namespace(id);
        self.out.notify(
            client,
            Notice::Accepted {
                job: id,
                namespace,
                parent,
            },
        );
        if let Some(client) = self.clients.get_mut(&client) {
            client.jobs.insert(id);
        }
        Job {
            id,
            spec,
            client,
            origin,
            hardware: parent.and_then(|parent| self.jobs.get(&parent.job)?.hardware),
            submitted: self.out.now,
            state: State::Queued,
            stop: None,
            echoes: Vec::new(),
            killers: Vec::new(),
            shown: BTreeSet::new(),
            signals: Default::default(),
        }
    }

    pub(super) fn submit(
        &mut self,
        id: JobId,
        client: ClientId,
        spec: Arc<JobSpec>,
        origin: Option<Origin>,
    ) {
        let job = self.accept(id, client, spec.clone(), origin);
        self.begin_trace(&job);
        job.log(JobStep::Submitted, &mut self.out);
        self.jobs.insert(id, job);
        self.start_time_limit(id);
        spec.add_hosts
            .iter()
            .for_each(|host| self.pool.add(host.clone()));
        self.await_daemons(id);
    }

    pub(super) fn start_time_limit(&mut self, id: JobId) {
        if let Some((client, limit)) = self
            .jobs
            .get(&id)
            .and_then(|job| Some((job.client, job.spec.options.timeout?)))
        {
            self.out
                .timers
                .set(Timer::TimeLimit(client), self.out.now + limit);
        }
    }

    fn await_daemons(&mut self, id: JobId) {
        let Some(job) = self.jobs.get(&id) else {
            return;
        };
        match self.pool.wanted(&requests(&job.spec)) {
            // The mapping will tell which daemons it needs, and whether that is an srun at all.
            Ok(hosts)
                if self.config.own_daemon.is_some()
                    && self.pool.may_fit_here(&requests(&job.spec), &hosts) =>
            {
                self.await_daemons_on(id, &[])
            }
            Ok(hosts) => self.await_daemons_on(id, &hosts),
            Err(error) => self.fail(id, Cause::Refused(error.to_string())),
        }
    }

    fn await_daemons_on(&mut self, id: JobId, hosts: &[usize]) {
        let known = self.daemons.len() as u32;
        let nodes: Vec<_> = hosts
            .iter()
            .map(|&host| self.daemon_for(host, hosts.len() == 1))
            .collect();
        let awaited = nodes.iter().copied().chain([NodeId::HEAD]);
        let missing: BTreeSet<_> = awaited
            .filter(|&node| self.daemon(node).pid.is_none())
            .collect();
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        if missing.is_empty() {
            return self.daemons_reported(id);
        }
        if missing.last() != Some(&NodeId::HEAD) {
            self.out.timers.set(
                Timer::Job(id, JobTimer::Progress),
                self.out.now + FIRST_PROGRESS,
            );
            self.out.timers.set(
                Timer::Job(id, JobTimer::NameSlowDaemons),
                self.out.now + SLOW_DAEMON,
            );
        }
        let total = missing.iter().filter(|&&node| node != NodeId::HEAD).count();
        job.state = State::AwaitingDaemons {
            needed: nodes.into_iter().collect(),
            missing,
            total,
        };
        self.awaiting_daemons.insert(id);
        let new = (known..self.daemons.len() as u32).map(NodeId);
        new.clone()
            .for_each(|node| self.log_daemon(node, DaemonStep::Wanted));
        self.advance_daemons(new);
    }

    pub(super) fn daemon_reported(&mut self, node: NodeId) {
        for id in self.awaiting_daemons.clone() {
            let state = self.jobs.get_mut(&id).map(|job| &mut job.state);
            if let Some(State::AwaitingDaemons { missing, .. }) = state
                && missing.remove(&node)
                && missing.is_empty()
            {
                self.daemons_reported(id);
            }
        }
    }

    fn daemons_reported(&mut self, id: JobId) {
        self.awaiting_daemons.remove(&id);
        self.out.timers.cancel(Timer::Job(id, JobTimer::Progress));
        self.out
            .timers
            .cancel(Timer::Job(id, JobTimer::NameSlowDaemons));
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        job.state = State::Queued;
        job.log(JobStep::DaemonsReported, &mut self.out);
        if id == JobId::DAEMONS {
            self.finish(id)
        } else {
            self.admit(id)
        }
    }

    pub(super) fn show_progress(&mut self, id: JobId) {
        if let Some(Job {
            state: State::AwaitingDaemons { missing, total, .. },
            client,
            ..
        }) = self.jobs.get(&id)
        {
            let reported = total.saturating_sub(missing.len());
            self.out.notify(
                *client,
                Notice::Launching {
                    reported,
                    total: *total,
                },
            );
            self.out.timers.set(
                Timer::Job(id, JobTimer::Progress),
                self.out.now + NEXT_PROGRESS,
            );
        }
    }

    pub(super) fn name_slow_daemons(&mut self, id: JobId) {
        if let Some(Job {
            state: State::AwaitingDaemons { missing, .. },
            client,
            ..
        }) = self.jobs.get(&id)
        {
            // Those that only wait for a slow ancestor are not to blame.
            let slow = missing
                .iter()
                .map(|&node| self.daemon(node))
                .filter(|daemon| daemon.is_due());
            let hosts = slow.map(|daemon| daemon.host.name.clone()).collect();
            self.out.warn(
                *client,
                Warning::SlowDaemons {
                    hosts,
                    waited: SLOW_DAEMON,
                },
            );
        }
    }

    /// Books the map's slots, and launches the job.
    pub(super) fn place(&mut self, id: JobId, map: Map) {
        let hosts: Vec<_> = map.shares.iter().map(|&(host, _)| host).collect();
        if !hosts.iter().all(|&host| {
            self.pool
                .daemon(host)
                .is_some_and(|node| self.daemon(node).pid.is_some())
        }) {
            // Other jobs took the hosts that would have done, or hosts were added meanwhile.
            return self.await_daemons_on(id, &hosts);
        }
        let size = map.sizes.iter().sum::<u32>();
        let mut procs = vec![
            Proc {
                node: NodeId::HEAD,
                pid: 0,
                status: None,
                initialized: false
            };
            size as usize
        ];
        let (mut parts, mut nodes) = (BTreeMap::new(), Vec::new());
        for (host, share) in map.shares {
            let node = self.daemon_for(host, false);
            share
                .ranks
                .iter()
                .for_each(|placed| procs[placed.rank as usize].node = node);
            parts.insert(
                node,
                Part {
                    live: share.ranks.len(),
                    ..Part::default()
                },
            );
            nodes.push(NodeLayout {
                id: node.0,
                name: self.daemon(node).host.name.clone(),
                ranks: share.ranks.iter().map(|placed| Rank(placed.rank)).collect(),
                first_node_rank: self.pool.take(host, id, Arc::new(share)),
            });
        }
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        let readers = match job.spec.options.stdin {
            Stdin::None => Vec::new(),
            Stdin::Rank(Rank(rank)) => procs
                .get(rank as usize)
                .map(|proc| proc.node)
                .into_iter()
                .collect(),
            Stdin::All => parts.keys().copied().collect(),
        };
        let staged = parts.keys().copied().filter(|_| job.spec.options.staging);
        let namespace = self.config.run.namespace(id);
        let layout = Arc::new(layout(job, namespace, &map.sizes, map.universe, nodes));
        job.state = State::Launched(Box::new(Launched {
            stdin: Inflow::to(readers),
            staging: Inflow::to(staged),
            ..Launched::new(self.out.now, layout, procs, parts)
        }));
        job.log(JobStep::Mapping, &mut self.out);
        let described = |&host: &usize| {
            let node = &self.pool.nodes()[host];
            placement::Host {
                slots: Some(node.slots()),
                ..node.host.clone()
            }
        };
        self.out.notify(
            job.client,
            Notice::Mapped {
                job: id,
                size,
                hosts: hosts.iter().map(described).collect(),
            },
        );
        if job.spec.options.trace {
            // The clock is read anew, so that the log shows how long the mapping took.
            self.out
                .timers
                .set(Timer::Job(id, JobTimer::SendLaunch), self.out.now);
        } else {
            self.send_launch(id);
        }
    }

    pub(super) fn send_launch(&mut self, id: JobId) {
        self.introduce_nodes(id);
        self.introduce_parent(id);
        let muted = self.mute_if_backlogged(id);
        let hardware = self.hardware_of_family(id);
        let Some((job, launched)) = self
            .jobs
            .get(&id)
            .and_then(|job| Some((job, job.launched()?)))
        else {
            return;
        };
        job.log(JobStep::Mapped, &mut self.out);
        for node in job.open_nodes() {
            if let Some(share) = self
                .daemon(node)
                .in_pool
                .and_then(|host| self.pool.share(host, id))
            {
                self.out.order([node], NodeOrder::Assign(id, share));
            }
        }
        let launch = Launch {
            spec: job.spec.clone(),
            layout: launched.layout.clone(),
            window: launched.window,
            muted,
            hardware,
            changed: match self.config.in_allocation
                && job.open_nodes().any(|node| node != NodeId::HEAD)
            {
                true => job.spec.environment.changed_from(&self.config.environment),
                false => Vec::new(),
            },
        };
        self.out
            .order(job.open_nodes(), NodeOrder::Launch(Arc::new(launch)));
        job.log(JobStep::LaunchSent, &mut self.out);
        self.open_feed(id, InputKind::Staging);
    }

    pub(super) fn started(&mut self, node: NodeId, id: JobId, ranks: Vec<StartedRank>) {
        let host = self.daemon(node).host.name.clone();
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        if let Some(launched) = job.launched_mut() {
            for started in &ranks {
                launched
                    .procs
                    .get_mut(started.rank.0 as usize)
                    .into_iter()
                    .for_each(|proc| proc.pid = started.pid);
            }
        }
        if job.spec.options.report_ranks {
            self.out.notify(
                job.client,
                Notice::Started {
                    job: id,
                    host,
                    ranks,
                },
            );
        }
        let Some(launched) = job.launched_mut() else {
            return;
        };
        launched.starting_parts = launched.starting_parts.saturating_sub(1);
        if launched.starting_parts == 0 && job.stop.is_none() {
            job.log(JobStep::Running, &mut self.out);
            self.ask_the_time(id);
            self.open_feed(id, InputKind::Stdin);
            self.answer_spawn(id);
            self.announce_launch(id);
        }
    }
}

pub fn layout(
    job: &Job,
    namespace: String,
    sizes: &[u32],
    universe: u32,
    nodes: Vec<NodeLayout>,
) -> Layout {
    let apps = job
        .spec
        .apps
        .iter()
        .zip(sizes)
        .map(|(app, &size)| AppLayout {
            size,
            argv: app
                .argv
                .iter()
                .map(|word| word.to_string_lossy().into())
                .collect(),
            directory: app
                .directory
                .path()
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
            process_sets: app.process_set.iter().cloned().collect(),
        });
    Layout {
        job: job.id,
        namespace,
        universe: job.spec.options.universe.unwrap_or(universe),
        parent: job.origin.as_ref().map(|origin| origin.parent),
        apps: apps.collect(),
        nodes,
        preput: job
            .origin
            .as_ref()
            .map(|origin| origin.preput.clone())
            .unwrap_or_default(),
        stop_at: job.spec.options.stop_at,
    }
}
