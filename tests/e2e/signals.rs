//! Signals to the launcher, and its time limit.

use crate::harness::{Script, Testbed, sh};
use crate::output::in_terminal;

/// Notes its pid once it has set `$1` as its traps, and then waits.
const RANK: &str = "#!/bin/bash\neval \"$1\"; echo $$ >>pids; while :; do sleep 100 & wait; done\n";

fn with_rank(script: &str) -> Script {
    sh(script).executable("rank", RANK)
}

#[test]
fn ranks_get_term_and_time_for_a_checkpoint() {
    for (signal, status) in [("TERM", 143), ("INT", 130), ("HUP", 129)] {
        with_rank(
            r#"start rankrun -n 2 --oversubscribe --grace 1h ./rank 'trap "sleep 0.3; echo saved; exit" TERM'
            await has_lines 2 pids; kill -$1 $!; wait $!"#,
        )
        .args([signal])
        .run()
        .status(status)
        .stdout("saved\nsaved\n");
    }
}

#[test]
fn ranks_that_outlast_the_grace_period_are_killed() {
    with_rank(
        r#"start rankrun -n 1 --grace 0.2 ./rank 'trap "" TERM'
        await has_lines 1 pids; kill $!; wait $!"#,
    )
    .run()
    .status(143);
}

#[test]
fn a_second_ctrl_c_kills_at_once() {
    in_terminal(
        r#"enter "rankrun -n 1 --grace 1h ./rank 'trap \"\" TERM'; echo status \$?"
        await has_lines 1 pids
        press C-c; await shows 'another Ctrl-C kills them'
        is_gone "$(<pids)" && fail "it had no grace"
        press C-c; await shows 'status 130'"#,
    )
    .executable("rank", RANK)
    .run()
    .ok();
}

#[test]
fn hup_does_nothing_under_nohup() {
    with_rank(
        r#"start nohup rankrun -n 1 ./rank 'trap "exit 0" USR1'
        await has_lines 1 pids; kill -HUP $!; kill -USR1 $!; wait $!"#,
    )
    .run()
    .ok();
}

#[test]
fn signals_are_forwarded_and_the_job_goes_on() {
    with_rank(
        r#"start rankrun -n 1 --forward-signals WINCH ./rank \
            'for s in USR1 USR2 ABRT ALRM WINCH; do trap "echo $s" $s; done' >out 2>/dev/null
        await has_lines 1 pids
        for s in USR1 USR2 ABRT ALRM WINCH; do kill -$s $!; await grep -q $s out; done
        kill $!; wait $!"#,
    )
    .run()
    .status(143);
}

#[test]
fn signals_work_while_the_reader_is_stalled() {
    with_rank(
        r#"mkfifo pipe; exec 3<>pipe
        start rankrun -n 1 ./rank 'trap "touch got" USR1; head -c 200K /dev/zero; (trap "" USR1; yes) &' >pipe 2>&1
        await has_lines 1 pids
        kill -USR1 $!; await test -e got
        kill $!; wait $!"#,
    )
    .run()
    .status(143);
}

#[test]
fn the_time_limit_holds_while_the_reader_is_stalled() {
    // The second job ends in time, but its output is never taken.
    for program in ["yes", "seq 50000"] {
        sh("mkfifo pipe; exec 3<>pipe; rankrun -n 1 --timeout 1 $1 >pipe")
            .args([program])
            .run()
            .status(124)
            .stderr_has("output was dropped");
    }
}

#[test]
fn the_time_limit_says_what_each_rank_was_doing() {
    sh("rankrun -n 2 --oversubscribe --timeout 1 sleep 100")
        .run()
        .status(124)
        .stderr_has("ranks 0-1 on head: started, but not in MPI_Init yet, sleeping\n")
        .stderr_has("ended at its time limit of 1 s");
}

const SUSPEND: &str = r#"
enter "rankrun -n 2 --oversubscribe $1 ./rank"
await has_lines 2 pids
ranks_are() { [[ $(ps -C rank -o state= | sort -u) == "$1" ]]; }
stops_shown() { (($(screen | grep -c Stopped) == $1)); }
for round in 1 2; do
    press C-z; await stops_shown $round; await ranks_are T
    enter fg; await ranks_are S
done
press C-c; await shows 'ended on signal 2'
"#;

#[test]
fn ctrl_z_stops_the_ranks_and_fg_resumes_them() {
    in_terminal(SUSPEND).executable("rank", RANK).run().ok();
}

#[test]
fn ctrl_z_reaches_other_nodes() {
    needs!(Testbed);
    in_terminal(SUSPEND)
        .executable("rank", RANK)
        .args(["-H node1,node2"])
        .nodes(2)
        .run()
        .ok();
}
