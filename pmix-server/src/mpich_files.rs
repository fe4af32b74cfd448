//! The shared memory of MPICH 5, which it removes only in `MPI_Finalize` and registers with nobody.

use crate::job::ServerJob;
use crate::{CleanupKind, CleanupPath, NodeLayout};

/// After 5.0, MPICH also hashes how often the rank has initialized, which it tells nobody. That is
/// more than once only for a session that starts after the last one ended.
const INITIALIZATIONS: u32 = 8;

/// The files that the job's ranks would make on this node. They are named by a hash of the
/// namespace and by the node's number.
pub fn of(job: &ServerJob) -> Vec<CleanupPath> {
    let Some(here) = job.here() else {
        return Vec::new();
    };
    let nodes = &job.layout.nodes;
    let first_rank = |node: &NodeLayout| node.ranks.iter().next();
    // MPICH numbers nodes as the process mapping does or, without one, by their first ranks.
    let mut numbers = vec![
        nodes.iter().take_while(|node| node.id != here.id).count(),
        (nodes
            .iter()
            .filter(|node| first_rank(node) < first_rank(here)))
        .count(),
    ];
    numbers.dedup();
    let namespace = &job.layout.namespace;
    let counted = (1..=INITIALIZATIONS).map(|count| format!("{namespace}-{count}"));
    let worlds = counted
        .chain([namespace.clone()])
        .map(|name| fnv1a(name.as_bytes()));
    let names = worlds.flat_map(|world| numbers.iter().map(move |number| (world, number)));
    let files = names.flat_map(|(world, number)| {
        ["shm", "vci"].map(|purpose| CleanupPath {
            path: format!("/dev/shm/mpich_{purpose}_{world:x}_{number}").into(),
            kind: CleanupKind::File,
        })
    });
    files.collect()
}

/// The 32-bit variant; the `fnv` crate has only 64 bits.
fn fnv1a(bytes: &[u8]) -> u32 {
    bytes.iter().fold(0x811c_9dc5, |hash, &byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    })
}
