//! Tools and singletons. Each is a job of one rank on the head's node, which takes no slot.
//!
//! What a guest spawns belongs to the client of its job. A singleton that started the run has the
//! launcher for that. For any other the head stands in: it passes on output and the causes of
//! failures, and the other notices reach nobody.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use pmix_server::{
    Answer, ConnectionId, ExternalClient, ExternalKind, Member, NodeLayout, ParentAddress,
    RuntimeEvent, Unclaimed,
};

use super::clients::Client;
use super::ending::Haste;
use super::job::{Job, Launched, Part, Proc, State};
use super::launch::layout;
use super::{Head, Timer};
use crate::tree::{GuestOrder, GuestReport, NodeOrder};
use crate::{
    AppSpec, Cause, Channel, ClientId, Environment, JobId, JobOptions, JobSpec, NodeId, Notice,
    ProcId, Rank, Singleton, Stdin, StopAt, WorkingDirectory,
};

/// The daemon counts its clients up from 0. Those that the head stands in for have this bit.
const STAND_IN: u64 = 1 << 63;

#[derive(Default)]
pub struct Guests {
    visits: BTreeMap<JobId, Visit>,
    /// The singleton that started the run, until it connects.
    expected: Option<(JobId, Singleton)>,
    /// The client that waits for the tool which started the run.
    invited: Option<ClientId>,
    /// What that tool asks of the next job.
    stop_at: Option<StopAt>,
    /// The ranks that wait for a debugger.
    held: BTreeMap<JobId, BTreeSet<Rank>>,
}

struct Visit {
    kind: ExternalKind,
    /// The jobs whose output it has asked for.
    tapped: BTreeSet<JobId>,
}

impl Guests {
    pub fn contains(&self, job: JobId) -> bool {
        self.visits.contains_key(&job)
    }

    pub fn is_tool(&self, job: JobId) -> bool {
        (self.visits.get(&job)).is_some_and(|visit| visit.kind != ExternalKind::Singleton)
    }

    /// Whether the job is the singleton that started the run.
    pub fn is_adopted(&self, job: &Job) -> bool {
        self.contains(job.id) && guest_behind(job.client).is_none()
    }

    pub fn direct(&mut self, options: &mut JobOptions) {
        options.stop_at = self.stop_at.take().or(options.stop_at);
    }

    pub fn tap(&mut self, guest: JobId, jobs: Vec<JobId>) -> Answer {
        if let Some(visit) = self.visits.get_mut(&guest) {
            visit.tapped.extend(jobs);
        }
        Answer::Done
    }
}

fn stand_in_for(guest: JobId) -> ClientId {
    ClientId(STAND_IN | u64::from(guest.0))
}

/// The guest for which this client is the head's stand-in.
pub fn guest_behind(ClientId(client): ClientId) -> Option<JobId> {
    (client & STAND_IN != 0).then_some(JobId(client as u32))
}

impl Head {
    pub(super) fn order_about_guest(&mut self, order: GuestOrder) {
        self.out
            .order([NodeId::HEAD], NodeOrder::ExternalClient(order));
    }

    pub(super) fn expect_singleton(&mut self, client: ClientId, spec: JobSpec, who: Singleton) {
        let id = self.open_visit(Some(client), spec);
        if let Some(port) = who.port {
            self.order_about_guest(GuestOrder::Accept(ParentAddress::Singleton { port }));
        }
        self.guests.expected = Some((id, who));
    }

    pub(super) fn call_tool(&mut self, client: ClientId, parent: ParentAddress) {
        self.guests.invited = Some(client);
        self.order_about_guest(GuestOrder::Accept(parent));
    }

    pub(super) fn proceed(&mut self) -> Answer {
        if let Some(client) = self.guests.invited.take() {
            self.out.notify(client, Notice::Finished(0));
        }
        Answer::Done
    }

    pub(super) fn guest_report(&mut self, report: GuestReport) {
        match report {
            GuestReport::ConnectRequest(connection, ..) if self.closing.is_some() => {
                self.order_about_guest(GuestOrder::Reject(connection));
            }
            GuestReport::ConnectRequest(connection, guest, environment) => {
                self.receive(connection, &guest, environment);
            }
            GuestReport::Flushed(guest) => self.consumed(stand_in_for(guest), 1),
            GuestReport::ParentToolGone => self.close(Cause::ClientGone),
        }
    }

