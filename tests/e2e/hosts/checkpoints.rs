//! A scheduler's signals: every rank gets each once, and has the time to save its work.

use super::on_nodes;
use crate::harness::{Outcome, Testbed};

const USR1: u8 = 10;
const TERM: u8 = 15;

/// Submits `batch` for four ranks, runs `signal` once they are up, and waits for the job's end.
fn signalled(nodes: u32, batch: &str, signal: &str) -> Outcome {
    let script = format!(
        r#"job=$(sbatch --parsable -N{nodes} -n4 -o /dev/null -e err batch)
        await has_lines 4 log up
        {signal}
        is_idle() {{ [[ ! $(squeue -h) ]] && ! pgrep -x -r R,S,D,T 'saver|rankrun' >/dev/null; }}
        await is_idle; sed /up/d log; cat err >&2"#
    );
    let script = on_nodes(nodes, &script).slurm().plain_program("saver");
    // A grace period of rankrun's own would be too short.
    script
        .executable(
            "batch",
            format!("#!/bin/bash\nexport RANKRUN_GRACE=1\n{batch}"),
        )
        .run()
}

fn all_save(outcome: &Outcome, signal: u8) -> &Outcome {
    let each = [format!("got {signal}"), "saved".into()];
    outcome
        .ok()
        .lines(each.iter().cycle().take(8))
        .lacks("was lost")
}

const RUN: &str = "rankrun ./saver 3; echo status $? >&2";
/// It clears what a daemon leaves when Slurm kills it together with its keeper.
const NEXT_RUN: &str = "rankrun -H $(paste -sd, /run/cluster/hostfile) true";
const ENDED: &str = "the scheduler ended the job with signal 15";

#[test]
fn a_warning_reaches_every_rank_once_whichever_processes_slurm_signals() {
    needs!(Testbed);
    let passing_on = "rankrun ./saver 3 & trap 'kill -USR1 $!' USR1; until wait $!; do :; done; echo status $? >&2";
    for (batch, options) in [
        (RUN, ""),
        (passing_on, "--batch"),
        (passing_on, "--full"),
        (
            &*format!("export OMPI_MCA_ras_base_launch_orted_on_hn=0; {RUN}"),
            "",
        ),
    ] {
        let outcome = signalled(2, batch, &format!("scancel {options} --signal=USR1 $job"));
        all_save(&outcome, USR1).stderr_has("status 0");
    }
}

#[test]
fn term_leaves_the_ranks_slurm_s_own_time_and_the_report_names_the_scheduler() {
    needs!(Testbed);
    for (nodes, batch, options) in [
        (2, RUN, "--signal=TERM"),
        (2, RUN, ""),
        (2, "exec rankrun ./saver 3", "--batch --signal=TERM"),
        (1, "exec rankrun ./saver 3", ""),
    ] {
        let outcome = signalled(nodes, batch, &format!("scancel {options} $job"));
        all_save(&outcome, TERM).stderr_has(ENDED);
    }
}

/// With cgroups, Slurm signals only a step's tasks, and kills the launcher once the script has ended.
#[test]
fn ranks_save_when_only_the_tasks_are_signalled_and_the_launcher_is_killed() {
    needs!(Testbed);
    let signal = r#"for node in node1 node2; do tasks+=($(ps -o pgid= -p "$(pgrep -f -- '^[^ ]*rankrun --daemon' | grep -Fx "$(cluster pids $node)" | head -n 1)")); done
        kill -TERM "${tasks[@]}"; await has_lines 4 log got
        # None of them may live to react to another's death.
        launcher=($(pgrep -x srun) $(<pid)); kill -STOP "${launcher[@]}"; kill -KILL "${launcher[@]}""#;
    let outcome = signalled(
        2,
        "rankrun --report-pid pid ./saver 3; until (($(grep -c saved log) == 4)); do sleep 0.1; done",
        signal,
    );
    all_save(&outcome, TERM);
}

#[test]
fn the_first_rank_to_leave_after_a_warning_does_not_cut_the_others_short() {
    needs!(Testbed);
    let batch = "rankrun -n 1 ./saver 0 99 : -n 3 ./saver 4 99; echo status $? >&2";
    let outcome = signalled(2, batch, "scancel --signal=USR1 $job");
    all_save(&outcome, USR1)
        .stderr_has("may be saving")
        .stderr_has("status 99");
}

#[test]
fn a_cancelled_step_is_not_blamed_on_its_nodes() {
    needs!(Testbed);
    let outcome = signalled(
        2,
        RUN,
        &format!("scancel $job.0; await grep -q status err; {NEXT_RUN}"),
    );
    outcome
        .ok()
        .stderr_has("the scheduler ended the job with signal 9")
        .stderr_has("status 137")
        .lacks("lost");
}

/// Grid Engine, PBS and LSF may send a warning to every process of a job, on every node.
#[test]
fn a_warning_to_every_process_ends_none_of_ours() {
    needs!(Testbed);
    for (name, number) in [("USR2", 12), ("USR1", USR1)] {
        let script = format!(
            r#"printf 'head\nhead\nnode1\nnode1\n' >nodes
            start env PBS_JOBID=7 PBS_NODEFILE=nodes rankrun ./saver 3 >/dev/null
            await has_lines 4 log up
            pkill -{name} -x 'rankrun|rank-keeper|ssh|saver'; wait $!; grep -v up log"#
        );
        all_save(&on_nodes(1, &script).plain_program("saver").run(), number);
    }
}

#[test]
fn the_jobs_of_a_dvm_save_too() {
    needs!(Testbed);
    let batch = "prte --daemonize --no-ready-msg; prun ./saver 3; echo status $? >&2";
    for (options, signal) in [("--signal=USR1", USR1), ("", TERM)] {
        all_save(
            &signalled(2, batch, &format!("scancel {options} $job")),
            signal,
        );
    }
}

#[test]
fn ranks_that_outlive_the_scheduler_s_term_are_killed_even_if_it_has_lost_them() {
    needs!(Testbed);
    for nodes in [1, 2] {
        let outcome = signalled(
            nodes,
            "rankrun ./saver 600; true",
            &format!("scancel $job; await grep -q 'ended the job' err; {NEXT_RUN}"),
        );
        outcome.ok().lines(["got 15"; 4]).stderr_has(ENDED);
    }
}

/// Slurm's process exits with the script. A busy node may run ours only after that.
#[test]
fn term_counts_as_the_scheduler_s_when_its_sender_is_gone_or_left_out_the_keeper() {
    needs!(Testbed);
    // Slurm sends CONT first, so only a tracer can hold a process back. The pause outlasts
    // the daemon's wait for its keeper.
    let held = |name: &str| {
        format!(
            r#"held=$(pgrep -xo {name}); start strace -f -o calls -p $held -e inject=read,recvfrom,openat:delay_enter=100s 2>attached
            tracer=$!; await grep -q attached attached; scancel $job
            has_left() {{ ! pgrep -x -r R,S,D slurmstepd >/dev/null; }}
            await has_left; sleep 0.3; kill -KILL $tracer; wait $tracer 2>/dev/null || true"#
        )
    };
    let to_group = "scancel --full --signal=TERM $job".into();
    for signal in [held("rank-keeper"), held("rankrun"), to_group] {
        let signal = format!("{signal}; await grep -q 'job.*signal 15' err");
        let outcome = signalled(1, "rankrun ./saver 600; true", &signal);
        outcome.ok().lines(["got 15"; 4]).stderr_has(ENDED);
    }
}
