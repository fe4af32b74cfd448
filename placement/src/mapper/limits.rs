//! The limits that ranks are dealt within, the order in which they give way, and which one to blame.

use super::rules::{Deal, Rules};
use super::seat::Seat;
use crate::MapError;
use crate::error::some_names;

/// One walk over the hosts, and the limits it keeps to. Each pass is more generous than the last.
#[derive(Clone, Copy)]
pub struct Pass {
    pub slots: Slots,
    pub within_cpus: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Slots {
    Asked,
    Allowed,
    /// Beyond the slots, but only on hosts where no other job runs.
    Unshared,
    Beyond,
}

pub fn passes(rules: &Rules) -> Vec<Pass> {
    let mut slots = match rules.deal {
        // These spread ranks evenly, which slots would only disturb.
        Deal::OneEach | Deal::Span | Deal::Pattern(_)
            if rules.oversubscribe || rules.ignores_slots =>
        {
            vec![Slots::Unshared]
        }
        Deal::Pattern(_) => vec![Slots::Allowed],
        _ if rules.ignores_slots => vec![Slots::Asked, Slots::Allowed, Slots::Unshared],
        _ => vec![Slots::Asked, Slots::Allowed],
    };
    slots.extend(rules.oversubscribe.then_some(Slots::Beyond));
    let cpus: &[bool] = if rules.spills() {
        &[true, false]
    } else {
        &[false]
    };
    slots
        .into_iter()
        .flat_map(|slots| {
            cpus.iter()
                .map(move |&within_cpus| Pass { slots, within_cpus })
        })
        .collect()
}

fn free_slots(seat: &Seat, slots: Slots) -> u32 {
    match slots {
        Slots::Asked => seat.room.asked,
        Slots::Allowed => seat.room.allowed,
        Slots::Unshared if seat.is_shared => seat.room.allowed,
        Slots::Unshared | Slots::Beyond => seat.room.oversubscribed,
    }
}

/// The most ranks that a seat may have by the end of a pass.
pub fn limit(seat: &Seat, pass: Pass) -> u32 {
    let cpus = match (pass.within_cpus, seat.must_bind) {
        (true, _) => seat.room.preferred_cpus,
        (false, true) => seat.room.cpus,
        (false, false) => u32::MAX,
    };
    free_slots(seat, pass.slots)
        .min(cpus)
        .min(seat.room.gpus)
        .min(seat.room.pattern)
}

pub fn names(seats: &[Seat]) -> String {
    some_names(seats.iter().map(|seat| seat.node.host.name.as_str()))
}

/// Names the limit that keeps `ranks` from fitting on `seats`, where `dealt` of them found a place.
pub fn shortage(rules: &Rules, seats: &[Seat], ranks: u32, dealt: u32, slots: Slots) -> MapError {
    let Rules {
        width,
        unit,
        policy,
        ..
    } = *rules;
    let hosts = names(seats);
    // Each limit is applied on top of those before it, so that the figure given is what would fit.
    let sum =
        |room: &dyn Fn(&Seat) -> u32| seats.iter().map(|seat| u64::from(room(seat))).sum::<u64>();
    let by_pattern = sum(&|seat| seat.room.pattern);
    let by_slots = sum(&|seat| seat.room.pattern.min(free_slots(seat, slots)));
    let by_gpus = sum(&|seat| {
        seat.room
            .pattern
            .min(free_slots(seat, slots))
            .min(seat.room.gpus)
    });
    let by_cpus = sum(&|seat| {
        limit(
            seat,
            Pass {
                slots,
                within_cpus: false,
            },
        )
    });
    let wanted = u64::from(ranks);
    if by_pattern < wanted {
        MapError::Pattern {
            ranks,
            room: by_pattern,
            hosts,
        }
    } else if by_slots < wanted
        && slots != Slots::Allowed
        && !seats.iter().any(|seat| seat.is_shared)
    {
        MapError::MaxSlots {
            ranks,
            slots: by_slots,
            hosts,
        }
    } else if by_slots < wanted {
        MapError::Slots {
            ranks,
            slots: by_slots,
            hosts,
        }
    } else if by_gpus < wanted {
        MapError::Gpus {
            ranks,
            each: policy.gpus_per_rank,
            room: by_gpus,
            hosts,
        }
    } else if by_cpus < by_gpus {
        MapError::Cpus {
            ranks,
            width,
            unit,
            room: by_cpus.min(dealt.into()),
            hosts,
        }
    } else {
        MapError::Pattern {
            ranks,
            room: dealt.into(),
            hosts,
        }
    }
}
