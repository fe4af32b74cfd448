//! The node's topology and devices, and the cores that a job holds against other runs.

mod affinity;
mod cores;
mod devices;
mod gpus;
mod occupancy;
mod sharing;
mod topology;
mod whole_topology;

use std::net::IpAddr;
use std::path::Path;
use std::sync::OnceLock;

use hwlocality::Topology as Hwloc;
use placement::{LocalNames, Topology};
use state_machine::Hardware;

pub(crate) use self::cores::Cores;
pub(crate) use self::occupancy::Load;
pub use self::topology::TopologyError;
pub(crate) use self::topology::{Localities, disable_plugins, for_placement, load};
pub(crate) use self::whole_topology::WholeTopology;

/// What a daemon learns of its node when it starts. It is slow, and depends on no setting.
pub(crate) struct Discovery {
    pub hardware: Hardware,
    pub localities: Localities,
    loaded: Hwloc,
}

impl Discovery {
    pub fn run() -> Result<Self, TopologyError> {
        let hardware = devices::detect(Path::new("/"));
        // MPI libraries pick the adapter nearest to a rank from the topology that they are given.
        let loaded = load(hardware.fabric || hardware.gpu || hardware.amd_graphics)?;
        Ok(Self {
            hardware,
            localities: Localities::new(&loaded),
            loaded,
        })
    }

    pub fn for_placement(&self, discover_gpus: bool) -> Result<Topology, TopologyError> {
        for_placement(&self.loaded, discover_gpus)
    }
}

/// The names and addresses that mean this node. No name service is asked.
pub fn local_names() -> LocalNames {
    LocalNames::new(hostname(), local_addresses)
}

/// They are listed only when first asked for, since a node may have hundreds.
pub fn local_addresses() -> &'static [IpAddr] {
    static ADDRESSES: OnceLock<Vec<IpAddr>> = OnceLock::new();
    ADDRESSES.get_or_init(|| {
        let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
        let addresses = interfaces.filter_map(|interface| {
            let address = interface.address?;
            let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
            v4.or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))
        });
        addresses.collect()
    })
}

pub(crate) fn hostname() -> String {
    let name = nix::unistd::gethostname().unwrap_or_default();
    name.to_string_lossy().into_owned()
}
