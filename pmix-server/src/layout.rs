//! What the server is told about a job.

use std::ffi::OsString;
use std::sync::Arc;

use crate::StopAt;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{JobId, ProcId, Rank, Value};

/// The shape of a job, the same on every node. It grows with nodes, not ranks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub job: JobId,
    pub namespace: String,
    pub universe: u32,
    /// PMI clients are told no size.
    pub is_universe_infinite: bool,
    /// The process that spawned the job.
    pub parent: Option<ProcId>,
    /// In rank order: a program's ranks are consecutive.
    pub apps: Vec<AppLayout>,
    /// In the order of their first ranks.
    pub nodes: Vec<NodeLayout>,
    /// Keys that a PMI-1 parent left for its children.
    pub preput: Vec<(String, String)>,
    pub stop_at: Option<StopAt>,
    /// What a PMIx parent left for them.
    pub facts: Vec<(String, Value)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppLayout {
    pub size: u32,
    pub argv: Vec<String>,
    pub directory: String,
    pub process_sets: Vec<String>,
    /// A debugger's daemon, which is never held.
    pub is_debugger: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeLayout {
    /// The node's number in the run, the same in all jobs.
    pub id: u32,
    pub name: String,
    pub ranks: RankSet,
    /// The job's ranks take consecutive node ranks from here, which no running job has.
    pub first_node_rank: u16,
}

/// Ascending ranks, held as evenly spaced runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RankSet {
    runs: Vec<Run>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Run {
    first: u32,
    stride: u32,
    count: u32,
}

/// What only the node that runs some of a job's ranks knows.
#[derive(Clone, Debug, Default)]
pub struct LocalJob {
    /// The job's scratch directory, inside the run's.
    pub directory: OsString,
    /// One for each of this node's ranks, in rank order.
    pub bindings: Vec<Option<Binding>>,
    pub oversubscribed: bool,
    pub policy: Option<PolicyNames>,
}

/// How a job was mapped, ranked and bound, in PRRTE's words.
#[derive(Clone, Debug)]
pub struct PolicyNames {
    pub mapping: String,
    pub ranking: &'static str,
    pub binding: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binding {
    /// OS cpu indexes, as in `0-3,8`.
    pub cpus: String,
    /// As in `SK0:L30:L20:L10:CR0:HT0:NM0`.
    pub locality: String,
}

/// The server's node.
#[derive(Clone, Debug, Default)]
pub struct ServerConfig {
    /// The daemons' namespace, in which this server's rank is `node`.
    pub namespace: String,
    pub node: u32,
    pub host: String,
    pub uid: u32,
    pub endpoints: Endpoints,
}

/// Where clients find the server.
#[derive(Clone, Debug, Default)]
pub struct Endpoints {
    /// The run's private directory on this node.
    pub directory: OsString,
    pub tcp_port: u16,
    /// Absent when the path would not fit a socket address.
    pub unix_socket: Option<OsString>,
}

/// The node's topology, in the forms that spare clients their own discovery. Any may be lacking.
#[derive(Clone, Debug, Default)]
pub struct TopologyCopies {
    /// hwloc 2 XML.
    pub xml: Bytes,
    /// In bytes.
    pub memory: Option<u64>,
    pub mapped: Option<SharedTopology>,
}

/// An hwloc topology in a file that clients map.
#[derive(Clone, Debug)]
pub struct SharedTopology {
    pub file: OsString,
    pub address: u64,
    pub size: u64,
}

pub type SharedLayout = Arc<Layout>;

impl Layout {
    /// The universe's size in PMI, where -1 is none.
    pub(crate) fn pmi_universe(&self) -> i64 {
        if self.is_universe_infinite {
            -1
        } else {
            self.universe.into()
        }
    }

    pub fn size(&self) -> u32 {
        self.apps.iter().map(|app| app.size).sum()
    }

    /// The first rank of each program.
    pub fn first_ranks(&self) -> impl Iterator<Item = Rank> {
        self.apps.iter().scan(0, |next, app| {
            let first = *next;
            *next += app.size;
            Some(Rank(first))
        })
    }

    /// The index of the rank's program.
    pub fn app_of(&self, rank: Rank) -> usize {
        self.first_ranks()
            .skip(1)
            .take_while(|&first| first <= rank)
            .count()
    }

    pub fn is_debugger(&self, rank: Rank) -> bool {
        let app = self.apps.get(self.app_of(rank));
        app.is_some_and(|app| app.is_debugger)
    }

    /// How many ranks a stop for a debugger holds.
    pub fn debuggees(&self) -> u32 {
        let apps = self.apps.iter().filter(|app| !app.is_debugger);
        apps.map(|app| app.size).sum()
    }

    pub fn node(&self, id: u32) -> Option<&NodeLayout> {
        self.nodes.iter().find(|node| node.id == id)
    }
}

impl RankSet {
    pub fn iter(&self) -> impl Iterator<Item = Rank> {
        self.runs
            .iter()
            .flat_map(|run| (0..run.count).map(|step| Rank(run.first + step * run.stride)))
    }

    pub fn count(&self) -> u32 {
        self.runs.iter().map(|run| run.count).sum()
    }

    pub fn contains(&self, Rank(rank): Rank) -> bool {
        let after = self.runs.partition_point(|run| run.first <= rank);
        self.runs[..after].last().is_some_and(|run| {
            let offset = rank - run.first;
            offset.is_multiple_of(run.stride) && offset / run.stride < run.count
        })
    }

    /// How many of the set's ranks are lower than this one.
    pub(crate) fn count_below(&self, Rank(rank): Rank) -> u32 {
        let runs = self.runs.iter().take_while(|run| run.first < rank);
        runs.map(|run| run.count.min((rank - run.first).div_ceil(run.stride)))
            .sum()
    }
}

/// The ranks must ascend.
impl FromIterator<Rank> for RankSet {
    fn from_iter<I: IntoIterator<Item = Rank>>(ranks: I) -> Self {
        let mut runs: Vec<Run> = Vec::new();
        for Rank(rank) in ranks {
            match runs.last_mut() {
                Some(run) if run.count == 1 => (run.stride, run.count) = (rank - run.first, 2),
                Some(run) if run.first + run.count * run.stride == rank => run.count += 1,
                _ => runs.push(Run {
                    first: rank,
                    stride: 1,
                    count: 1,
                }),
            }
        }
        Self { runs }
    }
}
