//! Starting daemons by srun.

use super::schedulers::NO_SSH;
use super::ssh::failing_daemon;
use super::{HELPERS, greet, greetings, names, on_nodes};
use crate::harness::{Library, Mpi, Script, Testbed};

/// Runs the script in an allocation of all nodes, where ssh does not work.
pub fn allocated(count: u32, script: &str) -> Script {
    let outer = format!("salloc -Q -N{count} bash $TESTS/e2e/harness/run.sh ./job");
    on_nodes(count, &outer)
        .file("job", format!("{HELPERS}\n{script}"))
        .set_up(NO_SSH)
        .slurm()
}

#[test]
fn every_mpi_runs_in_an_allocation_and_srun_is_gone_afterwards() {
    needs!(Testbed);
    for mpi in Mpi::installed() {
        let hello = greet(mpi, 3, "rankrun --tree-width 2");
        let script = allocated(3, &format!("{hello}; exits 1 pgrep -x -r R,S,D,T srun"));
        script.program(mpi, "hello").run().ok().lines(greetings(3));
    }
}

#[test]
fn a_signal_after_the_job_s_end_neither_changes_the_status_nor_strands_srun() {
    needs!(Testbed);
    let srun = "#!/bin/bash\n/usr/bin/srun \"$@\"; kill -TERM $PPID; sleep 0.2; touch gone";
    allocated(1, "PATH=$PWD:$PATH rankrun true && [[ -e gone ]]")
        .executable("srun", srun)
        .run()
        .ok();
}

#[test]
fn a_batch_script_that_exports_nothing_runs_on_all_its_nodes() {
    needs!(Testbed);
    let script = r#"
        sbatch -Q -N3 -n6 -o out --export=NONE --wrap "$binary --debug-daemons hostname; echo \$? >$PWD/status"
        await test -s status; cat out
        is_idle() { [[ ! $(squeue -h) ]]; }; await is_idle
        exit "$(<status)""#;
    let outcome = on_nodes(3, script).slurm().run();
    let ranks = outcome
        .stdout
        .lines()
        .filter(|line| line.starts_with("node"));
    outcome.check(ranks.count() == 6, "expected six ranks");
    outcome
        .ok()
        .stdout_has("[node3] daemon")
        .stdout_has("[node1] daemon");
}

#[test]
fn variables_meant_for_the_users_tasks_do_not_shut_the_daemons_in() {
    needs!(Testbed);
    let script = r#"
        all=$(nproc)
        SRUN_CPUS_PER_TASK=1 SLURM_CPU_BIND=cores SLURM_EXPORT_ENV=NONE SLURM_EXACT=1 \
        SLURM_STDOUTMODE=elsewhere SLURM_UNBUFFEREDIO=1 SLURM_KILL_BAD_EXIT=1 \
            salloc -Q -N2 --exclusive --ntasks-per-node=$all \
            rankrun -N 1 --bind-to none sh -c "[ \$(nproc) = $all ] && hostname""#;
    on_nodes(2, script)
        .slurm_affinity()
        .run()
        .ok()
        .lines(names(2));
}

#[test]
fn ranks_see_slurm_variables_that_are_true_for_them() {
    needs!(Testbed);
    let script = r#"salloc -Q -N2 --ntasks-per-node=2 rankrun sh -c \
        'echo $SLURM_PROCID/$SLURM_NTASKS $SLURM_LOCALID $SLURMD_NODENAME$SLURM_EXTERNAL_LAUNCHER'"#;
    let expected = ["0/4 0 node1", "1/4 1 node1", "2/4 0 node2", "3/4 1 node2"];
    on_nodes(2, script).slurm().run().ok().lines(expected);
}

#[test]
fn two_launchers_run_at_once_in_one_allocation() {
    needs!(Testbed);
    let script = "hold; await has_lines 2 out; rankrun -H node2,node1 hostname && release";
    let expected = ["up", "up", "done", "done", "node1", "node2"];
    allocated(2, script).run().ok().lines(expected);
}

#[test]
fn a_daemon_that_exits_at_once_is_reported_for_its_own_node() {
    needs!(Testbed);
    for status in [0, 1] {
        allocated(
            3,
            "rankrun --launch-timeout 1000 --launch-agent $PWD/daemon true",
        )
        .executable("daemon", failing_daemon(&format!("exit {status}")))
        .run()
        .status(1)
        .stderr_has(&format!("on node2: srun exited with status {status}"))
        .stderr_has("out of luck");
    }
}

#[test]
fn a_daemon_that_hangs_fails_the_launch_and_takes_srun_along() {
    needs!(Testbed);
    let script = "exits 1 rankrun --launch-timeout 8 --launch-agent $PWD/daemon true
        exits 1 pgrep -x -r R,S,D,T srun";
    allocated(2, script)
        .executable("daemon", failing_daemon("exec sleep 1000"))
        .run()
        .ok()
        .stderr_has("no daemon reported from node2");
}

