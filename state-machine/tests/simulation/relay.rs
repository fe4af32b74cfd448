//! Relay links, and collectives whose data travels in pieces.

use std::time::Duration;

use fastrand::Rng;
use placement::HostSelection;
use rankrun_state_machine::{Event, RelayFrame, RelayTarget, Time, TreeEvent};

use crate::client::Expected;
use crate::network::{LATENCY_MICROS, process_at};
use crate::scenario::{config, job};
use crate::world::{Action, Cluster, HEAD, NodeFault, Process, World};

/// TCP's handshake and Noise's, with their arithmetic.
const DIAL_MICROS: u64 = 500;

/// A frame on a relay link. Frames may overtake each other, as they do when a link is made again.
pub struct Relayed {
    from: Process,
    frame: RelayFrame,
}

impl World {
    pub fn relay(&mut self, from: Process, target: &RelayTarget, mut frame: RelayFrame) {
        let (to, node) = (process_at(&target.contact), target.node);
        let is_blocked = from != HEAD && self.cluster.workers_cannot_relay;
        self.count("relay link blocked", is_blocked);
        if is_blocked || self.daemons[to].gone {
            return self.tell(1000, from, TreeEvent::RelayUnreachable(node));
        }
        if self.daemons[to].relayers.insert(from) {
            let card = &mut self.daemons[from].card;
            card.sends_until = card.sends_until.max(self.now) + Duration::from_micros(DIAL_MICROS);
        }
        let breaks = self.cluster.relay_breaks;
        if breaks > 0 && self.rng.u32(..breaks) == 0 {
            self.count("piece lost", true);
            return self.tell(1000, from, TreeEvent::RelayLost(node));
        }
        let (sent, transfer_time) = self.put_on_wire(from, to, &mut frame);
        let arrival = sent + self.delay(LATENCY_MICROS);
        let relayed = Action::Relayed(Relayed { from, frame });
        self.arrive(arrival, transfer_time, to, relayed);
    }

    pub fn receive_relayed(&mut self, to: Process, relayed: Relayed) {
        let from = relayed.from;
        let healed = self.daemons[from].cut_until.max(self.daemons[to].cut_until);
        if healed > self.now + self.run.node_timeout {
            let lost = Event::Tree(TreeEvent::RelayLost(self.daemons[to].node));
            self.at(self.now + self.run.node_timeout, from, Action::Event(lost));
        } else if healed > self.now {
            self.at(healed, to, Action::Relayed(relayed));
        } else if !self.daemons[from].gone {
            self.count("piece relayed", true);
            self.feed(to, Event::Tree(TreeEvent::Relayed(relayed.frame)));
        }
    }

    pub fn close_relay_links_to(&mut self, process: Process) {
        let node = self.daemons[process].node;
        for from in std::mem::take(&mut self.daemons[process].relayers) {
            self.tell(LATENCY_MICROS, from, TreeEvent::RelayLost(node));
        }
    }
}

/// A DVM of 14 daemons in a binary tree, and a job on the leaves that has just left a barrier. Next
/// it collects data, in a piece for each rank, and every rank gets every rank's.
fn before_a_fence(workers_cannot_relay: bool) -> World {
    let mut config = config(14, 2);
    (config.persistent, config.run.piece_size) = (true, 1);
    let cluster = Cluster {
        cores: 4,
        workers_cannot_relay,
        ..Cluster::default()
    };
    let mut world = World::new(Rng::with_seed(0), config, cluster);
    world.add_client(
        Duration::ZERO,
        job("job", &[], 56),
        Expected::Success,
        0,
        10,
    );
    let start = ["connect", "card", "barrier", "collect"].map(String::from);
    let gets = (0..32).map(|rank| format!("get-card={rank}"));
    let script = Vec::from_iter(start.into_iter().chain(gets).chain(["finalize".into()]));
    let mut spec = job("job", &script, 32);
    let leaves = Vec::from_iter((7..=14).map(|leaf| format!("node{leaf}:4")));
    spec.apps[0].placement.hosts = HostSelection::from_list(&leaves.join(",")).unwrap();
    world.add_client(Duration::from_secs(1), spec, Expected::Success, 0, 10);
    world.run_until("the barrier", |world| world.fences_left > 0);
    world
}

#[test]
fn no_piece_is_lost_whenever_a_daemon_on_its_way_dies() {
    for workers_cannot_relay in [false, true] {
        let mut whole = before_a_fence(workers_cannot_relay);
        let began = whole.now;
        whole.run_until("the fence", |world| world.fences_left == 64);
        for step in 0..20 {
            let mut world = before_a_fence(workers_cannot_relay);
            let crash: Time = began + whole.now.since(began) * step / 20;
            world.inject_at(crash, 1 + step % 6, NodeFault::Crash);
            world.run_until("the job has ended", |world| world.clients[1].is_finished());
            assert!(world.had_fault);
            assert_eq!(world.clients[1].status, Some(0), "at step {step}");
            assert_eq!(world.counts["get of collected data"], 32 * 28);
        }
    }
}
