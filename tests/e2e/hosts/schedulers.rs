//! PBS, PALS, Flux, Cobalt and LSF, through stand-ins for their variables and programs.

use super::ssh::failing_daemon;
use super::{greet, greetings, names, on_nodes};
use crate::harness::{Mpi, Script, Testbed};

const SLOTS: [&str; 3] = ["node1", "node1", "node2"];
pub const NO_SSH: &str =
    "for node in $(</run/cluster/hostfile); do firewall $node 'tcp dport 22 reject'; done";
const PBS_JOB: &str = "export PBS_JOBID=7 PBS_NODEFILE=$PWD/nodes";

/// Runs where ssh does not work, with the programs of that directory of `stand-ins`.
fn with_stand_ins(count: u32, directory: &str, script: &str) -> Script {
    let path = format!("PATH=$PATH:$TESTS/e2e/hosts/stand-ins/{directory}");
    on_nodes(count, &format!("{path}\n{script}")).set_up(NO_SSH)
}

fn in_pbs(directory: &str, script: &str) -> Script {
    with_stand_ins(2, directory, &format!("{PBS_JOB}\n{script}")).file("nodes", SLOTS.join("\n"))
}

#[test]
fn pbs_starts_daemons_by_pbs_tmrsh_and_the_job_s_own_output_stays_clean() {
    needs!(Testbed);
    let script = r#"
        MINE=$PWD RANKRUN_SECRET=unseen rankrun sh -c '[ $MINE = $PWD ] && echo $(hostname) $PBS_TASKNUM'
        I_MPI_HYDRA_BOOTSTRAP=rsh I_MPI_HYDRA_BOOTSTRAP_EXEC=pbs_tmrsh rankrun true
        cat job-output; find ~/.cache/rankrun -name '*secret*'"#;
    let outcome = in_pbs("pbs", script).run();
    outcome.ok().lines(SLOTS.map(|it| format!("{it} 2")));
}

#[test]
fn an_mpi_job_runs_under_pbs() {
    needs!(Testbed, Mpi::OpenMpi5);
    let script = in_pbs("pbs", &greet(Mpi::OpenMpi5, 2, "rankrun -N 1"));
    let outcome = script.program(Mpi::OpenMpi5, "hello").run();
    outcome.ok().lines(greetings(2));
}

#[test]
fn without_stdin_rankrun_comes_through_a_shared_home_or_the_launch_fails_at_once() {
    needs!(Testbed);
    for starter in ["pbs", "pals"] {
        let script = r#"
            rankrun hostname
            cluster exec node2 mount -t tmpfs tmpfs ~/.cache
            rankrun --launch-timeout 1000 true"#;
        in_pbs(starter, script)
            .set_up("install_as_rankrun node2 /dev/null")
            .run()
            .status(1)
            .lines(SLOTS)
            .stderr_has("cannot start a daemon on node2")
            .stderr_has("try: install this build as");
    }
}

#[test]
fn a_daemon_that_fails_under_pbs_is_named_and_the_others_end() {
    needs!(Testbed);
    in_pbs(
        "pbs",
        "rankrun --launch-timeout 1000 --launch-agent $PWD/daemon true",
    )
    .executable("daemon", failing_daemon("exit 3"))
    .run()
    .status(1)
    .stderr_has("on node2: pbs_tmrsh exited with status 3")
    .stderr_has("the job's error file");
}

#[test]
fn torque_and_cobalt_start_daemons_by_ssh() {
    needs!(Testbed);
    let script = "PBS_JOBID=7 PBS_NODEFILE=nodes rankrun hostname
        COBALT_JOBID=7 COBALT_NODEFILE=nodes rankrun hostname";
    let script = on_nodes(2, script).file("nodes", SLOTS.join("\n"));
    script.run().ok().lines([SLOTS, SLOTS].concat());
}

#[test]
fn pals_starts_all_daemons_in_one_application_with_the_first_node_s_too() {
    needs!(Testbed);
    let script = r#"
        cluster exec node1 rankrun --tag-output sh -c 'echo $(hostname)$PALS_RANKID; echo $SLINGSHOT_VNIS >>vnis' |
            sed 's/.*,\([0-9]\)\].*: */\1 /'
        has_lines 3 vnis . && (($(sort -u vnis | wc -l) == 1))"#;
    let outcome = in_pbs("pals", script).run();
    outcome.ok().lines(["0 node1", "1 node1", "2 node2"]);
}

#[test]
fn flux_gives_the_hosts_of_an_instance_or_of_a_job_and_starts_their_daemons() {
    needs!(Testbed);
    let script = r#"
        export FLUX_URI=local://head
        rankrun sh -c '[ $FLUX_URI = local://$(hostname) ] && hostname'
        FLUX_JOB_ID=f7 rankrun sh -c 'echo $(hostname) of $FLUX_JOB_ID'
        FLUX_JOB_ID=f8 rankrun true"#;
    let of_instance = names(3).chain(["head".into(), "node1".into()]);
    with_stand_ins(3, "flux", script)
        .set_up("install_as_rankrun node3 /dev/null")
        .run()
        .status(1)
        .lines(of_instance.chain(["node2 of f7".into(), "node3 of f7".into()]))
        .stderr_has("cannot read the Flux allocation: flux job info f8 R: flux: ");
}

#[test]
fn lsf_starts_daemons_by_blaunch_and_its_affinity_file_places_the_ranks() {
    needs!(Testbed);
    let blaunch = "#!/bin/sh\nexec cluster exec \"$1\" sh -c \"$2\"\n";
    let script = r#"
        export PATH=$PWD:$PATH LSB_JOBID=7 LSB_MCPU_HOSTS='node1 2 node2 1' LSB_AFFINITY_HOSTFILE=affinity
        touch affinity; rankrun hostname
        cpus=($(python3 -c 'import os; print(*sorted(os.sched_getaffinity(0)))'))
        printf '%s\n' "node2 ${cpus[-1]} 0 2" "node1 ${cpus[-1]}" "node1 ${cpus[0]}" >affinity
        rankrun sh -c 'echo $PMIX_RANK $(hostname) $(taskset -pc $$ | sed "s/.* //")' | sort -n | cut -c 3- |
            diff - <(cut -d ' ' -f 1,2 affinity)
        rankrun -n 1 --map-by slot hostname"#;
    let script = on_nodes(2, script).executable("blaunch", blaunch);
    let outcome = script.set_up(NO_SSH).run();
    outcome.ok().lines(SLOTS.into_iter().chain(["node1"]));
}
