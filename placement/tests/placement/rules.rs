//! Mapping, ranking and binding beyond the recorded cases.

use rankrun_placement::*;

use crate::support::*;

#[test]
fn sound_requests_that_open_mpi_5_refuses_are_placed() {
    check(
        EIGHT,
        &[
            "-H a:9 -n 9 => a:- a:- a:- a:- a:- a:- a:- a:- a:-",
            "-H a:4,b:1,c:2 -n 7 --map-by node --bind-to core => a:0 b:0 c:0 a:1 c:1 a:2 a:3",
            "-H a:8 -n 2 --cpu-set 4-7 => a:4-7 a:4-7",
            "-H a:8 -n 2 --map-by core:PE=2 => a:0-1 a:2-3",
            "-H a:8 -n 1 --map-by slot:PE=6 => a:0-5",
            "-H a:8 -n 2 --map-by core --bind-to package => a:0-3 a:0-3",
            "-H a:8 -n 2 --map-by slot --rank-by fill => a:0 a:1",
        ],
    );
    check(THREADED, &["-H a:8 -n 3 --bind-to hwthread => a:0 a:1 a:2"]);
}

#[test]
fn ranks_move_on_when_a_host_runs_out_of_cores() {
    check(
        "core:2 pu:1",
        &[
            "-H a:4,b:4 -n 3 => a:0 a:1 b:0",
            "-H a:4,b:4 -n 5 => a:- a:- a:- b:0 b:1",
            "-H a:4,b:4 -n 3 --map-by slot => a:- a:- a:-",
            "-H a:4,b:4 -n 3 --map-by slot --bind-to core => a:0 a:1 b:0",
            "-H a:4,b:4 -n 5 --bind-to core => !room for 4 on a, b",
            "-H a:4 -n 3 --bind-to core:overload-allowed => a:0 a:0 a:1",
            "-H a:4 -n 3 --bind-to core:if-supported => a:- a:- a:-",
            "-H a:4 -N 3 => a:- a:- a:-",
        ],
    );
}

#[test]
fn ranks_beyond_the_slots_are_spread_up_to_max_slots() {
    check(
        EIGHT,
        &[
            "-H a:1 -n 3 --map-by :PE=4 --oversubscribe => a:0-3 a:4-7 a:0-3",
            "-H a:1,b:2 -n 5 --oversubscribe => a:- a:- b:- b:- b:-",
            "-H a:1,b:1 -n 4 --map-by package:oversubscribe --bind-to core => a:0 a:4 b:0 b:4",
            "--hostfile a_slots=1_max-slots=2|b_slots=1 -n 6 --oversubscribe => a:- a:- b:- b:- b:- b:-",
            "--hostfile a_slots=1_max-slots=2 -n 3 --oversubscribe => !even oversubscribed: 2 free",
            "-H a -n 65536 --oversubscribe => !65535 free",
            "-H a -n 16000001 --oversubscribe => !the limit is 16000000",
            "-H a:8,b:8 -N 2 -n 5 --oversubscribe => !make 4 on a, b",
            "-H a:2 -n 3 => !3 rank(s): 2 free on a",
        ],
    );
}

#[test]
fn without_a_count_the_job_takes_what_fits() {
    check(
        THREADED,
        &[
            "-n 0 => head:0-1 head:2-3 head:4-5 head:6-7",
            "--map-by slot:PE=2 => head:0-3 head:4-7",
            "--use-hwthread-cpus --cpus-per-proc 4 => head:0-3 head:4-7",
            "--use-hwthread-cpus --bind-to none => head:- head:- head:- head:- head:- head:- head:- head:-",
            "--default-slots 1 => head:0-1",
            "--default-slots sockets => head:0-1 head:2-3",
            "--map-by slot:PE=5 => !not enough cpus",
        ],
    );
}

#[test]
fn wide_ranks_keep_to_one_package_while_they_can() {
    check(
        "package:2 core:3 pu:1",
        &[
            "-n 3 --map-by slot:PE=2 => head:0-1 head:3-4 head:2,5",
            "-n 2 --map-by slot:PE=2 --bind-to package => !contradicts --bind-to package",
            "-n 2 --map-by slot:PE=2 --bind-to none => head:- head:-",
            "-H a:6,b:6 -n 2 --map-by :PE=4 --bind-to core:overload-allowed => a:0-3 b:0-3",
            "--map-by :PE=3 --bind-to core:overload-allowed => head:0-2 head:3-5",
            "--map-by ppr:2:package:PE=2 => !not enough cpus",
        ],
    );
}

