//! However a run ends, its processes and files go with it, and nothing else does.

use crate::harness::{Pmix, Script, sh};

/// Leaves a child in its group, one in another session, and one that has also shed its parent and
/// its environment. Then it runs its arguments.
const SPREADER: &str = r#"#!/bin/bash
sleep 1001 &>/dev/null &
setsid sh -c 'sleep 1002 & wait' &>/dev/null &
[[ $TRACEABLE ]] || (env -i setsid sleep 1003 &>/dev/null &)
echo $PPID >keeper
echo $$ >>ranks
exec "$@""#;

/// Two ranks with orphans run under `$launcher`, which leads a process group, when `then` begins.
fn with_running_ranks(then: &str) -> Script {
    let start = "start setsid rankrun -n 2 --oversubscribe ./spreader sleep 1000
        launcher=$!
        await has_lines 2 ranks";
    sh(format!("{start}\n{then}")).executable("spreader", SPREADER)
}

const NOTHING_IS_LEFT_NOW: &str = "exits 1 pgrep -a -r R,S,D,T ^rank
    exits 1 pgrep -a -f '^sleep 100.$'
    exits 1 compgen -G '/tmp/rankrun-*'";

#[test]
fn strays_are_gone_when_the_launcher_returns() {
    for (option, ending, status) in [("--kill-background", "true", 0), ("", "false", 1)] {
        sh(format!(
            "exits {status} rankrun {option} -n 2 --oversubscribe ./spreader {ending}; {NOTHING_IS_LEFT_NOW}"
        ))
        .executable("spreader", SPREADER)
        .run()
        .ok()
        .stdout("");
    }
}

#[test]
fn a_terminated_launcher_leaves_nothing() {
    with_running_ranks(&format!(
        "kill $launcher; wait $launcher || echo $?; {NOTHING_IS_LEFT_NOW}"
    ))
    .run()
    .stdout("143\n");
}

#[test]
fn a_killed_launcher_leaves_nothing() {
    // pkill sees only the script's own processes, which have a namespace to themselves.
    for kill in [
        "kill -9 $launcher",
        "kill -9 -- -$launcher",
        "pkill -9 rankrun",
    ] {
        with_running_ranks(&format!("{kill}; wait $launcher"))
            .run()
            .status(137);
    }
}

#[test]
fn a_launcher_that_is_killed_while_ranks_start_leaves_nothing() {
    let script = "start rankrun -n 300 --oversubscribe ./spreader sleep 1000
        await has_lines 3 ranks
        kill -KILL $!; wait $!";
    let script = sh(script).executable("spreader", SPREADER);
    script.run().status(137);
}

#[test]
fn a_rank_that_starts_as_the_launcher_dies_leaves_nothing() {
    // The rank races the keeper's report of its start, so it takes many runs to win once.
    let script = r#"
            launch() (export LAUNCHER=$BASHPID; exec rankrun -n 4 --oversubscribe sh -c \
                'kill -KILL $LAUNCHER; setsid sleep 1000 & exec sleep 1000')
            for _ in {1..100}; do exits 137 launch; done 2>/dev/null"#;
    sh(script).run().ok();
}

