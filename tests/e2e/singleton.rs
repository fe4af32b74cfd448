//! An MPI program that is started by itself and spawns, finding rankrun as `prte` or `mpiexec`.

use crate::harness::{Library, Mpi, Script, Testbed, sh};

/// Those that start a launcher from the `PATH`. Open MPI 4 runs its own `orted`, and Debian's
/// MPICH cannot spawn.
fn libraries() -> impl Iterator<Item = Mpi> {
    Mpi::installed().filter(|mpi| [Mpi::OpenMpi5, Mpi::Mpich5].contains(mpi))
}

/// `cat` ends when the launcher has, too. Any singleton of Open MPI 5 leaves an empty directory.
fn alone(mpi: Mpi, before: &str, arguments: &str) -> Script {
    let run = format!("./singleton {arguments} 2> >(cat >&2) | cat; status=${{PIPESTATUS[0]}}");
    sh(format!("{before}\n{run}; rm -rf /tmp/ompi.*; exit $status"))
        .program(mpi, "singleton")
        .env("OMPI_MCA_btl", "self,sm,tcp")
        // MPICH's UCX warns on stdout of requests that a disconnect leaves.
        .env("UCX_LOG_LEVEL", "error")
        // A rank that outlives its peer may log an error.
        .env("UCX_LOG_FILE", "stderr")
}

fn on_one_host(mpi: Mpi, arguments: &str) -> Script {
    alone(mpi, "export OMPI_MCA_btl_tcp_if_include=lo", arguments)
}

fn two_rounds(host: &str) -> Vec<String> {
    let round = [
        "sum 3".into(),
        format!("child 0 on {host}"),
        format!("child 1 on {host}"),
    ];
    [round.clone(), round].concat()
}

#[test]
fn it_spawns_twice_and_all_output_arrives() {
    for mpi in libraries() {
        let outcome = on_one_host(mpi, "well").run();
        outcome.ok().lines(two_rounds("head")).stderr("");
    }
}

#[test]
fn it_spawns_on_another_host() {
    needs!(Testbed);
    for mpi in libraries() {
        let outcome = alone(mpi, "", "well node1").nodes(1).run();
        outcome.ok().lines(two_rounds("node1"));
    }
}

#[test]
fn a_child_that_aborts_ends_it_and_is_named() {
    for mpi in libraries() {
        on_one_host(mpi, "child-aborts")
            .run()
            .status(143)
            .stderr_has("rank 1 of job 2 on head")
            .stderr_has("called MPI_Abort with code 7");
    }
}

#[test]
fn its_children_end_when_it_aborts_or_is_killed() {
    for mpi in libraries() {
        for (how, status) in [("parent-aborts", 9), ("parent-dies", 137)] {
            let outcome = on_one_host(mpi, how).run();
            outcome.status(status).stdout("").stderr_has("./singleton)");
        }
    }
}

#[test]
fn its_children_finish_their_work_after_it_has_ended_well() {
    for mpi in libraries() {
        let before = "export OMPI_MCA_btl_tcp_if_include=lo RANKRUN_LINGER=0.1";
        let lines = [
            "sum 3",
            "child 0 on head",
            "child 1 on head",
            "saved",
            "saved",
        ];
        alone(mpi, before, "children-stay")
            .run()
            .ok()
            .lines(lines)
            .stderr("");
    }
}

#[test]
fn it_uses_the_system_server_if_there_is_one() {
    needs!(Mpi::OpenMpi5);
    let script = r#"export OMPI_MCA_btl_tcp_if_include=lo
            prte --system-server --daemonize --no-ready-msg -H head:4
            PATH=/usr/bin ./singleton well | grep sum
            is_idle() { rankrun dvm ps | grep -q '^no jobs'; }; await is_idle
            pterm; rm -rf /tmp/ompi.* /dev/shm/sm_segment.*"#;
    let script = sh(script).program(Mpi::OpenMpi5, "singleton");
    let outcome = script.env("OMPI_MCA_btl", "self,sm,tcp").run();
    outcome.ok().stdout("sum 3\nsum 3\n");
}

#[test]
fn the_options_of_singletons_are_refused_from_anyone_else() {
    sh("prte --singleton me")
        .run()
        .status(1)
        .stderr_has("--singleton: expected NAMESPACE.0");
    sh("mpiexec -pmi_args x")
        .run()
        .status(1)
        .stderr_has("-pmi_args: expected a port");
    sh("mpiexec -pmi_args 9")
        .run()
        .status(1)
        .stderr_has("at 127.0.0.1:9: Connection refused");
}
