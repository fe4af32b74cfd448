//! ssh as sites set it up.

use super::{names, on_nodes};
use crate::harness::{Script, Testbed};

const ALL: &str = "rankrun --hostfile /run/cluster/hostfile -N 1";

/// The launcher's ssh reads this configuration before the test bed's.
fn configured(count: u32, config: &str, script: &str) -> Script {
    let set_up = r#"
        sed "s,@,$PWD,g" config - </etc/ssh/ssh_config >ssh_config
        mount --bind ssh_config /etc/ssh/ssh_config"#;
    let script = on_nodes(count, script).set_up(set_up);
    script.file("config", format!("{config}\nHost *\n"))
}

/// An sshd at node1's port 2222 that takes one login at a time.
const NARROW_SSHD: &str = r#"
    sed 's/^MaxStartups.*/MaxStartups 1/' /run/cluster/etc/sshd_config >sshd_config
    cluster exec node1 /usr/sbin/sshd -f "$PWD/sshd_config" -p 2222 -o PidFile=none -E "$PWD/sshd.log""#;

#[test]
fn shared_connections_serve_several_runs_and_are_left_as_they_were() {
    needs!(Testbed);
    let script = format!(
        r#"{ALL} hostname; {ALL} hostname
        hold -H node1,node2; await has_lines 2 out; kill -KILL $job; exits 137 wait $job
        {ALL} hostname
        for node in node1 node2; do
            ssh -q -O exit $node; grep -c Accepted /run/cluster/$node/sshd.log
        done"#
    );
    let config = "ControlMaster auto\nControlPath @/%h\nControlPersist 600";
    let script = configured(2, config, &script).set_up("only_ssh node2 reject");
    let hosts = names(2).chain(names(2)).chain(names(2));
    script
        .run()
        .ok()
        .lines(hosts.chain(["1".into(), "1".into()]));
}

#[test]
fn a_run_outlives_the_run_whose_connection_it_shares() {
    needs!(Testbed);
    let script = r#"
        start rankrun -H node1 sh -c 'touch first; until [ -e leave ]; do sleep 0.05; done'; first=$!
        await test -e first; hold -H node1; await has_lines 1 out
        touch leave; wait $first; release"#;
    let outcome = configured(1, "ControlMaster auto\nControlPath @/%h", script).run();
    outcome.ok().lines(["up", "done"]);
}

#[test]
fn hosts_behind_a_jump_host_with_a_low_max_startups_all_start() {
    needs!(Testbed);
    let hidden = "for node in 2 3 4 5; do firewall node$node 'ip saddr 10.77.0.254 drop'; done";
    // This connection takes sshd's only place until a login has been refused.
    let script = r#"
        exec 3<>/dev/tcp/node1/2222; read -r <&3
        start rankrun -H node2,node3,node4,node5 hostname 3<&-; job=$!
        await grep -q MaxStartups sshd.log; exec 3<&-; wait $job
        cluster crash node5; rankrun -H node5 true"#;
    configured(5, "Host * !node1\nProxyJump node1:2222", script)
        .set_up(hidden)
        .set_up(NARROW_SSHD)
        .run()
        .status(1)
        .lines(names(5).skip(1))
        .stderr_has("open failed: connect failed: Connection refused")
        .lacks("MaxStartups");
}

#[test]
fn an_sshd_that_stays_busy_fails_the_launch() {
    needs!(Testbed);
    let script =
        "exec 3<>/dev/tcp/node1/2222; read -r <&3; rankrun -H node1 --launch-timeout 1000 true";
    configured(1, "Port 2222", script)
        .set_up(NARROW_SSHD)
        .run()
        .status(1)
        .stderr_has("try: fewer logins at once");
}

/// Runs the command that the launcher advises, on a terminal, where `answer` is typed to `question`.
fn follows_advice(question: &str, answer: &str) -> String {
    format!(
        r#". "$TESTS/e2e/harness/terminal.sh"
        enter 'rankrun -H node1 hostname 2>err; echo status $?'; await shows '^status 1'
        enter "$(sed -n 's/^ *try: `\([^`]*\)`.*/\1/p' err); echo status \$?"
        await shows '{question}'; enter '{answer}'; await shows '^status 0'
        enter 'echo "on $(rankrun -H node1 hostname)"; ssh-agent -k'; await shows '^on node1'
        await shows 'killed|not set'"#
    )
}

#[test]
fn the_advice_for_a_new_host_s_key_works() {
    needs!(Testbed);
    let config = "BatchMode no\nUserKnownHostsFile @/known_hosts";
    let script = follows_advice("continue connecting", "yes");
    configured(1, config, &script).run().ok();
}

#[test]
fn the_advice_for_a_key_with_a_passphrase_works() {
    needs!(Testbed);
    let lock = r#"
        cp /run/cluster/etc/root_key 'my key'; ssh-keygen -q -p -N sesame -f 'my key' >/dev/null
        rm /run/cluster/etc/root_key"#;
    let config = "BatchMode no\nIdentityFile \"@/my key\"\nIdentityAgent SSH_AUTH_SOCK";
    let script = follows_advice("Enter passphrase", "sesame");
    configured(1, config, &script).set_up(lock).run().ok();
}

#[test]
fn a_changed_host_key_and_an_unknown_user_key_get_other_advice() {
    needs!(Testbed);
    let script = r#"
        ssh-keygen -q -t ed25519 -N '' -f other; echo "* $(<other.pub)" >known_hosts
        exits 1 rankrun -H node1 --mca plm_rsh_args "-oUserKnownHostsFile=$PWD/known_hosts" true
        cp other /run/cluster/etc/root_key
        rm /run/cluster/etc/root_key.pub; rankrun -H node1 true"#;
    on_nodes(1, script)
        .run()
        .status(1)
        .stderr_has("try: ask why the host's key has changed")
        .stderr_has("ssh-copy-id node1")
        .lacks("accept-new");
}