#[test]
fn a_cpu_list_confines_every_kind_of_binding() {
    check(
        EIGHT,
        &[
            "--map-by pe-list=6,1-2:ordered => head:6 head:1 head:2",
            "-n 2 --cpu-set 4-7 --bind-to core => head:4 head:5",
            "-n 2 --cpu-set 5,2 --bind-to cpu-list:ordered => head:5 head:2",
            "-n 3 --cpu-set 2,3 --bind-to none => head:2-3 head:2-3 head:2-3",
            "-n 2 --cpu-set 3-5 --map-by package => head:3 head:4-5",
            "-n 2 --cpu-set 2-5 --cpus-per-proc 2 => head:2-3 head:4-5",
            "-n 3 --cpu-set 2,3 => !not enough cpus",
            "-n 1 --cpu-set 8 => !has no core 8",
        ],
    );
}

#[test]
fn ranking_by_an_object_follows_open_mpi_4() {
    check(
        EIGHT,
        &[
            "-n 4 --map-by socket --bind-to core --rank-by core => head:0 head:1 head:4 head:5",
            "-n 4 --map-by ppr:2:socket --bind-to core --rank-by socket => head:0 head:4 head:1 head:5",
            "-H a:3,b:3 --map-by socket --bind-to core --rank-by socket:span => a:0 a:4 b:0 b:4 a:1 b:1",
            "-n 4 --map-by socket --bind-to core --rank-by socket:fill => head:0 head:1 head:4 head:5",
        ],
    );
}

#[test]
fn each_program_goes_on_where_the_last_stopped() {
    check(
        EIGHT,
        &[
            "-H a:2,b:2 -n 1 : -n 2 : -n 1 => a:0 a:1 b:0 b:1",
            "-H a -n 1 : -H a -n 1 : -H b:2 => a:0 a:1 b:0 b:1",
            "--hostfile a_slots=2 -n 2 : --hostfile a_slots=2 -n 1 => !not enough slots",
            "--hostfile a|b -n 1 --bynode : --hostfile a|b -n 1 --bynode => a:0 b:0",
            "--hostfile a|b -N 2 -n 1 --bind-to core : --hostfile a|b -N 2 -n 3 --bind-to core => a:0 a:1 b:0 b:1",
            "--hostfile a|b -n 1 --bynode : -n 1 --bynode => a:0 b:0",
            "-hosts a:2,b -n 1 : -n 3 => a:- a:- b:- a:-",
            "--hostfile b|a|b --map-by seq -n 1 : --map-by seq -n 1 => b:0 a:0",
            "-n 1 --cpus-per-proc 3 : -n 2 => head:0-2 head:3 head:4",
            "-H a:9 -n 8 : -n 1 => a:- a:- a:- a:- a:- a:- a:- a:- a:-",
            "-H a:2,b:2,c:2 -n 1 : -H +e:1 -n 2 => a:0 b:0 b:1",
        ],
    );
}

#[test]
fn hydra_spellings_go_round_the_hosts_unbound() {
    check(
        EIGHT,
        &[
            "-hosts a,b -n 5 => a:- b:- a:- b:- a:-",
            "-hosts a:2,b,a => a:- a:- b:- a:-",
            "-hosts a,b -ppn 2 -n 5 => a:- a:- b:- b:- a:-",
            "-H a,b -ppn 2 => a:- a:- b:- b:-",
            "-hosts a,b -ppn 2 -n 1 : -hosts a,b -ppn 2 -n 3 => a:- a:- b:- b:-",
            "-hosts a -n 3 -bind-to socket => a:0-3 a:4-7 a:0-3",
            "-n 3 -bind-to core:4 => head:0-3 head:4-7 head:0-3",
            "-n 2 -bind-to numa:2 => head:0-3 head:4-7",
            "-hosts a,b -ppn 2 --map-by :nooversubscribe => !not enough slots",
            "-hosts a:0 -n 1 => !no host is left",
        ],
    );
}

#[test]
fn seq_gives_each_line_one_rank() {
    check(
        EIGHT,
        &[
            "--hostfile b|a|b --map-by seq --bind-to core => b:0 a:0 b:1",
            "--hostfile b|a|b --map-by seq -n 4 => !3 host line(s) left",
        ],
    );
}

#[test]
fn a_rankfile_places_each_rank_by_logical_indexes() {
    check(
        THREADED,
        &[
            "--rankfile rank_1=a_slot=1:0|rank_0=b_slot=0-1|rank_2=a_slot=0:* => b:0-3 a:4-5 a:0-3",
            "--rankfile RANK_0_=_a__Slot_=_0:1;1:0,1|rank_1=localhost => a:2-7 head:-",
            "-H a,b --rankfile rank_0=+n1_slot=0,2 => b:0-1,4-5",
            "--use-hwthread-cpus --rankfile rank_0=a_slot=3 => a:3",
            "-n 1 --rankfile rank_0=a_slot=1|rank_1=b : --rankfile rank_0=a_slot=1|rank_1=b => a:2-3 b:-",
            "--rankfile rank_0=a_slot=1:2 => !has no core 2 in package 1",
            "--rankfile rank_0=a|rank_2=a => !no line for rank 1",
            "--rankfile rank_0=a|rank_0=b => !ranks, line 2: rank 0 already has a line",
            "--rankfile rank_0=n[1-2]_slot=0 => !a line looks like",
            "--rankfile rank_0=a_slot=x => !ranks, line 1",
            "--map-by rankfile => !needs a file",
        ],
    );
}

