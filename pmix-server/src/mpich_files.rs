//! The shared memory of MPICH 5, which it removes only in `MPI_Finalize` and registers with nobody.

use crate::job::ServerJob;
use crate::{CleanupKind, CleanupPath, NodeLayout};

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
    let world = fnv1a(job.layout.namespace.as_bytes());
    let files = numbers.into_iter().flat_map(|number| {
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
