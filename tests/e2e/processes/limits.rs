//! Nodes that are short of descriptors, processes, scratch space or system calls.

use super::{AS_NOBODY, OPEN_TO_NOBODY, Root};
use crate::harness::{Mpi, sh};

const HELLO: [&str; 2] = [
    "rank 0 of 2, sum 3, 2 on this node",
    "rank 1 of 2, sum 3, 2 on this node",
];
/// Prints the mode and the place of the run's directory.
const WHERE: &str = r#"#!/bin/sh
stat -c %a "$PMIX_SERVER_TMPDIR"; dirname "$PMIX_SERVER_TMPDIR""#;

#[test]
fn a_low_soft_limit_on_descriptors_binds_the_ranks_and_not_the_job() {
    let script = "ulimit -Sn 40
        rankrun -n 30 --oversubscribe bash -c \
            'ulimit -Sn; echo >>started; await has_lines 30 started'";
    sh(script).run().ok().lines(["40"; 30]);
}

#[test]
fn a_low_hard_limit_on_descriptors_is_named() {
    sh("ulimit -n 80; rankrun -n 50 --oversubscribe sleep 1000")
        .run()
        .status(126)
        .stderr_has("Too many open files");
}

#[test]
fn no_limit_on_descriptors_however_low_causes_a_hang_or_a_panic() {
    let script = r#"for limit in {4..44}; do
            (ulimit -n $limit; exec rankrun -n 1 true) 2>err || [[ -s err ]] || fail $limit
            cat err >&2
        done"#;
    sh(script).run().ok().lacks("panicked");
}

#[test]
fn a_low_limit_on_processes_is_named() {
    needs!(Root);
    // A user of its own, since the limit counts all of a user's processes.
    let script = "setpriv --reuid=61234 --regid=61234 --clear-groups prlimit --nproc=25 \
        ./rankrun -n 50 --oversubscribe sleep 1000";
    sh(script)
        .set_up(OPEN_TO_NOBODY)
        .run()
        .status(126)
        .stderr_has("ulimit -u");
}

#[test]
fn no_limit_on_processes_however_low_causes_a_hang_or_a_panic() {
    needs!(Root);
    // Outlasting a second, the rank sees the daemon's later work too.
    let script = r#"limited() {
            setpriv --reuid=$((61300 + $1)) --regid=61234 --clear-groups prlimit --nproc=$1 \
                ./rankrun "${@:2}" &>"err.$1"
        }
        try() {
            limited "$@" || [[ -s err.$1 ]] || fail "$*"
            cat "err.$1" >&2
        }
        for limit in {1..14}; do
            { try $limit -n 1 sleep 1.5; try $limit --preload-binary -n 1 /bin/true; try $limit doctor; } &
        done
        wait"#;
    let outcome = sh(script).set_up(OPEN_TO_NOBODY).run();
    outcome.ok().stderr_has("cannot start").lacks("panicked");
    // A bare `wait` forgets the status that `fail` gives a background job.
    outcome.lacks("script failed");
}

#[test]
fn the_run_s_directory_is_private_and_under_tmpdir() {
    sh("mkdir /dev/shm/own; TMPDIR=/dev/shm/own rankrun -n 1 ./where && rmdir /dev/shm/own")
        .executable("where", WHERE)
        .run()
        .ok()
        .stdout("700\n/dev/shm/own\n");
}

#[test]
fn an_unusable_tmpdir_is_passed_over() {
    let script = "for name in missing read-only full where; do
            TMPDIR=$PWD/$name rankrun -n 1 ./where
        done";
    sh(script)
        .executable("where", WHERE)
        .set_up("mount --mkdir -t tmpfs -o ro tmpfs read-only")
        .set_up("mount --mkdir -t tmpfs -o size=4k tmpfs full; echo >full/file")
        .run()
        .stdout(&"700\n/tmp\n".repeat(4));
}

#[test]
fn an_unusable_chosen_directory_is_named() {
    sh("rankrun -n 1 --tmpdir /no/such/place true")
        .run()
        .status(1)
        .stderr_has("/no/such/place: No such file or directory");
}

#[test]
fn mpi_runs_under_a_very_long_tmpdir() {
    for depth in [1, 19] {
        let tmpdir = format!("{}/", "x".repeat(200)).repeat(depth);
        let script = r#"export TMPDIR=$PWD/$1; mkdir -p "$TMPDIR"
            rankrun -n 2 --oversubscribe ./hello && rmdir "$TMPDIR""#;
        let script = sh(script).args([tmpdir]).program(Mpi::OpenMpi4, "hello");
        script.run().ok().lines(HELLO);
    }
}

#[test]
fn directories_that_a_rank_locked_are_removed() {
    needs!(Root);
    let script = r#"./rankrun -n 1 sh -c 'cd "$PMIX_SERVER_TMPDIR" &&
        mkdir -p a/b && touch a/b/c && chmod 0 a/b && chmod 500 a'"#;
    let script = sh(format!("{AS_NOBODY} {script}"));
    script.set_up(OPEN_TO_NOBODY).run().ok();
}

#[test]
fn jobs_run_where_newer_system_calls_are_denied() {
    for error in ["EPERM", "ENOSYS"] {
        let script = "./deny $1 rankrun -n 2 --oversubscribe ./hello &&
            ./deny $1 rankrun -n 1 --kill-background bash -c 'setsid sleep 1000 &>/dev/null & [ ! -e /dev/fd/7 ]' \
                7</dev/null";
        let script = sh(script).args([error]);
        let script = script.plain_program("deny").program(Mpi::OpenMpi4, "hello");
        script.run().ok().lines(HELLO);
    }
}
