//! What the head decides for the whole run: which daemons exist, where jobs go, and how they end.
//!
//! Each part owns its state, and is lent the others that it needs. What concerns further parts it
//! returns, or raises as an [`Event`]. [`Head`] routes inputs and events, and decides nothing.

mod calls;
mod clients;
mod collectives;
mod context;
mod contributions;
mod daemons;
mod dvm;
mod hangs;
mod jobs;
mod launch;
mod name_server;
mod pool;
mod queue;
mod samples;
mod spawn;
mod status;
mod trace;
mod transfers;

use self::clients::Clients;
use self::collectives::Collectives;
pub use self::context::Command;
use self::context::{Context, Event, JobTimer, Owner, Timer};
use self::daemons::Daemons;
use self::dvm::Dvm;
use self::hangs::Hangs;
use self::jobs::{Grace, Job, Jobs};
use self::name_server::NameServer;
use self::pool::Pool;
use self::queue::{Decision, Queue, View};
use self::samples::Samplings;
use self::status::StatusQueries;
use self::trace::Trace;
use crate::tree::{EndedRank, JobReport, Report, Requester};
use crate::{
    ClientId, DaemonLog, HeadConfig, JobId, NodeId, Request, ResourceUsage, StatusReason, Time,
};

pub struct Head {
    pool: Pool,
    daemons: Daemons,
    jobs: Jobs,
    queue: Queue,
    dvm: Dvm,
    clients: Clients,
    collectives: Collectives,
    names: NameServer,
    queries: StatusQueries,
    hangs: Hangs,
    samplings: Samplings,
    trace: Trace,
    cx: Context,
}

impl Head {
    pub fn new(mut config: HeadConfig) -> Self {
        Self {
            pool: Pool::new(std::mem::take(&mut config.hosts), &config.local),
            daemons: Daemons::new(&config),
            jobs: Jobs::default(),
            queue: Queue::default(),
            dvm: Dvm::default(),
            clients: Clients::default(),
            collectives: Collectives::default(),
            names: NameServer::default(),
            queries: StatusQueries::default(),
            hangs: Hangs::default(),
            samplings: Samplings::default(),
            trace: Trace::default(),
            cx: Context::new(config),
        }
    }

    pub fn set_time(&mut self, now: Time) {
        self.cx.set_time(now);
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.cx.next_deadline()
    }

    /// Call it after each input, until it has nothing.
    pub fn next_command(&mut self) -> Option<Command> {
        self.handle_events();
        self.update_hosts();
        while let Some(decision) = self.decide(Queue::next) {
            self.launch(decision);
            self.handle_events();
        }
        if let Some(cause) = self.clients.closing().filter(|_| self.jobs.is_empty()) {
            self.daemons
                .exit(cause, self.clients.stoppers(), &mut self.cx);
        }
        loop {
            let mut command = self.cx.next_command()?;
            if let Command::Order(nodes, _) = &mut command {
                nodes.retain(|&node| self.daemons.is_alive(node));
                if nodes.is_empty() {
                    continue;
                }
            }
            return Some(command);
        }
    }

    fn update_hosts(&mut self) {
        let (pool, daemons) = (&mut self.pool, &mut self.daemons);
        self.dvm.removals.advance(pool, daemons, &mut self.cx);
        self.note_unresponsive_hosts();
        self.handle_events();
        if self.pool.take_change() {
            self.queue.reconsider();
        }
    }

    fn note_unresponsive_hosts(&mut self) {
        if let Some(hosts) = self.daemons.unresponsive_hosts_if_changed() {
            self.pool.set_unresponsive(hosts);
        }
    }

    fn decide(
        &mut self,
        ask: impl FnOnce(&mut Queue, View, &mut Context) -> Option<Decision>,
    ) -> Option<Decision> {
        let (jobs, pool, dvm) = (&self.jobs, &self.pool, &self.dvm);
        ask(&mut self.queue, View { jobs, pool, dvm }, &mut self.cx)
    }

    /// The daemons' lines that no client has seen, given those that came after the exit.
    pub fn unheard_logs(mut self, late: impl Iterator<Item = (NodeId, String)>) -> Vec<DaemonLog> {
        late.for_each(|(node, line)| self.handle(Event::DaemonStderr(node, line)));
        self.clients.into_unheard_logs()
    }

