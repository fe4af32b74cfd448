//! A job's ranks as the daemon sees them: it acts on the keeper's reports, and passes them on.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;

use bytes::Bytes;
use nix::errno::Errno;
use state_machine::{
    Channel, ConnectionId, Ending, JobId, LocalEvent, ProcId, Rank, ResourceUsage, Signal,
    SpawnBatch, StartError, StartStep,
};
use tokio::task::spawn_local;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::output::JobOutput;
use super::stdin::Stdin;
use super::{LocalNode, images};
use crate::keeper::protocol::{Delivery, Order, Report, Role};
use crate::os::blocking::BlockingTask;
use crate::os::kill_on_exit::KillOnExit;

/// Descriptors that ranks may not take, so that the daemon can still link, stage and report.
const RESERVED_DESCRIPTORS: usize = 8;
/// A `KillOnExit` is set only while at most one descriptor in this many is in use.
const PLENTY: u64 = 8;

pub(super) struct Ranks {
    /// With their programs' names.
    unstarted: HashMap<Rank, Rc<str>>,
    running: HashMap<Rank, Running>,
    stdin: Option<Stdin>,
    cleared: CancellationToken,
    /// A rank has failed, and so may have left shared memory.
    pub has_failed: bool,
}

#[derive(Default)]
struct Running {
    pmi1: Option<ConnectionId>,
    /// Dropping it stops the feed, which the rank's children might otherwise hold up.
    _stdin: Option<DropGuard>,
    _kill_on_exit: Option<KillOnExit>,
}

impl Ranks {
    /// False if no rank takes stdin.
    pub fn feed(&self, bytes: Bytes) -> bool {
        self.stdin.as_ref().is_some_and(|stdin| stdin.feed(bytes))
    }

    pub fn is_cleared(&self) -> bool {
        self.cleared.is_cancelled()
    }

    /// Completes when no process of the job is left.
    pub fn cleared(&self) -> impl Future<Output = ()> + use<> {
        self.cleared.clone().cancelled_owned()
    }

    /// Notes that the rank has started or never will, and returns its program's name.
    fn end_start(&mut self, rank: Rank) -> Option<Rc<str>> {
        if let Some(stdin) = &mut self.stdin {
            stdin.stop_awaiting(rank);
        }
        self.unstarted.remove(&rank)
    }
}

impl LocalNode {
    pub(super) fn spawn(self: &Rc<Self>, mut batch: Box<SpawnBatch>) {
        let mut jobs = self.jobs.borrow_mut();
        let Some(job) = jobs.get_mut(&batch.job) else {
            return;
        };
        let names: Vec<Rc<str>> = (batch.programs.iter())
            .map(|program| program.argv.first().cloned().unwrap_or_default())
            .map(|name| name.to_string_lossy().into())
            .collect();
        let takers = batch.ranks.iter().filter(|start| start.takes_stdin);
        let takers = takers.map(|start| start.rank).collect();
        job.ranks = Some(Ranks {
            unstarted: (batch.ranks.iter())
                .map(|start| (start.rank, Rc::clone(&names[start.program])))
                .collect(),
            running: HashMap::new(),
            stdin: Stdin::start(batch.job, takers, self.events.clone()),
            cleared: CancellationToken::new(),
            has_failed: false,
        });
        let ranks = batch.ranks.iter().map(|start| start.rank).collect();
        self.keeper
            .queue(&Order::Add(batch.job, ranks, batch.mark.clone()));
        let (directory, events) = (job.directory.clone(), self.events.clone());
        let load = job.cores.load.clone();
        let finding = BlockingTask::start(move || {
            let images = images::find(&mut batch, &directory, &load, &events);
            Order::Spawn(batch, images)
        });
        let node = Rc::clone(self);
        spawn_local(async move { node.keeper.order(&finding.outcome().await) });
    }

    pub(super) async fn serve_keeper(self: Rc<Self>) {
        self.keeper
            .read_reports(|delivery| self.handle_report(delivery))
            .await;
        if self.keeper.is_stopping() {
            return;
        }
        self.kill_for_keeper();
        let pid = self.keeper.pid;
        let why = format!("rankrun's keeper process (pid {pid}), the ranks' parent, was killed");
        self.events.send(LocalEvent::Broken(why));
        let ids: Vec<_> = self.jobs.borrow().keys().copied().collect();
        ids.into_iter().for_each(|id| self.cleared(id));
    }

