//! `--max-restarts`: what is restarted, what is not, and what each attempt gets.

mod hosts;
mod warnings;

use crate::harness::{Mpi, Script, sh};
use crate::steps::{Site, with_pmix};

/// `./rank ATTEMPTS`: rank 1 fails in that many attempts, once rank 0 has spoken.
const RANK: &str = r#"#!/bin/bash
echo "attempt $RANKRUN_RESTART_COUNT rank $PMIX_RANK"
((RANKRUN_RESTART_COUNT < $1)) || exit 0
((PMIX_RANK == 1)) || { touch "$PMIX_NAMESPACE"; exec sleep 1000; }
await test -e "$PMIX_NAMESPACE"; exit 3"#;

fn with_rank(script: &str) -> Script {
    sh(script).executable("rank", RANK)
}

fn attempts(count: u32) -> impl Iterator<Item = String> {
    (0..count).flat_map(|it| [0, 1].map(|rank| format!("attempt {it} rank {rank}")))
}

#[test]
fn a_job_starts_again_until_it_succeeds_or_the_restarts_are_used_up() {
    let outcome = with_rank("rankrun -n 2 --max-restarts 3 ./rank 3").run();
    outcome.ok().lines(attempts(4));
    outcome.stderr_has("exited with status 3");
    outcome.stderr_has("restart 3 of 3, as job 4\n  it keeps failing on ");
    let outcome = with_rank("RANKRUN_MAX_RESTARTS=1 rankrun -n 2 ./rank 3").run();
    outcome.status(3).lines(attempts(2));
    outcome.stderr_has("not restarted: --max-restarts 1 is used up");
}

#[test]
fn an_mpi_program_runs_after_its_own_abort_or_crash() {
    for mpi in [Mpi::OpenMpi4, Mpi::Mpich4] {
        let script = r#"rankrun -n 2 --max-restarts 2 bash -c '
            endings=("./ending abort 7" "./ending signal 11" ./hello); exec ${endings[RANKRUN_RESTART_COUNT]}'"#;
        let script = sh(script).program(mpi, "ending").program(mpi, "hello");
        let outcome = script.run();
        outcome.ok().stdout_has("rank 1 of 2, sum 3");
        outcome.stderr_has("MPI_Abort").stderr_has("SIGSEGV");
    }
}

#[test]
fn a_child_s_failure_restarts_its_whole_family() {
    let text = r#"run -n 1 --max-restarts 1 ./pmix_steps sh 'echo parent $RANKRUN_RESTART_COUNT' \
        spawn 1 [ sh 'echo child $RANKRUN_RESTART_COUNT' connect die ] connect pause"#;
    for site in Site::local_and_remote() {
        let lines = ["parent 0", "child 0", "parent 1", "child 1", "status 137"];
        with_pmix(site.script(text)).run().lines(lines);
    }
}

#[test]
fn torch_s_variables_count_the_restarts_of_one_run() {
    let script = r#"rankrun --torch -n 1 --max-restarts 5 sh -c '
        echo $TORCHELASTIC_RESTART_COUNT of $TORCHELASTIC_MAX_RESTARTS; echo $TORCHELASTIC_RUN_ID >>ids
        [ $RANKRUN_RESTART_COUNT = 1 ]'; uniq ids | wc -l"#;
    sh(script).run().ok().stdout("0 of 5\n1 of 5\n1\n");
}

#[test]
fn output_files_keep_every_attempt() {
    let script = r#"run() { rankrun -n 2 --max-restarts 1 "$@" ./rank 1 >/dev/null; }
        run --output-filename tree; cat tree/{1,2}/rank.0/stdout
        run --output file=flat; cat flat.*@{1,2}.0.out
        run -outfile-pattern out.%r; cat out.0"#;
    let both = "attempt 0 rank 0\nattempt 1 rank 0\n";
    with_rank(script).run().ok().stdout(&both.repeat(3));
}

#[test]
fn every_attempt_gets_all_of_stdin_and_the_staged_files() {
    // The attempts read none of it, a little, more than one window, and all.
    let script = r#"seq 500000 >input; echo staged >data
        cat input | rankrun -n 1 --max-restarts 4 --preload-files data bash -c '
            cat data; rm data; sizes=(0 10 2000000 4000000 4000000); size=${sizes[RANKRUN_RESTART_COUNT]}
            cmp <(head -c $size) <(head -c $size "$0") && echo same
            ((RANKRUN_RESTART_COUNT == 4))' "$PWD/input""#;
    sh(script).run().ok().stdout(&"staged\nsame\n".repeat(5));
    let script = "head -c 17M /dev/zero | rankrun -n 1 --max-restarts 1 sh -c 'wc -c; exit 3'";
    let outcome = sh(script).run();
    outcome.status(3).stdout("17825792\n");
    outcome.stderr_has("not restarted: its stdin is over 16.0 MiB");
}

#[test]
fn a_signal_a_time_limit_and_a_program_that_never_started_are_no_reason() {
    let script = r#"
        signalled() {
            rm -f up; start rankrun -n 1 --max-restarts 2 sh -c 'echo ran; touch up; exec sleep 1000'
            await test -e up; kill -$1 $!; exits $2 wait $!
        }
        signalled INT 130; signalled TERM 143; signalled USR1 138
        exits 124 rankrun -n 1 --max-restarts 2 --timeout 0.2 sleep 1000
        exits 127 rankrun -n 1 --max-restarts 2 ./missing
        exits 127 rankrun -n 1 --max-restarts 2 sh -c ./missing"#;
    let outcome = sh(script).run();
    outcome.ok().lines(["ran"; 3]).lacks("restart 1");
    outcome.stderr_has("not restarted: it has ended after it was sent signal 10");
}

#[test]
fn a_crash_after_a_signal_that_the_ranks_survived_is_a_reason() {
    let script = r#"start rankrun -n 1 --max-restarts 1 bash -c '
            ((RANKRUN_RESTART_COUNT)) && exit; trap "kill -KILL $$" USR1; touch up; while :; do sleep 0.02; done'
        await test -e up; kill -USR1 $!; wait $!"#;
    sh(script).run().ok().stderr_has("restart 1 of 1");
}

#[test]
fn the_time_limit_is_for_all_attempts_together() {
    let script = "rankrun -n 1 --max-restarts 100000 --timeout 1 sh -c 'sleep 0.1; exit 3'";
    // The limit may pass just as an attempt fails.
    let outcome = sh(format!("{script} || echo $?")).run();
    let has_ended = ["124\n", "3\n"].contains(&&*outcome.stdout);
    outcome.check(has_ended, "another status").lacks("used up");
}

#[test]
fn a_dvm_knows_a_restarted_job_by_its_first_number() {
    let script = r#"rankrun dvm start >/dev/null
        job=$(rankrun dvm submit -n 2 --max-restarts 2 ./rank 2)
        next=$(rankrun dvm submit -n 1 --after $job true)
        rankrun dvm wait $job $next; rankrun dvm logs $job
        job=$(rankrun dvm submit -n 1 --max-restarts 9 sh -c '[ $RANKRUN_RESTART_COUNT = 1 ] && touch up && exec sleep 1000')
        await test -e up; rankrun dvm kill $job; exits 143 rankrun dvm wait $job
        rankrun dvm stop >/dev/null"#;
    with_rank(script).run().ok().lines(attempts(3));
}
