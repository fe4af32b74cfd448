//! One program on one node: how many ranks there is room for, and then what each of them gets.

use super::cpus::{Cpus, listed_units};
use super::gpus::Gpus;
use super::rules::{Distribution, Extent, Rules};
use super::{NodeUsage, OtherJobs};
use crate::hosts::Target;
use crate::{CpuSet, MAX_RANKS_PER_NODE, MapError, Mapping, Node, Object};

/// How many more ranks each kind of limit allows. `u32::MAX` is no limit.
#[derive(Clone, Copy)]
pub struct Capacity {
    /// The free slots that the selection asks for, those it allows, and those up to `max_slots`.
    pub asked: u32,
    pub allowed: u32,
    pub oversubscribed: u32,
    pub cpus: u32,
    /// The same, except that ranks of several cpus would sooner go elsewhere than overload them.
    pub preferred_cpus: u32,
    pub gpus: u32,
    pub pattern: u32,
}

pub struct TargetNode<'a> {
    pub index: usize,
    pub node: &'a Node,
    pub capacity: Capacity,
    /// Other jobs run here.
    pub is_shared: bool,
    /// Too few cpus limit the ranks, where otherwise they would run unbound.
    pub must_bind: bool,
    /// The ranks distributed to it.
    pub ranks: u32,
    /// Their bindings, if a rankfile gave them.
    pub pinned: Vec<Option<CpuSet>>,
    /// The cpus bound to other jobs.
    pub held: CpuSet,
    cpus: Option<Cpus<'a>>,
    gpus: Gpus<'a>,
}

/// A rank that has no number yet.
#[derive(Default)]
pub struct Assignment {
    pub cpus: Option<CpuSet>,
    pub gpus: Vec<u16>,
    /// The index of the object it is ranked by.
    pub object: u32,
}

impl<'a> TargetNode<'a> {
    pub fn new(
        target: Target,
        node: &'a Node,
        usage: &NodeUsage,
        others: OtherJobs,
        rules: &Rules,
    ) -> Result<Self, MapError> {
        let (ours, theirs) = (usage.ranks.len() as u32, others.slots(node));
        let slots = node.slots_or(rules.default_slots);
        let max_slots = node
            .host
            .max_slots
            .unwrap_or(u32::MAX)
            .min(MAX_RANKS_PER_NODE);
        let oversubscribed = max_slots
            .min(target.max_slots)
            .saturating_sub(ours + theirs);
        let free = slots.saturating_sub(ours + theirs).min(oversubscribed);
        let spent = if rules.own_slots { 0 } else { ours };

        let respects = others == OtherJobs::Respected && theirs > 0;
        let held = if respects {
            node.used.cpus()
        } else {
            CpuSet::default()
        };
        let units = node.topology.objects(rules.unit).len() as u32;
        let asked = target.asked.saturating_sub(spent).min(free);
        // Open MPI reads more slots than cpus, filled by slot, as a wish to overload the node.
        let overloaded =
            rules.policy.mapping == Some(Mapping::Slot) && asked > units && rules.is_movable();
        let binding = rules.binding.filter(|_| !overloaded);
        let binding = if has_objects(node, rules)? {
            binding
        } else {
            None
        };
        let cpus = binding
            .map(|binding| Cpus::new(node, rules, binding, &held, &usage.taken))
            .transpose()?;
        let gpus = Gpus::new(node, rules.policy, others, &usage.gpus);
        let room = |may_overload| {
            cpus.as_ref()
                .map_or(u32::MAX, |cpus| cpus.room(may_overload))
        };
        // Unbound ranks would run on other jobs' cores. Only slots beyond the cpus invite that.
        let waits = !held.is_empty() && slots <= units && !rules.policy.spawned;
        Ok(Self {
            index: target.node,
            node,
            capacity: Capacity {
                asked,
                allowed: target.allowed.saturating_sub(spent).min(free),
                oversubscribed,
                cpus: room(true),
                preferred_cpus: room(rules.width == 1),
                gpus: gpus.room(),
                pattern: match rules.distribution {
                    Distribution::Pattern(count) => {
                        count.saturating_mul(mapped_objects(node, rules)?.len() as u32)
                    }
                    _ => u32::MAX,
                },
            },
            is_shared: theirs > 0,
            must_bind: rules.must_bind() || waits,
            ranks: 0,
            pinned: Vec::new(),
            held,
            cpus,
            gpus,
        })
    }

