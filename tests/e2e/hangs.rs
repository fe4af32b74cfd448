//! `--hang-after` and `--on-hang`.

use crate::harness::{Mpi, Outcome, Script, Testbed, sh};
use crate::stacks::{WithLines, frame};

const BOTH: [Mpi; 2] = [Mpi::OpenMpi4, Mpi::Mpich4];

fn halo(mpi: Mpi, script: impl Into<String>) -> Script {
    sh(script).program(WithLines(mpi), "halo")
}

fn in_barrier() -> String {
    format!("in MPI_Barrier, from {}\n", frame("main", "MPI_Barrier("))
}

/// Two ranks hang in this way.
fn ended(way: &str) -> Outcome {
    let script = format!("mpirun --oversubscribe -n 2 --hang-after 1 --on-hang end ./halo {way}");
    let outcome = halo(Mpi::OpenMpi4, script).run();
    outcome.status(124).stderr_has("no progress for 1 s");
    outcome
}

#[test]
fn a_deadlock_is_reported_with_the_odd_rank_first() {
    needs!(Testbed);
    for mpi in BOTH {
        let script = "mpirun -H node1,node2:3 --hang-after 1 --on-hang end ./halo";
        let outcome = halo(mpi, script).nodes(2).run();
        let expected = format!(
            "the job has made no progress for 1 s
  rank 1 on node2 is in MPI_Recv, from {}
  ranks 0,2-3 are {}  stack of rank 1 on node2",
            frame("exchange", "MPI_Recv("),
            in_barrier()
        );
        let cause = "the job was ended, because it made no progress for 1 s";
        outcome.status(124).stderr_has(&expected).stderr_has(cause);
    }
}

/// The job must outlast two others that hang, one after the other, with the same limit. So it has
/// been looked at for long enough, whatever the machine's load.
fn draws_no_report(way: &str, processes: u32, mpis: &[Mpi]) {
    for &mpi in mpis {
        let script = format!(
            r#"
            mpirun --oversubscribe -n 2 --hang-after 1 ./halo {way} >out & job=$!
            await has_lines {processes} out
            for _ in 1 2; do exits 124 mpirun -n 1 --hang-after 1 --on-hang end sleep 600 2>/dev/null; done
            kill -USR1 $job; wait $job"#
        );
        // A spawned job is reached by TCP.
        let script = halo(mpi, script).env("OMPI_MCA_btl_tcp_if_include", "lo");
        script.run().ok().lacks("progress");
    }
}

#[test]
fn a_long_silent_computation_is_no_hang() {
    draws_no_report("all-compute", 2, &BOTH);
}

#[test]
fn one_rank_may_compute_while_the_others_wait() {
    draws_no_report("one-computes", 2, &BOTH);
}

#[test]
fn one_thread_may_compute_while_the_others_wait() {
    draws_no_report("thread-computes", 2, &[Mpi::Mpich4]);
}

#[test]
fn a_spawned_job_may_compute_while_its_parent_waits() {
    draws_no_report("child-computes", 3, &[Mpi::OpenMpi4]);
}

#[test]
fn a_loop_that_only_communicates_is_no_hang() {
    draws_no_report("communicate", 2, &BOTH);
}

#[test]
fn a_loop_that_changes_nothing_is_a_hang() {
    ended("spin").stderr_has("from in_thread at halo.c");
    ended("poll").stderr_has("poll_in_vain at halo.c");
}

/// A parent cannot be interrupted until the child of its `vfork` has gone.
#[test]
fn a_rank_that_is_stuck_in_the_kernel_is_named() {
    ended("vfork").stderr_has(" is stuck in the kernel (");
}

#[test]
fn a_stopped_rank_is_named_each_time_and_the_job_runs_on() {
    let script = r#"
        mpirun --oversubscribe -n 2 --hang-after 1 ./halo communicate >out 2>err & job=$!
        await has_lines 2 out
        kill -STOP $(sed -n 's/rank 1 is process //p' out)
        await has_lines 1 err 'rank 1 on .* is stopped, in '
        kill -STOP $(sed -n 's/rank 0 is process //p' out)
        kill -CONT $(sed -n 's/rank 1 is process //p' out)
        echo more >/proc/$(sed -n 's/rank 0 is process //p' out)/fd/1
        await has_lines 1 err 'rank 0 on .* is stopped, in '
        kill -CONT $(sed -n 's/rank 0 is process //p' out)
        kill -USR1 $job; wait $job"#;
    let outcome = halo(Mpi::Mpich4, script).run();
    let reports = outcome.ok().file("err");
    assert_eq!(reports.matches("it keeps running").count(), 2, "{reports}");
}

#[test]
fn a_job_that_hangs_is_restarted_only_if_that_was_asked_for() {
    let run = |what: &str| {
        let script = format!(
            "mpirun --oversubscribe -n 2 --hang-after 1 --on-hang {what} --max-restarts 2 \
                sh -c '[ $RANKRUN_RESTART_COUNT = 1 ] && exec echo again; exec ./halo'"
        );
        halo(Mpi::OpenMpi4, script).run()
    };
    run("restart")
        .ok()
        .stderr_has("MPI_Recv")
        .stdout_has("again");
    run("end").status(124).lacks("again");
}

#[test]
fn writing_a_file_and_waiting_for_a_reader_are_no_hang() {
    let script = r#"
        watched() { mpirun -n 1 --hang-after 1 --on-hang end "$@"; }
        watched bash -c 'until [[ -e go ]]; do echo >>log; read -t 0.05; done; exit 0' <>fifo & writer=$!
        { watched head -c 30000000 /dev/zero; echo $? >status; } | { await test -e go; wc -c; } & reader=$!
        for _ in 1 2; do exits 124 watched sleep 600 2>/dev/null; done
        touch go; wait $writer; wait $reader; exit $(<status)"#;
    let outcome = sh(format!("mkfifo fifo{script}")).run();
    outcome.ok().stdout("30000000\n").lacks("progress");
}

#[test]
fn ranks_that_are_watched_for_a_crash_can_still_be_seen() {
    let script = "mpirun --oversubscribe -n 2 --hold-on-crash --hang-after 1 --on-hang end ./halo";
    let outcome = halo(Mpi::OpenMpi4, script).run();
    outcome
        .status(124)
        .stderr_has(&in_barrier())
        .lacks("cannot see");
}

#[test]
fn a_rank_that_has_ended_is_named() {
    sh("mpirun --oversubscribe -n 2 --hang-after 0.5 --on-hang end sh -c '[ $PMIX_RANK = 0 ] || sleep 600; exit'")
        .run()
        .status(124)
        .stderr_has("nanosleep, from ")
        .stderr_has(" has ended\n");
}

#[test]
fn on_hang_is_refused_without_what_it_needs() {
    for (options, why) in [
        ("--on-hang end", "it needs --hang-after"),
        ("--hang-after 9 --on-hang restart", "and --max-restarts"),
        ("--hang-after 9 --on-hang retry", "report, end or restart"),
    ] {
        let outcome = sh(format!("mpirun {options} echo ran")).run();
        outcome.status(1).stderr_has(why).stdout("");
    }
}
