//! Clients' requests, and the end of the run.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use pmix_server::Answer;

use super::daemons::Link;
use super::ending::Haste;
use super::job::Job;
use super::{Command, Head, Timer};
use crate::tree::{NodeOrder, Order, Requester};
use crate::{
    Cause, ClientId, JobId, JobOptions, JobSpec, NodeId, Notice, Request, Signal, Warning,
};

/// A client that submitted a job.
pub struct Client {
    /// Its job and those spawned from it, while they last.
    pub jobs: BTreeSet<JobId>,
    /// The job that it submitted, which takes its input.
    pub root: JobId,
    /// From the first cause.
    pub status: Option<u8>,
    pub time_limit: Option<Duration>,
    /// It has asked once that its jobs be stopped.
    stopped: bool,
    /// The credit of each notice that it has not dealt with, and for output whose that is.
    pub unconsumed: VecDeque<(Option<(JobId, NodeId)>, usize)>,
    /// Answers that wait for the backlog to shrink, since their calls have added to it.
    pub withheld: Vec<(Requester, Answer)>,
    pub backlog: usize,
    /// It kept someone else waiting, so its output is dropped.
    pub given_up: bool,
    /// Jobs that get no output credit until the backlog has shrunk.
    pub muted: Vec<JobId>,
    pub told_of_directory: bool,
    /// Where its jobs left processes running, which live only if all of them succeed.
    pub background: Vec<(NodeId, JobId)>,
}

impl Client {
    pub fn new(root: JobId, time_limit: Option<Duration>) -> Self {
        Self {
            jobs: BTreeSet::new(),
            root,
            status: None,
            time_limit,
            stopped: false,
            unconsumed: VecDeque::new(),
            backlog: 0,
            withheld: Vec::new(),
            given_up: false,
            muted: Vec::new(),
            told_of_directory: false,
            background: Vec::new(),
        }
    }
}

impl Head {
    pub fn request(&mut self, client: ClientId, request: Request) {
        let is_new = !self.clients.contains_key(&client);
        match request {
            Request::Submit(spec) | Request::Singleton(spec, _)
                if is_new && spec.apps.is_empty() =>
            {
                self.refuse(client, Cause::Refused("the job has no program".into()));
            }
            Request::Singleton(spec, who) if is_new => self.expect_singleton(client, *spec, who),
            Request::ConnectToTool(parent) if is_new => self.call_tool(client, parent),
            Request::Submit(mut spec) if is_new => {
                self.guests.direct(&mut spec.options);
                let job = self.next_job_id();
                self.open_with_job(client, job, *spec);
            }
            Request::StartDaemons { .. } if is_new && self.jobs.contains_key(&JobId::DAEMONS) => {
                self.refuse(
                    client,
                    Cause::Refused("the daemons are being started already".into()),
                );
            }
            Request::StartDaemons { trace } if is_new => {
                let options = JobOptions {
                    trace,
                    ..JobOptions::default()
                };
                self.open_with_job(
                    client,
                    JobId::DAEMONS,
                    JobSpec {
                        options,
                        ..JobSpec::default()
                    },
                );
            }
            Request::Status { stacks } => self.survey_run(client, stacks),
            Request::Kill(id) if is_new => match self.jobs.get_mut(&id) {
                Some(job) => {
                    job.killers.push(client);
                    self.fail(id, Cause::Killed);
                }
                None => self.refuse(
                    client,
                    Cause::Refused(format!("no job {id} is queued or running")),
                ),
            },
            Request::Shutdown => self.close(Cause::Shutdown),
            Request::Terminate => {
                for job in Vec::from_iter(self.jobs.keys().copied()) {
                    self.scheduler_signal(job, Signal::TERM, None);
                }
                if self.closing.is_none() {
                    self.close(Cause::Scheduler(Signal::TERM));
                }
            }
            Request::Input(feed, bytes) => self.input(client, feed, bytes),
            Request::Consumed(pieces) => self.consumed(client, pieces),
            Request::Signal(signal) => {
                for job in self.jobs_of(client) {
                    self.forward_signal(job, signal);
                }
            }
            Request::Stop(cause) => {
                let again = self
                    .clients
                    .get_mut(&client)
                    .is_some_and(|client| std::mem::replace(&mut client.stopped, true));
                self.stop_client(
                    client,
                    &cause,
                    if again {
                        Haste::AtOnce
                    } else {
                        Haste::of(&cause)
                    },
                );
            }
            // A connection has one opening request.
            Request::Submit(_)
            | Request::Singleton(..)
            | Request::ConnectToTool(_)
            | Request::StartDaemons { .. }
            | Request::Kill(_) => {}
        }
    }

    pub fn client_gone(&mut self, client: ClientId) {
        self.consumed(client, u32::MAX);
        let jobs = self.jobs_of(client);
        self.remove_client(client);
        self.stop_all(jobs, &Cause::ClientGone, Haste::AfterFailure);
    }