    pub fn tick(&mut self) {
        while let Some(timer) = self.cx.timers.pop_due(self.cx.now) {
            let (jobs, cx) = (&mut self.jobs, &mut self.cx);
            match timer {
                Timer::Daemon(node) => self.daemons.overdue(node, cx),
                Timer::Status(query) => cx.raise(Event::StatusComplete(query)),
                Timer::Lookup(requester) => {
                    if let Some((proc, keys)) = self.names.awaited_by(requester) {
                        jobs.warn_of_lookup(proc, keys, cx);
                    }
                }
                Timer::TimeLimit(client) => {
                    // The limit is the whole family's, even if the job that was submitted has ended.
                    let family = self.clients.jobs_of(client).unwrap_or_default();
                    if let Some(&first) = family.first() {
                        self.queries
                            .open_for(family, StatusReason::Timeout(first), jobs, cx);
                    }
                }
                Timer::Hang(client) => {
                    let family = self.clients.jobs_of(client).unwrap_or_default();
                    self.hangs.tick(client, family, jobs, cx);
                }
                Timer::Orphans(client) => self.clients.stop_orphans(client, jobs, cx),
                Timer::Trial(host) => {
                    self.dvm.health.begin_trial(host);
                    self.queue.reconsider();
                }
                // `next_command` lets it make up for what has changed meanwhile.
                Timer::Queue => {}
                Timer::AskTimeLeft => jobs.ask_time_left(cx),
                Timer::Job(id, timer) => self.job_timer(id, timer),
            }
            self.handle_events();
        }
    }

    fn job_timer(&mut self, id: JobId, timer: JobTimer) {
        let (jobs, cx) = (&mut self.jobs, &mut self.cx);
        let Some(job) = jobs.get_mut(id) else {
            return;
        };
        match timer {
            JobTimer::Progress => launch::show_progress(job, cx),
            JobTimer::SlowDaemons => launch::name_slow_daemons(job, &self.daemons, cx),
            JobTimer::SpawnWait => {
                let retry = |queue: &mut Queue, view: View, cx: &mut Context| {
                    queue.retry_spawn(view.jobs.get(id)?, false, view, cx)
                };
                if let Some(decision) = self.decide(retry) {
                    self.launch(decision);
                }
            }
            JobTimer::AwaitRootCause => jobs.accept_secondary_failures(id, cx),
            JobTimer::GiveUp => {
                let is_muted = self.clients.give_up_on_reader(id, jobs, cx);
                for node in jobs.give_up_on_silent_nodes(id, is_muted, cx) {
                    self.daemons.set_silent(node, true);
                }
            }
            JobTimer::TimeLimit => {
                let limit = job.spec.options.timeout.unwrap_or_default();
                jobs.fail(id, crate::Cause::Timeout(limit), cx);
            }
            JobTimer::EndIsNear => jobs.warn_of_end(id, cx),
            JobTimer::Hold => jobs.end_hold(id, cx),
            JobTimer::RelaySignals => job.relay_signals(cx),
            JobTimer::AwaitSignal | JobTimer::TimeToSave => {
                jobs.kill_ranks(id, Grace::AfterFailure, cx)
            }
            JobTimer::AwaitScheduler => jobs.end_if_closed(id, cx),
        }
    }

    pub fn request(&mut self, client: ClientId, request: Request) {
        let (client, jobs, cx) = (Owner::Connection(client), &mut self.jobs, &mut self.cx);
        if let Request::Signal(signal) = request {
            self.hangs.note_signal(client, signal);
        }
        if let Request::Status { stacks } = request {
            let own = self.clients.jobs_of(client);
            self.queries
                .open(client, StatusReason::Asked, own, stacks, jobs, cx);
        } else if let Some(request) = self.dvm.request(client, request, jobs, &mut self.pool, cx) {
            self.clients.request(client, request, jobs, cx);
        }
    }

    pub fn time_left(&mut self, answer: Result<Option<std::time::Duration>, String>) {
        self.jobs.time_left(answer, &mut self.cx);
    }

    pub fn client_gone(&mut self, client: ClientId) {
        self.dvm.history.client_gone(Owner::Connection(client));
        self.clients
            .gone(Owner::Connection(client), &mut self.jobs, &mut self.cx);
    }

