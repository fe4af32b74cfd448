//! Daemon and keeper are killed together, so that nobody is left to clean up.

use super::{assert_node2_was_lost, everywhere};
use crate::harness::{Mpi, Script, Testbed, sh};

/// A script that runs its program as a child, and has an orphan in another session.
const WRAPPER: &str = r#"#!/bin/bash
setsid sleep 1001 &>/dev/null & echo $! >orphan
sleep 1002 & echo $$ $! >rank
echo $PPID >keeper; echo "$PMIX_SERVER_TMPDIR" >directory
wait"#;

/// `then` begins when a run has died in this way, and its rank with its program.
fn after_a_kill(then: &str) -> Script {
    let kill = r#"start rankrun -n 1 ./wrapper >out
        await has_lines 1 directory
        has_settled() { rankrun status | grep -q " $(cut -d' ' -f1 rank) "; }; await has_settled
        kill -STOP $! "$(<keeper)"; kill -KILL "$(<keeper)" $!; exits 137 wait $!
        for pid in $(<rank); do await is_gone "$pid"; done
        dead=$(<directory); [[ -d $dead ]] || fail "who removed it?""#;
    sh(format!("{kill}\n{then}")).executable("wrapper", WRAPPER)
}

#[test]
fn ranks_die_with_their_children_and_the_next_run_clears_the_rest() {
    let script = r#"ln -s "$PWD/precious" "$dead/link"
        rankrun -n 1 bash -c "await test ! -e $dead""#;
    let outcome = after_a_kill(script).file("precious/file", "kept").run();
    assert_eq!(outcome.ok().file("precious/file"), "kept");
}

#[test]
fn a_clean_up_that_was_cut_short_is_finished_by_the_next_run() {
    // The keeper is killed as it removes its third entry, after the daemon. The marker may be among them.
    let script = r#"exits 137 strace -f -o calls -e inject=unlinkat:signal=KILL:when=3 \
            rankrun -n 1 bash -c 'kill -KILL $(ps -o ppid= -p $PPID); exec sleep 100'
        left=$(echo /tmp/rankrun-*); rm -f "$left"/locked-*; test -d "$left" || fail gone
        rankrun -n 1 bash -c "await test ! -e $left""#;
    sh(script).run().ok();
}

#[test]
fn only_what_is_known_to_be_a_dead_run_of_this_host_is_cleared() {
    let script = r#"
        marker=$(basename "$dead"/locked-*)
        mkdir -m 700 /tmp/rankrun-0-{starting,other-host} linked
        touch /tmp/rankrun-0-other-host/locked-another-boot-1 "linked/$marker"
        ln -s "$PWD/linked" /tmp/rankrun-0-link
        mv "$dead" /tmp/hidden

        start rankrun -n 1 bash -c 'echo $PMIX_SERVER_TMPDIR >living; await test -e go'
        stopped=$!; await has_lines 1 living; kill -STOP $stopped
        mv /tmp/hidden "$dead"
        rankrun -n 1 bash -c "await test ! -e $dead"

        ls -d "$(<living)"/locked-* /tmp/rankrun-0-{starting,other-host/*,link/*} >found || fail gone
        rm -r /tmp/rankrun-0-{starting,other-host,link}
        kill -CONT $stopped; touch go; wait $stopped"#;
    after_a_kill(script).run().ok();
}

#[test]
fn on_another_node_the_job_ends_and_the_next_daemon_clears_the_rest() {
    needs!(Testbed);
    let script = r#"running ./waiter
        both=("$(keeper_on node2)" "$(daemon_on node2)")
        kill -STOP "${both[@]}"; kill -KILL "${both[@]}"
        status=0; conclude || status=$?
        run_until_cleared; exit $status"#;
    everywhere(script).for_each(|outcome| assert_node2_was_lost(&outcome));
}

#[test]
fn the_shortest_run_clears_it_whatever_its_tmpdir() {
    let script = r#"exec 3>/dev/shm/open_mpi.0001; touch /dev/shm/{ucx_shm_posix_1f,data}
        TMPDIR=$PWD rankrun -n 1 true 3>&-
        [[ ! -e $dead && ! -e /dev/shm/ucx_shm_posix_1f ]] || fail "it is still there"
        rm /dev/shm/{open_mpi.0001,data}"#;
    after_a_kill(script).run().ok();
}

#[test]
fn a_directory_without_a_record_is_found_by_a_longer_run() {
    let script = r#"rm /dev/shm/rankrun-*; rankrun -n 1 bash -c "await test ! -e $dead""#;
    after_a_kill(script).run().ok();
}

#[test]
fn the_shared_memory_of_a_cancelled_step_goes_with_the_next_run() {
    needs!(Testbed);
    let script = r#"salloc -Q -N2 --ntasks-per-node=2 bash -ec '
        start rankrun ./chatter >out 2>err; await has_lines 4 out up
        pkill -STOP -x rank-keeper; scancel $SLURM_JOB_ID.0; exits 137 wait $!
        no_keeper() { ! pgrep -x -r R,S,D,T rank-keeper >/dev/null; }; await no_keeper
        cluster exec node2 ls /dev/shm
        rankrun true'"#;
    for mpi in [Mpi::OpenMpi4, Mpi::OpenMpi5, Mpi::Mpich4] {
        let script = sh(script).nodes(2).slurm().program(mpi, "chatter");
        let outcome = script.env("OMPI_MCA_mpi_yield_when_idle", "1").run();
        // MPICH has unlinked its segments by then.
        let is_mpich = matches!(mpi, Mpi::Mpich4);
        outcome
            .ok()
            .stdout_has(if is_mpich { ".cleanup" } else { "_segment." });
    }
}
