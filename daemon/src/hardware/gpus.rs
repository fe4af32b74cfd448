//! The GPUs that ranks may use, numbered as their vendor's runtime numbers them.
//!
//! The topology says where a GPU is. On a real node the driver says which GPUs this process can
//! open, since a runtime counts only those, and for AMD in what order.

use std::fs;
use std::path::Path;

use hwlocality::Topology as Hwloc;
use hwlocality::object::TopologyObject;
use hwlocality::object::attributes::ObjectAttributes;
use hwlocality::object::types::ObjectType;
use nix::unistd::{AccessFlags, access};
use placement::{CpuSet, Gpu, GpuVendor};

use super::topology::cpus_of;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct PciAddress {
    domain: u32,
    /// Bus, device and function, packed as PCI packs them.
    location: u32,
}

struct Device {
    address: PciAddress,
    /// As the vendor's variable takes it: `GPU-` and hexadecimal digits.
    uuid: Option<String>,
}

/// The GPUs within each vendor's `*_VISIBLE_DEVICES`. `root` holds `proc`, `sys` and `dev`.
pub(super) fn visible(
    topology: &Hwloc,
    usable: &CpuSet,
    root: &Path,
    variable: impl Fn(&str) -> Option<String>,
) -> Vec<Gpu> {
    let mut gpus = Vec::new();
    for vendor in [GpuVendor::Nvidia, GpuVendor::Amd] {
        let devices = match (topology.is_this_system(), vendor) {
            (true, GpuVendor::Nvidia) => nvidia_devices(root),
            (true, GpuVendor::Amd) => amd_devices(root),
            (false, _) => described_devices(topology, vendor),
        };
        for (name, device) in select(&devices, variable(vendor.variable())) {
            let near = device.and_then(|device| cpus_near(topology, device.address));
            let near = near.map(|cpus| cpus.intersection(usable));
            gpus.push(Gpu {
                vendor,
                device: name,
                cpus: near
                    .filter(|cpus| !cpus.is_empty())
                    .unwrap_or_else(|| usable.clone()),
            });
        }
    }
    gpus
}

/// As in the runtimes, the list ends before its first word that names no device.
fn select(devices: &[Device], list: Option<String>) -> Vec<(String, Option<&Device>)> {
    let Some(list) = list else {
        let numbered = devices.iter().enumerate();
        return numbered
            .map(|(index, device)| (index.to_string(), Some(device)))
            .collect();
    };
    let named = list.split(',').map(str::trim).map_while(|word| {
        let has_uuid = |device: &&Device| device.uuid.as_ref().is_some_and(|u| u.starts_with(word));
        let device = match word.parse::<usize>() {
            Ok(index) => Some(devices.get(index)?),
            // The driver does not say here which GPU a slice belongs to.
            Err(_) if word.starts_with("MIG-") => None,
            Err(_) if word.starts_with("GPU-") => Some(devices.iter().find(has_uuid)?),
            Err(_) => return None,
        };
        Some((word.to_owned(), device))
    });
    named.collect()
}

/// CUDA numbers GPUs of one model by their address.
fn nvidia_devices(root: &Path) -> Vec<Device> {
    let read = |entry: fs::DirEntry| {
        let text = fs::read_to_string(entry.path().join("information")).ok()?;
        let node = format!("dev/nvidia{}", field(&text, "Device Minor:")?);
        let name = entry.file_name().into_string().ok()?;
        let mut parts = name.split([':', '.']);
        let mut part = || u32::from_str_radix(parts.next()?, 16).ok();
        can_open(&root.join(node)).then_some(Device {
            address: PciAddress::new(part()?, part()?, part()?, part()?),
            uuid: field(&text, "GPU UUID:").map(str::to_owned),
        })
    };
    let entries = fs::read_dir(root.join("proc/driver/nvidia/gpus"));
    let entries = entries.into_iter().flatten().flatten();
    let mut devices: Vec<_> = entries.filter_map(read).collect();
    devices.sort_by_key(|device| device.address);
    devices
}

/// ROCr numbers GPUs in the order of the kernel driver's nodes.
fn amd_devices(root: &Path) -> Vec<Device> {
    let read = |node: std::path::PathBuf| {
        let text = fs::read_to_string(node.join("properties")).ok()?;
        let number = |name| field(&text, name)?.parse::<u64>().ok();
        let render = format!("dev/dri/renderD{}", number("drm_render_minor ")?);
        (number("simd_count ")? > 0 && can_open(&root.join(render))).then_some(Device {
            address: PciAddress {
                domain: number("domain ").unwrap_or(0) as u32,
                location: number("location_id ")? as u32,
            },
            uuid: number("unique_id ").map(|id| format!("GPU-{id:016x}")),
        })
    };
    let nodes = root.join("sys/class/kfd/kfd/topology/nodes");
    let nodes = (0..).map(|index: u32| nodes.join(index.to_string()));
    nodes
        .take_while(|node| node.exists())
        .filter_map(read)
        .collect()
}

