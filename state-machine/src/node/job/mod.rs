//! A job's ranks on one node, from the launch order until nothing of them is left.

mod ranks;
mod signals;
mod start;
mod streams;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};
use std::sync::Arc;
use std::time::Duration;

use placement::{CpuSet, Share, Topology};

pub use self::signals::Via;
use super::proc::Proc;
use super::{JobTimer, Outbox, Timer};
use crate::tree::{EndedRank, Interface, JobOrder, JobReport, Launch};
use crate::{
    Entry, JobId, JobOptions, LocalEffect, NodeInfo, Orphans, Preparation, Prepared, ProcId,
    ProcStep, Rank, Signal, Step, Time,
};

/// Exits that are no failures, and log entries, wait this long for more of their kind.
const REPORT_DELAY: Duration = Duration::from_millis(20);

#[derive(Debug)]
enum Phase {
    Preparing,
    /// Until the master port is known, if the job needs one.
    Prepared(Prepared),
    /// With the cpus of each rank.
    Starting(Vec<Option<CpuSet>>),
    Running,
    /// Every rank has ended, and a stream is still open.
    Draining {
        read: usize,
    },
    Releasing,
    Released,
}

#[derive(Debug)]
pub struct NodeJob {
    pub id: JobId,
    pub launch: Arc<Launch>,
    share: Arc<Share>,
    topology: Arc<Topology>,
    phase: Phase,
    stopping: bool,
    /// The scheduler has sent TERM, and will send KILL in its own time.
    is_terminated: bool,
    /// When each of the scheduler's signals last came.
    signals: BTreeMap<Signal, Time>,
    /// Its orphans have been killed.
    orphans_killed: bool,
    pub forgotten: bool,
    /// A collective of the job has completed, so its start-up is over.
    pub fenced: bool,
    /// By which its ranks have entered the start-up fence.
    pub interfaces: BTreeSet<Interface>,
    /// The bytes of the paths that its ranks have registered for clean-up.
    pub cleanup_size: usize,
    master_port: Option<u16>,
    /// In rank order.
    pub procs: Vec<Proc>,
    unstarted: usize,
    uninitialized: usize,
    pub live: usize,
    open_streams: usize,
    credit: usize,
    ended: Vec<EndedRank>,
    exits: Vec<crate::RankExit>,
    usage: Option<crate::ResourceUsage>,
    log: Vec<Entry>,
}

impl NodeJob {
    pub fn new(launch: Arc<Launch>, share: Arc<Share>, here: &NodeInfo, out: &mut Outbox) -> Self {
        let (id, options) = (launch.layout.job, &launch.spec.options);
        let topology = share.topology(&here.topology).clone();
        let procs: Vec<_> = share
            .ranks
            .iter()
            .map(|placed| Proc::new(Rank(placed.rank)))
            .collect();
        out.effect(LocalEffect::Prepare(
            id,
            Preparation {
                bindings: share
                    .ranks
                    .iter()
                    .map(|placed| placed.cpus.clone())
                    .collect(),
                topology: topology.clone(),
                movable: share.movable,
                staging: options.staging,
                wants_port: options.torch && procs.first().is_some_and(|proc| proc.rank == Rank(0)),
            },
        ));
        let mut job = Self {
            id,
            launch,
            share,
            topology,
            phase: Phase::Preparing,
            stopping: false,
            is_terminated: false,
            signals: BTreeMap::new(),
            orphans_killed: false,
            forgotten: false,
            fenced: false,
            interfaces: BTreeSet::new(),
            cleanup_size: 0,
            master_port: None,
            unstarted: procs.len(),
            uninitialized: procs.len(),
            live: procs.len(),
            procs,
            open_streams: 0,
            credit: 0,
            ended: Vec::new(),
            exits: Vec::new(),
            usage: None,
            log: Vec::new(),
        };
        for index in 0..job.procs.len() {
            job.log(job.procs[index].rank, ProcStep::Assigned, out);
        }
        job
    }

    pub fn options(&self) -> &JobOptions {
        &self.launch.spec.options
    }

    fn index(&self, rank: Rank) -> Option<usize> {
        self.procs
            .binary_search_by_key(&rank, |proc| proc.rank)
            .ok()
    }

    pub fn proc(&self, rank: Rank) -> Option<&Proc> {
        self.index(rank).map(|index| &self.procs[index])
    }

    fn live_proc(&mut self, rank: Rank) -> Option<&mut Proc> {
        self.index(rank)
            .map(|index| &mut self.procs[index])
            .filter(|proc| !proc.has_ended())
    }

    pub fn is_starting(&self) -> bool {
        matches!(self.phase, Phase::Starting(_))
    }

    pub fn is_released(&self) -> bool {
        matches!(self.phase, Phase::Released)
    }

    pub fn is_aborted_before_spawn(&self) -> bool {
        self.stopping && matches!(self.phase, Phase::Preparing | Phase::Prepared(_))
    }

