//! `--report-usage`: its figures, its file, and every way in which a job may end.

use serde_json::Value;

use crate::harness::{Outcome, Testbed, sh};

fn ranks(outcome: &Outcome, file: &str) -> Vec<Value> {
    let usage: Value = serde_json::from_str(&outcome.file(file)).unwrap();
    usage["jobs"][0]["ranks"].as_array().unwrap().clone()
}

fn line<'a>(outcome: &'a Outcome, start: &str) -> &'a str {
    let mut lines = outcome.stderr_has(start).stderr.lines();
    lines.find(|line| line.contains(start)).unwrap()
}

#[test]
fn the_figures_are_those_of_each_rank_with_its_children() {
    needs!(Testbed);
    let rank = r#"#!/bin/bash
        case $OMPI_COMM_WORLD_RANK in
        1) TIMEFORMAT='%U %S'; { time ./consume 1 0 1.5; } 2>spun ;;
        3) ./consume 0 80 0.1; sleep 1 ;;
        *) sleep 1 ;;
        esac
        exit 0"#;
    let script = sh("mpirun -q --report-usage=usage.json -H node1:2,node2:2 ./rank");
    let script = script.executable("rank", rank).plain_program("consume");
    let outcome = script.nodes(2).run();
    outcome.ok().stderr_has("with 4 ranks on 2 nodes");
    assert!(line(&outcome, "peak memory").ends_with("(rank 3 on node2)"));

    let ranks = ranks(&outcome, "usage.json");
    let figure = |rank: usize, name: &str| ranks[rank][name].as_f64().unwrap();
    let spun = outcome.file("spun");
    let spun: f64 = (spun.split_whitespace().flat_map(str::parse::<f64>)).sum();
    let beyond_its_child = figure(1, "cpu_time") - spun;
    assert!((-0.01..0.2).contains(&beyond_its_child), "{ranks:#?}");
    assert!(figure(1, "wall_time") >= 1.5 && figure(0, "cpu_time") < 0.2);
    assert!((80.0..100.0).contains(&(figure(3, "peak_memory") / 1048576.0)));
    let hosts = ranks.iter().flat_map(|rank| rank["host"].as_str());
    assert_eq!(Vec::from_iter(hosts), ["node1", "node1", "node2", "node2"]);
}

#[test]
fn the_report_comes_however_the_job_ends() {
    let launch = "--report-usage=usage.json --oversubscribe -n 2";
    let asleep = "sh -c 'echo up; exec sleep 600' >out";
    let fails = "sh -c '[ $OMPI_COMM_WORLD_RANK = 1 ] && exit 3; exec sleep 600'";
    let then = |action: &str| format!("await has_lines 2 out; {action}; wait $!");
    for (script, status, of_rank_1) in [
        (format!("mpirun {launch} {fails}"), 3, 3),
        (format!("mpirun {launch} --timeout 1 {asleep}"), 124, 143),
        (
            format!("start mpirun {launch} {asleep}; {}", then("kill -INT $!")),
            130,
            143,
        ),
        (
            format!("rankrun dvm start; exits 3 prun {launch} {fails}; rankrun dvm stop"),
            0,
            3,
        ),
    ] {
        let outcome = sh(script).run();
        (outcome.status(status)).stderr_has("with 2 ranks on 1 node");
        assert_eq!(ranks(&outcome, "usage.json")[1]["exit_status"], of_rank_1);
    }
    let never_started = sh(format!("mpirun {launch} ./missing")).run();
    never_started.status(127).stderr_has("no usage to report");
    assert!(ranks(&never_started, "usage.json").is_empty());
}

#[test]
fn the_ranks_of_a_lost_node_are_reported_as_cut_short() {
    needs!(Testbed);
    let script = "
        mpirun --report-usage=usage.json -H node1,node2 sh -c 'echo up; exec sleep 600' >out &
        await has_lines 2 out; cluster crash node2; exits 1 wait $!";
    let outcome = sh(script).nodes(2).run();
    (outcome.ok()).stderr_has("counted only up to the last sample: rank 1 on node2");
    let ranks = ranks(&outcome, "usage.json");
    assert!(ranks[0]["exit_status"] == 143 && ranks[1]["exit_status"].is_null());
}

#[test]
fn a_file_that_cannot_be_written_is_an_error() {
    let before = sh("mpirun --report-usage=missing/usage.json -n 1 echo ran").run();
    (before.status(1).stdout("")).stderr_has("cannot write the usage to missing/usage.json");
    let after = sh("mpirun --report-usage=/dev/full -n 1 true").run();
    (after.status(1).stderr_has("peak memory")).stderr_has("No space left");
}

#[test]
fn only_a_job_that_asks_is_sampled_and_a_trace_holds_its_samples() {
    let script = r#"
        traced() { strace -f -qq -e trace=openat -o "$1" mpirun -n 1 "${@:2}"; }
        sampled='. $TESTS/e2e/harness/helpers.sh; await has_lines 6 asked schedstat'
        traced asked --trace-file trace.json bash -c "$sampled"
        traced plain sleep 1
        exits 1 grep schedstat plain"#;
    let outcome = sh(script).run();
    let trace: Value = serde_json::from_str(&outcome.ok().stderr("").file("trace.json")).unwrap();
    let events = trace["traceEvents"].as_array().unwrap().iter();
    let counters = Vec::from_iter(events.filter(|event| event["ph"] == "C"));
    assert!(counters[0]["args"]["memory"].as_u64() > Some(1 << 20));
    assert_eq!(counters.last().unwrap()["args"]["memory"], 0);
}
