//! Jobs beside one another, and which hosts need a daemon.

use rankrun_placement::*;

use crate::support::*;

#[test]
fn a_job_waits_only_if_it_would_fit_on_idle_nodes() {
    let mut nodes = cluster("a\nb", "core:2 pu:1");
    assert_eq!(start(&mut nodes, "-n 3").unwrap(), "a:0 a:1 b:0");
    assert!(start(&mut nodes, "-n 2").unwrap_err().is_busy());
    assert!(start(&mut nodes, "-N 1").unwrap_err().is_busy());
    let never = start(&mut nodes, "-n 5").unwrap_err();
    assert!(
        !never.is_busy() && never.to_string().contains("4 free"),
        "{never}"
    );
    assert_eq!(start(&mut nodes, "").unwrap(), "b:1");
    assert!(start(&mut nodes, "").unwrap_err().is_busy());
}

#[test]
fn cores_bound_to_another_job_are_left_alone() {
    let mut nodes = cluster("a", EIGHT);
    assert_eq!(
        start(&mut nodes, "-n 1 --cpus-per-proc 3").unwrap(),
        "a:0-2"
    );
    assert_eq!(
        start(&mut nodes, "-n 2 --bind-to package").unwrap(),
        "a:3 a:4-7"
    );
    for line in ["-n 1", "-n 1 --bind-to core", "--rankfile rank_0=a_slot=5"] {
        assert!(start(&mut nodes, line).unwrap_err().is_busy(), "{line}");
    }
    assert_eq!(start(&mut nodes, "--spawned -n 1").unwrap(), "a:-");
    assert_eq!(
        start(&mut nodes, "-n 1 --bind-to core --oversubscribe").unwrap(),
        "a:0"
    );
}

#[test]
fn slots_beyond_the_cores_run_unbound() {
    let mut nodes = cluster("a slots=3", "core:2 pu:1");
    assert_eq!(start(&mut nodes, "-n 2").unwrap(), "a:0 a:1");
    assert_eq!(start(&mut nodes, "-n 1").unwrap(), "a:-");
}

#[test]
fn oversubscribed_jobs_go_to_the_least_loaded_host() {
    let mut nodes = cluster("a slots=1\nb slots=1", EIGHT);
    let hosts = [(); 4].map(|()| start(&mut nodes, "-n 1 --oversubscribe").unwrap());
    assert_eq!(hosts, ["a:-", "b:-", "a:-", "b:-"]);
}

#[test]
fn gpus_are_held_until_given_back() {
    let mut nodes = nodes(
        cluster("a", EIGHT)
            .into_iter()
            .map(|node| node.host)
            .collect(),
        &topology(EIGHT, &["0-3", "4-7"]),
    );
    let job = "-n 1 --gpus-per-proc 1";
    let (_, share) = map(&requests(job), &nodes).unwrap().shares.remove(0);
    nodes[0].used.take(&share);
    assert_eq!(start(&mut nodes.clone(), job).unwrap(), "a:4/1");
    assert!(
        start(&mut nodes, "-n 1 --gpus-per-proc 2")
            .unwrap_err()
            .is_busy()
    );
    nodes[0].used.give_back(&share);
    assert_eq!(nodes[0].used, Usage::default());
}

