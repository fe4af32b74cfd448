//! Placement through the command line: planned on other machines' topologies, and done on this one.

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use serde_json::Value;

use crate::harness::{Mpi, Need, Outcome, Testbed, rankrun, sh};
use crate::steps::with_mpi;

const CASES: &str = include_str!("../../placement/tests/cases.jsonl");
const ALLOWED_CPUS: &str = "sed -n 's/^Cpus_allowed_list:\t//p' /proc/self/status";

fn seats_of(ranks: &Value) -> Vec<String> {
    let seat = |(rank, seat): (usize, &Value)| {
        assert_eq!(seat["rank"], rank);
        let cpus = seat["cpus"].as_str().unwrap_or("unbound");
        format!("{} {cpus}", seat["host"].as_str().unwrap())
    };
    ranks
        .as_array()
        .unwrap()
        .iter()
        .enumerate()
        .map(seat)
        .collect()
}

/// Each rank's host and cpus, from `--display map:json`.
pub fn seats(outcome: &Outcome) -> Vec<String> {
    seats_of(&serde_json::from_str::<Value>(&outcome.stdout).unwrap()["ranks"])
}

fn planned(options: &str) -> crate::harness::Script {
    sh(format!("mpirun --do-not-launch {options} program"))
        .env("HWLOC_SYNTHETIC", "package:2 numa:1 core:2 pu:2")
}

/// The first two cpus that tests may use, if there are two.
fn two_cpus() -> [usize; 2] {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
    let mut cpus = (0..CpuSet::count()).filter(|cpu| allowed.is_set(*cpu).unwrap());
    [(); 2].map(|()| cpus.next().expect("the tests need two cpus"))
}

#[test]
fn every_recorded_case_is_placed_as_open_mpi_places_it() {
    let cases: Vec<Value> = CASES
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let command = |case: &Value| {
        let words = case["args"]
            .as_array()
            .unwrap()
            .iter()
            .map(Value::to_string);
        let (topology, words) = (&case["topology"], words.collect::<Vec<_>>().join(" "));
        format!(
            "HWLOC_SYNTHETIC={topology} mpirun --do-not-launch --display map:json {words} program \
             || echo \"status $?\"\n"
        )
    };
    let outcome = sh(cases.iter().map(command).collect::<String>())
        .timeout(300)
        .run();
    assert_eq!(outcome.stdout.lines().count(), cases.len(), "{outcome}");
    for (case, line) in cases.iter().zip(outcome.stdout.lines()) {
        match serde_json::from_str::<Value>(line) {
            _ if case["expect"] == "error" => assert_eq!(line, "status 1", "{case}"),
            Ok(map) => assert_eq!(seats_of(&map["ranks"]), seats_of(&case["expect"]), "{case}"),
            Err(_) => panic!("{line} for {case}"),
        }
    }
}

#[test]
fn a_dry_run_contacts_no_host_and_shows_a_table() {
    let outcome = planned("-H a:2,b --mca plm_rsh_agent ./agent")
        .executable("agent", "#!/bin/sh\ntouch contacted")
        .run();
    let rows: Vec<Vec<_>> = (outcome.ok().stdout.lines())
        .map(|line| line.split_whitespace().take(3).collect())
        .collect();
    let expected = [
        ["RANK", "HOST", "CPUS"],
        ["0", "a", "0-1"],
        ["1", "a", "2-3"],
        ["2", "b", "0-1"],
    ];
    assert_eq!(rows, expected);
    assert!(!outcome.path("contacted").exists());
}

