//! A scheduler's signal, which comes to the launcher, to some daemons, or to all of a node's processes.

use std::time::Duration;

use rankrun_state_machine::{JobId, LocalEvent, Request, Signal};

use crate::node::NodeAction;
use crate::world::{Action, HEAD, Process, World};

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

    fn signal_later(&mut self, after: Duration, process: Process, action: NodeAction) {
        let time = self.now + after + self.skew(PROCESS_SKEW_MICROS);
        self.at(time, process, Action::Node(action));
    }
}
