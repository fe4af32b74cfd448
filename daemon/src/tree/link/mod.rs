//! The links of this daemon: one to its parent, and one to each child.
//!
//! A link is a `wire` that `noise` secures and that carries `frames`. The parent `dial`s, and the
//! child `listen`s on the chosen `interfaces`. Each link is one task.

mod dial;
mod frames;
mod interfaces;
mod listen;
mod noise;
mod wire;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use state_machine::{Activity, Contact, Frame, NodeId, TreeEvent};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::charter::{Adoption, Context};
use super::ticket::Announcement;
use super::{FAREWELL, Task, spawn};
use crate::os::clock;

pub use dial::{Dialler, look_up};
pub use listen::Listener;
pub use noise::{Handshake, PrivateKey, PublicKey, Secret, Secured};
pub use wire::{Watch, Wire};

#[derive(Clone)]
pub struct Links {
    context: Rc<Context>,
    table: Rc<RefCell<HashMap<NodeId, Link>>>,
}

struct Link {
    outbox: UnboundedSender<Frame>,
    task: Task,
}

impl Links {
    pub fn new(context: Rc<Context>) -> Self {
        Self {
            context,
            table: Rc::default(),
        }
    }

    /// Links to a child.
    pub fn adopt(&self, node: NodeId, host: String, contact: Contact) {
        self.insert(node, async move |context, outbox| {
            // It stays open beside a TCP link, or the child would take its starter for gone.
            let mut channel = context.take_channel(node);
            let (began, had_channel) = (clock::now(), channel.is_some());
            let reaching = reach(&context, node, &host, &contact, &mut channel);
            let Some(reached) = context.closing.run_until_cancelled(reaching).await else {
                return;
            };
            let activity = match had_channel && channel.is_none() {
                true => Activity::Tunnel(node),
                false => Activity::Connect(node),
            };
            context.timed(activity, began);
            match reached {
                Ok(link) => {
                    context.report(TreeEvent::ChildLinked(node));
                    carry(&context, node, link, outbox).await;
                }
                Err(why) => context.report(TreeEvent::ChildUnreachable(node, why)),
            }
        });
    }

    /// The state machine decides which parent's link stays.
    pub fn follow(&self, parent: NodeId, link: Secured) {
        tracing::debug!(target: "oob", "adopted by daemon {}", parent.0);
        self.context.report(TreeEvent::ParentLinked(parent));
        self.insert(parent, async move |context, outbox| {
            carry(&context, parent, link, outbox).await;
        });
    }

    pub fn send(&self, node: NodeId, frame: Frame) {
        if let Some(link) = self.table.borrow().get(&node) {
            // A link that has ended has been reported.
            let _ = link.outbox.send(frame);
        }
    }

    pub fn abandon(&self, node: NodeId) {
        self.table.borrow_mut().remove(&node);
    }

    pub async fn close(&self) {
        let links = self.table.take();
        // Without its outbox, a link says goodbye and ends.
        let tasks: Vec<Task> = links.into_values().map(|link| link.task).collect();
        let _ = tokio::time::timeout(FAREWELL, futures_util::future::join_all(tasks)).await;
    }

    fn insert(
        &self,
        node: NodeId,
        run: impl AsyncFnOnce(Rc<Context>, UnboundedReceiver<Frame>) + 'static,
    ) {
        let (outbox, frames) = unbounded_channel();
        let context = self.context.clone();
        let task = spawn(async move { run(context, frames).await });
        let link = Link { outbox, task };
        self.table.borrow_mut().insert(node, link);
    }
}

/// Makes a link to a child, and adopts it.
async fn reach(
    context: &Context,
    node: NodeId,
    host: &str,
    contact: &Contact,
    channel: &mut Option<Wire>,
) -> Result<Secured, String> {
    let charter = &context.charter;
    let child = Announcement::from_contact(contact).ok_or("its announcement is malformed")?;
    let dialler = Dialler::new(&charter.settings.links, || {
        Handshake::parent(&charter.key, &child.key)
    });
    let looked_up = |began| context.timed(Activity::NameLookup(node), began);
    let tcp = dialler.dial(host, &child.endpoint, looked_up);
    let mut link = dialler.or_channel(tcp, channel).await?;
    let adoption = Adoption {
        parent: context.node,
        child: node,
        charter: charter.clone(),
    };
    match link.send(&adoption).await {
        Ok(()) => Ok(link),
        Err(error) => Err(format!("the new link broke: {error}")),
    }
}

async fn carry(context: &Context, peer: NodeId, link: Secured, outbox: UnboundedReceiver<Frame>) {
    let deliver = |frame| context.report(TreeEvent::Frame(peer, frame));
    let why = frames::exchange(link, context.give_up_after(), outbox, deliver).await;
    tracing::debug!(target: "oob", "the link to daemon {} ended: {why}", peer.0);
    context.report(TreeEvent::LinkLost(peer, why));
}
