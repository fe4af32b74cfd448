//! Links between daemons: addresses, firewalls, unauthenticated connections and lost nodes.

use super::{names, on_nodes};
use crate::harness::Testbed;

const VERBOSE: &str = "--mca oob_base_verbose 5";
const BY_CHANNEL: &str = "linked through the starting command";

#[test]
fn dead_ends_among_a_hosts_addresses_do_not_matter() {
    needs!(Testbed);
    // At docker0's address the head finds its own sshd, and 10.77.0.200 never answers.
    let set_up = r#"
        ip address add 172.17.0.1/16 dev lo
        /usr/sbin/sshd -f /run/cluster/etc/sshd_config -p 4000 -o PidFile=none
        for address in 172.17.0.1/16 10.77.0.200/32 192.168.9.9/24; do
            cluster exec node1 ip address add $address dev lo
        done
        firewall node1 'ip daddr 10.77.0.200 drop'"#;
    let ports = "--mca oob_tcp_dynamic_ipv4_ports 4000-4005";
    on_nodes(1, &format!("rankrun -H node1 {ports} {VERBOSE} hostname"))
        .set_up(set_up)
        .run()
        .ok()
        .lines(names(1))
        .stderr_has("linked to 10.77.0.1:4000");
}

#[test]
fn the_interface_parameters_choose_the_network_even_if_it_is_ipv6() {
    needs!(Testbed);
    let set_up = "ip address add fd77::fe/64 dev eth0 nodad
        cluster exec node1 ip address add fd77::1/64 dev eth0 nodad";
    let script = format!(
        "# A new interface takes a second or two to find its IPv6 neighbours.
        await ssh -n fd77::1 true
        rankrun -H node1 {VERBOSE} --mca oob_tcp_if_include fd77::/64 hostname
        rankrun -H node1 {VERBOSE} --mca oob_tcp_if_exclude lo,10.0.0.0/8 hostname
        exits 1 rankrun -H node1 --mca oob_tcp_if_include ib7 hostname"
    );
    let outcome = on_nodes(1, &script).set_up(set_up).run();
    outcome
        .ok()
        .lines(["node1", "node1"])
        .lacks("linked to 10.");
    outcome.stderr_has("linked to [fd77::1]:");
    outcome.stderr_has("ib7").stderr_has("eth0 10.77.0.1");
}

#[test]
fn a_host_behind_address_translation_is_reached_by_its_name() {
    needs!(Testbed);
    let set_up = r#"
        echo '10.77.0.101 public' >>/etc/hosts
        ip neighbour add 10.77.0.101 dev eth0 lladdr "$(cluster exec node1 cat /sys/class/net/eth0/address)"
        cluster exec node1 ip route add local 10.77.0.101 dev lo
        firewall node1 'ip daddr 10.77.0.1 drop'"#;
    let options = "--mca plm_rsh_args -n";
    on_nodes(
        1,
        &format!("rankrun -H public {options} {VERBOSE} hostname"),
    )
    .set_up(set_up)
    .run()
    .ok()
    .stderr_has("linked to 10.77.0.101:");
}

#[test]
fn behind_a_firewall_the_links_run_through_ssh() {
    needs!(Testbed);
    let script = format!(
        "head -c 20000000 /dev/urandom >data
        rankrun -H node1,node2 --tree-width 1 {VERBOSE} --stdin 1 cat <data | cmp - data"
    );
    on_nodes(2, &script)
        .set_up("only_ssh node1 drop; only_ssh node2 reject")
        .run()
        .ok()
        .stderr_has(BY_CHANNEL);
}

#[test]
fn without_any_way_in_the_address_and_port_are_named() {
    needs!(Testbed);
    let options = "--mca plm_rsh_args -n --mca oob_tcp_static_ipv4_ports 4000";
    on_nodes(1, &format!("rankrun -H node1 {options} true"))
        .set_up("only_ssh node1 reject")
        .run()
        .status(1)
        .stderr_has("node1")
        .stderr_has("10.77.0.1:4000: Connection refused");
}

#[test]
fn strangers_on_a_daemons_port_neither_disturb_the_job_nor_block_an_adoption() {
    needs!(Testbed);
    let script = r#"
        hold -H node1,node2 --tree-width 1 --enable-recovery
        await has_lines 2 out
        door=/dev/tcp/node2/$(port_on node2)
        for _ in {1..300}; do exec {idle}<>"$door"; done
        for start in '\0\60' '\0\40' '\377\377' '\0\0'; do
            { printf "$start"; head -c 100000 /dev/urandom; } >"$door" || true
        done 2>/dev/null
        descriptors=$(ls "/proc/$(daemon_on node2)/fd" | wc -l)
        ((descriptors < 200)) || fail "the daemon holds $descriptors descriptors"
        kill -KILL "$(daemon_on node1)"
        await has_lines 1 err 'node1 was lost'
        release"#;
    let outcome = on_nodes(2, script).run();
    outcome.lines(["up", "up", "done"]).lacks("node2 was lost");
}

#[test]
fn a_killed_daemon_is_missed_at_once() {
    needs!(Testbed);
    let script = r#"
        hold -H node1,node2 --node-timeout 1000
        await has_lines 2 out
        kill -KILL "$(daemon_on node2)"
        conclude"#;
    for firewall in ["", "only_ssh node2 reject"] {
        let outcome = on_nodes(2, script).set_up(firewall).run();
        outcome.status(1).stderr_has("node2 was lost");
    }
}

#[test]
fn a_node_that_is_cut_off_is_given_up_on_both_sides() {
    needs!(Testbed);
    let script = r#"
        hold -H node1,node2 --node-timeout 3
        await has_lines 2 out
        daemon=$(daemon_on node2)
        cluster cut node2
        await is_gone "$daemon"
        conclude"#;
    for firewall in ["", "only_ssh node2 reject"] {
        let outcome = on_nodes(2, script).set_up(firewall).run();
        outcome.status(1).stderr_has("node2 was lost");
    }
}

#[test]
fn a_short_cut_loses_nothing() {
    needs!(Testbed);
    let script = r#"
        start rankrun -H node1 bash -c 'touch up; until [[ -e go ]]; do sleep 0.05; done; seq 500000' >out
        await test -e up
        cluster cut node1; touch go; sleep 4; cluster heal node1
        wait $! && seq 500000 | cmp - out"#;
    on_nodes(1, script).run().ok();
}

#[test]
fn a_stopped_daemon_is_not_lost_even_when_its_buffers_are_full() {
    needs!(Testbed);
    let script = r#"
        cluster exec node1 sysctl -q net.ipv4.tcp_rmem='4096 4096 4096'
        feed() { await test -e go; head -c 5000000 /dev/zero; }
        start rankrun -H node1 --node-timeout 2 sh -c 'touch up; wc -c' < <(feed)
        job=$!
        await test -e up
        daemon=$(daemon_on node1)
        kill -STOP "$daemon"; touch go
        is_blocked() { ss -Hto dst 10.77.0.1 | grep -q persist; }
        await is_blocked
        sleep 7; kill -CONT "$daemon"
        wait $job"#;
    on_nodes(1, script).run().ok().stdout("5000000\n");
}
