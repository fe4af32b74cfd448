//! Which jobs an ending takes along, what status results, and what related jobs can do together.
//!
//! A job that must be ended takes the step `pause`, so the test would run out of time otherwise.

use crate::harness::{Library, Outcome, Pmix, Testbed};
use crate::steps::{Site, spawning_mpis, with_mpi, with_pmix};

/// Commands for the step `sh`: `$(outlive NAME)` waits for the end of the rank that ran `$(sign NAME)`.
const PRELUDE: &str = r#"
    sign() { echo "echo \$PPID >$1.new; mv $1.new $1"; }
    outlive() { echo "await test -e $1; await is_gone \$(<$1)"; }"#;

fn everywhere(text: &str) -> impl Iterator<Item = Outcome> {
    let text = format!("{PRELUDE}\n{text}");
    Site::local_and_remote().map(move |site| with_pmix(site.script(&text)).run())
}

#[test]
fn a_failure_takes_all_descendants() {
    let text = r#"
        set -- spawn 1 [ spawn 2 [ pause ] sh 'touch up' pause ] sh 'await test -e up; rm up'
        run -n 1 ./pmix_steps "$@" exit 5
        run -n 1 ./pmix_steps "$@" die"#;
    for site in Site::all() {
        let outcome = with_pmix(site.script(text)).run();
        outcome.lines(["status 5", "status 137"]).lacks("job 2");
    }
}

#[test]
fn a_failure_reaches_past_a_child_that_has_ended() {
    let text =
        "run -n 1 ./pmix_steps listen -145 spawn 1 notify=yes [ spawn 2 [ pause ] ] hear exit 5";
    for outcome in everywhere(text) {
        outcome.lines(["event -145, status 0", "status 5"]);
    }
}

#[test]
fn a_separate_child_survives_its_parents_failure() {
    let text = r#"run -n 1 ./pmix_steps sh "$(sign parent)" \
        spawn 2 separate=yes [ connect listen -7 hear say survived ] connect exit 5"#;
    for outcome in everywhere(text) {
        let heard = "event -7, rank 0, status 5";
        outcome.lines([heard, heard, "survived", "survived", "status 5"]);
    }
}

#[test]
fn children_run_on_after_their_parent_and_are_waited_for() {
    let text = r#"for key in "" separate=yes; do
        run -n 1 ./pmix_steps sh "$(sign parent)" spawn 2 $key [ sh "$(outlive parent)" say on ]
    done
    run -n 1 ./pmix_steps sh "$(sign parent)" spawn 1 [ sh "$(outlive parent)" exit 6 ]"#;
    for outcome in everywhere(text) {
        outcome.lines(["on", "on", "on", "on", "status 6"]);
    }
}

#[test]
fn a_child_spawned_as_not_separate_ends_with_its_parent() {
    for outcome in everywhere("run -n 1 ./pmix_steps spawn 3 separate=no [ pause ] say parent") {
        outcome.lines(["parent"]);
    }
}

#[test]
fn a_childs_failure_ends_the_jobs_still_connected_to_it() {
    let text = "
        run -n 1 ./pmix_steps spawn 2 [ connect on 1 [ exit 6 ] pause ] connect pause
        run -n 1 ./pmix_steps spawn 2 [ connect fence-both on 1 [ exit 7 ] pause ] connect fence-both pause
        run -n 1 ./pmix_steps spawn 2 [ await go exit 8 ] publish go 4 3 pause | grep status";
    for outcome in everywhere(text) {
        outcome.lines(["status 6", "status 7", "status 8"]);
        outcome.stderr_has("rank 1 of job 2");
    }
}

#[test]
fn a_disconnected_child_fails_alone_and_gives_the_status_unless_reported_separately() {
    let text = r#"
        set -- listen -145 spawn 2 notify=yes [ connect disconnect fence on 1 [ exit 6 ] pause ] \
            connect disconnect hear
        run -n 1 ./pmix_steps "$@"
        run -n 1 ./pmix_steps "$@" exit 3
        run -n 1 --report-child-jobs-separately ./pmix_steps "$@"
        run -n 1 --report-child-jobs-separately ./pmix_steps "$@" exit 3"#;
    for outcome in everywhere(text) {
        let ended = "event -145, status 6\n";
        let expected = format!("{ended}status 6\n{ended}status 6\n{ended}{ended}status 3\n");
        outcome.stdout(&expected).stderr_has("rank 1 of job 2");
    }
}

