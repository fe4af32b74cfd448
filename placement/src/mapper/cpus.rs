//! Hands out one node's cpus to one program's ranks.
//!
//! A bound rank uses up `width` units (cores, as a rule) even if it is bound to something wider. So an
//! object takes as many ranks as it has units.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::rules::{Binding, Distribution, Extent, Rules};
use crate::{CpuSet, MapError, Node, Object, Topology};

pub struct Cpus<'a> {
    topology: &'a Topology,
    binding: Binding,
    width: usize,
    /// The units that the program may use, group after group.
    units: Vec<&'a CpuSet>,
    /// The mapped objects, or else the packages, which a rank should not straddle.
    groups: Vec<Group>,
    by_object: bool,
    /// Ranks on each object, under `ppr`.
    pattern: Option<usize>,
    /// The cpus of `units`. No binding reaches beyond them.
    usable: CpuSet,
    pub taken: CpuSet,
    /// The group whose turn it is, and how many ranks it has had in this turn.
    turn: (usize, usize),
}

struct Group {
    units: Range<usize>,
    /// No unit before this one is free.
    next: usize,
    /// How many ranks it had room for at the start.
    room: usize,
}

impl<'a> Cpus<'a> {
    /// `held` is bound to other jobs, and `taken` used up by this one.
    pub fn new(
        node: &'a Node,
        rules: &Rules,
        mut binding: Binding,
        held: &CpuSet,
        taken: &CpuSet,
    ) -> Result<Self, MapError> {
        let topology = &*node.topology;
        let mut units = listed_units(node, rules)?;
        binding.overload |= binding.wraps && held.is_empty();
        if !binding.overload {
            units.retain(|unit| !unit.intersects(held));
        }
        let has_list = rules.policy.cpu_list.is_some();
        let level = rules.object.or((!has_list).then_some(Object::Package));
        let owner = |unit: &CpuSet| level.map_or(0, |level| topology.owner(level, unit));
        units.sort_by_key(|unit| owner(unit));
        let whole = units.len() == topology.objects(rules.unit).len();
        let usable = if whole {
            topology.cpus().clone()
        } else {
            units.iter().copied().collect()
        };
        let limit = rules.policy.bind_to.and_then(|bind| bind.limit);
        if let (Some(limit), Extent::Object(object)) = (limit, binding.extent) {
            let mut counts = HashMap::new();
            units.retain(|unit| {
                let count = counts.entry(topology.owner(object, unit)).or_insert(0);
                *count += 1;
                *count <= limit.saturating_mul(rules.width)
            });
        }
        let mut cpus = Self {
            topology,
            binding,
            width: rules.width as usize,
            groups: Vec::new(),
            by_object: rules.object.is_some(),
            pattern: match rules.distribution {
                Distribution::Pattern(count) if rules.object.is_some() => Some(count as usize),
                _ => None,
            },
            usable,
            taken: taken.union(held),
            turn: (0, 0),
            units,
        };
        let mut start = 0;
        for group in cpus.units.chunk_by(|a, b| owner(a) == owner(b)) {
            let units = start..start + group.len();
            cpus.groups.push(Group {
                next: start,
                room: cpus.room_among(group, true),
                units,
            });
            start += group.len();
        }
        if let Some(count) = cpus.pattern {
            cpus.groups.retain(|group| group.room >= count);
        }
        Ok(cpus)
    }

    fn room_among(&self, units: &[&CpuSet], may_overload: bool) -> usize {
        if may_overload && self.binding.overload && units.len() >= self.width {
            return u32::MAX as usize;
        }
        units
            .iter()
            .filter(|unit| !unit.intersects(&self.taken))
            .count()
            / self.width
    }

    /// How many ranks can be bound. Ask before claiming any.
    pub fn room(&self, may_overload: bool) -> u32 {
        let in_group = |group: &Group| match self.binding.overload {
            true => self.room_among(&self.units[group.units.clone()], may_overload),
            false => group.room,
        };
        let room = match self.pattern {
            Some(count) => count * self.groups.len(),
            None if self.by_object => self.groups.iter().map(in_group).sum(),
            None => self.room_among(&self.units, may_overload),
        };
        room.try_into().unwrap_or(u32::MAX)
    }

