//! Daemons on other hosts: how they are started and linked, and how that fails.

mod checkpoints;
mod grid_engine;
mod install;
mod links;
mod manual;
mod schedulers;
mod slurm;
mod ssh;
mod ssh_sites;
mod surroundings;
mod terminal;

use crate::harness::{Mpi, Script, sh};

const HELPERS: &str = r#". "$TESTS/e2e/hosts/helpers.sh""#;

/// A script on the test bed, with the functions of `helpers.sh`.
pub fn on_nodes(count: u32, script: &str) -> Script {
    sh(format!("{HELPERS}\n{script}"))
        .nodes(count)
        .set_up(HELPERS)
}

pub fn names(count: u32) -> impl Iterator<Item = String> {
    (1..=count).map(|node| format!("node{node}"))
}

/// Runs `hello` with that launcher. Across hosts, MPICH 4.0 on UCX often hangs in `MPI_Finalize`,
/// under its own launcher too, so its job is ended once every rank has spoken.
fn greet(mpi: Mpi, size: u32, launcher: &str) -> String {
    match mpi {
        Mpi::Mpich4 => format!(
            "start {launcher} ./hello >out; await has_lines {size} out; kill $! || true; wait; cat out"
        ),
        _ => format!("{launcher} ./hello"),
    }
}

/// What `hello` prints with one rank a node.
pub fn greetings(size: u32) -> impl Iterator<Item = String> {
    let sum = size * (size + 1) / 2;
    (0..size).map(move |rank| format!("rank {rank} of {size}, sum {sum}, 1 on this node"))
}
