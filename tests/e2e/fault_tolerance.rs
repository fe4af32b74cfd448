//! Jobs that go on without a rank or a node, and calls that must not wait for the dead.

use crate::harness::{Library, Mpi, Pmix, Script, Testbed, sh};
use crate::steps::{Site, with_mpi, with_pmix};

#[test]
fn ulfm_survives_killed_ranks_and_shrinks() {
    needs!(Mpi::OpenMpi5);
    for site in Site::all() {
        let script = site.script(
            "run -n 4 --with-ft ulfm ./mpi_steps settle on 3 [ die ] recover settle on 0 [ die ] recover say done",
        );
        let outcome = with_mpi(script, Mpi::OpenMpi5).run();
        outcome.lines([
            "3 left", "3 left", "3 left", "2 left", "2 left", "done", "done",
        ]);
        outcome.stderr_has("rank 3").stderr_has("the job goes on");
    }
}

#[test]
fn ulfm_replaces_a_killed_rank_by_a_spawn() {
    needs!(Mpi::OpenMpi5);
    for site in Site::local_and_remote() {
        let script = site.script(
            "run -n 3 --with-ft ulfm ./mpi_steps settle on 1 [ die ] recover spawn 1 [ say spare leave ] leave",
        );
        let outcome = with_mpi(script, Mpi::OpenMpi5).run();
        outcome.lines(["2 left", "2 left", "spare"]);
    }
}

/// Rank 0 stays out of MPI until its peer is dead, so its library learns of that from the socket.
#[test]
fn ulfm_survives_a_send_to_a_dead_rank() {
    needs!(Mpi::OpenMpi5);
    for options in ["--with-ft ulfm", "--enable-recovery --mca mpi_ft_enable 1"] {
        let script = Site::OneNode.script(&format!(
            "mkfifo ready go
            run -n 2 {options} --mca pml ob1 --mca btl tcp,self ./mpi_steps fence \
                on 1 [ sh 'read <ready' die ] sh 'echo >ready; read <go' flood 1 2>err &
            await has_lines 1 err 'rank 1.*goes on'; echo >go; wait $!"
        ));
        with_mpi(script, Mpi::OpenMpi5).run().stdout("refused\n");
    }
}

#[test]
fn only_ranks_of_ulfm_and_their_spares_ignore_sigpipe() {
    needs!(Mpi::OpenMpi5);
    let script = Site::OneNode.script(
        "run -n 1 --with-ft ulfm ./mpi_steps spawn 1 [ sh 'trap -p PIPE' leave ] leave
        run -n 1 --enable-recovery ./mpi_steps say plain sh 'trap -p PIPE'",
    );
    let outcome = with_mpi(script, Mpi::OpenMpi5).run();
    outcome.stdout("trap -- '' SIGPIPE\nplain\n");
}

/// One rank on each of four nodes, of which `node` crashes.
fn losing(node: u32, launcher: &str) -> Script {
    let rank = node - 1;
    let script = sh(format!(
        "start {launcher} --with-ft ulfm --bind-to none ./mpi_steps say up on {rank} [ pause ] \
            recover sh 'echo done on $HOSTNAME' >out
        await has_lines 4 out up; cluster crash node{node}
        wait $! && grep -v up out"
    ));
    with_mpi(script.nodes(4), Mpi::OpenMpi5)
}

fn survives_losing(node: u32, script: Script) {
    let others = (1..=4).filter(|&other| other != node);
    let lines = others.flat_map(|other| ["3 left".into(), format!("done on node{other}")]);
    let outcome = script.run();
    outcome.ok().lines(lines);
    outcome.stderr_has(&format!("node{node} was lost"));
}

#[test]
fn ulfm_survives_a_lost_node() {
    needs!(Mpi::OpenMpi5, Testbed);
    survives_losing(3, losing(3, "rankrun -H node1,node2,node3,node4"));
}

#[test]
fn ulfm_survives_a_lost_node_in_the_middle_of_the_tree() {
    needs!(Mpi::OpenMpi5, Testbed);
    let launcher = "rankrun -H node1,node2,node3,node4 --tree-width 1";
    survives_losing(2, losing(2, launcher));
}

