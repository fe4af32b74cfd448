//! Loads the hwloc topology, and turns it into what placement and PMIx need.

use std::env;
use std::error::Error;
use std::fmt::Write;
use std::path::Path;

use hwlocality::Topology as Hwloc;
use hwlocality::object::TopologyObject;
use hwlocality::object::types::ObjectType;
use hwlocality::topology::builder::{TopologyBuilder, TypeFilter};

use nix::unistd::getpid;
use placement::{CpuSet, Object, Topology};

use super::{affinity, gpus};
use crate::os::processes;

/// Each level as hwloc, placement and a PMIx locality string name it, in that string's order.
const LEVELS: [(ObjectType, Object, &str); 7] = [
    (ObjectType::Package, Object::Package, "SK"),
    (ObjectType::L3Cache, Object::L3Cache, "L3"),
    (ObjectType::L2Cache, Object::L2Cache, "L2"),
    (ObjectType::L1Cache, Object::L1Cache, "L1"),
    (ObjectType::Core, Object::Core, "CR"),
    (ObjectType::PU, Object::HwThread, "HT"),
    (ObjectType::NUMANode, Object::Numa, "NM"),
];

#[derive(Clone, Debug, thiserror::Error)]
pub enum TopologyError {
    #[error("cannot load the topology of {0}: {1}")]
    Load(String, String),
    #[error("the topology has no cpu that this process may use")]
    NoCpu,
}

/// Spares every later load hwloc's plugins, which triple its time, and may be those of another
/// hwloc than ours. It does nothing once a thread has started.
#[allow(unsafe_code)]
pub(crate) fn disable_plugins() {
    const PATH: &str = "HWLOC_PLUGINS_PATH";
    if crate::os::this_process::check_single_threaded().is_err() {
        return;
    }
    let for_ranks = env::var_os(PATH);
    // SAFETY: no thread of ours has started that could read the environment.
    unsafe { env::set_var(PATH, "") };
    // hwloc looks for plugins only when it has no topology yet, so this one is never freed.
    std::mem::forget(Hwloc::builder());
    // SAFETY: as above. hwloc starts no thread.
    unsafe {
        match for_ranks {
            Some(path) => env::set_var(PATH, path),
            None => env::remove_var(PATH),
        }
    }
}

pub(crate) fn load(with_devices: bool) -> Result<Hwloc, TopologyError> {
    let given = |name| env::var_os(name).filter(|value| !value.is_empty());
    // Left to itself, hwloc would pass over a faulty variable and describe this machine.
    let (source, loaded) = if let Some(description) = given("HWLOC_SYNTHETIC") {
        let description = description.to_string_lossy();
        let source = format!("HWLOC_SYNTHETIC={description}");
        (source, from_synthetic(&description))
    } else if let Some(file) = given("HWLOC_XMLFILE") {
        (
            format!("HWLOC_XMLFILE={}", file.display()),
            from_xml_file(&file),
        )
    } else {
        ("this node".into(), discover(with_devices))
    };
    loaded.map_err(|error| TopologyError::Load(source, error.to_string()))
}

type Loaded = Result<Hwloc, Box<dyn Error>>;

fn from_synthetic(description: &str) -> Loaded {
    build(Hwloc::builder().from_synthetic(description)?, false)
}

pub(super) fn from_xml_file(file: impl AsRef<Path>) -> Loaded {
    let xml = std::fs::read_to_string(file)?;
    let loaded = build(Hwloc::builder().from_xml(&xml)?, true);
    loaded.map_err(|_| "it is not XML that this hwloc can read".into())
}

fn native() -> Result<TopologyBuilder, Box<dyn Error>> {
    // The x86 backend visits every cpu in turn, to learn what Linux already says.
    #[cfg(target_arch = "x86_64")]
    let builder = Hwloc::builder().without_component("x86")?;
    #[cfg(not(target_arch = "x86_64"))]
    let builder = Hwloc::builder();
    Ok(builder)
}

fn discover(with_devices: bool) -> Loaded {
    build(native()?, with_devices)
}

/// With every device, as MPICH would find it.
pub(super) fn discover_whole() -> Loaded {
    Ok(native()?
        .with_io_type_filter(TypeFilter::KeepAll)?
        .build()?)
}

