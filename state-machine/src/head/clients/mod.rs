//! The clients: their requests, their exit status, and the end of the run.

mod external;
mod output;
mod restart;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};
use std::time::Duration;

use pmix_server::{Answer, RuntimeEvent, Status};

use self::external::Parent;
pub use self::external::report_failure;
use self::output::Backlog;
use self::restart::Attempts;
use super::context::{Context, Event, Owner, Timer};
use super::jobs::{Grace, Job, Jobs, Origin};
use super::pool::Pool;
use super::status::StatusReply;
use crate::tree::NodeOrder;
use crate::{
    Cause, DaemonLog, JobId, JobSpec, JobStep, NodeId, Notice, OnHang, Request, ResourceUsage,
    Signal, StatusReason, Time, Warning, WorkingDirectory,
};

/// How long a debugger's daemons may outlive the job of an `mpirun`.
const TIME_FOR_DAEMONS: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Clients {
    /// Those that have jobs.
    clients: BTreeMap<Owner, Client>,
    parent: Parent,
    /// Set once the run is to end, with what becomes of jobs.
    closing: Option<Cause>,
    /// A second `Shutdown` kills at once.
    was_shut_down: bool,
    /// Those that have asked for it.
    stoppers: Vec<Owner>,
    /// Lines that came when the run's client had finished.
    unheard_logs: Vec<DaemonLog>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Launcher,
    Singleton,
    Tool,
    /// The tool that started the run. Unless it is detached, the run ends with it.
    ParentTool {
        detached: bool,
    },
}

struct Client {
    kind: Kind,
    /// The job that it submitted, which takes its input; or the namespace of a tool or singleton.
    root: JobId,
    /// What `root` was before any restart.
    first: JobId,
    /// While its job may be restarted.
    attempts: Option<Box<Attempts>>,
    /// That job and those spawned from it, while they last.
    jobs: BTreeSet<JobId>,
    /// The jobs whose output it has asked for through PMIx.
    pulled: BTreeSet<JobId>,
    /// From the first cause.
    status: Option<u8>,
    time_limit: Option<Duration>,
    /// It has asked once that its jobs be stopped.
    stopped: bool,
    backlog: Backlog,
    told_of_directory: bool,
    /// When `root` left the queue. It is noted when that job ends.
    launched: Option<Time>,
    usage: Option<ResourceUsage>,
    /// Where its jobs left processes running, which live only if all of them succeed.
    background: Vec<(NodeId, JobId)>,
}

/// Of a client whose jobs have all ended.
pub struct ClientResult {
    pub status: u8,
    pub usage: Option<ResourceUsage>,
}

impl Clients {
    pub fn stoppers(&self) -> &[Owner] {
        &self.stoppers
    }

    /// Its job is to be tried again. False if that is no longer wanted.
    pub fn take_back_failure(&mut self, id: Owner) -> bool {
        let client = self.clients.get_mut(&id);
        let client = client.filter(|it| !it.stopped && self.closing.is_none());
        client.map(|it| it.status = None).is_some()
    }

    pub fn closing(&self) -> Option<&Cause> {
        self.closing.as_ref()
    }

    pub fn jobs_of(&self, id: Owner) -> Option<Vec<JobId>> {
        Some(self.clients.get(&id)?.jobs.iter().copied().collect())
    }

    pub fn has_jobs(&self, id: Owner) -> bool {
        self.clients.get(&id).is_some_and(|it| !it.jobs.is_empty())
    }