    fn open_visit(&mut self, client: Option<ClientId>, spec: JobSpec) -> JobId {
        let id = self.next_job_id();
        let client = client.unwrap_or(stand_in_for(id));
        self.clients.insert(client, Client::new(id, None));
        let job = self.accept(id, client, Arc::new(spec), None);
        self.jobs.insert(id, job);
        id
    }

    fn receive(
        &mut self,
        connection: ConnectionId,
        guest: &ExternalClient,
        environment: Environment,
    ) {
        let is_expected = |(_, who): &mut (JobId, Singleton)| {
            guest.kind == ExternalKind::Singleton && who.namespace == guest.namespace
        };
        let (id, singleton) = match self.guests.expected.take_if(is_expected) {
            Some((id, who)) => (id, Some(who)),
            None => (self.open_visit(None, describe(guest, environment)), None),
        };
        // Those of the run's own form may belong to a later job.
        let is_free = |name: &String| {
            !name.starts_with(&self.config.run.name)
                && self.layouts().all(|layout| layout.namespace != *name)
        };
        let namespace = guest.namespace.clone().filter(is_free);
        let namespace = namespace.unwrap_or_else(|| self.config.run.namespace(id));
        let slots = self.pool.nodes().iter().map(|node| node.slots()).sum();
        let here = NodeLayout {
            id: NodeId::HEAD.0,
            name: self.daemon(NodeId::HEAD).host.name.clone(),
            ranks: [Rank(0)].into_iter().collect(),
            first_node_rank: 0,
        };
        let Some(job) = self.jobs.get_mut(&id) else {
            return self.order_about_guest(GuestOrder::Reject(connection));
        };
        let layout = Arc::new(layout(job, namespace, &[1], slots, vec![here]));
        let proc = Proc {
            node: NodeId::HEAD,
            pid: singleton
                .as_ref()
                .map(|who| who.pid)
                .or(guest.pid)
                .unwrap_or(0),
            status: None,
            initialized: true,
        };
        let part = Part {
            live: 1,
            ..Part::default()
        };
        let parts = [(NodeId::HEAD, part)].into();
        job.state = State::Launched(Box::new(Launched {
            starting_parts: 0,
            ..Launched::new(self.out.now, layout.clone(), vec![proc], parts)
        }));
        let (kind, tapped) = (guest.kind, BTreeSet::new());
        self.guests.visits.insert(id, Visit { kind, tapped });
        if let ExternalKind::ParentTool { stop_at, .. } = kind {
            self.guests.stop_at = stop_at;
        }
        self.order_about_guest(GuestOrder::Welcome {
            connection,
            layout,
            singleton,
        });
        let held = self.guests.held.keys().filter(|&&job| self.is_held(job));
        for job in held.copied().collect::<Vec<_>>() {
            self.tell_tool(id, RuntimeEvent::Held(job));
        }
    }

    /// Passes on what a rank wrote or logged, if its client is a stand-in. Returns the guest.
    pub(super) fn pass_to_guest(
        &mut self,
        client: ClientId,
        (proc, channel, bytes): (ProcId, Channel, Bytes),
    ) -> Option<JobId> {
        let guest = guest_behind(client)?;
        let unclaimed = match self.jobs.get(&proc.job) {
            Some(job) if job.spec.options.withheld.contains(&channel) => Unclaimed::Keep,
            _ => Unclaimed::Print,
        };
        self.forward(guest, (proc, channel, bytes), unclaimed);
        Some(guest)
    }

    pub(super) fn explain_to_guest(&mut self, client: ClientId, job: JobId, cause: &Cause) {
        if guest_behind(client).is_some() {
            let report = client::report::cause::report(cause, None, None)
                .render(false)
                .into();
            self.pass_to_guest(
                client,
                (ProcId { job, rank: Rank(0) }, Channel::Stderr, report),
            );
        }
    }

