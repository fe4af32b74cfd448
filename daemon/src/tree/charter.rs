//! What every daemon of a run knows, and what the tasks of one daemon share.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use state_machine::{Activity, Event, LaunchEvent, NodeId, Run, Span, Time, TreeEvent};
use tokio_util::sync::CancellationToken;

use super::link::{PrivateKey, Wire};
use crate::{Events, Settings};

/// It holds the run's private key, so it travels only over links.
#[derive(Clone, Serialize, Deserialize)]
pub struct Charter {
    pub run: Run,
    pub settings: Settings,
    /// Whoever holds it may adopt the run's daemons.
    pub key: PrivateKey,
    /// Where rankrun is on the head's node.
    pub program: OsString,
    pub launch_deadline: Duration,
}

impl Charter {
    pub fn new(run: Run, settings: Settings, launch_deadline: Duration) -> Self {
        Self {
            run,
            settings,
            key: PrivateKey::random(),
            program: std::env::current_exe().map_or_else(|_| "rankrun".into(), Into::into),
            launch_deadline,
        }
    }
}

/// A parent's first message.
#[derive(Serialize, Deserialize)]
pub struct Adoption {
    pub parent: NodeId,
    pub child: NodeId,
    pub charter: Charter,
}

pub struct Context {
    pub node: NodeId,
    pub charter: Charter,
    /// Cancelled when this daemon shuts down.
    pub closing: CancellationToken,
    events: Events,
    /// The streams on which daemons that were started here announced themselves.
    channels: RefCell<HashMap<NodeId, Wire>>,
}

impl Context {
    pub fn new(node: NodeId, charter: Charter, events: Events) -> Self {
        Self {
            node,
            charter,
            closing: CancellationToken::new(),
            events,
            channels: RefCell::default(),
        }
    }

    pub fn give_up_after(&self) -> Duration {
        self.charter.settings.links.give_up_after
    }

    pub fn keep_channel(&self, node: NodeId, channel: Wire) {
        self.channels.borrow_mut().insert(node, channel);
    }

    pub fn take_channel(&self, node: NodeId) -> Option<Wire> {
        self.channels.borrow_mut().remove(&node)
    }

    pub fn report(&self, event: TreeEvent) {
        self.send(Event::Tree(event));
    }

    pub fn tell(&self, node: NodeId, news: LaunchEvent) {
        match &news {
            LaunchEvent::Announced(_) => {
                tracing::debug!(target: "plm", "daemon {} announced itself", node.0);
            }
            news => tracing::debug!(target: "plm", "daemon {}: {news:?}", node.0),
        }
        self.report(TreeEvent::Starter(node, news));
    }

    pub fn timed(&self, activity: Activity, began: Time) {
        self.send(Event::Timed(Span { activity, began }));
    }

    fn send(&self, event: Event) {
        // Once the state machine has ended, nobody needs news.
        let _ = self.events.send(event);
    }
}
