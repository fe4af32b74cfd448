//! Starts daemons by the run's mechanism, and reports what becomes of each command.
//!
//! `script` and `command` build the commands, `process` runs one, and `login`, `step` and `manual`
//! follow a remote shell, an srun, and daemons that someone else starts. `hurry` speeds up ssh.

mod command;
mod hurry;
mod login;
mod manual;
mod process;
mod script;
mod step;

use std::collections::HashMap;
use std::rc::Rc;

use placement::Host;
use state_machine::{Activity, LaunchEvent, NodeId};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::charter::Context;
use super::link::look_up;
use crate::Mechanism;
use crate::os::clock;
use command::Commands;
use manual::Reception;

pub use manual::Greeting;

const SENDING: &str = "rankrun: this host lacks this build of rankrun, so it is being sent";

pub struct Starter {
    context: Rc<Context>,
    turns: Rc<login::Turns>,
    abandoned: HashMap<NodeId, CancellationToken>,
    commands: JoinSet<()>,
    reception: Option<Reception>,
}

/// A daemon that this one was told to start.
struct Recruit {
    context: Rc<Context>,
    node: NodeId,
    host: Host,
    abandoned: CancellationToken,
}

impl Recruit {
    fn tell(&self, news: LaunchEvent) {
        if !self.abandoned.is_cancelled() {
            self.context.tell(self.node, news);
        }
    }

    /// Times a name lookup beside the login, if a trace wants it. The login never waits for the
    /// answer, which ssh may not even need: if it ends first, the time counts until then.
    async fn time_lookup_during<T>(&self, login: impl Future<Output = T>) -> T {
        if !self.context.charter.settings.start.time_lookups {
            return login.await;
        }
        let began = clock::now();
        let mut login = std::pin::pin!(login);
        let ended = tokio::select! {
            biased;
            ended = &mut login => Some(ended),
            _ = look_up(&self.host.name) => None,
        };
        self.context.timed(Activity::NameLookup(self.node), began);
        match ended {
            Some(ended) => ended,
            None => login.await,
        }
    }

    fn say(&self, line: &str) {
        if !line.trim().is_empty() {
            self.tell(LaunchEvent::Said(line.into()));
        }
    }
}

impl Starter {
    pub fn new(context: Rc<Context>) -> Self {
        let concurrency = context.charter.settings.start.concurrency;
        Self {
            context,
            turns: Rc::new(login::Turns::new(concurrency)),
            abandoned: HashMap::new(),
            commands: JoinSet::new(),
            reception: None,
        }
    }

    pub fn start(&mut self, hosts: Vec<(NodeId, Host)>) {
        while self.commands.try_join_next().is_some() {}
        let recruits = hosts
            .into_iter()
            .map(|(node, host)| self.enlist(node, host));
        let mut recruits: Vec<Recruit> = recruits.collect();
        if let Err(why) = self.dispatch(&mut recruits) {
            for recruit in recruits {
                recruit.tell(LaunchEvent::NotRun(why.clone()));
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

    fn enlist(&mut self, node: NodeId, host: Host) -> Recruit {
        self.abandon(node);
        Recruit {
            context: self.context.clone(),
            node,
            host,
            abandoned: self.abandoned.entry(node).or_default().clone(),
        }
    }

    /// Takes the recruits, unless none of them can be started.
    fn dispatch(&mut self, recruits: &mut Vec<Recruit>) -> Result<(), String> {
        match self.context.charter.settings.start.mechanism {
            Mechanism::Manual => {
                let reception = match &mut self.reception {
                    Some(reception) => reception,
                    none => none.insert(Reception::open(&self.context)?),
                };
                recruits
                    .drain(..)
                    .for_each(|recruit| reception.expect(recruit));
            }
            Mechanism::Srun => {
                let commands = Commands::new(&self.context)?;
                let step = step::run(self.context.clone(), commands, std::mem::take(recruits));
                self.commands.spawn_local(step);
            }
            Mechanism::Ssh | Mechanism::Blaunch | Mechanism::Qrsh => {
                let commands = Rc::new(Commands::new(&self.context)?);
                for recruit in recruits.drain(..) {
                    let login = login::run(recruit, commands.clone(), self.turns.clone());
                    self.commands.spawn_local(login);
                }
            }
        }
        Ok(())
    }
}
