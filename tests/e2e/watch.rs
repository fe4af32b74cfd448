//! `rankrun status --watch`, in a real terminal.

use crate::harness::{Script, Testbed, sh};

fn in_terminal(script: &str) -> Script {
    sh(format!(". $TESTS/e2e/harness/terminal.sh\n{script}")).plain_program("consume")
}

/// Plain files stand in for a cgroup of 200 MiB that is 95% full.
const FULL_CGROUP: &str = r#"
    mount -t tmpfs tmpfs /sys/fs/cgroup && cd /sys/fs/cgroup && mkdir memory
    echo $((200 << 20)) | tee memory.max >memory/memory.limit_in_bytes
    echo anon $((190 << 20)) >memory.stat
    echo total_rss $((190 << 20)) >memory/memory.stat"#;

#[test]
fn what_stands_out_is_shown_live_and_again_at_the_end() {
    let script = r#"
        start mpirun --report-usage --oversubscribe --bind-to hwthread:overload-allowed \
            -n 1 nice -n 19 ./consume 3 0 0 : -n 1 sh -c 'echo up; ./consume 0 600 100; exit' >out
        await has_lines 1 out
        enter 'rankrun status --watch; echo status $?'
        await shows '^0 +head +[0-9]+ .* 3/3 +[0-9]+ +running'
        await shows '^threads outnumber cpus: rank 0 on head had up to 3 busy threads on 1 cpu'
        await shows '^memory grew steadily in rank 1 on head'
        await shows "^memory was near the limit on head: .* of the cgroup's 200.0 MiB"
        kill -INT $!; exits 130 wait $!
        await shows '^the run has ended'; await shows '^status 0'"#;
    let outcome = in_terminal(script).set_up(FULL_CGROUP).run();
    (outcome.ok())
        .stderr_has("rankrun: threads outnumber cpus: rank 0 on head")
        .stderr_has("try: more cpus for each rank")
        .stderr_has("rankrun: memory was near the limit on head");
}

#[test]
fn keys_sort_group_and_filter_the_ranks_of_several_nodes() {
    needs!(Testbed);
    let script = r#"
        mpirun -H node1:40,node2:40 -n 69 ./consume 0 0 0 : -n 1 ./consume 0 50 0 : -n 10 sleep 600 &
        leads() { screen | grep -A1 '^RANK' | grep -Eq "$1"; }
        await eval 'rankrun status | grep -q ^79'
        enter 'rankrun status --watch'
        await shows '^80 ranks on 2 nodes'; await shows '^memory .*\(rank 69 on node2\)'
        press End; await shows '^79 +node2'
        press m; await leads '^69 +node2 .* 5.\.. MiB'
        press v; await leads '^40 +node2'
        press v; press v; press /; enter 10-12; await shows '^1-3 of 3 that match 10-12'
        press Escape; await shows 'of 80 '
        terminal resize-window -x 60 -y 12; await eval 'screen | tail -n 1 | grep -Eq "^1-[3-5] of 80"'
        kill $!; exits 143 wait $!; await shows 'the run has ended'"#;
    in_terminal(script).nodes(2).run().ok();
}

#[test]
fn the_terminal_is_given_back_however_the_view_ends() {
    let script = r#"
        mpirun -n 1 sh -c 'echo up; exec ./consume 0 0 0' >>out & first=$!
        mpirun -n 1 sh -c 'echo up; exec ./consume 0 1 0' >>out &
        await has_lines 2 out
        in_view() { [[ $(terminal display -p '#{alternate_on}#{cursor_flag}#{wrap_flag}') == 100 ]]; }
        at_shell() { [[ $(terminal display -p '#{alternate_on}#{cursor_flag}#{wrap_flag}') == 011 ]]; }
        watch() { enter "sh -c 'stty -g >>modes; rankrun status --watch; echo status \$?; stty -g >>modes'"; }
        watch; await shows 'Tab next run'; await shows 'consume 0 0 0'
        press Tab; await shows 'consume 0 1 0'; press Tab; await shows 'consume 0 0 0'
        press q; await has_lines 2 modes; await at_shell
        watch; await in_view; press C-c; await has_lines 4 modes; await at_shell
        watch; await in_view; kill $(pgrep -fx 'rankrun status --watch')
        await has_lines 6 modes; await shows '^status 143'; await at_shell
        (($(sort -u modes | wc -l) == 1)) || fail "the terminal's modes have changed"

        terminal new-window "trap '' HUP; rankrun status --watch"; await in_view
        deaf=$(pgrep -fx 'rankrun status --watch'); terminal kill-window; await is_gone $deaf

        enter "rankrun status --watch $first"; await in_view
        press C-z; await shows Stopped; await at_shell
        enter fg; await in_view
        kill -STOP $first; await shows 'no answer within'; kill -CONT $first
        exits 1 rankrun status --watch >listing
        touch go; wait; await shows '^the run has ended'"#;
    (in_terminal(script).run().ok()).stderr_has("--watch needs a terminal");
}
