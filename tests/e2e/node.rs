//! What a daemon knows of its node and does there: topology, cores, and staged files.

use crate::harness::{Mpi, Testbed, sh};

const CPUS: &str = "grep Cpus_allowed_list /proc/self/status | cut -f2";

#[test]
fn two_runs_at_once_take_different_cores_and_a_killed_one_frees_its_own() {
    let script = "
        start rankrun -n 1 sh -c './cpus; sleep 1000' >first
        await has_lines 1 first
        rankrun -n 1 ./cpus >second
        kill -9 $!; exits 137 wait $! 2>/dev/null
        rankrun -n 1 ./cpus >third
        lscpu --parse=core | grep -v '#' | sort -u | wc -l";
    let cpus = format!("#!/bin/sh\n{CPUS}");
    let outcome = sh(script).executable("cpus", cpus).run();
    let [first, second, third] = ["first", "second", "third"].map(|name| outcome.file(name));
    let has_one_core = outcome.ok().stdout == "1\n";
    outcome.check(!second.is_empty(), "the second run printed nothing");
    outcome.check((first == second) == has_one_core, first.clone() + &second);
    outcome.check(first == third, first + &third);
}

#[test]
fn ranks_stay_within_the_launcher_s_affinity() {
    let script = format!(
        "last=$({CPUS} | grep -o '[0-9]*$'); echo $last
        taskset -c $last rankrun sh -c '{CPUS}'"
    );
    let outcome = sh(script).run();
    let last = outcome.ok().stdout.lines().next().unwrap();
    outcome.lines([last, last]);
}

#[test]
fn ranks_get_the_user_s_plugin_path_for_hwloc_and_not_ours() {
    let outcome = sh("rankrun -n 1 env").run();
    outcome.ok().stdout_has("PATH=").lacks("HWLOC_PLUGINS_PATH");
    let outcome = sh("HWLOC_PLUGINS_PATH=/mine rankrun -n 1 printenv HWLOC_PLUGINS_PATH").run();
    outcome.ok().stdout("/mine\n");
}

#[test]
fn a_faulty_topology_variable_is_named() {
    for variable in ["HWLOC_XMLFILE=missing.xml", "HWLOC_SYNTHETIC=nonsense"] {
        let outcome = sh(format!("{variable} rankrun -n 1 true")).run();
        outcome.status(1).stderr_has(variable);
    }
}

#[test]
fn ranks_map_the_daemon_s_topology_instead_of_discovering_it() {
    needs!(Mpi::OpenMpi5);
    // hwloc keeps the mapping only if it lands at the address asked for.
    let script = r"rankrun -n 1 strace -o calls -e trace=openat,mmap ./hello &&
        grep -A1 topology.map calls | grep '^mmap(\(0x[0-9a-f]*\),.* = \1$'";
    let outcome = sh(script).program(Mpi::OpenMpi5, "hello").run();
    outcome.ok();
    let calls = outcome.file("calls");
    outcome.check(!calls.contains("/topology/core_"), calls);
}

#[test]
fn staged_files_reach_nodes_that_share_no_file_system() {
    needs!(Testbed);
    let script = "
        mkdir -p data env/lib; seq 1000000 >data/numbers; echo packed >env/lib/word
        tar czf env.tar.gz env; rm -r env
        rankrun -H node1,node2 --preload-binary --preload-files data,env.tar.gz ./report";
    let report = "#!/bin/sh\necho $(hostname) $(wc -l <data/numbers) $(cat env/lib/word)";
    let script = sh(script).executable("report", report);
    let outcome = script.nodes(2).unshared_files().run();
    let expected = ["node1 1000000 packed", "node2 1000000 packed"];
    outcome.ok().lines(expected);
}

#[test]
fn a_node_that_cannot_hold_the_staged_files_says_so_and_starts_nothing() {
    needs!(Testbed);
    let script = "seq 2000000 >big; rankrun -H node1 --preload-files big echo ran";
    let outcome = sh(script)
        .set_up("cluster exec node1 mount -t tmpfs -o remount,size=4m tmpfs /tmp")
        .nodes(1)
        .run();
    outcome.status(1).stdout("").stderr_has("node1");
    outcome.stderr_has("big: No space left on device");
}
