//! Whether the node has the devices and kernel modules that MPI libraries probe for.
//!
//! A wrong "no" would change a job's transport, so whatever cannot be ruled out is present.

use std::fs;
use std::io::ErrorKind;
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

const FABRIC: Signs = Signs {
    classes: &["infiniband", "infiniband_verbs", "cxi", "gni"],
    devices: &["infiniband", "hfi1", "ipath", "cxi", "kgni", "bxi", "tofu"],
    modules: &[],
};

/// `/dev/dri` proves nothing, since the console of most servers has an entry there.
const GPU: Signs = Signs {
    classes: &["kfd", "accel", "habanalabs", "neuron_device"],
    devices: &["nvidia", "nvhost", "kfd", "dxg", "neuron"],
    modules: &["nvidia", "amdgpu", "i915", "xe"],
};

const COPY_MODULE: Signs = Signs {
    classes: &[],
    devices: &["xpmem", "knem"],
    modules: &["xpmem", "knem"],
};

/// `root` holds `sys` and `dev`.
pub(super) fn detect(root: &Path) -> Hardware {
    let devices = names_in(&root.join("dev"));
    let classes = names_in(&root.join("sys/class")).filter(|classes| !classes.is_empty());
    let is_present = |signs: Signs| {
        let (Some(devices), Some(classes)) = (&devices, &classes) else {
            return true;
        };
        let has_device = |start: &&str| devices.iter().any(|name| name.starts_with(start));
        let has_class = |class: &&str| {
            classes.iter().any(|name| name == class)
                && names_in(&root.join("sys/class").join(class))
                    .is_none_or(|members| !members.is_empty())
        };
        let has_module = |module: &&str| {
            let found = fs::symlink_metadata(root.join("sys/module").join(module));
            !found.is_err_and(|error| error.kind() == ErrorKind::NotFound)
        };
        signs.devices.iter().any(has_device)
            || signs.classes.iter().any(has_class)
            || signs.modules.iter().any(has_module)
    };
    Hardware {
        fabric: is_present(FABRIC),
        gpu: is_present(GPU),
        copy_module: is_present(COPY_MODULE),
    }
}

fn names_in(directory: &Path) -> Option<Vec<String>> {
    let entries = fs::read_dir(directory).ok()?;
    let names = entries.map(|entry| Some(entry.ok()?.file_name().to_string_lossy().into_owned()));
    names.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fabric, GPU and copy module on a node with just these paths.
    fn detected(paths: &[&str]) -> [bool; 3] {
        let root = tempfile::tempdir().unwrap();
        for path in paths {
            fs::create_dir_all(root.path().join(path)).unwrap();
        }
        let hardware = detect(root.path());
        [hardware.fabric, hardware.gpu, hardware.copy_module]
    }

    #[test]
    fn each_sign_reveals_its_own_kind_of_hardware() {
        for (path, expected) in [
            ("dev/dri/card0", [false; 3]),
            ("sys/class/infiniband", [false; 3]),
            ("sys/class/infiniband/mlx5_0", [true, false, false]),
            ("dev/cxi0", [true, false, false]),
            ("dev/nvidiactl", [false, true, false]),
            ("sys/module/amdgpu", [false, true, false]),
            ("dev/xpmem", [false, false, true]),
        ] {
            let found = detected(&["dev/null", "sys/class/net/lo", path]);
            assert_eq!(found, expected, "{path}");
        }
    }

    #[test]
    fn a_node_that_hides_its_devices_may_have_anything() {
        assert_eq!(detected(&["dev/null"]), [true; 3]);
        assert_eq!(detected(&["dev/null", "sys/class"]), [true; 3]);
        assert_eq!(detected(&["sys/class/net/lo"]), [true; 3]);
    }
}
