//! `--hang-after`: asks the nodes whether a client's jobs make progress.
//!
//! A job and those that it has spawned count as one, since a parent may wait for its children.

mod quiet;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use self::quiet::Quiet;
use super::context::{Context, Event, JobTimer, Owner, Timer};
use super::jobs::{Job, Jobs, State};
use crate::tree::NodeOrder;
use crate::{JobId, NodeId, Progress, Signal, Warning};

/// A node that takes longer shows no progress, and the report names it.
const AWAIT_NODES: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Hangs {
    watches: BTreeMap<Owner, Watch>,
}

struct Watch {
    quiet: Quiet,
    look: Option<Look>,
    /// Since the last look began, which saves the next.
    has_moved: bool,
    /// By the user, or for a debugger.
    is_suspended: bool,
    has_warned: bool,
}

struct Look {
    awaited: BTreeSet<NodeId>,
    window: Duration,
}

impl Hangs {
    pub fn job_running(&mut self, job: &Job, cx: &mut Context) {
        if let Some(limit) = job.spec.options.hang_after {
            let watch = self.watches.entry(job.client).or_insert(Watch {
                quiet: Quiet::new(limit, cx.now),
                look: None,
                has_moved: false,
                is_suspended: job.spec.options.stop_at.is_some(),
                has_warned: false,
            });
            watch.begin_anew(job.client, cx);
        }
    }

    pub fn job_ended(&mut self, client: Owner, has_others: bool, cx: &mut Context) {
        self.note_progress(client);
        if !has_others && self.watches.remove(&client).is_some() {
            cx.timers.cancel(Timer::Hang(client));
        }
    }

    pub fn note_progress(&mut self, client: Owner) {
        if let Some(watch) = self.watches.get_mut(&client) {
            watch.has_moved = true;
        }
    }

    pub fn note_signal(&mut self, client: Owner, signal: Signal) {
        if let (Some(watch), Signal::STOP | Signal::CONT) = (self.watches.get_mut(&client), signal)
        {
            (watch.is_suspended, watch.has_moved) = (signal == Signal::STOP, true);
        }
    }

    /// It is time for the next look, or this one has taken too long.
    pub fn tick(&mut self, client: Owner, ids: Vec<JobId>, jobs: &Jobs, cx: &mut Context) {
        let Some(watch) = self.watches.get_mut(&client) else {
            return;
        };
        let family = || ids.iter().filter_map(|&id| jobs.get(id));
        if watch.has_moved || watch.is_suspended || family().any(|it| has_reason_to_wait(it, cx)) {
            return watch.begin_anew(client, cx);
        }
        if watch.look.is_some() {
            return watch.found_nothing(client, cx);
        }
        let awaited = BTreeSet::from_iter(family().flat_map(|job| job.ranks.open_nodes()));
        let window = watch.quiet.window(cx.now);
        cx.order(awaited.clone(), NodeOrder::Look { jobs: ids, window });
        (cx.timers).set(Timer::Hang(client), cx.now + window + AWAIT_NODES);
        watch.look = Some(Look { awaited, window });
    }

    pub fn answered(&mut self, job: &Job, node: NodeId, progress: Progress, cx: &mut Context) {
        let Some(watch) = self.watches.get_mut(&job.client) else {
            return;
        };
        if let Some(why) = progress.refusal.filter(|_| !watch.has_warned) {
            let host = job.ranks.host(node);
            cx.warn(job.client, Warning::CannotSeePlaces { host, why });
            watch.has_warned = true;
        }
        if progress.moved || watch.has_moved {
            watch.begin_anew(job.client, cx);
        } else if let Some(look) = &mut watch.look
            && look.awaited.remove(&node)
            && look.awaited.is_empty()
        {
            watch.found_nothing(job.client, cx);
        }
    }
}

impl Watch {
    fn begin_anew(&mut self, client: Owner, cx: &mut Context) {
        (self.quiet, self.has_moved) = (Quiet::new(self.quiet.limit, cx.now), false);
        self.rest(client, cx);
    }

    fn found_nothing(&mut self, client: Owner, cx: &mut Context) {
        let window = self.look.as_ref().map(|look| look.window);
        if self.quiet.goes_on(window.unwrap_or_default(), cx.now) {
            cx.raise(Event::Hung(client, self.quiet.limit));
        }
        self.rest(client, cx);
    }

    fn rest(&mut self, client: Owner, cx: &mut Context) {
        self.look = None;
        (cx.timers).set(Timer::Hang(client), cx.now + self.quiet.interval());
    }
}

/// It is not for the ranks to go on: they wait for slots, for the reader of their output or for a
/// debugger, or are being ended.
fn has_reason_to_wait(job: &Job, cx: &Context) -> bool {
    !matches!(job.state(), State::Starting { .. } | State::Running)
        || job.awaits_reader()
        || cx.timers.is_set(job.timer(JobTimer::Hold))
}