fn build(mut builder: TopologyBuilder, with_devices: bool) -> Loaded {
    if with_devices {
        builder = builder.with_io_type_filter(TypeFilter::KeepImportant)?;
    }
    Ok(builder.build()?)
}

/// The part of the node that this process may use.
pub(crate) fn for_placement(
    loaded: &Hwloc,
    discover_gpus: bool,
) -> Result<Topology, TopologyError> {
    let allowed = cpu_set(&loaded.allowed_cpuset());
    // hwloc knows of cgroups, but not of `taskset`.
    let mask = processes::affinity(getpid()).filter(|_| loaded.is_this_system());
    let usable = mask.map_or(allowed.clone(), |mask| mask.intersection(&allowed));
    if usable.is_empty() {
        return Err(TopologyError::NoCpu);
    }
    let topology = restricted(loaded, &usable, discover_gpus);
    if usable == allowed {
        return Ok(topology);
    }
    let allocated = affinity::allocated(allowed).union(&usable);
    Ok(topology.masked_from(restricted(loaded, &allocated, discover_gpus)))
}

fn restricted(loaded: &Hwloc, usable: &CpuSet, discover_gpus: bool) -> Topology {
    let levels = LEVELS.map(|(kind, object, _)| {
        let objects = loaded.objects_with_type(kind).map(cpus_of);
        let objects = objects.map(|cpus| cpus.intersection(usable));
        (object, objects.filter(|cpus| !cpus.is_empty()).collect())
    });
    let gpus = match discover_gpus {
        true => gpus::visible(loaded, usable, Path::new("/"), |name| env::var(name).ok()),
        false => Vec::new(),
    };
    Topology::new(levels, gpus)
}

pub(super) fn cpus_of(object: &TopologyObject) -> CpuSet {
    let cpus = object.cpuset();
    cpus.map(|cpus| cpu_set(&cpus)).unwrap_or_default()
}

fn cpu_set(cpus: &hwlocality::cpu::cpuset::CpuSet) -> CpuSet {
    cpus.iter_set().map(|cpu| usize::from(cpu) as u32).collect()
}

/// The objects of the whole topology, which is the one that ranks see.
pub(crate) struct Localities([(&'static str, Vec<CpuSet>); LEVELS.len()]);

impl Localities {
    pub(super) fn new(loaded: &Hwloc) -> Self {
        let objects = |kind| loaded.objects_with_type(kind).map(cpus_of).collect();
        Self(LEVELS.map(|(kind, _, tag)| (tag, objects(kind))))
    }

    /// The PMIx locality string of a rank that is bound to these cpus, as in `SK0:CR2-3:HT4-7:NM0`.
    pub fn of(&self, cpus: &CpuSet) -> String {
        let mut locality = String::new();
        for (tag, objects) in &self.0 {
            let touched = (0..).zip(objects).filter(|(_, own)| own.intersects(cpus));
            let indexes: CpuSet = touched.map(|(index, _)| index).collect();
            if !indexes.is_empty() {
                let separator = if locality.is_empty() { "" } else { ":" };
                let _ = write!(locality, "{separator}{tag}{indexes}");
            }
        }
        locality
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO_PACKAGES: &str = "package:2 [numa] l3:1 core:4 pu:2";

    #[test]
    fn a_synthetic_topology_is_not_cut_down_to_this_process() {
        let topology = for_placement(&from_synthetic(TWO_PACKAGES).unwrap(), true).unwrap();
        assert_eq!(topology.cpus().len(), 16);
        assert_eq!(topology.objects(Object::Numa).len(), 2);
        assert_eq!(topology.objects(Object::Core)[5].to_string(), "10-11");
    }

    #[test]
    fn a_locality_names_every_object_that_the_cpus_touch() {
        let localities = Localities::new(&from_synthetic(TWO_PACKAGES).unwrap());
        let of = |cpus: &[u32]| localities.of(&cpus.iter().copied().collect());
        assert_eq!(of(&[10, 11]), "SK1:L31:CR5:HT10-11:NM1");
        assert_eq!(of(&[0, 8]), "SK0-1:L30-1:CR0,4:HT0,8:NM0-1");
    }

    #[test]
    fn a_faulty_description_is_an_error() {
        assert!(from_synthetic("cores, lots").is_err());
        assert!(from_xml_file("/dev/null").is_err());
    }
}
