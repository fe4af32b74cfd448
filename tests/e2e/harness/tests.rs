//! The harness catches what it promises to catch.

use super::*;

#[test]
fn a_script_gets_its_inputs_and_its_results_come_back() {
    sh(r#"echo "$1 $WORD $(cat - in/file) $(hostname)"; ./tool >out; echo oops >&2; exit 3"#)
        .args(["one two"])
        .env("WORD", "three")
        .stdin("fo")
        .file("in/file", "ur")
        .executable("tool", "#!/bin/sh\necho ran")
        .run()
        .status(3)
        .stdout("one two three four head\n")
        .stderr("oops\n");
}

#[test]
fn a_failed_middle_step_ends_the_script_and_fails_its_test() {
    for (step, expected) in [
        ("false", "line 2 of script gave status 1: false"),
        ("f() { (exit 3); }; f", "line 2 of script gave status 3"),
        ("f() { false; touch after; }; f", "status 1: false"),
        ("{ false; touch after; } | cat; exit", "status 1: false"),
        ("exits 2 false", "expected status 2, not 1, of: false"),
        ("exits 1 true", "expected status 1, not 0, of: true"),
        (
            "bash $TESTS/e2e/harness/run.sh nested; exit",
            "line 1 of nested",
        ),
    ] {
        let script = sh(format!("true\n{step}; touch after")).file("nested", "false; touch after");
        let (outcome, complaint) = script.run_unjudged();
        outcome.check(complaint.contains(expected), complaint);
        outcome.check(!outcome.path("after").exists(), "the script went on");
    }
}

#[test]
fn an_expected_failure_and_that_of_the_last_step_fail_no_test() {
    sh("trap 'echo cleaned' EXIT; f() { sh -c 'exit 4'; }; exits 4 f; f")
        .run()
        .status(4)
        .stdout("cleaned\n");
}

#[test]
fn a_script_that_hangs_fails_its_test() {
    let (_, complaint) = sh("sleep 1000").timeout(1).run_unjudged();
    assert!(complaint.contains("ran out of time"), "{complaint}");
}

#[test]
fn whatever_is_left_on_any_host_fails_the_test() {
    needs!(Testbed);
    let script = "mkdir /tmp/here
        ssh node1 touch /tmp/there /dev/shm/segment
        ssh node2 'sleep 1000 &>/dev/null &'";
    let (outcome, complaint) = sh(script).nodes(2).run_unjudged();
    outcome.ok();
    for left in ["head: here", "node1: there", "node1: segment", "sleep 1000"] {
        assert!(complaint.contains(left), "{complaint}");
    }
}

#[test]
fn nodes_see_the_script_s_files_unless_told_otherwise() {
    needs!(Testbed);
    let script = || sh("ssh node1 cat $PWD/file").file("file", "").nodes(1);
    script().run().ok();
    script().unshared_files().run().status(1);
}
