//! The descriptors on which ranks read and write.

use crate::harness::sh;

const KINDS: &str = "#!/bin/bash
if [[ -t 1 ]]; then echo terminal; elif [[ -p /dev/stdout ]]; then echo pipe; fi
[[ -p /dev/stderr ]]";

#[test]
fn stdout_is_a_terminal_unless_a_pipe_is_asked_for() {
    sh("rankrun -n 1 ./kinds && rankrun -n 1 --stdout pipe ./kinds")
        .executable("kinds", KINDS)
        .run()
        .ok()
        .stdout("terminal\npipe\n");
}

#[test]
fn ranks_get_pipes_once_the_terminals_have_run_out() {
    let script = "rankrun -n 5 --oversubscribe \
        bash -c './kinds; echo >>started; await has_lines 5 started'";
    sh(script)
        .set_up("mount -t devpts -o newinstance,max=2,ptmxmode=666 devpts /dev/pts")
        .set_up("mount --bind /dev/pts/ptmx /dev/ptmx")
        .executable("kinds", KINDS)
        .run()
        .ok()
        .lines(["terminal", "terminal", "pipe", "pipe", "pipe"]);
}

#[test]
fn every_byte_passes_unchanged_in_and_out() {
    let script = "head -c 3000000 /dev/urandom >data
        for kind in terminal pipe; do
            rankrun -n 1 --stdout $kind cat <data | cmp - data || fail $kind
        done";
    sh(script).run().ok();
}

#[test]
fn what_ranks_wrote_just_before_they_crashed_arrives() {
    let script = "rankrun -n 1 sh -c 'seq 20000; kill -SEGV $$' >out || echo $?
        seq 20000 | cmp - out";
    sh(script).run().ok().stdout("139\n");
}

#[test]
fn input_goes_on_to_the_other_ranks_when_one_has_exited() {
    let script = r#"head -c 5000000 /dev/zero |
        rankrun -n 3 --oversubscribe --stdin all \
            sh -c '[ $OMPI_COMM_WORLD_RANK = 1 ] || wc -c'"#;
    sh(script).run().ok().stdout("5000000\n5000000\n");
}

#[test]
fn a_quiet_rank_is_heard_beside_one_that_floods() {
    sh(
        "rankrun --oversubscribe --stdout pipe -n 1 yes : -n 1 sh -c 'sleep 0.2; echo quiet' |
        grep -m 1 quiet",
    )
    .run()
    .stdout("quiet\n");
}
