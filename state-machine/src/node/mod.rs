//! What one node decides about its own ranks and their calls. The head's node is one like any.

mod calls;
mod collectives;
mod environment;
mod external;
mod job;
mod modex_requests;
mod policy_names;
mod proc;
mod samples;
mod status;
mod torch;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use placement::Share;
use pmix_server::{ConnectionId, JobId, Output, RequestId, RuntimeEvent, Server, ServerConfig};

use self::calls::Calls;
use self::collectives::{Collectives, Completions};
use self::external::External;
use self::job::{NodeJob, Via};
use self::modex_requests::ModexRequests;
use crate::TIME_TO_SAVE;
use crate::timers::Timers;
use crate::tree::{ExternalReport, JobOrder, JobReport, NodeOrder, Report, size_of_message};
use crate::{
    Effect, Fault, LocalEffect, LocalEvent, NodeId, NodeInfo, Orphans, ProcId, RankStatus, Run,
    Signal, TaskId, Time,
};

/// How long an exited rank's socket may stay open, as when a child inherited it.
const AWAIT_CLOSE: Duration = Duration::from_millis(200);
const EVENTS_PER_REPORT: usize = 1 << 20;
/// How far apart a scheduler may signal two nodes.
const AWAIT_SIGNAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Call(RequestId),
    /// The rank has exited, and its socket is still open.
    AwaitClose(ProcId),
    Job(JobId, JobTimer),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum JobTimer {
    ReportExits,
    SendLog,
    Stuck,
    Kill,
    Linger,
    Relay(Signal),
}

/// The node's queues and clock, apart from its state so that a job can borrow them.
struct Outbox {
    node: NodeId,
    now: Time,
    timers: Timers<Timer>,
    effects: Vec<LocalEffect>,
    reports: VecDeque<Report>,
}

impl Outbox {
    fn effect(&mut self, effect: LocalEffect) {
        self.effects.push(effect);
    }

    fn report(&mut self, report: Report) {
        self.reports.push_back(report);
    }

    fn report_external(&mut self, report: ExternalReport) {
        self.report(Report::External(Box::new(report)));
    }

    fn report_job(&mut self, job: JobId, report: JobReport) {
        self.report(Report::Job(job, report));
    }
}

pub struct Node {
    run: Run,
    /// The head orders nothing of a node before it has these.
    info: Option<Box<NodeInfo>>,
    server: Server,
    assigned: BTreeMap<JobId, Arc<Share>>,
    jobs: BTreeMap<JobId, NodeJob>,
    externals: BTreeMap<JobId, External>,
    /// Ranks that have exited and whose sockets are still open.
    awaiting_close: BTreeSet<ProcId>,
    calls: Calls,
    modex_requests: ModexRequests,
    collectives: Collectives,
    completions: Completions,
    /// The bytes of ranks' events that the head has not been told of.
    events_delivered: usize,
    /// It has had the scheduler's TERM.
    is_terminated: bool,
    status_queries: BTreeMap<TaskId, Vec<(JobId, RankStatus)>>,
    out: Outbox,
}

impl Node {
    pub fn new(run: Run, node: NodeId) -> Self {
        Self {
            run,
            info: None,
            server: Server::new(ServerConfig::default()),
            assigned: BTreeMap::new(),
            jobs: BTreeMap::new(),
            externals: BTreeMap::new(),
            awaiting_close: BTreeSet::new(),
            calls: Calls::default(),
            events_delivered: 0,
            is_terminated: false,
            modex_requests: ModexRequests::default(),
            collectives: Collectives::default(),
            completions: Completions::default(),
            status_queries: BTreeMap::new(),
            out: Outbox {
                node,
                now: Time::default(),
                timers: Timers::default(),
                effects: Vec::new(),
                reports: VecDeque::new(),
            },
        }
    }

    pub fn set_time(&mut self, now: Time) {
        self.out.now = now;
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.out.timers.next()
    }

    pub fn next_report(&mut self, effects: &mut VecDeque<Effect>) -> Option<Report> {
        self.serve();
        effects.extend(self.out.effects.drain(..).map(Effect::Local));
        self.out.reports.pop_front()
    }

