//! ssh and the links: ordered, delayed, and sometimes broken.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use rankrun_state_machine::{
    Contact, Ending, Event, Frame, LaunchEvent, Machine, NewChild, NodeId, Time, TreeEffect,
    TreeEvent,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::world::{Action, Daemon, HEAD, Process, World};

pub const LATENCY_MICROS: u64 = 50;
pub const LOGIN_MICROS: u64 = 100_000;
/// 10 Gbit/s.
pub const BYTES_PER_MICRO: u64 = 1250;

/// A real contact holds a key and some addresses.
const CONTACT_WORDS: usize = 8;

/// Says that the next thing on the link from that process has arrived.
pub struct Packet {
    from: Process,
}

/// What is under way in each direction. `None` closes the link.
#[derive(Default)]
pub struct Link {
    under_way: [VecDeque<(Time, Option<Frame>)>; 2],
}

/// A node has one for all its links, and it sends and receives at the same time.
#[derive(Default)]
pub struct Card {
    pub sends_until: Time,
    receives_until: Time,
}

pub fn process_at(contact: &Contact) -> Process {
    usize::from_le_bytes(contact.0[..size_of::<usize>()].try_into().unwrap())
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
            TreeEffect::Adopt(child) => {
                self.after(4 * LATENCY_MICROS, process, Action::Dial(child))
            }
            TreeEffect::Send(node, frame) => {
                if let Some(&peer) = self.daemons[process].peers.get(&node) {
                    self.transmit(process, peer, Some(frame));
                }
            }
            TreeEffect::Relay(to, frame) => self.relay(process, &to, frame),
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
            let contact = Contact(Bytes::from(process.to_le_bytes().repeat(CONTACT_WORDS)));
            self.feed(
                starter,
                Event::Tree(TreeEvent::Starter(node, LaunchEvent::Announced(contact))),
            );
        }
    }

    pub fn dial(&mut self, parent: Process, new: &NewChild) {
        let (node, child) = (new.node, process_at(&new.contact));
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
        self.links
            .insert(ends(parent, child, &self.daemons).0, Link::default());
        self.feed(
            child,
            Event::Tree(TreeEvent::ParentLinked(parent_node, new.adoption)),
        );
        self.count("parent refused", !self.is_linked(child, parent));
        self.feed(parent, Event::Tree(TreeEvent::ChildLinked(node)));
        if is_new {
            self.become_ready(child);
        }
    }

    /// Returns when the frame's last byte has left, and how long it takes a network card.
    pub fn put_on_wire<T: Serialize + DeserializeOwned>(
        &mut self,
        from: Process,
        to: Process,
        frame: &mut T,
    ) -> (Time, Duration) {
        let Some(meter) = &mut self.meter else {
            *frame = postcard::from_bytes(&postcard::to_stdvec(frame).unwrap()).unwrap();
            return (self.now, Duration::ZERO);
        };
        let bytes = meter.carry(from, to, frame) as u64;
        let transfer_time = Duration::from_nanos(1000 * bytes / BYTES_PER_MICRO);
        let Daemon {
            card, busy_until, ..
        } = &mut self.daemons[from];
        card.sends_until = card.sends_until.max(*busy_until).max(self.now) + transfer_time;
        (card.sends_until, transfer_time)
    }

    pub fn arrive(&mut self, at: Time, transfer_time: Duration, to: Process, action: Action) {
        match self.meter {
            Some(_) => self.at(at, to, Action::Arriving(transfer_time, Box::new(action))),
            None => self.at(at, to, action),
        }
    }

    pub fn take_off_wire(&mut self, to: Process, transfer_time: Duration, action: Action) {
        let until = &mut self.daemons[to].card.receives_until;
        *until = self.now.max(*until + transfer_time);
        let received = *until;
        self.at(received, to, action);
    }

    fn transmit(&mut self, from: Process, to: Process, mut frame: Option<Frame>) {
        self.frames_at_head += usize::from(frame.is_some() && (from == HEAD || to == HEAD));
        let (sent, transfer_time) = self.put_on_wire(from, to, &mut frame);
        let (key, direction) = ends(from, to, &self.daemons);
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
        self.arrive(arrival, transfer_time, to, Action::Packet(Packet { from }));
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
        if span > self.run.node_timeout {
            self.failed_hosts.push(self.daemons[process].host.clone());
            for peer in self.peers(process) {
                self.links.remove(&ends(process, peer, &self.daemons).0);
                for (side, other) in [(process, peer), (peer, process)] {
                    let noticed = self.now + self.run.node_timeout + self.delay(1000);
                    self.at(noticed, side, Action::GiveUpOn(other));
                }
            }
        }
    }
}
