//! Cases as users of MPICH's Hydra write them, and of Intel's, which descends from it.

use super::case::{Case, THIS_MACHINE};

const NAMES: [&str; 4] = ["mpiexec", "mpiexec", "mpirun", "mpiexec.hydra"];

pub fn mpich_case(seed: u64) -> String {
    let mut case = Case::new(seed, &NAMES);
    match case.up_to(20) {
        1..=5 => {}
        6 | 7 => {
            case.slurm_allocation();
            case.add("-launcher ssh");
        }
        8..=12 => host_list(&mut case, &["-hosts", "-hosts", "-host", "-hostlist"]),
        13 => {
            let file = hostfile(&mut case);
            case.export("HYDRA_HOST_FILE", file);
        }
        _ => {
            let file = hostfile(&mut case);
            case.option(
                &["-f", "-f", "-hostfile", "--hostfile", "-machinefile"],
                file,
            );
        }
    }
    if case.chance(30) {
        let each = case.up_to(4);
        case.option(&["-ppn"], each);
    }
    if case.chance(45) {
        binding(&mut case);
    }
    programs(&mut case);
    case.script()
}

fn binding(case: &mut Case) {
    let objects = [
        "core",
        "core",
        "core",
        "socket",
        "numa",
        "hwthread",
        "l3cache",
        "l2cache",
        "core:2",
        "hwthread:2",
    ];
    let others = [
        "none",
        "rr",
        "machine",
        "user:1,0",
        "user:0+1,1",
        "user:0,1,1,0",
        "l1dcache",
    ];
    let is_object = case.chance(75);
    let word = case.pick(if is_object { &objects } else { &others });
    match case.chance(10) {
        true => case.export("HYDRA_BINDING", word),
        false => case.option(&["-bind-to", "--bind-to", "-bind-to", "-binding"], word),
    }
    if is_object && case.chance(40) {
        let word = case.pick(&["socket", "numa", "core", "hwthread", "core:2", "l3cache"]);
        case.option(&["-map-by", "--map-by"], word);
    }
}

pub fn intel_case(seed: u64) -> String {
    let mut case = Case::new(seed, &["mpirun", "mpirun", "mpiexec", "mpiexec.hydra"]);
    match case.up_to(20) {
        1..=6 => {}
        7 | 8 => {
            case.slurm_allocation();
            case.export("I_MPI_HYDRA_BOOTSTRAP", "ssh");
        }
        9..=12 => host_list(&mut case, &["-hosts", "-hosts", "-host"]),
        13 | 14 => {
            let file = hostfile(&mut case);
            case.export("I_MPI_HYDRA_HOST_FILE", file);
        }
        _ => {
            let file = hostfile(&mut case);
            case.option(&["-f", "-hostfile", "-machinefile", "-machine"], file);
        }
    }
    let each = case.up_to(4);
    match case.up_to(20) {
        1..=6 => case.option(&["-ppn", "-ppn", "-ppn", "-perhost", "-grr"], each),
        7 | 8 => case.export("I_MPI_PERHOST", each),
        9 => case.add("-rr"),
        10 if case.chance(40) => {
            let word = case.pick(&["all", "allcores"]);
            case.export("I_MPI_PERHOST", word);
        }
        _ => {}
    }
    pinning(&mut case);
    programs(&mut case);
    // Intel's launcher asks the processor itself how many ranks a host takes, so that virtual cpus
    // can serve only where the case says.
    let is_told = case.has_any(&["-ppn", "-perhost", "rr", "-machine", "SLURM"]);
    let is_counted = case.has_any(&["-n ", "-np "]) && !case.has_any(&["host"]);
    if case.has_any(&["I_MPI_PERHOST='all"]) || !(is_told || is_counted) {
        case.topology = THIS_MACHINE;
    }
    case.script()
}

fn pinning(case: &mut Case) {
    let set = |case: &mut Case, name: &str, values: &[&str]| {
        let value = case.pick(values);
        match case.chance(25) {
            true => case.add(format!("-genv {name} {value}")),
            false => case.export(name, value),
        }
    };
    match case.up_to(20) {
        1 => set(case, "I_MPI_PIN", &["0", "off", "1"]),
        2 | 3 => {
            set(case, "OMP_NUM_THREADS", &["1", "2", "2", "4"]);
            set(case, "I_MPI_PIN_DOMAIN", &["omp", "omp", "omp:compact"]);
        }
        4..=6 => {
            let domains = ["auto", "core", "socket", "numa", "node", "cache3", "2", "4"];
            set(case, "I_MPI_PIN_DOMAIN", &domains);
            if case.chance(35) {
                set(
                    case,
                    "I_MPI_PIN_ORDER",
                    &["compact", "scatter", "bunch", "spread"],
                );
            }
        }
        7 => {
            let lists = ["0,1", "0-3", "1", "0,2,3", "allcores"];
            set(case, "I_MPI_PIN_PROCESSOR_LIST", &lists);
        }
        8 if case.chance(50) => set(case, "I_MPI_PIN_CELL", &["core", "unit"]),
        8 => set(case, "I_MPI_PIN_PROCESSOR_EXCLUDE_LIST", &["0", "1"]),
        _ => {}
    }
}

fn entries(case: &mut Case) -> Vec<String> {
    let mut hosts = case.hosts();
    let style = case.up_to(10);
    match style {
        1 => hosts = hosts.iter().flat_map(|&host| [host; 2]).collect(),
        2 => hosts.push(hosts[0]),
        _ => {}
    }
    let entry = |host: &&str| match style {
        ..=6 => host.to_string(),
        _ => format!("{host}:{}", case.up_to(4)),
    };
    hosts.iter().map(entry).collect()
}

fn host_list(case: &mut Case, spellings: &[&str]) {
    let list = entries(case).join(",");
    case.option(spellings, list);
}

fn hostfile(case: &mut Case) -> &'static str {
    let lines = entries(case);
    case.file("hosts", &lines)
}

fn programs(case: &mut Case) {
    match case.up_to(20) {
        1 | 2 => case.add("-genv USER_GLOBAL 'a b'"),
        3 | 4 => case.export("USER_EXPORTED", 1),
        5 => case.export("OMP_NUM_THREADS", 2),
        6 if case.chance(40) => {
            case.export("USER_LISTED", 1);
            case.export("USER_KEPT", 1);
            case.add("-genvlist USER_LISTED");
        }
        _ => {}
    }
    let most = case.pick(&[4, 8, 8, 14]);
    let ranks = (!case.chance(15)).then(|| case.up_to(most));
    case.programs(ranks, "-configfile", |case| match case.up_to(16) {
        1 => "-wdir sub ".into(),
        2 => "-wdir /run/comparison ".into(),
        3 | 4 => format!("-env USER_GIVEN {} ", case.up_to(9)),
        _ => String::new(),
    });
}
