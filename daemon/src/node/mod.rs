//! What a daemon knows of its node and does with it, apart from running ranks: the topology, the
//! hardware, cores held against other runs, a look at processes, and staged files.

mod cores;
mod gpus;
mod hardware;
mod inspection;
mod sharing;
mod staging;
mod topology;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use bytes::Bytes;
use placement::{LocalNames, Topology};
use state_machine::{Hardware, SharedTopology};

pub(crate) use self::cores::Cores;
pub(crate) use self::inspection::inspect;
pub(crate) use self::sharing::write_whole_topology;
pub(crate) use self::staging::Unpacker;
pub use self::staging::{StagedFile, pack};
pub(crate) use self::topology::{Localities, disable_plugins};
use crate::aside::Aside;
use crate::{Error, NodeSettings};

/// What a daemon learns of its node when it starts.
pub(crate) struct Survey {
    pub hostname: String,
    pub topology: Arc<Topology>,
    pub hardware: Hardware,
    /// Empty if the ranks are to find the topology themselves.
    pub topology_xml: Bytes,
    pub topology_xml_file: Option<OsString>,
    pub shared_topology: Option<SharedTopology>,
    pub localities: Localities,
}

/// A survey under way. Its slow part depends on no setting, so it begins before they are known.
pub(crate) struct Surveyor {
    brief: mpsc::Sender<(NodeSettings, PathBuf)>,
    report: Aside<Result<Survey, String>>,
}

impl Surveyor {
    pub fn begin() -> io::Result<Self> {
        let (brief, briefed) = mpsc::channel::<(NodeSettings, PathBuf)>();
        let work = move || {
            let hardware = hardware::detect(Path::new("/"));
            // MPI libraries pick the adapter nearest to a rank from the topology that they are given.
            let loaded = topology::load(hardware.fabric || hardware.gpu)?;
            let (settings, directory) = briefed.recv().map_err(|error| error.to_string())?;
            survey(hardware, &loaded, &settings, &directory)
        };
        let report = Aside::try_start(work)?;
        Ok(Self { brief, report })
    }

    /// The ranks' copies of the topology are written into the run's directory.
    pub fn finish(
        self,
        settings: NodeSettings,
        run_directory: PathBuf,
    ) -> impl Future<Output = Result<Survey, String>> {
        // If the thread has ended, it says why.
        let _ = self.brief.send((settings, run_directory));
        self.report.outcome()
    }
}

fn survey(
    hardware: Hardware,
    loaded: &hwlocality::Topology,
    settings: &NodeSettings,
    run_directory: &Path,
) -> Result<Survey, String> {
    let copies = sharing::share(loaded, run_directory);
    Ok(Survey {
        hostname: hostname(),
        topology: Arc::new(topology::for_placement(loaded, settings.discover_gpus)?),
        hardware,
        topology_xml: copies.xml,
        topology_xml_file: copies.xml_file,
        shared_topology: copies.mapped,
        localities: Localities::new(loaded),
    })
}

/// This node's topology, as placement sees it. Call it before any thread starts.
pub fn local_topology(discover_gpus: bool) -> Result<Topology, Error> {
    disable_plugins();
    let loaded = topology::load(discover_gpus).map_err(Error)?;
    topology::for_placement(&loaded, discover_gpus).map_err(Error)
}

/// The names and addresses that mean this node. No name service is asked.
pub fn local_names() -> LocalNames {
    let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
    let addresses = interfaces.filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
        v4.or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))
    });
    LocalNames::new(hostname(), addresses.collect())
}

fn hostname() -> String {
    let name = nix::unistd::gethostname().unwrap_or_default();
    name.to_string_lossy().into_owned()
}
