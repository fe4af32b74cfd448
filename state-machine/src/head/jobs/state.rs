//! A job's states and all transitions between them.

use std::collections::BTreeSet;

use crate::{Cause, JobState, NodeId};

#[derive(Default)]
pub enum State {
    AwaitingDaemons(DaemonWait),
    #[default]
    Queued,
    Starting {
        nodes_left: usize,
    },
    Running,
    Stopping(Stop),
    Ended(Option<Stop>),
}

pub struct DaemonWait {
    pub needed: BTreeSet<NodeId>,
    pub missing: BTreeSet<NodeId>,
    /// How many were missing at first, the head's aside.
    pub total: usize,
}

pub struct Stop {
    pub cause: Cause,
    /// The user reads the cause, and the first such gives the exit status. Jobs that are only
    /// taken along add nothing to it.
    pub reported: bool,
    /// A node was lost afterwards, and the user was told.
    pub lost_a_node: bool,
}

pub enum Transition {
    NeedsDaemons(DaemonWait),
    DaemonsReported,
    Mapped {
        nodes: usize,
    },
    NodeStarted,
    /// A tool or singleton runs already, and is never launched.
    Connected,
    Stop(Stop),
    AllGone,
}

impl Stop {
    pub fn new(cause: Cause, reported: bool) -> Self {
        Self {
            cause,
            reported,
            lost_a_node: false,
        }
    }
}

impl State {
    pub fn next(self, transition: Transition) -> Self {
        use {State::*, Transition as On};
        match (self, transition) {
            (Queued, On::NeedsDaemons(wait)) => AwaitingDaemons(wait),
            (AwaitingDaemons(_), On::DaemonsReported) => Queued,
            (Queued, On::Mapped { nodes }) => Starting { nodes_left: nodes },
            (Queued, On::Connected) | (Starting { nodes_left: 1 }, On::NodeStarted) => Running,
            (Starting { nodes_left }, On::NodeStarted) => Starting {
                nodes_left: nodes_left - 1,
            },
            (Stopping(stop), On::AllGone) => Ended(Some(stop)),
            // The first cause is kept, and late reports are normal from here on.
            (state @ (Stopping(_) | Ended(_)), _) => state,
            (_, On::Stop(stop)) => Stopping(stop),
            (_, On::AllGone) => Ended(None),
            (state, _) => state,
        }
    }

    pub fn summary(&self) -> JobState {
        match self {
            Self::AwaitingDaemons(_) => JobState::AwaitingDaemons,
            Self::Queued => JobState::Queued,
            Self::Starting { .. } => JobState::Starting,
            Self::Running => JobState::Running,
            Self::Stopping(_) | Self::Ended(_) => JobState::Stopping,
        }
    }
}
