//! Starts other daemons and links to them: carries out `TreeEffect`s and reports `TreeEvent`s.
//!
//! A daemon is started (`start`) with a `ticket` on its command line. It listens and announces its
//! address and public key (`join`). Its parent then dials it (`link`) and hands it the run's
//! `charter`. Everything here runs on a `LocalSet`.

mod charter;
mod join;
mod link;
mod start;
mod ticket;

use std::rc::Rc;
use std::time::Duration;

use state_machine::{HeadConfig, NodeId, Run, TreeEffect};
use tokio_util::task::AbortOnDropHandle;

use crate::{Events, Settings};
use charter::{Charter, Context};
use link::Links;
use start::Starter;

pub use ticket::{Announcement, check_build};

/// How long a shutdown waits for other daemons to take their last frames and exit.
const FAREWELL: Duration = Duration::from_secs(3);

/// Work that ends when its handle is dropped.
type Task = AbortOnDropHandle<()>;

fn spawn(work: impl Future<Output = ()> + 'static) -> Task {
    AbortOnDropHandle::new(tokio::task::spawn_local(work))
}

/// What a daemon learns from the first one that adopts it.
pub struct Welcome {
    pub run: Run,
    pub node: NodeId,
    pub settings: Settings,
}

pub struct Tree {
    context: Rc<Context>,
    links: Links,
    starter: Starter,
    /// Lets an ancestor adopt this daemon.
    _adoptions: Option<Task>,
}

impl Tree {
    pub fn head(settings: Settings, config: &HeadConfig, events: Events) -> Self {
        let charter = Charter::new(config.run.clone(), settings, config.launch_deadline);
        Self::new(Context::new(NodeId::HEAD, charter, events))
    }

    fn new(context: Context) -> Self {
        let context = Rc::new(context);
        Self {
            links: Links::new(context.clone()),
            starter: Starter::new(context.clone()),
            context,
            _adoptions: None,
        }
    }

    pub fn apply(&mut self, effect: TreeEffect) {
        match effect {
            TreeEffect::Start(hosts) => self.starter.start(hosts),
            TreeEffect::Adopt {
                node,
                host,
                contact,
            } => self.links.adopt(node, host, contact),
            TreeEffect::Send(node, frame) => self.links.send(node, frame),
            TreeEffect::Abandon(node) => {
                self.links.abandon(node);
                self.starter.abandon(node);
                self.context.take_channel(node);
            }
        }
    }

    /// Writes out what was sent, and returns when every ssh and srun is gone.
    pub async fn shutdown(self) {
        self.context.closing.cancel();
        tokio::join!(self.links.close(), self.starter.finish());
    }
}
