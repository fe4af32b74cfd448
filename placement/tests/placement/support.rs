//! Builds topologies from hwloc's synthetic notation, and jobs from mpirun's options.

use std::error::Error;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use rankrun_placement::*;

/// Two packages of two NUMA nodes of two cores; cpus 0 to 7.
pub const EIGHT: &str = "package:2 numa:2 core:2 pu:1";
/// Two packages of two cores of two hardware threads.
pub const THREADED: &str = "package:2 core:2 pu:2";

pub fn topology(description: &str, gpus: &[&str]) -> Arc<Topology> {
    let (levels, indexes) = description
        .split_once("(indexes=")
        .unwrap_or((description, ""));
    let mut count = 1;
    let counts = Vec::from_iter(levels.split(' ').map(|level| {
        let (name, arity) = level.split_once(':').unwrap();
        count *= arity.parse::<usize>().unwrap();
        let names = ["package", "numa", "l3", "l2", "l1d", "core", "pu"];
        (
            Object::ALL[names.iter().position(|known| *known == name).unwrap()],
            count,
        )
    }));
    let cpus: Vec<u32> = match indexes.strip_suffix(')') {
        Some(list) => list.split(',').map(|cpu| cpu.parse().unwrap()).collect(),
        None => (0..count as u32).collect(),
    };
    let objects = |objects: usize| {
        cpus.chunks(count / objects)
            .map(|cpus| cpus.iter().copied().collect())
            .collect()
    };
    let gpus = gpus.iter().enumerate().map(|(index, cpus)| Gpu {
        vendor: GpuVendor::Nvidia,
        device: index.to_string(),
        numbering: Vec::new(),
        cpus: cpus.parse().unwrap(),
    });
    Arc::new(Topology::new(
        counts
            .into_iter()
            .map(|(object, count)| (object, objects(count))),
        gpus.collect(),
    ))
}

pub fn local() -> LocalNames {
    const ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 1));
    LocalNames::new("head".to_owned(), || &[ADDRESS])
}

/// Options as on a command line. A file's option takes its text, with `_` for a space and `|` for a line end.
pub fn try_requests(line: &str) -> Result<Vec<Request>, Box<dyn Error>> {
    line.split(" : ").map(request).collect()
}

pub fn requests(line: &str) -> Vec<Request> {
    try_requests(line).unwrap()
}

fn request(options: &str) -> Result<Request, Box<dyn Error>> {
    let mut request = Request::default();
    let mut hostfile = HostSelection::default();
    let mut words = options.split_whitespace();
    while let Some(option) = words.next() {
        let mut value = || words.next().unwrap();
        let text = |value: &str| value.replace('_', " ").replace('|', "\n");
        let policy = &mut request.policy;
        match option.trim_start_matches('-') {
            "n" | "np" => request.count = Some(value().parse()?),
            "H" | "host" => request.hosts.extend(HostSelection::from_list(value())?),
            "hosts" => request
                .hosts
                .extend(HostSelection::from_list(value())?.hydra()),
            "hostfile" => hostfile = HostSelection::from_file("hosts", &text(value()))?,
            "rankfile" => policy.rankfile = Some(Rankfile::parse("ranks", &text(value()))?),
            "map-by" => policy.set_map_by(value().parse()?),
            "rank-by" => policy.rank_by = Some(value().parse()?),
            "bind-to" => policy.bind_to = Some(value().parse()?),
            "N" | "npernode" => policy.set_map_by(format!("ppr:{}:node", value()).parse()?),
            "npersocket" => policy.set_map_by(format!("ppr:{}:socket", value()).parse()?),
            "pernode" => policy.set_map_by("ppr:1:node".parse()?),
            "bynode" => policy.mapping = Some(Mapping::Node),
            "byslot" => policy.mapping = Some(Mapping::Slot),
            "ppn" => policy.mapping = Some(Mapping::PerHost(value().parse()?)),
            "pin" => policy.pinning = Some(value().parse()?),
            "threads" => policy.threads = Some(value().parse()?),
            "turn" => policy.turn = Some(value().parse()?),
            "oversubscribe" => policy.oversubscribe = Some(true),
            "use-hwthread-cpus" => policy.hwthreads = Some(true),
            "cpus-per-proc" => policy.cpus_per_rank = Some(value().parse()?),
            "cpu-set" => policy.cpu_list = Some(value().parse()?),
            "gpus-per-proc" => policy.gpus_per_rank = value().parse()?,
            "default-slots" => policy.default_slots = Some(value().parse()?),
            "spawned" => *policy = policy.for_child(),
            other => panic!("the tests know no option {other}"),
        }
    }
    request.hosts = request.hosts.within(hostfile);
    request.normalize(&local());
    Ok(request)
}

