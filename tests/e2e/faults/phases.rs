//! A daemon dies while the job starts, waits in a fence, spawns or ends.

use super::{Starter, assert_node2_was_lost, assert_reports};
use crate::harness::{Mpi, Pmix, Testbed};

/// A daemon that works, but on node3 not before there is a file `late`.
const LATE_DAEMON: &str = r#"#!/bin/bash
here=${0%/*}
if [[ $HOSTNAME == node3 ]]; then
    touch "$here/held"
    until [[ -e $here/late ]]; do sleep 0.05; done
fi
exec "$here/rankrun" "$@""#;

/// Waits until node2's daemon is ready for ranks.
const HAS_REPORTED: &str = r#"await has_lines 1 err '@0,2\] STATE RUNNING'"#;

#[test]
fn during_the_launch_no_slower_daemon_is_waited_for() {
    needs!(Testbed);
    let script = format!(
        r#"begin --launch-agent $PWD/daemon --launch-timeout 1h --mca state_base_verbose 5 touch ran
        {HAS_REPORTED}; await test -e held
        kill -KILL "$(daemon_on node2)"; await is_gone $job
        touch late; conclude"#
    );
    for starter in Starter::BOTH {
        let outcome = starter
            .script(&script)
            .executable("daemon", LATE_DAEMON)
            .run();
        assert_node2_was_lost(outcome.check(!outcome.path("ran").exists(), "a rank ran"));
    }
}

#[test]
fn during_a_fence_the_ranks_that_wait_are_not_blamed() {
    needs!(Testbed);
    let script = r#"begin ./latecomer 1 1000
        in_fence() { (($("${as_user[@]}" ./rankrun status | grep -c 'a fence') == 2)); }
        await in_fence
        kill -KILL "$(daemon_on node2)"; conclude"#;
    for starter in Starter::BOTH {
        let script = starter.script(script).program(Mpi::OpenMpi4, "latecomer");
        assert_node2_was_lost(&script.run());
    }
}

#[test]
fn during_a_spawn_the_parent_gets_an_error() {
    needs!(Testbed);
    // The children are due on node2, whose daemon is there already, and stopped.
    let script = r#"rankrun() { "${as_user[@]}" ./rankrun "$@"; }
        rankrun dvm start --no-ready-msg -H node1:1,node2:2 || fail
        daemon=$(daemon_on node2); kill -STOP "$daemon"
        rankrun --dvm search -n 1 --bind-to none ./pmix_services parent >out 2>err &
        job=$!
        is_spawning() { rankrun status | grep -q pmix_services.child; }; await is_spawning
        kill -KILL "$daemon"; conclude || echo $?; rankrun dvm stop >/dev/null"#;
    for starter in Starter::BOTH {
        let script = starter.script(script).program(Pmix::V4, "pmix_services");
        let outcome = script.run();
        assert_reports(outcome.stdout("1\n"), &["rank 0 on node1"]);
        outcome.stderr_has("rank 0 could not spawn a job");
        outcome.stderr_has("node2 was lost");
    }
}

#[test]
fn during_teardown_the_first_cause_stands() {
    needs!(Testbed);
    let rank = r#"#!/bin/bash
        trap 'echo >>saving; [[ $HOSTNAME == node2 ]] || exit' TERM
        echo up
        until [[ -e go && $HOSTNAME == node1 ]]; do sleep 0.05 & wait; done; exit 3"#;
    let script = r#"running --failure-grace 1h ./rank; touch go
        await has_lines 2 saving
        kill -KILL "$(daemon_on node2)"; conclude"#;
    for starter in Starter::BOTH {
        let script = starter.script(script).executable("rank", rank);
        let outcome = script.set_up("install -m 666 /dev/null saving").run();
        assert_reports(outcome.status(3), &["rank 0 on node1"]);
        outcome.stderr_has("node2 was lost while the job was ending");
    }
}
