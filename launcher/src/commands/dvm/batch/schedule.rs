//! Which job of a batch is next, and what each ending means. No I/O and no clock.

use std::collections::VecDeque;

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
    waiting: VecDeque<Task>,
    /// They will not be tried again in this run.
    given_up: Vec<Task>,
    pub total: usize,
    pub succeeded: usize,
    /// Those that have no retry left.
    pub failed: usize,
}

impl Schedule {
    pub fn new(rules: Rules) -> Self {
        Self {
            rules,
            ..Self::default()
        }
    }

    pub fn add(&mut self, line: Line) {
        self.total += 1;
        self.waiting.push_back(Task {
            line,
            attempts: 0,
            failure: None,
            failed_on: Vec::new(),
        });
    }

    pub fn has_failed_too_often(&self) -> bool {
        (self.rules.max_failures).is_some_and(|most| self.failed >= most as usize)
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn take_next(&mut self) -> Option<Task> {
        self.waiting.pop_front()
    }

    pub fn leave_unrun(&mut self, task: Task) {
        self.given_up.push(task);
    }

    pub fn ended(&mut self, mut task: Task, outcome: &Outcome) {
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
            self.waiting.push_front(task);
        } else {
            self.failed += 1;
            self.given_up.push(task);
        }
    }

    /// All that have not succeeded, in the file's order.
    pub fn into_unfinished(mut self) -> Vec<Task> {
        self.given_up.extend(self.waiting);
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
        (file::lines("a\nb").into_iter()).for_each(|line| schedule.add(line));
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
    fn a_killed_job_is_not_retried_and_one_that_only_waited_has_not_failed() {
        let mut schedule = schedule(5, None);
        fail_next(&mut schedule, Cause::Killed, Some("x"));
        assert_eq!(fail_next(&mut schedule, Cause::Shutdown, None), "b []");
        let left = schedule.into_unfinished();
        assert_eq!(Vec::from_iter(left.iter().map(|it| it.attempts)), [1, 0]);
    }
}
