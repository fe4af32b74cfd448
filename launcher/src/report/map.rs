//! Where the ranks are: maps, allocations, bindings and the process table.

use std::collections::HashMap;
use std::fmt::Write;

use client::StartedRank;
use placement::{CpuSet, Host, Map, Node};
use serde::Serialize;

use super::table::{self, cell};
use crate::output::xml::Escaped;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Table,
    Json,
    Xml,
    /// A line for each host, as Intel's `-print-rank-map` has it.
    ByHost,
}

/// One rank's place. Its fields are those of the JSON form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Row {
    rank: u32,
    host: String,
    cpus: Option<String>,
    /// The cpus as in `package[0][core:L0]`.
    binding: Option<String>,
    app: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    gpus: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<u32>,
}

impl Row {
    pub fn started(host: &str, started: &StartedRank) -> Self {
        let binding = started.binding.as_ref();
        Self {
            rank: started.rank.0,
            host: host.to_owned(),
            cpus: binding.map(|(cpus, _)| cpus.to_string()),
            binding: binding.map(|(_, objects)| objects.clone()),
            app: started.app,
            gpus: started.gpus.clone(),
            pid: Some(started.pid),
        }
    }

    pub fn rank(&self) -> u32 {
        self.rank
    }
}

/// The map of a job that is not launched. `nodes` are those given to `placement::map`.
pub fn planned(map: &Map, nodes: &[Node], format: Format) -> String {
    render(&planned_rows(map, nodes), format)
}

/// The lines of `--report-bindings` for a job that is not launched.
pub fn planned_bindings(map: &Map, nodes: &[Node]) -> String {
    bindings(&planned_rows(map, nodes))
}

fn planned_rows(map: &Map, nodes: &[Node]) -> Vec<Row> {
    let running_total = |total: &mut u32, size: &u32| {
        *total += size;
        Some(*total)
    };
    let app_ends: Vec<_> = map.sizes.iter().scan(0, running_total).collect();
    // Most nodes share a topology, and their ranks the same few bindings.
    let mut described: HashMap<(_, &CpuSet), (String, String)> = HashMap::new();
    let mut rows = Vec::new();
    for (node, share) in &map.shares {
        let Node { host, topology, .. } = &nodes[*node];
        for placed in &share.ranks {
            let describe = |cpus| {
                let known = described.entry((std::sync::Arc::as_ptr(topology), cpus));
                let words = || (cpus.to_string(), topology.describe(cpus));
                known.or_insert_with(words).clone()
            };
            let (cpus, binding) = placed.cpus.as_ref().map(describe).unzip();
            rows.push(Row {
                rank: placed.rank,
                host: host.name.clone(),
                cpus,
                binding,
                app: app_ends.partition_point(|&end| end <= placed.rank),
                gpus: topology
                    .gpus_of(placed)
                    .map(|gpu| gpu.device.clone())
                    .collect(),
                pid: None,
            });
        }
    }
    rows.sort_by_key(Row::rank);
    rows
}

/// `rows` are in rank order.
pub fn render(rows: &[Row], format: Format) -> String {
    match format {
        Format::Table => map_table(rows),
        Format::Json => json("ranks", rows),
        Format::Xml => map_xml(rows),
        Format::ByHost => map_by_host(rows),
    }
}

fn map_by_host(rows: &[Row]) -> String {
    let mut by_host = Vec::from_iter(rows);
    by_host.sort_by_key(|row| &row.host);
    let mut hosts = Vec::from_iter(by_host.chunk_by(|one, other| one.host == other.host));
    hosts.sort_by_key(|rows| rows[0].rank);
    let line = |rows: &[&Row]| {
        let ranks = Vec::from_iter(rows.iter().map(|row| row.rank.to_string()));
        format!("({}:{})\n", rows[0].host, ranks.join(","))
    };
    hosts.into_iter().map(line).collect::<String>() + "\n"
}

