//! What a daemon knows of its node and does with it, apart from running ranks: the topology, the
//! hardware, cores held against other runs, a look at processes, and staged files.

mod affinity;
mod cores;
mod devices;
mod gpus;
mod sharing;
mod topology;

use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::sync::{Arc, OnceLock, mpsc};

use placement::{LocalNames, Topology};
use state_machine::Hardware;

pub(crate) use self::cores::Cores;
pub(crate) use self::sharing::{Original, write_whole_topology};
pub(crate) use self::topology::{Localities, disable_plugins};
use crate::Error;
use crate::os::blocking::BlockingTask;

/// What a daemon learns of its node when it starts.
pub(crate) struct Survey {
    pub hostname: String,
    pub topology: Arc<Topology>,
    pub hardware: Hardware,
    pub original: Original,
    pub localities: Localities,
}

/// A survey under way. Its slow part depends on no setting, so it begins before they are known.
pub(crate) struct Surveyor {
    brief: mpsc::Sender<Brief>,
    report: BlockingTask<Result<Survey, String>>,
}

struct Brief {
    discover_gpus: bool,
    in_dev: Hardware,
}

impl Surveyor {
    pub fn begin() -> io::Result<Self> {
        let (brief, briefed) = mpsc::channel();
        let work = move || {
            // MPI libraries pick the adapter nearest to a rank from the topology that they are given.
            let has_devices = |hardware: Hardware| hardware.fabric || hardware.gpu;
            let in_sys = devices::in_sys(Path::new("/"));
            let mut loaded = topology::load(has_devices(in_sys))?;
            let Brief {
                discover_gpus,
                in_dev,
            } = briefed.recv().map_err(|error| error.to_string())?;
            let hardware = devices::either(in_sys, in_dev);
            if has_devices(hardware) && !has_devices(in_sys) {
                loaded = topology::load(true)?;
            }
            Ok(Survey {
                hostname: hostname(),
                topology: Arc::new(topology::for_placement(&loaded, discover_gpus)?),
                hardware,
                localities: Localities::new(&loaded),
                original: Original(loaded),
            })
        };
        let report = BlockingTask::try_start(work)?;
        Ok(Self { brief, report })
    }

    pub async fn finish(self, discover_gpus: bool) -> Result<Survey, String> {
        // Here, since this thread would only wait for the other.
        let in_dev = devices::in_dev(Path::new("/"));
        // If the thread has ended, it says why.
        let _ = self.brief.send(Brief {
            discover_gpus,
            in_dev,
        });
        self.report.outcome().await
    }
}

/// This node's topology, as placement sees it. Lay the groundwork first, which disables plugins.
pub fn local_topology(discover_gpus: bool) -> Result<Topology, Error> {
    let loaded = topology::load(discover_gpus).map_err(Error)?;
    topology::for_placement(&loaded, discover_gpus).map_err(Error)
}

/// The names and addresses that mean this node. No name service is asked.
pub fn local_names() -> LocalNames {
    LocalNames::new(hostname(), addresses)
}

/// They are listed only if a host is named by an address, since a node may have hundreds.
fn addresses() -> &'static [IpAddr] {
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

fn hostname() -> String {
    let name = nix::unistd::gethostname().unwrap_or_default();
    name.to_string_lossy().into_owned()
}
