//! Starting daemons by ssh and its stand-ins.

use super::{greet, greetings, names, on_nodes};
use crate::harness::{Library, Mpi, Testbed};

const ALL: &str = "rankrun --hostfile /run/cluster/hostfile -N 1";
/// Notes who logs in to whom, in the file `logins` beside it.
const NOTING_SSH: &str =
    "#!/bin/sh\necho \"$(hostname) $1\" >>\"${0%/*}/logins\"\nexec ssh \"$@\"\n";

#[test]
fn every_mpi_runs_across_a_narrow_tree() {
    needs!(Testbed);
    for mpi in Mpi::installed() {
        let script = on_nodes(4, &greet(mpi, 4, &format!("{ALL} --tree-width 2")));
        script.program(mpi, "hello").run().ok().lines(greetings(4));
    }
}

#[test]
fn daemons_start_their_children_unless_told_otherwise() {
    needs!(Testbed);
    let logins = |options: &str| {
        let agent = r#"--tree-width 1 --mca plm_rsh_agent "gone : $PWD/agent""#;
        let script = format!("{ALL} {agent} {options} true && cat logins");
        on_nodes(3, &script).executable("agent", NOTING_SSH).run()
    };
    let chain = ["head node1", "node1 node2", "node2 node3"];
    logins("").ok().lines(chain);
    let star = ["head node1", "head node2", "head node3"];
    logins("--mca plm_rsh_no_tree_spawn 1").ok().lines(star);
}

#[test]
fn the_launcher_takes_over_where_workers_cannot_log_in_to_each_other() {
    needs!(Testbed);
    on_nodes(3, &format!("{ALL} --tree-width 1 hostname"))
        .set_up("firewall node2 'ip saddr != 10.77.0.254 tcp dport 22 reject with tcp reset'")
        .set_up("firewall node3 'ip saddr != 10.77.0.254 tcp dport 22 drop'")
        .run()
        .ok()
        .lines(names(3));
}

#[test]
fn every_login_shell_starts_a_daemon_from_any_path_however_much_it_prints() {
    needs!(Testbed);
    let set_up = r#"
        node=0
        for shell in sh bash zsh tcsh; do account node$((++node)) "$PWD/home" /bin/$shell; done
        echo 'echo Welcome; seq 3000; echo warning >/dev/stderr; printf "no newline"' |
            tee home/.bashrc home/.zshenv >home/.tcshrc"#;
    let script = r#"
        odd=$PWD/$'it\'s a "b"!c $d `e` \\ *;é'; mkdir "$odd"; cp "$binary" "$odd"
        "$odd/rankrun" -H node1,node2,node3,node4 hostname && [[ ! -e home/.cache ]]"#;
    let outcome = on_nodes(4, script).set_up(set_up).run();
    outcome.ok().lines(names(4)).stderr("");
}

#[test]
fn a_stand_in_gets_the_host_first_and_need_not_pass_stdin() {
    needs!(Testbed);
    let agent = "#!/bin/sh\nhost=$1\nshift\ncluster exec \"$host\" /bin/sh -c \"$*\" </dev/null\n";
    on_nodes(2, &format!("OMPI_MCA_plm_rsh_agent=./agent {ALL} hostname"))
        .executable("agent", agent)
        .run()
        .ok()
        .lines(names(2));
}

#[test]
fn the_user_the_port_and_the_arguments_reach_ssh() {
    needs!(Testbed);
    let script = r#"
        echo 'root@node1 port=2222' >hosts
        rankrun --hostfile hosts --mca plm_rsh_args '-E log -v' -n 1 true
        grep -q 'port 2222' log || fail "$(<log)"
        rankrun --hostfile hosts -n 1 sh -c 'echo "$(id -un) ${SSH_CONNECTION##* }"'"#;
    let second_sshd =
        "cluster exec node1 /usr/sbin/sshd -f /run/cluster/etc/sshd_config -p 2222 -o PidFile=none";
    let outcome = on_nodes(1, script).set_up(second_sshd).run();
    outcome.ok().stdout("root 2222\n");
}

#[test]
fn no_more_logins_are_under_way_than_the_limit_allows() {
    needs!(Testbed);
    // The lock is held from the start of a login until just before its daemon starts.
    let agent = "#!/bin/sh\nmkdir lock || exit\nexec ssh \"$1\" \"rmdir $PWD/lock; $2\"\n";
    let options = "--mca plm_rsh_agent ./agent --mca plm_rsh_num_concurrent 1";
    on_nodes(4, &format!("{ALL} {options} hostname"))
        .executable("agent", agent)
        .run()
        .ok()
        .lines(names(4));
}

