//! Daemons that someone else starts.

use super::on_nodes;
use crate::harness::Testbed;

/// Starts a job, and defines `daemon NODE [VARIABLE=VALUE]`, which runs the node's command.
const WAITING: &str = r#"
    start rankrun --launcher manual -H node1,node2 --tree-width 1 \
        sh -c 'echo "ran on $(hostname)${RANKRUN_SECRET-}"' >out 2>err
    job=$!
    await has_lines 2 out --daemon
    daemon() { cluster exec "$1" env "${@:2}" sh -c "$(sed -n "s/^$1: //p" out)"; }
"#;

#[test]
fn the_secret_travels_in_a_private_file_that_goes_with_the_run() {
    needs!(Testbed);
    let script = r#"
        file=$(awk '{ print $NF; exit }' out)
        [[ $(stat -c %a "$file") == 600 ]] && ! grep -Ff "$file" out || fail "it is no secret"
        daemon node2 & second=$!
        daemon node1 && wait $second && conclude && [[ ! -e $file ]]"#;
    let outcome = on_nodes(2, &format!("{WAITING}{script}")).run();
    outcome.ok().stdout_has("ran on node1\n");
    outcome.stdout_has("ran on node2\n");
}

#[test]
fn a_secret_in_a_variable_admits_daemons_behind_firewalls_and_reaches_no_rank() {
    needs!(Testbed);
    on_nodes(
        2,
        &format!("{WAITING} daemon node1 & daemon node2; conclude"),
    )
    .env("RANKRUN_SECRET", "open-sesame")
    .set_up("only_ssh node1 reject; only_ssh node2 reject")
    .run()
    .ok()
    .stdout_has("ran on node2\n")
    .lacks("open-sesame");
}

#[test]
fn a_daemon_that_cannot_join_says_why_and_the_launcher_waits_on() {
    needs!(Testbed);
    let script = r#"
        exits 1 daemon node1 RANKRUN_SECRET=barley; exits 1 daemon node1 RANKRUN_SECRET_FILE=/gone
        daemon node1 & daemon node2
        conclude; exits 1 daemon node1 RANKRUN_SECRET=late"#;
    on_nodes(2, &format!("{WAITING}{script}"))
        .run()
        .ok()
        .stderr_has("closed the connection during the handshake")
        .stderr_has("same secret")
        .stderr_has("cannot read the secret in /gone")
        .stderr_has("Connection refused");
}
