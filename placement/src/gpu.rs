//! A node's GPUs, and the variables that give a rank its own.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::CpuSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum GpuVendor {
    Nvidia,
    Amd,
    Intel,
}

impl GpuVendor {
    /// HIP applies the first of these that is not empty to what ROCr's variable has left.
    pub const HIP_VARIABLES: [&str; 2] = ["HIP_VISIBLE_DEVICES", Self::Nvidia.variable()];

    /// The environment variable that limits a process to some of this vendor's GPUs.
    pub const fn variable(self) -> &'static str {
        match self {
            Self::Nvidia => "CUDA_VISIBLE_DEVICES",
            Self::Amd => "ROCR_VISIBLE_DEVICES",
            Self::Intel => "ZE_AFFINITY_MASK",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gpu {
    pub vendor: GpuVendor,
    /// What names this GPU in the vendor's variable.
    pub device: String,
    /// The variables under which that name means this GPU.
    pub numbering: Vec<(String, String)>,
    /// The cpus nearest to it.
    pub cpus: CpuSet,
}

/// What limits a rank to its `own` among `all` of the node. The names are the same for every rank.
pub fn gpu_variables<'a>(all: &'a [Gpu], own: &[&Gpu]) -> BTreeMap<&'a str, String> {
    let devices = |vendor| {
        let mut seen = HashSet::new();
        let devices = own.iter().filter(|gpu| gpu.vendor == vendor);
        let devices = devices.map(|gpu| gpu.device.as_str());
        Vec::from_iter(devices.filter(|device| seen.insert(*device)))
    };
    let mut variables = BTreeMap::new();
    if all.iter().any(|gpu| gpu.vendor == GpuVendor::Amd) {
        // These count among ROCr's GPUs, where an inherited number may name none. The last is OpenCL's.
        let names = GpuVendor::HIP_VARIABLES.into_iter();
        let numbers = (0..devices(GpuVendor::Amd).len()).map(|number| number.to_string());
        let numbers = Vec::from_iter(numbers).join(",");
        variables.extend((names.chain(["GPU_DEVICE_ORDINAL"])).map(|it| (it, numbers.clone())));
    }
    for gpu in all {
        variables.insert(gpu.vendor.variable(), devices(gpu.vendor).join(","));
        variables.extend((gpu.numbering.iter()).map(|(name, value)| (&**name, value.clone())));
    }
    variables
}
