//! Plain libpmix clients of every version, on one node and on two.
//!
//! The checks are in the C programs, whose ranks each print `passed`.

mod pmi;
mod upstream;

use crate::harness::{Library, Mpi, Need, Outcome, Pmix, Script, Testbed, sh};

const DATA: &str = "pmix_data";
const EVENTS: &str = "pmix_events";
const SERVICES: &str = "pmix_services";
const ONE_NODE: &str = "rankrun -n 4 --oversubscribe";
const TWO_NODES: &str = "rankrun -H node1:2,node2:2 --bind-to none";

/// Runs each line on four ranks, and gives the outcome on one node and then on two.
fn launch(pmix: Pmix, program: &str, lines: &[&str]) -> Vec<Outcome> {
    let script = |launcher| -> Script {
        let commands = lines.iter().map(|line| format!("{launcher} {line}"));
        sh(commands.collect::<Vec<_>>().join(" &&\n")).program(pmix, program)
    };
    let across = Testbed.is_met().then(|| script(TWO_NODES).nodes(2).run());
    [script(ONE_NODE).run()].into_iter().chain(across).collect()
}

fn passes_on(versions: impl Iterator<Item = Pmix>, program: &str, scenarios: &[&str]) {
    let lines: Vec<_> = scenarios
        .iter()
        .map(|name| format!("--pset ocean ./{program} {name}"))
        .collect();
    let lines: Vec<_> = lines.iter().map(String::as_str).collect();
    for pmix in versions {
        println!("{pmix:?}");
        for outcome in launch(pmix, program, &lines) {
            outcome
                .ok()
                .lines(vec!["passed"; 4 * scenarios.len()])
                .stderr("");
        }
    }
}

fn passes(program: &str, scenarios: &[&str]) {
    passes_on(Pmix::installed(), program, scenarios);
}

#[test]
fn ranks_know_their_job_and_where_their_peers_run() {
    passes(DATA, &["information"]);
}

#[test]
fn values_reach_the_peers_in_their_scope_with_or_without_a_fence() {
    passes(
        DATA,
        &["collected", "fetched", "unfenced", "subset", "many_keys"],
    );
}

#[test]
fn a_value_first_asked_for_after_it_was_overwritten_is_the_new_one() {
    passes(DATA, &["overwritten", "refreshed"]);
}

#[test]
fn large_data_takes_relay_links_or_where_they_are_blocked_the_tree() {
    needs!(Testbed);
    let Some(pmix) = Pmix::installed().last() else {
        return;
    };
    let script = "run() { rankrun -H node1:2,node2:2,node3:2,node4:2 --bind-to none \
            --mca oob_base_verbose 5 --leave-session-attached ./pmix_data large 2>log; }
        run
        if grep 'no relay link' log; then exit 1; fi
        cluster exec node2 nft 'add table ip wall;
            add chain ip wall in { type filter hook input priority 0; };
            add rule ip wall in ip saddr != 10.77.0.254 iif eth0 drop'
        run
        grep -q 'no relay link to daemon 2' log";
    let outcome = sh(script).program(pmix, DATA).nodes(4).run();
    outcome.ok().lines(vec!["passed"; 16]);
}

#[test]
fn a_fence_keeps_its_timeout() {
    passes(DATA, &["timeout"]);
}

#[test]
fn a_second_client_under_a_connected_ranks_name_fails_to_initialize() {
    passes(DATA, &["twin"]);
}

#[test]
fn a_rank_may_run_one_client_after_another() {
    for pmix in Pmix::installed() {
        for outcome in launch(
            pmix,
            DATA,
            &["sh -c './pmix_data collected && ./pmix_data refreshed'"],
        ) {
            outcome.ok().lines(["passed"; 8]);
        }
    }
}

#[test]
fn clients_of_different_versions_read_each_others_values() {
    needs!(Pmix::V3);
    needs!(Pmix::V6);
    let old = sh("cp -L pmix_data old").program(Pmix::V3, DATA).run();
    sh("rankrun --oversubscribe -n 1 ./old collected : -n 1 ./pmix_data collected")
        .executable("old", std::fs::read(old.ok().path("old")).unwrap())
        .program(Pmix::V6, DATA)
        .run()
        .ok()
        .lines(["passed"; 2]);
}

#[test]
fn libpmix_3_can_use_the_unix_socket() {
    needs!(Pmix::V3);
    sh(format!(
        "{ONE_NODE} ./pmix_data collected && {ONE_NODE} ./pmix_services control"
    ))
    .env("PMIX_MCA_ptl", "usock")
    .program(Pmix::V3, DATA)
    .program(Pmix::V3, SERVICES)
    .run()
    .ok()
    .lines(["passed"; 8]);
}

#[test]
fn names_are_published_found_and_withdrawn() {
    passes(SERVICES, &["names"]);
}

#[test]
fn an_event_reaches_those_who_registered_before_and_after_it() {
    passes(SERVICES, &["events"]);
}

