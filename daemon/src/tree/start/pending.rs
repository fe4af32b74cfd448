//! A daemon that this one was told to start, and why its command may not run at all.

use std::io;
use std::rc::Rc;

use placement::Host;
use state_machine::{LaunchEvent, NodeId};
use tokio_util::sync::CancellationToken;

use crate::tree::context::Context;
use crate::tree::link::LinkError;

pub const SENDING: &str = "rankrun: this host lacks this build of rankrun, so it is being sent";

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("found no program {}", .0.join(" or "))]
    NoAgent(Vec<String>),
    #[error("'{0}' would be taken for an option")]
    HostLikeOption(String),
    #[error("{0}: {1}")]
    Spawn(String, io::Error),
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
}

impl PendingDaemon {
    pub fn report(&self, event: LaunchEvent) {
        if !self.abandoned.is_cancelled() {
            self.context.report_launch(self.node, event);
        }
    }

    pub fn log(&self, line: &str) {
        if !line.trim().is_empty() {
            self.report(LaunchEvent::Said(line.into()));
        }
    }
}
