//! A node's jobs, sockets and pipes, as the daemon's I/O would present them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use placement::{CpuSet, Object, Topology};
use rankrun_state_machine::{
    Channel, ConnectionId, Ending, Endpoints, Event, Hardware, InputKind, JobId, LocalEffect,
    LocalEvent, NodeInfo, Orphans, Prepared, ProcId, Rank, STARTED_BY_SCHEDULER, Signal,
};

use crate::rank::{Proc, Sender};
use crate::script::{self, Step};
use crate::world::{Action, HEAD, Process, World};

pub enum NodeAction {
    Start(ProcId),
    Continue(ProcId),
    Pump(JobId),
    PumpOne(ProcId),
    /// The keeper's report, which may overtake what the rank last wrote to its socket.
    Reap(ProcId, Ending),
    CloseSocket(ProcId),
    Write(ProcId, Bytes),
    Flushed(ConnectionId),
    Released(JobId),
    /// The scheduler signals the daemon.
    SignalDaemon(Signal),
    /// The scheduler signals the ranks, and then their keeper.
    SignalAll(Signal),
    SignalKeeper(Signal),
}

#[derive(Default)]
pub struct LocalState {
    pub jobs: BTreeMap<JobId, Job>,
    /// The jobs that have left a process running, until it is killed or kept.
    pub background: BTreeSet<JobId>,
    pub sockets: BTreeMap<ConnectionId, ProcId>,
    released: BTreeSet<JobId>,
    last_socket: u64,
}

impl LocalState {
    pub fn new_socket(&mut self) -> ConnectionId {
        self.last_socket += 1;
        ConnectionId(self.last_socket)
    }
}

#[derive(Default)]
pub struct Job {
    pub procs: BTreeMap<Rank, Proc>,
    cpus: CpuSet,
    credit: usize,
    orphans_killed: bool,
    pub input: usize,
    pub input_ended: bool,
}

impl World {
    pub fn become_ready(&mut self, process: Process) {
        let cpus = || {
            (0..self.cluster.cores)
                .map(|cpu| CpuSet::from_iter([cpu]))
                .collect::<Vec<_>>()
        };
        let levels = [
            (Object::Package, vec![(0..self.cluster.cores).collect()]),
            (Object::Core, cpus()),
            (Object::HwThread, cpus()),
        ];
        let is_task = self.cluster.has_scheduler && process != HEAD;
        let here = NodeInfo {
            hostname: self.daemons[process].host.clone(),
            pid: 1000 + process as u32,
            uid: 1000,
            environment: is_task
                .then_some((STARTED_BY_SCHEDULER, "1"))
                .into_iter()
                .collect(),
            topology: Arc::new(Topology::new(levels, Vec::new())),
            hardware: Hardware::default(),
            endpoints: Endpoints::default(),
        };
        self.later(2000, process, LocalEvent::Ready(Box::new(here)));
    }

    fn later(&mut self, usual_micros: u64, process: Process, event: LocalEvent) {
        self.after(usual_micros, process, Action::Event(Event::Local(event)));
    }

    pub fn soon(&mut self, usual_micros: u64, process: Process, action: NodeAction) {
        self.after(usual_micros, process, Action::Node(action));
    }

    pub fn report(&mut self, process: Process, event: LocalEvent) {
        self.feed(process, Event::Local(event));
    }

    pub fn job(&mut self, process: Process, job: JobId) -> Option<&mut Job> {
        self.daemons[process].local.jobs.get_mut(&job)
    }

    pub fn proc(&mut self, process: Process, proc: ProcId) -> Option<&mut Proc> {
        self.job(process, proc.job)?.procs.get_mut(&proc.rank)
    }

