//! One end of a conversation that survives the loss of what is under way.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

/// A message's place in its conversation.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stamp {
    number: u64,
    /// How many of the other end's messages have arrived.
    received: u64,
}

/// Numbers what it sends, keeps it until the other end has it, and takes only what comes next.
#[derive(Debug)]
pub struct Sequence<Message> {
    /// Between neighbours nothing is lost unless one of them is, so nothing need be kept.
    keeps: bool,
    sent: u64,
    unconfirmed: VecDeque<Message>,
    received: u64,
    confirmed: u64,
}

impl<Message: Clone> Sequence<Message> {
    pub fn new(keeps: bool) -> Self {
        Self {
            keeps,
            sent: 0,
            unconfirmed: VecDeque::new(),
            received: 0,
            confirmed: 0,
        }
    }

    pub fn send(&mut self, message: &Message) -> Stamp {
        if self.keeps {
            self.unconfirmed.push_back(message.clone());
        }
        let stamp = self.confirm();
        self.sent += 1;
        stamp
    }

    /// A stamp that only tells the other end what has arrived.
    pub fn confirm(&mut self) -> Stamp {
        self.confirmed = self.received;
        Stamp {
            number: self.sent,
            received: self.received,
        }
    }

    pub fn owes_confirmation(&self) -> bool {
        self.keeps && self.confirmed < self.received
    }

    pub fn note(&mut self, stamp: Stamp) {
        let outstanding = self.sent.saturating_sub(stamp.received) as usize;
        self.unconfirmed
            .drain(..self.unconfirmed.len().saturating_sub(outstanding));
    }

    /// False for a repeat, and for a message that follows a gap: it will be sent again.
    pub fn accept(&mut self, stamp: Stamp) -> bool {
        self.note(stamp);
        let is_next = stamp.number == self.received;
        self.received += u64::from(is_next);
        is_next
    }

    pub fn resend(&self) -> impl Iterator<Item = (Stamp, Message)> {
        let first = self.sent - self.unconfirmed.len() as u64;
        let stamp = |number| Stamp {
            number,
            received: self.received,
        };
        (first..).map(stamp).zip(self.unconfirmed.iter().cloned())
    }
}
