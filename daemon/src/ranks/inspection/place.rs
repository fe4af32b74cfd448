//! Where a thread is, exactly enough to tell whether it gets anywhere.
//!
//! A thread that waits in MPI spins, so what is inside the call is left out. The rest is its
//! registers and the variables on its stack: a loop's counter is among them.

use std::hash::{DefaultHasher, Hash, Hasher};

use client::Layer;

use super::address_space::{self, AddressSpace};
use super::names;
use super::registers::PROCESSOR;
use super::unwind::{RED_ZONE, Unwound};

const HASHED_BYTES: u64 = 256 << 10;
/// A loop that polls passes through several places.
const PLACES_KEPT: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub digest: u64,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// In an MPI call that returns to this address, and only when something has happened.
    Blocked(u64),
    /// In `MPI_Test` or the like, or among OpenMP's idle threads.
    Polling,
    Asleep,
    Running,
}

impl Place {
    pub const IN_KERNEL: Self = Self {
        digest: 0,
        kind: Kind::Asleep,
    };

    pub fn of(unwound: &Unwound, space: &AddressSpace) -> Self {
        let (outside, kind) = wait(unwound);
        let mut registers = unwound.calls[outside].registers.clone();
        let mut hasher = DefaultHasher::new();
        let mut start = registers.sp();
        if kind == Kind::Running {
            // A loop that changes nothing else is at one place, whichever instruction it is at.
            registers.set(PROCESSOR.pc, None);
            unwound.vectors.hash(&mut hasher);
            start = start.saturating_sub(RED_ZONE);
        }
        registers.hash(&mut hasher);
        // Above a thread's first frame are its own variables, and MPI counts its polls there.
        let end = match unwound.calls.last() {
            Some(first) if unwound.is_complete => first.registers.sp(),
            _ => space.mapping(start).map_or(start, |it| it.address.1),
        };
        let length = end.saturating_sub(start).min(HASHED_BYTES);
        address_space::read(&space.memory, start, length as usize).hash(&mut hasher);
        Self {
            digest: hasher.finish(),
            kind,
        }
    }
}

/// The innermost frame that is no part of a wait, and the kind of that wait.
fn wait(unwound: &Unwound) -> (usize, Kind) {
    let calls = &unwound.calls;
    let own = calls.iter().position(|it| it.layer() == Layer::Program);
    let own = own.unwrap_or(calls.len() - 1);
    match unwound.mpi_call() {
        Some((_, Some(call))) if names::is_clock(call) => (0, Kind::Running),
        Some((at, call)) if at + 1 < calls.len() => match call.is_some_and(names::is_poll) {
            true => (at + 1, Kind::Polling),
            false => (at + 1, Kind::Blocked(calls[at + 1].registers.pc())),
        },
        _ if calls[..own].iter().any(|it| it.layer() == Layer::Runtime) => (own, Kind::Polling),
        _ if unwound.vectors.is_none() => (own, Kind::Asleep),
        _ => (0, Kind::Running),
    }
}

/// The places at which a thread has been seen of late, the latest last.
#[derive(Default)]
pub(super) struct Places(Vec<Place>);

impl Places {
    /// Whether coming here shows progress.
    pub fn visit(&mut self, place: Place) -> bool {
        let is_blocked = |place: &Place| matches!(place.kind, Kind::Blocked(_));
        let has_returned = (self.latest()).is_some_and(|it| is_blocked(&it) && it != place);
        let is_new = !self.0.contains(&place);
        self.0.retain(|it| *it != place);
        if self.0.len() == PLACES_KEPT {
            self.0.remove(0);
        }
        self.0.push(place);
        is_new || has_returned
    }

    /// Whether the thread may only have been caught between two waits of a loop that polls.
    pub fn is_between_polls(&self, place: Place) -> bool {
        let polls = |it: Place| matches!(it.kind, Kind::Polling | Kind::Asleep);
        place.kind == Kind::Running && self.latest().is_some_and(polls)
    }

    pub fn latest(&self) -> Option<Place> {
        self.0.last().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn progress(places: &[(u64, Kind)]) -> Vec<bool> {
        let mut seen = Places::default();
        let visit = |&(digest, kind)| seen.visit(Place { digest, kind });
        places.iter().map(visit).collect()
    }

    #[test]
    fn a_loop_that_polls_gets_nowhere() {
        let (test, nap) = ((1, Kind::Polling), (2, Kind::Asleep));
        assert_eq!(
            progress(&[test, nap, test, nap]),
            [true, true, false, false]
        );
    }

    #[test]
    fn leaving_a_blocking_call_is_progress_even_in_a_loop_without_a_counter() {
        let (send, receive) = ((1, Kind::Blocked(10)), (2, Kind::Blocked(20)));
        assert_eq!(
            progress(&[send, receive, send, send]),
            [true, true, true, false]
        );
    }
}
