//! How much room and time a listener gives to connections that have not said who they are.

use std::collections::VecDeque;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};
use tokio::task::{AbortHandle, yield_now};

/// How long a client on this node has for its first message.
pub(crate) const GREETING_DEADLINE: Duration = Duration::from_secs(30);
/// A node's ranks, or a batch's jobs, may all dial at once.
pub(crate) const MOST_LOCAL: usize = 1024;
/// Only a parent dials a daemon, though from several addresses.
pub(crate) const MOST_REMOTE: usize = 128;

/// At most `most`, and never so many that the ranks lack descriptors.
pub(crate) fn room(most: usize) -> usize {
    let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
    (descriptors / 4).clamp(1, most as u64) as usize
}

/// The tasks that wait for the first message of a listener's new connections.
pub(crate) struct Unauthenticated {
    room: usize,
    waiting: VecDeque<AbortHandle>,
}

impl Unauthenticated {
    pub fn new(most: usize) -> Self {
        Self {
            room: room(most),
            waiting: VecDeque::new(),
        }
    }

    /// Beyond the room, the oldest is closed.
    pub async fn add(&mut self, greeting: AbortHandle) {
        self.waiting.push_back(greeting);
        // A real client's first message is read before a flood can push its connection out.
        yield_now().await;
        self.waiting.retain(|task| !task.is_finished());
        if self.waiting.len() > self.room {
            self.close_oldest();
        }
    }

    pub fn close_oldest(&mut self) {
        self.waiting.pop_front().inspect(AbortHandle::abort);
    }
}

impl Drop for Unauthenticated {
    fn drop(&mut self) {
        self.waiting.iter().for_each(AbortHandle::abort);
    }
}
