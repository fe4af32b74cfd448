//! A job's ranks on one node, from the launch order until nothing of them is left.

use std::mem::{replace, take};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use placement::{CpuSet, Share, Topology};
use pmix_server::{Binding, LocalJob, Server};

use super::environment::{Setting, programs_to_examine};
use super::proc::{Life, Proc, Registration};
use super::{JobTimer, Outbox, Timer, probes};
use crate::tree::{EndedRank, JobOrder, JobReport, Launch};
use crate::{
    Channel, Ending, Entry, Fault, JobId, JobOptions, LocalEffect, Preparation, Prepared, ProcId,
    ProcStep, Rank, Run, Signal, StartError, StartedRank, Step, Surroundings,
};

/// Exits that are no failures, and log entries, wait this long for more of their kind.
const REPORT_DELAY: Duration = Duration::from_millis(20);
/// More than a rank and its filters can have left in their pipes.
const BACKLOG_PER_RANK: usize = 4 << 20;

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
pub struct Job {
    pub id: JobId,
    pub launch: Arc<Launch>,
    share: Arc<Share>,
    topology: Arc<Topology>,
    phase: Phase,
    stopping: bool,
    /// Its leftovers have been killed.
    swept: bool,
    pub forgotten: bool,
    /// A collective of the job has completed, so its start-up is over.
    pub fenced: bool,
    master_port: Option<u16>,
    /// In rank order.
    pub procs: Vec<Proc>,
    unstarted: usize,
    uninitialized: usize,
    pub live: usize,
    open_streams: usize,
    credit: usize,
    ended: Vec<EndedRank>,
    log: Vec<Entry>,
}

impl Job {
    pub fn new(
        launch: Arc<Launch>,
        share: Arc<Share>,
        here: &Surroundings,
        out: &mut Outbox,
    ) -> Self {
        let (id, options) = (launch.layout.job, &launch.spec.options);
        let procs: Vec<_> = share
            .ranks
            .iter()
            .map(|placed| Proc::new(Rank(placed.rank)))
            .collect();
        out.effects.push(LocalEffect::Prepare(
            id,
            Preparation {
                bindings: share
                    .ranks
                    .iter()
                    .map(|placed| placed.cpus.clone())
                    .collect(),
                movable: share.movable,
                staging: options.staging,
                wants_port: options.torch && procs.first().is_some_and(|proc| proc.rank == Rank(0)),
                examine: programs_to_examine(&launch, &share, out.node, here),
            },
        ));
        let mut job = Self {
            id,
            launch,
            share,
            topology: here.topology.clone(),
            phase: Phase::Preparing,
            stopping: false,
            swept: false,
            forgotten: false,
            fenced: false,
            master_port: None,
            unstarted: procs.len(),
            uninitialized: procs.len(),
            live: procs.len(),
            procs,
            open_streams: 0,
            credit: 0,
            ended: Vec::new(),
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
            JobOrder::Feed(feed, bytes) => {
                out.effects.push(LocalEffect::Feed(self.id, feed, bytes))
            }
            JobOrder::Signal(ranks, signal) => self.signal(ranks, signal, out),
            JobOrder::EndRanks(ranks) => {
                for &rank in &ranks {
                    self.live_proc(rank)
                        .into_iter()
                        .for_each(|proc| proc.settled = true);
                }
                self.signal(Some(ranks), Signal::KILL, out);
            }
            JobOrder::Stop { grace } => {
                if !replace(&mut self.stopping, true) && !grace.is_zero() {
                    // A stopped rank would not see the TERM.
                    self.signal(None, Signal::CONT, out);
                    self.signal(None, Signal::TERM, out);
                }
                out.timers.cancel(self.timer(JobTimer::Stuck));
                out.timers
                    .set_at_latest(self.timer(JobTimer::Kill), out.now + grace);
            }
        }
    }

