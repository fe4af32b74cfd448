//! What a rank on another host starts with: its step, directory, variables, limits and cpus.

use super::on_nodes;
use super::slurm::allocated;
use crate::harness::{Script, Testbed};

/// Runs the script as a batch job, which has the first node.
fn batch(nodes: u32, options: &str, script: &str) -> Script {
    let outer = format!(
        r#"sbatch -Q -N{nodes} {options} -o out --wrap 'bash $TESTS/e2e/harness/run.sh ./job'
        is_idle() {{ [[ ! $(squeue -h) ]]; }}; await is_idle; cat out"#
    );
    on_nodes(nodes, &outer).file("job", script)
}

#[test]
fn the_first_node_is_in_the_step_unless_it_is_the_only_one() {
    needs!(Testbed);
    let script = r#"
        nodes() { rankrun --debug-daemons "$@" true 2>&1 | sed -n 's/ daemon . joined.*//p' | sort | xargs echo in:; }
        nodes; nodes -n 2
        nodes --mca ras_base_launch_orted_on_hn 0
        nodes --mca ras_base_launch_orted_on_hn 1 -n 1"#;
    let outcome = batch(2, "-n4", script).slurm().run();
    outcome
        .ok()
        .stdout("in: [node1] [node2]\nin:\nin: [node2]\nin: [node1]\n");
}

#[test]
fn what_a_task_prolog_sets_for_a_node_wins_over_all_but_the_user() {
    needs!(Testbed);
    let prolog = "#!/bin/sh\necho export SCRATCH=/local/$SLURMD_NODENAME; echo unset GONE";
    let script = r#"
        export SCRATCH=/local/node1 GONE=here SLURM_TASK_PROLOG=$PWD/prolog OWN=first
        f() { echo f; }; export -f f
        show='echo $1 $SCRATCH ${GONE-} $OWN $(f)'
        rankrun bash -c "$show" - mpirun
        rankrun -x SCRATCH=/mine bash -c "$show" - x
        prte --daemonize --no-ready-msg; OWN=second prun bash -c "$show" - prun; pterm"#;
    let outcome = batch(2, "-n2", script)
        .executable("prolog", prolog)
        .slurm()
        .run();
    outcome.ok().lines([
        "mpirun /local/node1 first f",
        "mpirun /local/node2 first f",
        "x /mine first f",
        "x /mine first f",
        "prun /local/node1 second f",
        "prun /local/node2 second f",
    ]);
}

const LIMITS: &str = r#"
    show='umask; ulimit -Ss; ulimit -Sc; ulimit -Sn; ulimit -Sl'
    prte --daemonize --no-ready-msg -H node1
    umask 077; ulimit -Ss 4000 -Sc 300 -Sn 500 -Sl 60
    rankrun -H node1 bash -c "$show" | xargs; prun -n 1 bash -c "$show" | xargs
    prun -n 1 --node-limits bash -c umask; pterm"#;

#[test]
fn ranks_get_their_client_s_umask_and_limits() {
    needs!(Testbed);
    for script in [on_nodes(1, LIMITS), allocated(1, LIMITS)] {
        script
            .run()
            .ok()
            .stdout("0077 4000 300 500 60\n0077 4000 300 500 60\n0022\n");
    }
}

#[test]
fn a_limit_goes_as_far_as_the_node_s_hard_one() {
    needs!(Testbed);
    let script = "(ulimit -s 6000; prte --daemonize --no-ready-msg -H node1 --launcher fork)
        ulimit -Ss unlimited; prun -n 1 bash -c 'ulimit -Ss'; pterm";
    on_nodes(1, script).run().ok().stdout("6000\n");
}

#[test]
fn a_missing_directory_is_refused_if_the_command_names_a_file_in_it() {
    needs!(Testbed);
    let script = r#"
        mkdir /tmp/local; trap 'rm -r /tmp/local' EXIT; cd /tmp/local
        printf '#!/bin/sh\necho old' | install /dev/stdin ~/solver
        printf '#!/bin/sh\n' | install /dev/stdin solver; touch a.in
        exits 126 rankrun -H head,node1 ./solver
        exits 126 rankrun -H node1 solver
        exits 126 rankrun -H node1 cat a.in
        exits 126 rankrun -H node1 echo --input=a.in
        exits 126 rankrun -H node1 sh -c 'true; ./solver <a.in'
        rankrun -H node1:2,node2 sh -c '. /dev/null; echo ran'"#;
    let outcome = on_nodes(2, script).run();
    outcome.ok().lines(["ran"; 3]);
    let count = |text| outcome.stderr.matches(text).count();
    let refusals = count("on node1 never started: cannot enter the directory /tmp/local");
    outcome.check(refusals == 5, "expected five refusals");
    outcome.check(
        count("lacks the working directory /tmp/local, so ranks there run in") == 1,
        "expected one warning",
    );
}

#[test]
fn a_job_leaves_the_launcher_s_mask_only_if_it_does_not_fit() {
    needs!(Testbed);
    let script = r#"
        cpus() { "$@" sh -c 'taskset -cp $$' | sed 's/.*: //' | sort -u | wc -l; }
        all=$(nproc); first=$(taskset -cp $$ | sed 's/.*: //; s/[-,].*//')
        masked="taskset -c $first"
        cpus $masked rankrun -n 2
        cpus rankrun -n 1 rankrun -n 2
        $masked rankrun nproc
        $masked rankrun -n 2 --oversubscribe nproc | xargs
        [[ $($masked rankrun -n 2 --bind-to none nproc | sort -u) == "$all" ]]
        export -f cpus
        salloc -Q -n 2 srun -n 2 --cpu-bind=threads bash -c '((SLURM_PROCID)) || cpus rankrun'
        salloc -Q -n 1 srun bash -c 'rankrun -H $SLURMD_NODENAME:2 --mca ras ^slurm nproc | xargs'"#;
    let outcome = on_nodes(1, script).slurm_affinity().run();
    outcome.ok().stdout("2\n2\n1\n1 1\n2\n1 1\n");
}

#[test]
fn each_line_of_a_batch_needs_the_directory_or_not() {
    needs!(Testbed);
    let script = r#"
        prte --daemonize --no-ready-msg -H node1; results=$PWD/results
        mkdir /tmp/local; trap 'pterm; rm -r /tmp/local' EXIT; cd /tmp/local; touch a.in
        printf 'echo b.in\necho a.in\necho c.in\n' | exits 1 rankrun dvm batch -o "$results" -
        cat "$results"/*.out"#;
    let outcome = on_nodes(1, script).run();
    outcome
        .ok()
        .stdout("b.in\nc.in\n")
        .stderr_has("line 2 (status 126)");
}
