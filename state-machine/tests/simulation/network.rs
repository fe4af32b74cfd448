//! ssh and the links: ordered, delayed, and sometimes broken.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use rankrun_state_machine::{
    Contact, Ending, Event, Frame, LaunchEvent, Machine, NodeId, Time, TreeEffect, TreeEvent,
};

use crate::world::{Action, Daemon, HEAD, Process, World};

pub const LATENCY_MICROS: u64 = 50;
pub const LOGIN_MICROS: u64 = 100_000;
/// 10 Gbit/s.
pub const BYTES_PER_MICRO: u64 = 1250;

/// Says that the next thing on the link from that process has arrived.
pub struct Packet {
    from: Process,
}

/// What is under way in each direction: down, then up. `None` closes the link.
#[derive(Default)]
pub struct Link {
    under_way: [VecDeque<(Time, Option<Frame>)>; 2],
}

fn ends(one: Process, other: Process, nodes: &[Daemon]) -> ((Process, Process), usize) {
    if nodes[one].node < nodes[other].node {
        ((one, other), 0)
    } else {
        ((other, one), 1)
    }
}

impl World {
    pub fn tree_effect(&mut self, process: Process, effect: TreeEffect) {
        match effect {
            TreeEffect::Start(daemons) => {
                daemons
                    .into_iter()
                    .for_each(|(node, host)| self.start(process, node, host.name));
            }
            TreeEffect::Adopt { node, contact, .. } => {
                let child = usize::from_le_bytes(contact.0[..].try_into().unwrap());
                self.after(4 * LATENCY_MICROS, process, Action::Dial(node, child));
            }
            TreeEffect::Send(node, frame) => {
                if let Some(&peer) = self.daemons[process].peers.get(&node) {
                    self.transmit(process, peer, Some(frame));
                }
            }
            TreeEffect::Abandon(node) => {
                self.daemons[process].started.remove(&node);
                if let Some(peer) = self.daemons[process].peers.remove(&node) {
                    self.transmit(process, peer, None);
                }
            }
        }
    }

    fn start(&mut self, starter: Process, node: NodeId, host: String) {
        let launched = TreeEvent::Starter(node, LaunchEvent::Launched("ssh".into()));
        self.at(self.now, starter, Action::Event(Event::Tree(launched)));
        let is_bad = self.cluster.bad_starts > 0 && self.rng.u32(..self.cluster.bad_starts) == 0;
        self.failed_hosts.extend(is_bad.then(|| host.clone()));
        if is_bad && self.rng.bool() {
            return;
        }
        if is_bad || (starter != HEAD && self.cluster.workers_cannot_log_in) {
            let ended = LaunchEvent::Ended(Ending::Exited(255));
            return self.tell(LOGIN_MICROS, starter, TreeEvent::Starter(node, ended));
        }
        let process = self.daemons.len();
        self.daemons.push(Daemon::new(node, host, starter));
        self.daemons[starter].started.insert(node, process);
        self.after(LOGIN_MICROS, starter, Action::Announce(process));
        self.at(
            self.now + Duration::from_secs(600),
            process,
            Action::JoinTimeout,
        );
    }

    pub fn announce(&mut self, starter: Process, process: Process) {
        let Daemon { node, gone, .. } = self.daemons[process];
        if self.daemons[starter].started.get(&node) == Some(&process) && !gone {
            let contact = Contact(Bytes::copy_from_slice(&process.to_le_bytes()));
            self.feed(
                starter,
                Event::Tree(TreeEvent::Starter(node, LaunchEvent::Announced(contact))),
            );
        }
    }

    pub fn dial(&mut self, parent: Process, node: NodeId, child: Process) {
        let is_away = |daemon: &Daemon| {
            daemon.gone
                || daemon.cut_until > self.now
                || daemon.busy_until > self.now + Duration::from_secs(1)
        };
        let is_blocked = parent != HEAD && self.cluster.workers_cannot_dial;
        if is_away(&self.daemons[child]) || is_away(&self.daemons[parent]) || is_blocked {
            if parent == HEAD {
                self.failed_hosts.push(self.daemons[child].host.clone());
            }
            return self.tell(
                1000,
                parent,
                TreeEvent::ChildUnreachable(node, "timed out".into()),
            );
        }
        let parent_node = self.daemons[parent].node;
        let is_new = self.daemons[child].machine.is_none();
        self.count("orphan adopted", !is_new);
        self.daemons[child]
            .machine
            .get_or_insert_with(|| Machine::member(self.run.clone(), node));
        self.daemons[parent].peers.insert(node, child);
        self.daemons[child].peers.insert(parent_node, parent);
        self.links.insert((parent, child), Link::default());
        self.feed(child, Event::Tree(TreeEvent::ParentLinked(parent_node)));
        self.count("parent refused", !self.is_linked(child, parent));
        self.feed(parent, Event::Tree(TreeEvent::ChildLinked(node)));
        if is_new {
            self.become_ready(child);
        }
    }

