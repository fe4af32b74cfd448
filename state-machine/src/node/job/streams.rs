//! The ranks' output: its credit, and the wait for its end.

use bytes::Bytes;

use super::{NodeJob, Phase};
use crate::node::{JobTimer, Outbox};
use crate::tree::JobReport;
use crate::{Channel, LocalEffect, ProcStep, Rank};

/// More than a rank and its filters can have left in their pipes.
const BACKLOG_PER_RANK: usize = 4 << 20;

impl NodeJob {
    pub(super) fn grant(&mut self, bytes: usize, out: &mut Outbox) {
        self.credit += bytes;
        out.effect(LocalEffect::Credit(self.id, bytes));
        // A slow reader must not cost a rank's filter, such as `gzip`, its time to finish.
        if self.may_be_backlog() && !self.stopping {
            out.timers.set(
                self.timer(JobTimer::Linger),
                out.now + self.options().linger,
            );
        }
    }

    pub(super) fn may_be_backlog(&self) -> bool {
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
            self.due_within(JobTimer::Linger, self.options().linger, out);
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

    pub(super) fn release_if_drained(&mut self, out: &mut Outbox) {
        if self.open_streams == 0 && matches!(self.phase, Phase::Draining { .. }) {
            self.release(out);
        }
    }
}
