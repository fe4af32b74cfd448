//! `MPI_Comm_spawn` and `PMIx_Spawn`: where children run, what they inherit, and how a spawn fails.

use crate::harness::{Library, Mpi, Pmix, Testbed, sh};
use crate::steps::{Site, spawning_mpis, with_mpi, with_pmix};

fn spawns_everywhere(mpi: Mpi) {
    needs!(mpi);
    for site in Site::all() {
        let [_, first, second, third] = site.hosts();
        let script = site.script(
            "run -n 1 ./mpi_steps spawn 1 [ describe say 'two words' leave ] 2 [ describe leave ] leave
            run -n 2 ./mpi_steps spawn 1 [ spawn 1 [ say grandchild leave ] leave leave ] leave",
        );
        with_mpi(script, mpi).run().stderr("").lines([
            format!("0/3 app 0 on {first}"),
            format!("1/3 app 1 on {second}"),
            format!("2/3 app 1 on {third}"),
            "two words".into(),
            "grandchild".into(),
        ]);
    }
}

#[test]
fn open_mpi_4_spawns_one_program_or_several() {
    spawns_everywhere(Mpi::OpenMpi4);
}

#[test]
fn open_mpi_4_bundled_spawns_one_program_or_several() {
    spawns_everywhere(Mpi::OpenMpi4Bundled);
}

#[test]
fn open_mpi_5_spawns_one_program_or_several() {
    spawns_everywhere(Mpi::OpenMpi5);
}

#[test]
fn mpich_5_spawns_one_program_or_several() {
    spawns_everywhere(Mpi::Mpich5);
}

