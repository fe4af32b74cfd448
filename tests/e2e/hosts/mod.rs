//! Daemons on other hosts: how they are started and linked, and how that fails.

mod install;
mod links;
mod manual;
mod schedulers;
mod slurm;
mod ssh;
mod terminal;

use crate::harness::{Script, sh};

const HELPERS: &str = r#". "$TESTS/e2e/hosts/helpers.sh""#;

/// A script on the test bed, with the functions of `helpers.sh`.
fn on_nodes(count: u32, script: &str) -> Script {
    sh(format!("{HELPERS}\n{script}"))
        .nodes(count)
        .set_up(HELPERS)
}

fn names(count: u32) -> impl Iterator<Item = String> {
    (1..=count).map(|node| format!("node{node}"))
}

/// What `hello` prints with one rank a node.
fn greetings(size: u32) -> impl Iterator<Item = String> {
    let sum = size * (size + 1) / 2;
    (0..size).map(move |rank| format!("rank {rank} of {size}, sum {sum}, 1 on this node"))
}