fn json(name: &str, items: &[impl Serialize]) -> String {
    let document = HashMap::from([(name, items)]);
    serde_json::to_string(&document).expect("strings and numbers always serialize") + "\n"
}

fn map_table(rows: &[Row]) -> String {
    let several_apps = rows.iter().any(|row| row.app > 0);
    let cells = rows.iter().map(|row| {
        [
            row.rank.to_string(),
            row.host.clone(),
            cell(several_apps.then_some(row.app)),
            cell(row.pid),
            row.cpus.as_deref().unwrap_or("not bound").to_owned(),
            cell(row.binding.as_ref()),
            row.gpus.join(","),
        ]
    });
    table::render(
        ["RANK", "HOST", "APP", "PID", "CPUS", "BOUND TO", "GPUS"],
        cells,
    )
}

fn map_xml(rows: &[Row]) -> String {
    let mut text = String::from("<map>\n");
    for on_host in super::words::grouped(rows, |row| &row.host) {
        let _ = writeln!(text, "  <host name=\"{}\">", Escaped(&on_host[0].host));
        for row in on_host {
            let _ = write!(text, "    <rank id=\"{}\" appid=\"{}\"", row.rank, row.app);
            text += &attributes([
                ("cpus", cell(row.cpus.as_ref())),
                ("binding", cell(row.binding.as_ref())),
                ("gpus", row.gpus.join(",")),
                ("pid", cell(row.pid)),
            ]);
            text += "/>\n";
        }
        text += "  </host>\n";
    }
    text + "</map>\n"
}

/// Those with a value.
fn attributes<const N: usize>(all: [(&str, String); N]) -> String {
    let present = all.iter().filter(|(_, value)| !value.is_empty());
    let written = present.map(|(name, value)| format!(" {name}=\"{}\"", Escaped(value)));
    written.collect()
}

/// The lines of `--report-bindings`, in Open MPI 5's words.
pub fn bindings(rows: &[Row]) -> String {
    let line = |row: &Row| {
        let pid = cell(row.pid.map(|pid| format!(":{pid}")));
        let bound = match &row.binding {
            Some(objects) => format!("bound to {objects}"),
            None => "is not bound (or bound to all available processors)".to_owned(),
        };
        format!("[{}{pid}] Rank {} {bound}\n", row.host, row.rank)
    };
    rows.iter().map(line).collect()
}

/// The lines of `--output-proctable`, in PRRTE's form. `programs` has one for each app.
pub fn process_table(rows: &[Row], programs: &[String]) -> String {
    let line = |row: &Row| {
        let Row { rank, host, .. } = row;
        let (program, pid) = (cell(programs.get(row.app)), cell(row.pid));
        format!("(rank, host, exe, pid) = ({rank}, {host}, {program}, {pid})\n")
    };
    rows.iter().map(line).collect()
}

pub fn allocation(hosts: &[Host], format: Format) -> String {
    match format {
        Format::Table | Format::ByHost => {
            let cells = hosts.iter().map(|host| {
                let slots = host.slots.map_or("one a core".into(), |it| it.to_string());
                [host.name.clone(), slots, cell(host.max_slots)]
            });
            table::render(["HOST", "SLOTS", "MAX SLOTS"], cells)
        }
        Format::Json => {
            let object = |it: &Host| serde_json::json!({"host": it.name, "slots": it.slots, "max_slots": it.max_slots});
            json("hosts", &hosts.iter().map(object).collect::<Vec<_>>())
        }
        Format::Xml => {
            let element = |host: &Host| {
                let attributes = attributes([
                    ("name", host.name.clone()),
                    ("slots", cell(host.slots)),
                    ("max_slots", cell(host.max_slots)),
                ]);
                format!("  <host{attributes}/>\n")
            };
            let elements: String = hosts.iter().map(element).collect();
            format!("<allocation>\n{elements}</allocation>\n")
        }
    }
}
