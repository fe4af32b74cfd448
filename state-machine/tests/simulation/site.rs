//! A node's processes and pipes, as the daemon's I/O would present them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use placement::{CpuSet, Object, Topology};
use rankrun_state_machine::{
    Channel, ConnectionId, Ending, Endpoints, Event, Hardware, InputKind, JobId, LocalEffect,
    LocalEvent, NodeInfo, Prepared, ProcId, Protocol, Rank, Signal, SpawnBatch, StartError,
    StartStep,
};

use crate::rank::{self, Step};
use crate::world::{Action, Process, World};

pub const SPAWN_MICROS: u64 = 300;
const PIPE: usize = 4096;

pub enum SiteAction {
    Start(ProcId),
    Continue(ProcId),
    Pump(JobId),
    PumpOne(ProcId),
    /// The keeper's report, which may overtake what the rank last wrote to its socket.
    Reap(ProcId, Ending),
    CloseSocket(ProcId),
    Write(ProcId, String),
}

#[derive(Default)]
pub struct Site {
    pub jobs: BTreeMap<JobId, Job>,
    sockets: BTreeMap<ConnectionId, ProcId>,
    last_socket: u64,
}

#[derive(Default)]
pub struct Job {
    procs: BTreeMap<Rank, Proc>,
    cpus: CpuSet,
    credit: usize,
    swept: bool,
    input: usize,
    input_ended: bool,
}

#[derive(Default)]
struct Proc {
    script: VecDeque<Step>,
    socket: u64,
    started: bool,
    exited: bool,
    missing: bool,
    doomed: Option<Signal>,
    deaf: bool,
    forked: bool,
    /// It goes on only when something wakes it.
    blocked: bool,
    awaited_reply: Option<String>,
    written: usize,
    read: usize,
    streams_ended: bool,
}

fn killed(signal: Signal) -> Ending {
    Ending::Signaled {
        signal,
        core_dumped: false,
        out_of_memory: false,
    }
}

impl World {
    pub fn become_ready(&mut self, process: Process) {
        let cpus = || {
            (0..self.physics.cores)
                .map(|cpu| CpuSet::from_iter([cpu]))
                .collect::<Vec<_>>()
        };
        let levels = [
            (Object::Package, vec![(0..self.physics.cores).collect()]),
            (Object::Core, cpus()),
            (Object::HwThread, cpus()),
        ];
        let here = NodeInfo {
            hostname: self.daemons[process].host.clone(),
            pid: 1000 + process as u32,
            uid: 1000,
            environment: Default::default(),
            topology: Arc::new(Topology::new(levels, Vec::new())),
            hardware: Hardware::default(),
            endpoints: Endpoints::default(),
        };
        self.later(2000, process, LocalEvent::Ready(Box::new(here)));
    }

    fn later(&mut self, usual_micros: u64, process: Process, event: LocalEvent) {
        self.after(usual_micros, process, Action::Event(Event::Local(event)));
    }

    fn soon(&mut self, usual_micros: u64, process: Process, action: SiteAction) {
        self.after(usual_micros, process, Action::Site(action));
    }

    fn report(&mut self, process: Process, event: LocalEvent) {
        self.feed(process, Event::Local(event));
    }

    fn job(&mut self, process: Process, job: JobId) -> Option<&mut Job> {
        self.daemons[process].site.jobs.get_mut(&job)
    }