    fn transmit(&mut self, from: Process, to: Process, mut frame: Option<Frame>) {
        self.frames_at_head += usize::from(frame.is_some() && (from == HEAD || to == HEAD));
        let mut transfer_time = Duration::ZERO;
        if let Some(meter) = &mut self.meter {
            let bytes = frame
                .as_mut()
                .map_or(0, |frame| meter.carry(from, to, frame));
            transfer_time = Duration::from_micros(bytes as u64 / BYTES_PER_MICRO);
            // A node has one network card for all its links.
            self.daemons[from].busy_until =
                self.daemons[from].busy_until.max(self.now) + transfer_time;
        } else if let Some(frame) = &mut frame {
            *frame = postcard::from_bytes(&postcard::to_stdvec(frame).unwrap()).unwrap();
        }
        let (key, direction) = ends(from, to, &self.daemons);
        let sent = if transfer_time.is_zero() {
            self.now
        } else {
            self.daemons[from].busy_until
        };
        let arrival = sent + self.delay(LATENCY_MICROS);
        let Some(under_way) = self
            .links
            .get_mut(&key)
            .map(|link| &mut link.under_way[direction])
        else {
            return;
        };
        let arrival = under_way
            .back()
            .map_or(arrival, |&(last, _)| arrival.max(last));
        under_way.push_back((arrival, frame));
        self.at(arrival, to, Action::Packet(Packet { from }));
    }

    pub fn receive(&mut self, to: Process, Packet { from }: Packet) {
        let healed = self.daemons[from].cut_until.max(self.daemons[to].cut_until);
        if healed > self.now {
            return self.at(healed, to, Action::Packet(Packet { from }));
        }
        let (key, direction) = ends(from, to, &self.daemons);
        let Some((_, frame)) = self
            .links
            .get_mut(&key)
            .and_then(|link| link.under_way[direction].pop_front())
        else {
            return;
        };
        match frame {
            Some(frame) if self.is_linked(to, from) => {
                self.feed(
                    to,
                    Event::Tree(TreeEvent::Frame(self.daemons[from].node, frame)),
                );
            }
            Some(_) => {}
            None => self.lose_link(to, from, "the link closed"),
        }
    }

    fn is_linked(&self, process: Process, peer: Process) -> bool {
        self.daemons[process].peers.get(&self.daemons[peer].node) == Some(&peer)
    }

    pub fn lose_link(&mut self, process: Process, peer: Process, why: &str) {
        if self.is_linked(process, peer) {
            let node = self.daemons[peer].node;
            self.daemons[process].peers.remove(&node);
            self.feed(process, Event::Tree(TreeEvent::LinkLost(node, why.into())));
        }
    }

    fn peers(&self, process: Process) -> Vec<Process> {
        self.daemons[process].peers.values().copied().collect()
    }

    pub fn close_links_of(&mut self, process: Process) {
        self.peers(process)
            .into_iter()
            .for_each(|peer| self.transmit(process, peer, None));
        let Daemon { node, starter, .. } = self.daemons[process];
        if self.daemons[starter].started.get(&node) == Some(&process) {
            self.tell(
                1000,
                starter,
                TreeEvent::Starter(node, LaunchEvent::Ended(Ending::Exited(1))),
            );
        }
    }

    pub fn cut(&mut self, process: Process, span: Duration) {
        if self.daemons[process].cut_until > self.now {
            return;
        }
        self.daemons[process].cut_until = self.now + span;
        if span > self.run.patience {
            self.failed_hosts.push(self.daemons[process].host.clone());
            for peer in self.peers(process) {
                self.links.remove(&ends(process, peer, &self.daemons).0);
                for (side, other) in [(process, peer), (peer, process)] {
                    let noticed = self.now + self.run.patience + self.delay(1000);
                    self.at(noticed, side, Action::GiveUpOn(other));
                }
            }
        }
    }
}
