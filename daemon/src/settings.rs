//! How the daemons of a run are started, linked and housed. The head hands these to each.

use std::collections::HashMap;
use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    pub node: NodeSettings,
    pub start: StartSettings,
    pub links: LinkSettings,
    /// Each daemon prints the `tracing` events of these targets.
    pub subsystems: Vec<String>,
    /// The head is this host's PMIx system server.
    pub system_server: bool,
    /// `ps` calls the other daemons `orted`, a process that SageMaker's workers wait for.
    pub named_orted: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeSettings {
    /// The root of the scratch directories. Without it, each node's own `TMPDIR`.
    pub scratch_root: Option<OsString>,
    /// Discovering devices is slow, so it is done only where a job may ask for GPUs.
    pub discover_gpus: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StartSettings {
    pub mechanism: Mechanism,
    /// Programs with their own words, of which the first that exists is used. Without any, the
    /// mechanism's usual one.
    pub agents: Vec<Vec<String>>,
    /// More words for the agent.
    pub agent_arguments: Vec<String>,
    /// How many daemons one node starts at once.
    pub concurrency: usize,
    /// rankrun's install root on the other hosts.
    pub prefix: Option<String>,
    /// Words that stand for the daemon's program.
    pub launch_agent: Option<String>,
    /// For a trace: look each host up beside its login, which hides its own lookup's time.
    pub time_lookups: bool,
    /// Borrow ssh's socket during a login, to turn off delayed acknowledgements.
    pub ssh_quick_ack: bool,
    /// The run is meant to go on when a node fails.
    pub outlives_nodes: bool,
    /// Those of the allocation. Only the head needs them.
    #[serde(skip)]
    pub host_numbers: HashMap<String, u32>,
}

impl Default for StartSettings {
    fn default() -> Self {
        Self {
            mechanism: Mechanism::Ssh,
            agents: Vec::new(),
            agent_arguments: Vec::new(),
            concurrency: 128,
            prefix: None,
            launch_agent: None,
            time_lookups: false,
            ssh_quick_ack: true,
            outlives_nodes: false,
            host_numbers: HashMap::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mechanism {
    Ssh,
    Srun,
    Blaunch,
    Qrsh,
    /// PBS's `pbs_tmrsh`.
    Tmrsh,
    /// The `mpiexec` of HPE Cray's PALS.
    Pals,
    FluxExec,
    Manual,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkSettings {
    /// Interface names and CIDR blocks. If any are included, only those are used.
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    /// Without any, ephemeral ports.
    pub ports: Vec<RangeInclusive<u16>>,
    /// A node that has been unreachable for this long is given up.
    pub give_up_after: Duration,
}

impl Default for LinkSettings {
    fn default() -> Self {
        Self {
            include: Vec::new(),
            exclude: Vec::new(),
            ports: Vec::new(),
            give_up_after: Duration::from_secs(30),
        }
    }
}
