//! A daemon that this one was told to start, and why its command may not run at all.

use std::io;
use std::rc::Rc;

use client::report::cause::ADVICE;
use placement::Host;
use state_machine::{LaunchEvent, NodeId};
use tokio_util::sync::CancellationToken;

use crate::tree::arguments::Announcement;
use crate::tree::context::Context;
use crate::tree::link::{LinkError, Transport};

pub const SENDING: &str = "rankrun: this host lacks this build of rankrun, so it is being sent";

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("found no program {}", .0.join(" or "))]
    NoAgent(Vec<String>),
    #[error("'{0}' would be taken for an option")]
    HostLikeOption(String),
    #[error("{0}: {1}")]
    Spawn(String, io::Error),
    #[error("Flux has no broker there")]
    NotInFlux,
    #[error("the run is ending")]
    Closing,
    #[error("cannot write the run's secret to a file: {0}")]
    WriteSecret(io::Error),
    #[error(transparent)]
    Link(#[from] LinkError),
}

pub struct PendingDaemon {
    pub context: Rc<Context>,
    pub node: NodeId,
    pub host: Host,
    pub abandoned: CancellationToken,
    /// Cancelled once the daemon has announced itself.
    pub announced: CancellationToken,
}

impl PendingDaemon {
    pub fn report(&self, event: LaunchEvent) {
        if !self.abandoned.is_cancelled() {
            self.context.report_launch(self.node, event);
        }
    }

    /// `None` if the daemon is abandoned or the run ends first.
    pub async fn while_wanted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.abandoned.cancelled() => None,
            () = self.context.closing.cancelled() => None,
            outcome = work => Some(outcome),
        }
    }

    /// Reports the daemon's address. A link may run over `tunnel` too.
    pub fn announce(&self, announcement: Announcement, tunnel: Option<Transport>) {
        self.announced.cancel();
        if let Some(tunnel) = tunnel {
            self.context.keep_tunnel(self.node, tunnel);
        }
        self.report(LaunchEvent::Announced(announcement.contact()));
    }

    /// What the report of a failed start should tell the user to try.
    pub fn advise(&self, advice: &str) {
        if !self.announced.is_cancelled() {
            self.log(&format!("{ADVICE}{advice}"));
        }
    }

    pub fn log(&self, line: &str) {
        if !line.trim().is_empty() {
            self.report(LaunchEvent::Said(line.into()));
        }
    }
}
