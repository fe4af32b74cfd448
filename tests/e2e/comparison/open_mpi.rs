//! Cases as users of Open MPI write them.

use super::case::Case;

const OBJECTS: [&str; 8] = [
    "core", "core", "socket", "socket", "numa", "numa", "l3cache", "hwthread",
];

pub fn case(seed: u64, is_version_5: bool) -> String {
    let mut case = Case::new(seed, &["mpirun", "mpirun", "mpiexec"]);
    case.add("--allow-run-as-root");
    let ranks = if case.chance(4) {
        Some(rankfile(&mut case, is_version_5))
    } else {
        let (hosts, slots) = hosts(&mut case, is_version_5);
        let room = mapping(&mut case, hosts, slots, is_version_5);
        binding(&mut case, is_version_5);
        ranks(&mut case, room, is_version_5)
    };
    if case.chance(10) {
        case.export("USER_EXPORTED", "a b");
        case.add("-x USER_EXPORTED");
    }
    if case.chance(3) {
        case.export("USER_KEPT", 1);
    }
    if case.chance(6) {
        let threads = case.pick(&[1, 2, 4]);
        case.export("OMP_NUM_THREADS", threads);
        case.add("-x OMP_NUM_THREADS");
    }
    case.programs(ranks, "--app", |case| match case.up_to(16) {
        1 => "-wdir sub ".into(),
        2 => "--wdir /run/comparison ".into(),
        3 | 4 => format!("-x USER_GIVEN={} ", case.up_to(9)),
        _ => String::new(),
    });
    case.script()
}

/// Returns the number of hosts and of slots.
fn hosts(case: &mut Case, is_version_5: bool) -> (u32, u32) {
    let cores = case.topology.cores;
    let kind = case.up_to(20);
    if kind <= 5 {
        return (1, cores);
    }
    if kind == 6 {
        case.option(&["--mca plm"], if is_version_5 { "ssh" } else { "rsh" });
        return (2, case.slurm_allocation());
    }
    let hosts = case.hosts();
    let (usual, is_even) = (case.pick(&[1, 2, 2, 4, cores, cores]), case.chance(70));
    let is_list = kind <= 12;
    let style = case.up_to(8);
    let (mut lines, mut total) = (Vec::new(), 0);
    for host in &hosts {
        let mut slots = if is_even { usual } else { case.up_to(cores) };
        match (is_list, style) {
            (_, 1 | 2) => {
                slots = if is_list { 1 } else { cores };
                lines.push(host.to_string());
            }
            (_, 3) => {
                slots = slots.clamp(2, 4);
                lines.extend((0..slots).map(|_| host.to_string()));
            }
            (true, _) => lines.push(format!("{host}:{slots}")),
            (false, 4) => lines.push(format!("{host} slots={slots} max_slots={}", slots + 2)),
            (false, _) => lines.push(format!("{host} slots={slots}")),
        }
        total += slots;
    }
    if is_list {
        case.option(&["-H", "--host", "-host"], lines.join(","));
        return (hosts.len() as u32, total);
    }
    let file = case.file("hosts", &lines);
    match (kind, is_version_5) {
        (13, false) => case.export("OMPI_MCA_orte_default_hostfile", file),
        (13, true) => case.export("PRTE_MCA_prte_default_hostfile", file),
        _ => case.option(&["--hostfile", "-hostfile", "-machinefile"], file),
    }
    if kind == 14 {
        case.option(&["-H"], format!("{}:1", hosts[hosts.len() - 1]));
        return (1, 1);
    }
    (hosts.len() as u32, total)
}

/// Returns about as many ranks as the mapping has room for.
fn mapping(case: &mut Case, hosts: u32, slots: u32, is_version_5: bool) -> u32 {
    let cores = case.topology.cores;
    let package = if is_version_5 { "package" } else { "socket" };
    let each = case.up_to((slots / hosts).min(4));
    let half = each.div_ceil(2);
    let object = case.pick(&OBJECTS);
    let (policy, room) = match case.up_to(30) {
        1..=3 => ("node".into(), slots),
        4 | 5 => ("slot".into(), slots),
        6..=9 => (object.into(), slots),
        10 => (format!("{package}:span"), slots),
        11 | 12 => (format!("ppr:{each}:node"), each * hosts),
        13 | 14 => (format!("ppr:{half}:{package}"), half * hosts),
        15 => (format!("ppr:1:{package}:PE=2"), hosts),
        16 => (format!("ppr:{half}:node:PE=2"), half * hosts),
        17 | 18 => {
            let by = case.pick(&["slot", "node", "socket", "numa"]);
            (format!("{by}:PE=2"), slots.min(hosts * cores / 2))
        }
        19 | 20 => {
            case.option(&["-N", "--npernode", "-npernode"], each);
            return each * hosts;
        }
        21 if case.chance(50) => {
            case.add("--use-hwthread-cpus");
            return slots;
        }
        21 => {
            case.add("--pernode");
            return hosts;
        }
        _ => return slots,
    };
    match (case.chance(10), is_version_5) {
        (true, true) => case.export("PRTE_MCA_rmaps_default_mapping_policy", policy),
        (true, false) => case.export("OMPI_MCA_rmaps_base_mapping_policy", policy),
        (false, _) => case.option(&["--map-by"], policy),
    }
    if case.chance(12) {
        let words = match is_version_5 {
            true => ["slot", "node", "fill", "span"],
            false => ["slot", "node", "core", "socket"],
        };
        let word = case.pick(&words);
        case.option(&["--rank-by"], word);
    }
    room
}

fn binding(case: &mut Case, is_version_5: bool) {
    let policy = match case.up_to(20) {
        1..=3 => "none",
        4..=6 => "core",
        7 => case.pick(&OBJECTS),
        8 => case.pick(&["core:overload-allowed", "socket", "numa"]),
        _ => return,
    };
    match (case.chance(10), is_version_5) {
        (true, true) => case.export("PRTE_MCA_hwloc_default_binding_policy", policy),
        (true, false) => case.export("OMPI_MCA_hwloc_base_binding_policy", policy),
        (false, _) => case.option(&["--bind-to"], policy),
    }
}

fn ranks(case: &mut Case, room: u32, is_version_5: bool) -> Option<u32> {
    let is_beyond = case.chance(12);
    if case.chance(if is_beyond { 75 } else { 8 }) {
        match (case.chance(20), is_version_5) {
            (true, false) => case.export("OMPI_MCA_rmaps_base_oversubscribe", 1),
            _ => case.add("--oversubscribe"),
        }
    }
    match case.up_to(10) {
        _ if is_beyond => Some(room + case.up_to(4)),
        1 | 2 => None,
        3..=5 => Some(room.max(1)),
        _ => Some(case.up_to(room)),
    }
}

/// Returns the number of ranks.
fn rankfile(case: &mut Case, is_version_5: bool) -> u32 {
    let hosts = case.hosts();
    let ranks = case.up_to(2 * hosts.len() as u32);
    let width = case.up_to(case.topology.cores / 2);
    let lines = (0..ranks).map(|rank| {
        let host = hosts[rank as usize % hosts.len()];
        let first = (1 - rank / hosts.len() as u32) * width;
        match width {
            1 => format!("rank {rank}={host} slot={first}"),
            _ => format!("rank {rank}={host} slot={first}-{}", first + width - 1),
        }
    });
    let file = case.file("ranks", &Vec::from_iter(lines));
    match is_version_5 {
        true => case.add(format!(
            "-H {}:2 --map-by rankfile:file={file}",
            hosts.join(":2,")
        )),
        false => case.option(&["--rankfile", "-rf"], file),
    }
    ranks
}