    pub fn tick(&mut self) {
        while let Some(timer) = self.out.timers.pop_due(self.out.now) {
            match timer {
                Timer::Call(request) => self.time_out(request),
                Timer::AwaitClose(proc) => self.conclude_exit(proc),
                Timer::Job(job, timer) => self.with_job(job, |job, out| job.tick(timer, out)),
            }
        }
    }

    pub fn handle(&mut self, event: LocalEvent) {
        match event {
            LocalEvent::Ready(info) => self.ready(info),
            LocalEvent::Broken(why) => self.out.report(Report::Broken(why)),
            LocalEvent::Signaled {
                signal,
                reached_ranks,
            } => {
                self.is_terminated |= signal == Signal::TERM
                    && self.jobs.values().all(|job| !job.options().forwards_term);
                let via = if reached_ranks {
                    Via::Keeper
                } else {
                    Via::Daemon
                };
                for id in self.jobs.keys().copied().collect::<Vec<_>>() {
                    self.with_job(id, |job, out| job.scheduler_signal(signal, via, out));
                    self.advance(id);
                }
            }
            LocalEvent::SchedulerGone(id) => {
                self.with_job(id, |job, out| job.scheduler_gone(out));
            }
            LocalEvent::Prepared(job, result) => {
                self.with_job(job, |job, out| job.prepared(result, out));
                self.advance(job);
            }
            LocalEvent::Remark(job, remark) => self.out.report_job(job, JobReport::Remark(remark)),
            LocalEvent::OtherDirectory(job, used) => {
                self.out.report_job(job, JobReport::OtherDirectory(used))
            }
            LocalEvent::Started(proc, pid) => {
                self.with_job(proc.job, |job, out| job.started(proc.rank, pid, out));
                self.enter_if_started(proc.job);
            }
            LocalEvent::NotStarted(proc, error) => {
                self.with_job(proc.job, |job, out| job.not_started(proc.rank, error, out));
                self.end_waits_for(proc);
            }
            LocalEvent::Exited(proc, ending, usage) => {
                self.with_job(proc.job, |job, out| {
                    job.exited(proc.rank, ending, usage, out)
                });
                self.exited(proc);
            }
            LocalEvent::CoreDumped(proc, core) => {
                self.with_job(proc.job, |job, _| job.core_dumped(proc.rank, core));
            }
            LocalEvent::Crashed(proc, crash) => {
                (self.out).report_job(proc.job, JobReport::Crashed(proc.rank, crash))
            }
            LocalEvent::Unwatched(job, why) => self.out.report_job(job, JobReport::Unwatched(why)),
            LocalEvent::Output(proc, channel, bytes) => {
                self.with_job(proc.job, |job, out| {
                    job.output(proc.rank, channel, bytes, out)
                });
            }
            LocalEvent::OutputEnded(proc, channel) => {
                self.with_job(proc.job, |job, out| {
                    job.output_ended(proc.rank, channel, out)
                });
            }
            LocalEvent::InputWritten(job, kind, bytes) => self
                .out
                .report_job(job, JobReport::InputWritten(kind, bytes)),
            LocalEvent::StdinRead(job, bytes) => {
                self.out.report_job(job, JobReport::StdinRead(bytes))
            }
            LocalEvent::Background(job) => self.out.report(Report::Background(job)),
            LocalEvent::Released(job) => self.released(job),
            LocalEvent::TopologyCopied(copies) => self.server.offer_topology(*copies),
            LocalEvent::Accepted(connection, protocol) => self.server.accept(connection, protocol),
            LocalEvent::Received(connection, bytes) => self.server.receive(connection, &bytes),
            LocalEvent::Closed(connection) => self.connection_closed(connection),
            LocalEvent::Flushed(connection) => self.flushed(connection),
            LocalEvent::Inspected(task, inspections) => self.inspected(task, inspections),
            LocalEvent::Looked(job, progress) => {
                self.out.report_job(job, JobReport::Looked(progress))
            }
            LocalEvent::DevicesFound(task, devices) => self.devices_found(task, devices),
            LocalEvent::Sampled(requester, time, samples) => {
                self.out.report(Report::Samples(requester, time, samples))
            }
            LocalEvent::Packed(task, feed) => self.packed(task, feed),
            LocalEvent::FileRead(task, text) => self.file_read(task, text),
        }
    }

