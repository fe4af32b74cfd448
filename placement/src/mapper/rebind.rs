//! Changes to the bindings of one node once all its ranks are known. They move no rank to another.

use std::collections::HashSet;
use std::ops::Range;

use super::rules::{Distribution, Rules};
use crate::pinning::Host;
use crate::{CpuSet, MapError, Node, Object, Pinning, Placed, TooFewCpus, Topology};

/// One program's ranks on the node.
#[derive(Clone)]
pub struct Part<'a> {
    ranks: Range<usize>,
    threads: Option<u32>,
    pub pinning: Option<&'a Pinning>,
    /// The user chose its cpus.
    pub is_asked: bool,
    /// What a thread should have to itself.
    unit: Object,
}

impl<'a> Part<'a> {
    pub fn new(ranks: Range<usize>, rules: &Rules<'a>, of_host: Option<&'a Pinning>) -> Self {
        let policy = rules.policy;
        // A spawn's own words beat the pinning that it inherits.
        let is_overruled = policy.spawned && !policy.implies_no_binding();
        let pinning = of_host.or(policy.pinning.as_ref().filter(|_| !is_overruled));
        let is_asked = rules.must_bind()
            || policy.bind_to.is_some()
            || matches!(rules.distribution, Distribution::Rankfile(_));
        Self {
            ranks,
            threads: policy.threads,
            pinning,
            is_asked: pinning.map_or(is_asked, |pinning| !pinning.is_default()),
            unit: pinning.map_or(rules.unit, |_| Object::HwThread),
        }
    }

    fn threads(&self) -> usize {
        self.threads.unwrap_or(1).max(1) as usize
    }

    /// Its first rank that is bound to fewer `units` than it has threads.
    fn short_of(&self, units: &[CpuSet], ranks: &[Placed]) -> Option<TooFewCpus> {
        let threads = self.threads.filter(|&threads| threads > 1)?;
        ranks[self.ranks.clone()].iter().find_map(|placed| {
            let (rank, bound) = (placed.rank, placed.cpus.as_ref()?);
            let cpus = units.iter().filter(|unit| unit.intersects(bound)).count() as u32;
            (cpus < threads).then_some(TooFewCpus {
                rank,
                cpus,
                threads,
            })
        })
    }

    pub fn too_few_cpus(&self, topology: &Topology, ranks: &[Placed]) -> Option<TooFewCpus> {
        self.short_of(topology.objects(Object::HwThread), ranks)
    }
}

/// Applies each program's pinning. `held` is bound to other jobs.
pub fn pin(
    node: &Node,
    held: &CpuSet,
    parts: &[Part],
    ranks: &mut [Placed],
) -> Result<(), MapError> {
    let total = ranks.len();
    let same = |a: &Part, b: &Part| (a.pinning, a.threads) == (b.pinning, b.threads);
    for parts in parts.chunk_by(same) {
        let Some(pinning) = parts[0].pinning else {
            continue;
        };
        let host = Host {
            name: &node.host.name,
            topology: &node.topology,
            ranks: total,
            threads: parts[0].threads,
        };
        let mut bindings = pinning.apply(host)?;
        let free = node.topology.cpus().difference(held);
        if !held.is_empty() && !free.is_empty() && !matches!(pinning, Pinning::Lists { .. }) {
            let topology = &node.topology.restricted(&free);
            let distinct = |bindings: &[CpuSet]| HashSet::<_>::from_iter(bindings).len();
            let beside = pinning.apply(Host { topology, ..host }).ok();
            let beside = beside.filter(|beside| distinct(beside) >= distinct(&bindings));
            bindings = beside.unwrap_or(bindings);
        }
        for index in parts.iter().flat_map(|part| part.ranks.clone()) {
            ranks[index].cpus = bindings.get(index).cloned();
        }
    }
    Ok(())
}

/// If a binding that nobody asked for is too narrow for its rank's threads, all such ranks get a cpu
/// for each thread, or where there are too few are unbound. Returns whether anything changed.
pub fn make_room_for_threads(
    topology: &Topology,
    held: &CpuSet,
    parts: &[Part],
    ranks: &mut [Placed],
) -> bool {
    let (asked, open): (Vec<_>, Vec<_>) = parts.iter().partition(|part| part.is_asked);
    let is_short = |part: &&Part| part.short_of(topology.objects(part.unit), ranks).is_some();
    if !open.iter().any(is_short) {
        return false;
    }
    let fixed = asked.iter().flat_map(|part| &ranks[part.ranks.clone()]);
    let mut taken: CpuSet = fixed.flat_map(|rank| &rank.cpus).chain([held]).collect();
    let each = || (open.iter()).flat_map(|part| part.ranks.clone().map(move |index| (part, index)));
    let packages = topology.objects(Object::Package);
    let is_in_one_package = |cpus: &CpuSet| packages.iter().any(|it| cpus.is_subset(it));
    let widened = each().map(|(part, index)| {
        let old = ranks[index].cpus.as_ref().unwrap_or(topology.cpus());
        let gather = |place: &CpuSet| {
            let units = topology.objects(part.unit).iter();
            let free = units.filter(|unit| unit.intersects(place) && !unit.intersects(&taken));
            let units = Vec::from_iter(free.take(part.threads()));
            (units.len() == part.threads()).then(|| CpuSet::from_iter(units))
        };
        // The nearer the better, since the old place may be beside the rank's GPUs.
        let around = [Object::Numa, Object::Package].map(|level| {
            let objects = topology.objects(level).iter();
            objects.filter(|object| object.intersects(old) && is_in_one_package(object))
        });
        let anywhere = packages.iter().chain([topology.cpus()]);
        let cpus = around
            .into_iter()
            .flatten()
            .chain(anywhere)
            .find_map(gather)?;
        taken.add(&cpus);
        Some(cpus)
    });
    let mut widened = widened
        .collect::<Option<Vec<_>>>()
        .unwrap_or_default()
        .into_iter();
    each().for_each(|(_, index)| ranks[index].cpus = widened.next());
    true
}