pub fn nodes(hosts: Vec<Host>, topology: &Arc<Topology>) -> Vec<Node> {
    let node = |host: Host| Node {
        is_local: host.name == local().name(),
        host,
        topology: topology.clone(),
        used: Usage::default(),
    };
    hosts.into_iter().map(node).collect()
}

/// The nodes of a DVM or an allocation, from a hostfile's text.
pub fn cluster(hostfile: &str, description: &str) -> Vec<Node> {
    nodes(
        HostSelection::from_file("hosts", hostfile).unwrap().hosts(),
        &topology(description, &[]),
    )
}

/// Each rank as `host:cpus`, with `-` for unbound, followed by `/GPUs` if it has any.
pub fn show(map: &Map, nodes: &[Node]) -> String {
    let mut ranks = Vec::from_iter(
        map.shares
            .iter()
            .flat_map(|(node, share)| share.ranks.iter().map(move |rank| (*node, rank))),
    );
    ranks.sort_by_key(|(_, rank)| rank.rank);
    assert!(
        ranks
            .iter()
            .map(|(_, rank)| rank.rank)
            .eq(0..map.sizes.iter().sum())
    );
    let ranks = ranks.iter().map(|(node, rank)| {
        let cpus = rank.cpus.as_ref().map_or("-".to_owned(), CpuSet::to_string);
        let gpus: String = rank.gpus.iter().map(|gpu| format!("/{gpu}")).collect();
        format!("{}:{cpus}{gpus}", nodes[*node].host.name)
    });
    Vec::from_iter(ranks).join(" ")
}

/// Places a new run whose hosts all have this topology.
pub fn run_on(topology: &Arc<Topology>, line: &str) -> Result<String, Box<dyn Error>> {
    let requests = try_requests(line)?;
    let nodes = nodes(pool(&requests, None, &local())?, topology);
    Ok(show(&map(&requests, &nodes)?, &nodes))
}

/// Places a job on a cluster and leaves it running.
pub fn start(nodes: &mut [Node], line: &str) -> Result<String, MapError> {
    let map = map(&requests(line), nodes)?;
    map.shares
        .iter()
        .for_each(|(node, share)| nodes[*node].used.take(share));
    Ok(show(&map, nodes))
}

/// Checks lines of `options => placement`, or `options => !part of the error`.
#[track_caller]
pub fn check_on(topology: &Arc<Topology>, table: &[&str]) {
    let wrong = table.iter().filter_map(|row| {
        let (line, expected) = row.split_once(" => ").unwrap();
        let outcome = run_on(topology, line).map_err(|error| error.to_string());
        let is_right = match (expected.strip_prefix('!'), &outcome) {
            (Some(part), Err(error)) => error.contains(part),
            (None, Ok(placement)) => placement == expected,
            _ => false,
        };
        (!is_right).then(|| format!("{row}\n  but got {outcome:?}\n"))
    });
    let wrong: String = wrong.collect();
    assert!(wrong.is_empty(), "{wrong}");
}

#[track_caller]
pub fn check(description: &str, table: &[&str]) {
    check_on(&topology(description, &[]), table);
}