    fn handle_report(&self, delivery: Delivery) {
        match delivery.report {
            Report::Started { proc, pid, roles } => {
                match delivery.descriptors.filter(|it| self.has_room_after(it)) {
                    Some(ends) => self.started(proc, pid, roles.into_iter().zip(ends)),
                    None => self.refuse(proc),
                }
            }
            Report::NotStarted(proc, error) => {
                self.with_ranks(proc.job, |ranks, _| ranks.end_start(proc.rank));
                self.events.send(LocalEvent::NotStarted(proc, error));
            }
            Report::Exited(proc, ending, usage) => self.exited(proc, ending, usage),
            Report::Cleared {
                job,
                has_background,
            } => {
                if has_background {
                    self.events.send(LocalEvent::Background(job));
                }
                self.cleared(job);
            }
            Report::Signaled(received) if received.is_for_ranks() => {
                self.events.send(LocalEvent::Signaled {
                    signal: received.signal,
                    reached_ranks: true,
                });
                if received.signal == Signal::TERM {
                    let events = self.events.clone();
                    spawn_local(async move {
                        received.sender_gone().await;
                        events.send(LocalEvent::SchedulerGone);
                    });
                }
            }
            Report::Signaled(_) | Report::CleanedUp => {}
        }
    }

    fn with_ranks<T>(
        &self,
        id: JobId,
        act: impl FnOnce(&mut Ranks, &Rc<JobOutput>) -> T,
    ) -> Option<T> {
        let mut jobs = self.jobs.borrow_mut();
        let job = jobs.get_mut(&id)?;
        Some(act(job.ranks.as_mut()?, &job.output))
    }

    /// Whether every rank can still connect. One that could not would fail without saying why.
    fn has_room_after(&self, newest: &[OwnedFd]) -> bool {
        // The kernel hands out the lowest free numbers, so all below these are in use.
        let in_use = newest.iter().map(|it| it.as_raw_fd() as usize + 1).max();
        let ranks = self.running_ranks.get() + 1;
        let to_connect = ranks.saturating_sub(self.connections.pmix_clients());
        let needed = in_use.unwrap_or_default() + to_connect + RESERVED_DESCRIPTORS;
        needed as u64 <= self.keeper.descriptor_limit
    }

    /// Ends a rank for which the daemon has no descriptors.
    fn refuse(&self, proc: ProcId) {
        let order = Order::Signal(proc.job, vec![proc.rank], Signal::KILL);
        self.keeper.order(&order);
        let name = self.with_ranks(proc.job, |ranks, _| ranks.end_start(proc.rank));
        let error = StartError {
            step: StartStep::Create,
            subject: name.flatten().as_deref().unwrap_or_default().into(),
            errno: Errno::EMFILE as i32,
        };
        self.events.send(LocalEvent::NotStarted(proc, error));
    }

    fn started(&self, proc: ProcId, pid: u32, ends: impl Iterator<Item = (Role, OwnedFd)>) {
        let known = self.with_ranks(proc.job, |ranks, output| {
            self.events.send(LocalEvent::Started(proc, pid));
            let mut running = Running::default();
            let mut in_use = 0;
            for (role, end) in ends {
                in_use = end.as_raw_fd() as u64;
                match role {
                    Role::Stdout => output.read(proc, Channel::Stdout, end),
                    Role::Stderr => output.read(proc, Channel::Stderr, end),
                    Role::Stdin => running._stdin = ranks.stdin.as_ref().and_then(|it| it.add(end)),
                    Role::Pmi1 => running.pmi1 = self.connections.add_pmi1(proc, end),
                }
            }
            if in_use <= self.keeper.descriptor_limit / PLENTY {
                running._kill_on_exit = KillOnExit::for_group(pid).ok();
            }
            ranks.end_start(proc.rank);
            ranks.running.insert(proc.rank, running);
        });
        self.running_ranks
            .update(|count| count + usize::from(known.is_some()));
    }

    fn exited(&self, proc: ProcId, ending: Ending, usage: ResourceUsage) {
        let running = self.with_ranks(proc.job, |ranks, _| {
            ranks.has_failed |= ending != Ending::Exited(0);
            ranks.running.remove(&proc.rank)
        });
        let Some(running) = running.flatten() else {
            return;
        };
        self.running_ranks.update(|count| count - 1);
        // A PMI-1 client exits right after it has sent its abort, which is the true cause.
        if let Some(connection) = running.pmi1 {
            self.connections.catch_up(connection);
        }
        self.events.send(LocalEvent::Exited(proc, ending, usage));
    }

    fn cleared(&self, id: JobId) {
        let given_up = self.with_ranks(id, |ranks, _| {
            ranks.cleared.cancel();
            ranks.running.drain().count()
        });
        self.running_ranks
            .update(|count| count - given_up.unwrap_or_default());
    }
}
