//! Daemons, keepers, launchers and whole nodes that die, stop or are cut off while a job runs.

use super::{Starter, assert_node2_was_lost, assert_reports, everywhere};
use crate::harness::Testbed;

#[test]
fn a_killed_daemon_is_blamed_and_not_the_ranks_that_miss_their_peer() {
    needs!(Testbed);
    // In the middle of a chain, so that node3 must be adopted before it can be told to stop.
    let script = r#"running --tree-width 1 --node-timeout 1h ./chatter
        kill -KILL "$(daemon_on node2)"; conclude"#;
    for outcome in everywhere(script) {
        assert_node2_was_lost(outcome.lacks("warning"));
    }
}

#[test]
fn a_crashed_node_is_missed_without_a_timeout() {
    needs!(Testbed);
    let script = "running --node-timeout 1h ./chatter; cluster crash node2; conclude";
    everywhere(script).for_each(|outcome| assert_node2_was_lost(&outcome));
}

#[test]
fn a_killed_keeper_and_a_terminated_daemon_are_named() {
    needs!(Testbed);
    let script = r#"
        running ./waiter; kill -KILL "$(keeper_on node2)"; conclude || echo $?; await is_idle node2
        running ./waiter; kill -TERM "$(daemon_on node2)"; conclude || echo $?"#;
    for outcome in everywhere(script) {
        let reports = [
            "the job was ended, because node2 was lost: rankrun's keeper",
            "the job was ended, because node2 was lost: the daemon got SIGTERM",
        ];
        assert_reports(outcome.stdout(&"up\nup\nup\n1\n".repeat(2)), &reports);
    }
}

#[test]
fn a_killed_srun_is_blamed_and_not_the_nodes() {
    needs!(Testbed);
    let script = r#"running ./waiter; kill -KILL "$(pgrep -x -P $job srun)"; exits 1 conclude
        run_until_cleared"#;
    let outcome = Starter::Slurm.script(script).run();
    assert_reports(outcome.ok(), &["the job was ended"]);
    outcome.stderr_has("the srun that ran its daemon was killed by signal 9");
}

#[test]
fn a_killed_launcher_leaves_nothing_on_any_node() {
    needs!(Testbed);
    for program in ["./chatter", "./waiter"] {
        let script = format!("running --tree-width 1 {program}; kill -KILL $job; conclude");
        for outcome in everywhere(&script) {
            outcome.status(137);
        }
    }
}

#[test]
fn a_node_that_is_cut_off_ends_its_ranks_by_itself() {
    needs!(Testbed);
    let script = r#"running --node-timeout 2 ./waiter
        cluster cut node2
        await is_gone $job; await is_idle node2
        cluster heal node2; conclude"#;
    everywhere(script).for_each(|outcome| assert_node2_was_lost(&outcome));
}

#[test]
fn a_stopped_daemon_is_reported_and_the_job_goes_on() {
    needs!(Testbed);
    let script = r#"running --node-timeout 1 ./waiter
        daemon=$(daemon_on node2); kill -STOP "$daemon"
        await has_lines 1 err 'the daemon on node2 has not answered'
        sleep 1.5; kill -CONT "$daemon"
        await has_lines 1 err 'the daemon on node2 answers again'
        release"#;
    for outcome in everywhere(script) {
        outcome.ok().lines([["up"; 3], ["done"; 3]].concat());
    }
}

#[test]
fn ctrl_c_works_while_a_daemon_is_stopped_or_cut_off() {
    needs!(Testbed);
    let script = r#"running --node-timeout 1h --grace 1 ./waiter
        daemon=$(daemon_on node2); eval "$1"
        kill -INT $job; await has_lines 1 err 'another Ctrl-C'; eval "$2"
        await is_gone $job
        kill -CONT "$daemon" 2>/dev/null || true; cluster heal node2; conclude"#;
    for (starter, fault, insistence) in [
        (Starter::Ssh, "kill -STOP $daemon", ""),
        (Starter::Slurm, "kill -STOP $daemon", "kill -INT $job"),
        (Starter::Ssh, "cluster cut node2", "kill -INT $job"),
    ] {
        let outcome = starter.script(script).args([fault, insistence]).run();
        outcome.status(130).stderr_has("was ended on signal 2");
        outcome.stderr_has("node2 has not confirmed that its ranks are gone");
    }
}

#[test]
fn a_job_outlives_its_ssh() {
    needs!(Testbed);
    let script = r#"running ./waiter
        kill -KILL $(pgrep -x -P $job ssh)
        has_no_login() { ! pgrep -u user -x sshd >/dev/null; }; await has_no_login
        release"#;
    let outcome = Starter::Ssh.script(script).run();
    outcome.ok().lines([["up"; 3], ["done"; 3]].concat());
}

#[test]
fn an_allocation_that_is_cancelled_leaves_nothing() {
    needs!(Testbed);
    let script = "running ./waiter; scancel $SLURM_JOB_ID; conclude";
    let outcome = Starter::Slurm.script(script).run();
    outcome.check(outcome.status != 0, "expected a failure");
    outcome.stderr_has("SIGTERM");
}
