//! Which job of a batch is next, and what each ending means. No I/O and no clock.
//!
//! The head packs best when it can choose among jobs of all sizes. So the next job is the first of
//! the size of which it has the fewest waiting. Large ones go first: an ending job's place goes to
//! one of its size, so a node that began with small ones would use up those that fill others' gaps.

use std::collections::{BTreeMap, VecDeque};

use client::Cause;
use serde::{Deserialize, Serialize};

use super::file::Line;
use crate::session::Outcome;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules {
    pub retries: u32,
    pub max_failures: Option<u32>,
    pub keep_order: bool,
}

/// A line that has not succeeded yet.
pub struct Task {
    pub line: Line,
    size: u32,
    /// The head has it, and has not started it.
    pub is_queued: bool,
    /// Its failed attempts in this run.
    pub attempts: u32,
    /// The status and cause of the last.
    pub failure: Option<(u8, String)>,
    pub failed_on: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Succeeded,
    Failed,
    /// It never left the queue, through no fault of its own.
    NotRun,
}

impl Verdict {
    pub fn of(outcome: &Outcome) -> Self {
        let is_refused = matches!(
            outcome.cause,
            Some(Cause::Refused(_) | Cause::Daemon(_) | Cause::Ranks(_) | Cause::Unprepared { .. })
        );
        match outcome.status {
            0 => Self::Succeeded,
            _ if outcome.launched.is_some() || is_refused => Self::Failed,
            _ => Self::NotRun,
        }
    }
}

#[derive(Default)]
pub struct Schedule {
    rules: Rules,
    by_size: BTreeMap<u32, SameSize>,
    /// They will not be tried again in this run.
    given_up: Vec<Task>,
    pub total: usize,
    pub succeeded: usize,
    /// Those that have no retry left.
    pub failed: usize,
}

#[derive(Default)]
struct SameSize {
    unsent: VecDeque<Task>,
    queued: usize,
}

impl Schedule {
    pub fn new(rules: Rules) -> Self {
        Self {
            rules,
            ..Self::default()
        }
    }

    pub fn add(&mut self, line: Line, ranks: u32) {
        let size = if self.rules.keep_order { 0 } else { ranks };
        self.total += 1;
        self.by_size
            .entry(size)
            .or_default()
            .unsent
            .push_back(Task {
                line,
                size,
                is_queued: false,
                attempts: 0,
                failure: None,
                failed_on: Vec::new(),
            });
    }

    pub fn has_failed_too_often(&self) -> bool {
        (self.rules.max_failures).is_some_and(|most| self.failed >= most as usize)
    }

    pub fn is_empty(&self) -> bool {
        self.by_size.values().all(|it| it.unsent.is_empty())
    }

    pub fn has_several_sizes(&self) -> bool {
        self.by_size.len() > 1
    }

    pub fn take_next(&mut self) -> Option<Task> {
        let largest_first = self.by_size.values_mut().rev();
        let sizes = largest_first.filter(|it| !it.unsent.is_empty());
        let next = sizes.min_by_key(|it| it.queued)?;
        next.queued += 1;
        next.unsent.pop_front().map(|task| Task {
            is_queued: true,
            ..task
        })
    }

    pub fn left_queue(&mut self, task: &mut Task) {
        let was_queued = std::mem::take(&mut task.is_queued);
        self.by_size.entry(task.size).or_default().queued -= usize::from(was_queued);
    }

    pub fn leave_unrun(&mut self, task: Task) {
        self.given_up.push(task);
    }

    pub fn ended(&mut self, mut task: Task, outcome: &Outcome) {
        self.left_queue(&mut task);
        match Verdict::of(outcome) {
            Verdict::Succeeded => return self.succeeded += 1,
            Verdict::NotRun => return self.leave_unrun(task),
            Verdict::Failed => {}
        }
        task.attempts += 1;
        let why = outcome.why.as_deref().unwrap_or("it failed");
        task.failure = Some((outcome.status, why.into()));
        if task.attempts <= self.rules.retries && may_go_better(outcome) {
            task.failed_on.extend(hosts_at_fault(outcome));
            self.by_size
                .entry(task.size)
                .or_default()
                .unsent
                .push_front(task);
        } else {
            self.failed += 1;
            self.given_up.push(task);
        }
    }

    /// All that have not succeeded, in the file's order.
    pub fn into_unfinished(mut self) -> Vec<Task> {
        self.given_up
            .extend(self.by_size.into_values().flat_map(|it| it.unsent));
        self.given_up.sort_by_key(|task| task.line.position);
        self.given_up
    }
}

/// A job that cannot be placed never will be, and one that someone ended is meant to stay so.
fn may_go_better(outcome: &Outcome) -> bool {
    !matches!(
        outcome.cause,
        Some(Cause::Refused(_) | Cause::Killed | Cause::Interrupted(_) | Cause::Scheduler(_))
    )
}

fn hosts_at_fault(outcome: &Outcome) -> Vec<String> {
    match outcome.cause.as_ref().and_then(Cause::host) {
        Some(host) => vec![host.into()],
        None => outcome.hosts.clone(),
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::super::file;
    use super::*;

    fn schedule(retries: u32, max_failures: Option<u32>) -> Schedule {
        let mut schedule = Schedule::new(Rules {
            retries,
            max_failures,
            keep_order: false,
        });
        (file::lines("a\nb").into_iter()).for_each(|line| schedule.add(line, 1));
        schedule
    }

    fn fail_next(schedule: &mut Schedule, cause: Cause, host: Option<&str>) -> String {
        let outcome = Outcome {
            status: cause.status(),
            cause: Some(cause),
            launched: host.map(|_| SystemTime::UNIX_EPOCH),
            hosts: Vec::from_iter(host.map(String::from)),
            ..Outcome::submitted_now()
        };
        let task = schedule.take_next().unwrap();
        let seen = format!("{} {:?}", task.line.text, task.failed_on);
        schedule.ended(task, &outcome);
        seen
    }

    #[test]
    fn a_failure_counts_only_once_its_retries_are_used_up() {
        let mut schedule = schedule(1, Some(1));
        let timeout = || Cause::Timeout(Duration::ZERO);
        assert_eq!(fail_next(&mut schedule, timeout(), Some("x")), "a []");
        assert!(!schedule.has_failed_too_often());
        assert_eq!(fail_next(&mut schedule, timeout(), Some("y")), r#"a ["x"]"#);
        assert!(schedule.has_failed_too_often());
    }

    #[test]
    fn the_head_gets_jobs_of_every_size_unless_the_order_is_to_be_kept() {
        for (keep_order, expected) in [(false, "edafbc"), (true, "abcdef")] {
            let mut schedule = Schedule::new(Rules {
                keep_order,
                ..Rules::default()
            });
            let lines = file::lines("a\nb\nc\nd\ne\nf")
                .into_iter()
                .zip([1, 1, 1, 2, 4, 4]);
            lines.for_each(|(line, ranks)| schedule.add(line, ranks));
            let order = std::iter::from_fn(|| Some(schedule.take_next()?.line.text));
            assert_eq!(String::from_iter(order), expected);
        }
    }

    #[test]
    fn a_killed_job_is_not_retried_and_one_that_only_waited_has_not_failed() {
        let mut schedule = schedule(5, None);
        fail_next(&mut schedule, Cause::Killed, Some("x"));
        assert_eq!(fail_next(&mut schedule, Cause::Shutdown, None), "b []");
        let left = schedule.into_unfinished();
        assert_eq!(Vec::from_iter(left.iter().map(|it| it.attempts)), [1, 0]);
    }
}
