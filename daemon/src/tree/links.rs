//! The links of this daemon: one to its parent, and one to each child. Each is one task.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use state_machine::{Activity, Frame, NewChild, NodeId, TreeEvent};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::arguments::Announcement;
use super::context::{Adoption, Context, Greeting};
use super::link::{self, Dialer, Handshake, Link, LinkError, Transport};
use super::{SHUTDOWN_TIMEOUT, Task, spawn};
use crate::os::clock;
use crate::os::tcp_table::Ends;

/// An unused tunnel stays open beside a TCP link, or the child would take its starter for gone.
type Linked = (Link, Option<Transport>);

#[derive(Clone)]
pub struct Links {
    context: Rc<Context>,
    table: Rc<RefCell<HashMap<NodeId, Peer>>>,
}

struct Peer {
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
    pub fn adopt(&self, child: NewChild) {
        let (context, node) = (self.context.clone(), child.node);
        self.insert(node, async move {
            let adopting = adopt(&context, &child);
            let adopted = context.closing.run_until_cancelled(adopting).await?;
            context.report(match &adopted {
                Ok(_) => TreeEvent::ChildLinked(node),
                Err(error) => TreeEvent::ChildUnreachable(node, error.to_string()),
            });
            adopted.ok()
        });
    }

    /// The state machine decides which parent's link stays.
    pub fn add_parent(&self, parent: NodeId, adoption: u32, link: Link) {
        tracing::debug!(target: "oob", "adopted by daemon {}", parent.0);
        self.context
            .report(TreeEvent::ParentLinked(parent, adoption));
        if let Some(Ends { own, other }) = link.transport.keepalive.ends() {
            let (own, parent) = (own.ip(), (parent, other.ip()));
            self.context
                .report(TreeEvent::LinkAddresses { own, parent });
        }
        self.insert(parent, async { Some((link, None)) });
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
        // Without its outbox, a link sends its last record and ends.
        let tasks: Vec<Task> = links.into_values().map(|link| link.task).collect();
        let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, futures_util::future::join_all(tasks)).await;
    }

    fn insert(&self, node: NodeId, linking: impl Future<Output = Option<Linked>> + 'static) {
        let (outbox, frames) = unbounded_channel();
        let context = self.context.clone();
        let task = spawn(async move {
            if let Some((link, _unused_tunnel)) = linking.await {
                let deliver = |frame| context.report(TreeEvent::Frame(node, frame));
                let why = link::exchange(link, context.give_up_after(), frames, deliver).await;
                tracing::debug!(target: "oob", "the link to daemon {} ended: {why}", node.0);
                context.report(TreeEvent::LinkLost(node, why));
            }
        });
        self.table.borrow_mut().insert(node, Peer { outbox, task });
    }
}

async fn adopt(context: &Context, new: &NewChild) -> Result<Linked, LinkError> {
    let (config, node) = (&context.config, new.node);
    let child = Announcement::from_contact(&new.contact).ok_or(LinkError::MalformedAnnouncement)?;
    let handshake = || Handshake::parent(&config.key, &child.key);
    let dialer = Dialer::new(&config.settings.links, handshake);
    let looked_up = |began| context.timed(Activity::NameLookup(node), began);
    let mut tunnel = context.take_tunnel(node);
    let (began, had_tunnel) = (clock::now(), tunnel.is_some());
    let link = dialer
        .dial(&new.host, &child.endpoint, &mut tunnel, looked_up)
        .await;
    match had_tunnel && tunnel.is_none() {
        true => context.timed(Activity::Tunnel(node), began),
        false => context.timed(Activity::Connect(node), began),
    }
    let adoption = Adoption {
        parent: context.node,
        child: node,
        number: new.adoption,
        config: config.clone(),
    };
    let mut link = link?;
    link.send(&Greeting::Parent(Box::new(adoption)))
        .await
        .map_err(LinkError::Broken)?;
    Ok((link, tunnel))
}