    fn proc(&mut self, process: Process, proc: ProcId) -> Option<&mut Proc> {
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
                let jobs = &mut self.daemons[process].site.jobs;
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
            LocalEffect::Signal(job, ranks, signal) => {
                ranks
                    .into_iter()
                    .for_each(|rank| self.signal(process, ProcId { job, rank }, signal));
            }
            LocalEffect::Credit(id, bytes) => {
                self.job(process, id)
                    .expect("credit for a released job")
                    .credit += bytes;
                self.soon(10, process, SiteAction::Pump(id));
            }
            LocalEffect::Input(id, feed, bytes) => self.take_input(process, id, feed, &bytes),
            LocalEffect::Kill(id, _) => {
                self.job(process, id)
                    .expect("a sweep of a released job")
                    .swept = true;
                self.soon(10, process, SiteAction::Pump(id));
            }
            LocalEffect::Release(id, _) => {
                let site = &mut self.daemons[process].site;
                site.jobs.remove(&id).expect("a job was released twice");
                site.sockets.retain(|_, proc| proc.job != id);
                self.later(200, process, LocalEvent::Released(id));
            }
            LocalEffect::Send(socket, bytes) => self.reply(process, socket, &bytes),
            LocalEffect::Close(socket) => {
                // MPICH dies when it loses its server.
                if let Some(&proc) = self.daemons[process].site.sockets.get(&socket) {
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
            // The simulated nodes have no files.
            LocalEffect::RegisterCleanup(..) => {}
            LocalEffect::ReadFile(..)
            | LocalEffect::Keep(_)
            | LocalEffect::Flush(_)
            | LocalEffect::Dial(_)
            | LocalEffect::EndParent(_) => {
                unreachable!("no rank asks for this")
            }
        }
    }

    fn spawn(&mut self, process: Process, batch: &SpawnBatch) {
        for (index, start) in (1..).zip(&batch.ranks) {
            let (proc, argv) = (
                ProcId {
                    job: batch.job,
                    rank: start.rank,
                },
                &batch.programs[start.program].argv,
            );
            self.note_start(process, proc, &argv[0]);
            let new = Proc {
                script: rank::script(argv, start.rank),
                missing: argv[0] == "missing",
                ..Proc::default()
            };
            self.job(process, batch.job)
                .expect("a spawn of a released job")
                .procs
                .insert(start.rank, new);
            self.soon(index * SPAWN_MICROS, process, SiteAction::Start(proc));
        }
    }

    fn signal(&mut self, process: Process, id: ProcId, signal: Signal) {
        let Some(proc) = self.proc(process, id) else {
            return;
        };
        if signal == Signal::KILL || (signal == Signal::TERM && !proc.deaf) {
            (proc.doomed, proc.forked) = (proc.doomed.or(Some(signal)), false);
            let (started, was_alive) = (proc.started, !proc.exited);
            if was_alive {
                self.note_kill(id);
            }
            if started {
                self.end(process, id, killed(signal));
            }
        }
    }

    fn take_input(&mut self, process: Process, id: JobId, feed: InputKind, bytes: &[u8]) {
        let job = self.job(process, id).expect("input for a released job");
        let expected = rank::stream(
            ProcId {
                job: id,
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
        self.soon(10, process, SiteAction::Pump(id));
        self.later(
            100,
            process,
            LocalEvent::InputWritten(id, feed, bytes.len()),
        );
    }

    fn reply(&mut self, process: Process, socket: ConnectionId, bytes: &[u8]) {
        let Some(&id) = self.daemons[process].site.sockets.get(&socket) else {
            return;
        };
        let Some(proc) = self.proc(process, id).filter(|proc| !proc.exited) else {
            return;
        };
        let reply = String::from_utf8_lossy(bytes);
        let awaited = proc
            .awaited_reply
            .take()
            .unwrap_or_else(|| panic!("{id:?} got {reply:?} unasked"));
        let has = |word| reply.split_whitespace().any(|given| given == word);
        if awaited == "cmd=barrier_out" && has("cmd=barrier_failed") {
            return self.end(process, id, Ending::Exited(1));
        }
        assert!(
            awaited.split(' ').all(has),
            "{id:?} awaited {awaited:?} and got {reply:?}"
        );
        self.replies += 1;
        self.soon(20, process, SiteAction::Continue(id));
    }

    pub fn site_acts(&mut self, process: Process, action: SiteAction) {
        match action {
            SiteAction::Start(id) => self.start_rank(process, id),
            SiteAction::Continue(id) => self.step(process, id),
            SiteAction::Pump(job) => self.pump(process, job),
            SiteAction::PumpOne(id) => self.pump_one(process, id),
            SiteAction::Reap(id, ending) if self.proc(process, id).is_some() => {
                self.report(process, LocalEvent::Exited(id, ending));
            }
            SiteAction::Reap(..) => {}
            SiteAction::Write(id, text) => {
                if let Some(socket) = self.proc(process, id).map(|proc| ConnectionId(proc.socket)) {
                    self.report(process, LocalEvent::Received(socket, text.into()));
                }
            }
            SiteAction::CloseSocket(id) => {
                if let Some(socket) = self.proc(process, id).map(|proc| ConnectionId(proc.socket)) {
                    self.report(process, LocalEvent::Closed(socket));
                }
            }
        }
    }

    fn start_rank(&mut self, process: Process, id: ProcId) {
        let site = &mut self.daemons[process].site;
        site.last_socket += 1;
        let socket = site.last_socket;
        let Some(proc) = self.proc(process, id) else {
            return;
        };
        if proc.missing {
            let error = StartError {
                step: StartStep::Execute,
                subject: "missing".into(),
                errno: 2,
            };
            return self.report(process, LocalEvent::NotStarted(id, error));
        }
        (proc.started, proc.socket) = (true, socket);
        let doomed = proc.doomed;
        // A rank may speak before the keeper's report of its start is heard.
        let is_quick =
            doomed.is_none() && socket.is_multiple_of(4) && matches!(proc.script[0], Step::Init);
        self.daemons[process]
            .site
            .sockets
            .insert(ConnectionId(socket), id);
        self.report(
            process,
            LocalEvent::Accepted(ConnectionId(socket), Protocol::Pmi1(id)),
        );
        if is_quick {
            self.step(process, id);
        }
        self.report(process, LocalEvent::Started(id, 10_000 + id.rank.0));
        if let Some(signal) = doomed {
            self.end(process, id, killed(signal));
        } else if !is_quick {
            self.soon(100, process, SiteAction::Continue(id));
        }
    }

    fn step(&mut self, process: Process, id: ProcId) {
        let input_ended = self.job(process, id.job).is_some_and(|job| job.input_ended);
        let Some(proc) = self.proc(process, id).filter(|proc| !proc.exited) else {
            return;
        };
        let step = proc.script.pop_front().unwrap();
        if let Some((request, reply)) = rank::exchange(&step, id, proc.script.len()) {
            proc.awaited_reply = Some(reply);
            return self.site_acts(process, SiteAction::Write(id, request));
        }
        let mut pause = 10;
        match step {
            Step::Print(bytes) => {
                let fits = bytes.min(PIPE - (proc.written - proc.read));
                proc.written += fits;
                if fits < bytes {
                    proc.script.push_front(Step::Print(bytes - fits));
                    proc.blocked = true;
                }
                self.note_written(id, fits);
                self.soon(10, process, SiteAction::Pump(id.job));
                if fits < bytes {
                    return;
                }
            }
            Step::ReadInput if !input_ended => {
                proc.blocked = true;
                return proc.script.push_front(step);
            }
            Step::ReadInput => {
                let input = self.job(process, id.job).unwrap().input;
                self.note_input_read(id.job, input);
            }
            Step::Sleep(micros) => pause = micros,
            Step::Forever => return,
            Step::IgnoreTerm => proc.deaf = true,
            Step::Fork => proc.forked = true,
            Step::Abort(code) => {
                // The daemon may hear of the exit first.
                let last_words = SiteAction::Write(id, format!("cmd=abort exitcode={code}\n"));
                self.at(
                    self.now + std::time::Duration::from_micros(50),
                    process,
                    Action::Site(last_words),
                );
                return self.end(process, id, Ending::Exited(99));
            }
            Step::Crash => return self.end(process, id, killed(Signal(11))),
            Step::Exit(code) => return self.end(process, id, Ending::Exited(code)),
            _ => unreachable!("a request"),
        }
        self.soon(pause, process, SiteAction::Continue(id));
    }

    fn end(&mut self, process: Process, id: ProcId, ending: Ending) {
        let Some(proc) = self.proc(process, id) else {
            return;
        };
        if !std::mem::replace(&mut proc.exited, true) {
            if !proc.forked {
                self.soon(100, process, SiteAction::CloseSocket(id));
            }
            self.soon(20, process, SiteAction::Reap(id, ending));
        }
        self.soon(20, process, SiteAction::PumpOne(id));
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
        let bytes: Bytes = rank::stream(id, proc.read..proc.read + length).collect();
        job.credit -= length;
        proc.read += length;
        let is_over = proc.exited && proc.read == proc.written && (!proc.forked || job.swept);
        let ends_now = is_over && !std::mem::replace(&mut proc.streams_ended, true);
        let has_read = job.input_ended && matches!(proc.script.front(), Some(Step::ReadInput));
        if (length > 0 || has_read) && std::mem::take(&mut proc.blocked) {
            self.soon(10, process, SiteAction::Continue(id));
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
