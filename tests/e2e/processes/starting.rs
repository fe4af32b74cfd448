//! Finding the program, and the state in which it starts.

use crate::harness::{rankrun, sh};

#[test]
fn a_missing_program_is_named_and_gives_127() {
    rankrun(["-n", "40", "--oversubscribe", "no-such-program"])
        .run()
        .status(127)
        .stderr_has("never started")
        .stderr_has("no-such-program: No such file or directory");
}

#[test]
fn a_file_that_may_not_be_executed_gives_126() {
    for name in ["./data", "data"] {
        rankrun(["-n", "1", name])
            .file("data", "echo ran")
            .run()
            .status(126)
            .stdout("")
            .stderr_has("data: Permission denied");
    }
}

#[test]
fn a_foreign_binary_is_not_taken_for_a_script() {
    rankrun(["-n", "1", "./foreign"])
        .executable("foreign", b"\x7fELF\0\0\0\0\necho ran\n")
        .run()
        .status(126)
        .stdout("")
        .stderr_has("Exec format error");
}

#[test]
fn a_script_without_an_interpreter_line_runs_under_sh() {
    rankrun(["-n", "1", "./script", "one two"])
        .executable("script", r#"echo "$0 $1""#)
        .run()
        .ok()
        .stdout("./script one two\n");
}

#[test]
fn a_bare_name_is_sought_in_the_given_path_then_path_then_the_directory() {
    let script = r#"PATH=$PWD/on-path:$PATH
        rankrun -n 1 --path "$PWD/given" tool
        rankrun -n 1 tool
        chmod -x on-path/tool
        rankrun -n 1 tool"#;
    sh(script)
        .executable("given/tool", "#!/bin/sh\necho given")
        .executable("on-path/tool", "#!/bin/sh\necho path")
        .executable("tool", "#!/bin/sh\necho here")
        .run()
        .stdout("given\npath\nhere\n");
}

#[test]
fn a_bad_working_directory_is_named() {
    for (directory, reason) in [
        ("/no/such/place", "No such file or directory"),
        ("/etc/passwd", "Not a directory"),
    ] {
        rankrun(["-n", "1", "--wdir", directory, "true"])
            .run()
            .status(126)
            .stderr_has(&format!("{directory}: {reason}"));
    }
}

#[test]
fn pwd_names_the_working_directory_as_the_user_reached_it() {
    let script = r#"rankrun -n 1 --wdir /usr printenv PWD
        ln -s /usr link; cd link
        [[ $(rankrun -n 1 printenv PWD) == "$PWD" ]]"#;
    sh(script).run().ok().stdout("/usr\n");
}

#[test]
fn a_rank_inherits_no_descriptor_but_its_own() {
    // The last is the one with which `ls` reads the list.
    sh("rankrun -n 1 ls -1 /proc/self/fd 7</etc/passwd 300>/dev/null")
        .run()
        .ok()
        .lines(["0", "1", "2", "23", "3"]);
}

#[test]
fn a_rank_starts_with_no_signal_ignored_or_blocked() {
    sh(
        "env --ignore-signal=HUP,PIPE,CHLD,RTMAX --block-signal=USR1 \
        rankrun -n 1 grep -E '^Sig(Blk|Ign)' /proc/self/status",
    )
    .run()
    .ok()
    .stdout("SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");
}

#[test]
fn each_rank_leads_a_process_group() {
    sh("rankrun -n 3 --oversubscribe sh -c 'echo $(( $$ == $(ps -o pgid= -p $$) ))'")
        .run()
        .ok()
        .stdout("1\n1\n1\n");
}

#[test]
fn a_rank_that_reads_the_launcher_s_terminal_gets_an_error_and_is_not_stopped() {
    sh(r#"script -qec "rankrun -n 1 cat /dev/tty" /dev/null"#)
        .run()
        .status(1)
        .stdout_has("No such device or address");
}

#[test]
fn a_rank_is_bound_before_it_runs() {
    sh("rankrun -n 1 --use-hwthread-cpus --bind-to hwthread nproc")
        .run()
        .ok()
        .stdout("1\n");
}

#[test]
fn a_rank_that_is_stopped_on_exec_can_be_debugged_and_continued() {
    let script = r#"start rankrun -n 1 --stop-on-exec touch ran
        launcher=$!
        await pgrep -x touch >pid
        await in_state T "$(<pid)"
        [[ -e ran ]] && fail "it ran"
        gdb -q -batch -p "$(<pid)" -ex 'info symbol $pc' 2>&1
        kill -CONT "$(<pid)"
        wait $launcher && [[ -e ran ]]"#;
    sh(script).run().ok().stdout_has("_start in section");
}

/// A write lease holds up every `open` of the file, as a hung file server would.
#[test]
fn a_program_that_cannot_be_read_yet_holds_up_no_other_job() {
    let script = r#"cp /bin/true slow; prte --daemonize --no-ready-msg -H head:4
        start perl -e '$SIG{IO} = sub { open my $note, ">", "asked" };
            open my $file, "<", "slow"; fcntl $file, 1024, 1 or die $!;
            open my $note, ">", "leased"; sleep 1 while 1'
        holder=$!; await test -e leased
        start prun -n 1 ./slow; first=$!; await test -e asked
        start prun -n 1 ./slow; second=$!
        is_listed() { (($(rankrun status | grep -c slow) >= 2)); }; await is_listed
        prun -n 1 echo other
        kill -INT $second; exits 130 wait $second
        kill $holder; wait $first; pterm >/dev/null"#;
    sh(script).timeout(40).run().ok().stdout("other\n");
}
