//! `--do-not-launch`: places the job as if every host were like this one, and contacts none.

use std::fmt::Write as _;
use std::sync::Arc;

use placement::{Host, Node, Object, Topology, Usage};

use super::error::Error;
use super::steps::{print, report};
use crate::cli::{JobPlan, RunPlan};
use crate::report::map::{self, Format};
use crate::session::Destination;

pub fn run(job: &JobPlan, run: &RunPlan) -> Result<u8, Error> {
    let topology = Arc::new(daemon::local_topology(run.settings.node.discover_gpus)?);
    let node = |host: &Host| Node {
        host: host.clone(),
        topology: Arc::clone(&topology),
        is_local: run.head.local.matches(&host.name),
        used: Usage::default(),
    };
    let nodes: Vec<_> = (run.head.hosts.iter().chain(&job.spec.add_hosts))
        .map(node)
        .collect();
    let session = &job.session;
    if let Some(format) = session.display_allocation {
        let counted = |node: &Node| Host {
            slots: Some(node.slots()),
            ..node.host.clone()
        };
        print(&map::allocation(
            &Vec::from_iter(nodes.iter().map(counted)),
            format,
        ))?;
    }
    let placed = placement::map(&job.requests(), &nodes)?;
    for (index, share) in &placed.shares {
        let host = &nodes[*index].host.name;
        tracing::debug!(target: "rmaps", "{host} gets {} ranks", share.ranks.len());
    }
    let shows_other = session.display_allocation.is_some()
        || session.report_bindings
        || job.display_topology
        || job.display_cpus;
    if let Some(format) = session
        .display_map
        .or((!shows_other).then_some(Format::Table))
    {
        print(&map::planned(&placed, &nodes, format))?;
    }
    if session.report_bindings {
        report(
            &Destination::Stderr,
            &map::planned_bindings(&placed, &nodes),
        )?;
    }
    Ok(0)
}

/// `--display topo` and `--display cpus`, which describe this host.
pub fn show_hardware(job: &JobPlan, run: &RunPlan) -> Result<(), Error> {
    if !(job.display_topology || job.display_cpus) {
        return Ok(());
    }
    let topology = daemon::local_topology(job.display_topology)?;
    let mut text = format!("Hardware of {}\n", run.head.local.name());
    if job.display_topology {
        text += &levels(&topology);
    }
    if job.display_cpus {
        for (index, cpus) in topology.objects(Object::Package).iter().enumerate() {
            let _ = writeln!(text, "  package {index}: cpus {cpus}");
        }
    }
    print(&text)
}

fn levels(topology: &Topology) -> String {
    let mut text = String::new();
    for object in Object::ALL {
        let name = object.to_string();
        let each: Vec<_> = topology
            .objects(object)
            .iter()
            .map(|cpus| format!("[{cpus}]"))
            .collect();
        let _ = writeln!(text, "  {name:<8} {:>4}  {}", each.len(), each.join(" "));
    }
    for gpu in topology.gpus() {
        let _ = writeln!(
            text,
            "  {:?} GPU {} beside cpus {}",
            gpu.vendor, gpu.device, gpu.cpus
        );
    }
    text
}
