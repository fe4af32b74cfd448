//! The GPUs that ranks may use, named so that their vendor's runtime cannot mistake them.
//!
//! The topology says where a GPU is. On a real node the driver says which GPUs this process can
//! open, since a runtime counts only those, and for AMD in what order.

#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use hwlocality::Topology as Hwloc;
use hwlocality::object::TopologyObject;
use hwlocality::object::attributes::ObjectAttributes;
use hwlocality::object::types::ObjectType;
use nix::unistd::{AccessFlags, access};
use placement::{CpuSet, Gpu, GpuVendor};

use super::topology::cpus_of;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct PciAddress {
    domain: u32,
    /// Bus, device and function, packed as PCI packs them.
    location: u32,
}

/// Where Intel's processors have their graphics: `00:02.0`.
const INTEGRATED: PciAddress = PciAddress::new(0, 0, 2, 0);
const HIERARCHY: &str = "ZE_FLAT_DEVICE_HIERARCHY";

#[derive(Clone, Default)]
struct Device {
    address: PciAddress,
    /// As the vendor's variable takes it: `GPU-` and hexadecimal digits.
    uuid: Option<String>,
    /// Level Zero may count each as a device.
    tiles: usize,
    /// For a topology that was loaded without its devices.
    cpus: Option<CpuSet>,
}

/// A name for the vendor's variable, with its device if that is known.
type Named = (String, Option<Device>);

/// The GPUs that the inherited variables allow. `root` holds `proc`, `sys` and `dev`.
pub(super) fn visible(
    topology: &Hwloc,
    usable: &CpuSet,
    root: &Path,
    variable: impl Fn(&str) -> Option<String>,
) -> Vec<Gpu> {
    let found = [GpuVendor::Nvidia, GpuVendor::Amd, GpuVendor::Intel].map(|vendor| {
        let devices = match (topology.is_this_system(), vendor) {
            (true, GpuVendor::Nvidia) => nvidia_devices(root),
            (true, GpuVendor::Amd) => amd_devices(root),
            (true, GpuVendor::Intel) => intel_devices(root),
            (false, _) => described_devices(topology, vendor),
        };
        (vendor, devices)
    });
    let mut all = found.iter().flat_map(|(_, devices)| devices);
    let has_discrete = all.any(|device| device.address != INTEGRATED);
    let mut gpus = Vec::new();
    for (vendor, devices) in found {
        let (named, numbering) = match vendor {
            GpuVendor::Nvidia => for_cuda(devices, &variable),
            GpuVendor::Amd => (for_rocm(devices, &variable), Vec::new()),
            GpuVendor::Intel => for_level_zero(devices, &variable),
        };
        for (name, device) in named {
            let is_integrated = device.as_ref().is_some_and(|it| it.address == INTEGRATED);
            if vendor == GpuVendor::Intel && is_integrated && has_discrete {
                continue;
            }
            let near = device.and_then(|it| cpus_near(topology, it.address).or(it.cpus));
            let near = near.map(|cpus| cpus.intersection(usable));
            gpus.push(Gpu {
                vendor,
                device: name,
                numbering: numbering.clone(),
                cpus: near
                    .filter(|cpus| !cpus.is_empty())
                    .unwrap_or_else(|| usable.clone()),
            });
        }
    }
    gpus
}