    pub fn local_effect(&mut self, process: Process, effect: LocalEffect) {
        match effect {
            LocalEffect::Prepare(id, preparation) => {
                let cpus = preparation
                    .bindings
                    .iter()
                    .flatten()
                    .flat_map(CpuSet::iter)
                    .collect();
                let jobs = &mut self.daemons[process].local.jobs;
                assert!(
                    jobs.values().all(|other| !other.cpus.intersects(&cpus)),
                    "two jobs share a core"
                );
                assert!(
                    jobs.insert(
                        id,
                        Job {
                            cpus,
                            ..Job::default()
                        }
                    )
                    .is_none(),
                    "job {id} was launched twice"
                );
                let bindings = preparation
                    .bindings
                    .into_iter()
                    .map(|cpus| Some((cpus?, String::new())))
                    .collect();
                let prepared = Prepared {
                    bindings,
                    port: preparation.wants_port.then_some(29500),
                    ..Prepared::default()
                };
                self.later(50, process, LocalEvent::Prepared(id, Ok(prepared)));
            }
            LocalEffect::Spawn(batch) => self.spawn(process, &batch),
            LocalEffect::Signal(job, ranks, signal) | LocalEffect::Relay(job, ranks, signal) => {
                ranks.into_iter().for_each(|rank| {
                    self.signal(process, ProcId { job, rank }, signal, Sender::Daemon)
                });
            }
            LocalEffect::Credit(id, bytes) => {
                self.job(process, id)
                    .expect("credit for a released job")
                    .credit += bytes;
                self.soon(10, process, NodeAction::Pump(id));
            }
            LocalEffect::Input(id, feed, bytes) => self.take_input(process, id, feed, &bytes),
            LocalEffect::Kill(id, orphans) => {
                if orphans == Orphans::All {
                    self.kill_background(process, id);
                }
                if let Some(job) = self.job(process, id) {
                    job.orphans_killed = true;
                    self.soon(10, process, NodeAction::Pump(id));
                }
            }
            LocalEffect::Keep(id) => {
                let is_left = self.daemons[process].local.background.remove(&id);
                assert!(is_left, "job {id} has nothing to keep");
                self.note_background(id, true);
            }
            LocalEffect::Release(id, orphans) => self.release(process, id, orphans),
            LocalEffect::Send(socket, bytes) => {
                if let Some(&proc) = self.daemons[process].local.sockets.get(&socket) {
                    self.check_reply(process, proc, bytes);
                } else if process == HEAD && self.tools.contains_key(&socket) {
                    self.tool_receives(socket, bytes);
                }
            }
            LocalEffect::Flush(socket) => self.flush_to_tool(socket),
            LocalEffect::Close(socket) => {
                // An MPI library dies when it loses its server.
                if let Some(&proc) = self.daemons[process].local.sockets.get(&socket) {
                    self.end(process, proc, Ending::Exited(1));
                }
            }
            LocalEffect::Inspect { task, pids, .. } => {
                self.later(
                    500,
                    process,
                    LocalEvent::Inspected(task, vec![None; pids.len()]),
                );
            }
            // Only output shows progress here.
            LocalEffect::Look { job, window, .. } => {
                let found = LocalEvent::Looked(job, Default::default());
                self.later(500 + window.as_micros() as u64, process, found);
            }
            // The simulated nodes have no files.
            LocalEffect::RegisterCleanup(..) => {}
            // The simulated scheduler never exits.
            LocalEffect::WatchScheduler(_) => {}
            LocalEffect::FindDevices(..)
            | LocalEffect::ReadFile(..)
            | LocalEffect::Sample(..)
            | LocalEffect::Resize(..)
            | LocalEffect::Pack(..)
            | LocalEffect::Dial(_)
            | LocalEffect::EndParent(_) => {
                unreachable!("no rank asks for this")
            }
        }
    }

    fn take_input(&mut self, process: Process, id: JobId, feed: InputKind, bytes: &[u8]) {
        let (&first, _) = self.owner(id).jobs.first_key_value().unwrap();
        let job = self.job(process, id).expect("input for a released job");
        let expected = script::stream(
            ProcId {
                job: first,
                rank: Rank(0),
            },
            job.input..job.input + bytes.len(),
        );
        assert!(
            bytes.iter().copied().eq(expected) && !job.input_ended,
            "the input of job {id} is garbled"
        );
        job.input += bytes.len();
        job.input_ended = bytes.is_empty();
        self.soon(10, process, NodeAction::Pump(id));
        self.later(
            100,
            process,
            LocalEvent::InputWritten(id, feed, bytes.len()),
        );
    }