    pub fn tick(&mut self, timer: JobTimer, out: &mut Outbox) {
        match timer {
            JobTimer::Report => self.send_gathered(out),
            JobTimer::Stuck => out.report_job(self.id, JobReport::Stuck),
            JobTimer::Kill => {
                self.signal(None, Signal::KILL, out);
                self.swept = true;
                if matches!(self.phase, Phase::Draining { .. }) {
                    out.effects.push(LocalEffect::Sweep(self.id));
                }
            }
            // The client's next credit sets the timer again.
            JobTimer::Linger if self.credit < self.launch.window / 2 && self.may_be_backlog() => {}
            JobTimer::Linger if replace(&mut self.swept, true) => {}
            JobTimer::Linger => {
                out.effects.push(LocalEffect::Sweep(self.id));
                out.report_job(self.id, JobReport::Lingered);
            }
        }
    }

    pub fn timer(&self, timer: JobTimer) -> Timer {
        Timer::Job(self.id, timer)
    }

    fn signal(&self, ranks: Option<Vec<Rank>>, signal: Signal, out: &mut Outbox) {
        if !matches!(self.phase, Phase::Preparing | Phase::Prepared(_)) {
            let ranks = ranks.unwrap_or_else(|| self.procs.iter().map(|proc| proc.rank).collect());
            out.effects
                .push(LocalEffect::Signal(self.id, ranks, signal));
        }
    }

    pub fn prepared(&mut self, result: Result<Prepared, String>, out: &mut Outbox) {
        match result {
            _ if !matches!(self.phase, Phase::Preparing) => {}
            Ok(prepared) => {
                if let Some(port) = prepared.port {
                    out.report_job(self.id, JobReport::MasterPort(port));
                }
                self.phase = Phase::Prepared(prepared);
            }
            Err(why) => {
                self.stopping = true;
                out.report_job(self.id, JobReport::Unprepared(why));
            }
        }
    }

    pub fn spawn_if_ready(
        &mut self,
        run: &Run,
        here: &Surroundings,
        server: &mut Server,
        out: &mut Outbox,
    ) {
        let Phase::Prepared(prepared) = &self.phase else {
            return;
        };
        if self.stopping || (self.options().torch && self.master_port.is_none()) {
            return;
        }
        let binding = |(cpus, locality): &(CpuSet, String)| Binding {
            cpus: cpus.to_string(),
            locality: locality.clone(),
        };
        let local = LocalJob {
            directory: prepared.directory.clone(),
            bindings: prepared
                .bindings
                .iter()
                .map(|bound| bound.as_ref().map(binding))
                .collect(),
            oversubscribed: self.share.oversubscribed,
        };
        server.add_job(self.launch.layout.clone(), local);
        let setting = Setting {
            run,
            node: out.node,
            here,
            launch: &self.launch,
            share: &self.share,
            prepared,
            master_port: self.master_port,
            server: server.job_environment(self.id, self.options().pmi1),
        };
        let mut batch = setting.batch();
        if let Some(hardware) = self.launch.hardware {
            for (program, linkage) in batch.programs.iter_mut().zip(&prepared.linkages) {
                let remarks = probes::skip(program, linkage, hardware);
                for remark in remarks.into_iter().filter(|_| self.options().remarks) {
                    out.report_job(self.id, JobReport::Remark(remark));
                }
            }
        }
        self.phase = Phase::Starting(batch.ranks.iter().map(|start| start.cpus.clone()).collect());
        out.effects.push(LocalEffect::Spawn(Box::new(batch)));
        let ended: Vec<_> = self
            .procs
            .iter()
            .filter(|proc| proc.settled)
            .map(|proc| proc.rank)
            .collect();
        if !ended.is_empty() {
            self.signal(Some(ended), Signal::KILL, out);
        }
    }

    pub fn started(&mut self, rank: Rank, pid: u32, out: &mut Outbox) {
        let streams = if self.options().merge_stderr { 1 } else { 2 };
        let Some(proc) = self.live_proc(rank) else {
            return;
        };
        (proc.pid, proc.life, proc.open_streams) = (Some(pid), Life::Running, streams);
        self.open_streams += usize::from(streams);
        self.log(rank, ProcStep::Running, out);
        self.count_start(out);
    }

    pub fn not_started(&mut self, rank: Rank, error: StartError, out: &mut Outbox) {
        if self.live_proc(rank).is_some() {
            self.blame(rank, Fault::NotStarted(error), out);
            self.count_start(out);
            self.end(rank, None, out);
        }
    }