#[test]
fn info_keys_choose_hosts_and_each_new_host_gets_a_daemon() {
    needs!(Testbed);
    for mpi in spawning_mpis() {
        let script = sh(r#"rankrun -n 1 -H head:1 --bind-to none ./mpi_steps \
            spawn 1 add-host=node1:2 [ sh 'echo add-host $HOSTNAME' leave ] leave \
            spawn 1 host=node2 [ sh 'echo host $HOSTNAME' leave ] leave \
            spawn 1 add-hostfile=more host=node3 [ sh 'echo add-hostfile $HOSTNAME' leave ] leave \
            spawn 2 hostfile=some map_by=node [ sh 'echo hostfile $HOSTNAME' leave ] leave"#);
        let script = script
            .file("more", "node3 slots=2\n")
            .file("some", "node1 slots=2\nnode3 slots=2\n");
        with_mpi(script.nodes(3), mpi).run().ok().lines([
            "add-host node1",
            "host node2",
            "add-hostfile node3",
            "hostfile node1",
            "hostfile node3",
        ]);
    }
}

#[test]
fn info_keys_choose_the_mapping_ranking_and_binding() {
    needs!(Testbed);
    for mpi in spawning_mpis() {
        let script = sh(
            "rankrun -n 1 -H node1:4,node2:4 --bind-to none ./mpi_steps spawn 4 \
            map_by=ppr:2:node rank_by=node bind_to=hwthread:overload-allowed \
            [ describe sh 'echo cpus $(nproc)' leave ] leave",
        );
        let places = (0..4).map(|rank| format!("{rank}/4 app 0 on node{}", rank % 2 + 1));
        let outcome = with_mpi(script.nodes(2), mpi).run();
        outcome
            .ok()
            .lines(places.chain(["cpus 1"; 4].map(Into::into)));
    }
}

#[test]
fn open_mpi_asks_for_so_many_children_a_node() {
    needs!(Testbed);
    for mpi in spawning_mpis().filter(|mpi| mpi.is_open_mpi()) {
        let script = sh(
            "rankrun -n 1 -H node1:4,node2:4 --bind-to none ./mpi_steps \
            spawn 2 npernode=1 [ describe leave ] leave",
        );
        let outcome = with_mpi(script.nodes(2), mpi).run();
        outcome
            .ok()
            .lines(["0/2 app 0 on node1", "1/2 app 0 on node2"]);
    }
}

#[test]
fn info_keys_give_the_directory_the_path_and_variables() {
    for mpi in spawning_mpis() {
        // Open MPI passes no `path` on, and MPICH has no `env`.
        let (keys, expected) = match mpi.is_open_mpi() {
            false => ("path=$PWD/tools/bin", "inner unset"),
            true => ("ompi_prefix=$PWD/tools env=$'A=1\\nB=2 3'", "inner 2 3"),
        };
        let script = Site::OneNode.script(&format!(
            "mkdir -p inner tools/bin; cp mpi_steps tools/bin/child
            run -n 1 ./mpi_steps spawn 1 program=child wdir=inner {keys} \
                [ sh 'echo ${{PWD##*/}} ${{B-unset}}' leave ] leave"
        ));
        with_mpi(script, mpi).run().lines([expected]);
    }
}

#[test]
fn directives_edit_the_variables_that_children_inherit() {
    for site in Site::local_and_remote() {
        let script = site.script(
            r#"export A=a B=b C=c D=d
            run -n 2 ./pmix_steps on 0 [ spawn 1 envar.prepnd=A=1 envar.appnd=B=2 envar.add=C=3 \
                envar.unset=D envar.add=E=5 envar.set=F=6 \
                [ sh 'echo $A $B $C ${D-none} $E $F' spawn 1 [ sh 'echo $A ${D-none}' ] ] ]"#,
        );
        with_pmix(script)
            .run()
            .lines(["1:a b:2 c none 5 6", "1:a none"]);
    }
}

#[test]
fn children_inherit_exports_parameters_and_output_options() {
    needs!(Testbed);
    for mpi in spawning_mpis() {
        let script = Site::Ssh.script(
            r#"run -n 2 --export-only -x WORD=given --mca made_up 7 --tag-output ./mpi_steps \
                spawn 1 [ sh 'echo $HOSTNAME $WORD $OMPI_MCA_made_up ${KEPT-kept}' leave ] leave"#,
        );
        let outcome = with_mpi(script.env("KEPT", "leaked"), mpi).run();
        outcome
            .stdout_has("2,0]<stdout>")
            .stdout_has("node2 given 7 kept");
    }
}

#[test]
fn slots_return_as_children_end() {
    for mpi in spawning_mpis() {
        let script = Site::OneNode
            .script("run -n 2 ./mpi_steps repeat 3 [ spawn 2 [ say child leave ] leave ]");
        with_mpi(script, mpi).run().lines(["child"; 6]).stderr("");
    }
}

#[test]
fn a_spawn_that_cannot_succeed_returns_an_error_and_the_next_one_works() {
    needs!(Testbed);
    for mpi in spawning_mpis() {
        let script = Site::Ssh.script(
            "run -n 1 ./mpi_steps spawn 3 program=./absent [ ] spawn 4 [ ] spawn 1 wdir=nowhere [ ] \
                spawn 1 map_by=sideways [ ] spawn 1 hostfile=unwritten [ ] \
                spawn 2 [ say early ] 1 program=./lost [ ] spawn 3 [ say child leave ] leave",
        );
        let outcome = with_mpi(script, mpi).run();
        outcome.lines(["refused"; 6].into_iter().chain(["child"; 3]));
        for cause in [
            "./absent",
            "slots",
            "nowhere",
            "sideways",
            "unwritten",
            "./lost",
        ] {
            outcome.stderr_has(cause);
        }
    }
}

#[test]
fn a_spawn_onto_a_host_that_is_down_fails_alone() {
    needs!(Testbed);
    let script = sh("cluster crash node2
        rankrun -n 1 -H node1:2 ./pmix_steps spawn 1 host=node2 [ say never ] spawn 1 [ say child ]");
    let outcome = with_pmix(script.nodes(2)).run();
    outcome
        .ok()
        .lines(["spawn: -181", "child"])
        .stderr_has("node2");
}

#[test]
fn a_child_that_never_calls_mpi_init_does_not_leave_its_parent_waiting() {
    for mpi in spawning_mpis() {
        let script = Site::OneNode.script(
            "run -n 1 ./mpi_steps spawn 1 program=true [ ]
            run -n 1 --enable-recovery ./mpi_steps spawn 1 program=true [ ]
            run -n 1 --enable-recovery ./mpi_steps spawn 1 program=bash [ -c 'exit 4' ]",
        );
        let outcome = with_mpi(script, mpi).run();
        outcome
            .lines(["status 1", "status 1", "status 4"])
            .stderr_has("MPI_Init");
    }
}

#[test]
fn a_spawn_that_timed_out_never_runs_and_is_not_taken_for_the_next() {
    for pmix in Pmix::installed() {
        let script = Site::OneNode.script(
            "run -n 1 ./pmix_steps spawn 3 [ sh 'await test -e go' ] \
                within 1 spawn 1 [ say stale ] sh 'touch go' \
                spawn 3 [ connect say fresh ] connect",
        );
        let outcome = script.program(pmix, "pmix_steps").run();
        outcome.lines(["spawn: -24", "fresh", "fresh", "fresh"]);
    }
}

#[test]
fn a_spawn_that_times_out_while_its_daemon_starts_leaves_the_host_usable() {
    needs!(Testbed);
    let script = sh(
        r#"rankrun -n 1 -H head:1 --mca plm_rsh_agent $PWD/slow ./pmix_steps \
        within 1 spawn 1 host=node1 [ say stale ] sh 'touch go' spawn 1 host=node1 [ say fresh ]"#,
    );
    let agent = "#!/bin/bash\nawait test -e \"${0%/*}/go\"\nexec ssh \"$@\"\n";
    let outcome = with_pmix(script.executable("slow", agent).nodes(1)).run();
    outcome.ok().lines(["spawn: -24", "fresh"]);
}

#[test]
fn jobs_of_a_dvm_find_each_other_by_name_and_connect_across_nodes() {
    needs!(Testbed);
    for mpi in spawning_mpis() {
        let script = sh(
            r#"rankrun dvm start --no-ready-msg -H node1:2,node2:2 || fail "no DVM"
            trap pterm EXIT
            start prun -n 2 --map-by node --bind-to none ./mpi_steps serve ocean leave >out
            await has_lines 1 out serving
            prun -n 2 --map-by node --bind-to none ./mpi_steps visit ocean say met leave && wait $!"#,
        );
        // With UCX across nodes, MPICH's address is too long for its own `MPI_Open_port`.
        let script = script.env("MPIR_CVAR_CH4_NETMOD", "ofi");
        with_mpi(script.nodes(2), mpi).run().ok().lines(["met"; 2]);
    }
}

#[test]
fn sessions_make_communicators_across_nodes_and_in_children() {
    for mpi in Mpi::installed().filter(|mpi| [Mpi::OpenMpi5, Mpi::Mpich5].contains(mpi)) {
        for site in Site::all().filter(|&site| site != Site::OneNode) {
            let script = site.script(
                "run -n 2 --map-by node ./mpi_steps session spawn 2 [ session leave ] leave",
            );
            with_mpi(script, mpi).run().lines(["session of 2"; 4]);
        }
    }
}

#[test]
fn mpi_parents_that_spawn_at_once_each_meet_their_own_children() {
    needs!(Mpi::OpenMpi5);
    for site in Site::local_and_remote() {
        let script = site.script(
            "run -n 4 --oversubscribe ./mpi_steps alone repeat 2 [ spawn 1 [ say child leave ] leave ]",
        );
        let outcome = with_mpi(script, Mpi::OpenMpi5).run();
        outcome.lines(["child"; 8]).stderr("");
    }
}

#[test]
fn separate_runs_that_accept_and_connect_are_told_of_the_dvm() {
    needs!(Mpi::OpenMpi5);
    let script = "start rankrun -n 1 ./mpi_steps serve name 2>err; await grep -q -e --dvm err
        kill $!; exits 143 wait $!; cat err >&2";
    let outcome = sh(script).program(Mpi::OpenMpi5, "mpi_steps").run();
    outcome
        .ok()
        .stderr_has("rank 0 has waited 5 s for another process to publish");
}
