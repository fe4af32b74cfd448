//! Why a head or a daemon cannot start, or gave up.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use nix::sys::signal::Signal;

use crate::hardware::TopologyError;
use crate::tree::JoinError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {0}: {1}")]
    System(&'static str, Arc<io::Error>),
    #[error("cannot listen in {path}: {1}", path = .0.display())]
    Listen(PathBuf, Arc<io::Error>),
    #[error("the run has no scratch directory")]
    NoSessionDirectory,
    #[error(transparent)]
    Topology(#[from] TopologyError),
    #[error(transparent)]
    Join(#[from] Arc<JoinError>),
    #[error("the daemon got {0}")]
    Signaled(Signal),
    /// With the state machine's reason.
    #[error("{0}")]
    GaveUp(String),
}

impl Error {
    pub(crate) fn system(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |error| Self::System(action, error.into())
    }
}