    pub fn report(&mut self, node: NodeId, report: Report) {
        let (daemons, jobs, cx) = (&mut self.daemons, &mut self.jobs, &mut self.cx);
        let requester = |request| Requester { node, request };
        match report {
            _ if !daemons.is_alive(node) => {}
            Report::Ready {
                pid,
                topology,
                hardware,
            } => {
                if node == NodeId::HEAD {
                    self.pool.set_default_topology(&topology);
                }
                if let Some(host) = daemons.pool_index(node) {
                    self.pool.set_topology(host, topology);
                    self.pool.joined(host);
                }
                daemons.ready(node, pid, hardware, cx);
            }
            Report::Addresses { own, parent } => {
                daemons.note_address(node, own);
                daemons.note_address(parent.0, parent.1);
            }
            Report::Broken(why) => daemons.broken(node, why, cx),
            Report::Daemon(subject, report) => daemons.report(node, subject, report, cx),
            Report::Delivered(size) => daemons.events_delivered(node, size),
            Report::Time { asked, now } => {
                self.trace.sample_clock(node, asked, now, jobs, daemons, cx)
            }
            Report::Timed(entry) => self.trace.log(entry, jobs, daemons, cx),
            Report::Background(job) => self.clients.note_background(node, job, jobs, cx),
            Report::Job(job, report) => self.job_report(node, job, report),
            Report::Call(request, from, call) => {
                if let Some(answer) = self.call(requester(request), from, call) {
                    self.cx.answer(requester(request), answer);
                }
            }
            Report::Spawn(request, spawn) => {
                spawn::submit(
                    requester(request),
                    *spawn,
                    &self.pool,
                    jobs,
                    &mut self.clients,
                    cx,
                );
            }
            Report::Cancel(request) => {
                self.collectives.cancel_direct_modex(requester(request));
                self.names.cancel(requester(request));
                self.samplings.cancel(requester(request));
                jobs.cancel_spawn(requester(request), cx);
            }
            Report::Enter(collective, data) => self
                .collectives
                .enter(node, collective, data, jobs, daemons, cx),
            Report::Chunk(collective, chunk) => self
                .collectives
                .add_chunk(node, collective, chunk, jobs, daemons, cx),
            Report::Transfer(report) => self.collectives.transfers.report(node, report, cx),
            Report::Withdraw(collective) => self
                .collectives
                .withdraw(node, collective, jobs, daemons, cx),
            Report::ModexData(requester, data) => self.collectives.modex_data(requester, data, cx),
            Report::Samples(requester, time, samples) => {
                let found = pmix_server::NodeSamples {
                    node: node.0,
                    host: daemons.host(node),
                    time,
                    samples,
                };
                self.samplings.answered(requester, found, cx);
            }
            Report::External(report) => self.clients.external_report(*report, &self.pool, jobs, cx),
            Report::Status(query, ranks) => self.queries.answered(query, node, ranks, cx),
        }
    }

    fn job_report(&mut self, node: NodeId, id: JobId, report: JobReport) {
        let (jobs, cx) = (&mut self.jobs, &mut self.cx);
        // Also for a job that has given up on the node: its slots were held until now.
        if let (JobReport::Done(..), Some(host)) = (&report, self.daemons.pool_index(node)) {
            self.pool.give_back(host, id);
            self.daemons.set_silent(node, false);
            self.queue.reconsider();
        }
        // The node's last rank may have left on this signal, and the node be closed by now.
        if matches!(report, JobReport::Signaled(_)) && jobs.awaits_signal(id, cx) {
            return jobs.report(id, node, report, cx);
        }
        let Some(job) = jobs.heard_from(id, node) else {
            return;
        };
        match report {
            JobReport::Output(rank, channel, bytes) => {
                self.hangs.note_progress(job.client);
                self.clients.output(job, node, rank, channel, bytes, cx);
            }
            JobReport::OtherDirectory(used) => self.clients.warn_of_directory(job, node, used, cx),
            JobReport::Looked(progress) => self.hangs.answered(job, node, progress, cx),
            JobReport::Stuck => {
                if job.take_stuck_report() {
                    let reason = StatusReason::Stuck(id, job.spec.options.stuck_after);
                    self.queries.open_for(vec![id], reason, jobs, cx);
                }
            }
            JobReport::Ended(ranks) => self.ranks_ended(id, node, &ranks),
            JobReport::Done(ranks, usage) => {
                ResourceUsage::accumulate(&mut job.usage, usage);
                self.ranks_ended(id, node, &ranks);
                self.jobs.close_node(id, node, &mut self.cx);
            }
            report => jobs.report(id, node, report, cx),
        }
    }

    fn handle_events(&mut self) {
        while let Some(event) = self.cx.next_event() {
            self.handle(event);
        }
    }

