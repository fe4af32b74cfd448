//! What ranks leave running: it outlives a success, and nothing else.

use crate::harness::{Testbed, sh};

/// `server` lets go of the job's streams. `alive` counts the servers, and ends them.
const PRELUDE: &str = r#"
    server='setsid sleep 600 >/dev/null 2>&1 </dev/null &'
    alive() { local pids=$(pgrep -xf 'sleep 600' || true); echo $(wc -w <<<"$pids"); [[ ! $pids ]] || kill $pids; for pid in $pids; do await is_gone $pid; done; }
"#;

fn script(text: &str) -> crate::harness::Script {
    sh(format!("{PRELUDE}{text}"))
}

#[test]
fn a_server_outlives_a_success_on_every_node_and_no_failure_on_any() {
    needs!(Testbed);
    let text = r#"
        rankrun -H head,node1,node2 sh -c "$server"; alive
        rankrun -H head,node1 sh -c 'nohup sleep 600 >/dev/null 2>&1 & env -i setsid sleep 600 >/dev/null 2>&1 &'; alive
        rankrun --kill-background -H head,node1 sh -c "$server"; alive
        late='until ! pgrep -f "^sh -c setsid" >/dev/null && pgrep -xf "sleep 600" >/dev/null; do sleep 0.05; done; sleep 0.3'
        exits 3 rankrun -H node1 sh -c "$server" : -H node2 sh -c "$late; exit 3"; alive
        start rankrun -H node1 sh -c "$server" : -H node2 sh -c "$late; touch up; exec sleep 60"
        await test -e up; kill $!; exits 143 wait $!; alive"#;
    script(text).nodes(2).run().ok().stdout("3\n4\n0\n0\n0\n");
}

#[test]
fn of_those_that_hold_the_output_only_nohup_s_live_on() {
    let text = r#"
        rankrun -n 1 --linger 0.5 sh -c "$server sleep 601 & nohup sleep 600 &"; alive
        exits 1 pgrep -xf 'sleep 601'"#;
    script(text)
        .run()
        .ok()
        .stdout("2\n")
        .stderr_has("still held the ranks' output");
}

#[test]
fn a_server_outlives_other_jobs_failures_and_its_dvm() {
    let text = r#"
        prte --daemonize --no-ready-msg
        prun -n 1 sh -c "$server env -i $server"
        exits 3 prun -n 1 sh -c "$server env -i $server exit 3"
        prun -n 1 true; pterm; alive"#;
    script(text).run().ok().stdout("2\n");
}
