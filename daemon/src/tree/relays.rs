//! Relay links, which carry a collective's data one way between any two daemons.
//!
//! They are made when first needed. The state machine hears of each one's end at the sender.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use state_machine::{NodeId, RelayFrame, RelayTarget, TreeEvent};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::spawn_local;

use super::arguments::Announcement;
use super::context::{Context, Greeting};
use super::link::{self, Dialer, Handshake, Link};

/// A transfer needs two. Beyond this many, the oldest is closed once its frames are sent.
const MOST_LINKS: usize = 16;

pub struct Relays {
    context: Rc<Context>,
    outboxes: VecDeque<(NodeId, UnboundedSender<RelayFrame>)>,
}

impl Relays {
    pub fn new(context: Rc<Context>) -> Self {
        Self {
            context,
            outboxes: VecDeque::new(),
        }
    }

    pub fn send(&mut self, to: Arc<RelayTarget>, frame: RelayFrame) {
        self.outboxes.retain(|(_, outbox)| !outbox.is_closed());
        let known = self.outboxes.iter().find(|(node, _)| *node == to.node);
        let known = known.map(|(_, outbox)| outbox.clone());
        // It is open, since its task has not run meanwhile.
        let _ = known.unwrap_or_else(|| self.open(to)).send(frame);
    }

    fn open(&mut self, to: Arc<RelayTarget>) -> UnboundedSender<RelayFrame> {
        let (outbox, frames) = unbounded_channel();
        if self.outboxes.len() == MOST_LINKS {
            self.outboxes.pop_front();
        }
        self.outboxes.push_back((to.node, outbox.clone()));
        let context = self.context.clone();
        spawn_local(async move { context.report(carry(&context, &to, frames).await) });
        outbox
    }
}

/// Returns how the link ended.
async fn carry(
    context: &Context,
    to: &RelayTarget,
    frames: UnboundedReceiver<RelayFrame>,
) -> TreeEvent {
    let Some(link) = dial(context, to).await else {
        tracing::debug!(target: "oob", "no relay link to daemon {}", to.node.0);
        return TreeEvent::RelayUnreachable(to.node);
    };
    let why = link::exchange(link, context.give_up_after(), frames, drop).await;
    tracing::debug!(target: "oob", "the relay link to daemon {} ended: {why}", to.node.0);
    TreeEvent::RelayLost(to.node)
}

async fn dial(context: &Context, to: &RelayTarget) -> Option<Link> {
    let (config, peer) = (&context.config, Announcement::from_contact(&to.contact)?);
    let handshake = || Handshake::parent(&config.key, &peer.key);
    let dialer = Dialer::new(&config.settings.links, handshake);
    let mut link = dialer.dial_if_near(&peer.endpoint).await?;
    link.send(&Greeting::Relay).await.ok()?;
    Some(link)
}

/// Delivers the frames of a link that another daemon has made.
pub fn accept(context: Rc<Context>, link: Link) {
    spawn_local(async move {
        let (_open, nothing) = unbounded_channel();
        let deliver = |frame| context.report(TreeEvent::Relayed(frame));
        link::exchange(link, context.give_up_after(), nothing, deliver).await;
    });
}
