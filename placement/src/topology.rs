//! One node's hardware: packages, NUMA nodes, caches, cores, hardware threads and GPUs.
//!
//! Whatever it is built or deserialised from, each level of a [`Topology`] divides all its cpus into
//! disjoint, non-empty objects. Only cache levels can be absent.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{CpuSet, Gpu, Placed};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Object {
    Package,
    Numa,
    L3Cache,
    L2Cache,
    L1Cache,
    Core,
    HwThread,
}

impl Object {
    /// From the widest to the narrowest.
    pub const ALL: [Self; 7] = [
        Self::Package,
        Self::Numa,
        Self::L3Cache,
        Self::L2Cache,
        Self::L1Cache,
        Self::Core,
        Self::HwThread,
    ];
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Package => "package",
            Self::Numa => "numa",
            Self::L3Cache => "l3cache",
            Self::L2Cache => "l2cache",
            Self::L1Cache => "l1cache",
            Self::Core => "core",
            Self::HwThread => "hwthread",
        })
    }
}

/// The part of a node's hardware that ranks may use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Parts")]
pub struct Topology {
    levels: [Vec<CpuSet>; 7],
    gpus: Vec<Gpu>,
    /// What the cgroup and the allocation allow, if the daemon's affinity mask is narrower.
    unmasked: Option<Arc<Topology>>,
    #[serde(skip)]
    cpus: CpuSet,
    /// For each level, the object that holds each cpu.
    #[serde(skip)]
    owners: [Vec<u16>; 7],
}

#[derive(Deserialize)]
struct Parts {
    levels: [Vec<CpuSet>; 7],
    gpus: Vec<Gpu>,
    unmasked: Option<Arc<Topology>>,
}

impl From<Parts> for Topology {
    fn from(
        Parts {
            levels,
            mut gpus,
            unmasked,
        }: Parts,
    ) -> Self {
        gpus.truncate(u16::MAX.into());
        let cpus: CpuSet = levels.iter().flatten().collect();
        let levels = Object::ALL.map(|object| divide(&cpus, object, &levels[object as usize]));
        let end = cpus.iter().last().map_or(0, |cpu| cpu as usize + 1);
        let owners = levels.each_ref().map(|objects| {
            let mut owners = vec![0; end];
            for (index, object) in objects.iter().enumerate() {
                object
                    .iter()
                    .for_each(|cpu| owners[cpu as usize] = index as u16);
            }
            owners
        });
        Self {
            levels,
            gpus,
            unmasked,
            cpus,
            owners,
        }
    }
}

/// Makes a level's objects a partition of `cpus`. hwloc's need not be one: a NUMA node of
/// high-bandwidth memory repeats the cpus of its neighbour, and a CXL one may have none.
fn divide(cpus: &CpuSet, level: Object, given: &[CpuSet]) -> Vec<CpuSet> {
    let single = |cpu| CpuSet::from_iter([cpu]);
    let given = match level {
        Object::HwThread => &given
            .iter()
            .flat_map(CpuSet::iter)
            .map(single)
            .collect::<Vec<_>>(),
        _ => given,
    };
    let mut rest = cpus.clone();
    let mut objects = Vec::new();
    for object in given {
        objects.push(object.intersection(&rest));
        rest = rest.difference(object);
    }
    objects.retain(|object| !object.is_empty());
    match level {
        Object::Core | Object::HwThread => objects.extend(rest.iter().map(single)),
        Object::L3Cache | Object::L2Cache | Object::L1Cache if objects.is_empty() => {}
        _ => objects.extend((!rest.is_empty()).then_some(rest)),
    }
    objects
}

impl Topology {
    /// Takes each level's objects in logical order. Without packages or NUMA nodes the whole node
    /// counts as one, and without cores each cpu does.
    pub fn new(levels: impl IntoIterator<Item = (Object, Vec<CpuSet>)>, gpus: Vec<Gpu>) -> Self {
        let mut parts = Parts {
            levels: Default::default(),
            gpus,
            unmasked: None,
        };
        for (object, sets) in levels {
            parts.levels[object as usize].extend(sets);
        }
        parts.into()
    }

    /// This is the part of `unmasked` that lies inside an affinity mask.
    pub fn masked_from(mut self, unmasked: Self) -> Self {
        self.unmasked = (unmasked.cpus != self.cpus).then(|| Arc::new(unmasked));
        self
    }

    /// What is left of it with only these cpus. As in hwloc, neighbours are in the order of their first cpus.
    pub(crate) fn restricted(&self, cpus: &CpuSet) -> Self {
        let levels = Object::ALL.map(|object| {
            let objects = self.objects(object).iter().map(|it| it.intersection(cpus));
            let mut objects = Vec::from_iter(objects.filter(|it| !it.is_empty()));
            if object >= Object::Core {
                objects.sort_by_cached_key(|it| {
                    let core = &self.objects(Object::Core)[self.owner(Object::Core, it)];
                    let around = [Object::Package, Object::Numa, Object::L3Cache];
                    (
                        around.map(|level| self.owner(level, it)),
                        core.intersection(cpus).first(),
                    )
                });
            }
            (object, objects)
        });
        Self::new(levels, self.gpus.clone())
    }

    pub fn unmasked(&self) -> Option<&Arc<Self>> {
        self.unmasked.as_ref()
    }

    pub fn objects(&self, object: Object) -> &[CpuSet] {
        &self.levels[object as usize]
    }

    pub fn gpus_of(&self, rank: &Placed) -> impl Iterator<Item = &Gpu> {
        (rank.gpus.iter()).filter_map(|&index| self.gpus.get(usize::from(index)))
    }

    pub fn gpus(&self) -> &[Gpu] {
        &self.gpus
    }

    /// Every cpu that ranks may use.
    pub fn cpus(&self) -> &CpuSet {
        &self.cpus
    }

    /// The index of the object that holds the first of `cpus`; 0 if there is none.
    pub(crate) fn owner(&self, object: Object, cpus: &CpuSet) -> usize {
        let owner = cpus
            .first()
            .and_then(|cpu| self.owners[object as usize].get(cpu as usize));
        owner.map_or(0, |&index| index.into())
    }

    /// A binding as Open MPI 5 reports it: `package[0][core:L0-1]`, or `package[0][hwt:L3]` for part
    /// of a core.
    pub fn describe(&self, cpus: &CpuSet) -> String {
        let whole = |core: &CpuSet| core.is_subset(cpus) || !core.intersects(cpus);
        let (unit, label) = match self.objects(Object::Core).iter().all(whole) {
            true => (Object::Core, "core"),
            false => (Object::HwThread, "hwt"),
        };
        let packages = self.objects(Object::Package).iter().enumerate();
        let parts = packages
            .filter(|(_, package)| package.intersects(cpus))
            .map(|(index, package)| {
                let inside = package.intersection(cpus);
                let units = (0..)
                    .zip(self.objects(unit))
                    .filter(|(_, unit)| unit.intersects(&inside));
                let units: CpuSet = units.map(|(index, _): (u32, _)| index).collect();
                format!("package[{index}][{label}:L{units}]")
            });
        parts.collect::<Vec<_>>().join(" ")
    }
}
