//! The limits that ranks are distributed within, the order in which they give way, and which one to report.

use super::rules::{Distribution, Rules};
use super::target::TargetNode;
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
    let mut slots = match rules.distribution {
        // These spread ranks evenly, which slots would only disturb.
        Distribution::OneEach | Distribution::Span | Distribution::Pattern(_)
            if rules.oversubscribe || rules.ignores_slots =>
        {
            vec![Slots::Unshared]
        }
        Distribution::Pattern(_) => vec![Slots::Allowed],
        _ if rules.ignores_slots => vec![Slots::Asked, Slots::Allowed, Slots::Unshared],
        _ => vec![Slots::Asked, Slots::Allowed],
    };
    slots.extend(rules.oversubscribe.then_some(Slots::Beyond));
    let cpus: &[bool] = if rules.overflows() {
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

fn free_slots(host: &TargetNode, slots: Slots) -> u32 {
    match slots {
        Slots::Asked => host.capacity.asked,
        Slots::Allowed => host.capacity.allowed,
        Slots::Unshared if host.is_shared => host.capacity.allowed,
        Slots::Unshared | Slots::Beyond => host.capacity.oversubscribed,
    }
}

/// The most ranks that a host may have by the end of a pass.
pub fn limit(host: &TargetNode, pass: Pass) -> u32 {
    let cpus = match (pass.within_cpus, host.must_bind) {
        (true, _) => host.capacity.preferred_cpus,
        (false, true) => host.capacity.cpus,
        (false, false) => u32::MAX,
    };
    free_slots(host, pass.slots)
        .min(cpus)
        .min(host.capacity.gpus)
        .min(host.capacity.pattern)
}

pub fn names(hosts: &[TargetNode]) -> String {
    some_names(hosts.iter().map(|host| host.node.host.name.as_str()))
}

/// Names the limit that keeps `ranks` from fitting on `targets`, where `distributed` of them found a place.
pub fn shortage(
    rules: &Rules,
    targets: &[TargetNode],
    ranks: u32,
    distributed: u32,
    slots: Slots,
) -> MapError {
    let Rules {
        width,
        unit,
        policy,
        ..
    } = *rules;
    let hosts = names(targets);
    // Each limit is applied on top of those before it, so that the figure given is what would fit.
    let sum = |room: &dyn Fn(&TargetNode) -> u32| {
        targets
            .iter()
            .map(|host| u64::from(room(host)))
            .sum::<u64>()
    };
    let by_pattern = sum(&|host| host.capacity.pattern);
    let by_slots = sum(&|host| host.capacity.pattern.min(free_slots(host, slots)));
    let by_gpus = sum(&|host| {
        host.capacity
            .pattern
            .min(free_slots(host, slots))
            .min(host.capacity.gpus)
    });
    let by_cpus = sum(&|host| {
        limit(
            host,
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
        && !targets.iter().any(|host| host.is_shared)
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
            room: by_cpus.min(distributed.into()),
            hosts,
        }
    } else {
        MapError::Pattern {
            ranks,
            room: distributed.into(),
            hosts,
        }
    }
}