#[test]
fn a_killed_keeper_is_reported_and_leaves_nothing() {
    with_running_ranks(r#"kill -KILL "$(<keeper)"; wait $launcher"#)
        .env("TRACEABLE", "yes")
        .run()
        .status(1)
        .stderr_has("keeper");
}

#[test]
fn a_run_inside_a_killed_run_cleans_up_too() {
    let script = "start rankrun -n 1 rankrun -n 1 ./spreader sleep 1000
        await has_lines 1 ranks
        kill -KILL $!; wait $!";
    let script = sh(script).executable("spreader", SPREADER);
    script.run().status(137);
}

#[test]
fn a_background_child_that_holds_stdout_does_not_keep_the_job() {
    sh("rankrun -n 1 sh -c 'setsid sleep 1000 & echo done'")
        .run()
        .ok()
        .stdout("done\n");
}

#[test]
fn a_signal_reaches_the_children_of_a_rank_that_has_exited() {
    let script = r#"start rankrun --oversubscribe -n 1 sh -c './child & echo $$ >rank' : -n 1 sleep 1000
        await test -e ready
        await has_lines 1 rank
        await test ! -e "/proc/$(<rank)"
        kill $!; wait $!"#;
    let child = "#!/bin/sh\ntrap 'echo checkpoint; exit' TERM; touch ready; sleep 1000 & wait";
    let outcome = sh(script).executable("child", child).run();
    outcome.status(143).stdout("checkpoint\n");
}

#[test]
fn stopping_the_launcher_stops_even_ranks_that_ignore_it() {
    let script = r#"set -m
        rankrun -n 1 sh -c 'trap "" TSTP; echo $$ >rank; exec sleep 1000' </dev/null &
        await has_lines 1 rank
        kill -TSTP $!
        await in_state T "$(<rank)"
        await in_state T $!
        kill -CONT $!
        await in_state S "$(<rank)"
        kill $!
        await is_gone $!"#;
    sh(script).run().ok();
}

#[test]
fn a_real_time_signal_is_reported_like_any_other() {
    sh("rankrun -n 1 bash -c 'kill -40 $$'").run().status(168);
}

#[test]
fn a_kill_for_want_of_memory_is_told_from_another_kill() {
    // The kernel's count is stood in for, since a test may not run the machine out of memory.
    let script = r#"rankrun -n 1 sh -c 'kill -KILL $$' 2>&1 | exits 1 grep -c 'out of memory'
        rankrun -n 1 sh -c 'read -r _; echo oom_kill 8 >counts; kill -KILL $$' <<<go 2>&1 |
            grep -c 'out of memory'"#;
    sh(script)
        .file("counts", "oom_kill 7\n")
        .set_up("mount --bind counts /proc/vmstat")
        .run()
        .stdout("0\n1\n");
}

#[test]
fn registered_paths_are_removed_and_links_in_them_are_not_followed() {
    for ending in ["exec 3>&-", "kill -KILL $!"] {
        let script = format!(
            r#"mkdir -p /dev/shm/tree/inner; touch /dev/shm/segment /dev/shm/tree/inner/file
            ln -s "$PWD/precious" /dev/shm/tree/link
            ln -s "$PWD/precious" /dev/shm/linked-tree
            mkfifo input
            rankrun -n 1 ./register_cleanup /dev/shm/segment /dev/shm/tree,/dev/shm/linked-tree \
                <input >out &
            exec 3>input
            await has_lines 1 out
            {ending}
            wait"#
        );
        let script = sh(script).program(Pmix::V4, "register_cleanup");
        let outcome = script.file("precious/file", "kept").run();
        assert_eq!(outcome.ok().file("precious/file"), "kept");
    }
}

/// The harness fails a run that leaves the rank's two segments behind.
#[test]
fn a_segment_that_a_killed_rank_was_making_is_removed_and_no_other() {
    let make = "exec 4>ucx_shm_posix_1f 5>open_mpi.0000 6>data";
    let until_term = format!("{make}; echo ready; sleep 99");
    let until_kill = format!("trap '{make}' TERM; echo ready; while :; do sleep 0.1; done");
    for rank in [until_term, until_kill] {
        let script = r#"exec 3>/dev/shm/ucx_shm_posix_other
            rankrun -n 1 --wdir /dev/shm sh "$PWD/rank" >out 3>&- &
            await has_lines 1 out
            kill $!; wait
            rm /dev/shm/data /dev/shm/ucx_shm_posix_other"#;
        sh(script).file("rank", rank).run().ok();
    }
}

#[test]
fn links_in_the_scratch_directory_are_not_followed() {
    let script = r#"rankrun -n 1 sh -c 'for run in /tmp/rankrun-*; do
            ln -s "$PWD/precious" "$run/link" && ln -s "$PWD/precious" "$OMPI_FILE_LOCATION/link"
        done'"#;
    let outcome = sh(script).file("precious/file", "kept").run();
    assert_eq!(outcome.ok().file("precious/file"), "kept");
}
