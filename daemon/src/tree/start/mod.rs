//! Starts daemons by the run's mechanism, and reports what becomes of each command.
//!
//! `script` and `command` build the commands, `process` runs one, and `login`, `step` and `manual`
//! follow a remote shell, an srun, and daemons that someone else starts. `quick_ack` speeds up ssh.

mod command;
mod login;
mod manual;
mod pending;
mod process;
mod quick_ack;
mod script;
mod step;

use std::collections::HashMap;
use std::rc::Rc;

use placement::Host;
use state_machine::{LaunchEvent, NodeId};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::context::Context;
use crate::Mechanism;
use command::Commands;
use manual::ManualStarter;
use pending::{PendingDaemon, StartError};

pub use manual::JoinRequest;

pub struct Starter {
    context: Rc<Context>,
    throttle: Rc<login::Throttle>,
    abandoned: HashMap<NodeId, CancellationToken>,
    commands: JoinSet<()>,
    manual: Option<ManualStarter>,
}

impl Starter {
    pub fn new(context: Rc<Context>) -> Self {
        let concurrency = context.config.settings.start.concurrency;
        Self {
            context,
            throttle: Rc::new(login::Throttle::new(concurrency)),
            abandoned: HashMap::new(),
            commands: JoinSet::new(),
            manual: None,
        }
    }

    pub fn start(&mut self, hosts: Vec<(NodeId, Host)>) {
        while self.commands.try_join_next().is_some() {}
        let mut daemons = Vec::new();
        for (node, host) in hosts {
            self.abandon(node);
            daemons.push(PendingDaemon {
                context: self.context.clone(),
                node,
                host,
                abandoned: self.abandoned.entry(node).or_default().clone(),
            });
        }
        if let Err(why) = self.dispatch(&mut daemons) {
            for daemon in daemons {
                daemon.report(LaunchEvent::NotRun(why.to_string()));
            }
        }
    }

    pub fn abandon(&mut self, node: NodeId) {
        if let Some(abandoned) = self.abandoned.remove(&node) {
            abandoned.cancel();
        }
    }

    /// Waits for the commands, each of which ends in bounded time once the context is closing.
    pub async fn finish(mut self) {
        while self.commands.join_next().await.is_some() {}
    }

    /// Takes the daemons, unless none of them can be started.
    fn dispatch(&mut self, daemons: &mut Vec<PendingDaemon>) -> Result<(), StartError> {
        match self.context.config.settings.start.mechanism {
            Mechanism::Manual => {
                let manual = match &mut self.manual {
                    Some(manual) => manual,
                    none => none.insert(ManualStarter::open(&self.context)?),
                };
                daemons.drain(..).for_each(|it| manual.expect(it));
            }
            Mechanism::Srun => {
                let commands = Commands::new(&self.context)?;
                let step = step::run(self.context.clone(), commands, std::mem::take(daemons));
                self.commands.spawn_local(step);
            }
            Mechanism::Ssh | Mechanism::Blaunch | Mechanism::Qrsh => {
                let commands = Rc::new(Commands::new(&self.context)?);
                for daemon in daemons.drain(..) {
                    let login = login::run(daemon, commands.clone(), self.throttle.clone());
                    self.commands.spawn_local(login);
                }
            }
        }
        Ok(())
    }
}