#[test]
fn what_srun_refuses_is_reported_in_its_own_words() {
    needs!(Testbed);
    let outcome = allocated(2, "rankrun --mca plm_slurm_args --nonsense true").run();
    outcome
        .status(1)
        .stderr_has("unrecognized option '--nonsense'");
}

#[test]
fn one_daemons_death_spares_the_others() {
    needs!(Testbed);
    let script = r#"
        hold --enable-recovery; await has_lines 3 out
        kill -KILL "$(daemon_on node2)"
        await has_lines 1 err 'node2 was lost'
        release"#;
    let expected = ["up", "up", "up", "done", "done"];
    allocated(3, script).run().lines(expected);
}

#[test]
fn a_killed_launcher_leaves_no_step_and_srun_lets_the_daemons_clean_up() {
    needs!(Testbed);
    let script = r#"
        PATH=$PWD:$PATH; hold; await has_lines 2 out; kill -KILL $job
        has_no_step() { ! squeue -hs -o %i | grep -q '\.[0-9]'; }; await has_no_step
        exits 1 grep forcing said"#;
    let srun = "#!/bin/sh\nexec /usr/bin/srun \"$@\" 2>said";
    allocated(2, script).executable("srun", srun).run().ok();
}

/// Slurm 23.11 and later set that parameter in every allocation.
const NEW_SLURM: &str = "export PATH=$TESTS/e2e/hosts/stand-ins/slurm:$PATH OMPI_MCA_plm_slurm_args=--external-launcher";

#[test]
fn srun_gets_these_options_and_no_variable_that_describes_the_users_tasks() {
    needs!(Testbed);
    let script = r#"
        hidden=(SLURM_{CPUS_PER_{GPU,TASK},GPUS{,_PER_NODE},GRES,MEM_PER_{CPU,GPU,NODE},NTASKS_PER_{CORE,GPU}}
            SLURM_{BCAST,DEBUG,EXACT,OOM_KILL_STEP,THREADS_PER_CORE,TRES_{BIND,PER_TASK}} SRUN_{ERROR,INPUT,OUTPUT})
        env "${hidden[@]/%/=1}" rankrun -n 1 printenv SLURM_TRES_BIND
        exits 1 grep -Fx -f <(printf '%s\n' "${hidden[@]}") srun-variables
        paste -sd ' ' srun-options; grep EXTERNAL srun-variables
        for option in --enable-recovery --max-restarts=1; do
            rankrun $option true; exits 1 grep -i external srun-options srun-variables
        done
        SLURM_TRES_PER_TASK=gres/gpu=1 rankrun --enable-recovery true; grep EXTERNAL srun-variables"#;
    let options = "--input=none --nodes=1 --ntasks=1 --nodelist=node1 --ntasks-per-node=1 --overlap \
        --mpi=none --cpu-bind=none --export=ALL --kill-on-bad-exit=0 --no-kill --wait=0 --label \
        --disable-status";
    let external = "SLURM_EXTERNAL_LAUNCHER";
    let outcome = allocated(1, &format!("{NEW_SLURM}\n{script}")).run();
    outcome.ok().lines(["1", options, external, external]);
}

#[test]
fn a_fault_tolerant_job_and_a_dvm_outlive_a_node_that_slurm_gives_up() {
    needs!(Testbed);
    let job = r#"
        prte --daemonize --no-ready-msg
        hold --enable-recovery; await has_lines 3 out
        scontrol update NodeName=node3 State=DOWN Reason=test
        await has_lines 1 err 'node3'; release || true
        prun -H node1,node2 -N 1 hostname; pterm"#;
    let script = "salloc -Q -N3 --no-kill bash $TESTS/e2e/harness/run.sh ./job";
    let script = on_nodes(3, script).file("job", format!("{HELPERS}\n{NEW_SLURM}\n{job}"));
    let expected = ["up", "up", "up", "done", "done", "node1", "node2"];
    script.slurm().allow_leftovers().run().ok().lines(expected);
}

#[test]
fn every_component_of_a_heterogeneous_job_is_used() {
    needs!(Testbed);
    let script = "salloc -Q -N1 -n1 -w node1 : -N2 --ntasks-per-node=2 -w node2,node3 \
        rankrun sh -c 'echo $SLURM_PROCID $(hostname)'";
    let expected = ["0 node1", "1 node2", "2 node2", "3 node3", "4 node3"];
    on_nodes(3, script)
        .set_up(NO_SSH)
        .slurm()
        .run()
        .ok()
        .lines(expected);
}

#[test]
fn localhost_is_this_node_although_slurm_has_another_name_for_it() {
    needs!(Testbed);
    let script = r#"
        cluster exec node1 hostname elsewhere
        salloc -Q -N2 srun -N1 -n1 -w node1 --overlap sh -ec '
            rankrun -H localhost hostname; rankrun -H node1 hostname; rankrun -N 1 hostname'"#;
    let expected = ["elsewhere", "elsewhere", "elsewhere", "node2"];
    on_nodes(2, script)
        .set_up(NO_SSH)
        .slurm()
        .run()
        .ok()
        .lines(expected);
}
