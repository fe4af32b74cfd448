//! As many real daemons as the test bed holds.

use crate::harness::{Pmix, Testbed, sh};

const SCRIPT: &str = r#"
. "$TESTS/e2e/hosts/helpers.sh"
timed() { local TIMEFORMAT="$1: %R s"; time "${@:2}" || fail "$1"; }
memory() {
    (cd /proc; cat $(printf '%s/smaps_rollup ' "${@:2}")) |
        awk -v what="$1" -v count=$(($# - 1)) '/^Pss:/ { sum += $2 }
            END { printf "%s: %d, %.1f MB each\n", what, count, sum / count / 1024 }' >&2
}

timed start prte --daemonize --no-ready-msg --hostfile /run/cluster/hostfile --report-pid head
# The logins stay. Without the servers that took them, there is room for the ranks.
kill $(cat /run/cluster/node*/sshd.pid)
timed hostname prun -N 1 hostname >names
sort names | cmp - <(sort /run/cluster/hostfile) || fail "not every node answered"
# Every node holds every rank's data, and all share this machine's memory: keep it small.
timed fence prun -N 1 ./pmix_data overwritten

memory head "$(<head)"
memory daemons $(pgrep -x rankrun | grep -vx "$(<head)")
memory keepers $(pgrep -x rank-keeper)
memory ssh $(pgrep -x ssh)

start prun -N 1 sh -c 'echo up; exec sleep 1000' >out
await has_lines 250 out
kill -KILL "$(daemon_on node1)"
timed loss exits 1 wait $!
timed survivors prun -N 1 hostname >names
timed stop pterm
wc -l <names
# The harness looks for files only on nodes that are up.
for node in $(</run/cluster/hostfile); do cluster boot "$node"; done"#;

/// With `--nocapture`, it shows times and memory. node1 is the parent of 64 other daemons.
#[test]
#[ignore = "it takes minutes, 1,500 processes and 3 GB"]
fn two_hundred_and_fifty_daemons_run_jobs_and_go_on_without_one_of_them() {
    needs!(Testbed);
    let script = sh(SCRIPT).program(Pmix::V4, "pmix_data");
    let outcome = script.nodes(250).timeout(600).run();
    println!("{}", outcome.stderr);
    outcome.ok().stderr_has("node1 was lost");
    outcome.lines(["passed"; 250].into_iter().chain(["249"]));
}
