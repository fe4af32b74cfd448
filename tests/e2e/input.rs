//! The launcher's stdin, from files, pipes and terminals.

use crate::harness::{Testbed, sh};
use crate::output::{in_terminal, ranks};

const SUMS: &str = r#"
head -c 20M /dev/urandom >data
cat data | run 3 'cat >got$r' || fail "status $?"
for r in 0 1 2; do cmp -s data got$r && echo whole || wc -c <got$r; done | xargs
"#;

#[test]
fn large_binary_input_reaches_the_chosen_ranks() {
    for (options, expected) in [
        ("", "whole 0 0\n"),
        ("--stdin 2", "0 0 whole\n"),
        ("--stdin all", "whole whole whole\n"),
        ("--stdin none", "0 0 0\n"),
    ] {
        ranks(SUMS).env("options", options).run().stdout(expected);
    }
}

#[test]
fn input_reaches_other_nodes() {
    needs!(Testbed);
    ranks(SUMS)
        .env("options", "-H node1,node2,head --stdin all")
        .nodes(2)
        .run()
        .stdout("whole whole whole\n");
}

#[test]
fn input_that_no_rank_reads_is_not_drained_without_bound() {
    sh(
        r#"truncate -s 1G data; { rankrun -n 1 sleep 0.5; wc -c >left; } <data
        (($(<left) > 1000 * 2 ** 20))"#,
    )
    .run()
    .ok();
}

#[test]
fn a_rank_that_stops_reading_is_no_failure() {
    sh("yes | rankrun -n 1 head -1")
        .run()
        .ok()
        .stdout("y\n")
        .stderr("");
}

#[test]
fn a_closed_or_unreadable_stdin_is_empty() {
    sh("rankrun -n 1 wc -c <&- && rankrun -n 1 wc -c 0>/dev/null")
        .run()
        .ok()
        .stdout("0\n0\n");
}

#[test]
fn a_non_blocking_stdin_is_waited_for() {
    sh(r#"{ await test -e started; echo late; } | {
        python3 -c 'import os; os.set_blocking(0, False)'
        rankrun -n 1 sh -c 'touch started; cat'; }"#)
    .run()
    .stdout("late\n");
}

#[test]
fn a_read_error_ends_the_job() {
    sh("rankrun -n 1 cat </")
        .run()
        .status(1)
        .stderr_has("cannot read stdin: Is a directory");
}

#[test]
fn a_background_job_is_not_stopped_and_reads_after_fg() {
    in_terminal(
        r#"enter "rankrun -n 1 sh -c 'touch started; read word; echo got \$word' & echo \$! >pid"
        await test -e started
        enter 'echo for the $((1 + 1))nd shell'; await shows '^for the 2nd shell'
        in_state T "$(<pid)" && fail "it was stopped"
        enter fg
        in_foreground() { [[ $(ps -o stat= -p "$(<pid)") == *+* ]]; }
        await in_foreground
        enter hello; await shows '^got hello'"#,
    )
    .run()
    .ok();
}

#[test]
fn pdb_in_rank_0_is_usable() {
    in_terminal(
        r#"enter 'rankrun -n 2 --oversubscribe -l python3 debugged.py; echo "status $?"'
        await shows '^\[0\] \(Pdb\) *$'
        enter 'p answer * 2'; await shows '^\[0\] 42$'
        await shows '^\[0\] \(Pdb\) *$'
        enter continue; await shows '^status 0'"#,
    )
    .file(
        "debugged.py",
        "import os\nanswer = 21\nif os.environ['OMPI_COMM_WORLD_RANK'] == '0':\n    breakpoint()\npass\n",
    )
    .run()
    .ok()
    .stdout_has("[0] (Pdb) p answer * 2\n[0] 42\n");
}

#[test]
fn staged_files_reach_a_node_that_shares_none() {
    needs!(Testbed);
    sh(r#"head -c 5M /dev/urandom >data
        [[ $(rankrun -H node1 --preload-files data md5sum data) == "$(md5sum data)" ]]"#)
    .nodes(1)
    .unshared_files()
    .run()
    .ok();
}

#[test]
fn input_that_no_rank_has_read_stays_for_the_next_command() {
    needs!(Testbed);
    let script = r#"
        loop() { while read -r i; do "$@" echo "$i"; done | xargs; }
        seq 3 >file
        prte --daemonize --no-ready-msg
        for launch in 'rankrun -n 1' 'rankrun -H node1' 'rankrun -H head,node1 --stdin all -n 1' 'prun -n 1'; do
            seq 3 | loop $launch
            loop $launch <file
            seq 3 | { $launch sh -c 'read -r line; echo $line'; cat; } | xargs
            { $launch sh -c 'read -r line; echo $line'; cat; } <file | xargs
            seq 3 | { $launch sh -c 'exec <&-; sleep 0.1'; $launch cat; cat; } | xargs
        done; pterm"#;
    sh(script).nodes(1).run().ok().lines(["1 2 3"; 20]);
}

#[test]
fn a_socket_for_stdin_keeps_its_input_too() {
    let script = r#"import socket, subprocess
ours, theirs = socket.socketpair()
ours.sendall(b"kept\n"); ours.close()
for program in "true", "cat": subprocess.run(["rankrun", "-n", "1", program], stdin=theirs, check=True)"#;
    sh("python3 loop.py")
        .file("loop.py", script)
        .run()
        .ok()
        .stdout("kept\n");
}