    fn count_start(&mut self, out: &mut Outbox) {
        self.unstarted -= 1;
        let (0, Phase::Starting(bindings)) = (self.unstarted, &mut self.phase) else {
            return;
        };
        let (layout, describe) = (&self.launch.layout, self.launch.spec.options.report_ranks);
        let first_ranks: Vec<_> = layout.first_ranks().collect();
        let ranks = self
            .procs
            .iter()
            .zip(take(bindings))
            .filter_map(|(proc, cpus)| {
                let described = |cpus| (self.topology.describe(&cpus), cpus);
                Some(StartedRank {
                    rank: proc.rank,
                    app: first_ranks.partition_point(|&first| first <= proc.rank) - 1,
                    pid: proc.pid?,
                    binding: cpus
                        .filter(|_| describe)
                        .map(described)
                        .map(|(text, cpus)| (cpus, text)),
                })
            });
        out.report_job(self.id, JobReport::Started(ranks.collect()));
        self.phase = Phase::Running;
        // Output waits until now so that the client knows each rank before it hears from it.
        if !self.launch.muted {
            self.grant(self.launch.window, out);
        }
    }

    pub fn initialized(&mut self, rank: Rank, out: &mut Outbox) {
        let Some(proc) = self.live_proc(rank) else {
            return;
        };
        let before = replace(&mut proc.registration, Registration::Initialized);
        self.log(rank, ProcStep::Initialized, out);
        if before == Registration::Never {
            self.uninitialized -= 1;
            if self.uninitialized == 0 && self.options().trace {
                self.send_gathered(out);
                out.report_job(self.id, JobReport::Registered);
            }
        }
    }

    pub fn finalized(&mut self, rank: Rank, out: &mut Outbox) {
        let Some(proc) = self.live_proc(rank) else {
            return;
        };
        proc.registration = Registration::Finalized;
        self.log(rank, ProcStep::Finalized, out);
    }

    /// Reports the rank's first fault.
    #[track_caller]
    pub fn blame(&mut self, rank: Rank, fault: Fault, out: &mut Outbox) {
        let Some(proc) = self.live_proc(rank).filter(|proc| !proc.settled) else {
            return;
        };
        proc.settled = true;
        let pid = proc.pid.unwrap_or(0);
        self.log(rank, ProcStep::Failed((&fault).into()), out);
        self.send_log(out);
        out.report_job(self.id, JobReport::Failed { rank, pid, fault });
    }

    pub fn exited(&mut self, rank: Rank, ending: Ending, out: &mut Outbox) {
        let Some(proc) = self.live_proc(rank) else {
            return;
        };
        proc.life = Life::Exited(ending);
        self.log(rank, ProcStep::Reaped, out);
    }

    pub fn judge(&mut self, rank: Rank, out: &mut Outbox) {
        let Some(
            proc @ &Proc {
                life: Life::Exited(ending),
                ..
            },
        ) = self.proc(rank)
        else {
            return;
        };
        match proc.verdict(ending, self.options(), self.stopping) {
            Some(fault) => self.blame(rank, fault, out),
            None if self.stopping && !proc.settled => {
                self.live_proc(rank)
                    .into_iter()
                    .for_each(|proc| proc.settled = true);
                self.log(rank, ProcStep::Killed, out);
            }
            None if proc.open_streams == 0 && !proc.settled => self.log(rank, ProcStep::Ended, out),
            None => {}
        }
        self.end(rank, Some(ending), out);
    }

    fn end(&mut self, rank: Rank, ending: Option<Ending>, out: &mut Outbox) {
        let Some(proc) = self.live_proc(rank) else {
            return;
        };
        proc.life = Life::Ended(ending);
        let initialized = proc.registration != Registration::Never;
        self.ended.push(EndedRank {
            rank,
            status: ending.map_or(1, Ending::status),
            initialized,
        });
        self.live -= 1;
        out.timers
            .set_at_latest(self.timer(JobTimer::Report), out.now + REPORT_DELAY);
        if self.live == 0 && matches!(self.phase, Phase::Running) {
            self.phase = Phase::Draining { read: 0 };
            if self.swept {
                out.effects.push(LocalEffect::Sweep(self.id));
            } else if !self.stopping {
                out.timers.set(
                    self.timer(JobTimer::Linger),
                    out.now + self.options().linger,
                );
            }
            self.release_if_drained(out);
        }
    }

