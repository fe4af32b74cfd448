//! A DVM belongs to the scheduler's job in which it was started.

use crate::harness::{Script, Testbed, sh};

#[test]
fn clients_choose_the_dvm_of_their_own_allocation_unless_another_is_named() {
    for (variables, first) in [
        ("SLURM_JOB_ID=", "Slurm job 1"),
        ("PBS_JOBID=7.", "PBS job 7.1"),
        ("LSB_JOBID=7 LSB_JOBINDEX=", "LSF job 7[1]"),
        ("JOB_ID=7 SGE_TASK_ID=", "Grid Engine job 7[1]"),
        ("SGE_TASK_ID=undefined JOB_ID=", "Grid Engine job 1"),
    ] {
        sh(r#"job() { env $variables$1 "${@:2}"; }
            job 1 prte --daemonize --no-ready-msg -H head:1 --report-pid one --system-server
            for client in pterm 'prun true' 'mpirun --dvm search true' 'rankrun dvm kill 1' \
                'rankrun dvm ps' 'rankrun dvm batch -' 'pterm --dvm '{system,system-first}; do
                exits 1 job 2 $client 2>err; grep -q -e "--pid $(<one)[ ,]" err
                exits 1 $client
            done
            job 2 prte --daemonize --no-ready-msg -H head:2 --report-pid two
            prte --daemonize --no-ready-msg -H head:3
            size() { "$@" sh -c '[ $PMIX_RANK != 0 ] || echo $OMPI_COMM_WORLD_SIZE'; }
            size job 1 prun; size job 2 prun; JOB_ID=9 size prun; size job 2 prun --pid file:one
            job 2 pterm; pterm; size job 1 prun; pterm --pid file:one"#)
        .env("variables", variables)
        .run()
        .ok()
        .stdout("1\n2\n3\n1\n1\n")
        .stderr_has("no DVM is running outside an allocation\n  These are used only when named:")
        .stderr_has(&format!(", in {first}\n"))
        .stderr_has(&format!("the system server belongs to {first}\n"));
    }
}

#[test]
fn a_dvm_stops_when_its_job_script_ends_and_not_before() {
    let job = r#"bash -c 'rankrun dvm start --no-ready-msg --report-pid pid; true'
        sleep 1; cp pid kept; prun -n 1 echo served
        prun -n 1 sh -c 'touch up; sleep 100' & await test -e up"#;
    for variables in ["PBS_JOBID=7", "LSB_JOBID=7", "JOB_ID=7 SGE_TASK_ID=1"] {
        sh(r#"env $variables bash -e job; await is_gone "$(<kept)"; [[ ! -e pid ]]"#)
            .env("variables", variables)
            .file("job", job)
            .run()
            .ok()
            .stdout("served\n");
    }
}

/// `./job NAME` starts a DVM and a job in it, and ends when the file `NAME.go` exists.
fn with_slurm(script: &str) -> Script {
    let job = r#"#!/bin/bash -e
        rankrun dvm start --no-ready-msg --report-pid "$1.pid"; cp "$1.pid" "$1.kept"
        prun -n 1 bash -c 'touch $0.up; sleep 100' "$1" 2>/dev/null &
        await test -e "$1.go""#;
    sh(format!(
        r#"is_idle() {{ [[ ! $(squeue -h) ]]; }}
        stops() {{ await is_gone "$(<"$1.kept")"; [[ ! -e $1.pid ]] || fail "$1 was killed"; }}
        {script}
        await is_idle"#
    ))
    .executable("job", job)
    .nodes(2)
    .slurm()
    .timeout(240)
}

#[test]
fn a_dvm_stops_with_its_batch_job() {
    needs!(Testbed);
    with_slurm(
        r#"for nodes in 1 2; do
            sbatch -Q -N$nodes ./job ends$nodes; await test -e ends$nodes.up
            touch ends$nodes.go; stops ends$nodes
            id=$(sbatch --parsable -N$nodes ./job cancelled$nodes); await test -e cancelled$nodes.up
            scancel "$id"; stops cancelled$nodes
        done"#,
    )
    .run()
    .ok();
}

#[test]
fn a_dvm_on_the_login_node_stops_with_its_allocation_and_asks_slurm_little() {
    needs!(Testbed);
    let squeue = "#!/bin/sh\necho >>\"${0%/*}/queries\"; exec /usr/bin/squeue \"$@\"";
    with_slurm(
        r#"mkdir counted; mv squeue counted; touch counted/queries
        allocate() { PATH=$PWD/counted:$PATH SQUEUE_STATES=PD start salloc -Q -N$nodes ./job $1; await test -e $1.up; }
        for nodes in 1 2; do
            allocate ends$nodes; touch ends$nodes.go; wait $!; stops ends$nodes; await is_idle
            allocate cancelled$nodes; scancel "$(squeue -h -o %A)"; stops cancelled$nodes
            touch cancelled$nodes.go; await is_gone $!; await is_idle
        done
        (($(wc -l <counted/queries) <= 12))"#,
    )
    .executable("squeue", squeue)
    .run()
    .ok();
}

#[test]
fn a_dvm_outlives_a_shell_of_an_allocation_that_goes_on() {
    needs!(Testbed);
    with_slurm(
        r#"salloc -Q -N1 --no-shell; id=$(squeue -h -o %A)
        export SLURM_JOB_ID=$id SLURM_JOB_NODELIST=$(squeue -h -o %N)
        bash -c 'rankrun dvm start --no-ready-msg --report-pid a.pid; cp a.pid a.kept; true'
        sleep 2; prun -n 1 echo served; scancel "$id"; stops a"#,
    )
    .run()
    .ok()
    .stdout("served\n");
}

#[test]
fn slurm_jobs_on_one_node_stop_only_their_own_dvms() {
    needs!(Testbed);
    with_slurm(
        r#"sbatch -Q -n1 -w node1 ./job other; await test -e other.up
        sbatch -Q -n1 -w node1 -o out --wrap 'pterm; rankrun dvm start; prun echo own; rankrun dvm stop; touch over'
        await test -e over; cat out
        cluster exec node1 rankrun dvm ps --pid file:other.pid | grep -c running
        touch other.go; stops other"#,
    )
    .run()
    .ok()
    .stdout_has("DVM ready\nown\n1\n")
    .stdout_has("no DVM is running in Slurm job 2\n");
}
