//! The per-node daemon of rankrun: sockets, links, ssh, srun, hwloc and processes.

mod keeper;
mod local;
mod settings;

pub use settings::*;
