//! `rankrun doctor` on healthy and on broken hosts.

use crate::harness::{Library, Mpi, Outcome, Python, Testbed, sh};
use crate::hosts::on_nodes;
use crate::trace::with_troubled_hosts;

/// The host's row of the table, with one space between words.
#[track_caller]
fn row(outcome: &Outcome, host: &str) -> String {
    let mut rows = outcome
        .stdout
        .lines()
        .map(|line| Vec::from_iter(line.split_whitespace()));
    let row = rows.find(|row| row.first() == Some(&host));
    outcome.check(row.is_some(), format!("no row for {host}"));
    row.unwrap().join(" ")
}

#[track_caller]
fn assert_result(outcome: &Outcome, host: &str, result: &str) {
    let holds = row(outcome, host).starts_with(&format!("{host} {result}"));
    outcome.check(holds, format!("{host} is not {result}"));
}

#[test]
fn without_hosts_this_one_is_checked_with_the_limits_that_a_rank_gets() {
    let outcome = sh("ulimit -n 777; rankrun doctor").run();
    outcome
        .ok()
        .stdout_has("a low limit on open files on head")
        .stdout_has("1 of 1 host can run jobs");
    assert!(row(&outcome, "head").contains(" 777 "));
}

#[test]
fn healthy_hosts_get_a_time_for_each_step() {
    needs!(Testbed);
    let outcome = sh("rankrun doctor --hostfile /run/cluster/hostfile")
        .nodes(3)
        .run();
    outcome
        .ok()
        .stdout_has("3 of 3 hosts can run jobs")
        .lacks("FAILED");
    assert!(
        row(&outcome, "HOST").starts_with("HOST RESULT LOOKUP LOGIN CONNECT TOPOLOGY CPUS TMP SHM")
    );
    for host in ["node1", "node2", "node3"] {
        let row = row(&outcome, host);
        let times = row.split(' ').filter(|word| ["ms", "s"].contains(word));
        assert_eq!(times.count(), 5, "{row}");
    }
}

#[test]
fn a_list_selects_from_the_hostfile_as_it_does_for_a_job() {
    let script = sh("rankrun doctor --hostfile hosts -H localhost");
    let outcome = script.file("hosts", "nowhere\nlocalhost\n").run();
    outcome.ok().stdout_has("1 of 1 host").lacks("nowhere");
}

#[test]
fn each_bad_host_gets_its_own_verdict_and_hides_no_other() {
    needs!(Testbed);
    let set_up = r#"
        cluster crash node1
        cluster cut node2
        cluster exec node3 mount -t tmpfs -o size=8m tmpfs /dev/shm"#;
    let script = "exits 1 rankrun doctor --launch-timeout 8 -H node1,nowhere,node2,node3,node4
        cluster heal node2";
    let outcome = sh(script).set_up(set_up).nodes(4).run();
    outcome.ok().stdout_has("2 of 5 hosts can run jobs");
    assert_result(&outcome, "nowhere", "FAILED: name lookup");
    assert_result(&outcome, "node1", "FAILED: login");
    assert_result(&outcome, "node2", "FAILED: login");
    assert_result(&outcome, "node3", "warning");
    outcome
        .stdout_has("check the spelling of nowhere")
        .stdout_has("Connection refused")
        .stdout_has("little space in /dev/shm, through which ranks talk, on node3\n")
        .lacks("rankrun doctor");
    assert!(outcome.stdout.matches("try:").count() >= 4);
}

#[test]
fn a_daemon_that_cannot_start_or_has_no_scratch_space_is_told_from_a_failed_login() {
    needs!(Testbed);
    let outcome = sh("rankrun doctor --launch-agent /missing/rankrun -H node1")
        .nodes(1)
        .run();
    assert_result(outcome.status(1), "node1", "FAILED: daemon start");

    let set_up = "mkdir scratch; cluster exec node1 mount -t tmpfs -o ro tmpfs \"$PWD/scratch\"";
    let outcome = sh("rankrun doctor --tmpdir scratch -H node1,node2")
        .set_up(set_up)
        .nodes(2)
        .run();
    outcome
        .status(1)
        .stdout_has("1 of 2 hosts")
        .stdout_has("--tmpdir");
    assert_result(&outcome, "node1", "FAILED: temporary space");
}

