//! Starts other daemons and links to them: carries out `TreeEffect`s and reports `TreeEvent`s.
//!
//! A daemon is started (`start`) with `arguments` on its command line. It listens and announces its
//! address and public key (`join`). Its parent then dials it (`links`) and hands it the run's
//! configuration (`context`). `link` imports none of these. Everything here runs on a `LocalSet`.

mod arguments;
mod context;
mod join;
mod link;
mod links;
mod relays;
mod remote_clients;
mod start;

use std::rc::Rc;
use std::time::Duration;

use state_machine::{HeadConfig, NodeId, TreeEffect};
use tokio_util::task::AbortOnDropHandle;

use crate::{Events, Settings};
use context::{Context, RunConfig};
use links::Links;
use relays::Relays;
use start::Starter;

pub use arguments::{Announcement, check_build};
pub use join::JoinError;
pub use remote_clients::{ClientAccess, ClientPort};

/// How long a shutdown waits for other daemons to take their last frames and exit.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

/// Work that ends when its handle is dropped.
type Task = AbortOnDropHandle<()>;

fn spawn(work: impl Future<Output = ()> + 'static) -> Task {
    AbortOnDropHandle::new(tokio::task::spawn_local(work))
}

pub struct Tree {
    context: Rc<Context>,
    links: Links,
    relays: Relays,
    starter: Starter,
    /// Lets other daemons adopt this one, and relay to it.
    _adoptions: Option<Task>,
}

impl Tree {
    pub fn head(settings: Settings, config: &HeadConfig, events: Events) -> Self {
        let config = RunConfig {
            run: config.run.clone(),
            settings,
            key: link::PrivateKey::random(),
            program: std::env::current_exe().map_or_else(|_| "rankrun".into(), Into::into),
            launch_deadline: config.launch_deadline,
        };
        Self::new(Context::new(NodeId::HEAD, config, events))
    }

    fn new(context: Context) -> Self {
        let context = Rc::new(context);
        Self {
            links: Links::new(context.clone()),
            relays: Relays::new(context.clone()),
            starter: Starter::new(context.clone()),
            context,
            _adoptions: None,
        }
    }

    /// Which daemon this is, and of which run.
    pub fn identity(&self) -> (NodeId, &RunConfig) {
        (self.context.node, &self.context.config)
    }

    pub fn apply(&mut self, effect: TreeEffect) {
        match effect {
            TreeEffect::Start(hosts) => self.starter.start(hosts),
            TreeEffect::Adopt(child) => self.links.adopt(child),
            TreeEffect::Send(node, frame) => self.links.send(node, frame),
            TreeEffect::Relay(to, frame) => self.relays.send(to, frame),
            TreeEffect::Abandon(node) => {
                self.links.abandon(node);
                self.starter.abandon(node);
                self.context.take_tunnel(node);
            }
        }
    }

    /// Writes out what was sent, and returns when every ssh and srun is gone.
    pub async fn shutdown(self) {
        self.context.closing.cancel();
        tokio::join!(self.links.close(), self.starter.finish());
    }
}
