//! Hydra's and Intel's bindings, and room for threads. `tests/e2e/comparison` holds the first two
//! against the real launchers; these are the cases that it cannot reach.

use proptest::prelude::*;
use rankrun_placement::*;

use crate::support::*;

#[test]
fn a_user_s_lists_are_os_indexes_and_further_ranks_are_unbound() {
    check(
        "core:2 pu:2(indexes=0,2,1,3)",
        &[
            "-hosts a -n 4 -pin user:1,0+2,2-3 => a:1 a:0,2 a:2-3 a:-",
            "-hosts a -n 3 -pin user:3x2,0 => a:3 a:3 a:0",
            "-hosts a -n 1 : -hosts a -n 1 -pin user:1,0 => a:- a:0",
            "-hosts a -n 2 -pin user:1,9 => !it names [9], and ranks may use 0-3",
            "-pin user:1,,2 => !incomplete",
            "-hosts a -n 1 -pin core:3 => !not enough cpus",
            "-hosts a -n 1 -pin l3cache => !has no l3cache",
        ],
    );
}

#[test]
fn a_hostfile_line_may_have_its_own_binding() {
    check(
        EIGHT,
        &[
            "--hostfile a:2_binding=user:3,1_user=me|b:1:binding=socket|c:1 -pin core => a:3 a:1 b:0-3 c:0",
            "--hostfile a_binding=banana => !line 1: bad binding",
        ],
    );
}

#[test]
fn ranks_are_bound_beside_gpus_without_getting_them() {
    check_on(
        &topology(EIGHT, &["4-5", "6-7", "0-3"]),
        &[
            "-n 4 -pin gpu => head:4-5 head:6-7 head:0-3 head:4-5",
            "-n 2 -pin gpu:2 => head:4-7 head:4-7",
            "-n 2 -pin gpu2 => head:0-3 head:0-3",
            "-n 1 -pin gpu3 => !it has 3",
        ],
    );
}

#[test]
fn newer_words_of_prrte_work_or_are_refused_by_name() {
    check_on(
        &topology(EIGHT, &["4-7", "0-3"]),
        &[
            "--map-by device=gpu => head:4/0 head:0/1",
            "--map-by ppr:1:device=GPU -n 1 => head:4/0",
            "--map-by device=gpu:ndev=2 => head:4/0/1",
            "--map-by device=gpu:shared -n 5 --bind-to core => head:4/0 head:0/1 head:5/0 head:1/1 head:6/0",
            "--map-by device=gpu:ndev=3:shared => !not enough GPUs",
            "--map-by core:shared => !device=gpu:shared",
            "--map-by device=gpu:interleave => !\"interleave\" is not supported",
            "--map-by device=mlx5 => !\"device=mlx5\" is not supported",
            "-n 3 --map-by slot --bind-to package:limit=2 => head:0-3 head:0-3 head:4-7",
            "-n 5 --bind-to package:limit=2 => !not enough cpus",
            "-n 2 --map-by package --spawned => head:0 head:1",
            "-n 2 --map-by package:inherit --spawned => head:0-3 head:4-7",
        ],
    );
}

#[test]
fn intel_s_binding_option_stands_for_its_variables() {
    check(
        EIGHT,
        &[
            "-n 2 -pin domain=omp;order=compact -threads 3 => head:0-2 head:3-5",
            "-n 3 -pin map=5,1 => head:5 head:1 head:5",
            "-n 2 -pin domain=[0x3,c0] => head:0-1 head:6-7",
            "-n 2 -pin pin=off => head:- head:-",
            "-pin domain=[xyz] => !incomplete",
        ],
    );
}

#[test]
fn a_default_binding_makes_room_for_threads() {
    check(
        EIGHT,
        &[
            "-n 2 -threads 3 => head:0-2 head:4-6",
            "-n 1 -threads 6 => head:0-5",
            "-n 3 -threads 3 => head:- head:- head:-",
            "-n 2 -threads 4 --map-by package => head:0-3 head:4-7",
            "-n 1 -threads 2 : -n 2 => head:0-1 head:2 head:3",
            "-n 1 --bind-to core : -n 1 -threads 2 => head:0 head:1-2",
            "-H a:8,b:8 -n 9 -threads 2 => a:- a:- a:- a:- a:- a:- a:- a:- b:0-1",
            "-n 2 -threads 2 --bind-to core => head:0 head:1",
        ],
    );
}

#[test]
fn a_binding_that_was_asked_for_is_reported_if_too_narrow() {
    let nodes = cluster("a", THREADED);
    let short = |line| map(&requests(line), &nodes).unwrap().too_few_cpus;
    let (rank, cpus, threads) = (0, 2, 3);
    let expected = Some(TooFewCpus {
        rank,
        cpus,
        threads,
    });
    assert_eq!(short("-n 1 -threads 3 --bind-to core"), expected);
    assert_eq!(short("-n 1 -threads 3 -pin core"), expected);
    assert_eq!(short("-n 1 -threads 2 --bind-to core"), None);
    assert_eq!(short("-n 4 -threads 3"), None);
}

#[test]
fn a_spawn_goes_on_round_the_hosts_and_prefers_free_cores() {
    let mut nodes = cluster("a slots=2\nb slots=1", EIGHT);
    let mut run = |line| {
        start(
            &mut nodes,
            &format!("-turn 1 --oversubscribe -pin core {line}"),
        )
    };
    assert_eq!(run("-n 1").unwrap(), "a:0");
    assert_eq!(run("-n 3 --spawned").unwrap(), "a:1 b:0 a:2");
}

#[test]
fn intel_s_default_keeps_no_job_waiting() {
    let mut nodes = cluster("a", EIGHT);
    assert_eq!(start(&mut nodes, "-n 1 -pin pin=on").unwrap(), "a:0-7");
    assert_eq!(start(&mut nodes, "-n 1").unwrap(), "a:0");
}

proptest! {
    /// As under a scheduler that grants any cpus of a node.
    #[test]
    fn every_rank_gets_usable_cpus_on_uneven_hardware(
        usable in prop::collection::btree_set(0u32..16, 1..16),
        ranks in 1usize..20,
        words in "domain=(auto|core|socket|numa|3|omp);order=(bunch|compact|spread|scatter);cell=(unit|core)|core|numa|hwthread|rr",
    ) {
        let usable = CpuSet::from_iter(usable);
        let whole = topology("package:2 numa:2 core:2 pu:2", &[]);
        let levels = Object::ALL.map(|object| {
            (object, whole.objects(object).iter().map(|it| it.intersection(&usable)).collect())
        });
        let mut nodes = cluster("a", EIGHT);
        nodes[0].topology = Topology::new(levels, Vec::new()).into();
        let map = map(&requests(&format!("-hosts a -n {ranks} -pin {words}")), &nodes).unwrap();
        for rank in &map.shares[0].1.ranks {
            let cpus = rank.cpus.as_ref().unwrap();
            prop_assert!(!cpus.is_empty() && cpus.is_subset(&usable));
        }
    }
}
