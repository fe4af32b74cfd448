//! Starts daemons by the run's mechanism, and reports what becomes of each command.
//!
//! `script` and `command` build the commands, `process` runs one, and `login`, `step` and `callers`
//! follow a remote shell, an srun, and a command whose daemons use the `callback`. `ssh` and `srun`
//! know those programs, and `quick_ack` speeds up ssh.

mod callback;
mod callers;
mod command;
mod login;
mod pending;
mod process;
mod quick_ack;
mod script;
mod srun;
mod ssh;
mod step;

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use placement::Host;
use state_machine::{LaunchEvent, NodeId};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::context::Context;
use crate::Mechanism;
use callback::Calls;
use command::Commands;
use pending::{PendingDaemon, StartError};

pub use callback::JoinRequest;

pub struct Starter {
    context: Rc<Context>,
    throttle: Rc<login::Throttle>,
    abandoned: HashMap<NodeId, CancellationToken>,
    commands: JoinSet<()>,
    calls: Option<Calls>,
}

impl Starter {
    pub fn new(context: Rc<Context>) -> Self {
        let concurrency = context.config.settings.start.concurrency;
        Self {
            context,
            throttle: Rc::new(login::Throttle::new(concurrency)),
            abandoned: HashMap::new(),
            commands: JoinSet::new(),
            calls: None,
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
                announced: CancellationToken::new(),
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
        let mechanism = self.context.config.settings.start.mechanism;
        if mechanism == Mechanism::Manual {
            let calls = self.calls()?;
            daemons
                .drain(..)
                .for_each(|it| calls.expect_manual(it.into()));
            return Ok(());
        }
        let commands = Rc::new(Commands::new(&self.context)?);
        match mechanism {
            Mechanism::Srun => {
                let mut by_component: BTreeMap<_, Vec<_>> = BTreeMap::new();
                for daemon in daemons.drain(..) {
                    by_component
                        .entry(commands.number_of(&daemon.host))
                        .or_default()
                        .push(daemon);
                }
                for daemons in by_component.into_values() {
                    let step = step::run(self.context.clone(), commands.clone(), daemons);
                    self.commands.spawn_local(step);
                }
            }
            Mechanism::Tmrsh | Mechanism::Pals => {
                self.calls()?;
                let daemons = Vec::from_iter(daemons.drain(..).map(Rc::new));
                // Only the processes of one PALS application are sure to reach each other.
                let is_pals = mechanism == Mechanism::Pals;
                for together in daemons.chunk_by(|a, b| is_pals && a.node.0 + 1 == b.node.0) {
                    let (arguments, throttle) =
                        (self.calls()?.expect(together), self.throttle.clone());
                    let command =
                        callers::run(together.into(), arguments, commands.clone(), throttle);
                    self.commands.spawn_local(command);
                }
            }
            _ => {
                for daemon in daemons.drain(..) {
                    let login = login::run(daemon, commands.clone(), self.throttle.clone());
                    self.commands.spawn_local(login);
                }
            }
        }
        Ok(())
    }

    fn calls(&mut self) -> Result<&Calls, StartError> {
        Ok(match &mut self.calls {
            Some(calls) => calls,
            none => none.insert(Calls::open(&self.context)?),
        })
    }
}