#[test]
fn the_other_displays_show_hosts_and_hardware() {
    let shown = |options| planned(options).file("hosts", "a\nb slots=7").run();
    shown("--hostfile hosts --display allocation:parseable")
        .ok()
        .stdout_has(r#"<host name="a" slots="4"/>"#)
        .stdout_has(r#"<host name="b" slots="7"/>"#);
    shown("-n 1 --display map:parseable")
        .ok()
        .stdout_has(r#"<rank id="0" appid="0" cpus="0-1""#);
    shown("--display cpus")
        .ok()
        .stdout_has("package 1: cpus 4-7");
    shown("--display topo")
        .ok()
        .stdout_has("[0-1] [2-3] [4-5] [6-7]");
    shown("--display bind")
        .ok()
        .stderr_has("Rank 3 bound to package[1]");
}

#[test]
fn files_and_older_spellings_place_ranks() {
    for (options, expected) in [
        ("-rf ranks", ["b 4-5", "a 0-3"]),
        ("--map-by rankfile:file=ranks", ["b 4-5", "a 0-3"]),
        (
            "--map-by seq:file=order --bind-to none",
            ["b unbound", "a unbound"],
        ),
        (
            "--map-by seq --default-hostfile order --bind-to none",
            ["b unbound", "a unbound"],
        ),
        ("-H a:4 -npersocket 1", ["a 0-3", "a 4-7"]),
        ("-H a:4 -n 2 --cpus-per-proc 2", ["a 0-3", "a 4-7"]),
        ("-H a:4 -n 2 -bind-to core:2", ["a 0-3", "a 4-7"]),
        ("-H a:4,b:4 -n 2 -bynode", ["a 0-1", "b 0-1"]),
        ("-H head:4,b:4 -n 2 -nolocal", ["b 0-1", "b 2-3"]),
        ("-H a:8 -n 2 --use-hwthread-cpus", ["a 0", "a 1"]),
        ("-hosts a -n 2", ["a unbound", "a unbound"]),
    ] {
        let outcome = planned(&format!("--display map:json {options}"))
            .file("ranks", "rank 0=b slot=1:0\r\nrank 1=a slot=0:*\r\n")
            .file("order", "b\na\n")
            .run();
        assert_eq!(seats(outcome.ok()), expected, "{options}");
    }
}

#[test]
fn too_few_slots_start_nothing() {
    let outcome = rankrun(["-H", "localhost:1", "-n", "2", "echo", "ran"]).run();
    outcome.status(1).stdout("").stderr_has("not enough slots");
}

#[test]
fn ranks_run_on_the_cpus_that_were_planned() {
    let [first, second] = two_cpus();
    let run = |cpus: String, options: &str| {
        let script = format!(r#"taskset -c {cpus} mpirun -l {options} sh -c "$1""#);
        sh(script).args([ALLOWED_CPUS]).run()
    };
    let both = || format!("{first},{second}");
    run(both(), "-n 2 --use-hwthread-cpus --bind-to hwthread")
        .lines([format!("[0] {first}"), format!("[1] {second}")]);
    run(second.to_string(), "-n 1 --bind-to core").lines([format!("[0] {second}")]);
    let unbound = sh(format!("taskset -c {} {ALLOWED_CPUS}", both())).run();
    run(both(), "-n 1 --bind-to none").stdout(&format!("[0] {}", unbound.stdout));
}

#[test]
fn each_rank_gets_the_gpu_beside_it() {
    let script = r#"HWLOC_XMLFILE=$TESTS/topologies/gpus.xml mpirun --gpus-per-proc 1 "$@""#;
    let outcome = sh(script)
        .args(["-n", "2", "--do-not-launch", "--display", "map:json", "x"])
        .run();
    let map: Value = serde_json::from_str(&outcome.ok().stdout).unwrap();
    let ranks = map["ranks"].as_array().unwrap();
    let gpus: Vec<_> = ranks
        .iter()
        .map(|rank| rank["gpus"][0].as_str().unwrap())
        .collect();
    assert_ne!(gpus[0], gpus[1]);
    assert_eq!(seats(&outcome), ["head 2", "head 0"]);

    let live = ["-n", "2", "--bind-to", "none", "--display", "map", "true"];
    let outcome = sh(script).args(live).run();
    outcome.ok().stdout_has(gpus[0]).stdout_has(gpus[1]);

    let show = [
        "-l",
        "-n",
        "2",
        "--bind-to",
        "none",
        "printenv",
        "CUDA_VISIBLE_DEVICES",
    ];
    let expected = [0, 1].map(|rank| format!("[{rank}] {}", gpus[rank]));
    sh(script).args(show).run().ok().lines(&expected);
    // A torch program takes the device that `LOCAL_RANK` counts.
    let own = r#"echo $CUDA_VISIBLE_DEVICES | cut -d, -f$((LOCAL_RANK + 1))"#;
    let torch = [
        "--torch",
        "-l",
        "-n",
        "2",
        "--bind-to",
        "none",
        "sh",
        "-c",
        own,
    ];
    sh(script).args(torch).run().ok().lines(&expected);
    sh(script)
        .args(["-n", "9", "--oversubscribe", "true"])
        .run()
        .status(1)
        .stderr_has("GPUs");
}

#[test]
fn a_rank_s_variables_leave_each_runtime_just_its_own_gpus() {
    let script = r#"
        show() { HWLOC_XMLFILE=$1 mpirun --gpus-per-proc 1 --bind-to none sh -c "echo $2" | sort | xargs; }
        gpus=$TESTS/topologies/gpus.xml
        hip='$ROCR_VISIBLE_DEVICES/$HIP_VISIBLE_DEVICES/$CUDA_VISIBLE_DEVICES'
        show "$gpus" "$hip/\$CUDA_DEVICE_ORDER"
        sed s/10de:/1a03:/ "$gpus" >amd.xml
        HIP_VISIBLE_DEVICES=1 show amd.xml "$hip"
        CUDA_VISIBLE_DEVICES=1 show amd.xml "$hip"
        ROCR_VISIBLE_DEVICES=1 CUDA_VISIBLE_DEVICES=1 show amd.xml "$hip"
        sed s/1002:/8086:/ amd.xml >intel.xml
        show intel.xml '$ZE_AFFINITY_MASK/$ZE_ENABLE_PCI_ID_DEVICE_ORDER'"#;
    let mixed = "//0/PCI_BUS_ID //1/PCI_BUS_ID 0/0//PCI_BUS_ID 1/0//PCI_BUS_ID";
    let expected = format!("{mixed}\n1/0/0\n1/0/0\n1/0/0\n0/1 1/1\n");
    sh(script).run().ok().stdout(&expected);
}

#[test]
fn programs_of_every_hydra_family_run_round_the_hosts_and_spawn_beyond_the_cores() {
    needs!(Testbed);
    for mpi in [Mpi::Mpich5, Mpi::Intel].into_iter().filter(Need::is_met) {
        let script = sh("mpiexec -hosts node1,node2 -ppn 1 -n 4 ./hello");
        let greeting = |rank| format!("rank {rank} of 4, sum 10, 2 on this node");
        let outcome = script.program(mpi, "hello").nodes(2).run();
        outcome.ok().lines((0..4).map(greeting));

        let script = sh(
            "mpiexec -hosts node1,node2 -ppn 1 -n 1 ./mpi_steps spawn 5 [ describe leave ] leave",
        );
        let place = |rank| format!("{rank}/5 app 0 on node{}", 2 - rank % 2);
        with_mpi(script.nodes(2), mpi)
            .run()
            .ok()
            .lines((0..5).map(place));
    }
}

#[test]
fn a_binding_with_fewer_cpus_than_threads_draws_a_warning() {
    let run = |options| sh(format!("OMP_NUM_THREADS=2 mpirun -n 1 {options} true")).run();
    let warning = "rank 0 is bound to 1 cpu(s), but OMP_NUM_THREADS is 2";
    run("--bind-to hwthread").ok().stderr_has(warning);
    run("").ok().stderr("");
}
