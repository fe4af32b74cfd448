//! What a running rank does, and what its exit means.

use std::mem::replace;

use super::{NodeJob, Phase, REPORT_DELAY};
use crate::node::proc::{Life, Proc, Registration};
use crate::node::{JobTimer, Outbox};
use crate::tree::{EndedRank, JobReport};
use crate::{Ending, Fault, LocalEffect, Orphans, ProcStep, Rank, RankExit, ResourceUsage};

impl NodeJob {
    pub fn initialized(&mut self, rank: Rank, out: &mut Outbox) {
        let Some(proc) = self.live_proc(rank) else {
            return;
        };
        let before = replace(&mut proc.registration, Registration::Initialized);
        // Its first request has overtaken the keeper's report of its start.
        if before == Registration::Never && proc.life == Life::Starting {
            self.log(rank, ProcStep::Running, out);
        }
        self.log(rank, ProcStep::Initialized, out);
        if before == Registration::Never {
            self.uninitialized -= 1;
            if self.uninitialized == 0 && self.options().trace {
                self.send_log(out);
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
    pub fn report_fault(&mut self, rank: Rank, fault: Fault, out: &mut Outbox) {
        let Some(proc) = self.live_proc(rank).filter(|proc| !proc.settled) else {
            return;
        };
        proc.settled = true;
        let (pid, core) = (proc.pid.unwrap_or(0), proc.core.take().map(|it| *it));
        self.log(rank, ProcStep::Failed((&fault).into()), out);
        self.send_log(out);
        out.report_job(
            self.id,
            JobReport::Failed {
                rank,
                pid,
                fault,
                core,
            },
        );
    }

    pub fn core_dumped(&mut self, rank: Rank, core: crate::CoreFile) {
        if let Some(proc) = self.live_proc(rank) {
            proc.core = Some(Box::new(core));
        }
    }

    pub fn exited(&mut self, rank: Rank, ending: Ending, usage: ResourceUsage, out: &mut Outbox) {
        ResourceUsage::accumulate(&mut self.usage, Some(usage));
        let Some(proc) = self.live_proc(rank) else {
            return;
        };
        proc.life = Life::Exited(ending);
        self.log(rank, ProcStep::Reaped, out);
        if self.options().report_exits {
            self.exits.push(RankExit {
                rank,
                ending,
                usage,
            });
        }
    }

    pub fn conclude_exit(&mut self, rank: Rank, out: &mut Outbox) {
        let Some(
            proc @ &Proc {
                life: Life::Exited(ending),
                ..
            },
        ) = self.proc(rank)
        else {
            return;
        };
        match proc.fault(ending, self.options(), self.stopping) {
            Some(fault) => self.report_fault(rank, fault, out),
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

    pub(super) fn end(&mut self, rank: Rank, ending: Option<Ending>, out: &mut Outbox) {
        let Some(proc) = self.live_proc(rank) else {
            return;
        };
        proc.life = Life::Ended(ending);
        let initialized = proc.registration != Registration::Never;
        self.ended.push(EndedRank {
            rank,
            ending: ending.unwrap_or(Ending::Exited(1)),
            initialized,
        });
        self.live -= 1;
        self.due_within(JobTimer::ReportExits, REPORT_DELAY, out);
        if self.live == 0 && matches!(self.phase, Phase::Running) {
            self.phase = Phase::Draining { read: 0 };
            if self.orphans_killed {
                out.effect(LocalEffect::Kill(self.id, Orphans::All));
            } else if !self.stopping {
                out.timers.set(
                    self.timer(JobTimer::Linger),
                    out.now + self.options().linger,
                );
            }
            self.limit_draining(out);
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
}
