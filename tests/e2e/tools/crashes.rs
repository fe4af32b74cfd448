//! `--hold-on-crash`, and where a core is.

use crate::harness::{Library, Mpi, Need, Script, Testbed, sh};

/// `./faulty` has its source lines.
pub fn with_faulty(mpi: Mpi, script: &str) -> Script {
    let flags = mpi.flags().join(" ");
    sh(format!(
        "cc -g -pthread -o faulty $TESTS/programs/faulty.c {flags}\n{script}"
    ))
}

#[test]
fn a_crash_is_shown_with_file_and_line_and_ends_the_job_when_its_time_is_up() {
    for mpi in [Mpi::OpenMpi4, Mpi::OpenMpi5, Mpi::Mpich5] {
        if !mpi.is_met() {
            continue;
        }
        let script = "exits 139 mpirun --hold-time 0.1 -n 2 ./faulty 1 thread";
        let outcome = with_faulty(mpi, script).run();
        outcome.ok().stderr_has("rank 1 on head (pid ");
        outcome.stderr_has("(SIGSEGV), and is held for 0.1 s\n");
        outcome.stderr_has("total at faulty.c:12\n");
        outcome.stderr_has("./faulty) died of signal 11");
        let count = outcome.stderr.matches("is held for").count();
        outcome.check(count == 1, "it was held again");
    }
}

#[test]
fn gdb_finds_a_held_rank_behind_its_wrapper_by_the_command_that_is_shown() {
    needs!(Testbed, Mpi::OpenMpi4);
    let script = r#"start mpirun --hold-on-crash -H node1,node2 sh -c 'timeout 80 ./faulty 1; exit' 2>err
        await has_lines 1 err 'try: rankrun attach'
        rankrun status --stacks | grep -c 'main at faulty.c'
        source $TESTS/e2e/harness/terminal.sh
        enter "$(sed -n 's/.*try: //p' err)"; await shows '^\(gdb\)'
        enter 'print cells'; await shows '^\$1 = \(void \*\) 0x0'
        enter quit; await shows 'Quit anyway'; enter y
        exits 139 wait $!; cat err >&2"#;
    let outcome = with_faulty(Mpi::OpenMpi4, script).nodes(2).run();
    outcome.ok().stderr_has("is held for 5 min");
    outcome.check(outcome.stdout.starts_with("2\n"), "a stack is missing");
}

#[test]
fn ranks_that_crash_alike_are_shown_once_and_wait_for_an_attachment_to_end() {
    // The sleep is for the time to be up. To be late with it would not fail the test.
    let script = r#"start mpirun --hold-time 0.2 --stop-on-exec --oversubscribe \
            -n 1 sleep 100 : -n 2 sh -c 'kill -ABRT $$' 2>err; job=$!
        await has_lines 1 err 'wait for a debugger'
        start rankrun attach --rank 0 -- sh -c 'touch attached; until [ -e go ]; do sleep 0.02; done'
        await test -e attached; kill -CONT $job; await has_lines 1 err 'is held'; sleep 1
        await eval '(($(ps -o state= -C sh | grep -c T) == 2))'
        rankrun attach --rank 1 -- sh -c 'ps -o state= -p $RANKRUN_PID'
        touch go; wait $!; exits 134 wait $job"#;
    let outcome = sh(script).run();
    outcome.ok().stdout("T\n");
    assert_eq!(outcome.file("err").matches("is held for").count(), 1);
}

#[test]
fn a_rank_that_is_continued_before_its_watch_has_begun_is_held_too() {
    let script = r#"prte --daemonize --no-ready-msg --report-pid pid
        start strace -f -o calls -p $(<pid) -e inject=ptrace:delay_enter=1s:when=1 2>attached
        await grep -q attached attached
        start prun --hold-time 0.1 --stop-on-exec -n 1 sh -c 'kill -ABRT $$' 2>err
        await has_lines 1 err 'wait for a debugger'; kill -CONT $!; exits 134 wait $!
        grep -q DELAYED calls; pterm; cat err"#;
    sh(script).run().ok().stdout_has("is held for");
}

#[test]
fn a_watched_job_runs_as_any_other() {
    needs!(Mpi::OpenMpi4);
    let script = r#"mpirun --hold-on-crash -n 1 bash -c 'trap "echo handled" SEGV RTMIN; kill -SEGV $$; kill -RTMIN $$
            for _ in {1..50}; do /bin/true; done; (sleep 100 & kill $!); exit 0'
        start mpirun --hold-on-crash -n 2 ./faulty; await has_lines 2 up; rank=$(pgrep -n -x faulty)
        kill -STOP $rank; await in_state t $rank; kill -CONT $rank
        is_traced() { ! grep -q 'TracerPid:.0' /proc/$rank/status; }
        rankrun status --stacks | grep -c 'main at faulty.c' >/dev/null; await is_traced
        for each in 0 1; do rankrun attach --rank $each -- sh -c 'grep TracerPid /proc/$RANKRUN_PID/status'; done
        await is_traced; touch go; wait $!"#;
    let outcome = with_faulty(Mpi::OpenMpi4, script).run();
    let expected = "handled\nhandled\nTracerPid:\t0\nTracerPid:\t0\n";
    outcome.ok().stdout(expected).stderr("");
}

#[test]
fn a_held_rank_dies_on_cont_and_does_not_outlive_ctrl_c() {
    let script = r#"crash() { rm -f err; start mpirun --hold-on-crash -n 1 sh -c 'kill -FPE $$' 2>err; await has_lines 1 err try:; }
        crash; kill -CONT $!; exits 136 wait $!
        crash; kill -INT $!; exits 130 wait $!"#;
    sh(script).run().ok();
}

#[test]
fn a_host_that_forbids_tracing_is_named_and_the_job_runs() {
    let script = r#"strace -f -o /dev/null mpirun --hold-on-crash -n 1 \
        bash -c 'await has_lines 1 err effect; echo ran' 2>err; cat err >&2"#;
    let outcome = sh(script).run();
    outcome.stderr_has("--hold-on-crash has no effect on head: cannot trace a rank");
    outcome.ok().stdout("ran\n");
}

/// The kernel's rule is the machine's, so `core_file.rs` has the other cases.
#[test]
fn the_report_of_a_core_says_where_it_is() {
    let script = r#"ulimit -c unlimited; mkdir sub
        exits 139 mpirun -n 1 --wdir sub sh -c 'kill -SEGV $$' 2>err; cat err >&2
        if [[ $(</proc/sys/kernel/core_pattern) == core ]]; then
            grep -q "its core is $(echo $PWD/sub/core*) on head" err
        else
            ! grep -q 'core dumped' err || grep -q 'its core' err
        fi"#;
    sh(script).run().ok();
}

#[test]
fn xterm_is_refused_in_favour_of_these() {
    let outcome = sh("mpirun --xterm 0 true").run();
    outcome.stderr_has("`rankrun attach --rank N`");
    outcome.status(1).stderr_has("--hold-on-crash");
}
