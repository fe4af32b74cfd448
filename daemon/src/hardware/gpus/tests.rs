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
fn gpus_come_in_their_runtime_s_order_and_are_numbered_by_address() {
    let expected = ["Nvidia 1 2-3", "Nvidia 0 0-1", "Amd 0 0-1", "Amd 1 2-3"];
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
    assert_eq!(within("MIG-GPU-bbbb/1/0"), ["Nvidia MIG-GPU-bbbb/1/0 2-3"]);
    assert_eq!(within("1,1"), ["Nvidia 1 0-1"]);
    assert_eq!(within("GPU-cc"), [""; 0]);
    let order = ("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
    assert_eq!(
        listed("0-3", &[("CUDA_VISIBLE_DEVICES", "1"), order])[0],
        "Nvidia 1 2-3"
    );
    assert_eq!(within("2"), [""; 0]);
}

#[test]
fn a_gpu_beside_forbidden_cpus_is_equally_near_to_the_rest() {
    assert_eq!(listed("0-1", &[])[0], "Nvidia 1 0-1");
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

#[test]
fn a_uuid_that_the_driver_does_not_know_yet_is_taken_on_trust() {
    let (named, _) = for_cuda(vec![Device::default()], &|_| Some("GPU-12,GPU-34".into()));
    assert_eq!(
        Vec::from_iter(named.iter().map(|it| &it.0)),
        ["GPU-12", "GPU-34"]
    );
}

#[test]
fn hip_s_list_counts_within_rocr_s() {
    let amd = |variables: &[_]| {
        let mut gpus = listed("0-3", variables);
        gpus.retain(|gpu| gpu.starts_with("Amd"));
        gpus
    };
    let ([hip, cuda], rocr) = (GpuVendor::HIP_VARIABLES, GpuVendor::Amd.variable());
    assert_eq!(amd(&[(hip, "1"), (cuda, "0")]), ["Amd 1 2-3"]);
    assert_eq!(amd(&[(hip, ""), (cuda, "1")]), ["Amd 1 2-3"]);
    assert_eq!(amd(&[(rocr, "1,0"), (hip, "1")]), ["Amd 0 0-1"]);
    assert_eq!(amd(&[(cuda, "MIG-1")]), [""; 0]);
    assert_eq!(amd(&[(cuda, "GPU-aaaa")]), [""; 0]);
    assert_eq!(amd(&[(rocr, "1"), (hip, "1")]), ["Amd 1 2-3"]);
}

#[test]
fn intel_s_tiles_are_counted_as_level_zero_counts_them() {
    let root = tempfile::tempdir().unwrap();
    let root = root.path();
    for (minor, address, cpu, parts) in [
        (128, "0000:9a:00.0", 1, ["tile0", "tile1"]),
        (
            129,
            "0000:00:02.0",
            0,
            ["drm/card0/gt/gt0", "drm/card0/gt/gt1"],
        ),
        (
            130,
            "0000:29:00.0",
            0,
            ["drm/card1/gt/gt0", "drm/card1/gt/gt1"],
        ),
    ] {
        let device = root.join(address);
        let render = root.join(format!("sys/class/drm/renderD{minor}"));
        let node = root.join(format!("dev/dri/renderD{minor}"));
        for directory in [
            &device.join(parts[0]),
            &device.join(parts[1]),
            &render,
            &node,
        ] {
            fs::create_dir_all(directory).unwrap();
        }
        fs::write(device.join("vendor"), "0x8086\n").unwrap();
        fs::write(device.join("local_cpulist"), format!("{cpu}\n")).unwrap();
        std::os::unix::fs::symlink(device, render.join("device")).unwrap();
    }
    let topology = Hwloc::new().unwrap();
    let listed = |variables: &[(&str, &str)]| {
        let variable = |name: &str| Some(variables.iter().find(|set| set.0 == name)?.1.into());
        let gpus = visible(&topology, &"0-1".parse().unwrap(), root, variable);
        let each = gpus
            .iter()
            .map(|gpu| format!("{}@{}", gpu.device, gpu.cpus));
        let settings = gpus[0].numbering.iter().map(|(_, value)| value.clone());
        Vec::from_iter(each.chain(settings)).join(" ")
    };
    let mask = GpuVendor::Intel.variable();
    assert_eq!(listed(&[]), "1@0 2@0 3@1 4@1 1 FLAT");
    assert_eq!(listed(&[(HIERARCHY, "COMPOSITE")]), "1@0 2@1 1 COMPOSITE");
    assert_eq!(listed(&[(mask, "2,1")]), "2@1 1@0");
    assert_eq!(listed(&[(mask, "1.0,1.1")]), "1.0@1 1.1@1");
}