    /// How many of the mapped objects have room for a rank.
    pub fn open_objects(&self) -> u32 {
        self.groups.iter().filter(|group| group.room > 0).count() as u32
    }

    pub fn has_room_in(&self, cpus: &CpuSet) -> bool {
        self.free(0..self.units.len())
            .filter(|unit| unit.intersects(cpus))
            .nth(self.width - 1)
            .is_some()
    }

    /// Uses up the next rank's units, as close to `near` as can be.
    pub fn claim(&mut self, near: Option<&CpuSet>) -> Option<CpuSet> {
        let mut units = self.find(near);
        if units.is_none() && self.binding.overload {
            self.taken = CpuSet::default();
            self.groups
                .iter_mut()
                .for_each(|group| group.next = group.units.start);
            units = self.find(near);
        }
        units.inspect(|units| self.taken.add(units))
    }

    /// What a rank that claimed `units` is bound to.
    pub fn binding(&self, units: &CpuSet, small_job: bool) -> CpuSet {
        let object = match self.binding.extent {
            Extent::List => return self.usable.clone(),
            Extent::Object(object) => object,
            Extent::ByJobSize if !small_job => Object::Numa,
            Extent::ByJobSize | Extent::Units => return units.clone(),
        };
        let holder = self
            .topology
            .objects(object)
            .get(self.topology.owner(object, units));
        holder.unwrap_or(units).intersection(&self.usable)
    }

    fn find(&mut self, near: Option<&CpuSet>) -> Option<CpuSet> {
        if self.by_object {
            return self.find_in_turn();
        }
        let everywhere = 0..self.units.len();
        let beside = |cpus: &CpuSet| {
            self.gather(
                self.free(everywhere.clone())
                    .filter(|unit| unit.intersects(cpus)),
            )
        };
        let close = near.and_then(|near| {
            let mut packages = self.topology.objects(Object::Package).iter();
            beside(near).or_else(|| beside(packages.find(|package| package.intersects(near))?))
        });
        close
            .or_else(|| (0..self.groups.len()).find_map(|group| self.find_in(group)))
            .or_else(|| self.gather(self.free(everywhere)))
    }

    fn find_in_turn(&mut self) -> Option<CpuSet> {
        let (first, had) = self.turn;
        let groups = self.groups.len();
        // A pattern leaves no choice of object; otherwise a full one is passed over.
        let tries = if self.pattern.is_some() {
            groups.min(1)
        } else {
            groups
        };
        let mut order = (first..first + tries).map(|group| group % groups);
        let (group, units) = order.find_map(|group| Some((group, self.find_in(group)?)))?;
        self.turn = if had + 1 < self.pattern.unwrap_or(1) {
            (group, had + 1)
        } else {
            (group + 1, 0)
        };
        Some(units)
    }

    fn find_in(&mut self, index: usize) -> Option<CpuSet> {
        let group = &mut self.groups[index];
        let rest = &self.units[group.next..group.units.end];
        group.next += rest
            .iter()
            .take_while(|unit| unit.intersects(&self.taken))
            .count();
        let rest = group.next..group.units.end;
        self.gather(self.free(rest))
    }

    fn free(&self, range: Range<usize>) -> impl Iterator<Item = &'a CpuSet> {
        self.units[range]
            .iter()
            .copied()
            .filter(|unit| !unit.intersects(&self.taken))
    }

    /// The first `width` of these units, if there are so many.
    fn gather(&self, units: impl Iterator<Item = &'a CpuSet>) -> Option<CpuSet> {
        let mut found = 0;
        let mut units = units.take(self.width).inspect(|_| found += 1).peekable();
        units.peek()?;
        let cpus = units.collect();
        (found == self.width).then_some(cpus)
    }
}

/// The node's units, or those of the cpu list in its order.
pub fn listed_units<'a>(node: &'a Node, rules: &Rules) -> Result<Vec<&'a CpuSet>, MapError> {
    let units = node.topology.objects(rules.unit);
    let Some(list) = &rules.policy.cpu_list else {
        return Ok(units.iter().collect());
    };
    let mut listed = list.pick(units, node, rules.unit, "")?;
    let mut seen = HashSet::new();
    listed.retain(|unit| seen.insert(*unit));
    Ok(listed)
}
