//! What every daemon of a run knows, and what the tasks of one daemon share.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use state_machine::{Activity, Event, LaunchEvent, NodeId, Run, Span, Time, TreeEvent};
use tokio_util::sync::CancellationToken;

use super::arguments::{Callback, DaemonArguments};
use super::link::{PrivateKey, Transport};
use crate::{Events, Settings};

/// It holds the run's private key, so it travels only over links.
#[derive(Clone, Serialize, Deserialize)]
pub struct RunConfig {
    pub run: Run,
    pub settings: Settings,
    /// Whoever holds it may adopt the run's daemons.
    pub key: PrivateKey,
    /// Where rankrun is on the head's node.
    pub program: OsString,
    pub launch_deadline: Duration,
}

impl RunConfig {
    pub fn arguments(&self, callback: Option<Callback>) -> String {
        let arguments = DaemonArguments {
            run_key: self.key.public(),
            links: self.settings.links.clone(),
            launch_deadline: self.launch_deadline,
            callback,
        };
        arguments.to_string()
    }
}

/// The first message of a daemon that has dialled another.
#[derive(Serialize, Deserialize)]
pub enum Greeting {
    Parent(Box<Adoption>),
    Relay,
}

#[derive(Serialize, Deserialize)]
pub struct Adoption {
    pub parent: NodeId,
    pub child: NodeId,
    pub number: u32,
    pub config: RunConfig,
}

pub struct Context {
    pub node: NodeId,
    pub config: RunConfig,
    /// Cancelled when this daemon shuts down.
    pub closing: CancellationToken,
    events: Events,
    /// The streams on which daemons that were started here announced themselves.
    tunnels: RefCell<HashMap<NodeId, Transport>>,
}

impl Context {
    pub fn new(node: NodeId, config: RunConfig, events: Events) -> Self {
        Self {
            node,
            config,
            closing: CancellationToken::new(),
            events,
            tunnels: RefCell::default(),
        }
    }

    pub fn give_up_after(&self) -> Duration {
        self.config.settings.links.give_up_after
    }

    pub fn keep_tunnel(&self, node: NodeId, tunnel: Transport) {
        self.tunnels.borrow_mut().insert(node, tunnel);
    }

    pub fn take_tunnel(&self, node: NodeId) -> Option<Transport> {
        self.tunnels.borrow_mut().remove(&node)
    }

    pub fn report(&self, event: TreeEvent) {
        self.send(Event::Tree(event));
    }

    pub fn report_launch(&self, node: NodeId, event: LaunchEvent) {
        match &event {
            LaunchEvent::Announced(_) => {
                tracing::debug!(target: "plm", "daemon {} announced itself", node.0);
            }
            event => tracing::debug!(target: "plm", "daemon {}: {event:?}", node.0),
        }
        self.report(TreeEvent::Starter(node, event));
    }

    pub fn timed(&self, activity: Activity, began: Time) {
        self.send(Event::Timed(Span { activity, began }));
    }

    fn send(&self, event: Event) {
        // The state machine may have ended.
        let _ = self.events.send(event);
    }
}
