//! This node's ranks, with their streams, sockets and files.

use std::path::{Path, PathBuf};

use state_machine::{Event, LocalEffect};
use tokio::sync::mpsc::UnboundedSender;

use crate::NodeSettings;
use crate::keeper::Keeper;

pub(crate) struct Local {
    directory: Option<PathBuf>,
}

impl Local {
    /// Call it inside a `LocalSet`.
    pub(crate) fn start(_: Keeper, _: &NodeSettings, _: UnboundedSender<Event>) -> Self {
        Self { directory: None }
    }

    /// The run's private directory. Without one, `Broken` has been sent.
    pub(crate) fn directory(&self) -> Option<&Path> {
        self.directory.as_deref()
    }

    pub(crate) fn apply(&mut self, _: LocalEffect) {}

    pub(crate) async fn shutdown(self) {}
}