    pub fn request(&mut self, id: Owner, request: Request, jobs: &mut Jobs, cx: &mut Context) {
        let refuse = |why: &str, cx: &mut Context| refuse(id, Cause::Refused(why.into()), cx);
        match (request, self.clients.get_mut(&id)) {
            (Request::Submit(spec) | Request::Singleton(spec, _), None) if spec.apps.is_empty() => {
                refuse("the job has no program", cx);
            }
            (Request::Submit(mut spec), None) => {
                self.parent.apply_directives(&mut spec.options);
                self.submit(id, jobs.next_id(), *spec, jobs, cx);
            }
            (Request::Attach(request), None) => match jobs.attachment_spec(*request) {
                Ok(spec) => self.submit(id, jobs.next_id(), spec, jobs, cx),
                Err(cause) => self::refuse(id, cause, cx),
            },
            (Request::Resize(size), Some(client)) => {
                if let Some(job) = jobs.get(client.root) {
                    job.order(crate::tree::JobOrder::Resize(size), cx);
                }
            }
            (Request::Singleton(spec, who), None) => {
                self.expect_singleton(id, *spec, who, jobs, cx)
            }
            (Request::ConnectToTool(address), None) => self.parent.connect(id, address, cx),
            (Request::StartDaemons { .. }, None) if jobs.get(JobId::DAEMONS).is_some() => {
                refuse("the daemons are being started already", cx);
            }
            (Request::StartDaemons { trace }, None) => {
                let mut spec = JobSpec::default();
                spec.options.trace = trace;
                self.submit(id, JobId::DAEMONS, spec, jobs, cx);
            }
            (Request::Kill(target), None) => match jobs.get_mut(self.last_attempt(target)) {
                Some(job) => {
                    job.killers.push(id);
                    let target = job.id;
                    jobs.fail(target, Cause::Killed, cx);
                }
                None => refuse(&format!("no job {target} is queued or running"), cx),
            },
            (Request::Shutdown, _) => {
                self.stoppers.push(id);
                self.close(Cause::Shutdown, jobs, cx);
            }
            (Request::Withdraw, Some(client))
                if jobs
                    .get(client.root)
                    .is_some_and(|job| job.launched.is_none()) =>
            {
                jobs.fail(client.root, Cause::Killed, cx)
            }
            (Request::Terminate, _) => {
                jobs.terminate_all(cx);
                if self.closing.is_none() {
                    self.close(Cause::Scheduler(Signal::TERM), jobs, cx);
                }
            }
            (Request::Input(kind, bytes), Some(client)) => {
                if let Some(attempts) = &mut client.attempts {
                    attempts.note_input(kind, &bytes);
                }
                jobs.input(client.root, kind, bytes, cx)
            }
            (Request::Consumed(count), Some(client)) => client.backlog.consume(count, jobs, cx),
            (Request::Signal(signal), Some(client)) => {
                for &job in &client.jobs {
                    jobs.forward_signal(job, signal, cx);
                }
            }
            (Request::Stop(cause), Some(client)) => {
                let again = replace(&mut client.stopped, true);
                let grace = if again {
                    Grace::None
                } else {
                    Grace::of(&cause)
                };
                self.stop(id, &cause, grace, jobs, cx);
            }
            // A connection has one opening request, and the others mean nothing before it.
            _ => {}
        }
    }

    fn submit(&mut self, id: Owner, root: JobId, spec: JobSpec, jobs: &mut Jobs, cx: &mut Context) {
        match &self.closing {
            Some(cause) => refuse(id, cause.clone(), cx),
            None => self.open(id, Kind::Launcher, root, spec, jobs, cx),
        }
    }

    fn open(
        &mut self,
        id: Owner,
        kind: Kind,
        root: JobId,
        spec: JobSpec,
        jobs: &mut Jobs,
        cx: &mut Context,
    ) {
        let (origin, time_limit) = match kind {
            Kind::Launcher => (Origin::Submitted, spec.options.timeout),
            _ => (Origin::External, None),
        };
        let may_restart = kind == Kind::Launcher && spec.options.restarts.most > 0;
        let client = Client {
            kind,
            root,
            first: root,
            attempts: may_restart.then(Box::default),
            jobs: [root].into(),
            pulled: BTreeSet::new(),
            status: None,
            time_limit,
            stopped: false,
            backlog: Backlog::default(),
            told_of_directory: false,
            launched: None,
            usage: None,
            background: Vec::new(),
        };
        self.clients.insert(id, client);
        jobs.add(root, id, spec, origin, cx);
    }

    pub fn add_job(&mut self, id: Owner, job: JobId) {
        if let Some(client) = self.clients.get_mut(&id) {
            client.jobs.insert(job);
        }
    }

    /// Changes the exit status only if it is `old`.
    pub fn set_status(&mut self, id: Owner, old: Option<u8>, new: u8) {
        if let Some(client) = self.clients.get_mut(&id).filter(|it| it.status == old) {
            client.status = Some(new);
        }
    }

    pub fn gone(&mut self, id: Owner, jobs: &mut Jobs, cx: &mut Context) {
        if let Some(mut client) = self.remove(id, cx) {
            client.backlog.consume(u32::MAX, jobs, cx);
            let own = Vec::from_iter(client.jobs);
            jobs.stop_all(own, &Cause::ClientGone, Grace::AfterFailure, cx);
        }
    }

