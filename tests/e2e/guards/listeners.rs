//! Unauthenticated connections on every listener of a DVM that the test has started.

use super::MEMORY_CAP;
use crate::harness::{Pmix, Testbed};
use crate::hosts::on_nodes;

/// Runs `script` while half of a job's ranks wait in a fence. The others connect afterwards, and
/// then a new client comes. The head has 400 descriptors, and so room for 100 unauthenticated connections.
fn disturbs_no_job(script: &str) {
    let script = format!(
        r#"(ulimit -n 400; {MEMORY_CAP}
            rankrun dvm start --no-ready-msg -H head:2,node1:2 --report-uri uri) || fail "no DVM"
        pmix_tcp=$(sed -n '1s|.*//||p' uri) link=node1:$(port_on node1)
        remote=head:$(grep -o '"port":[0-9]*' ~/.rankrun/dvm/* | cut -d: -f2)
        control=$(echo /tmp/rankrun-*/head.socket); pmix_unix=${{control%/*}}/pmix
        start prun --bind-to none bash -c \
            'echo >>up; ((PMIX_RANK % 2)) && await test -e go; exec ./pmix_data collected'
        job=$!
        await has_lines 4 up
        {script}
        touch go; wait $job && prun -n 1 echo served && pterm && wait"#
    );
    on_nodes(1, &script)
        .set_up("chmod a+rx .. .")
        .plain_program("raw_client")
        .program(Pmix::V4, "pmix_data")
        .run()
        .ok()
        .stdout("passed\npassed\npassed\npassed\nserved\n");
}

#[test]
fn garbage_and_huge_lengths_are_cut_off_at_once() {
    needs!(Testbed);
    // The second and third begin with lengths of nearly 256 MiB, and of 128 KiB and a byte.
    disturbs_no_job(
        r#"for listener in $pmix_tcp $pmix_unix $control $link $remote; do
            for start in 'GET / HTTP/1.1\r\n' '\17\377\377\377\17\17\17\17\17\17\17\17' '\0\0\0\0\0\0\0\0\1\0\2\0'; do
                { printf "$start"; seq 100; } | timeout 20 ./raw_client $listener 8 0 >/dev/null ||
                    fail "$listener kept $start"
            done
        done"#,
    );
}

#[test]
fn floods_of_silent_and_half_open_connections_are_shed() {
    needs!(Testbed);
    // `timeout` ends before the listeners' own deadlines would.
    disturbs_no_job(
        r#"flood() {
            printf "$3" | ./raw_client $1 450 $2 >shed &
            timeout 25 bash -c 'await test -s shed' || fail "$1 kept them"
            rm shed
        }
        for start in '' '\0'; do
            flood $pmix_tcp 100 "$start"; flood $pmix_unix 100 "$start"
            flood $control 100 "$start"; flood $link 128 "$start"; flood $remote 100 "$start"
        done"#,
    );
}

#[test]
fn another_user_gets_nowhere_even_if_the_runs_directory_is_opened() {
    needs!(Testbed);
    disturbs_no_job(
        r#"other() { timeout 20 setpriv --reuid=54321 --regid=54321 --clear-groups ./raw_client $1 1 0; }
        for socket in $pmix_unix $control; do
            other $socket </dev/null 2>&1 | grep -q 'Permission denied' || fail "$socket is open"
        done
        chmod a+x "${control%/*}"; chmod a+rw $pmix_unix $control
        for listener in $pmix_tcp $pmix_unix $control; do
            other $listener </dev/null >/dev/null || fail "$listener kept another user"
        done
        cp "$(command -v rankrun)" copy; mkdir -m 777 open
        exits 1 setpriv --reuid=54321 --regid=54321 --clear-groups bash -c \
            'exec -a rankrun ./copy attach --dvm-uri file:uri --rank 0 -- touch open/ran' 2>refusal
        grep -q 'is not running' refusal || fail "$(<refusal)"
        rankrun attach --dvm-uri file:uri --rank 0 -- test ! -e open/ran
        for port in $link $remote; do
            { printf '\0\60'; seq 100; } | other $port >/dev/null || fail "$port took a wrong key"
        done"#,
    );
}
