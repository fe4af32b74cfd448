//! The node with all its devices. Discovering it is slow, so that is done once, and only on demand.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use hwlocality::Topology as Hwloc;
use hwlocality::object::TopologyObject;
use hwlocality::object::attributes::ObjectAttributes;
use hwlocality::object::types::OSDeviceType;
use placement::CpuSet;
use state_machine::{DeviceDistance, DeviceKind};

/// Its methods block until it has been discovered.
#[derive(Default)]
pub(crate) struct WholeTopology(OnceLock<Option<Hwloc>>);

impl WholeTopology {
    pub fn discover(&self) -> Option<&Hwloc> {
        (self
            .0
            .get_or_init(|| super::topology::discover_whole().ok()))
        .as_ref()
    }

    /// For ranks that would each discover it.
    pub fn write_into(&self, directory: &Path) -> Option<PathBuf> {
        let xml = super::sharing::xml_of(self.discover()?)?;
        let path = directory.join(".rankrun-topology.xml");
        File::create_new(&path).ok()?.write_all(&xml).ok()?;
        Some(path)
    }

    pub fn distances(&self, cpus: &CpuSet) -> Vec<DeviceDistance> {
        self.discover().map_or(Vec::new(), |it| distances(it, cpus))
    }
}

/// A distance counts the levels from the cpus up to the object that also holds the device.
fn distances(topology: &Hwloc, cpus: &CpuSet) -> Vec<DeviceDistance> {
    let holds_cpus = |object: &&TopologyObject| {
        let own = object
            .cpuset()
            .into_iter()
            .flat_map(|own| Vec::from_iter(own.iter_set()));
        cpus.is_subset(&own.map(|cpu| usize::from(cpu) as u32).collect())
    };
    let described = topology.os_devices().filter_map(|device| {
        let name = device.name()?.to_string_lossy().into_owned();
        let (kind, uuid) = identity(device, &name)?;
        let levels_above = device.ancestors().find(holds_cpus)?.ancestors().count();
        let distance = usize::from(topology.depth()).saturating_sub(levels_above) as u16;
        Some(DeviceDistance {
            uuid,
            name,
            kind,
            distance,
        })
    });
    described.collect()
}

/// In the forms of libpmix, with which MPI libraries compare their adapters' addresses.
fn identity(device: &TopologyObject, name: &str) -> Option<(DeviceKind, String)> {
    let ObjectAttributes::OSDevice(attributes) = device.attributes()? else {
        return None;
    };
    let info = |key| Some(device.info(key)?.to_string_lossy());
    match attributes.device_type() {
        OSDeviceType::Network => {
            let address = info("Address")?;
            let is_ethernet = address.matches(':').count() == 5;
            let scheme = if is_ethernet { "ipv4" } else { "ipv6" };
            Some((DeviceKind::Network, format!("{scheme}://{address}")))
        }
        OSDeviceType::OpenFabrics => {
            let uuid = format!("fab://{}::{}", info("NodeGUID")?, info("SysImageGUID")?);
            Some((DeviceKind::Fabric, uuid))
        }
        // A GPU's `card` is a second name for it.
        OSDeviceType::GPU if !name.starts_with("card") => {
            let uuid = format!("gpu://{}::{name}", super::hostname());
            Some((DeviceKind::Gpu, uuid))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use hwlocality::topology::builder::TypeFilter;

    use super::*;

    #[test]
    fn a_card_on_the_ranks_own_package_is_the_nearer() {
        let package = |index: u32| {
            let sets = format!(
                r#"cpuset="0x{0}" complete_cpuset="0x{0}" nodeset="0x1" complete_nodeset="0x1""#,
                index + 1
            );
            format!(
                r#"<object type="Package" {sets}><object type="PU" os_index="{index}" {sets}/>
                <object type="OSDev" name="eth{index}" osdev_type="2">
                <info name="Address" value="0:0:0:0:0:{index}"/></object></object>"#
            )
        };
        let all = r#"cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1""#;
        let xml = format!(
            r#"<?xml version="1.0"?>
            <topology version="2.0"><object type="Machine" os_index="0" {all}>
            <object type="NUMANode" os_index="0" {all}/>{}{}</object></topology>"#,
            package(0),
            package(1)
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        let lines: Vec<_> = xml.lines().map(str::trim).collect();
        std::fs::write(&file, lines.join("\n")).unwrap();
        let builder = Hwloc::builder().from_xml_file(file.path()).unwrap();
        let builder = builder.with_io_type_filter(TypeFilter::KeepAll).unwrap();
        let found = distances(&builder.build().unwrap(), &CpuSet::from_iter([1]));
        let [far, near] = &found[..] else {
            panic!("{found:?}")
        };
        assert_eq!((&*near.name, &*near.uuid), ("eth1", "ipv4://0:0:0:0:0:1"));
        assert!(near.distance < far.distance);
    }
}