    fn remove(&mut self, id: Owner, cx: &mut Context) -> Option<Client> {
        let client = self.clients.remove(&id)?;
        let keep = client.status.is_none() && client.jobs.is_empty();
        for &(node, job) in &client.background {
            cx.order([node], NodeOrder::Background { job, keep });
        }
        cx.timers.cancel(Timer::TimeLimit(id));
        cx.timers.cancel(Timer::Orphans(id));
        Some(client)
    }

    /// A client that has gone has not seen its jobs succeed.
    pub fn note_background(&mut self, node: NodeId, job: JobId, jobs: &Jobs, cx: &mut Context) {
        match jobs
            .get(job)
            .and_then(|it| self.clients.get_mut(&it.client))
        {
            Some(client) => client.background.push((node, job)),
            None => cx.order([node], NodeOrder::Background { job, keep: false }),
        }
    }

    fn stop(&self, id: Owner, cause: &Cause, grace: Grace, jobs: &mut Jobs, cx: &mut Context) {
        // Even a job that only has output left to deliver has not ended well now.
        cx.raise(Event::ExitStatus(id, cause.status()));
        jobs.stop_all(self.jobs_of(id).unwrap_or_default(), cause, grace, cx);
    }

    pub fn send_status(&self, reply: StatusReply, jobs: &mut Jobs, cx: &mut Context) {
        let (id, reason) = (reply.client, reply.reason);
        let described = Vec::from_iter(reply.status.jobs.iter().map(|it| it.job));
        let client = self.clients.get(&id);
        if reason == StatusReason::Asked || client.is_some() {
            cx.notify(id, Notice::Status(reason, Box::new(reply.status)));
        }
        if reply.covers_run {
            cx.notify(id, Notice::Finished(0));
        }
        if let (StatusReason::Timeout(_), Some(limit)) =
            (reason, client.and_then(|it| it.time_limit))
        {
            self.stop(id, &Cause::Timeout(limit), Grace::Full, jobs, cx);
        }
        if let StatusReason::Hung(quiet, OnHang::End | OnHang::Restart) = reason {
            // Meanwhile they may have ended, and another attempt begun.
            jobs.stop_all(described, &Cause::Hung(quiet), Grace::AfterFailure, cx);
        }
    }

    pub fn job_running(&mut self, job: &mut Job, cx: &mut Context) {
        if let Origin::Spawned(spawner) = &mut job.origin
            && let Some(layout) = job.ranks.share_layout(&[spawner.requester.node])
        {
            spawner.answered = true;
            self.answer_paced(job.client, spawner.requester, Answer::Spawned(layout), cx);
        }
        self.notify_tools(RuntimeEvent::Launched(job.id), cx);
    }

    pub fn job_ended(
        &mut self,
        job: &Job,
        jobs: &mut Jobs,
        pool: &Pool,
        cx: &mut Context,
    ) -> Option<ClientResult> {
        let (id, cause) = (job.client, job.stop().map(|stop| &stop.cause));
        let reported = job.stop().filter(|it| it.reported).map(|it| &it.cause);
        if let Some(cause) = reported {
            external::report_failure(job, cause, cx);
        }
        if job.launched.is_some() && !job.is_pending_spawn() && !self.is_tool(job.id) {
            let status = cause.map_or(0, Cause::status).into();
            self.notify_tools(
                RuntimeEvent::JobEnded {
                    job: job.id,
                    status,
                },
                cx,
            );
        }
        // Children of the singleton that started the run may ask for its data until they are
        // stopped, and the run ends with them.
        let started_the_run = job.is_external() && id != Owner::External(job.id);
        if job.launched.is_some() && !started_the_run {
            cx.order(job.ranks.nodes_with_layout(), NodeOrder::Forget(job.id));
        }
        match (job.spawner(), cause) {
            // Only now that nothing of the job is left, so that the caller can try again at once.
            (Some(spawner), Some(cause)) if !spawner.answered => {
                let status = match cause {
                    Cause::Refused(_) => Status::FailedToMap,
                    _ => Status::FailedToStart,
                };
                if let Some(cause) = reported {
                    self.warn_of_spawn(id, spawner.parent, cause.clone(), cx);
                }
                self.answer_paced(id, spawner.requester, Answer::Failed(status), cx);
            }
            _ => {
                if let Some(cause) = reported.cloned() {
                    let job = Some(job.id).filter(|&job| job != JobId::DAEMONS);
                    self.deliver(id, None, Notice::Failed { job, cause }, cx);
                }
            }
        }
        job.log(JobStep::Notified, cx);
        let kind = self.clients.get(&id).map(|client| client.kind);
        let result = self.finish_if_last(job, jobs, pool, cx);
        if job.debugs_another()
            && self.closing.is_some()
            && !self.awaits_daemons(id, jobs, cx)
            && cx.timers.cancel(Timer::Orphans(id))
        {
            self.stop_orphans(id, jobs, cx);
        }
        for &killer in &job.killers {
            cx.notify(killer, Notice::Finished(0));
        }
        for client in self.clients.values_mut() {
            client.pulled.remove(&job.id);
        }
        if let Some(kind) = kind.filter(|_| job.is_external()) {
            self.external_ended(job, kind, jobs, cx);
        }
        result
    }