#[test]
fn a_wrong_clock_and_a_slow_lookup_are_warned_of() {
    needs!(Testbed);
    let script = r#"SLOW_NAME=node1 LD_PRELOAD=$troubled rankrun doctor --launch-agent "$skewed" -H node1,node2"#;
    with_troubled_hosts(script)
        .nodes(2)
        .run()
        .ok()
        .stdout_has("a slow name lookup on node1\n")
        .stdout_has("a clock that differs from this host's on node2\n");
}

#[test]
fn a_login_that_fails_before_the_lookup_ends_leaves_no_time_blank() {
    let script =
        "SLOW_NAME=far LD_PRELOAD=$troubled rankrun doctor --mca plm_rsh_agent false -H far";
    let outcome = with_troubled_hosts(script).run();
    let row = row(outcome.status(1), "far");
    let times = row.split(' ').filter(|word| ["ms", "s"].contains(word));
    assert_eq!(times.count(), 2, "{row}");
}

#[test]
fn a_firewall_between_the_daemons_is_warned_of() {
    needs!(Testbed);
    let set_up = "cluster exec node2 nft 'add table ip wall;
        add chain ip wall in { type filter hook input priority 0; };
        add rule ip wall in iifname eth0 tcp dport != 22 drop'";
    let outcome = sh("rankrun doctor -H node1,node2")
        .set_up(set_up)
        .nodes(2)
        .run();
    outcome.ok().stdout_has("a blocked TCP port on node2\n");
    assert!(row(&outcome, "node2").contains("through ssh"));
}

#[test]
fn the_hosts_of_a_slurm_allocation_are_checked_through_srun() {
    needs!(Testbed);
    let outcome = sh("salloc -Q -N2 rankrun doctor").nodes(2).slurm().run();
    outcome.ok().stdout_has("2 of 2 hosts can run jobs");
}

#[test]
fn hosts_that_have_the_program_as_this_one_does_print_once_with_their_mpi_and_transport() {
    needs!(Testbed);
    for mpi in Mpi::installed() {
        let (name, transport) = match mpi {
            Mpi::Mpich4 | Mpi::Mpich5 => ("MPICH", "UCX"),
            Mpi::Mvapich => ("MVAPICH 4.1", "UCX"),
            Mpi::Intel => ("Intel(R) MPI Library 2021", "libfabric"),
            _ => ("Open MPI v", "ob1"),
        };
        let script = sh("rankrun doctor -H node1,node2 ./hello").program(mpi, "hello");
        let outcome = script.nodes(2).run();
        outcome
            .ok()
            .stdout_has(&format!(
                "./hello is ready on node1, node2, and the same as on head\n  MPI: {name}"
            ))
            .stdout_has(&format!("transport: {transport} over tcp\n"))
            .stdout_has("2 of 2 links between the hosts work")
            .lacks("rank 0");
    }
}

#[test]
fn the_transport_is_the_one_that_the_job_s_settings_lead_to() {
    needs!(Testbed, Mpi::OpenMpi5, Mpi::Mpich5);
    let doctor = |mpi: Mpi, options: &str| {
        let script = sh(format!("rankrun doctor -H head,node1 {options} ./hello"));
        script.program(mpi, "hello").nodes(1).run()
    };
    doctor(
        Mpi::Mpich5,
        "-genv MPIR_CVAR_CH4_NETMOD ofi -genv FI_PROVIDER sockets",
    )
    .ok()
    .stdout_has("transport: libfabric over sockets\n");
    let ucx = "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any";
    doctor(Mpi::OpenMpi5, ucx)
        .ok()
        .stdout_has("transport: UCX over tcp\n");
    doctor(Mpi::OpenMpi4, "--mca btl self,vader")
        .status(1)
        .stdout_has("transport: ob1, within a host only\n");
    let outcome = doctor(Mpi::OpenMpi4, "--mca pml absent");
    assert_result(outcome.status(1), "node1", "FAILED: MPI");
    outcome
        .stdout_has("on head, node1\n  MPI_Init of")
        .stdout_has("absent");
}

