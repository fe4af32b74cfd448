//! One end of a conversation that survives the loss of what is under way.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

/// A message's place in its conversation.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Header {
    number: u64,
    /// How many of the other end's messages have arrived.
    received: u64,
}

/// Numbers what it sends, retransmits it until the other end has it, and takes only what comes next.
#[derive(Debug)]
pub struct Sequence<Message> {
    /// Between neighbours nothing is lost unless one of them is, so nothing need be kept.
    retransmits: bool,
    sent: u64,
    unacknowledged: VecDeque<Message>,
    received: u64,
    acknowledged: u64,
}

impl<Message: Clone> Sequence<Message> {
    pub fn new(retransmits: bool) -> Self {
        Self {
            retransmits,
            sent: 0,
            unacknowledged: VecDeque::new(),
            received: 0,
            acknowledged: 0,
        }
    }

    pub fn send(&mut self, message: &Message) -> Header {
        if self.retransmits {
            self.unacknowledged.push_back(message.clone());
        }
        let header = self.acknowledge();
        self.sent += 1;
        header
    }

    /// A header that only tells the other end what has arrived.
    pub fn acknowledge(&mut self) -> Header {
        self.acknowledged = self.received;
        Header {
            number: self.sent,
            received: self.received,
        }
    }

    pub fn owes_acknowledgement(&self) -> bool {
        self.retransmits && self.acknowledged < self.received
    }

    pub fn drop_acknowledged(&mut self, header: Header) {
        let outstanding = self.sent.saturating_sub(header.received) as usize;
        self.unacknowledged
            .drain(..self.unacknowledged.len().saturating_sub(outstanding));
    }

    /// False for a repeat, and for a message that follows a gap: it will be sent again.
    pub fn accept(&mut self, header: Header) -> bool {
        let is_next = header.number == self.received;
        self.received += u64::from(is_next);
        is_next
    }

    pub fn resend(&self) -> impl Iterator<Item = (Header, Message)> {
        let first = self.sent - self.unacknowledged.len() as u64;
        let header = |number| Header {
            number,
            received: self.received,
        };
        (first..)
            .map(header)
            .zip(self.unacknowledged.iter().cloned())
    }
}
