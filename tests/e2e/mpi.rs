//! Unmodified programs of every MPI run, on one node and several, and end with the right status.

use crate::harness::{Library, Mpi, Outcome, Script, Testbed, sh};

/// What `hello` prints, given how many ranks share each rank's node.
pub fn greetings(neighbours: &[usize]) -> impl Iterator<Item = String> {
    let size = neighbours.len();
    let sum = size * (size + 1) / 2;
    let ranks = neighbours.iter().enumerate();
    ranks.map(move |(rank, here)| format!("rank {rank} of {size}, sum {sum}, {here} on this node"))
}

fn python(script: Script) -> Script {
    let prefix = Mpi::OpenMpi5.prefix().unwrap();
    script.env("PYTHON", prefix.join("bin/python"))
}

fn runs_on_one_node(mpi: Mpi) {
    for size in [1, 2, 16] {
        let script = sh(format!("rankrun -n {size} --oversubscribe ./hello"));
        let outcome = script.program(mpi, "hello").run();
        outcome.ok().lines(greetings(&vec![size; size])).stderr("");
    }
}

fn hello_on_two_nodes(mpi: Mpi, launcher: &str) -> Script {
    let program = match mpi {
        // Over TCP, Debian's MPICH 4.0 often deadlocks in `MPI_Finalize`, under its own Hydra too.
        Mpi::Mpich4 => "./hello --no-finalize >out 2>&1 && grep '^rank [0-9]* of' out || ! cat out",
        _ => "./hello",
    };
    let script = sh(format!("{launcher} {program}"));
    script.program(mpi, "hello").nodes(2)
}

fn runs_across_nodes_by_ssh(mpi: Mpi) {
    needs!(Testbed);
    let launcher = "rankrun -H head:1,node1:2,node2:2 --map-by node -n 5 --bind-to none";
    let outcome = hello_on_two_nodes(mpi, launcher).run();
    outcome.ok().lines(greetings(&[1, 2, 2, 2, 2])).stderr("");
}

fn runs_across_nodes_under_slurm(mpi: Mpi) {
    needs!(Testbed);
    let launcher = "salloc --quiet -N2 --ntasks-per-node=2 rankrun";
    let outcome = hello_on_two_nodes(mpi, launcher).slurm().run();
    outcome.ok().lines(greetings(&[2; 4])).stderr("");
}

/// Rank 1 of two ends in this way.
fn ending(mpi: Mpi, hosts: &str, how: &str) -> Script {
    let script = sh(format!("rankrun -n 2 -H {hosts} ./ending {how}"));
    // Intel MPI loads PSM, whose handler would turn a fatal signal into status 1.
    script.env("IPATH_NO_BACKTRACE", "1").program(mpi, "ending")
}

fn assert_blames_rank_1(outcome: &Outcome, status: i32, host: &str) {
    outcome.status(status).stderr_has("rank 1").stderr_has(host);
}

fn the_first_failure_gives_the_status(mpi: Mpi) {
    for (how, status) in [
        ("abort 7", 7),
        ("abort 256", 1),
        ("exit 5", 5),
        ("exit 0", 1),
        ("signal 9", 137),
        ("finalize 3", 3),
    ] {
        assert_blames_rank_1(&ending(mpi, "head:2", how).run(), status, "head");
    }
}

fn a_failure_on_another_node_gives_the_status(mpi: Mpi) {
    needs!(Testbed);
    for (how, status) in [
        ("abort 7", 7),
        ("abort 14", 14),
        ("signal 9", 137),
        ("signal 11", 139),
        ("exit 5", 5),
    ] {
        let outcome = ending(mpi, "node1,node2", how).nodes(2).run();
        assert_blames_rank_1(&outcome, status, "node2");
    }
}

#[test]
fn a_death_outranks_the_abort_of_a_peer_that_saw_it_first() {
    needs!(Mpi::OpenMpi5, Testbed);
    // Rank 1 is a shell, which passes on its program's status only once rank 0 has aborted.
    for (how, status) in [("signal 11", 139), ("exit 5", 5)] {
        let script = format!(
            r#"rankrun -H node1,node2 bash -c './ending {how}; status=$?
                if ((PMIX_RANK == 0)); then touch aborted; else await test -e aborted; fi
                exit $status'"#
        );
        let outcome = sh(script).program(Mpi::OpenMpi5, "ending").nodes(2).run();
        assert_blames_rank_1(outcome.stderr_has("Socket closed"), status, "node2");
    }
}

#[test]
fn only_a_closed_socket_is_blamed_on_the_network() {
    needs!(Mpi::OpenMpi5, Testbed);
    let run = |script| sh(script).program(Mpi::OpenMpi5, "ending").nodes(2).run();
    let hint = "check the network";
    // The shell hides the end of its program.
    let hidden = "rankrun -H node1,node2 bash -c './ending exit 5; ((PMIX_RANK == 0)) || sleep 60'";
    run(hidden).status(14).stderr_has(hint);
    let outcome = run("rankrun -n 2 --oversubscribe ./ending abort 14");
    outcome
        .status(14)
        .check(!outcome.stderr.contains(hint), "it has the hint");
}

/// Makes a module for each MPI, with a test for each function above.
macro_rules! for_each_mpi {
    ($tests:tt $($module:ident: $mpi:ident),+) => {
        $(for_each_mpi!(@module $module $mpi $tests);)+
    };
    (@module $module:ident $mpi:ident [$($test:ident),+]) => {
        mod $module {
            $(#[test]
            fn $test() {
                needs!(super::Mpi::$mpi);
                super::$test(super::Mpi::$mpi);
            })+
        }
    };
}

for_each_mpi! {
    [
        runs_on_one_node,
        runs_across_nodes_by_ssh,
        runs_across_nodes_under_slurm,
        the_first_failure_gives_the_status,
        a_failure_on_another_node_gives_the_status
    ]
    open_mpi_4: OpenMpi4,
    open_mpi_4_bundled: OpenMpi4Bundled,
    open_mpi_5: OpenMpi5,
    mpich_4: Mpich4,
    mpich_5: Mpich5,
    mvapich: Mvapich,
    intel: Intel
}

#[test]
fn mpi4py_runs_on_one_node() {
    needs!(Mpi::OpenMpi5);
    for size in [1, 2, 16] {
        let script = format!("rankrun -n {size} --oversubscribe $PYTHON $TESTS/programs/hello.py");
        let outcome = python(sh(script)).run();
        outcome.ok().lines(greetings(&vec![size; size])).stderr("");
    }
}

#[test]
fn mpi4py_runs_across_nodes_by_ssh_and_under_slurm() {
    needs!(Mpi::OpenMpi5, Testbed);
    for launcher in [
        "rankrun -H node1:2,node2:2",
        "salloc --quiet -N2 --ntasks-per-node=2 rankrun",
    ] {
        let script = sh(format!("{launcher} $PYTHON $TESTS/programs/hello.py"));
        let outcome = python(script).nodes(2).slurm().run();
        outcome.ok().lines(greetings(&[2; 4])).stderr("");
    }
}
