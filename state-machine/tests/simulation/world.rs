//! The clock, the schedule, and the daemons that act on it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use rankrun_state_machine::{
    ClientId, ConnectionId, Effect, Event, HeadConfig, JobId, Machine, NodeId, Run, Time, TreeEvent,
};

use crate::client::Client;
use crate::network::{Card, Link, Packet};
use crate::node::{LocalState, NodeAction};
use crate::relay::Relayed;
use crate::scale::Meter;
use crate::tool::{Tool, ToolAction};

/// A daemon's process. One node may get a second when its first starter dies.
pub type Process = usize;
pub const HEAD: Process = 0;
const MOST_STEPS_PER_DAEMON: usize = 200_000;

pub enum Action {
    Event(Event),
    Tick,
    /// The daemon may be free for the next action of its backlog.
    CatchUp,
    Packet(Packet),
    Relayed(Relayed),
    /// It waits for the network card, which it then takes for this long.
    Arriving(Duration, Box<Action>),
    Node(NodeAction),
    /// The client acts, on the head's node.
    Client(ClientId),
    Tool(ConnectionId, ToolAction),
    Announce(Process),
    Dial(rankrun_state_machine::NewChild),
    /// The link to that process has been cut for too long.
    GiveUpOn(Process),
    /// A daemon that was never adopted gives up.
    JoinTimeout,
}

/// What the world does to a node.
#[derive(Clone, Copy, Debug)]
pub enum NodeFault {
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
    /// Those that have a relay link to it.
    pub relayers: BTreeSet<Process>,
    pub card: Card,
    pub local: LocalState,
    pub busy_until: Time,
    /// What came while it was busy, by entry number.
    backlog: BTreeMap<u64, Action>,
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
            relayers: BTreeSet::new(),
            card: Card::default(),
            local: LocalState::default(),
            busy_until: Time(0),
            backlog: BTreeMap::new(),
            cut_until: Time(0),
            tick_at: None,
        }
    }
}

/// How the world's machines behave.
#[derive(Clone, Default)]
pub struct Cluster {
    pub cores: u32,
    /// Every delay is its usual length times up to this much.
    pub jitter: u64,
    /// One start of a daemon in this many fails or hangs; 0 for none.
    pub bad_starts: u32,
    pub workers_cannot_log_in: bool,
    pub workers_cannot_dial: bool,
    pub workers_cannot_relay: bool,
    /// A relay link breaks under one frame in this many; 0 for none.
    pub relay_breaks: u32,
    pub has_scheduler: bool,
}

pub struct World {
    pub rng: Rng,
    pub now: Time,
    pub run: Run,
    pub cluster: Cluster,
    pub daemons: Vec<Daemon>,
    /// By parent and child.
    pub links: BTreeMap<(Process, Process), Link>,
    pub clients: Vec<Client>,
    /// By their sockets on the head's node.
    pub tools: BTreeMap<ConnectionId, Tool>,
    /// The client of each job that the head has accepted.
    pub owners: BTreeMap<JobId, ClientId>,
    /// Hosts whose daemon crashed, never started, or was out of reach for long.
    pub failed_hosts: Vec<String>,
    /// A node has crashed, stalled or been cut off.
    pub had_fault: bool,
    pub allocation_end: Option<Time>,
    pub counts: BTreeMap<&'static str, usize>,
    pub frames_at_head: usize,
    /// How many replies ranks have had from their servers.
    pub replies: usize,
    /// How many of them were to PMIx fences.
    pub fences_left: usize,
    pub meter: Option<Meter>,
    schedule: BTreeMap<(Time, u64), (Process, Action)>,
    faults: BTreeMap<(Time, u64), (u32, NodeFault)>,
    entries: u64,
    is_verbose: bool,
}

impl World {
    pub fn new(rng: Rng, config: HeadConfig, cluster: Cluster) -> Self {
        let mut head = Daemon::new(NodeId::HEAD, config.local.name().into(), HEAD);
        let run = config.run.clone();
        head.machine = Some(Machine::head(config));
        let mut world = Self {
            rng,
            now: Time(0),
            run,
            cluster,
            daemons: vec![head],
            links: BTreeMap::new(),
            clients: Vec::new(),
            tools: BTreeMap::new(),
            owners: BTreeMap::new(),
            failed_hosts: Vec::new(),
            had_fault: false,
            allocation_end: None,
            counts: BTreeMap::new(),
            frames_at_head: 0,
            replies: 0,
            fences_left: 0,
            meter: None,
            schedule: BTreeMap::new(),
            faults: BTreeMap::new(),
            entries: 0,
            is_verbose: std::env::var_os("VERBOSE").is_some(),
        };
        world.become_ready(HEAD);
        world
    }

    pub fn count(&mut self, what: &'static str, has_happened: bool) {
        *self.counts.entry(what).or_default() += usize::from(has_happened);
    }

