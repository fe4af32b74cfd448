//! Nodes as users find them: without privileges, with filtered system calls, short of room.

use super::{Starter, assert_reports, everywhere};
use crate::harness::Testbed;

#[test]
fn mpi_runs_for_a_user_without_privileges_even_with_newer_system_calls_denied() {
    needs!(Testbed);
    let script = r#"touch go; run id -un; run ./chatter
        launcher=(./deny EPERM "${launcher[@]}" --launch-agent "$PWD/deny EPERM $PWD/rankrun")
        run --tree-width 1 sh -c 'grep Seccomp: /proc/self/status; ./chatter'"#;
    for starter in Starter::BOTH {
        let outcome = starter.script(script).plain_program("deny").run();
        let lines = ["user", "up", "done", "Seccomp:\t2", "up", "done"];
        outcome.ok().lines(lines.repeat(3)).stderr("");
    }
}

#[test]
fn a_node_with_no_room_for_scratch_files_is_named() {
    needs!(Testbed);
    let script = r#"
        for place in /tmp /var/tmp; do
            cluster exec node2 sh -c "mount --rbind $place $place && mount -o remount,bind,ro $place"
        done
        cluster exec node2 mount -o remount,size=4k /dev/shm
        run true"#;
    for outcome in everywhere(script) {
        let report = "the program never started on node2: cannot make a scratch directory";
        assert_reports(outcome.status(1), &[report]);
        outcome.stderr_has("/tmp: Read-only file system");
        outcome.stderr_has("/dev/shm: No space left on device");
    }
}

#[test]
fn a_node_that_is_short_of_descriptors_is_named() {
    needs!(Testbed);
    let daemon = r#"#!/bin/bash
        [[ $HOSTNAME != node2 ]] || ulimit -n 60
        exec "${0%/*}/rankrun" "$@""#;
    let script = r#""${as_user[@]}" ./rankrun --launch-agent $PWD/daemon -H node1:1,node2:20 \
        -n 21 --oversubscribe sleep 1000"#;
    let script = Starter::Ssh.script(script).executable("daemon", daemon);
    let outcome = script.run();
    assert_reports(outcome.status(126), &["rank"]);
    outcome.stderr_has("on node2 never started");
    outcome.stderr_has("Too many open files");
}