#[test]
fn each_odd_host_stands_out_with_what_it_lacks() {
    needs!(Testbed);
    let set_up = r#"
        mkdir lib empty copy; echo 1 >input; echo 2 >other-input
        library() { echo "int f() { return $2; }" | cc -shared -fPIC -xc -o "$1" -; }
        library lib/libf.so 0; library other.so 1
        echo 'int f(); int main() { return f(); }' | cc -xc -o solver - -Llib -lf
        cp -a solver input lib copy
        cluster exec node3 mount --bind /bin/true solver
        cluster exec node4 mount --bind empty lib
        cluster exec node5 mount --bind other.so lib/libf.so
        cluster exec node5 mount --bind other-input input
        cluster exec node6 mount --bind empty "$PWD"
        cluster exec node7 mount --bind copy "$PWD""#;
    let script = "rankrun doctor -H 'node[1-7]' -x LD_LIBRARY_PATH=$PWD/lib ./solver input";
    let outcome = sh(script).set_up(set_up).nodes(7).run();
    outcome
        .status(1)
        .stdout_has("./solver is ready on node1, node2, and the same as on head\n")
        .stdout_has("is not ready on node3\n  not the same as on head: ./solver\n")
        .stdout_has("is not ready on node4\n  ./solver lacks libf.so\n")
        .stdout_has(
            "on node5\n  not the same as on head: libf.so\n  not the same as on head: input\n",
        )
        .stdout_has("is not ready on node6\n  ./solver cannot be run: No such file")
        .stdout_has("on node7\n  the working directory is not shared with head\n")
        .stdout_has("4 of 7 hosts can run jobs");
    assert_result(&outcome, "node3", "FAILED: program");
    assert_result(&outcome, "node5", "warning");
}

#[test]
fn programs_are_found_behind_scripts_and_python_and_none_is_run() {
    needs!(Testbed, Python::Wheels);
    let script = r#"
        exits 1 rankrun doctor -H node1,node2 ./run : "$1" train.py
        [[ ! -e ran ]]"#;
    let outcome = sh(script)
        .args([Python::Wheels.path()])
        .executable("run", "#!/bin/sh\ntouch ran; exec nice ./hello\n")
        .file("train.py", "open('ran', 'w')")
        .program(Mpi::OpenMpi4, "hello")
        .set_up("cluster exec node2 mount --bind /dev/null hello")
        .nodes(2)
        .run();
    outcome
        .ok()
        .stdout_has("./run is ready on node1, and the same as on head\n  MPI: Open MPI v4")
        .stdout_has("./run is not ready on node2\n  missing, though head has it: ./hello\n")
        .stdout_has("python is ready on node1, node2, and the same as on head\n  MPI: Open MPI v5");
}

#[test]
fn a_command_that_cannot_start_anywhere_says_why() {
    let script = sh(r#"
        mkdir folder; touch plain
        for command in absent ./plain ./folder ./script "--wdir /absent true"; do
            exits 1 rankrun doctor $command
        done
        exits 1 rankrun doctor -n 2
        exits 1 rankrun doctor --preload-binary ./script"#);
    let outcome = script.executable("script", "#!/absent/shell\n").run();
    outcome
        .ok()
        .stdout_has("absent cannot be run: No such file")
        .stdout_has("./plain cannot be run: Permission denied")
        .stdout_has("./folder cannot be run: it is not a file")
        .stdout_has("./script lacks its interpreter /absent/shell")
        .stdout_has("the working directory /absent cannot be entered")
        .stderr_has("no program")
        .stderr_has("--preload-binary");
}

#[test]
fn a_wall_between_workers_fails_a_program_that_needs_tcp() {
    needs!(Testbed);
    // Every node also has one address that leads to itself.
    let set_up = r#"
        for node in 1 2 3; do cluster exec node$node ip address add 172.17.0.1/32 dev lo; done
        firewall node3 "ip saddr { 10.77.0.1, 10.77.0.2 } tcp flags & (syn | ack) == syn reject""#;
    let script = "rankrun doctor -H node1,node2,node3
        rankrun doctor -H node1,node2,node3 ./hello";
    let script = on_nodes(3, script).program(Mpi::OpenMpi4, "hello");
    let outcome = script.set_up(set_up).run();
    outcome
        .status(1)
        .stdout_has("warning: node1, node2 cannot connect to node3 by TCP\n")
        .stdout_has("rankrun: node1, node2 cannot connect to node3 by TCP\n")
        .stdout_has("4 of 6 links between the hosts work")
        .stdout_has("FAILED: links")
        .stdout_has("2 of 3 hosts can run jobs");
}