#[test]
fn jobs_that_may_share_gpus_spread_evenly_over_all_hosts() {
    for (hosts, job, jobs, each) in [
        ("a slots=64", "-n 1 --gpus-per-proc 1", 8, 2),
        ("a slots=64", "-n 1 --gpus-per-proc 1 --map-by core", 12, 3),
        ("a slots=64", "-n 1 --gpus-per-proc 3", 4, 3),
        ("a slots=64", "-n 3 --gpus-per-proc 1", 4, 3),
        ("a slots=64\nb slots=64", "-n 1 --gpus-per-proc 1", 24, 3),
        ("a slots=64", "-n 6 --map-by device=gpu:shared", 2, 3),
    ] {
        let hosts = cluster(hosts, EIGHT).into_iter().map(|node| node.host);
        let gpus = ["0-3", "0-3", "4-7", "4-7"];
        let mut nodes = nodes(hosts.collect(), &topology(EIGHT, &gpus));
        let mut ranks_on = vec![[0; 4]; nodes.len()];
        let job = format!("{job} --oversubscribe");
        for _ in 0..jobs {
            for (node, share) in map(&requests(&job), &nodes).unwrap().shares {
                nodes[node].used.take(&share);
                for &gpu in share.ranks.iter().flat_map(|rank| &rank.gpus) {
                    ranks_on[node][usize::from(gpu)] += 1;
                }
            }
        }
        assert_eq!(ranks_on, vec![[each; 4]; nodes.len()], "{job}");
    }
}

#[test]
fn a_lost_host_gets_no_rank() {
    let mut nodes = cluster("a slots=0 max_slots=0\nb slots=1", EIGHT);
    for line in [
        "-n 2 --oversubscribe",
        "-n 2 --map-by node:oversubscribe",
        "-n 2 -ppn 1",
        "-hosts a,b -n 2",
    ] {
        assert_eq!(
            start(&mut nodes.clone(), line).unwrap(),
            "b:- b:-",
            "{line}"
        );
    }
    assert!(start(&mut nodes, "--oversubscribe --rankfile rank_0=a").is_err());
    assert!(start(&mut nodes, "--oversubscribe -H a").is_err());
}

#[test]
fn a_selection_picks_from_the_allocation() {
    let nodes = cluster("a.x.org slots=3\nb slots=3\nhead slots=1", EIGHT);
    let place = |line| start(&mut nodes.clone(), line).map_err(|error| error.to_string());
    assert_eq!(place("-H b,a").unwrap(), "b:0 a.x.org:0");
    assert_eq!(place("-H B.x.org -n 3").unwrap(), "b:0 b:1 b:2");
    assert_eq!(place("-H +n1:2").unwrap(), "b:0 b:1");
    assert_eq!(place("-H ^a,^b").unwrap(), "head:0");
    assert_eq!(place("-H localhost,b --map-by :nolocal").unwrap(), "b:0");
    assert!(place("-H b:2 -n 3").unwrap_err().contains("2 free"));
    assert!(
        place("-H a.y.org")
            .unwrap_err()
            .contains("a.y.org is not among")
    );
    assert!(place("-H +n3").unwrap_err().contains("+n3"));
    assert!(place("-H +e:4").unwrap_err().contains("there are 3"));
}

#[test]
fn daemons_are_wanted_where_ranks_may_go_or_slots_are_unknown() {
    let wanted_of = |hostfile, line| {
        wanted(
            &requests(line),
            &HostSelection::from_list(hostfile).unwrap().hosts(),
        )
        .unwrap()
    };
    assert_eq!(wanted_of("a:4,b:4,c:4", "-n 4 --bind-to none"), [0]);
    assert_eq!(wanted_of("a:4,b:4,c:4", "-n 2"), [0, 1]);
    assert_eq!(wanted_of("a:4,b:4,c:4", "-H c,a"), [0, 2]);
    assert_eq!(wanted_of("a:4,b:4,c:*", "-n 1"), [0, 1, 2]);
    assert_eq!(wanted_of("a:4,b:4,c:4", "--spawned -n 1"), [0, 1, 2]);
}

#[test]
fn a_child_inherits_limits_but_not_the_layout() {
    let child = requests("--map-by ppr:2:node:PE=2:oversubscribe:hwtcpus --bind-to none")[0]
        .policy
        .for_child();
    let expected = Policy {
        spawned: true,
        ..requests("--oversubscribe --use-hwthread-cpus --bind-to none")[0]
            .policy
            .clone()
    };
    assert_eq!(child, expected);
}
