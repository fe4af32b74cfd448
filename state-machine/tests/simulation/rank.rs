//! A rank's process: it starts, takes the steps of its script, gets signals and ends.

use std::collections::VecDeque;
use std::time::Duration;

use rankrun_state_machine::{
    ConnectionId, Ending, LocalEvent, ProcId, Protocol, Signal, SpawnBatch, StartError, StartStep,
};

use crate::dvm;
use crate::node::NodeAction;
use crate::pmix;
use crate::requests::{self, Reply};
use crate::restarts;
use crate::script::{self, Step};
use crate::world::{Action, Process, World};

const SPAWN_MICROS: u64 = 300;
const PIPE: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub enum Sender {
    Daemon,
    Scheduler,
}

#[derive(Default)]
pub struct Proc {
    pub script: VecDeque<Step>,
    /// The PMI-1 socket that it inherits, and then any that it opens for PMIx.
    pub sockets: Vec<ConnectionId>,
    started: bool,
    pub exited: bool,
    missing: bool,
    fatal_signal: Option<Signal>,
    trapped: Option<Signal>,
    /// How often it has had that signal.
    signals: usize,
    /// The scheduler's signal is what it lives for.
    pauses: bool,
    pub forked: bool,
    /// It goes on only when its pipes wake it.
    pub blocked: bool,
    paused: bool,
    pub awaited_reply: Option<Reply>,
    /// How often it has put data.
    pub version: u32,
    pub written: usize,
    pub read: usize,
    pub streams_ended: bool,
}

fn killed(signal: Signal) -> Ending {
    Ending::Signaled {
        signal,
        core_dumped: false,
        out_of_memory: false,
    }
}

impl World {
    pub fn spawn(&mut self, process: Process, batch: &SpawnBatch) {
        for (index, start) in (1..).zip(&batch.ranks) {
            let (proc, argv) = (
                ProcId {
                    job: batch.job,
                    rank: start.rank,
                },
                &restarts::words_of_attempt(&batch.programs[start.program]),
            );
            self.note_start(process, proc, &argv[0]);
            let is_sick = self.daemons[process].host == dvm::SICK_HOST;
            let failing = ["job".into(), "exit=1".into()];
            let fails = is_sick && argv[0] == dvm::PARTLY_FAILING;
            let new = Proc {
                script: script::script(if fails { &failing } else { argv }, start.rank),
                pauses: argv.iter().any(|word| word == "pause"),
                missing: argv[0] == "missing" || (is_sick && argv[0] == dvm::PARTLY_MISSING),
                ..Proc::default()
            };
            self.job(process, batch.job)
                .expect("a spawn of a released job")
                .procs
                .insert(start.rank, new);
            self.soon(index * SPAWN_MICROS, process, NodeAction::Start(proc));
        }
    }

    pub fn signal(&mut self, process: Process, id: ProcId, signal: Signal, sender: Sender) {
        // A report that is late makes the head send its own copy, and a lost node stops the job.
        let is_exact = !self.had_fault && self.failed_hosts.is_empty();
        let Some(proc) = self.proc(process, id) else {
            return;
        };
        if proc.trapped == Some(signal) {
            proc.signals += 1;
            if proc.pauses && is_exact {
                assert_eq!(proc.signals, 1, "{id:?} got {signal:?} twice");
            }
            if std::mem::take(&mut proc.paused) {
                self.count("signal passed on", sender == Sender::Daemon);
                self.count(
                    "signal from the scheduler itself",
                    sender == Sender::Scheduler,
                );
                self.soon(10, process, NodeAction::Continue(id));
            }
        } else if signal != Signal::CONT {
            (proc.fatal_signal, proc.forked) = (proc.fatal_signal.or(Some(signal)), false);
            let (started, was_alive) = (proc.started, !proc.exited);
            if was_alive {
                self.note_kill(id);
            }
            if started {
                self.end(process, id, killed(signal));
            }
        }
    }

    fn connect(&mut self, process: Process, id: ProcId, protocol: Protocol) {
        let local = &mut self.daemons[process].local;
        let socket = local.new_socket();
        local.sockets.insert(socket, id);
        self.proc(process, id).unwrap().sockets.push(socket);
        self.report(process, LocalEvent::Accepted(socket, protocol));
    }

    pub fn start_rank(&mut self, process: Process, id: ProcId) {
        let is_quick = self.rng.u8(..4) == 0;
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
        proc.started = true;
        let fatal_signal = proc.fatal_signal;
        // A rank may speak before the keeper's report of its start is heard.
        let is_quick = is_quick && fatal_signal.is_none() && matches!(proc.script[0], Step::Init);
        self.connect(process, id, Protocol::Pmi1(id));
        if is_quick {
            self.step(process, id);
        }
        self.report(process, LocalEvent::Started(id, 10_000 + id.rank.0));
        if let Some(signal) = fatal_signal {
            self.end(process, id, killed(signal));
        } else if !is_quick {
            self.soon(100, process, NodeAction::Continue(id));
        }
    }

    pub fn step(&mut self, process: Process, id: ProcId) {
        let namespace = self.run.namespace(id.job);
        let input_ended = self.job(process, id.job).is_some_and(|job| job.input_ended);
        let Some(proc) = self.proc(process, id).filter(|proc| !proc.exited) else {
            return;
        };
        let step = proc.script.pop_front().unwrap();
        proc.version += u32::from(matches!(step, Step::Put(_)));
        let speaks_pmix = proc.sockets.len() > 1 || matches!(step, Step::Connect);
        let request = match speaks_pmix {
            true => requests::pmix(&step, id, &namespace, proc.version),
            false => requests::pmi1(&step, id, proc.script.len()),
        };
        if let Some((request, reply)) = request {
            proc.awaited_reply = Some(reply);
            if matches!(step, Step::Connect) {
                self.connect(process, id, Protocol::Pmix);
            }
            self.node_acts(process, NodeAction::Write(id, request));
            if let Step::Get(kind, peer) = step {
                self.check_get(process, id, kind, peer);
            }
            return;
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
                self.soon(10, process, NodeAction::Pump(id.job));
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
            Step::Trap(signal) => proc.trapped = Some(signal),
            Step::Raise(signal) => self.scheduler_signals(id.job, signal),
            Step::Pause if proc.signals == 0 => return proc.paused = true,
            Step::Pause => {}
            Step::Background => drop(self.daemons[process].local.background.insert(id.job)),
            Step::Fork => proc.forked = true,
            Step::Abort(code) => {
                // The daemon may hear of the exit first.
                let request = match speaks_pmix {
                    true => pmix::abort(code),
                    false => format!("cmd=abort exitcode={code}\n").into(),
                };
                let write = Action::Node(NodeAction::Write(id, request));
                self.at(self.now + Duration::from_micros(50), process, write);
                return self.end(process, id, Ending::Exited(99));
            }
            Step::Crash => return self.end(process, id, killed(Signal(11))),
            Step::Exit(code) => return self.end(process, id, Ending::Exited(code)),
            _ => unreachable!("a request"),
        }
        self.soon(pause, process, NodeAction::Continue(id));
    }

    pub fn end(&mut self, process: Process, id: ProcId, ending: Ending) {
        let Some(proc) = self.proc(process, id) else {
            return;
        };
        if !std::mem::replace(&mut proc.exited, true) {
            if !proc.forked {
                self.soon(100, process, NodeAction::CloseSocket(id));
            }
            self.soon(20, process, NodeAction::Reap(id, ending));
        }
        self.soon(20, process, NodeAction::PumpOne(id));
    }
}
