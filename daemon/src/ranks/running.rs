//! A job's ranks as the daemon sees them: it acts on the keeper's reports, and passes them on.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;

use bytes::Bytes;
use nix::errno::Errno;
use state_machine::{
    Channel, ConnectionId, Ending, JobId, LocalEvent, ProcId, Rank, Signal, SpawnBatch, StartError,
    StartStep,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Parts;
use super::output::Gate;
use super::stdin::Stdin;
use crate::keeper::protocol::{Delivery, Order, Report, Role};
use crate::os::kill_on_exit::KillOnExit;

/// Descriptors that ranks may not take, so that the daemon can still link, stage and report.
const RESERVED_DESCRIPTORS: usize = 8;
/// Tripwires are set only while at most one descriptor in this many is in use.
const PLENTY: u64 = 8;

pub(super) struct Ranks {
    /// With their programs' names.
    unstarted: HashMap<Rank, Rc<str>>,
    running: HashMap<Rank, Running>,
    stdin: Option<Stdin>,
    cleared: CancellationToken,
}

#[derive(Default)]
struct Running {
    pmi1: Option<ConnectionId>,
    /// Dropping it stops the feed, which the rank's children might otherwise hold up.
    _stdin: Option<DropGuard>,
    _tripwire: Option<KillOnExit>,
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
    fn settle(&mut self, rank: Rank) -> Option<Rc<str>> {
        if let Some(stdin) = &mut self.stdin {
            stdin.stop_awaiting(rank);
        }
        self.unstarted.remove(&rank)
    }
}

impl Parts {
    pub(super) fn spawn(&self, batch: Box<SpawnBatch>) {
        let mut jobs = self.jobs.borrow_mut();
        let Some(job) = jobs.by_id.get_mut(&batch.job) else {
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
            stdin: Stdin::start(batch.job, takers, self.news.clone()),
            cleared: CancellationToken::new(),
        });
        let scratch = job.directory.clone().into();
        self.keeper.order(&Order::Spawn { batch, scratch });
    }

    pub(super) async fn follow_keeper(self: Rc<Self>) {
        self.keeper.follow(|delivery| self.hear(delivery)).await;
        if self.keeper.is_dismissed() {
            return;
        }
        self.kill_for_keeper();
        let pid = self.keeper.pid;
        let why = format!("rankrun's keeper process (pid {pid}), the ranks' parent, was killed");
        self.news.send(LocalEvent::Broken(why));
        let ids: Vec<_> = self.jobs.borrow().by_id.keys().copied().collect();
        ids.into_iter().for_each(|id| self.cleared(id));
    }

    fn hear(&self, delivery: Delivery) {
        match delivery.report {
            Report::Started { proc, pid, roles } => {
                match delivery.descriptors.filter(|it| self.has_room_after(it)) {
                    Some(ends) => self.started(proc, pid, roles.into_iter().zip(ends)),
                    None => self.disown(proc),
                }
            }
            Report::Remark(id, remark) => self.news.send(LocalEvent::Remark(id, remark)),
            Report::OtherDirectory(id, used) => {
                self.news.send(LocalEvent::OtherDirectory(id, used))
            }
            Report::NotStarted(proc, error) => {
                self.with_ranks(proc.job, |ranks, _| ranks.settle(proc.rank));
                self.news.send(LocalEvent::NotStarted(proc, error));
            }
            Report::Exited(proc, ending) => self.exited(proc, ending),
            Report::Cleared {
                job,
                has_background,
            } => {
                if has_background {
                    self.news.send(LocalEvent::Background(job));
                }
                self.cleared(job);
            }
            Report::Signaled(received) if received.is_for_ranks() => {
                self.news.send(LocalEvent::Signaled {
                    signal: received.signal,
                    reached_ranks: true,
                });
                if received.signal == Signal::TERM {
                    let news = self.news.clone();
                    tokio::task::spawn_local(async move {
                        received.sender_gone().await;
                        news.send(LocalEvent::SchedulerGone);
                    });
                }
            }
            Report::Signaled(_) | Report::CleanedUp => {}
        }
    }

    fn with_ranks<T>(&self, id: JobId, act: impl FnOnce(&mut Ranks, &Rc<Gate>) -> T) -> Option<T> {
        let mut jobs = self.jobs.borrow_mut();
        let job = jobs.by_id.get_mut(&id)?;
        Some(act(job.ranks.as_mut()?, &job.gate))
    }

    /// Whether every rank can still connect. One that could not would fail without saying why.
    fn has_room_after(&self, newest: &[OwnedFd]) -> bool {
        // The kernel hands out the lowest free numbers, so all below these are in use.
        let in_use = newest.iter().map(|it| it.as_raw_fd() as usize + 1).max();
        let ranks = self.jobs.borrow().running_ranks + 1;
        let to_connect = ranks.saturating_sub(self.connections.dialled());
        let needed = in_use.unwrap_or_default() + to_connect + RESERVED_DESCRIPTORS;
        needed as u64 <= self.keeper.descriptor_limit
    }

    /// Ends a rank for which the daemon has no descriptors.
    fn disown(&self, proc: ProcId) {
        let order = Order::Signal(proc.job, vec![proc.rank], Signal::KILL);
        self.keeper.order(&order);
        let name = self.with_ranks(proc.job, |ranks, _| ranks.settle(proc.rank));
        let error = StartError {
            step: StartStep::Create,
            subject: name.flatten().as_deref().unwrap_or_default().into(),
            errno: Errno::EMFILE as i32,
        };
        self.news.send(LocalEvent::NotStarted(proc, error));
    }

    fn started(&self, proc: ProcId, pid: u32, ends: impl Iterator<Item = (Role, OwnedFd)>) {
        let known = self.with_ranks(proc.job, |ranks, gate| {
            self.news.send(LocalEvent::Started(proc, pid));
            let mut running = Running::default();
            let mut in_use = 0;
            for (role, end) in ends {
                in_use = end.as_raw_fd() as u64;
                match role {
                    Role::Stdout => gate.read(proc, Channel::Stdout, end),
                    Role::Stderr => gate.read(proc, Channel::Stderr, end),
                    Role::Stdin => running._stdin = ranks.stdin.as_ref().and_then(|it| it.add(end)),
                    Role::Pmi1 => running.pmi1 = self.connections.add_pmi1(proc, end),
                }
            }
            if in_use <= self.keeper.descriptor_limit / PLENTY {
                running._tripwire = KillOnExit::for_group(pid).ok();
            }
            ranks.settle(proc.rank);
            ranks.running.insert(proc.rank, running);
        });
        self.jobs.borrow_mut().running_ranks += usize::from(known.is_some());
    }

    fn exited(&self, proc: ProcId, ending: Ending) {
        let running = self.with_ranks(proc.job, |ranks, _| ranks.running.remove(&proc.rank));
        let Some(running) = running.flatten() else {
            return;
        };
        self.jobs.borrow_mut().running_ranks -= 1;
        // A PMI-1 client exits right after it has sent its abort, which is the true cause.
        if let Some(connection) = running.pmi1 {
            self.connections.catch_up(connection);
        }
        self.news.send(LocalEvent::Exited(proc, ending));
    }

    fn cleared(&self, id: JobId) {
        let given_up = self.with_ranks(id, |ranks, _| {
            ranks.cleared.cancel();
            ranks.running.drain().count()
        });
        self.jobs.borrow_mut().running_ranks -= given_up.unwrap_or_default();
    }
}
