//! The clock, the agenda, and the daemons that act on it.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use rankrun_state_machine::{
    ClientId, Effect, Event, HeadConfig, JobId, Machine, NodeId, Run, Time, TreeEvent,
};

use crate::client::Client;
use crate::network::{Link, Packet};
use crate::scale::Meter;
use crate::site::{Site, SiteAction};

/// A daemon's process. One node may get a second when its first starter dies.
pub type Process = usize;
pub const HEAD: Process = 0;
const MOST_STEPS_PER_DAEMON: usize = 200_000;

pub enum Action {
    Event(Event),
    Tick,
    Packet(Packet),
    Site(SiteAction),
    /// The client acts, on the head's node.
    Client(ClientId),
    Announce(Process),
    Dial(NodeId, Process),
    /// The link to that process has been cut for too long.
    GiveUpOn(Process),
    /// A daemon that was never adopted gives up.
    Despair,
}

/// What the world does to a node.
#[derive(Clone, Copy, Debug)]
pub enum Blow {
    Crash,
    Cut(Duration),
    Stall(Duration),
}

pub struct Daemon {
    pub node: NodeId,
    pub host: String,
    /// `None` until it is adopted, and once it has gone.
    pub machine: Option<Machine>,
    pub gone: bool,
    pub starter: Process,
    /// Its parents and children.
    pub peers: BTreeMap<NodeId, Process>,
    pub started: BTreeMap<NodeId, Process>,
    pub site: Site,
    pub busy_until: Time,
    pub cut_until: Time,
    tick_at: Option<Time>,
}

impl Daemon {
    pub fn new(node: NodeId, host: String, starter: Process) -> Self {
        Self {
            node,
            host,
            machine: None,
            gone: false,
            starter,
            peers: BTreeMap::new(),
            started: BTreeMap::new(),
            site: Site::default(),
            busy_until: Time(0),
            cut_until: Time(0),
            tick_at: None,
        }
    }
}

/// How the world's machines behave.
#[derive(Clone, Default)]
pub struct Physics {
    pub cores: u32,
    /// Every delay is its usual length times up to this much.
    pub jitter: u64,
    /// One start of a daemon in this many fails or hangs; 0 for none.
    pub bad_starts: u32,
    pub workers_cannot_log_in: bool,
    pub workers_cannot_dial: bool,
}

pub struct World {
    pub rng: Rng,
    pub now: Time,
    pub run: Run,
    pub physics: Physics,
    pub daemons: Vec<Daemon>,
    /// By parent and child.
    pub links: BTreeMap<(Process, Process), Link>,
    pub clients: Vec<Client>,
    /// The client of each job that the head has accepted.
    pub owners: BTreeMap<JobId, ClientId>,
    /// Hosts whose daemon crashed, never started, or was out of reach for long.
    pub harmed: Vec<String>,
    pub adoptions_of_orphans: usize,
    pub parents_refused: usize,
    pub frames_at_head: usize,
    /// How many replies ranks have had from their servers.
    pub replies: usize,
    pub meter: Option<Meter>,
    agenda: BTreeMap<(Time, u64), (Process, Action)>,
    blows: BTreeMap<(Time, u64), (u32, Blow)>,
    entries: u64,
    is_verbose: bool,
}

impl World {
    pub fn new(rng: Rng, config: HeadConfig, physics: Physics) -> Self {
        let mut head = Daemon::new(NodeId::HEAD, config.local.name().into(), HEAD);
        let run = config.run.clone();
        head.machine = Some(Machine::head(config));
        let mut world = Self {
            rng,
            now: Time(0),
            run,
            physics,
            daemons: vec![head],
            links: BTreeMap::new(),
            clients: Vec::new(),
            owners: BTreeMap::new(),
            harmed: Vec::new(),
            adoptions_of_orphans: 0,
            parents_refused: 0,
            frames_at_head: 0,
            replies: 0,
            meter: None,
            agenda: BTreeMap::new(),
            blows: BTreeMap::new(),
            entries: 0,
            is_verbose: std::env::var_os("VERBOSE").is_some(),
        };
        world.become_ready(HEAD);
        world
    }

    pub fn delay(&mut self, usual_micros: u64) -> Duration {
        Duration::from_micros(usual_micros + self.rng.u64(..=usual_micros * self.physics.jitter))
    }

    pub fn at(&mut self, time: Time, process: Process, action: Action) {
        self.entries += 1;
        self.agenda.insert((time, self.entries), (process, action));
    }

    pub fn after(&mut self, usual_micros: u64, process: Process, action: Action) {
        let time = self.now + self.delay(usual_micros);
        self.at(time, process, action);
    }

