//! Binding as Hydra and Intel's launcher do it: it follows from a rank's index on its host, and never
//! decides which host that is.

mod hydra;
mod intel;

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{CpuSet, MapError, Object, Topology, WordError};

pub use hydra::Objects;
pub use intel::{Domains, VariableError};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Pinning {
    Unbound,
    /// Hydra's `-bind-to` and `-map-by`.
    Objects {
        bind: Objects,
        map: Objects,
    },
    /// Hydra's `rr`: one cpu each, in the order of their OS indexes.
    RoundRobin,
    /// Hydra's `gpu:2` and `gpu1`: the cpus beside the next GPUs, or beside one for all ranks.
    Gpus {
        count: u32,
        only: Option<u32>,
    },
    /// The cpus of each rank, by OS index. Further ranks start again if it wraps, or are unbound.
    Lists {
        lists: Vec<CpuSet>,
        wraps: bool,
    },
    /// Intel's `I_MPI_PIN_DOMAIN` and its relatives.
    Domains(Domains),
}

/// The ranks of one host.
#[derive(Clone, Copy)]
pub(crate) struct Host<'a> {
    pub name: &'a str,
    pub topology: &'a Topology,
    pub ranks: usize,
    /// `OMP_NUM_THREADS`
    pub threads: Option<u32>,
}

impl Pinning {
    /// Whether it is what a dialect does unasked.
    pub fn is_default(&self) -> bool {
        *self == Self::Unbound || *self == Self::Domains(Domains::default())
    }

    /// The cpus of each rank of a host. Ranks that it leaves out are not bound.
    pub(crate) fn apply(&self, host: Host) -> Result<Vec<CpuSet>, MapError> {
        let topology = host.topology;
        let round = match self {
            Self::Unbound => Vec::new(),
            Self::Objects { bind, map } => return hydra::bindings(*bind, *map, host),
            Self::RoundRobin => {
                let cpus = topology.cpus().iter();
                cpus.map(|cpu| CpuSet::from_iter([cpu])).collect()
            }
            Self::Gpus { count, only } => hydra::beside_gpus(*count, *only, host)?,
            Self::Lists { lists, wraps } => {
                let lists = lists.iter().take(host.ranks);
                let lists = lists.map(|cpus| host.usable(cpus)).collect();
                if !wraps {
                    return lists;
                }
                lists?
            }
            Self::Domains(domains) => domains.bindings(host)?,
        };
        Ok(round.into_iter().cycle().take(host.ranks).collect())
    }
}

impl Host<'_> {
    /// Those of `cpus` that ranks may use. As for the kernel, only none at all is an error.
    fn usable(&self, cpus: &CpuSet) -> Result<CpuSet, MapError> {
        let usable = cpus.intersection(self.topology.cpus());
        if usable.is_empty() {
            return Err(MapError::CpusUnusable {
                host: self.name.to_owned(),
                cpus: cpus.clone(),
                usable: self.topology.cpus().clone(),
            });
        }
        Ok(usable)
    }

    fn objects(&self, object: Object) -> Result<&[CpuSet], MapError> {
        match self.topology.objects(object) {
            [] => Err(MapError::NoSuchObject {
                host: self.name.to_owned(),
                object,
            }),
            objects => Ok(objects),
        }
    }
}

/// Reads Hydra's `-bind-to`, or Intel's `-binding`.
impl FromStr for Pinning {
    type Err = WordError;

    fn from_str(text: &str) -> Result<Self, WordError> {
        if text.contains('=') {
            intel::binding_option(text)
        } else {
            hydra::binding(text.trim())
        }
    }
}
