//! What a daemon sets going while its process has one thread, before it knows its settings.

use std::os::fd::OwnedFd;

use crate::Error;
use crate::hardware::{self, Surveyor};
use crate::keeper::Keeper;

/// The keeper, and the survey of the node. The sooner it is laid, the sooner ranks can start.
pub struct Groundwork {
    pub(crate) keeper: Keeper,
    pub(crate) surveyor: Surveyor,
}

impl Groundwork {
    /// It forks, so call it before any thread starts.
    pub fn lay() -> Result<Self, Error> {
        Self::holding(None)
    }

    /// The keeper holds the descriptor open until it has cleaned up.
    pub(crate) fn holding(descriptor: Option<OwnedFd>) -> Result<Self, Error> {
        let failed = |what| move |error| Error(format!("cannot start a {what}: {error}"));
        hardware::disable_plugins();
        let keeper = Keeper::fork(descriptor).map_err(failed("process"))?;
        let surveyor = Surveyor::begin().map_err(failed("thread"))?;
        Ok(Self { keeper, surveyor })
    }

    /// For when there is to be no head after all. It leaves no process.
    pub fn abandon(self) {
        drop(self.keeper.orders);
        let _ = nix::sys::wait::waitpid(self.keeper.pid, None);
    }
}
