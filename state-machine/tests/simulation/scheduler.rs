//! A scheduler's signal, which comes to the launcher, to some daemons, or to all of a node's processes.

use std::time::Duration;

use fastrand::Rng;
use rankrun_state_machine::{JobId, LocalEvent, Request, Signal};

use crate::client::Expected;
use crate::node::NodeAction;
use crate::scenario::{config, job};
use crate::world::{Action, Cluster, HEAD, Process, World};

/// How far apart it signals two nodes, and two processes of one node.
const NODE_SKEW_MICROS: u64 = 800_000;
const PROCESS_SKEW_MICROS: u64 = 50_000;

impl World {
    pub fn scheduler_signals(&mut self, job: JobId, signal: Signal) {
        let mut paths = 0;
        let on_head = self.skew(NODE_SKEW_MICROS);
        // Of four nodes, this many are signalled.
        let share = self.rng.u8(..=4);
        for process in 0..self.daemons.len() {
            if self.rng.u8(..4) >= share {
                continue;
            }
            paths += usize::from(self.job(process, job).is_some());
            if process == HEAD {
                // The head's daemon is the launcher's process.
                self.signal_later(on_head, HEAD, NodeAction::SignalAll(signal));
                continue;
            }
            let on_node = self.skew(NODE_SKEW_MICROS);
            self.signal_later(on_node, process, NodeAction::SignalDaemon(signal));
            if self.rng.bool() {
                self.signal_later(on_node, process, NodeAction::SignalAll(signal));
            }
        }
        let to_launcher = paths == 0 || self.rng.bool();
        if to_launcher {
            let after = on_head + self.skew(PROCESS_SKEW_MICROS);
            self.plan(self.owners[&job], after, Some(Request::Signal(signal)));
        }
        self.count("signal to the launcher alone", paths == 0);
        self.count("signal to nodes alone", !to_launcher);
        self.count("signal to both", to_launcher && paths > 0);
    }

    pub fn signal_daemon(&mut self, process: Process, signal: Signal, reached_ranks: bool) {
        let event = LocalEvent::Signaled {
            signal,
            reached_ranks,
        };
        self.report(process, event);
    }

    fn skew(&mut self, most_micros: u64) -> Duration {
        Duration::from_micros(self.rng.u64(..most_micros))
    }

    pub fn signal_later(&mut self, after: Duration, process: Process, action: NodeAction) {
        let time = self.now + after + self.skew(PROCESS_SKEW_MICROS);
        self.at(time, process, Action::Node(action));
    }
}

/// The milliseconds that a job of three ranks takes in an allocation, with no signal.
fn time_to_fail(steps: &str, status: u8) -> u128 {
    let mut config = config(3, 2);
    config.in_allocation = true;
    let cluster = Cluster {
        cores: 1,
        ..Cluster::default()
    };
    let mut world = World::new(Rng::with_seed(0), config, cluster);
    let spec = job(
        "job",
        &Vec::from_iter(steps.split(' ').map(String::from)),
        3,
    );
    world.add_client(Duration::ZERO, spec, Expected::Status(status), 0, 10);
    world.run_until("it has ended", |world| world.clients[0].is_finished());
    world
        .now
        .since(world.clients[0].placements[0].0)
        .as_millis()
}

#[test]
fn a_signal_is_awaited_only_while_ranks_may_be_saving() {
    assert!((250..350).contains(&time_to_fail("init 0:exit=5 forever", 5)));
    for (steps, status) in [
        ("init 0:crash forever", 139),
        ("init 0:abort=7 forever", 7),
        ("init exit=5", 5),
        ("0:exit=5 init barrier forever", 5),
    ] {
        assert!(time_to_fail(steps, status) < 100, "{steps}");
    }
}
