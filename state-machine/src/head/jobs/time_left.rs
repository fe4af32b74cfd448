//! `--warn-before`: a signal for the ranks before their time limit or their allocation ends.
//!
//! An allocation can be extended or cut short, so the scheduler is asked again while a job waits
//! for its warning, and more often as that comes near.

use std::mem::replace;
use std::time::Duration;

use super::{Job, Jobs, State};
use crate::head::context::{Command, Context, JobTimer, Timer};
use crate::tree::JobOrder;
use crate::{JobId, Signal, TIME_TO_SAVE, Time, Warning};

const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct AllocationEnd {
    /// The scheduler's last word: a time, no limit, or why it could not be asked.
    answer: Option<Result<Option<Time>, String>>,
    is_asked: bool,
}

impl AllocationEnd {
    fn time(&self) -> Option<Time> {
        *self.answer.as_ref()?.as_ref().ok()?
    }
}

impl Job {
    fn awaited_warning(&self) -> Option<(Signal, Duration)> {
        let awaits = matches!(self.state, State::Running) && self.signals.last_call.is_none();
        (self.spec.options.warn_before).filter(|_| awaits && !self.is_external())
    }

    /// The earliest of its own limit, its family's and the allocation's.
    fn end(&self, allocation: &AllocationEnd, cx: &Context) -> Option<Time> {
        let limits = [
            Timer::TimeLimit(self.client),
            self.timer(JobTimer::TimeLimit),
        ];
        let limits = limits.into_iter().filter_map(|it| cx.timers.due(it));
        limits.chain(allocation.time()).min()
    }

    fn plan_warning(&mut self, allocation: &AllocationEnd, cx: &mut Context) {
        let Some((_, before)) = self.awaited_warning() else {
            return;
        };
        let timer = self.timer(JobTimer::EndIsNear);
        let left = self.end(allocation, cx).map(|end| end.since(cx.now));
        let wait = left.map(|left| left.saturating_sub(before));
        match wait {
            Some(wait) => cx.timers.set(timer, cx.now + wait),
            None => drop(cx.timers.cancel(timer)),
        }
        let Some(answer) = &allocation.answer else {
            return;
        };
        let half_way = wait
            .filter(|_| allocation.time().is_some())
            .map(|it| it / 2);
        let pause = half_way.filter(|it| (SHORTEST_PAUSE..LONGEST_PAUSE).contains(it));
        let due = cx.now + pause.unwrap_or(LONGEST_PAUSE);
        cx.timers.set_at_latest(Timer::AskTimeLeft, due);
        let is_first = self.spawner().is_none() && self.spec.options.restarts.count == 0;
        if (answer.is_err() || left.is_none()) && is_first && self.shown.insert("no end".into()) {
            cx.warn(self.client, Warning::NoEndKnown(answer.clone().err()));
        }
    }
}

impl Jobs {
    /// Of a job whose ranks have just started.
    pub fn plan_warning(&mut self, id: JobId, cx: &mut Context) {
        let job = self.jobs.get_mut(&id);
        let Some(job) = job.filter(|job| job.awaited_warning().is_some()) else {
            return;
        };
        job.plan_warning(&self.allocation_end, cx);
        // A job that is spawned after the warning gets none. It may be there to help with saving.
        let timer = job.timer(JobTimer::EndIsNear);
        if job.spawner().is_some() && cx.timers.due(timer) == Some(cx.now) {
            job.signals.last_call = job.awaited_warning().map(|(signal, _)| signal);
        }
        if self.allocation_end.answer.is_none() {
            self.ask_time_left(cx);
        }
    }

    pub fn ask_time_left(&mut self, cx: &mut Context) {
        if !self.iter().any(|job| job.awaited_warning().is_some()) {
            // It would be out of date when the next job needs it.
            self.allocation_end.answer = None;
        } else if !replace(&mut self.allocation_end.is_asked, true) {
            cx.command(Command::AskTimeLeft);
        }
    }

    pub fn time_left(&mut self, answer: Result<Option<Duration>, String>, cx: &mut Context) {
        let allocation = &mut self.allocation_end;
        allocation.is_asked = false;
        // A scheduler that is too busy to answer has not changed its mind.
        if answer.is_ok() || allocation.time().is_none() {
            allocation.answer = Some(answer.map(|left| left.map(|left| cx.now + left)));
        }
        cx.timers.set(Timer::AskTimeLeft, cx.now + LONGEST_PAUSE);
        for job in self.jobs.values_mut() {
            job.plan_warning(allocation, cx);
        }
    }

    pub fn warn_of_end(&mut self, id: JobId, cx: &mut Context) {
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        let end = job.end(&self.allocation_end, cx).unwrap_or(cx.now);
        if let Some((signal, _)) = job.awaited_warning() {
            job.signals.last_call = Some(signal);
            job.signals.saving_until = Some(end.min(cx.now + TIME_TO_SAVE));
            job.order(JobOrder::Signal(None, signal), cx);
            if job.spawner().is_none() {
                let left = end.since(cx.now);
                cx.warn(job.client, Warning::EndIsNear { signal, left });
            }
        }
    }
}
