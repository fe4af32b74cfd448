//! Starts other daemons and links to them.

use std::ffi::OsString;

use state_machine::{Event, NodeId, Run, TreeEffect};
use tokio::sync::mpsc::UnboundedSender;

use crate::Settings;

/// What a daemon learns from the first one that adopts it.
pub struct Welcome {
    pub run: Run,
    pub node: NodeId,
    pub settings: Settings,
}

/// It needs a `LocalSet`.
pub struct Tree;

impl Tree {
    pub fn head(_settings: Settings, _run: Run, _events: UnboundedSender<Event>) -> Self {
        Self
    }

    pub async fn join(
        _arguments: Vec<OsString>,
        _events: UnboundedSender<Event>,
    ) -> Result<(Self, Welcome), String> {
        Err("this build cannot join a run".into())
    }

    pub fn apply(&mut self, _effect: TreeEffect) {}

    pub async fn shutdown(self) {}
}