/// The GPUs in a saved topology: by the numbers that their runtime gave them, or else by address.
fn described_devices(topology: &Hwloc, vendor: GpuVendor) -> Vec<Device> {
    const DISPLAY: u16 = 0x03;
    const ACCELERATOR: u16 = 0x12;
    let (vendor_id, runtimes, uuid_key): (_, &[&str], _) = match vendor {
        GpuVendor::Nvidia => (0x10de, &["cuda", "nvml"], "NVIDIAUUID"),
        GpuVendor::Amd => (0x1002, &["rsmi"], "AMDUUID"),
    };
    let describe = |object: &TopologyObject| {
        let Some(ObjectAttributes::PCIDevice(pci)) = object.attributes() else {
            return None;
        };
        let number = runtimes.iter().find_map(|runtime| {
            object.io_children().find_map(|child| {
                let name = child.name()?.to_str().ok()?;
                name.strip_prefix(runtime)?.parse::<u32>().ok()
            })
        });
        let uuid = object.io_children().find_map(|child| child.info(uuid_key));
        let uuid = uuid.map(|uuid| uuid.to_string_lossy());
        let device = Device {
            address: address_of(object)?,
            uuid: uuid.map(|uuid| format!("GPU-{}", uuid.trim_start_matches("GPU-"))),
        };
        let is_gpu = matches!(pci.class_id() >> 8, DISPLAY | ACCELERATOR);
        (is_gpu && pci.vendor_id() == vendor_id).then_some((number.unwrap_or(u32::MAX), device))
    };
    let objects = topology.objects_with_type(ObjectType::PCIDevice);
    let mut devices: Vec<_> = objects.filter_map(describe).collect();
    devices.sort_by_key(|(number, device)| (*number, device.address));
    devices.into_iter().map(|(_, device)| device).collect()
}

fn cpus_near(topology: &Hwloc, address: PciAddress) -> Option<CpuSet> {
    let mut objects = topology.objects_with_type(ObjectType::PCIDevice);
    let object = objects.find(|object| address_of(object) == Some(address))?;
    object.first_non_io_ancestor().map(cpus_of)
}

fn address_of(object: &TopologyObject) -> Option<PciAddress> {
    let Some(ObjectAttributes::PCIDevice(pci)) = object.attributes() else {
        return None;
    };
    let [bus, device, function] = [pci.bus_id(), pci.bus_device(), pci.function()].map(u32::from);
    Some(PciAddress::new(pci.domain().into(), bus, device, function))
}

impl PciAddress {
    fn new(domain: u32, bus: u32, device: u32, function: u32) -> Self {
        let location = bus << 8 | device << 3 | function;
        Self { domain, location }
    }
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let value = text.lines().find_map(|line| line.strip_prefix(name));
    value.map(str::trim)
}

/// Device cgroups answer this too. Opening the device would wake the GPU.
fn can_open(device: &Path) -> bool {
    access(device, AccessFlags::R_OK | AccessFlags::W_OK).is_ok()
}

#[cfg(test)]
mod tests {
    use super::super::topology::from_xml_file;
    use super::*;

    /// Each GPU of `gpus.xml` as vendor, device and cpus.
    fn listed(usable: &str, variables: &[(&str, &str)]) -> Vec<String> {
        let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/topologies/gpus.xml");
        let variable = |name: &str| Some(variables.iter().find(|set| set.0 == name)?.1.into());
        let (topology, usable) = (from_xml_file(file).unwrap(), usable.parse().unwrap());
        let gpus = visible(&topology, &usable, Path::new("/"), variable);
        let show = |gpu: &Gpu| format!("{:?} {} {}", gpu.vendor, gpu.device, gpu.cpus);
        gpus.iter().map(show).collect()
    }

    #[test]
    fn gpus_follow_their_runtime_rather_than_their_address() {
        let expected = ["Nvidia 0 2-3", "Nvidia 1 0-1", "Amd 0 0-1", "Amd 1 2-3"];
        assert_eq!(listed("0-3", &[]), expected);
    }

    #[test]
    fn only_gpus_that_are_already_visible_are_offered() {
        let within = |list| {
            let amd = ("ROCR_VISIBLE_DEVICES", "");
            listed("0-3", &[("CUDA_VISIBLE_DEVICES", list), amd])
        };
        assert_eq!(within("1, 0"), ["Nvidia 1 0-1", "Nvidia 0 2-3"]);
        assert_eq!(within("1,-1,0"), ["Nvidia 1 0-1"]);
        assert_eq!(within("GPU-bb"), ["Nvidia GPU-bb 2-3"]);
        assert_eq!(within("MIG-1"), ["Nvidia MIG-1 0-3"]);
        assert_eq!(within("2"), [""; 0]);
    }

    #[test]
    fn a_gpu_beside_forbidden_cpus_is_equally_near_to_the_rest() {
        assert_eq!(listed("0-1", &[])[0], "Nvidia 0 0-1");
    }

    #[test]
    fn drivers_list_only_the_gpus_that_can_be_opened() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: String, text: String| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        for (minor, bus) in [(0, 0x81), (1, 0x41), (2, 0x01)] {
            write(
                format!("proc/driver/nvidia/gpus/0000:{bus:02x}:00.0/information"),
                format!("GPU UUID: \t GPU-{minor}\nDevice Minor: \t {minor}\n"),
            );
            write(
                format!("sys/class/kfd/kfd/topology/nodes/{minor}/properties"),
                format!(
                    "simd_count 4\nlocation_id {}\ndrm_render_minor {minor}\n",
                    bus << 8
                ),
            );
            if minor != 1 {
                write(format!("dev/nvidia{minor}"), String::new());
                write(format!("dev/dri/renderD{minor}"), String::new());
            }
        }
        let buses = |devices: Vec<Device>| -> Vec<_> {
            devices
                .iter()
                .map(|gpu| gpu.address.location >> 8)
                .collect()
        };
        assert_eq!(buses(nvidia_devices(root.path())), [0x01, 0x81]);
        assert_eq!(buses(amd_devices(root.path())), [0x81, 0x01]);
    }
}
