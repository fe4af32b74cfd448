//! What the worlds have exercised, so that a case which has stopped happening is noticed.

use std::collections::BTreeMap;

use crate::world::World;

/// The capitalized ones are causes of failure.
const REQUIRED: &[&str] = &[
    "Daemon",
    "Hung",
    "Interrupted",
    "Killed",
    "NodeLost",
    "Ranks",
    "Scheduler",
    "Timeout",
    "background process kept",
    "background process killed after a failure",
    "background process killed as asked",
    "direct modex",
    "get of collected data",
    "get that brought a node's data",
    "get that waited for a local rank",
    "kill of a job that had ended",
    "orphan adopted",
    "output to a tool",
    "piece lost",
    "piece relayed",
    "queued",
    "rank on an added host",
    "requeued",
    "relay link blocked",
    "restart",
    "restart without a failing host",
    "restart without a lost host",
    "signal from the scheduler itself",
    "signal passed on",
    "signal to both",
    "signal to nodes alone",
    "signal to the launcher alone",
    "spawn",
    "success",
    "tool that left its job running",
    "tool that saw its job end",
];

#[derive(Debug, Default)]
pub struct Coverage(BTreeMap<String, usize>);

impl Coverage {
    pub fn add(&mut self, world: &World) {
        let mut count = |what: &str, times| *self.0.entry(what.into()).or_default() += times;
        for (what, &times) in &world.counts {
            count(what, times);
        }
        for client in &world.clients {
            count("spawn", client.jobs.len().saturating_sub(1));
            count(
                "success",
                usize::from(client.status == Some(0) && !client.jobs.is_empty()),
            );
            count("queued", usize::from(client.was_queued));
            for cause in client.causes.values() {
                count(format!("{cause:?}").split(['(', ' ']).next().unwrap(), 1);
            }
        }
    }

    pub fn assert_every_kind_happened(&self) {
        for &kind in REQUIRED {
            assert!(self.0.get(kind) > Some(&10), "too few of {kind}");
        }
    }
}
