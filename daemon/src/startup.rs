//! What a daemon starts while its process has one thread, before it knows its settings.

use std::os::fd::OwnedFd;

use placement::Topology;

use crate::Error;
use crate::hardware::{self, Discovery, Load, TopologyError};
use crate::keeper::Keeper;
use crate::os::blocking::BlockingTask;

/// This node's topology, as placement sees it. `Startup::begin` comes first, and disables plugins.
pub fn local_topology(discover_gpus: bool) -> Result<Topology, Error> {
    Ok(hardware::for_placement(
        &hardware::load(discover_gpus)?,
        discover_gpus,
    )?)
}

/// The keeper, and the discovery of the node's hardware. The sooner they begin, the sooner ranks can.
pub struct Startup {
    pub(crate) keeper: Keeper,
    pub(crate) discovery: BlockingTask<Result<Discovery, TopologyError>>,
    pub(crate) expected_load: Option<OwnedFd>,
}

impl Startup {
    /// It forks, and so refuses a process that has started a thread.
    pub fn begin() -> Result<Self, Error> {
        Self::holding(None)
    }

    /// Other jobs count a rank for it from now on, so that jobs that start together see each other.
    pub fn for_one_job(self) -> Self {
        let expected_load = Load::announce_least();
        Self {
            expected_load,
            ..self
        }
    }

    /// The keeper holds the descriptor open until it has cleaned up.
    pub(crate) fn holding(descriptor: Option<OwnedFd>) -> Result<Self, Error> {
        hardware::disable_plugins();
        let keeper = Keeper::fork(descriptor).map_err(Error::system("start a process"))?;
        let discovery =
            BlockingTask::try_start(Discovery::run).map_err(Error::system("start a thread"))?;
        Ok(Self {
            keeper,
            discovery,
            expected_load: None,
        })
    }

    /// For when there is to be no head after all. It leaves no process.
    pub fn abandon(self) {
        drop(self.keeper.orders);
        let _ = nix::sys::wait::waitpid(self.keeper.pid, None);
    }
}