    pub fn tell(&mut self, usual_micros: u64, process: Process, event: TreeEvent) {
        self.after(usual_micros, process, Action::Event(Event::Tree(event)));
    }

    /// `victim` picks among the daemons that exist by then.
    pub fn strike_at(&mut self, time: Time, victim: u32, blow: Blow) {
        self.entries += 1;
        self.blows.insert((time, self.entries), (victim, blow));
    }

    /// Runs until the condition holds. It is a hang if that takes a virtual hour.
    pub fn run_until(&mut self, what: &str, done: impl Fn(&Self) -> bool) {
        let limit = self.now + Duration::from_secs(3600);
        let mut steps = 0;
        while !done(self) {
            steps += 1;
            assert!(
                steps < MOST_STEPS_PER_DAEMON * self.daemons.len(),
                "a livelock before {what}"
            );
            let next = self.agenda.first_key_value().map(|(&key, _)| key);
            let next = next
                .filter(|&(time, _)| time < limit)
                .unwrap_or_else(|| panic!("a hang before {what}"));
            if let Some(blow) = self.blows.first_entry().filter(|blow| *blow.key() < next) {
                let ((time, _), (victim, blow)) = blow.remove_entry();
                self.now = self.now.max(time);
                self.strike(victim as usize % self.daemons.len(), blow);
                continue;
            }
            let (process, action) = self.agenda.remove(&next).unwrap();
            self.now = next.0;
            let daemon = &self.daemons[process];
            if daemon.busy_until > self.now && !daemon.gone {
                // The old entry number keeps the order of what it has missed.
                self.agenda
                    .insert((daemon.busy_until, next.1), (process, action));
            } else if !daemon.gone {
                self.perform(process, action);
            }
        }
    }

    pub fn stop_striking(&mut self) {
        self.blows.clear();
    }

    fn strike(&mut self, process: Process, blow: Blow) {
        let daemon = &mut self.daemons[process];
        if self.is_verbose {
            println!("{} {}: {blow:?}", self.now.0, daemon.host);
        }
        match blow {
            _ if process == HEAD || daemon.gone => {}
            Blow::Crash => {
                self.harmed.push(daemon.host.clone());
                self.exit(process);
            }
            Blow::Stall(span) => daemon.busy_until = daemon.busy_until.max(self.now + span),
            Blow::Cut(span) => self.cut(process, span),
        }
    }

    fn perform(&mut self, process: Process, action: Action) {
        match action {
            Action::Event(event) => self.feed(process, event),
            Action::Tick
                if self.daemons[process]
                    .tick_at
                    .is_some_and(|due| due <= self.now) =>
            {
                self.daemons[process].tick_at = None;
                self.feed(process, Event::Tick);
            }
            Action::Tick => {}
            Action::Packet(packet) => self.receive(process, packet),
            Action::Site(action) => self.site_acts(process, action),
            Action::Client(client) => self.client_acts(client),
            Action::Announce(started) => self.announce(process, started),
            Action::Dial(node, child) => self.dial(process, node, child),
            Action::GiveUpOn(peer) => self.lose_link(process, peer, "unreachable"),
            Action::Despair if self.daemons[process].machine.is_none() => self.exit(process),
            Action::Despair => {}
        }
    }

    pub fn feed(&mut self, process: Process, event: Event) {
        let daemon = &mut self.daemons[process];
        let Some(machine) = &mut daemon.machine else {
            return;
        };
        if self.is_verbose {
            println!("{} {}: {event:?}", self.now.0, daemon.host);
        }
        let effects = match &mut self.meter {
            Some(meter) => {
                let (effects, took) = meter.handle(process, machine, self.now, event);
                daemon.busy_until = self.now + took;
                effects
            }
            None => {
                machine.handle(self.now, event);
                std::iter::from_fn(|| machine.poll()).collect()
            }
        };
        let due = machine.next_deadline().map(|due| due.max(self.now));
        if let Some(due) = due.filter(|&due| daemon.tick_at.is_none_or(|set| due < set)) {
            daemon.tick_at = Some(due);
            self.at(due, process, Action::Tick);
        }
        for effect in effects {
            match effect {
                Effect::Local(effect) => self.local_effect(process, effect),
                Effect::Tree(effect) => self.tree_effect(process, effect),
                Effect::Notify(client, notice) => self.notify(client, notice),
                Effect::Exit(why) => {
                    self.harmed
                        .extend(why.map(|_| self.daemons[process].host.clone()));
                    self.exit(process);
                }
            }
        }
    }

    /// The daemon's keeper kills its ranks, and its links close.
    pub fn exit(&mut self, process: Process) {
        let daemon = &mut self.daemons[process];
        (daemon.machine, daemon.gone, daemon.site) = (None, true, Site::default());
        self.close_links_of(process);
    }
}