    fn remove_client(&mut self, client: ClientId) {
        if let Some(gone) = self.clients.remove(&client) {
            let has_succeeded = gone.status.is_none() && gone.jobs.is_empty();
            for (node, job) in gone.background {
                self.settle_background(node, job, has_succeeded);
            }
        }
        self.out.timers.cancel(Timer::TimeLimit(client));
        self.out.timers.cancel(Timer::Orphans(client));
    }

    /// A client that has gone has not seen its jobs succeed.
    pub(super) fn note_background(&mut self, node: NodeId, id: JobId) {
        match (self.jobs.get(&id)).and_then(|job| self.clients.get_mut(&job.client)) {
            Some(client) => client.background.push((node, id)),
            None => self.settle_background(node, id, false),
        }
    }

    fn settle_background(&mut self, node: NodeId, job: JobId, keep: bool) {
        if self.is_alive(node) {
            self.out.order([node], NodeOrder::Background { job, keep });
        }
    }

    pub(super) fn next_job_id(&mut self) -> JobId {
        self.last_job = JobId(self.last_job.0 + 1);
        self.last_job
    }

    fn open_with_job(&mut self, client: ClientId, job: JobId, spec: JobSpec) {
        if let Some(cause) = &self.closing {
            return self.refuse(client, cause.clone());
        }
        self.clients
            .insert(client, Client::new(job, spec.options.timeout));
        self.submit(job, client, Arc::new(spec), None);
    }

    fn refuse(&mut self, client: ClientId, cause: Cause) {
        let status = cause.status();
        self.out.notify(client, Notice::Failed { job: None, cause });
        self.out.notify(client, Notice::Finished(status));
    }

    pub(super) fn jobs_of(&self, client: ClientId) -> Vec<JobId> {
        self.clients
            .get(&client)
            .into_iter()
            .flat_map(|client| client.jobs.iter().copied())
            .collect()
    }

    pub(super) fn stop_client(&mut self, id: ClientId, cause: &Cause, haste: Haste) {
        let Some(client) = self.clients.get_mut(&id) else {
            return;
        };
        // Even a job that only has output left to deliver has not ended well now.
        client.status.get_or_insert(cause.status());
        self.stop_all(self.jobs_of(id), cause, haste);
    }

    /// After the job has ended.
    pub(super) fn finish_clients(&mut self, job: &Job) {
        if let Some(client) = self.clients.get_mut(&job.client) {
            client.jobs.remove(&job.id);
            if client.jobs.is_empty() {
                self.out
                    .notify(job.client, Notice::Finished(client.status.unwrap_or(0)));
                self.remove_client(job.client);
            }
        }
        for &killer in &job.killers {
            self.out.notify(killer, Notice::Finished(0));
        }
        self.exit_if_closed();
    }

    pub(super) fn tell_all(&mut self, notice: &Notice) {
        for &id in self.clients.keys() {
            self.out.notify(id, notice.clone());
        }
    }

    /// Warns the clients whose jobs run on the node or below it.
    pub(super) fn warn_users_of(&mut self, node: NodeId, warning: &Warning) {
        let is_below = |other| self.shape.lineage(other).any(|step| step == node);
        let jobs = self
            .jobs
            .values()
            .filter(|job| job.open_nodes().any(is_below));
        for client in jobs.map(|job| job.client).collect::<BTreeSet<_>>() {
            self.out.warn(client, warning.clone());
        }
    }

    pub(super) fn close(&mut self, cause: Cause) {
        let haste = if std::mem::replace(&mut self.was_shut_down, cause == Cause::Shutdown) {
            Haste::AtOnce
        } else {
            Haste::Gently
        };
        let cause = self.closing.get_or_insert(cause).clone();
        for client in self.clients.keys().copied().collect::<Vec<_>>() {
            self.stop_all(self.jobs_of(client), &cause, haste);
        }
        self.exit_if_closed();
    }

    /// The head's own node is broken, so no job can be seen to its end. Each daemon kills its
    /// ranks as it exits.
    pub(super) fn close_at_once(&mut self, cause: Cause) {
        for (id, client) in std::mem::take(&mut self.clients) {
            self.out.notify(
                id,
                Notice::Failed {
                    job: Some(client.root),
                    cause: cause.clone(),
                },
            );
            self.out.notify(
                id,
                Notice::Finished(client.status.filter(|&status| status != 0).unwrap_or(1)),
            );
        }
        self.closing = Some(cause);
        self.exit();
    }

    fn exit_if_closed(&mut self) {
        if self.closing.is_some() && self.jobs.is_empty() {
            self.exit();
        }
    }

    fn exit(&mut self) {
        let mut linked = Vec::new();
        for node in (1..self.daemons.len() as u32).map(NodeId) {
            let daemon = self.daemon(node);
            if matches!(daemon.link, Link::Linked(_)) && !daemon.silent {
                linked.push(node);
            } else {
                self.abandon(node);
            }
        }
        self.out.order(linked, Order::Exit);
        let why = match &self.closing {
            Some(Cause::NodeLost { why, .. }) => Some(why.clone()),
            _ => None,
        };
        self.out.commands.push_back(Command::Exit(why));
    }
}