#[test]
fn each_node_is_mapped_by_its_own_hardware() {
    let mut nodes = cluster("a\nb", "core:2 pu:1");
    nodes[1].topology = topology(THREADED, &[]);
    let place = |line| start(&mut nodes.clone(), line);
    assert_eq!(place("").unwrap(), "a:0 a:1 b:0-1 b:2-3 b:4-5 b:6-7");
    assert_eq!(
        place("--map-by ppr:1:package").unwrap(),
        "a:0-1 b:0-3 b:4-7"
    );
    assert_eq!(place("--map-by slot:PE=3").unwrap(), "b:0-5");
    assert_eq!(place("-n 1 --bind-to l3cache:if-supported").unwrap(), "a:-");
    assert!(matches!(
        place("--map-by l3cache"),
        Err(MapError::NoSuchObject { .. })
    ));
}

#[test]
fn ranks_run_beside_their_own_gpus() {
    check_on(
        &topology(EIGHT, &["4-7", "4-7", "0-3", "0-3"]),
        &[
            "--gpus-per-proc 1 => head:4-5/0 head:4-5/1 head:0-1/2 head:0-1/3",
            "--gpus-per-proc 2 --cpus-per-proc 4 => head:4-7/0/1 head:0-3/2/3",
            "--gpus-per-proc 1 --map-by ppr:1:package => head:0-3/2 head:4-7/0",
            "--gpus-per-proc 2 --bind-to package => head:4-7/0/1 head:0-3/2/3",
            "--gpus-per-proc 1 -n 1 --oversubscribe => head:4/0",
            "--gpus-per-proc 4 --bind-to none => head:-/0/1/2/3",
            "--gpus-per-proc 4 -H a:8,b:8 -n 2 => a:4/0/1/2/3 b:4/0/1/2/3",
            "--gpus-per-proc 1 -n 5 => !room for 4",
        ],
    );
    check(EIGHT, &["--gpus-per-proc 1 => !not enough GPUs"]);
}

#[test]
fn words_are_read_in_any_case_and_cut_short() {
    check(
        EIGHT,
        &[
            "-n 2 --map-by SOCKET:pe=2,Span => head:0-1 head:4-5",
            "-n 1 --map-by :oversub --bind-to hwt:overload => head:0",
            "--map-by banana => !\"banana\" is not something to map by; the choices are slot, node",
            "--map-by n => !\"n\" is not",
            "--map-by core:PE=0 => !from 1 to",
            "--map-by core:span=no => !takes no value",
            "--map-by core:hwtcpus:corecpus => !contradicts",
            "--bind-to core:overload-allowed:no-overload => !contradicts",
        ],
    );
    let policy = &requests("--map-by rankfile:file=My,Ranks:nolocal")[0].policy;
    assert_eq!(
        (policy.file.as_deref(), policy.no_local),
        (Some("My,Ranks"), true)
    );
}

#[test]
fn a_share_says_whether_it_may_move_or_should_yield() {
    let nodes = cluster("a slots=4", "package:1 core:2 pu:1");
    let flags = |line| {
        let map = map(&requests(line), &nodes).unwrap();
        assert_eq!(map.universe, 4);
        (map.shares[0].1.movable, map.shares[0].1.oversubscribed)
    };
    assert_eq!(flags("-n 2"), (true, false));
    assert_eq!(flags("-n 2 --bind-to core"), (false, false));
    assert_eq!(flags("-n 3"), (false, true));
}

#[test]
fn bindings_are_described_as_open_mpi_does() {
    let describe = |cpus: &str| topology(THREADED, &[]).describe(&cpus.parse().unwrap());
    assert_eq!(describe("0-1"), "package[0][core:L0]");
    assert_eq!(describe("2-7"), "package[0][core:L1] package[1][core:L2-3]");
    assert_eq!(describe("5"), "package[1][hwt:L5]");
}

#[test]
fn memory_nodes_without_cpus_of_their_own_take_no_ranks() {
    let sets = |lists: &[&str]| lists.iter().map(|list| list.parse().unwrap()).collect();
    let topology = Topology::new(
        [(Object::Numa, sets(&["0-1", "0-1", "", "2-3"]))],
        Vec::new(),
    );
    check_on(
        &topology.into(),
        &["--map-by ppr:1:numa => head:0-1 head:2-3"],
    );
}
