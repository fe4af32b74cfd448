//! A job's ranks as the daemon sees them: it acts on the keeper's reports, and passes them on.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use nix::errno::Errno;
use state_machine::{
    Channel, ConnectionId, Ending, JobId, LocalEvent, ProcId, Program, Rank, ResourceUsage, Signal,
    SpawnBatch, StartError, StartStep, WindowSize,
};
use tokio::task::spawn_local;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::crashes::{CrashWatch, Holding, Pause};
use super::output::JobOutput;
use super::stdin::Stdin;
use super::{LocalNode, attachment, images};
use crate::keeper::protocol::{Delivery, Order, Report, Role};
use crate::keeper::set_window_size;
use crate::os::blocking::BlockingTask;
use crate::os::core_file;
use crate::os::kill_on_exit::KillOnExit;

/// Descriptors that ranks may not take, so that the daemon can still link, stage and report.
const RESERVED_DESCRIPTORS: usize = 8;
/// A `KillOnExit` is set only while at most one descriptor in this many is in use.
const PLENTY: u64 = 8;
/// A file server that does not answer must not hold up the news of a crash.
const AWAIT_CORE: Duration = Duration::from_secs(2);

pub(super) struct Ranks {
    unstarted: HashMap<Rank, Rc<Command>>,
    pub running: HashMap<Rank, Running>,
    stdin: Option<Stdin>,
    /// Its only process has an interactive one.
    has_terminal: bool,
    holding: Option<Holding>,
    /// Of the watch on the rank beside which it runs.
    pub pause: Option<Pause>,
    cleared: CancellationToken,
    /// A rank has failed, and so may have left shared memory.
    pub has_failed: bool,
}

#[derive(Default)]
struct Command {
    name: String,
    directory: PathBuf,
}

#[derive(Default)]
pub(super) struct Running {
    pub pid: u32,
    pub crash_watch: Option<CrashWatch>,
    command: Rc<Command>,
    terminal: Option<OwnedFd>,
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

    /// Notes that the rank has started or never will, and returns its command.
    fn end_start(&mut self, rank: Rank) -> Option<Rc<Command>> {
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
        let command = |program: &Program| Command {
            name: (program.argv.first()).map_or_else(String::new, |it| it.to_string_lossy().into()),
            directory: (program.directory.path()).map_or(job.directory.clone(), Into::into),
        };
        let commands = Vec::from_iter(batch.programs.iter().map(command).map(Rc::new));
        let has_terminal = batch.terminal().is_some();
        let takers = batch.ranks.iter().filter(|start| start.takes_stdin);
        let takers = takers.map(|start| start.rank).collect();
        job.ranks = Some(Ranks {
            unstarted: (batch.ranks.iter())
                .map(|start| (start.rank, Rc::clone(&commands[start.program])))
                .collect(),
            running: HashMap::new(),
            stdin: Stdin::start(batch.job, takers, has_terminal, self.events.clone()),
            has_terminal,
            holding: Holding::of(&batch),
            pause: None,
            cleared: CancellationToken::new(),
            has_failed: false,
        });
        let ranks = batch.ranks.iter().map(|start| start.rank).collect();
        if batch.attachment.is_some() {
            batch.mark = attachment::mark(&batch);
        }
        self.keeper
            .orders
            .queue(&Order::Add(batch.job, ranks, batch.mark.clone()));
        let (directory, events) = (job.directory.clone(), self.events.clone());
        let (load, topology) = (job.cores.load.clone(), self.whole_topology.clone());
        let orders = Arc::clone(&self.keeper.orders);
        let find = move |mut batch: Box<SpawnBatch>, target| {
            BlockingTask::start(move || {
                let images = match attachment::adapt(&mut batch, target) {
                    Ok(()) => images::find(&mut batch, &directory, &load, &topology, &events),
                    Err(error) => [(0, Err(error))].into(),
                };
                orders.send(&Order::Spawn(batch, images));
            });
        };
        if batch.attachment.is_none() {
            return find(batch, None);
        }
        let node = Rc::clone(self);
        spawn_local(async move {
            let target = node.join_target(&batch).await;
            find(batch, target);
        });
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
            }
            Report::Signaled(_) | Report::CleanedUp => {}
        }
    }

    pub(super) fn with_ranks<T>(
        &self,
        id: JobId,
        act: impl FnOnce(&mut Ranks, &Rc<JobOutput>) -> T,
    ) -> Option<T> {
        let mut jobs = self.jobs.borrow_mut();
        let job = jobs.get_mut(&id)?;
        Some(act(job.ranks.as_mut()?, &job.output))
    }

    pub(super) fn with_running<T>(
        &self,
        proc: ProcId,
        act: impl FnOnce(&Running) -> T,
    ) -> Option<T> {
        self.with_ranks(proc.job, |ranks, _| ranks.running.get(&proc.rank).map(act))?
    }

    pub(super) fn resize(&self, job: JobId, size: WindowSize) {
        self.with_running(ProcId { job, rank: Rank(0) }, |running| {
            (running.terminal.as_ref()).map(|terminal| set_window_size(terminal, size))
        });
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
        self.keeper.orders.send(&order);
        let command = self.with_ranks(proc.job, |ranks, _| ranks.end_start(proc.rank));
        let error = StartError {
            step: StartStep::Create,
            subject: command.flatten().unwrap_or_default().name.clone(),
            errno: Errno::EMFILE as i32,
        };
        self.events.send(LocalEvent::NotStarted(proc, error));
    }

    fn started(&self, proc: ProcId, pid: u32, ends: impl Iterator<Item = (Role, OwnedFd)>) {
        let known = self.with_ranks(proc.job, |ranks, output| {
            self.events.send(LocalEvent::Started(proc, pid));
            let mut running = Running {
                pid,
                crash_watch: (ranks.holding)
                    .map(|it| CrashWatch::start(proc, pid, it, self.events.clone())),
                ..Running::default()
            };
            let mut in_use = 0;
            for (role, end) in ends {
                in_use = end.as_raw_fd() as u64;
                if ranks.has_terminal && role == Role::Stdout {
                    running.terminal = end.try_clone().ok();
                }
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
            running.command = ranks.end_start(proc.rank).unwrap_or_default();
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
        let exited = LocalEvent::Exited(proc, ending, usage);
        let Ending::Signaled {
            signal,
            core_dumped: true,
            ..
        } = ending
        else {
            return self.events.send(exited);
        };
        let (pid, directory) = (running.pid, running.command.directory.clone());
        let search = BlockingTask::start(move || core_file::find(pid, signal, &directory));
        let events = self.events.clone();
        spawn_local(async move {
            if let Ok(Some(core)) = timeout(AWAIT_CORE, search.outcome()).await {
                events.send(LocalEvent::CoreDumped(proc, core));
            }
            events.send(exited);
        });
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
