//! `--warn-before`: the ranks get a signal before the time limit, or the allocation's end.
//!
//! The simulation checks when it comes.

use crate::harness::{GridEngine, Script, Testbed, sh};

const SAVED: &str = "up\ngot 10\nsaved\n";

/// `./NAME` runs the command once the rank listens, if it has these arguments.
fn with_scheduler(script: &str, name: &str, arguments: &str, command: &str) -> Script {
    let program = format!(
        "#!/bin/bash\n[[ $* == {arguments} ]] || fail \"{name} $*\"; await has_lines 1 log\n{command}"
    );
    let script = sh(format!("PATH=$PWD:$PATH; {script}; cat log"));
    script.executable(name, program).plain_program("saver")
}

#[test]
fn the_ranks_are_warned_of_a_time_limit_and_are_not_restarted_then() {
    let script =
        "exits 3 rankrun -n 1 --max-restarts 1 --timeout 1h --warn-before USR1@59:55 ./saver 0 3
        cat log";
    let outcome = sh(script).plain_program("saver").run();
    outcome.ok().stdout(SAVED);
    outcome.stderr_has("the job has 59 min 5");
    outcome.stderr_has("not restarted: it has ended after it was sent signal 10");
}

#[test]
fn slurm_tells_its_end() {
    needs!(Testbed);
    let script = "SQUEUE_PARTITION=other salloc -Q -N2 -t 90 rankrun -n 1 -H node2 --warn-before USR1@2h ./saver 0";
    let script = with_scheduler(script, "squeue", "*", "exec /usr/bin/squeue \"$@\"");
    let outcome = script.nodes(2).slurm().run();
    outcome.ok().stdout(SAVED).stderr_has("the job has 1 h ");
}

#[test]
fn grid_engine_tells_its_end() {
    needs!(Testbed, GridEngine);
    let script = r#"qsub -terse -V -pe mpi 2 -l h_rt=1:35:00 -cwd -o err -j y -b y ./job >/dev/null
        is_idle() { [[ ! $(qstat) ]]; }; await has_lines 1 err left; await is_idle; cat err"#;
    let job =
        "#!/bin/sh\nPATH=$SGE_O_PATH rankrun -n 1 --warn-before USR1@2h sleep 1000; echo status $?";
    let script = sh(script).executable("job", job).nodes(1).grid_engine();
    let outcome = script.run();
    outcome.ok().stdout_has("the job has 1 h 3");
    outcome.stdout_has("status 138");
}

#[test]
fn other_schedulers_tell_their_ends() {
    let pbs_pro = "echo 'job_state = R'; echo 'Resource_List.walltime = 02:00:00'
        date -d '-1770 seconds' '+    stime = %a %b %e %T %Y'";
    let lsf = "'-noheader -o time_left 7[2]'";
    for (variables, name, arguments, answer) in [
        ("TZ=EST5 PBS_JOBID=7.a", "qstat", "'-f 7.a'", pbs_pro),
        ("LSB_JOBID=7 LSB_JOBINDEX=2", "bjobs", lsf, "echo 1:32 L"),
        ("FLUX_URI=local://", "flux", "'job timeleft'", "echo 5430"),
    ] {
        let script = format!("{variables} rankrun -rmk user -n 1 --warn-before USR1@2h ./saver 0");
        let outcome = with_scheduler(&script, name, arguments, answer).run();
        outcome.ok().stdout(SAVED);
        outcome.stderr_has("the job has 1 h 3");
    }
}

#[test]
fn a_variable_may_tell_the_end() {
    // The job's status shows the signal.
    let script = r#"end=$((EPOCHSECONDS + 5459)); mkdir empty
        run() { exits 138 env PATH=$PWD/empty "$@" "$(command -v rankrun)" -rmk user -n 1 --warn-before USR1@2h /bin/sleep 1000; }
        run COBALT_ENDTIME=$end; run SLURM_JOB_ID=7 SLURM_JOB_END_TIME=$end"#;
    let outcome = sh(script).run();
    let warnings = outcome.ok().stderr.matches("the job has 1 h 30 min left");
    outcome.check(warnings.count() == 2, "a warning is missing");
}

#[test]
fn a_warning_that_cannot_come_is_named() {
    let script = r#"run() { rankrun -rmk user -n 1 --warn-before USR1@1 bash -c 'await has_lines 1 err' 2>err; cat err; }
        run; PATH=$PWD:$PATH PBS_JOBID=7 run
        for value in USR1 KILL@5 USR1@0 USR1@soon USR1@1m; do
            ! rankrun --timeout 60 --warn-before $value true 2>err || fail $value; grep -q warn-before err
        done"#;
    let qstat = "#!/bin/sh\necho 'cannot connect to server' >&2; exit 1";
    let outcome = sh(script).executable("qstat", qstat).run();
    outcome.ok().stdout_has("--warn-before has no effect");
    outcome.stdout_has("cannot learn when the allocation ends: qstat said: cannot connect");
}