    /// The job's ranks are gone, and so are its other processes if `orphans` says so.
    fn release(&mut self, process: Process, id: JobId, orphans: Orphans) {
        if orphans == Orphans::All {
            self.kill_background(process, id);
        }
        let local = &mut self.daemons[process].local;
        assert!(local.released.insert(id), "job {id} was released twice");
        // A tool has a job too, with nothing to prepare.
        assert!(local.jobs.remove(&id).is_some() || process == HEAD);
        local.sockets.retain(|_, proc| proc.job != id);
        self.soon(200, process, NodeAction::Released(id));
    }

    fn kill_background(&mut self, process: Process, job: JobId) {
        if self.daemons[process].local.background.remove(&job) {
            self.note_background(job, false);
        }
    }

    pub fn node_acts(&mut self, process: Process, action: NodeAction) {
        match action {
            NodeAction::Start(id) => self.start_rank(process, id),
            NodeAction::Continue(id) => self.step(process, id),
            NodeAction::Pump(job) => self.pump(process, job),
            NodeAction::PumpOne(id) => self.pump_one(process, id),
            NodeAction::Reap(id, ending) if self.proc(process, id).is_some() => {
                self.report(process, LocalEvent::Exited(id, ending, Default::default()));
            }
            NodeAction::Reap(..) => {}
            NodeAction::Write(id, bytes) => {
                if let Some(&socket) = self.proc(process, id).and_then(|it| it.sockets.last()) {
                    self.report(process, LocalEvent::Received(socket, bytes));
                }
            }
            NodeAction::CloseSocket(id) => {
                let sockets = self.proc(process, id).map(|proc| proc.sockets.clone());
                for socket in sockets.into_iter().flatten() {
                    self.report(process, LocalEvent::Closed(socket));
                }
            }
            NodeAction::Flushed(socket) => self.report(process, LocalEvent::Flushed(socket)),
            NodeAction::Released(job) => {
                if self.daemons[process].local.background.contains(&job) {
                    self.report(process, LocalEvent::Background(job));
                }
                self.report(process, LocalEvent::Released(job));
            }
            NodeAction::SignalDaemon(signal) => self.signal_daemon(process, signal, false),
            NodeAction::SignalAll(signal) => {
                let jobs = self.daemons[process].local.jobs.iter();
                let procs = jobs
                    .flat_map(|(&job, it)| it.procs.keys().map(move |&rank| ProcId { job, rank }));
                for proc in procs.collect::<Vec<_>>() {
                    self.signal(process, proc, signal, Sender::Scheduler);
                }
                self.signal_later(Duration::ZERO, process, NodeAction::SignalKeeper(signal));
            }
            NodeAction::SignalKeeper(signal) => self.signal_daemon(process, signal, true),
        }
    }

    fn pump(&mut self, process: Process, job: JobId) {
        let ranks: Vec<_> = self
            .job(process, job)
            .into_iter()
            .flat_map(|job| job.procs.keys().copied())
            .collect();
        ranks
            .into_iter()
            .for_each(|rank| self.pump_one(process, ProcId { job, rank }));
    }

    fn pump_one(&mut self, process: Process, id: ProcId) {
        let Some(job) = self.job(process, id.job) else {
            return;
        };
        let proc = job.procs.get_mut(&id.rank).unwrap();
        let length = job.credit.min(proc.written - proc.read);
        let bytes: Bytes = script::stream(id, proc.read..proc.read + length).collect();
        job.credit -= length;
        proc.read += length;
        let is_over =
            proc.exited && proc.read == proc.written && (!proc.forked || job.orphans_killed);
        let ends_now = is_over && !std::mem::replace(&mut proc.streams_ended, true);
        let has_read = job.input_ended && matches!(proc.script.front(), Some(Step::ReadInput));
        if (length > 0 || has_read) && std::mem::take(&mut proc.blocked) {
            self.soon(10, process, NodeAction::Continue(id));
        }
        if length > 0 {
            self.report(process, LocalEvent::Output(id, Channel::Stdout, bytes));
        }
        if ends_now {
            self.report(process, LocalEvent::OutputEnded(id, Channel::Stdout));
            self.report(process, LocalEvent::OutputEnded(id, Channel::Stderr));
        }
    }
}
