//! `dvm submit`, `dvm wait`, `dvm logs` and `dvm ps --all`.

use serde_json::Value;

use super::in_dvm;

#[test]
fn a_submitted_job_runs_on_and_its_status_and_output_are_kept() {
    let outcome = in_dvm(
        r#"job=$(rankrun dvm submit -n 1 -l bash -c 'echo one; await test -e go; echo two >&2; seq 99999; exit 3')
        start rankrun dvm logs -f $job >followed 2>&1; await grep -q one followed
        rankrun dvm logs $job; touch go; exits 3 rankrun dvm wait $job
        tail -1 prte-head-*-$job.out; wait $!; grep -c -e two -e 99999 followed
        exits 3 rankrun dvm wait $job; rankrun dvm ps --all --json >ps.json"#,
    )
    .run();
    (outcome.ok())
        .stdout("[0] one\n[0] 99999\n2\n")
        .stderr_has("job 1 (status 3): rank 0 on head");
    let job = &outcome.file("ps.json").parse::<Value>().unwrap()["finished"][0];
    assert_eq!((&job["status"], &job["hosts"]), (&3.into(), &"head".into()));
    assert!(job["cpu_time"].as_f64() > Some(0.0) && job["peak_memory"].as_u64() > Some(1 << 20));
}

#[test]
fn a_job_starts_after_anothers_success_and_holds_up_nobody_meanwhile() {
    in_dvm(
        r#"submit() { rankrun dvm submit -n 1 "$@"; }
        good=$(submit bash -c 'await test -e go; echo made >file'); bad=$(submit --after $good false)
        reader=$(submit --after $good cat file); never=$(submit --after $good,$bad touch ran)
        prun -n 1 touch go
        rankrun dvm wait $reader; rankrun dvm logs $reader
        exits 1 rankrun dvm wait $never; exits 1 submit --after $bad touch ran; [[ ! -e ran ]]"#,
    )
    .run()
    .ok()
    .stdout("made\n")
    .stderr_has("job 4 (status 1): job 2 has failed, so this one does not run");
}

#[test]
fn an_array_gives_a_list_of_jobs_that_the_other_commands_take() {
    in_dvm(
        r#"jobs=$(rankrun dvm submit --array 10-30:10 bash -c 'await test -e go; echo $RANKRUN_ARRAY_INDEX')
        echo $jobs; all=$(rankrun dvm submit --after $jobs -n 1 sh -c 'cat prte-*-[123].out')
        touch go; rankrun dvm wait $jobs $all; rankrun dvm logs $all
        jobs=$(rankrun dvm submit --array 1-3 sleep 100); rankrun dvm kill $jobs
        rankrun dvm ps | grep -q 'no jobs'; if rankrun dvm wait $jobs; then fail "not killed"; fi
        exits 1 rankrun dvm submit --array 1-2000 true; exits 1 rankrun dvm submit --array 1-9 -n 3 true"#,
    )
    .run()
    .ok()
    .stdout("1,2,3\n10\n20\n30\n")
    .stderr_has("at most 1024 indexes; dvm batch --array takes more")
    .stderr_has("not enough slots");
}

#[test]
fn an_array_that_stops_early_lists_the_jobs_that_it_queued() {
    in_dvm(
        r#"first=$(rankrun dvm submit -n 1 true); rankrun dvm wait $first
        touch "$(echo prte-*-1.out | sed s/-1.out/-4.out/)"
        exits 1 rankrun dvm submit --array 1-5 true; rankrun dvm wait 2,3"#,
    )
    .run()
    .ok()
    .stdout("2,3\n")
    .stderr_has("-4.out: File exists");
}

#[test]
fn what_cannot_work_is_refused_at_once_and_leaves_no_file() {
    in_dvm(
        r#"exits 1 rankrun dvm submit -n 3 true; exits 1 rankrun dvm submit --after 2 true
        exits 1 rankrun dvm submit --after 99 true; exits 1 rankrun dvm submit --stdin 0 cat
        exits 1 rankrun dvm wait 99
        prun -n 1 true; rankrun dvm wait 4; exits 1 rankrun dvm logs 4; ls"#,
    )
    .run()
    .ok()
    .stdout("")
    .stderr_has("not enough slots")
    .stderr_has("job 2 was not submitted before this one")
    .stderr_has("this DVM has no job 99")
    .stderr_has("job 4 did not come from dvm submit");
}