    /// How many of the mapped objects can take a rank.
    pub fn open_objects(&self, rules: &Rules) -> u32 {
        let all = || {
            rules
                .object
                .map_or(1, |object| self.node.topology.objects(object).len() as u32)
        };
        self.cpus
            .as_ref()
            .map_or_else(all, Cpus::open_objects)
            .max(1)
    }

    /// Gives each rank its cpus and GPUs, in the order distributed, and notes them in `usage`.
    pub fn bind(
        &mut self,
        rules: &Rules,
        small_job: bool,
        usage: &mut NodeUsage,
    ) -> Result<Vec<Assignment>, MapError> {
        if self.ranks > self.capacity.cpus {
            self.cpus = None;
            usage.is_crowded = true;
        }
        let topology = &*self.node.topology;
        let objects = if self.cpus.is_none() {
            mapped_objects(self.node, rules)?
        } else {
            Vec::new()
        };
        let each = if let Distribution::Pattern(count) = rules.distribution {
            count as usize
        } else {
            1
        };
        // Where the user has not said where ranks go, the GPUs do.
        let follows_gpus =
            rules.object.is_none() && !rules.policy.ordered && self.pinned.is_empty();
        let ranked_by = super::ranking::object(rules);
        let mut assignments = Vec::with_capacity(self.ranks as usize);
        for index in 0..self.ranks as usize {
            let has_room_in = |place: &CpuSet| {
                self.cpus
                    .as_ref()
                    .is_none_or(|cpus| cpus.has_room_in(place))
            };
            let near = follows_gpus
                .then(|| self.gpus.best_place(has_room_in))
                .flatten();
            let claimed = self.cpus.as_mut().and_then(|cpus| cpus.claim(near));
            let pinned = self.pinned.get(index).and_then(Option::as_ref);
            let object = objects.get(index / each % objects.len().max(1)).copied();
            let home = claimed
                .as_ref()
                .or(pinned)
                .or(object)
                .unwrap_or(topology.cpus());
            let bound = self
                .cpus
                .as_ref()
                .zip(claimed.as_ref())
                .map(|(cpus, units)| cpus.binding(units, small_job));
            let assignment = Assignment {
                cpus: bound.or(pinned.cloned()),
                gpus: self.gpus.take_nearest(near.unwrap_or(home)),
                object: ranked_by.map_or(0, |object| topology.owner(object, home) as u32),
            };
            usage.gpus.extend(&assignment.gpus);
            assignments.push(assignment);
        }
        if let Some(cpus) = self.cpus.take() {
            usage.taken = cpus.taken;
        }
        self.pinned
            .iter()
            .flatten()
            .for_each(|cpus| usage.taken.add(cpus));
        Ok(assignments)
    }
}

/// Whether the node has the caches that the rules name; an error unless `if-supported` excuses it.
fn has_objects(node: &Node, rules: &Rules) -> Result<bool, MapError> {
    let bound = rules.binding.and_then(|binding| match binding.extent {
        Extent::Object(object) => Some(object),
        _ => None,
    });
    let is_missing = |object: &Object| {
        (Object::L3Cache..=Object::L1Cache).contains(object)
            && node.topology.objects(*object).is_empty()
    };
    match [rules.object, bound, Some(rules.unit)]
        .into_iter()
        .flatten()
        .find(is_missing)
    {
        None => Ok(true),
        Some(_) if rules.policy.bind_to.is_some_and(|bind| bind.if_supported) => Ok(false),
        Some(object) => Err(MapError::NoSuchObject {
            host: node.host.name.clone(),
            object,
        }),
    }
}

/// The objects that ranks are spread over, within the cpu list; the whole node if the rules name none.
fn mapped_objects<'a>(node: &'a Node, rules: &Rules) -> Result<Vec<&'a CpuSet>, MapError> {
    let Some(object) = rules.object else {
        return Ok(vec![node.topology.cpus()]);
    };
    let mut objects = Vec::from_iter(node.topology.objects(object));
    if rules.policy.cpu_list.is_some() {
        let listed: CpuSet = listed_units(node, rules)?.into_iter().collect();
        objects.retain(|object| object.intersects(&listed));
    }
    Ok(objects)
}