    /// Another client's job does not wait for a tool that only listens.
    pub(super) fn copy_to_tools(&mut self, proc: ProcId, channel: Channel, bytes: &Bytes) {
        let owner = self.jobs.get(&proc.job).map(|job| job.client);
        let listeners = self.guests.visits.iter().filter(|&(&guest, visit)| {
            visit.tapped.contains(&proc.job) && owner != Some(stand_in_for(guest))
        });
        for guest in listeners.map(|(&guest, _)| guest).collect::<Vec<_>>() {
            self.forward(guest, (proc, channel, bytes.clone()), Unclaimed::Drop);
        }
    }

    fn forward(&mut self, guest: JobId, output: (ProcId, Channel, Bytes), unclaimed: Unclaimed) {
        if !output.2.is_empty() {
            self.order_about_guest(GuestOrder::Forward(guest, output, unclaimed));
        }
    }

    /// Each is told apart, so that what it has not heard yet is kept for as long as it stays.
    pub(super) fn tell_tools(&mut self, news: RuntimeEvent) {
        let guests = self.guests.visits.keys();
        for guest in guests.copied().collect::<Vec<_>>() {
            self.tell_tool(guest, news);
        }
    }

    fn tell_tool(&mut self, guest: JobId, news: RuntimeEvent) {
        if self.guests.is_tool(guest) {
            let order = NodeOrder::Announce(news, vec![Member::all_of(guest)]);
            self.out.order([NodeId::HEAD], order);
        }
    }

    /// Once every rank of the job has started.
    pub(super) fn announce_launch(&mut self, id: JobId) {
        self.tell_tools(RuntimeEvent::Launched(id));
        let Some((job, launched)) = self.jobs.get(&id).and_then(|it| Some((it, it.launched()?)))
        else {
            return;
        };
        if job.spec.options.stop_at == Some(StopAt::Exec) {
            let ranks = (0..launched.layout.size()).map(Rank);
            self.guests.held.insert(id, ranks.collect());
        }
        self.announce_if_held(id);
    }

    pub(super) fn rank_held(&mut self, id: JobId, rank: Rank) {
        if self.guests.held.entry(id).or_default().insert(rank) {
            self.announce_if_held(id);
        }
    }

    fn is_held(&self, id: JobId) -> bool {
        let held = self.guests.held.get(&id).map(BTreeSet::len);
        let launched = self.jobs.get(&id).and_then(Job::launched);
        launched.is_some_and(|it| it.starting_parts == 0 && held == Some(it.procs.len()))
    }

    fn announce_if_held(&mut self, id: JobId) {
        if let Some(job) = self.jobs.get(&id).filter(|_| self.is_held(id)) {
            let mut kinds = self.guests.visits.values().map(|visit| visit.kind);
            if !kinds.any(|kind| matches!(kind, ExternalKind::ParentTool { .. })) {
                self.out.notify(job.client, Notice::Held);
            }
            self.tell_tools(RuntimeEvent::Held(id));
        }
    }

    /// After any job has ended.
    pub(super) fn update_guests(&mut self, job: &Job) {
        self.guests.held.remove(&job.id);
        for visit in self.guests.visits.values_mut() {
            visit.tapped.remove(&job.id);
        }
        let Some(visit) = self.guests.visits.remove(&job.id) else {
            return;
        };
        if guest_behind(job.client).is_some() {
            self.client_gone(job.client);
        } else if self.clients.contains_key(&job.client) {
            let due = self.out.now + job.spec.options.linger;
            self.out.timers.set(Timer::Orphans(job.client), due);
        }
        if let ExternalKind::ParentTool { detached, .. } = visit.kind
            && (!detached || self.guests.invited.is_some())
            && self.closing.is_none()
        {
            self.close(Cause::ClientGone);
        }
    }

    /// A singleton's children have had their time to follow it.
    pub(super) fn end_orphans(&mut self, client: ClientId) {
        if let Some(root) = self.clients.get(&client).map(|client| client.root) {
            self.stop_client(client, &Cause::Relative(root), Haste::AfterFailure);
        }
    }
}

/// What the guest's children inherit. PMIx tells nothing of its own environment.
fn describe(guest: &ExternalClient, environment: Environment) -> JobSpec {
    let command = guest.command.as_deref().unwrap_or("(PMIx tool)");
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
            skip_probes: guest.kind != ExternalKind::Singleton,
            ..JobOptions::default()
        },
    }
}
