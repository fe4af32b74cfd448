//! Hosts that are sick, silent, drained, added and removed.

use super::in_dvm;
use crate::harness::{Script, Testbed};

/// `state HOST WORD` is whether `dvm ps` shows the host so.
fn on_three_nodes(script: &str) -> Script {
    in_dvm(&format!(
        r#"state() {{ rankrun dvm ps | grep -q "^$1  *$2"; }}
        daemon() {{ rankrun dvm ps | awk -v host=$1 '$1 == host {{ print $NF }}'; }}
        {script}"#
    ))
    .env("dvm", "-H node1:2,node2:2,node3:2")
    .nodes(3)
}

#[test]
fn a_program_that_one_node_lacks_runs_on_the_others() {
    needs!(Testbed);
    let outcome = on_three_nodes(
        r#"prun -n 1 /srv/job
        rankrun dvm batch -q -o out --array 1-60 -- /srv/job
        state node1 'set aside'; cat out/*.out | sort -u
        exits 127 prun -n 1 ./nowhere
        rankrun dvm resume node1; prun -n 1 hostname"#,
    )
    .set_up(
        r"for node in node2 node3; do cluster exec $node sh -c 'mount -t tmpfs tmpfs /srv
            printf \#!/bin/sh\\nsleep\ 0.05\;hostname >/srv/job; chmod +x /srv/job'; done",
    )
    .run();
    outcome.ok().stdout("node2\nnode2\nnode3\nnode1\n");
    let messages = outcome.stderr.matches("node1 is set aside").count();
    outcome.check(messages == 1, "expected one message");
}

#[test]
fn a_node_on_which_jobs_fail_is_set_aside_and_they_are_retried_elsewhere() {
    needs!(Testbed);
    let outcome = on_three_nodes(
        r#"exits 1 rankrun dvm batch -q --array 1-60 -- false 2>/dev/null
        state node1 up; state node2 up; state node3 up; rankrun dvm resume 'node[1-3]'
        rankrun dvm batch -q -o out --retries 1 --array 1-60 -- sh -c 'test $(hostname) != node2 && sleep 0.05'
        grep -c '"status":1' out/journal.jsonl"#,
    )
    .run();
    outcome.ok().stderr_has("node2 is set aside");
    let failures: u32 = outcome.stdout.trim().parse().unwrap();
    outcome.check(failures < 30, "the node used up the batch");
}

#[test]
fn a_silent_node_gets_no_jobs_and_pterm_names_it() {
    needs!(Testbed);
    on_three_nodes(
        r#"pid=$(daemon node1); kill -STOP $pid; await state node1 unresponsive
        prun -n 1 hostname
        start prun -n 1 -H node1 hostname 2>err; await grep -q 'without node1 (unresponsive)' err
        kill -CONT $pid; wait $!
        kill -STOP $pid; await state node1 unresponsive
        exits 1 pterm; kill -CONT $pid; await is_gone $pid"#,
    )
    .env("dvm", "-H node1:2,node2:2 --node-timeout 1")
    .run()
    .ok()
    .stdout("node2\nnode1\n")
    .stderr_has("its daemons on node1 do not answer");
}

#[test]
fn hosts_are_drained_resumed_removed_and_added() {
    needs!(Testbed);
    on_three_nodes(
        r#"hold first -n 1; first=$!; await test -e first.up; pid=$(daemon node1)
        rankrun dvm drain node1; state node1 drained; prun hostname
        start prun -n 4 true 2>err; await grep -q 'without node1 (drained)' err
        prun -n 1 hostname; rankrun dvm kill 3; rankrun dvm resume node1; prun -n 1 hostname
        start rankrun dvm remove node1; await state node1 leaving
        touch first.go; wait $first; wait $!; await is_gone $pid; exits 1 state node1 ''
        prun -n 1 hostname
        rankrun dvm add node1:1 node3:1 head:1; prun hostname | sort | xargs
        rankrun dvm remove head node2; prun hostname | sort | xargs
        exits 1 rankrun dvm drain node1 node7; state node1 up
        exits 1 rankrun dvm add node7; prun -n 1 hostname"#,
    )
    .env("dvm", "-H node1:2,node2:2 --tree-width 1")
    .run()
    .ok()
    .stdout("node2\nnode2\nnode2\nnode1\nnode2\nhead node1 node2 node2 node3\nnode1 node3\nnode1\n")
    .stderr_has("node7 is not a host of this DVM");
}