#[test]
fn ulfm_survives_a_lost_node_under_slurm() {
    needs!(Mpi::OpenMpi5, Testbed);
    let launcher = "salloc -Q --no-kill -N4 rankrun --tree-width 2";
    survives_losing(1, losing(1, launcher).slurm());
}

#[test]
fn with_recovery_the_others_hear_of_a_failure_and_finish() {
    for site in Site::all() {
        let script = site.script(
            "run -n 3 --enable-recovery ./pmix_steps listen -402 fence on 2 [ die ] hear
            run -n 3 --enable-recovery ./pmix_steps listen -200 fence on 2 [ exit 5 ] hear
            run -n 3 --enable-recovery ./pmix_steps die",
        );
        let (killed, exited) = (
            "event -402, rank 2, status 137",
            "event -200, rank 2, status 5",
        );
        let outcome = with_pmix(script).run();
        outcome.lines([killed, killed, exited, exited, "status 5", "status 137"]);
    }
}

#[test]
fn a_status_that_is_no_error_lets_the_others_finish() {
    for site in Site::local_and_remote() {
        let script = site.script(
            "run -n 3 --runtime-options error-nonzero-status=false ./pmix_steps on 2 [ exit 5 ] fence say done",
        );
        let outcome = with_pmix(script).run();
        outcome.lines(["fence: -200", "fence: -200", "done", "done"]);
    }
}

#[test]
fn a_collective_with_a_dead_member_fails_and_one_without_it_works() {
    needs!(Testbed);
    for pmix in Pmix::installed() {
        let group = if pmix == Pmix::V3 { "" } else { "group" };
        let script = Site::Ssh.script(&format!(
            "run -n 4 --enable-recovery ./pmix_steps fence on 3 [ die ] fence {group} fence-of 012
            run -n 1 ./pmix_steps spawn 3 [ on 2 [ exit 0 ] connect ] connect"
        ));
        let script = script.env("OMPI_MCA_orte_allowed_exit_without_sync", "1");
        let calls = ["fence", group, "connect"].into_iter();
        let failed = calls.filter(|call| !call.is_empty());
        let lines = failed.flat_map(|call| vec![format!("{call}: -200"); 3]);
        script.program(pmix, "pmix_steps").run().lines(lines);
    }
}

#[test]
fn a_fence_that_waits_for_a_node_fails_when_the_node_is_lost() {
    needs!(Testbed);
    let script = Site::Ssh.script(
        "run -n 3 --enable-recovery ./pmix_steps fence say up on 2 [ pause ] fence fence-of 01 >out &
        await has_lines 3 out up; cluster crash node2; wait; grep -v up out",
    );
    with_pmix(script).run().lines(["fence: -200"; 2]);
}

#[test]
fn each_request_keeps_its_own_timeout() {
    for site in Site::local_and_remote() {
        let script = site.script(
            "run -n 3 ./pmix_steps on 0 [ within 600 await late fence ] on 1 [ within 600 fence ] \
                on 2 [ within 1 await late within 1 fence publish late 4 3 fence ]",
        );
        let outcome = with_pmix(script).run();
        outcome.lines(["late: -24", "fence: -24", "late: found"]);
    }
}

/// The rank's group dies with the daemon, so the client leaves it. The keeper would kill it too, so
/// it is stopped until the client has spoken.
#[test]
fn a_client_that_loses_its_server_learns_of_it() {
    for pmix in Pmix::installed() {
        let lost = if pmix == Pmix::V3 { -101 } else { -61 };
        let script = sh(format!(
            r#"start rankrun -n 1 sh -c 'echo $PPID >keeper
                setsid ./pmix_steps listen {lost} say up hear >out; exit'
            await has_lines 1 out up
            kill -STOP $(<keeper); await in_state T $(<keeper); kill -KILL $!
            await has_lines 1 out event; kill -CONT $(<keeper); cat out"#
        ));
        let outcome = script.program(pmix, "pmix_steps").run();
        outcome.stdout_has(&format!("event {lost}"));
    }
}
