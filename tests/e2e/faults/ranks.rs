//! A rank on another node fails, or leaves something running.

use super::{Starter, assert_reports, everywhere};
use crate::harness::{Mpi, Testbed};

#[test]
fn a_failed_rank_gives_the_status_and_is_named_with_its_host() {
    needs!(Testbed);
    let script = r#"
        run ./ending signal 11 || echo $?
        run ./ending exit 0 || echo $?
        run sh -c '[ $PMIX_RANK = 1 ] && exit 3; exec sleep 1000' || echo $?
        run /dev/shm/program 1000 || echo $?"#;
    for starter in Starter::BOTH {
        let script = starter.script(script).program(Mpi::OpenMpi4, "ending");
        let outcome = script
            .set_up("for node in node1 node3; do cluster exec $node ln -s /bin/sleep /dev/shm/program; done")
            .run();
        assert_reports(&outcome, &["rank 1 on node2 "; 4]);
        outcome
            .stdout("139\n1\n3\n127\n")
            .stderr_has("SIGSEGV")
            .stderr_has("exited without calling MPI_Finalize")
            .stderr_has("exited with status 3")
            .stderr_has("never started: cannot execute /dev/shm/program");
    }
}

#[test]
fn a_grandchild_in_its_own_session_holds_the_job_only_for_the_stated_time() {
    needs!(Testbed);
    let script = r#"
        run --linger 1h sh -c 'setsid sleep 1000 >/dev/null 2>&1 &' &&
        run --linger 0.3 sh -c '[ $PMIX_RANK != 1 ] || { setsid sleep 1000 & echo last words; }' &&
        is_idle node2"#;
    for outcome in everywhere(script) {
        outcome.ok().stdout("last words\n");
        outcome.stderr_has("background processes on node2 still held the ranks' output after");
    }
}