    fn handle(&mut self, event: Event) {
        let (pool, daemons, jobs) = (&mut self.pool, &mut self.daemons, &mut self.jobs);
        let (clients, cx) = (&mut self.clients, &mut self.cx);
        match event {
            Event::DaemonLogged(entry) => self.trace.log(entry, jobs, daemons, cx),
            Event::DaemonStderr(node, line) => clients.relay_log(daemons.host(node), line, cx),
            Event::DaemonWarning(node, warning) => {
                jobs.warn_users_of(|other| daemons.is_below(other, node), &warning, cx);
            }
            Event::DaemonNotice(notice) => clients.notify_all(&notice, cx),
            Event::DaemonReported(node) => jobs.daemon_reported(node, cx),
            // No job can be seen to its end. Each daemon kills its ranks as it exits.
            Event::DaemonLost(NodeId::HEAD, cause) => {
                clients.fail_all(&cause, cx);
                daemons.exit(&cause, &[], cx);
            }
            Event::DaemonLost(node, cause) => {
                if let Some(host) = daemons.pool_index(node) {
                    pool.lose(host);
                }
                self.queue.reconsider();
                jobs.node_lost(node, &cause, daemons.has_running_step(node), cx);
                self.collectives.node_lost(node, jobs, daemons, cx);
                self.queries.node_lost(node, cx);
                self.samplings.node_lost(node, cx);
            }
            Event::StepEnded { node, cancelled } => jobs.step_ended(node, cancelled, cx),
            Event::Submitted(id) => {
                if let Some(job) = jobs.get_mut(id) {
                    self.trace.begin(job, daemons, cx);
                    if let Err(cause) = launch::submit(job, pool, daemons, cx) {
                        jobs.fail(id, cause, cx);
                    }
                }
            }
            Event::Queued(JobId::DAEMONS) => jobs.end(JobId::DAEMONS, cx),
            Event::Queued(id) => {
                let add = |queue: &mut Queue, view: View, cx: &mut Context| {
                    queue.add(view.jobs.get(id)?, view, cx)
                };
                if let Some(decision) = self.decide(add) {
                    self.launch(decision);
                }
            }
            Event::Running(id) => {
                if let Some(job) = jobs.get_mut(id) {
                    trace::ask_the_time(job, cx);
                    self.hangs.job_running(job, cx);
                    clients.job_running(job, cx);
                }
                jobs.plan_warning(id, cx);
            }
            Event::Held(id) => jobs
                .get(id)
                .into_iter()
                .for_each(|job| clients.job_held(job, cx)),
            Event::WrittenOff(id, node) => {
                let ranks = jobs.get(id).map(|job| job.ranks.written_off(node));
                self.ranks_ended(id, node, &ranks.unwrap_or_default());
                self.jobs.close_node(id, node, &mut self.cx);
            }
            Event::Ended(job) => {
                self.queue.remove(job.id);
                self.names.job_ended(job.id);
                let client = job.client;
                self.job_ended(*job);
                let has_others = self.clients.has_jobs(client);
                self.hangs.job_ended(client, has_others, &mut self.cx);
            }
            Event::ParentEnded { child, parent } => jobs.parent_ended(child, parent, cx),
            Event::ExitStatus(client, status) => clients.set_status(client, None, status),
            Event::ExitStatusCorrected { client, old, new } => {
                clients.set_status(client, Some(old), new)
            }
            Event::Hung(client, quiet) => {
                let family = clients.jobs_of(client).unwrap_or_default();
                self.queries.open_for_hang(family, quiet, jobs, cx);
            }
            Event::StatusComplete(query) => {
                if let Some(mut reply) = self.queries.close(query, jobs, pool, daemons, cx) {
                    self.dvm.annotate(&mut reply.status, pool);
                    clients.send_status(reply, jobs, cx);
                }
            }
        }
    }

    fn launch(&mut self, Decision { job: id, map }: Decision) {
        let (pool, daemons, jobs) = (&mut self.pool, &mut self.daemons, &mut self.jobs);
        let cx = &mut self.cx;
        match (map, jobs.get_mut(id)) {
            (Ok(map), Some(job)) => {
                if let Some(shares) = launch::place(job, map, pool, daemons, cx) {
                    self.trace.introduce_nodes(job, daemons, cx);
                    let muted = self.clients.mute_if_backlogged(job);
                    launch::send(id, shares, muted, jobs, daemons, cx);
                }
            }
            (Err(cause), _) => jobs.fail(id, cause, cx),
            (Ok(_), None) => {}
        }
    }

    fn job_ended(&mut self, job: Job) {
        // A restart leaves them out.
        self.note_unresponsive_hosts();
        let (pool, jobs, cx) = (&self.pool, &mut self.jobs, &mut self.cx);
        if !cx.config.persistent {
            self.clients.job_ended(&job, jobs, pool, cx);
            return;
        }
        if job.attachment().is_none() {
            self.dvm.health.job_ended(&job, jobs, pool, cx);
        }
        if job.may_start_elsewhere() && self.clients.take_back_failure(job.client) {
            let hosts = Vec::from_iter(pool.hosts_of(&job));
            return jobs.requeue(job, hosts, cx);
        }
        let result = self.clients.job_ended(&job, jobs, pool, cx);
        self.dvm.history.job_ended(&job, result, cx);
    }

    fn ranks_ended(&mut self, id: JobId, node: NodeId, ranks: &[EndedRank]) {
        let (jobs, cx) = (&mut self.jobs, &mut self.cx);
        if let Some(job) = jobs.get_mut(id) {
            job.ranks.mark_ended(ranks);
            self.names
                .procs_ended(id, ranks.iter().map(|ended| ended.rank));
            self.collectives.ranks_ended(node, jobs, &self.daemons, cx);
            jobs.require_mpi_init(id, ranks, cx);
        }
    }
}
