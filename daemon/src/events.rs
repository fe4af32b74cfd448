//! The way into the state machine.

use std::fmt::Display;

use state_machine::{Event, LocalEvent, ProcId};

/// The state machine's credits bound what can queue here.
pub(crate) type Events = tokio::sync::mpsc::UnboundedSender<Event>;

#[derive(Clone)]
pub(crate) struct LocalEvents(pub Events);

impl LocalEvents {
    /// The node cannot go on.
    pub fn broken(&self, why: impl Display) {
        self.send(LocalEvent::Broken(why.to_string()));
    }

    pub fn send(&self, event: LocalEvent) {
        match &event {
            LocalEvent::Started(ProcId { job, rank }, pid) => {
                tracing::debug!(target: "odls", "rank {rank} of job {job} runs as pid {pid}");
            }
            LocalEvent::NotStarted(ProcId { job, rank }, error) => {
                tracing::debug!(target: "odls", "rank {rank} of job {job} did not start: {error:?}");
            }
            LocalEvent::Exited(ProcId { job, rank }, ending, _) => {
                tracing::debug!(target: "odls", "rank {rank} of job {job} ended: {ending:?}");
            }
            _ => {}
        }
        // Nobody listens once the daemon is on its way out.
        let _ = self.0.send(Event::Local(event));
    }
}
