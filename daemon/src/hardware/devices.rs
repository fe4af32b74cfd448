//! Whether the node has the devices and kernel modules that MPI libraries probe for.
//!
//! A wrong "no" would change a job's transport, so whatever cannot be ruled out is present.

use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use state_machine::Hardware;

/// What gives a kind of hardware away.
struct Signs {
    /// Classes in `/sys/class` that have a device.
    classes: &'static [&'static str],
    /// Beginnings of names in `/dev`.
    devices: &'static [&'static str],
    modules: &'static [&'static str],
}

const VERBS: Signs = Signs {
    classes: &["infiniband", "infiniband_verbs"],
    devices: &["infiniband"],
    modules: &[],
};

/// A container may have the adapter's class without its device, and then PSM gives up.
const OMNI_PATH: Signs = Signs {
    classes: &[],
    devices: &["hfi1", "ipath"],
    modules: &[],
};

const OTHER_FABRIC: Signs = Signs {
    classes: &["cxi", "gni"],
    devices: &["cxi", "kgni", "bxi", "tofu", "klpp"],
    modules: &[],
};

/// `/dev/dri` proves nothing, since the console of most servers has an entry there.
const GPU: Signs = Signs {
    classes: &["habanalabs", "neuron_device"],
    devices: &["nvidia", "nvhost", "neuron"],
    modules: &["nvidia"],
};

/// Under Windows, `dxg` stands for any maker's adapter.
const AMD_GRAPHICS: Signs = Signs {
    classes: &["kfd"],
    devices: &["kfd", "dxg"],
    modules: &["amdgpu"],
};

const INTEL_GRAPHICS: Signs = Signs {
    classes: &["accel"],
    devices: &["dxg"],
    modules: &["i915", "xe"],
};

/// Windows puts it there if the adapter is NVIDIA's.
const CUDA_OF_WINDOWS: &str = "usr/lib/wsl/lib/libcuda.so.1";

impl Signs {
    fn are_in_sys(&self, root: &Path) -> bool {
        let is_unclear = |error: io::Error| error.kind() != ErrorKind::NotFound;
        let has_class = |class| {
            let members = fs::read_dir(root.join("sys/class").join(class));
            members.map_or_else(is_unclear, |mut members| members.next().is_some())
        };
        let has_module = |module| {
            let found = fs::symlink_metadata(root.join("sys/module").join(module));
            found.map_or_else(is_unclear, |_| true)
        };
        self.classes.iter().any(has_class) || self.modules.iter().any(has_module)
    }
}

/// `root` holds `sys` and `dev`.
pub(super) fn detect(root: &Path) -> Hardware {
    let shows_classes =
        fs::read_dir(root.join("sys/class")).is_ok_and(|mut it| it.next().is_some());
    let devices = names_in(&root.join("dev")).filter(|_| shows_classes);
    let is_present = |signs: Signs| {
        let is_named = |name: &OsString| {
            let mut starts = signs.devices.iter();
            starts.any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
        };
        devices.as_ref().is_none_or(|it| it.iter().any(is_named)) || signs.are_in_sys(root)
    };
    let (verbs, omni_path) = (is_present(VERBS), is_present(OMNI_PATH));
    Hardware {
        fabric: verbs || omni_path || is_present(OTHER_FABRIC),
        verbs,
        omni_path,
        gpu: is_present(GPU) || root.join(CUDA_OF_WINDOWS).exists(),
        amd_graphics: is_present(AMD_GRAPHICS),
        intel_graphics: is_present(INTEL_GRAPHICS),
    }
}

fn names_in(directory: &Path) -> Option<Vec<OsString>> {
    let entries = fs::read_dir(directory).ok()?;
    entries.map(|entry| Some(entry.ok()?.file_name())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a node with just these paths has.
    fn detected(paths: &[&str]) -> String {
        let root = tempfile::tempdir().unwrap();
        for path in paths {
            fs::create_dir_all(root.path().join(path)).unwrap();
        }
        let hardware = detect(root.path());
        let kinds = [
            (hardware.fabric, "fabric"),
            (hardware.verbs, "verbs"),
            (hardware.omni_path, "omni-path"),
            (hardware.gpu, "gpu"),
            (hardware.amd_graphics, "amd"),
            (hardware.intel_graphics, "intel"),
        ];
        Vec::from_iter(kinds.iter().filter(|kind| kind.0).map(|kind| kind.1)).join(" ")
    }

    #[test]
    fn each_sign_reveals_its_own_kind_of_hardware() {
        for (path, expected) in [
            ("dev/dri/card0", ""),
            ("dev/xpmem", ""),
            ("sys/class/infiniband", ""),
            ("sys/class/infiniband/mlx5_0", "fabric verbs"),
            ("dev/hfi1_0", "fabric omni-path"),
            ("dev/cxi0", "fabric"),
            ("dev/klpp0", "fabric"),
            ("dev/nvidiactl", "gpu"),
            (CUDA_OF_WINDOWS, "gpu"),
            ("dev/dxg", "amd intel"),
            ("sys/module/amdgpu", "amd"),
            ("sys/module/i915", "intel"),
        ] {
            let found = detected(&["dev/null", "sys/class/net/lo", path]);
            assert_eq!(found, expected, "{path}");
        }
    }

    #[test]
    fn a_node_that_hides_its_devices_may_have_anything() {
        let all = "fabric verbs omni-path gpu amd intel";
        assert_eq!(detected(&["dev/null"]), all);
        assert_eq!(detected(&["dev/null", "sys/class"]), all);
        assert_eq!(detected(&["sys/class/net/lo"]), all);
    }
}
