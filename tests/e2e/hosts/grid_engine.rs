//! Real Grid Engine, which kills a batch job when one of its tasks, or that task's qrsh, is killed.

use super::schedulers::NO_SSH;
use super::{HELPERS, greet, greetings, on_nodes};
use crate::harness::{GridEngine, Mpi, Script, Testbed};

/// Runs the script as a batch job with two slots on each of three nodes. `$other` is not its first.
fn batch(script: &str) -> Script {
    let submit = r#"
        qsub -terse -V -pe mpi 6 -cwd -o stdout -e stderr -b y bash "$TESTS/e2e/harness/run.sh" ./job >/dev/null
        is_idle() { [[ ! $(qstat) ]]; }
        await test -e stdout; until is_idle; do sleep 0.2; done
        cat stdout; cat stderr >&2
        ! grep 'killing job' /run/cluster/sge/spool/qmaster/messages >&2 && [[ -e ended ]]"#;
    let other = r#"other=$(awk 'END { print $1 }' "$PE_HOSTFILE")"#;
    on_nodes(3, submit)
        .file(
            "job",
            format!("PATH=$SGE_O_PATH\n{HELPERS}\n{other}\n{script}\ntouch ended"),
        )
        .set_up(NO_SSH)
        .set_up(r#"for node in 1 2 3; do account node$node "$PWD/home"; done"#)
        .grid_engine()
        .timeout(180)
}

#[test]
fn jobs_run_one_after_another_by_qrsh_even_where_rankrun_is_missing() {
    needs!(Testbed, GridEngine, Mpi::OpenMpi5);
    let script = format!(
        r#"{}
        install_as_rankrun $other /dev/null
        rankrun hostname | sort | uniq -c | awk '{{ print $1 }}'
        cluster exec $other mount -t tmpfs tmpfs ~/.cache
        exits 1 rankrun --launch-timeout 1000 true"#,
        greet(Mpi::OpenMpi5, 3, "rankrun -N 1")
    );
    let outcome = batch(&script).program(Mpi::OpenMpi5, "hello").run();
    outcome
        .ok()
        .lines(greetings(3).chain(["2", "2", "2"].map(String::from)))
        .stderr_has("qrsh exited with status 127")
        .stderr_has("try: install this build as");
}

#[test]
fn the_batch_job_survives_a_hung_launch_a_killed_daemon_and_a_killed_launcher() {
    needs!(Testbed, GridEngine);
    let script = r#"
        has_no_qrsh() { ! pgrep -x -r R,S,D,T qrsh >/dev/null; }
        hold --launch-agent "touch $PWD/hung; exec sleep 1000; :"; await test -e hung
        kill -INT $job; exits 130 wait $job; await has_no_qrsh
        hold; await has_lines 6 out
        kill -KILL "$(daemon_on $other)"; exits 1 wait $job; cat err >&2; await has_no_qrsh
        hold; await has_lines 6 out
        kill -KILL $job; exits 137 wait $job; await has_no_qrsh
        rankrun -N 1 echo alive"#;
    let outcome = batch(script).run();
    outcome.ok().lines(["alive"; 3]).stderr_has("was lost");
}
