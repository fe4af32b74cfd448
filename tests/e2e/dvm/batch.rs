//! `rankrun dvm batch`.

use super::in_dvm;
use crate::output::in_terminal;

#[test]
fn a_batch_keeps_each_jobs_output_and_sums_up_failures() {
    let jobs = "\u{feff}# two ranks\r\nmpirun -n 2 echo 'a b'\r\n\r\nsh -c 'echo oops >&2; exit 3'\r\ntrue\r\n./missing";
    let outcome = in_dvm(
        "exits 1 rankrun dvm batch jobs; exits 1 rankrun dvm batch -q jobs; ls -d jobs.*; ls jobs.output",
    )
    .file("jobs", jobs)
    .run();
    outcome
        .stdout("jobs.output\njobs.output.2\n2.out\n4.err\n6.err\njournal.jsonl\nretry.txt\n")
        .stderr_has("rankrun: 2 of 4 jobs failed in ")
        .stderr_has("\n  line 4 (status 3): rank 0 on head (pid ")
        .stderr_has("\n  line 6 (status 127): rank 0 on head never started");
    assert_eq!(outcome.file("jobs.output/2.out"), "a b\na b\n");
    assert!(
        outcome
            .file("jobs.output/4.err")
            .starts_with("oops\nrankrun: rank 0")
    );
    let retry = "\n#rankrun line 4\nsh -c 'echo oops >&2; exit 3'\n#rankrun line 6\n./missing\n";
    assert!(outcome.file("jobs.output/retry.txt").ends_with(retry));
}

#[test]
fn a_batch_runs_every_line_once_in_the_files_order() {
    in_dvm(
        r#"seq 300 | sed "s/.*/sh -c 'echo & >>order; echo \$WORD &'/" |
            rankrun dvm batch -o out - -- -x WORD=job || fail "status $?"
        cmp order <(seq 300) && cat out/{1..300}.out | cmp - <(seq -f 'job %g' 300)"#,
    )
    .env("dvm", "-H head:1")
    .run()
    .ok()
    .stderr_has("300 jobs succeeded");
}

#[test]
fn a_job_that_stages_files_runs_on_a_connection_that_served_another() {
    in_dvm(
        "{ seq -f 'true %g' 30; echo --preload-files data cat data; } >jobs
        rankrun dvm batch -o out jobs; cat out/31.out",
    )
    .file("data", "staged\n")
    .run()
    .ok()
    .stdout("staged\n");
}

#[test]
fn a_bad_line_is_found_before_any_job_runs() {
    for (line, why) in [
        ("echo a > b", "'>' needs a shell"),
        ("--nonsense true", "unknown option"),
    ] {
        in_dvm("exits 1 rankrun dvm batch jobs; ls")
            .file("jobs", format!("touch ran\n{line}\n"))
            .run()
            .stdout("jobs\n")
            .stderr_has(&format!("jobs, line 2: {why}"));
    }
}

#[test]
fn a_batch_shows_progress_and_ctrl_c_leaves_a_file_of_what_remains() {
    in_terminal(
        r#"prte --daemonize --no-ready-msg -H head:2
        { echo true; echo false; yes 'sleep 100' | head -50; } >jobs
        enter 'rankrun dvm batch jobs; echo "status $?"'
        await shows '2/52 jobs, 1 failed'
        press C-c; await shows '^status 130'
        rankrun dvm ps | grep -q 'no jobs' || fail "jobs are left"
        pterm; grep -v '^#' jobs.output/retry.txt | cmp - <(tail -n +2 jobs)"#,
    )
    .run()
    .ok()
    .stdout_has("did not run");
}

#[test]
fn jobs_from_a_pipe_start_as_they_arrive_and_a_bad_one_fails_alone() {
    in_dvm(
        r#"{ echo touch first; await test -e first; printf 'echo a > b\r\necho \\\n last'; } |
            exits 1 rankrun dvm batch -o out -
        cat out/3.out; grep -v '^#' out/retry.txt
        sed 's/ > / /' out/retry.txt | rankrun dvm batch -q -o again -; cat again/2.out"#,
    )
    .run()
    .ok()
    .stdout("last\necho a > b\na b\n")
    .stderr_has("line 2 (status 1): '>' needs a shell");
}

#[test]
fn an_array_gives_each_job_its_index_also_when_it_is_retried_or_resumed() {
    in_dvm(
        r#"job=$'echo $RANKRUN_ARRAY_INDEX | tee -a runs\n test $RANKRUN_ARRAY_INDEX != 4 -o -e ok'
        exits 1 rankrun dvm batch --array 0-4:2 -- sh -c "$job"
        touch ok; rankrun dvm batch -q batch.output/retry.txt
        rankrun dvm batch -q -o batch.output --resume --array 0-4:2,7
        sort runs | xargs; grep . batch.output/*.out | xargs
        exits 1 rankrun dvm batch --array 1-2"#,
    )
    .run()
    .ok()
    .stdout("0 2 4 4 7\nbatch.output/0.out:0 batch.output/2.out:2 batch.output/4.out:4 batch.output/7.out:7\n")
    .stderr_has("index 4 (status 1)")
    .stderr_has("--array needs a command");
}