    pub fn obey(&mut self, order: NodeOrder) {
        match order {
            NodeOrder::Assign(job, share) => drop(self.assigned.insert(job, share)),
            NodeOrder::Launch(launch) => {
                let id = launch.layout.job;
                if let Some((share, here)) = self.assigned.remove(&id).zip(self.info.as_ref()) {
                    let job = NodeJob::new(launch, share, here, &mut self.out);
                    self.jobs.insert(id, job);
                }
            }
            NodeOrder::Job(job, JobOrder::Stop { .. }) if self.externals.contains_key(&job) => {
                self.stop_external(job);
            }
            NodeOrder::Job(job, order) => {
                if matches!(order, JobOrder::Signal(None, Signal::CONT))
                    && (self.jobs.get(&job)).is_some_and(|job| job.options().stop_at.is_some())
                {
                    self.server.release(job);
                }
                self.with_job(job, |job, out| job.obey(order, out));
                self.advance(job);
            }
            NodeOrder::Forget(job) => self.forget(job),
            NodeOrder::Background { job, keep: true } => self.out.effect(LocalEffect::Keep(job)),
            NodeOrder::Background { job, keep: false } => {
                self.out.effect(LocalEffect::Kill(job, Orphans::All))
            }
            NodeOrder::Answer(request, answer) => self.answer_callers(request, answer),
            NodeOrder::SendChunk(collective) => self.send_chunk(collective),
            NodeOrder::Complete(completion) => self.complete(*completion),
            NodeOrder::Withdrawn(collective) => self.withdrawn(&collective),
            NodeOrder::DirectModex(requester, modex) => self.direct_modex(requester, modex),
            NodeOrder::Sample(requester, resource) => self.sample(requester, resource),
            NodeOrder::Deliver(event) => {
                self.server.deliver(&event);
                self.events_delivered += size_of_message(&event);
                if self.events_delivered >= EVENTS_PER_REPORT {
                    let size = std::mem::take(&mut self.events_delivered);
                    self.out.report(Report::Delivered(size));
                }
            }
            NodeOrder::NotifyClients(event, audience) => self.server.announce(event, &audience),
            NodeOrder::NotifyOfFailures(failed, audience) => {
                let (job, status, how) = (failed.job, failed.status, failed.how);
                for proc in failed.ranks.iter().map(|rank| ProcId { job, rank }) {
                    let event = RuntimeEvent::ProcFailed { proc, status, how };
                    self.server.announce(event, &audience);
                }
            }
            NodeOrder::LearnJob(layout) => self.server.learn_job(layout),
            NodeOrder::External(order) => self.obey_external(order),
            NodeOrder::Look { jobs, window } => self.look(&jobs, window),
            NodeOrder::Status { task, jobs, stacks } => {
                self.query_status(task, jobs.as_deref(), stacks)
            }
        }
    }

    /// Until when a node that has lost the head at `lost` leaves its ranks alone. A scheduler that
    /// ends a job may well kill the launcher first, and even before this node has its signal.
    pub fn ranks_may_run_until(&self, lost: Time) -> Option<Time> {
        self.info
            .as_ref()
            .filter(|here| here.is_started_by_scheduler())?;
        let running = self.jobs.values().filter(|job| !job.is_released());
        let until = running.map(|job| match job.last_warning() {
            Some(at) => at + TIME_TO_SAVE,
            None => lost + AWAIT_SIGNAL,
        });
        until.max()
    }

    /// To wait for the scheduler's KILL would leave the run's files behind.
    pub fn should_leave(&self) -> bool {
        self.is_terminated && self.jobs.is_empty()
    }

    /// Without a head, output is dropped so that it holds no rank up.
    pub fn drop_output(&mut self) {
        for job in self.jobs.values_mut() {
            job.obey(JobOrder::Credit(usize::MAX / 2), &mut self.out);
        }
    }

    fn with_job(&mut self, job: JobId, act: impl FnOnce(&mut NodeJob, &mut Outbox)) {
        if let Some(job) = self.jobs.get_mut(&job) {
            act(job, &mut self.out);
        }
    }

    #[track_caller]
    fn report_fault(&mut self, proc: ProcId, fault: Fault) {
        match self.jobs.get_mut(&proc.job) {
            Some(job) => job.report_fault(proc.rank, fault, &mut self.out),
            None => self.fail_external(proc.job, fault),
        }
    }