type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Numbers are used rather than UUIDs, on which many programs and scripts fail.
fn for_cuda(devices: Vec<Device>, variable: Lookup) -> (Vec<Named>, Variables) {
    let list = variable(GpuVendor::Nvidia.variable());
    let order = ("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
    name(devices, list, order, variable)
}

fn for_rocm(devices: Vec<Device>, variable: Lookup) -> Vec<Named> {
    let numbered = devices.into_iter().enumerate();
    let mut named = Vec::from_iter(numbered.map(|(index, it)| (index.to_string(), Some(it))));
    let of_rocr = variable(GpuVendor::Amd.variable());
    if let Some(list) = &of_rocr {
        named = select(&named, list);
    }
    let mut of_hip = GpuVendor::HIP_VARIABLES.into_iter().filter_map(variable);
    // Slurm gives all of these variables one list, and means it once.
    let of_hip = of_hip.find(|list| !list.is_empty());
    let Some(list) = of_hip.filter(|list| Some(list) != of_rocr.as_ref()) else {
        return named;
    };
    // A name that cannot be checked may be that of an NVIDIA GPU.
    let is_amd = |(name, device): &Named| device.is_some() || named.iter().any(|it| it.0 == *name);
    Vec::from_iter(select(&named, &list).into_iter().take_while(is_amd))
}

fn for_level_zero(mut devices: Vec<Device>, variable: Lookup) -> (Vec<Named>, Variables) {
    let list = variable(GpuVendor::Intel.variable());
    let list = list.filter(|list| !["", "default"].contains(&&**list));
    let hierarchy = variable(HIERARCHY).unwrap_or("FLAT".into());
    let has_tiles = devices.iter().any(|device| device.tiles > 1);
    let tells_hierarchy = has_tiles && list.is_none();
    if hierarchy != "COMPOSITE" && !list.as_ref().is_some_and(|list| list.contains('.')) {
        let tiles = |device: &Device| vec![device.clone(); device.tiles.max(1)];
        devices = devices.iter().flat_map(tiles).collect();
    }
    devices.sort_by_key(|device| device.address == INTEGRATED);
    let order = ("ZE_ENABLE_PCI_ID_DEVICE_ORDER", "1");
    let (named, mut numbering) = name(devices, list, order, variable);
    numbering.extend(tells_hierarchy.then(|| (HIERARCHY.into(), hierarchy)));
    (named, numbering)
}

type Variables = Vec<(String, String)>;

/// `devices` are in the runtime's own order, and the setting `order` has it count them by address.
/// That is not imposed on an inherited list, whose numbers might then mean other GPUs.
fn name(
    devices: Vec<Device>,
    list: Option<String>,
    order: (&str, &str),
    variable: Lookup,
) -> (Vec<Named>, Variables) {
    let mut sequence = Vec::from_iter(0..devices.len());
    if list.is_none() || variable(order.0).as_deref() == Some(order.1) {
        sequence.sort_by_key(|&index| devices[index].address);
    }
    let mut numbered = Vec::from_iter(sequence.into_iter().enumerate());
    if list.is_none() {
        // The runtime's order has the fastest first, which is the better one for giving them out.
        numbered.sort_by_key(|&(_, index)| index);
    }
    let named =
        |(number, index): (usize, usize)| (number.to_string(), Some(devices[index].clone()));
    let named = Vec::from_iter(numbered.into_iter().map(named));
    match list {
        Some(list) => (select(&named, &list), Vec::new()),
        None => (named, vec![(order.0.into(), order.1.into())]),
    }
}

/// As in the runtimes, the list ends before its first word that names no device, or repeats one.
fn select(among: &[Named], list: &str) -> Vec<Named> {
    fn uuid((_, device): &Named) -> Option<&str> {
        device.as_ref()?.uuid.as_deref()
    }
    let with_uuid =
        |start| (among.iter()).find(|it| uuid(it).is_some_and(|it| it.starts_with(start)));
    let resolve = |word| -> Option<Named> {
        let own =
            |device: Option<&Named>| Some((String::from(word), device.and_then(|it| it.1.clone())));
        if let Some(slice) = str::strip_prefix(word, "MIG-") {
            // Only the older form, `MIG-GPU-UUID/1/0`, says which GPU it is a slice of.
            return own(slice.split_once('/').and_then(|(gpu, _)| with_uuid(gpu)));
        }
        if word.starts_with("GPU-") {
            // The driver may not know a UUID before the GPU's first use.
            let may_exist = among.iter().any(|it| uuid(it).is_none());
            let device = with_uuid(word);
            return own(device).filter(|_| device.is_some() || may_exist);
        }
        match word.split_once('.') {
            Some((card, _tile)) => own(Some(among.get(card.parse::<usize>().ok()?)?)),
            None => among.get(word.parse::<usize>().ok()?).cloned(),
        }
    };
    let mut seen = HashSet::new();
    let named = list.split(',').map(str::trim).map_while(resolve);
    Vec::from_iter(named.take_while(|(name, _)| seen.insert(name.clone())))
}

/// CUDA numbers GPUs of one model by their address.
fn nvidia_devices(root: &Path) -> Vec<Device> {
    let read = |entry: fs::DirEntry| {
        let text = fs::read_to_string(entry.path().join("information")).ok()?;
        let node = format!("dev/nvidia{}", field(&text, "Device Minor:")?);
        let uuid = field(&text, "GPU UUID:").filter(|uuid| !uuid.contains('?'));
        can_open(&root.join(node)).then_some(Device {
            address: PciAddress::naming(&entry.path())?,
            uuid: uuid.map(str::to_owned),
            ..Device::default()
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
    let read = |node: PathBuf| {
        let text = fs::read_to_string(node.join("properties")).ok()?;
        let number = |name| field(&text, name)?.parse::<u64>().ok();
        let render = format!("dev/dri/renderD{}", number("drm_render_minor ")?);
        (number("simd_count ")? > 0 && can_open(&root.join(render))).then_some(Device {
            address: PciAddress {
                domain: number("domain ").unwrap_or(0) as u32,
                location: number("location_id ")? as u32,
            },
            uuid: number("unique_id ").map(|id| format!("GPU-{id:016x}")),
            ..Device::default()
        })
    };
    let nodes = root.join("sys/class/kfd/kfd/topology/nodes");
    let nodes = (0..).map(|index: u32| nodes.join(index.to_string()));
    nodes
        .take_while(|node| node.exists())
        .filter_map(read)
        .collect()
}

fn intel_devices(root: &Path) -> Vec<Device> {
    let read = |render: PathBuf| {
        let device = fs::canonicalize(render.join("device")).ok()?;
        let text = |name| fs::read_to_string(device.join(name)).ok();
        let address = PciAddress::naming(&device)?;
        // The xe driver lists tiles. i915 lists GTs, of which integrated graphics may have one for media.
        let cards = numbered(&device.join("drm"), "card").filter(|_| address != INTEGRATED);
        let gts = cards.map(|card| numbered(&card.join("gt"), "gt").count());
        let node = root.join("dev/dri").join(render.file_name()?);
        (text("vendor")?.trim() == "0x8086" && can_open(&node)).then(|| Device {
            address,
            uuid: None,
            tiles: numbered(&device, "tile").count().max(gts.sum()),
            cpus: text("local_cpulist").and_then(|list| list.trim().parse().ok()),
        })
    };
    let renders = numbered(&root.join("sys/class/drm"), "renderD");
    let mut devices = Vec::from_iter(renders.filter_map(read));
    devices.sort_by_key(|device| device.address);
    devices
}

/// The entries of a directory whose names are `stem` and a number.
fn numbered(directory: &Path, stem: &'static str) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(move |entry| {
        let name = entry.file_name().into_string().ok()?;
        let number = name.strip_prefix(stem)?.parse::<u32>();
        number.is_ok().then(|| entry.path())
    })
}

/// The GPUs in a saved topology: by the numbers that their runtime gave them, or else by address.
fn described_devices(topology: &Hwloc, vendor: GpuVendor) -> Vec<Device> {
    const DISPLAY: u16 = 0x03;
    const ACCELERATOR: u16 = 0x12;
    let (vendor_id, runtimes, uuid_key): (_, &[&str], _) = match vendor {
        GpuVendor::Nvidia => (0x10de, &["cuda", "nvml"], "NVIDIAUUID"),
        GpuVendor::Amd => (0x1002, &["rsmi"], "AMDUUID"),
        GpuVendor::Intel => (0x8086, &["ze"], "LevelZeroUUID"),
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
            tiles: object.io_children().map(|it| it.io_arity()).sum(),
            cpus: None,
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
    const fn new(domain: u32, bus: u32, device: u32, function: u32) -> Self {
        let location = bus << 8 | device << 3 | function;
        Self { domain, location }
    }

    /// From a path that ends as `0000:81:00.0`.
    fn naming(path: &Path) -> Option<Self> {
        let mut parts = path.file_name()?.to_str()?.split([':', '.']);
        let mut part = || u32::from_str_radix(parts.next()?, 16).ok();
        Some(Self::new(part()?, part()?, part()?, part()?))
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
