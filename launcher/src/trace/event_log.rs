//! The steps of a run and the nodes that logged them, as they arrive.

use std::collections::BTreeMap;

use client::{NodeId, Notice, Step, Time};

#[derive(Debug, Default)]
pub struct EventLog {
    /// As in `prterun-HOST-PID`.
    pub(super) run: String,
    pub(super) nodes: Nodes,
    pub(super) records: Vec<Record>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Record {
    /// On the clock of `node`.
    pub at: Time,
    pub node: NodeId,
    pub step: Step,
}

#[derive(Debug, Default)]
pub(super) struct Nodes(pub BTreeMap<NodeId, NodeFacts>);

#[derive(Clone, Debug, Default)]
pub(super) struct NodeFacts {
    pub host: String,
    pub pid: u32,
    /// Microseconds ahead of the head's clock.
    pub clock_offset: i64,
}

impl EventLog {
    pub fn new(run: &str) -> Self {
        Self {
            run: run.to_owned(),
            ..Self::default()
        }
    }

    pub fn note(&mut self, notice: &Notice) {
        self.nodes.note(notice);
        if let Notice::Log(entries) = notice {
            self.records.extend(entries.iter().map(|entry| Record {
                at: entry.at,
                node: entry.node,
                step: entry.step,
            }));
        }
    }
}

impl Nodes {
    pub fn note(&mut self, notice: &Notice) {
        if let Notice::Node {
            node,
            host,
            pid,
            clock_offset,
        } = notice
        {
            let facts = NodeFacts {
                host: host.clone(),
                pid: *pid,
                clock_offset: *clock_offset,
            };
            self.0.insert(*node, facts);
        }
    }

    /// What the head's clock showed when that node's showed `at`.
    pub fn aligned(&self, node: NodeId, at: Time) -> Time {
        let offset = self.0.get(&node).map_or(0, |facts| facts.clock_offset);
        Time(at.0.saturating_add_signed(offset.saturating_neg()))
    }
}
