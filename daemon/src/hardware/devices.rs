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
    Hardware {
        fabric: is_present(FABRIC),
        gpu: is_present(GPU),
        copy_module: is_present(COPY_MODULE),
    }
}

fn names_in(directory: &Path) -> Option<Vec<OsString>> {
    let entries = fs::read_dir(directory).ok()?;
    entries.map(|entry| Some(entry.ok()?.file_name())).collect()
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