#[test]
fn ssh_s_socket_is_borrowed_during_the_login_and_no_longer() {
    needs!(Testbed);
    let set_up = r#"
        account node1 "$PWD/home"
        echo "until [[ -e $PWD/enter ]]; do sleep 0.05; done" >home/.bashrc"#;
    let script = r#"
        holders() { ss -Htp state established dport = 22 | grep -o '"[a-z]*"' | sort | paste -s; }
        is_borrowed() { [[ $(holders) == *rankrun* ]]; }
        hold -H node1; await is_borrowed
        touch enter; await has_lines 1 out
        holders; release"#;
    let outcome = on_nodes(1, script).set_up(set_up).run();
    outcome.ok().stdout("\"ssh\"\nup\ndone\n");
}

#[test]
fn no_socket_is_borrowed_under_a_filter_of_system_calls() {
    needs!(Testbed);
    let script = on_nodes(1, "./deny EPERM rankrun -H node1 hostname").plain_program("deny");
    script.run().ok().lines(names(1)).stderr("");
}

#[test]
fn a_launch_agent_stands_for_the_daemon() {
    needs!(Testbed);
    let script = r#"rankrun -H node1 --launch-agent "env VIA=agent $binary" printenv VIA"#;
    on_nodes(1, script).run().ok().stdout("agent\n");
}

#[test]
fn a_daemon_that_exits_at_once_fails_the_launch_with_its_last_words() {
    needs!(Testbed);
    for status in [0, 1] {
        on_nodes(
            2,
            &format!("{ALL} --launch-timeout 1000 --launch-agent $PWD/daemon true"),
        )
        .executable("daemon", failing_daemon(&format!("exit {status}")))
        .run()
        .status(1)
        .stderr_has(&format!("on node2: ssh exited with status {status}"))
        .stderr_has("command on head: ssh")
        .stderr_has("out of luck");
    }
}

/// A daemon that works, except on node2.
pub fn failing_daemon(failure: &str) -> String {
    let rankrun = env!("CARGO_BIN_EXE_rankrun");
    format!(
        "#!/bin/sh\n[ $(hostname) = node2 ] || exec '{rankrun}' \"$@\"\n\
         echo out of luck >&2\n{failure}\n"
    )
}

#[test]
fn a_silent_daemon_is_named_and_then_fails_the_launch() {
    needs!(Testbed);
    on_nodes(
        2,
        &format!("{ALL} --launch-timeout 8 --launch-agent $PWD/daemon true"),
    )
    .executable("daemon", failing_daemon("exec cat >/dev/null"))
    .run()
    .status(1)
    .stderr_has("no daemon has reported from node2")
    .stderr_has("no daemon reported from node2 within 8");
}

#[test]
fn a_host_without_sshd_and_a_missing_agent_are_named() {
    needs!(Testbed);
    on_nodes(
        2,
        &format!("cluster crash node2; exits 1 {ALL} true; {ALL} --mca plm_rsh_agent gone true"),
    )
    .run()
    .status(1)
    .stderr_has("node2: ssh exited with status 255")
    .stderr_has("Connection refused")
    .stderr_has("found no program gone");
}

#[test]
fn a_launch_that_hangs_ends_with_its_launcher() {
    needs!(Testbed);
    // node1's daemon waits for a parent that never comes.
    let agent = "#!/bin/sh\n[ $1 = node1 ] && exec ssh \"$@\"\ntouch hung\nexec sleep 1000\n";
    for (signal, status) in [("INT", 130), ("KILL", 137)] {
        let script = format!(
            r#"hold -H node2,node1 --tree-width 1 --mca plm_rsh_no_tree_spawn 1 --mca plm_rsh_agent ./agent
            listens() {{ [[ $(port_on node1) ]]; }}
            await test -e hung; await listens
            kill -{signal} $job; conclude"#
        );
        let script = on_nodes(2, &script).executable("agent", agent);
        script.run().status(status);
    }
}

#[test]
fn a_parameter_keeps_the_launcher_from_borrowing_the_socket_of_ssh() {
    needs!(Testbed);
    let script = r#"
        borrows() {
            strace -f -o calls -e trace=pidfd_getfd rankrun -H node1 "$@" hostname
            grep -c pidfd_getfd calls >count || true
        }
        borrows --mca rankrun_ssh_quick_ack 0; (($(<count) == 0))
        # Under a filter of system calls it is never tried.
        borrows; (($(<count) > 0)) || grep -q 'Seccomp:.[12]' /proc/self/status"#;
    on_nodes(1, script).run().ok().lines(["node1", "node1"]);
}
