//! Times the mapper, and prints a line of `case<TAB>seconds` for each case.
//!
//! Run with `cargo run --release -p rankrun-placement --example map_speed`.

use std::error::Error;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use rankrun_placement::{HostSelection, Node, Object, Request, Topology, Usage, map};

/// Nodes of two packages, eight NUMA nodes, 128 cores and 100 slots.
fn nodes(count: usize) -> Result<Vec<Node>, Box<dyn Error>> {
    let level = |cores: u32| {
        let threads = move |first: u32| {
            (first..first + cores)
                .flat_map(|core| [core, core + 128])
                .collect()
        };
        (0..128).step_by(cores as usize).map(threads).collect()
    };
    let levels = [
        (Object::Package, level(64)),
        (Object::Numa, level(16)),
        (Object::Core, level(1)),
    ];
    let topology = Arc::new(Topology::new(levels, Vec::new()));
    let hosts = HostSelection::from_list(&format!("n[1-{count}]:100"))?.hosts();
    let node = |host| Node {
        host,
        topology: topology.clone(),
        is_local: false,
        used: Usage::default(),
    };
    Ok(hosts.into_iter().map(node).collect())
}

fn request(ranks: u32, map_by: &str) -> Result<Request, Box<dyn Error>> {
    let mut request = Request {
        count: Some(ranks),
        ..Request::default()
    };
    request.policy.set_map_by(map_by.parse()?);
    Ok(request)
}

fn time(
    case: &str,
    requests: &[Request],
    nodes: &[Node],
    repeats: u32,
) -> Result<(), Box<dyn Error>> {
    let start = Instant::now();
    for _ in 0..repeats {
        black_box(map(requests, nodes)?);
    }
    println!("{case}\t{:.6}", (start.elapsed() / repeats).as_secs_f64());
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    time(
        "1 rank on 4 nodes",
        &[request(1, "core")?],
        &nodes(4)?,
        10_000,
    )?;
    let nodes = nodes(10_000)?;
    let million = "1000000 ranks on 10000 nodes";
    for map_by in [
        "core",
        "node",
        "numa:span",
        "ppr:50:package",
        "slot:PE=2:hwtcpus",
    ] {
        time(
            &format!("{million} by {map_by}"),
            &[request(1_000_000, map_by)?],
            &nodes,
            1,
        )?;
    }
    time(
        &format!("{million} in 10000 programs"),
        &vec![request(100, "core")?; 10_000],
        &nodes,
        1,
    )
}
