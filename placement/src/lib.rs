//! Hosts, allocations, mapping, ranking and binding for rankrun.
//!
//! Everything here is a pure function. A run calls [`pool`] to learn its hosts, [`wanted`] to learn
//! which of them need a daemon, and [`map`] once their topologies are known.

mod allocation;
mod cpuset;
mod error;
mod gpu;
mod hosts;
mod mapper;
mod pinning;
mod policy;
mod policy_syntax;
mod rankfile;
mod request;
mod topology;
mod usage;

pub use allocation::{Allocation, AllocationError, AllocationFault, Scheduler};
pub use cpuset::{CpuList, CpuSet};
pub use error::MapError;
pub use gpu::{Gpu, GpuVendor, gpu_variables};
pub use hosts::{HostError, HostSelection, LocalNames, SyntaxError, pool};
pub use mapper::{map, wanted};
pub use pinning::{Domains, Objects, Pinning, VariableError};
pub use policy::{BindTo, DefaultSlots, MapBy, Mapping, Policy, RankBy};
pub use policy_syntax::{WordError, Words};
pub use rankfile::Rankfile;
pub use request::{Host, Map, Node, Placed, Request, Share, TooFewCpus};
pub use topology::{Object, Topology};
pub use usage::Usage;

/// The most ranks in one job.
pub const MAX_RANKS: u32 = 16_000_000;
/// The most ranks on one node. PMIx numbers them in 16 bits.
pub const MAX_RANKS_PER_NODE: u32 = 65_535;
/// The most names in one host list or hostfile, once its ranges are written out.
pub const MAX_HOSTS: usize = 1_000_000;
/// The highest cpu index.
pub const MAX_CPU: u32 = 65_535;