    /// Gives up the ranks that have not ended, and returns them.
    pub fn abandon(&mut self, out: &mut Outbox) -> Vec<Rank> {
        if !matches!(self.phase, Phase::Releasing | Phase::Released) {
            self.release(out);
        }
        let live: Vec<_> = self
            .procs
            .iter()
            .filter(|proc| !proc.has_ended())
            .map(|proc| proc.rank)
            .collect();
        live.iter().for_each(|&rank| self.end(rank, None, out));
        live
    }

    fn grant(&mut self, bytes: usize, out: &mut Outbox) {
        self.credit += bytes;
        out.effects.push(LocalEffect::Credit(self.id, bytes));
        // A slow reader must not cost a rank's filter, such as `gzip`, its time to finish.
        if self.may_be_backlog() && !self.stopping {
            out.timers.set(
                self.timer(JobTimer::Linger),
                out.now + self.options().linger,
            );
        }
    }

    fn may_be_backlog(&self) -> bool {
        matches!(self.phase, Phase::Draining { read } if read < self.procs.len() * BACKLOG_PER_RANK)
    }

    pub fn output(&mut self, rank: Rank, channel: Channel, bytes: Bytes, out: &mut Outbox) {
        let Some(index) = self.index(rank) else {
            return;
        };
        self.procs[index].wrote[channel as usize] = true;
        self.credit = self.credit.saturating_sub(bytes.len());
        let was_backlog = self.may_be_backlog();
        if let Phase::Draining { read } = &mut self.phase {
            *read += bytes.len();
        }
        if was_backlog && !self.may_be_backlog() && !self.stopping {
            out.timers.set_at_latest(
                self.timer(JobTimer::Linger),
                out.now + self.options().linger,
            );
        }
        out.report_job(self.id, JobReport::Output(rank, channel, bytes));
    }

    pub fn output_ended(&mut self, rank: Rank, channel: Channel, out: &mut Outbox) {
        let Some(index) = self
            .index(rank)
            .filter(|&index| self.procs[index].open_streams > 0)
        else {
            return;
        };
        let proc = &mut self.procs[index];
        proc.open_streams -= 1;
        self.open_streams -= 1;
        if proc.wrote[channel as usize] {
            out.report_job(self.id, JobReport::Output(rank, channel, Bytes::new()));
        }
        if proc.open_streams == 0 {
            let ended_well = proc.has_ended() && !proc.settled;
            self.log(rank, ProcStep::OutputEnded, out);
            if ended_well {
                self.log(rank, ProcStep::Ended, out);
            }
        }
        self.release_if_drained(out);
    }

    fn release_if_drained(&mut self, out: &mut Outbox) {
        if self.open_streams == 0 && matches!(self.phase, Phase::Draining { .. }) {
            self.release(out);
        }
    }

    fn release(&mut self, out: &mut Outbox) {
        self.phase = Phase::Releasing;
        for timer in [JobTimer::Stuck, JobTimer::Kill, JobTimer::Linger] {
            out.timers.cancel(self.timer(timer));
        }
        out.effects.push(LocalEffect::Release(self.id));
    }

    pub fn released(&mut self, out: &mut Outbox) {
        self.phase = Phase::Released;
        out.timers.cancel(self.timer(JobTimer::Report));
        self.send_log(out);
        out.report_job(self.id, JobReport::Done(take(&mut self.ended)));
    }

    #[track_caller]
    pub fn log(&mut self, rank: Rank, step: ProcStep, out: &mut Outbox) {
        if self.options().trace {
            let step = Step::Proc(ProcId { job: self.id, rank }, step);
            self.log.push(Entry::new(out.now, out.node, step));
            out.timers
                .set_at_latest(self.timer(JobTimer::Report), out.now + REPORT_DELAY);
        }
    }

    fn send_log(&mut self, out: &mut Outbox) {
        if !self.log.is_empty() {
            out.report_job(self.id, JobReport::Log(take(&mut self.log)));
        }
    }

    pub fn send_gathered(&mut self, out: &mut Outbox) {
        self.send_log(out);
        if !self.ended.is_empty() {
            out.report_job(self.id, JobReport::Ended(take(&mut self.ended)));
        }
    }
}
