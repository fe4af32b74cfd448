//! Which waiting job starts next, and where.

use super::in_dvm;
use crate::harness::{Testbed, sh};

#[test]
fn a_short_job_passes_a_large_one_only_if_the_time_limits_allow() {
    in_dvm(
        r#"hold first -n 1 --timeout 10m; await test -e first.up
        start prun -n 2 sh -c 'echo wide >>order'; await listed 1 queued
        start prun -n 1 --timeout 20m sh -c 'echo long >>order'; await listed 2 queued
        prun -n 1 --timeout 5m sh -c 'echo short >>order'
        touch first.go; wait; cat order"#,
    )
    .run()
    .stdout("short\nwide\nwide\nlong\n");
}

#[test]
fn a_job_for_an_idle_host_does_not_wait_and_one_that_fits_a_node_gets_one() {
    needs!(Testbed);
    in_dvm(
        r#"hold first -n 1 -H head; await test -e first.up
        start prun -n 2 -H head:2 true; await listed 1 queued
        prun -n 1 -H node1 hostname
        rankrun dvm kill 2; prun -n 2 hostname; prun -n 2 --map-by core hostname | sort
        touch first.go; wait"#,
    )
    .env("dvm", "-H head:2,node1:2")
    .nodes(1)
    .run()
    .stdout("node1\nnode1\nnode1\nhead\nnode1\n");
}

#[test]
fn a_batch_fills_idle_slots_with_later_lines_unless_it_is_to_keep_its_order() {
    in_dvm(
        r#"printf '%s\n' "bash -c 'await test -e go'" '-n 2 true' 'touch passed' >jobs
        start rankrun dvm batch -q --keep-order jobs; await listed 2 queued
        [[ ! -e passed ]]; touch go; wait $!; rm go passed
        start rankrun dvm batch -q jobs; await test -e passed; touch go; wait $!"#,
    )
    .run()
    .ok();
}

#[test]
fn a_prun_in_a_job_runs_if_it_can_and_fails_if_it_could_only_wait_for_ever() {
    in_dvm(
        r#"exits 1 prun -n 1 prun -n 2 true
        start prun -n 1 bash -c 'await test -e go; prun -n 1 echo inner'; await listed 1 running
        start prun -n 2 echo wide; await listed 1 queued; touch go; wait
        both='touch up$PMIX_NAMESPACE; await has_two; prun -n 1 echo one of two'
        has_two() { (($(ls up* | wc -l) == 2)); }; export -f has_two
        prun -n 1 bash -c "$both" & prun -n 1 bash -c "$both" & wait"#,
    )
    .run()
    .lines(["inner", "wide", "wide", "one of two"])
    .stderr_has("this job would wait for ever: job 1 started it");
}

#[test]
fn more_waiting_clients_than_the_head_has_descriptors_all_get_their_turn() {
    sh(
        r#"(ulimit -n 100; rankrun dvm start --no-ready-msg -H head:2); trap pterm EXIT
        start prun -n 2 bash -c 'touch up; await test -e go'; await test -e up
        for _ in {1..120}; do start prun -n 1 echo ran >>out; done
        queued() { (($(rankrun dvm ps | grep -c queued) >= 20)); }; await queued
        touch go; wait; wc -l <out"#,
    )
    .run()
    .ok()
    .stdout("120\n");
}

/// The error is what a client gets whose connection the head has shed.
#[test]
fn a_client_that_is_cut_off_before_its_greeting_dials_again() {
    in_dvm(
        r#"cut_off() { strace -o calls -e inject=sendto:error=EPIPE:when=1 "$@"; grep -q INJECTED calls; }
        cut_off prun -n 1 echo ran; cut_off rankrun dvm ps >/dev/null"#,
    )
    .run()
    .ok()
    .stdout("ran\n");
}

#[test]
fn a_variable_sends_mpirun_to_the_dvm() {
    in_dvm(
        r#"export RANKRUN_DVM=search
        mpiexec -n 2 printenv PMIX_NAMESPACE | grep -c '^prte-head-.*@1$'
        RANKRUN_DVM= mpirun -n 1 printenv PMIX_NAMESPACE | cut -d- -f1
        exits 1 env RANKRUN_DVM=yes mpirun true"#,
    )
    .run()
    .ok()
    .stdout("2\nprterun\n")
    .stderr_has("RANKRUN_DVM: expected search");
}

#[test]
fn a_batch_within_a_job_keeps_its_order_too() {
    in_dvm(
        r#"printf '%s\n' "bash -c 'await test -e go'" '-n 2 true' 'touch passed' >jobs
        start prun -n 1 rankrun dvm batch -q --keep-order jobs; await listed 2 queued
        [[ ! -e passed ]]; touch go; wait $!; ls passed"#,
    )
    .env("dvm", "-H head:3")
    .run()
    .ok();
}