    pub fn delay(&mut self, usual_micros: u64) -> Duration {
        Duration::from_micros(usual_micros + self.rng.u64(..=usual_micros * self.cluster.jitter))
    }

    pub fn at(&mut self, time: Time, process: Process, action: Action) {
        self.entries += 1;
        self.schedule
            .insert((time, self.entries), (process, action));
    }

    pub fn after(&mut self, usual_micros: u64, process: Process, action: Action) {
        let time = self.now + self.delay(usual_micros);
        self.at(time, process, action);
    }

    pub fn tell(&mut self, usual_micros: u64, process: Process, event: TreeEvent) {
        self.after(usual_micros, process, Action::Event(Event::Tree(event)));
    }

    /// `victim` picks among the daemons that exist by then.
    pub fn inject_at(&mut self, time: Time, victim: u32, fault: NodeFault) {
        self.entries += 1;
        self.faults.insert((time, self.entries), (victim, fault));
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
            let next = self.schedule.first_key_value().map(|(&key, _)| key);
            let next = next
                .filter(|&(time, _)| time < limit)
                .unwrap_or_else(|| panic!("a hang before {what}"));
            if let Some(fault) = self
                .faults
                .first_entry()
                .filter(|fault| *fault.key() < next)
            {
                let ((time, _), (victim, fault)) = fault.remove_entry();
                self.now = self.now.max(time);
                self.inject(victim as usize % self.daemons.len(), fault);
                continue;
            }
            let (process, action) = self.schedule.remove(&next).unwrap();
            self.now = next.0;
            let daemon = &mut self.daemons[process];
            let is_busy = daemon.busy_until > self.now;
            match action {
                _ if daemon.gone => {}
                Action::CatchUp => {
                    if let Some((_, action)) =
                        (!is_busy).then(|| daemon.backlog.pop_first()).flatten()
                    {
                        self.perform(process, action);
                    }
                    self.catch_up_later(process);
                }
                Action::Arriving(..) => self.perform(process, action),
                _ if is_busy || !daemon.backlog.is_empty() => {
                    daemon.backlog.insert(next.1, action);
                    if daemon.backlog.len() == 1 {
                        self.catch_up_later(process);
                    }
                }
                _ => self.perform(process, action),
            }
        }
    }

    fn catch_up_later(&mut self, process: Process) {
        let daemon = &self.daemons[process];
        if !daemon.backlog.is_empty() {
            self.at(daemon.busy_until.max(self.now), process, Action::CatchUp);
        }
    }

    pub fn stop_injecting(&mut self) {
        self.faults.clear();
    }

    fn inject(&mut self, process: Process, fault: NodeFault) {
        let daemon = &mut self.daemons[process];
        if self.is_verbose {
            println!("{} {}: {fault:?}", self.now.0, daemon.host);
        }
        self.had_fault |= process != HEAD;
        match fault {
            _ if process == HEAD || daemon.gone => {}
            NodeFault::Crash => {
                self.failed_hosts.push(daemon.host.clone());
                self.exit(process);
            }
            NodeFault::Stall(span) => daemon.busy_until = daemon.busy_until.max(self.now + span),
            NodeFault::Cut(span) => self.cut(process, span),
        }
    }

    fn perform(&mut self, process: Process, action: Action) {
        match action {
            Action::Event(event) => self.feed(process, event),
            Action::CatchUp => {}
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
            Action::Relayed(relayed) => self.receive_relayed(process, relayed),
            Action::Arriving(time, action) => self.take_off_wire(process, time, *action),
            Action::Node(action) => self.node_acts(process, action),
            Action::Client(client) => self.client_acts(client),
            Action::Tool(socket, action) => self.tool_acts(socket, action),
            Action::Announce(started) => self.announce(process, started),
            Action::Dial(child) => self.dial(process, &child),
            Action::GiveUpOn(peer) => self.lose_link(process, peer, "unreachable"),
            Action::JoinTimeout if self.daemons[process].machine.is_none() => self.exit(process),
            Action::JoinTimeout => {}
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
                Effect::AskTimeLeft => {
                    let left = self.allocation_end.map(|end| end.since(self.now));
                    self.after(5000, HEAD, Action::Event(Event::TimeLeft(Ok(left))));
                }
                Effect::Exit(why) => {
                    self.failed_hosts
                        .extend(why.map(|_| self.daemons[process].host.clone()));
                    self.exit(process);
                }
            }
        }
    }

    /// The daemon's keeper kills its ranks, and its links close.
    pub fn exit(&mut self, process: Process) {
        let daemon = &mut self.daemons[process];
        (daemon.machine, daemon.gone, daemon.local) = (None, true, LocalState::default());
        self.close_links_of(process);
        self.close_relay_links_to(process);
    }
}
