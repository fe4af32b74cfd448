//! Which hosts a restart leaves out, and real programs that lose one.

use crate::harness::{Python, Script, Testbed, sh};

/// `./where` says where its rank runs. In the first attempt it then waits.
const WHERE: &str = r#"#!/bin/bash
echo "$RANKRUN_RESTART_COUNT $(hostname)"; ((RANKRUN_RESTART_COUNT)) || exec sleep 1000"#;

fn on_nodes(count: u32, script: &str) -> Script {
    let script = format!(". \"$TESTS/e2e/hosts/helpers.sh\"\n{script}");
    sh(script).executable("where", WHERE).nodes(count)
}

#[test]
fn a_spare_takes_a_lost_node_s_place_and_the_other_daemons_stay() {
    needs!(Testbed);
    // The first spare is down, which costs no restart.
    let script = r#"cluster crash node3
        start rankrun -H node1,node2,node3,node4 -n 2 --max-restarts 1 \
            sh -c 'echo $(hostname) $PPID >>keepers; exec ./where' >out 2>err
        job=$!; await has_lines 2 out; cluster crash node2; conclude
        grep node1 keepers | uniq | wc -l"#;
    let outcome = on_nodes(4, script).run();
    let places = ["0 node1", "0 node2", "1 node1", "1 node4", "1"];
    outcome.ok().lines(places);
    outcome.stderr_has("restart 1 of 1, as job 3, without node2 (lost), node3 (lost)");
}

#[test]
fn a_spare_of_slurm_s_allocation_takes_a_lost_node_s_place() {
    needs!(Testbed);
    let script = r#"start salloc -Q -N3 rankrun -N 1 -n 2 --max-restarts 1 ./where >out 2>err
        job=$!; await has_lines 2 out; kill -KILL "$(daemon_on node2)"; conclude"#;
    let outcome = on_nodes(3, script).slurm().run();
    let places = ["0 node1", "0 node2", "1 node1", "1 node3"];
    outcome.ok().lines(places);
}

#[test]
fn a_node_that_does_not_confirm_the_end_is_left_out() {
    needs!(Testbed);
    let script = r#"start rankrun -H node1,node2:2,node3 --map-by node -n 2 --max-restarts 1 \
            --failure-grace 0 --node-timeout 2 sh -c 'echo $$ >$(hostname); exec ./where' >out 2>err
        job=$!; await has_lines 2 out; daemon=$(daemon_on node2)
        kill -STOP $daemon; kill -KILL "$(<node1)"; conclude; kill -CONT $daemon; await is_gone $daemon"#;
    let outcome = on_nodes(3, script).run();
    let places = ["0 node1", "0 node2", "1 node1", "1 node3"];
    outcome.ok().lines(places);
    outcome.stderr_has("without node2 (unresponsive)");
}

#[test]
fn a_host_on_which_the_job_has_failed_twice_is_replaced() {
    needs!(Testbed);
    let script = r#"rankrun -H node1,node2,node3 -n 2 --max-restarts 5 bash -c '
        ((PMIX_RANK == 0)) || { hostname; [[ $(hostname) != node2 ]]; }'"#;
    let outcome = on_nodes(3, script).run();
    outcome.ok().stdout("node2\nnode2\nnode3\n");
    outcome.stderr_has("restart 2 of 5, as job 3, without node2 (failed twice)");
}

#[test]
fn with_too_few_hosts_the_job_neither_shrinks_nor_crowds_the_others() {
    needs!(Testbed);
    let script = r#"for options in '' '-n 2 --oversubscribe'; do
            rm -f out; start rankrun -H node1,node2 $options --max-restarts 3 ./where >out 2>err
            job=$!; await has_lines 2 out; kill -KILL "$(daemon_on node2)"; exits 1 conclude
            grep -q 'not restarted: too few hosts are left for its 2 ranks, without node2 (lost)' err
        done"#;
    let outcome = on_nodes(2, script).run();
    outcome.ok().lines(["0 node1", "0 node2"].repeat(2));
}

/// Runs the job undisturbed, and then again with a node that crashes half way.
fn loses_a_node(job: &str, victim: &str) -> Script {
    let script = format!(
        r#"job() {{ rankrun -H node1,node2,node3 -n 2 --max-restarts 1 {job}; }}
        job | grep ^result >undisturbed; rm checkpoint
        touch hold; job >out 2>err & await test -e held; await has_lines 1 out 'from step'
        cluster crash {victim}; wait $! || fail "$(cat out err)"
        grep ^result out | diff - undisturbed; grep 'from step' out; grep -o 'without node.*' err
        # LLVM's OpenMP leaves this when its process is killed.
        cluster exec node2 find /dev/shm -name '__KMP_*' -delete"#
    );
    on_nodes(3, &script)
}

#[test]
fn lammps_loses_a_node_and_reaches_the_same_result() {
    needs!(Testbed);
    let job = r#"lmp -log none -in "$TESTS/workloads/checkpoints.lammps""#;
    let steps = [0, 20, 40, 60].map(|step| format!("from step {step}\n"));
    let outcome = loses_a_node(job, "node2").run();
    (outcome.ok()).stdout(&(steps.concat() + "without node2 (lost)\n"));
}

#[test]
fn pytorch_loses_the_node_of_rank_0_and_reaches_the_same_result() {
    needs!(Testbed, Python::Torch);
    let job = r#"--torch $PYTHON "$TESTS/workloads/ddp_checkpoints.py""#;
    let script = loses_a_node(job, "node1")
        .env("PYTHON", Python::Torch.path())
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .env("TORCHINDUCTOR_CACHE_DIR", "cache");
    let attempts = "attempt 0 from step 0\nattempt 1 from step 5\nwithout node1 (lost)\n";
    script.timeout(300).run().ok().stdout(attempts);
}