#[test]
fn queries_are_answered_and_other_requests_refused() {
    let lines = ["queries", "unsupported"].map(|it| format!("--pset ocean ./{SERVICES} {it}"));
    let told = "rankrun: PMIx_Query_info refuses \"pmix.qry.qlst\": it is not supported\n\
        rankrun: PMIx_Allocation_request is refused: it is not supported\n";
    for pmix in Pmix::installed() {
        for outcome in launch(pmix, SERVICES, &[&lines[0], &lines[1]]) {
            outcome.ok().lines(["passed"; 8]).stderr(told);
        }
    }
}

/// A rank runs before its keeper has reported it.
#[test]
fn after_a_fence_the_process_table_has_every_pid() {
    needs!(Pmix::V5);
    let script = "prte --daemonize --no-ready-msg
        start strace -f -b execve -o calls -p $(pgrep -x rank-keeper) -e inject=sendmsg:delay_enter=500ms 2>attached
        await grep -q attached attached
        prun -n 2 --map-by :oversubscribe --pset ocean ./pmix_services queries
        grep -q DELAYED calls; pterm";
    let outcome = sh(script).program(Pmix::V5, SERVICES).run();
    outcome.ok().lines(["passed"; 2]);
}

#[test]
fn a_group_has_a_context_id_and_its_members_information() {
    passes_on(
        Pmix::installed().filter(|&pmix| pmix != Pmix::V3),
        SERVICES,
        &["groups"],
    );
}

/// The harness fails a run that leaves the registered files behind.
#[test]
fn clients_log_signal_and_register_files_for_removal() {
    for pmix in Pmix::installed() {
        for outcome in launch(pmix, SERVICES, &["./pmix_services control"]) {
            outcome.ok().lines(["passed"; 4]).stderr("logged\n");
        }
    }
}

#[test]
fn an_abort_gives_its_code_and_message() {
    for pmix in Pmix::installed() {
        for outcome in launch(pmix, SERVICES, &["./pmix_services aborted"]) {
            outcome.status(17).stderr_has("out of ideas");
        }
    }
}

#[test]
fn a_parent_connects_to_its_children_and_hears_of_their_end() {
    for pmix in Pmix::installed() {
        println!("{pmix:?}");
        let script = sh("rankrun -n 1 --oversubscribe ./pmix_services parent");
        script
            .program(pmix, SERVICES)
            .run()
            .ok()
            .lines(["passed"; 3]);
        if Testbed.is_met() {
            let script =
                sh("rankrun -n 1 -H node1:1,node2:2 --bind-to none ./pmix_services parent");
            script
                .program(pmix, SERVICES)
                .nodes(2)
                .run()
                .ok()
                .lines(["passed"; 3]);
        }
    }
}

#[test]
fn open_mpi_3_on_libpmix_2_knows_which_ranks_share_a_node() {
    needs!(Mpi::OpenMpi3);
    needs!(Testbed);
    let line = |(rank, here)| format!("rank {rank} of 4, sum 10, {here} on this node");
    sh(format!("{ONE_NODE} ./hello; {TWO_NODES} ./hello"))
        .program(Mpi::OpenMpi3, "hello")
        .nodes(2)
        .run()
        .ok()
        .lines((0..4).flat_map(|rank| [(rank, 4), (rank, 2)]).map(line))
        .stderr("");
}

#[test]
fn ranks_hear_of_their_process_set_and_form_a_group_by_invitation() {
    let versions = [Pmix::V5, Pmix::V6].into_iter().filter(Need::is_met);
    passes_on(versions, EVENTS, &["process_set", "invitation"]);
}

#[test]
fn the_job_hears_of_a_rank_whose_heartbeats_have_stopped() {
    needs!(Pmix::V6);
    passes_on([Pmix::V6].into_iter(), EVENTS, &["heartbeat"]);
}

#[test]
fn the_job_hears_of_a_file_that_has_stopped_growing() {
    needs!(Pmix::V5);
    passes_on([Pmix::V5].into_iter(), EVENTS, &["stalled_file"]);
}

#[test]
fn a_rank_samples_what_ranks_and_hosts_use() {
    needs!(Pmix::V6);
    for outcome in launch(Pmix::V6, EVENTS, &["./pmix_events usage"]) {
        outcome.ok().lines(["passed"; 4]);
        outcome.stderr_has(r#"node "absent" has no daemon"#);
        outcome.stderr_has(r#""pmix.monitor.other" is not supported"#);
    }
}

#[test]
fn a_parent_hears_of_its_childs_exit_status_without_asking() {
    sh("rankrun -n 1 --oversubscribe ./pmix_events child_end")
        .program(Pmix::V4, EVENTS)
        .run()
        .lines(["passed"]);
}

#[test]
fn a_singleton_of_either_handshake_joins_the_system_server() {
    for pmix in [Pmix::V5, Pmix::V6].into_iter().filter(Need::is_met) {
        let script = "prte --system-server --daemonize --no-ready-msg -H head:2
            ./pmix_events || status=$?; pterm; exit ${status-0}";
        let outcome = sh(script).program(pmix, EVENTS).run();
        outcome.ok().stdout_has("passed");
    }
}

#[test]
fn leaders_that_do_not_know_each_other_form_a_group_and_add_a_member() {
    needs!(Pmix::V6);
    passes_on([Pmix::V6].into_iter(), EVENTS, &["bootstrap"]);
}
