//! Tools and singletons: clients that speak PMIx to the server of the head's node.
//!
//! Each has a namespace of one process, and owns what it spawns. It gets output and the causes of
//! failures through the server. Only a singleton that started the run has the launcher for that.

use bytes::Bytes;
use pmix_server::{
    Answer, ConnectionId, ExternalClient, ExternalKind, Member, NodeLayout, ParentAddress,
    RuntimeEvent, Unclaimed,
};

use super::{Clients, Kind};
use crate::head::context::{Context, Owner, Timer};
use crate::head::jobs::{Grace, Job, Jobs};
use crate::head::pool::Pool;
use crate::tree::{ExternalOrder, ExternalReport, NodeOrder};
use crate::{
    AppSpec, Cause, Channel, Environment, JobId, JobOptions, JobSpec, NodeId, Notice, ProcId, Rank,
    Singleton, Stdin, StopAt, WorkingDirectory,
};

/// What is pending for the singleton or tool that started the run.
#[derive(Default)]
pub struct Parent {
    /// Until it connects.
    singleton: Option<(JobId, Singleton)>,
    /// The launcher, until the tool lets the job start.
    waiting: Option<Owner>,
    /// What the tool asks of the next job.
    stop_at: Option<StopAt>,
}

type Output<'a> = (ProcId, Channel, &'a Bytes);

impl Parent {
    pub fn connect(&mut self, launcher: Owner, tool: ParentAddress, cx: &mut Context) {
        self.waiting = Some(launcher);
        cx.order_external(ExternalOrder::Connect(tool));
    }

    pub fn apply_directives(&mut self, options: &mut JobOptions) {
        options.stop_at = self.stop_at.take().or(options.stop_at);
    }
}

impl Kind {
    fn is_tool(self) -> bool {
        matches!(self, Self::Tool | Self::ParentTool { .. })
    }
}

impl Clients {
    pub fn is_tool(&self, namespace: JobId) -> bool {
        let client = self.clients.get(&Owner::External(namespace));
        client.is_some_and(|client| client.kind.is_tool())
    }

    pub(super) fn expect_singleton(
        &mut self,
        launcher: Owner,
        spec: JobSpec,
        who: Singleton,
        jobs: &mut Jobs,
        cx: &mut Context,
    ) {
        let id = jobs.next_id();
        self.open(launcher, Kind::Singleton, id, spec, jobs, cx);
        if let Some(port) = who.port {
            cx.order_external(ExternalOrder::Connect(ParentAddress::Singleton { port }));
        }
        self.parent.singleton = Some((id, who));
    }

    pub fn release_launch(&mut self, cx: &mut Context) -> Answer {
        if let Some(launcher) = self.parent.waiting.take() {
            cx.notify(launcher, Notice::Finished(0));
        }
        Answer::Done
    }

    pub fn pull_output(&mut self, from: JobId, jobs: Vec<JobId>) -> Answer {
        let mut clients = self.clients.values_mut();
        if let Some(client) = clients.find(|it| it.root == from && it.kind != Kind::Launcher) {
            client.pulled.extend(jobs);
        }
        Answer::Done
    }

    pub fn external_report(
        &mut self,
        report: ExternalReport,
        pool: &Pool,
        jobs: &mut Jobs,
        cx: &mut Context,
    ) {
        match report {
            ExternalReport::ConnectRequest(connection, ..) if self.closing.is_some() => {
                cx.order_external(ExternalOrder::Reject(connection));
            }
            ExternalReport::ConnectRequest(connection, peer, environment) => {
                self.admit(connection, &peer, environment, pool, jobs, cx);
            }
            ExternalReport::Flushed(namespace) => {
                if let Some(client) = self.clients.get_mut(&Owner::External(namespace)) {
                    client.backlog.consume(1, jobs, cx);
                }
            }
            ExternalReport::ParentToolGone => self.close(Cause::ClientGone, jobs, cx),
        }
    }

    fn admit(
        &mut self,
        connection: ConnectionId,
        peer: &ExternalClient,
        environment: Environment,
        pool: &Pool,
        jobs: &mut Jobs,
        cx: &mut Context,
    ) {
        let kind = match peer.kind {
            ExternalKind::Singleton => Kind::Singleton,
            ExternalKind::Tool => Kind::Tool,
            ExternalKind::ParentTool { stop_at, detached } => {
                self.parent.stop_at = stop_at;
                Kind::ParentTool { detached }
            }
        };
        let expected = &mut self.parent.singleton;
        let expected =
            expected.take_if(|(_, who)| kind == Kind::Singleton && who.namespace == peer.namespace);
        let (id, singleton) = expected.unzip();
        let id = id.unwrap_or_else(|| {
            let (id, spec) = (jobs.next_id(), inheritance(peer, environment));
            self.open(Owner::External(id), kind, id, spec, jobs, cx);
            id
        });
        // Those of the run's own form may belong to a later job.
        let is_free = |name: &String| {
            !name.starts_with(&cx.config.run.name) && jobs.layouts().all(|it| it.namespace != *name)
        };
        let namespace = peer.namespace.clone().filter(is_free);
        let namespace = namespace.unwrap_or_else(|| cx.config.run.namespace(id));
        let Some(job) = jobs.get_mut(id) else {
            return cx.order_external(ExternalOrder::Reject(connection));
        };
        let here = NodeLayout {
            id: NodeId::HEAD.0,
            name: cx.config.local.name().into(),
            ranks: [Rank(0)].into_iter().collect(),
            first_node_rank: 0,
        };
        let slots = pool.nodes().iter().map(|node| node.slots()).sum();
        let layout = job.layout(namespace, &[1], slots, vec![here]);
        let pid = singleton.as_ref().map(|who| who.pid).or(peer.pid);
        job.connected(layout.clone(), pid.unwrap_or(0), cx.now);
        cx.order_external(ExternalOrder::Admit {
            connection,
            layout,
            singleton,
        });
        for held in jobs.iter().filter(|job| kind.is_tool() && job.is_held()) {
            notify_tool(id, RuntimeEvent::Held(held.id), cx);
        }
    }

