//! `rankrun doctor` on healthy and on broken hosts.

use crate::harness::{Outcome, Testbed, sh};
use crate::trace::with_troubled_hosts;

/// The host's row of the table, with one space between words.
#[track_caller]
fn row(outcome: &Outcome, host: &str) -> String {
    let mut rows = outcome
        .stdout
        .lines()
        .map(|line| Vec::from_iter(line.split_whitespace()));
    let row = rows.find(|row| row.first() == Some(&host));
    outcome.check(row.is_some(), format!("no row for {host}"));
    row.unwrap().join(" ")
}

#[track_caller]
fn assert_result(outcome: &Outcome, host: &str, result: &str) {
    let holds = row(outcome, host).starts_with(&format!("{host} {result}"));
    outcome.check(holds, format!("{host} is not {result}"));
}

#[test]
fn without_hosts_this_one_is_checked_with_the_limits_that_a_rank_gets() {
    let outcome = sh("ulimit -n 777; rankrun doctor").run();
    outcome
        .ok()
        .stdout_has("a low limit on open files on head")
        .stdout_has("1 of 1 host can run jobs");
    assert!(row(&outcome, "head").contains(" 777 "));
}

#[test]
fn healthy_hosts_get_a_time_for_each_step() {
    needs!(Testbed);
    let outcome = sh("rankrun doctor --hostfile /run/cluster/hostfile")
        .nodes(3)
        .run();
    outcome
        .ok()
        .stdout_has("3 of 3 hosts can run jobs")
        .lacks("FAILED");
    assert!(
        row(&outcome, "HOST").starts_with("HOST RESULT LOOKUP LOGIN CONNECT TOPOLOGY CPUS TMP SHM")
    );
    for host in ["node1", "node2", "node3"] {
        let row = row(&outcome, host);
        let times = row.split(' ').filter(|word| ["ms", "s"].contains(word));
        assert_eq!(times.count(), 5, "{row}");
    }
}

#[test]
fn a_list_selects_from_the_hostfile_as_it_does_for_a_job() {
    let script = sh("rankrun doctor --hostfile hosts -H localhost");
    let outcome = script.file("hosts", "nowhere\nlocalhost\n").run();
    outcome.ok().stdout_has("1 of 1 host").lacks("nowhere");
}

#[test]
fn each_bad_host_gets_its_own_verdict_and_hides_no_other() {
    needs!(Testbed);
    let set_up = r#"
        cluster crash node1
        cluster cut node2
        cluster exec node3 mount -t tmpfs -o size=8m tmpfs /dev/shm"#;
    let script = "exits 1 rankrun doctor --launch-timeout 8 -H node1,nowhere,node2,node3,node4
        cluster heal node2";
    let outcome = sh(script).set_up(set_up).nodes(4).run();
    outcome.ok().stdout_has("2 of 5 hosts can run jobs");
    assert_result(&outcome, "nowhere", "FAILED: name lookup");
    assert_result(&outcome, "node1", "FAILED: login");
    assert_result(&outcome, "node2", "FAILED: login");
    assert_result(&outcome, "node3", "warning");
    outcome
        .stdout_has("check the spelling of nowhere")
        .stdout_has("Connection refused")
        .stdout_has("little space in /dev/shm, through which ranks talk, on node3\n")
        .lacks("rankrun doctor");
    assert!(outcome.stdout.matches("try:").count() >= 4);
}

#[test]
fn a_daemon_that_cannot_start_or_has_no_scratch_space_is_told_from_a_failed_login() {
    needs!(Testbed);
    let outcome = sh("rankrun doctor --launch-agent /missing/rankrun -H node1")
        .nodes(1)
        .run();
    assert_result(outcome.status(1), "node1", "FAILED: daemon start");

    let set_up = "mkdir scratch; cluster exec node1 mount -t tmpfs -o ro tmpfs \"$PWD/scratch\"";
    let outcome = sh("rankrun doctor --tmpdir scratch -H node1,node2")
        .set_up(set_up)
        .nodes(2)
        .run();
    outcome
        .status(1)
        .stdout_has("1 of 2 hosts")
        .stdout_has("--tmpdir");
    assert_result(&outcome, "node1", "FAILED: temporary space");
}

#[test]
fn a_wrong_clock_and_a_slow_lookup_are_warned_of() {
    needs!(Testbed);
    let script = r#"SLOW_NAME=node1 LD_PRELOAD=$troubled rankrun doctor --launch-agent "$skewed" -H node1,node2"#;
    with_troubled_hosts(script)
        .nodes(2)
        .run()
        .ok()
        .stdout_has("a slow name lookup on node1\n")
        .stdout_has("a clock that differs from this host's on node2\n");
}

#[test]
fn a_login_that_fails_before_the_lookup_ends_leaves_no_time_blank() {
    let script =
        "SLOW_NAME=far LD_PRELOAD=$troubled rankrun doctor --mca plm_rsh_agent false -H far";
    let outcome = with_troubled_hosts(script).run();
    let row = row(outcome.status(1), "far");
    let times = row.split(' ').filter(|word| ["ms", "s"].contains(word));
    assert_eq!(times.count(), 2, "{row}");
}

#[test]
fn a_firewall_between_the_daemons_is_warned_of() {
    needs!(Testbed);
    let set_up = "cluster exec node2 nft 'add table ip wall;
        add chain ip wall in { type filter hook input priority 0; };
        add rule ip wall in iifname eth0 tcp dport != 22 drop'";
    let outcome = sh("rankrun doctor -H node1,node2")
        .set_up(set_up)
        .nodes(2)
        .run();
    outcome.ok().stdout_has("a blocked TCP port on node2\n");
    assert!(row(&outcome, "node2").contains("through ssh"));
}

#[test]
fn the_hosts_of_a_slurm_allocation_are_checked_through_srun() {
    needs!(Testbed);
    let outcome = sh("salloc -Q -N2 rankrun doctor").nodes(2).slurm().run();
    outcome.ok().stdout_has("2 of 2 hosts can run jobs");
}