    fn ready(&mut self, here: Box<NodeInfo>) {
        self.server = Server::new(ServerConfig {
            namespace: self.run.namespace(JobId::DAEMONS),
            node: self.out.node.0,
            host: here.hostname.clone(),
            uid: here.uid,
            endpoints: here.endpoints.clone(),
        });
        let topology = here.topology.clone();
        self.out.report(Report::Ready {
            pid: here.pid,
            topology,
            hardware: here.hardware,
        });
        self.info = Some(here);
    }

    /// Starts the job's ranks if all is ready for them; gives them up if they never will start.
    fn advance(&mut self, id: JobId) {
        let (Some(job), Some(here)) = (self.jobs.get_mut(&id), &self.info) else {
            return;
        };
        job.spawn_if_ready(&self.run, here, &mut self.server, &mut self.out);
        if job.is_aborted_before_spawn() {
            self.abandon_ranks(id);
        }
    }

    fn serve(&mut self) {
        while let Some(output) = self.server.poll() {
            match output {
                Output::Send(to, bytes) => self.out.effect(LocalEffect::Send(to, bytes)),
                Output::Close(connection) => self.out.effect(LocalEffect::Close(connection)),
                Output::Initialized(proc) => {
                    self.with_job(proc.job, |job, out| job.initialized(proc.rank, out));
                }
                Output::Finalized(proc) => {
                    self.with_job(proc.job, |job, out| job.finalized(proc.rank, out));
                    self.end_external(proc.job);
                }
                Output::Held(proc) => self.out.report_job(proc.job, JobReport::Held(proc.rank)),
                Output::ConnectRequest(connection, peer) => self.connect_request(connection, peer),
                Output::ParentToolGone => self.out.report_external(ExternalReport::ParentToolGone),
                Output::RegisterCleanup(job, files) => {
                    self.out.effect(LocalEffect::RegisterCleanup(job, files));
                }
                Output::Committed(proc) => self.retry_direct_modex(proc),
                Output::Refused(proc, why) => self.report_fault(proc, Fault::Refused(why)),
                Output::Call {
                    id,
                    from,
                    timeout,
                    call,
                } => self.call(id, from, timeout, call),
            }
        }
    }

    /// An abort or a finalize may still be on its way through the rank's socket, and it decides
    /// what the exit means.
    fn exited(&mut self, proc: ProcId) {
        if self.server.is_connected(proc) {
            let due = self.out.now + AWAIT_CLOSE;
            self.out.timers.set(Timer::AwaitClose(proc), due);
            self.awaiting_close.insert(proc);
        } else {
            self.conclude_exit(proc);
        }
    }

    fn connection_closed(&mut self, connection: ConnectionId) {
        self.server.closed(connection);
        self.serve();
        for proc in self.awaiting_close.clone() {
            if !self.server.is_connected(proc) {
                self.conclude_exit(proc);
            }
        }
        self.end_disconnected_externals();
    }

    fn conclude_exit(&mut self, proc: ProcId) {
        self.out.timers.cancel(Timer::AwaitClose(proc));
        self.awaiting_close.remove(&proc);
        self.with_job(proc.job, |job, out| job.conclude_exit(proc.rank, out));
        self.end_waits_for(proc);
    }

    /// Nothing may go on waiting for a rank that has ended.
    fn end_waits_for(&mut self, proc: ProcId) {
        self.leave_collectives(proc);
        self.drop_calls(proc);
        self.retry_direct_modex(proc);
    }

    fn abandon_ranks(&mut self, id: JobId) {
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        for rank in job.abandon(&mut self.out) {
            self.end_waits_for(ProcId { job: id, rank });
        }
    }

    fn released(&mut self, id: JobId) {
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        job.released(&mut self.out);
        if job.forgotten {
            self.forget(id);
        }
    }

    /// What the ranks committed is kept until now, for those on other nodes.
    fn forget(&mut self, id: JobId) {
        if let Some(job) = self.jobs.get_mut(&id).filter(|job| !job.is_released()) {
            // The head gave up waiting for this node.
            job.forgotten = true;
            return self.abandon_ranks(id);
        }
        self.jobs.remove(&id);
        self.server.forget_job(id);
    }
}