    fn finish_if_last(
        &mut self,
        job: &Job,
        jobs: &mut Jobs,
        pool: &Pool,
        cx: &mut Context,
    ) -> Option<ClientResult> {
        let Some(client) = self.clients.get_mut(&job.client) else {
            let status = job.stop().map_or(0, |stop| stop.cause.status());
            return Some(ClientResult {
                status,
                usage: job.usage,
            });
        };
        ResourceUsage::accumulate(&mut client.usage, job.usage);
        if job.id == client.root {
            client.launched = job.launched;
        }
        let elapsed = client.launched.map(|it| cx.now.since(it));
        if let Some(attempts) = &mut client.attempts {
            attempts.job_ended(job, pool);
        }
        let is_last = client.jobs.remove(&job.id) && client.jobs.is_empty();
        let (status, usage) = (client.status.unwrap_or(0), client.usage);
        if !is_last || self.restart(job.client, jobs, pool, cx) {
            return None;
        }
        if let Some(usage) = usage.filter(|_| cx.config.persistent) {
            cx.notify(job.client, Notice::Usage { usage, elapsed });
        }
        cx.notify(job.client, Notice::Finished(status));
        self.remove(job.client, cx);
        Some(ClientResult { status, usage })
    }

    pub fn warn_of_directory(&mut self, job: &Job, node: NodeId, used: String, cx: &mut Context) {
        let inherited = job.spec.apps.iter().find_map(|app| match &app.directory {
            WorkingDirectory::Inherited(path) => Some(path.to_string_lossy().into()),
            _ => None,
        });
        if let Some(wanted) = inherited
            && let Some(client) = self.clients.get_mut(&job.client)
            && !replace(&mut client.told_of_directory, true)
        {
            let host = job.ranks.host(node);
            cx.warn(job.client, Warning::OtherDirectory { host, wanted, used });
        }
    }

    pub fn notify_all(&self, notice: &Notice, cx: &mut Context) {
        for &id in self.clients.keys() {
            cx.notify(id, notice.clone());
        }
    }

    /// Under srun, a short job can end before its daemons' first lines have arrived.
    pub fn relay_log(&mut self, host: String, line: String, cx: &mut Context) {
        let log = DaemonLog { host, line };
        match self.clients.is_empty() && !cx.config.persistent {
            _ if !cx.config.relay_daemon_logs => {}
            true => self.unheard_logs.push(log),
            false => self.notify_all(&Notice::DaemonLog(log), cx),
        }
    }

    pub fn into_unheard_logs(self) -> Vec<DaemonLog> {
        self.unheard_logs
    }

    fn close(&mut self, cause: Cause, jobs: &mut Jobs, cx: &mut Context) {
        let again = replace(&mut self.was_shut_down, cause == Cause::Shutdown);
        let grace = if again { Grace::None } else { Grace::Full };
        let cause = self.closing.get_or_insert(cause).clone();
        for (&id, client) in &self.clients {
            if !again && self.awaits_daemons(id, jobs, cx) {
                cx.timers.set(Timer::Orphans(id), cx.now + TIME_FOR_DAEMONS);
            } else {
                jobs.stop_all(client.jobs.iter().copied().collect(), &cause, grace, cx);
            }
        }
    }

    /// Finishes every client without waiting for its jobs.
    pub fn fail_all(&mut self, cause: &Cause, cx: &mut Context) {
        for (id, client) in take(&mut self.clients) {
            let (job, cause) = (Some(client.root), cause.clone());
            cx.notify(id, Notice::Failed { job, cause });
            cx.notify(id, Notice::Finished(client.status.unwrap_or(1).max(1)));
        }
        self.closing = Some(cause.clone());
    }
}

pub fn refuse(client: Owner, cause: Cause, cx: &mut Context) {
    let status = cause.status();
    cx.notify(client, Notice::Failed { job: None, cause });
    cx.notify(client, Notice::Finished(status));
}
