//! Locks on cores, so that runs that know nothing of each other do not all start at core 0.
//!
//! A lock is a socket bound to an abstract name. Only one process can bind a name, whoever its
//! user is, and the kernel frees the name however that process ends.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, bind, socket};
use placement::{CpuSet, Object, Topology};

use super::Load;

/// Cores that a job holds against other runs, until this is dropped.
pub(crate) struct Cores {
    pub load: Load,
    _locks: Vec<OwnedFd>,
}

impl Cores {
    /// Locks the bindings' cores. If `movable`, it first moves bindings off those of other runs.
    pub fn lock(topology: &Topology, bindings: &mut [Option<CpuSet>], movable: bool) -> Self {
        let mut locks = lock_or_move(topology, bindings, movable, lock_core);
        let load = Load::new(bindings, topology.cpus());
        locks.extend(load.announce());
        Self {
            load,
            _locks: locks,
        }
    }
}

fn lock_core(core: &CpuSet) -> Option<OwnedFd> {
    bind_abstract(&format!("rankrun/core/{}", core.iter().next()?))
}

pub(super) fn bind_abstract(name: &str) -> Option<OwnedFd> {
    let flags = SockFlag::SOCK_CLOEXEC;
    let lock = socket(AddressFamily::Unix, SockType::Stream, flags, None).ok()?;
    let address = UnixAddr::new_abstract(name.as_bytes()).ok()?;
    bind(lock.as_raw_fd(), &address).ok().map(|()| lock)
}

/// Tries each core at most once.
struct Attempts<'a, Lock, Attempt> {
    cores: &'a [CpuSet],
    attempt: Attempt,
    /// By the core's index; `None` if another run holds it.
    tried: HashMap<usize, Option<Lock>>,
}

impl<Lock, Attempt: FnMut(&CpuSet) -> Option<Lock>> Attempts<'_, Lock, Attempt> {
    /// Whether this job now holds every core of `cpus`.
    fn take(&mut self, cpus: &CpuSet) -> bool {
        let mut has_all = true;
        for (index, core) in self.cores.iter().enumerate() {
            if core.intersects(cpus) {
                let lock = self.tried.entry(index);
                has_all &= lock.or_insert_with(|| (self.attempt)(core)).is_some();
            }
        }
        has_all
    }
}

fn lock_or_move<Lock>(
    topology: &Topology,
    bindings: &mut [Option<CpuSet>],
    movable: bool,
    attempt: impl FnMut(&CpuSet) -> Option<Lock>,
) -> Vec<Lock> {
    let cores = topology.objects(Object::Core);
    let mut attempts = Attempts {
        cores,
        attempt,
        tried: HashMap::new(),
    };
    let is_pinned = |cpus: &CpuSet| !floats(topology, cores, cpus);
    let all_pinned = |bindings: &[Option<CpuSet>]| {
        let pinned = bindings.iter().flatten().filter(|cpus| is_pinned(cpus));
        pinned.fold(CpuSet::default(), |all, cpus| all.union(cpus))
    };
    let mut planned = all_pinned(bindings);
    let mut contested: Vec<_> = bindings.iter_mut().flatten().collect();
    contested.retain(|cpus| is_pinned(cpus) && !attempts.take(cpus));

    // Ranks that were to share a binding move together.
    let mut moves = HashMap::new();
    for cpus in contested.into_iter().filter(|_| movable) {
        let moved = moves.entry(cpus.clone()).or_insert_with(|| {
            let mut places = alternatives(cores, cpus);
            let place = places.find(|place| !place.intersects(&planned) && attempts.take(place))?;
            planned = planned.union(&place);
            Some(place)
        });
        if let Some(place) = moved {
            *cpus = place.clone();
        }
    }
    let held = all_pinned(bindings);
    let used = (attempts.tried.into_iter()).filter(|(index, _)| cores[*index].intersects(&held));
    used.filter_map(|(_, lock)| lock).collect()
}

/// Whether the rank has a whole region of several cores, in which the kernel finds it a free one.
fn floats(topology: &Topology, cores: &[CpuSet], cpus: &CpuSet) -> bool {
    let regions = [Object::Package, Object::Numa, Object::L3Cache];
    let is_region = |region| topology.objects(region).contains(cpus);
    regions.into_iter().any(is_region) && !cores.iter().any(|core| cpus.is_subset(core))
}

/// Every binding that has as many cores as `cpus`, and as many of their threads.
fn alternatives(cores: &[CpuSet], cpus: &CpuSet) -> impl Iterator<Item = CpuSet> {
    let touched = || cores.iter().filter(|core| core.intersects(cpus));
    let width = touched().count().max(1);
    let threads = match touched().all(|core| core.is_subset(cpus)) {
        true => usize::MAX,
        false => cpus.len(),
    };
    let groups = cores.chunks_exact(width);
    groups.map(move |group| group.iter().flat_map(CpuSet::iter).take(threads).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sets(lists: &[&str]) -> Vec<CpuSet> {
        lists.iter().map(|list| list.parse().unwrap()).collect()
    }

    /// The bindings and the locked cores, on four cores of two threads of which some are busy.
    fn outcome(plan: &[&str], busy: &[&str], movable: bool) -> [Vec<CpuSet>; 2] {
        let threads = (0..8).map(|cpu| [cpu].into_iter().collect()).collect();
        let levels = [
            (Object::Package, sets(&["0-7"])),
            (Object::Core, sets(&["0-1", "2-3", "4-5", "6-7"])),
            (Object::HwThread, threads),
        ];
        let topology = Topology::new(levels, Vec::new());
        let mut bindings: Vec<_> = sets(plan).into_iter().map(Some).collect();
        let attempt = |core: &CpuSet| (!sets(busy).contains(core)).then(|| core.clone());
        let mut locked = lock_or_move(&topology, &mut bindings, movable, attempt);
        locked.sort_by_key(CpuSet::to_string);
        [bindings.into_iter().flatten().collect(), locked]
    }

    #[test]
    fn only_bindings_on_busy_cores_move() {
        let expected = [sets(&["4-5", "2-3"]), sets(&["2-3", "4-5"])];
        assert_eq!(outcome(&["0-1", "2-3"], &["0-1"], true), expected);
    }

    #[test]
    fn a_moved_binding_keeps_its_shape() {
        assert_eq!(outcome(&["0"], &["0-1"], true)[0], sets(&["2"]));
        let expected = [sets(&["4-7"]), sets(&["4-5", "6-7"])];
        assert_eq!(outcome(&["0-3"], &["0-1"], true), expected);
    }

    #[test]
    fn the_plan_stands_when_no_core_is_free_or_the_user_chose_it() {
        let unmoved = [sets(&["0-1"]), Vec::new()];
        let all = ["0-1", "2-3", "4-5", "6-7"];
        assert_eq!(outcome(&["0-1"], &all, true), unmoved);
        assert_eq!(outcome(&["0-1"], &["0-1"], false), unmoved);
    }

    #[test]
    fn ranks_that_float_in_a_package_lock_nothing() {
        assert_eq!(outcome(&["0-7"], &[], true), [sets(&["0-7"]), Vec::new()]);
    }
}