    /// Another client's job does not wait for a tool that only listens.
    pub(super) fn copy_to_pullers(&self, job: &Job, output: Output, cx: &mut Context) {
        for client in self.clients.values() {
            if client.pulled.contains(&job.id) && job.client != Owner::External(client.root) {
                send(client.root, output, Unclaimed::Drop, cx);
            }
        }
    }

    /// Each is told apart, so that what it has not heard yet is kept for as long as it stays.
    pub(super) fn notify_tools(&self, event: RuntimeEvent, cx: &mut Context) {
        for tool in self.clients.values().filter(|it| it.kind.is_tool()) {
            notify_tool(tool.root, event, cx);
        }
    }

    pub fn job_held(&self, job: &Job, cx: &mut Context) {
        let mut kinds = self.clients.values().map(|client| client.kind);
        if !kinds.any(|kind| matches!(kind, Kind::ParentTool { .. })) {
            cx.notify(job.client, Notice::Held);
        }
        self.notify_tools(RuntimeEvent::Held(job.id), cx);
    }

    pub(super) fn external_ended(
        &mut self,
        job: &Job,
        kind: Kind,
        jobs: &mut Jobs,
        cx: &mut Context,
    ) {
        if let Owner::External(_) = job.client {
            self.gone(job.client, jobs, cx);
        } else if job.stop().is_some() && self.clients.contains_key(&job.client) {
            let due = cx.now + job.spec.options.linger;
            cx.timers.set(Timer::Orphans(job.client), due);
        }
        if let Kind::ParentTool { detached } = kind
            && (!detached || self.parent.waiting.is_some())
            && self.closing.is_none()
        {
            self.close(Cause::ClientGone, jobs, cx);
        }
    }

    /// Whether it is a tool whose daemons get time to report, now that `mpirun` has seen its job end.
    pub(super) fn awaits_daemons(&self, id: Owner, jobs: &Jobs, cx: &Context) -> bool {
        let is_daemon = |job: &JobId| jobs.active(*job).is_some_and(Job::debugs_another);
        let client = self.clients.get(&id).filter(|it| it.kind.is_tool());
        !cx.config.persistent
            && self.closing == Some(Cause::Shutdown)
            && client.is_some_and(|client| client.jobs.iter().any(is_daemon))
    }

    /// A failed singleton's children, or a tool's daemons, have had their time.
    pub fn stop_orphans(&self, id: Owner, jobs: &mut Jobs, cx: &mut Context) {
        if let Some(client) = self.clients.get(&id) {
            let cause = self.closing.clone().filter(|_| client.kind.is_tool());
            let cause = cause.unwrap_or(Cause::Relative(client.root));
            self.stop(id, &cause, Grace::AfterFailure, jobs, cx);
        }
    }
}

/// Passes on what a rank wrote or logged, if a tool or singleton owns its job.
pub fn forward(job: &Job, output: Output, cx: &mut Context) {
    if let Owner::External(namespace) = job.client {
        let is_withheld = job.spec.options.withheld.contains(&output.1);
        let unclaimed = if is_withheld {
            Unclaimed::Keep
        } else {
            Unclaimed::Print
        };
        send(namespace, output, unclaimed, cx);
    }
}

/// A tool or singleton gets the report as the job's stderr.
pub fn report_failure(job: &Job, cause: &Cause, cx: &mut Context) {
    if let Owner::External(namespace) = job.client {
        let text = client::report::cause::report(cause, None, None).render(false);
        let proc = ProcId {
            job: job.id,
            rank: Rank(0),
        };
        send(
            namespace,
            (proc, Channel::Stderr, &text.into()),
            Unclaimed::Print,
            cx,
        );
    }
}

fn send(namespace: JobId, (proc, channel, bytes): Output, unclaimed: Unclaimed, cx: &mut Context) {
    if !bytes.is_empty() {
        let output = (proc, channel, bytes.clone());
        cx.order_external(ExternalOrder::Forward(namespace, output, unclaimed));
    }
}

fn notify_tool(namespace: JobId, event: RuntimeEvent, cx: &mut Context) {
    let order = NodeOrder::NotifyClients(event, vec![Member::all_of(namespace)]);
    cx.order([NodeId::HEAD], order);
}

/// What the client's children inherit. PMIx tells nothing of its own environment.
fn inheritance(peer: &ExternalClient, environment: Environment) -> JobSpec {
    let command = peer.command.as_deref().unwrap_or("(PMIx tool)");
    let app = AppSpec {
        argv: vec![command.into()],
        directory: WorkingDirectory::Inherited(".".into()),
        ..AppSpec::default()
    };
    JobSpec {
        apps: vec![app],
        add_hosts: Vec::new(),
        environment,
        options: JobOptions {
            stdin: Stdin::None,
            // A singleton has chosen its transport, and its children must be able to choose the same.
            skip_probes: peer.kind != ExternalKind::Singleton,
            ..JobOptions::default()
        },
    }
}