    pub fn obey(&mut self, order: JobOrder, out: &mut Outbox) {
        match order {
            _ if matches!(self.phase, Phase::Releasing | Phase::Released) => {}
            JobOrder::MasterPort(port) => self.master_port = Some(port),
            JobOrder::Credit(bytes) => self.grant(bytes, out),
            JobOrder::Input(kind, bytes) => out.effect(LocalEffect::Input(self.id, kind, bytes)),
            JobOrder::Resize(size) => out.effect(LocalEffect::Resize(self.id, size)),
            JobOrder::Signal(ranks, signal) => self.signal(ranks, signal, out),
            JobOrder::EndRanks(ranks) => {
                for &rank in &ranks {
                    self.live_proc(rank)
                        .into_iter()
                        .for_each(|proc| proc.settled = true);
                }
                self.signal(Some(ranks), Signal::KILL, out);
            }
            JobOrder::Relay(signal) => self.scheduler_signal(signal, Via::Head, out),
            JobOrder::Stop { grace } if self.is_terminated && !grace.is_zero() => {}
            JobOrder::Stop { grace } => {
                if !replace(&mut self.stopping, true) && !grace.is_zero() {
                    // A stopped rank would not see the TERM.
                    self.signal(None, Signal::CONT, out);
                    // An interactive shell ignores TERM, and expects HUP.
                    let attachment = self.options().attachment.as_ref();
                    let has_terminal = attachment.is_some_and(|it| it.terminal.is_some());
                    let signal = if has_terminal {
                        Signal::HUP
                    } else {
                        Signal::TERM
                    };
                    self.signal(None, signal, out);
                    self.signals.insert(Signal::TERM, out.now);
                }
                out.timers.cancel(self.timer(JobTimer::Stuck));
                self.due_within(JobTimer::Kill, grace, out);
            }
        }
    }

    pub fn tick(&mut self, timer: JobTimer, out: &mut Outbox) {
        match timer {
            JobTimer::ReportExits => self.report_exits(out),
            JobTimer::SendLog => self.send_log(out),
            JobTimer::Relay(signal) => {
                if let Some(ranks) = self.ranks_to_signal(None) {
                    out.effect(LocalEffect::Relay(self.id, ranks, signal));
                }
            }
            JobTimer::Stuck => out.report_job(self.id, JobReport::Stuck),
            JobTimer::Kill => {
                self.signal(None, Signal::KILL, out);
                self.orphans_killed = true;
                if matches!(self.phase, Phase::Draining { .. }) {
                    out.effect(LocalEffect::Kill(self.id, Orphans::All));
                }
            }
            // The client's next credit sets the timer again.
            JobTimer::Linger if self.credit < self.launch.window / 2 && self.may_be_backlog() => {}
            JobTimer::Linger if replace(&mut self.orphans_killed, true) => {}
            JobTimer::Linger => {
                out.effect(LocalEffect::Kill(
                    self.id,
                    self.orphans_to_kill(Orphans::HoldingOutput),
                ));
                out.report_job(self.id, JobReport::Lingered);
            }
        }
    }

    pub fn timer(&self, timer: JobTimer) -> Timer {
        Timer::Job(self.id, timer)
    }

    /// Sets the timer, unless it is due earlier already.
    pub fn due_within(&self, timer: JobTimer, wait: Duration, out: &mut Outbox) {
        out.timers.set_at_latest(self.timer(timer), out.now + wait);
    }

    fn cancel(&self, timers: &[JobTimer], out: &mut Outbox) {
        for &timer in timers {
            out.timers.cancel(self.timer(timer));
        }
    }

    fn signal(&self, ranks: Option<Vec<Rank>>, signal: Signal, out: &mut Outbox) {
        if let Some(ranks) = self.ranks_to_signal(ranks) {
            out.effect(LocalEffect::Signal(self.id, ranks, signal));
        }
    }

    /// Those named, or else all. `None` while the keeper does not know them.
    fn ranks_to_signal(&self, named: Option<Vec<Rank>>) -> Option<Vec<Rank>> {
        let is_known = !matches!(self.phase, Phase::Preparing | Phase::Prepared(_));
        is_known.then(|| named.unwrap_or_else(|| self.procs.iter().map(|proc| proc.rank).collect()))
    }

    fn release(&mut self, out: &mut Outbox) {
        self.phase = Phase::Releasing;
        self.cancel(&[JobTimer::Stuck, JobTimer::Kill, JobTimer::Linger], out);
        out.effect(LocalEffect::Release(
            self.id,
            self.orphans_to_kill(Orphans::None),
        ));
    }

    /// While the job may yet succeed, only `at_least` of its orphans are killed.
    fn orphans_to_kill(&self, at_least: Orphans) -> Orphans {
        match self.stopping || self.forgotten || self.options().kill_background {
            true => Orphans::All,
            false => at_least,
        }
    }

    pub fn released(&mut self, out: &mut Outbox) {
        self.phase = Phase::Released;
        self.cancel(&[JobTimer::ReportExits, JobTimer::SendLog], out);
        self.send_log(out);
        self.send_usage(out);
        out.report_job(self.id, JobReport::Done(take(&mut self.ended), self.usage));
    }

    #[track_caller]
    pub fn log(&mut self, rank: Rank, step: ProcStep, out: &mut Outbox) {
        if self.options().trace {
            let step = Step::Proc(ProcId { job: self.id, rank }, step);
            self.log.push(Entry::new(out.now, out.node, step));
            self.due_within(JobTimer::SendLog, REPORT_DELAY, out);
        }
    }

    fn send_log(&mut self, out: &mut Outbox) {
        if !self.log.is_empty() {
            out.report_job(self.id, JobReport::Log(take(&mut self.log)));
        }
    }

    fn send_usage(&mut self, out: &mut Outbox) {
        if !self.exits.is_empty() {
            out.report_job(self.id, JobReport::Exits(take(&mut self.exits)));
        }
    }

    pub fn report_exits(&mut self, out: &mut Outbox) {
        self.send_log(out);
        self.send_usage(out);
        if !self.ended.is_empty() {
            out.report_job(self.id, JobReport::Ended(take(&mut self.ended)));
        }
    }
}
