//! Clients on other hosts than the head's.

use super::in_dvm;
use crate::harness::{Script, Testbed};

/// `on NODE COMMAND...` runs there. `node2` is no part of the DVM, and stands for a login node.
fn with_login_node(script: &str) -> Script {
    in_dvm(&format!(
        r#"on() {{ cluster exec "$1" env -C "$PWD" HOME="$HOME" PATH="$PATH" "${{@:2}}"; }}
        {script}"#
    ))
    .env("dvm", "-H head:1,node1:2 --report-uri uri --report-pid pid")
    .nodes(2)
}

#[test]
fn every_command_works_from_a_host_of_the_dvm_and_by_name_from_another() {
    needs!(Testbed);
    with_login_node(
        r#"seq 300000 >input; on node1 prun -n 1 -H head cat <input | cmp - input
        exits 7 on node1 prun -n 1 sh -c 'exit 7'
        prun -n 1 -H node1 prun -n 1 hostname
        on node1 rankrun status | grep -c '^node1'
        exits 1 on node2 prun true
        job=$(on node2 rankrun dvm submit --dvm-uri file:uri -n 1 echo submitted)
        on node1 rankrun dvm wait $job; on node1 rankrun dvm logs $job
        on node2 rankrun dvm batch -q --dvm-uri file:uri -o out --array 1-20 -- hostname; cat out/*.out | wc -l
        pid=$(<pid); on node2 pterm --dvm-uri file:uri; await is_gone $pid; ls ~/.rankrun/dvm"#,
    )
    .run()
    .ok()
    .stdout("head\n1\nsubmitted\n20\n")
    .stderr_has("no DVM is running");
}

#[test]
fn a_crowd_of_waiting_clients_leaves_descriptors_for_jobs_and_other_commands() {
    needs!(Testbed);
    with_login_node(
        r#"pterm; (ulimit -n 200; rankrun dvm start --no-ready-msg $dvm)
        start prun -H head -n 1 bash -c 'touch up; await test -e go'; await test -e up
        # Each is slow to send the first message after its handshake.
        slowly='strace -f -o /dev/null -e trace=sendto -e inject=sendto:delay_enter=1s:when=3'
        on node1 bash -c "for _ in {1..80}; do $slowly prun -H head -n 1 echo ran >>out & done; touch dialled; wait" &
        queued() { (($(on node1 rankrun dvm ps | grep -c queued) >= 10)); }
        await test -e dialled; await queued
        touch go; wait; wc -l <out"#,
    )
    .run()
    .ok()
    .stdout("80\n")
    .stderr("");
}

#[test]
fn a_job_ends_with_its_remote_client_and_a_client_with_its_head() {
    needs!(Testbed);
    with_login_node(
        r#"on node1 sh -c 'echo $$ >client; exec prun -n 1 sleep 100' & await listed 1 running
        kill -KILL "$(<client)"; await listed 0 sleep
        on node1 prun -n 1 sleep 100 & await listed 1 running
        kill -KILL "$(<pid)"; exits 1 wait $!
        exits 1 on node1 prun true
        rankrun dvm start --no-ready-msg -H node1:1; on node1 prun hostname; pterm
        rankrun dvm start --no-ready-msg -H node1:1 --local-clients; ls ~/.rankrun/dvm"#,
    )
    .run()
    .ok()
    .stdout("node1\n")
    .stderr_has("lost the connection to the head")
    .stderr_has("cannot reach the DVM prte-head-");
}

#[test]
fn a_wrong_secret_and_a_file_that_is_not_private_get_nowhere() {
    needs!(Testbed);
    with_login_node(
        r#"file=$(echo ~/.rankrun/dvm/*); stat -c %a "${file%/*}" "$file"; cp "$file" true-file
        sed -i 's/"secret":\[[0-9]*,[0-9]*,[0-9]*,[0-9]*,/"secret":[1,2,3,4,/' "$file"
        exits 1 on node1 prun touch ran
        cat true-file >"$file"; chmod g+w "$file"; exits 1 on node1 prun touch ran
        chmod g-w "$file"; chown user "$file"; exits 1 on node1 prun touch ran
        chown "$UID" "$file"; on node1 prun -n 1 echo served; [[ ! -e ran ]]"#,
    )
    .run()
    .ok()
    .stdout("700\n600\nserved\n")
    .stderr_has("it closed the connection during the handshake");
}