#[test]
fn a_parent_that_its_child_takes_along_is_no_success_even_when_reported_separately() {
    let text = "run -n 1 --report-child-jobs-separately ./pmix_steps spawn 1 [ connect exit 6 ] connect pause";
    for outcome in everywhere(text) {
        outcome.lines(["status 1"]).stderr_has("status 6");
    }
}

#[test]
fn a_childs_failure_spares_its_siblings_and_their_children() {
    let text = r#"run -n 1 ./pmix_steps listen -145 \
        spawn 1 [ spawn 1 [ sh 'await test -e go' say niece ] sh 'await test -e go' say sister ] \
        spawn 1 notify=yes [ connect disconnect exit 6 ] connect disconnect hear sh 'touch go'"#;
    for outcome in everywhere(text) {
        outcome.lines(["event -145, status 6", "sister", "niece", "status 6"]);
    }
}

#[test]
fn mpi_abort_in_a_parent_or_a_connected_child_ends_both() {
    needs!(Testbed);
    for mpi in spawning_mpis() {
        let script = Site::Ssh.script(
            "run -n 2 ./mpi_steps spawn 2 [ pause ] on 1 [ abort 7 ] pause
            run -n 2 ./mpi_steps spawn 2 [ on 1 [ abort 9 ] pause ] pause",
        );
        with_mpi(script, mpi).run().lines(["status 7", "status 9"]);
    }
}

#[test]
fn open_mpi_survives_a_child_from_which_it_has_disconnected() {
    for mpi in spawning_mpis().filter(|mpi| mpi.is_open_mpi()) {
        let script = Site::OneNode.script(&format!(
            r#"{PRELUDE}
            run -n 1 ./mpi_steps spawn 1 [ leave finalize sh "$(sign child)" exit 9 ] leave \
                sh "$(outlive child)" spawn 3 [ leave ] leave say parent"#
        ));
        with_mpi(script, mpi).run().lines(["parent", "status 9"]);
    }
}

#[test]
fn an_abort_of_named_ranks_ends_just_those() {
    let text = "run -n 4 ./pmix_steps listen -7 fence on 0 [ abort 9 13 ] on 1 [ pause ] on 3 [ pause ] \
        hear hear fence-of 02";
    for outcome in everywhere(text) {
        let heard = ["event -7, rank 1, status 9", "event -7, rank 3, status 9"];
        outcome.lines([&heard[..], &heard, &["status 9"]].concat());
    }
}

#[test]
fn a_parent_aborts_and_signals_its_children() {
    let text = "set -- listen -145 spawn 3 notify=yes separate=yes [ pause ]
        run -n 1 ./pmix_steps $@ abort 9 '' hear
        run -n 1 ./pmix_steps $@ signal 2 10 hear";
    for outcome in everywhere(text) {
        outcome.stdout("event -145, status 9\nstatus 9\nevent -145, status 138\nstatus 138\n");
    }
}

#[test]
fn related_jobs_fence_together_and_hear_each_others_events() {
    needs!(Testbed);
    for pmix in Pmix::installed() {
        let script = Site::Ssh.script(
            "run -n 1 ./pmix_steps listen -3001 \
                spawn 3 [ listen -3002 connect fence-both hear on 2 [ notify -3001 4 ] disconnect ] \
                connect fence-both notify -3002 4 hear disconnect",
        );
        let outcome = script.program(pmix, "pmix_steps").run();
        outcome.lines(["event -3001", "event -3002", "event -3002", "event -3002"]);
    }
}

#[test]
fn a_name_is_seen_within_its_range_for_as_long_as_it_persists() {
    needs!(Testbed);
    // Ranges: 2 node, 3 job, 4 session. Persistence: 0 for ever, 1 first read, 2 process, 3 job.
    let script = Site::Ssh.script(
        "run -n 1 ./pmix_steps listen -145 publish node 2 3 publish job 3 3 publish once 4 1 \
            spawn 1 host=node1 notify=yes [ lookup node lookup job publish kept 4 0 publish brief 4 2 ] hear \
            spawn 1 host=node2 notify=yes [ lookup node lookup once lookup once publish ended 4 3 ] hear \
            lookup job lookup kept lookup brief lookup ended within 1 await never | grep -v event",
    );
    with_pmix(script).run().stdout(
        "node: found\njob: -46\nnode: -46\nonce: found\nonce: -46\n\
         job: found\nkept: found\nbrief: -46\nended: -46\nnever: -24\n",
    );
}
