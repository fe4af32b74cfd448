//! State lines, trace files, `rankrun trace` and its page.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use serde_json::Value;

use crate::harness::{Mpi, Need, Outcome, Script, Testbed, sh};

/// A script with `$troubled`, a library to preload, and `$skewed`, a `--launch-agent` that puts
/// node2's clock an hour ahead.
pub fn with_troubled_hosts(text: &str) -> Script {
    let variables = r#"
        troubled=$PWD/troubled.so
        skewed="env LD_PRELOAD=$troubled SKEWED_HOST=node2 $(command -v rankrun)""#;
    sh(format!("{variables}\n{text}"))
        .set_up(r#"cc -shared -fPIC -o troubled.so "$TESTS/programs/troubled_host.c" -ldl"#)
}

/// The slices and instants of a trace file, by the names of their process and thread.
fn tracks(outcome: &Outcome) -> BTreeMap<String, Vec<Value>> {
    let file: Value = serde_json::from_str(&outcome.file("trace.json")).unwrap();
    assert_eq!(file["version"], 2);
    let events = file["traceEvents"].as_array().unwrap();
    let name = |what: &str, key: &str, of: &Value| {
        let naming = events
            .iter()
            .find(|it| it["name"] == what && it[key] == of[key]);
        naming.unwrap()["args"]["name"].as_str().unwrap()
    };
    let mut tracks = BTreeMap::<_, Vec<_>>::new();
    for event in events.iter().filter(|event| event["ph"] != "M") {
        let (process, thread) = (
            name("process_name", "pid", event),
            name("thread_name", "tid", event),
        );
        tracks
            .entry(format!("{process}/{thread}"))
            .or_default()
            .push(event.clone());
    }
    tracks
}

fn names(track: &[Value]) -> BTreeSet<&str> {
    track
        .iter()
        .map(|event| event["name"].as_str().unwrap())
        .collect()
}

#[track_caller]
fn assert_has(track: &[Value], expected: &[&str]) {
    let names = names(track);
    assert!(
        expected.iter().all(|name| names.contains(name)),
        "{names:?}"
    );
}

/// The states that were asked for, of the subjects that end so, on lines that begin so.
fn states<'a>(log: &'a str, origin: &str, subject: &str) -> Vec<&'a str> {
    let state = |line: &'a str| {
        let (named, rest) = line
            .strip_prefix(origin)?
            .split_once(" ACTIVATE ")?
            .1
            .split_once(" STATE ")?;
        named
            .ends_with(subject)
            .then_some(rest.split_once(" AT ")?.0)
    };
    log.lines().filter_map(state).collect()
}

#[test]
fn state_lines_cover_daemons_jobs_and_ranks_on_all_nodes() {
    needs!(Testbed, Mpi::Mpich5);
    let script = sh("mpirun --mca state_base_verbose 5 -H node1,node2 ./hello");
    let outcome = script.program(Mpi::Mpich5, "hello").nodes(2).run();
    let log = &outcome.ok().stderr;
    assert_eq!(
        states(log, "[head:", "@0").join(", "),
        "PENDING ALLOCATION, ALLOCATION COMPLETE, PENDING DAEMON LAUNCH, DAEMONS LAUNCHED, \
         ALL DAEMONS REPORTED, VM READY"
    );
    assert_eq!(
        states(log, "[head:", "@1").join(", "),
        "PENDING INIT, INIT_COMPLETE, PENDING ALLOCATION, ALLOCATION COMPLETE, PENDING DAEMON LAUNCH, \
         ALL DAEMONS REPORTED, VM READY, PENDING MAPPING, MAP COMPLETE, PENDING FINAL SYSTEM PREP, \
         PENDING APP LAUNCH, SENDING LAUNCH MSG, JOB STARTED, RUNNING, SYNC REGISTERED, \
         NORMALLY TERMINATED, NOTIFY COMPLETED, NOTIFIED"
    );
    assert_eq!(states(log, "[head:", "@0,2]"), ["INITIALIZED", "RUNNING"]);
    assert_eq!(states(log, "[head:", "NULL"), ["DAEMONS TERMINATED"]);
    for (origin, rank) in [("[node1:", "@1,0]"), ("[node2:", "@1,1]")] {
        let mut states = states(log, origin, rank);
        states[2..4].sort_unstable();
        assert_eq!(
            states,
            [
                "RUNNING",
                "SYNC REGISTERED",
                "IOF COMPLETE",
                "WAITPID FIRED",
                "NORMALLY TERMINATED"
            ]
        );
    }
}

#[test]
fn state_lines_are_asked_for_in_each_way_and_name_failures() {
    for command in [
        "mpirun --prtemca state_base_verbose 1",
        "mpirun --prtemca prte_state_base_verbose 1",
        "PRTE_MCA_state_base_verbose=1 mpirun",
        "OMPI_MCA_state_base_verbose=1 mpirun",
    ] {
        sh(format!("{command} -n 1 sh -c 'kill -SEGV $$'"))
            .run()
            .status(139)
            .stderr_has("@1,0] STATE ABORTED BY SIGNAL AT ")
            .stderr_has("@1 STATE ABORTED BY SIGNAL AT ");
    }
    sh("mpirun --mca state_base_verbose 0 -n 1 true")
        .run()
        .ok()
        .stderr("");
}

#[test]
fn each_verbose_parameter_shows_its_own_subsystem() {
    needs!(Testbed);
    let subsystems = ["plm", "ras", "rmaps", "odls", "oob"];
    let script = "for name; do mpirun --mca ${name}_base_verbose 5 -H head,node1 true 2>$name || fail $name; done";
    let outcome = sh(script).args(subsystems).nodes(1).run();
    for name in subsystems {
        let log = outcome.ok().file(name);
        let shown = subsystems
            .iter()
            .filter(|it| log.contains(&format!("] {it}: ")));
        assert_eq!(Vec::from_iter(shown), [&name], "{log}");
    }
}

#[test]
fn another_nodes_daemon_shows_its_subsystem_too() {
    needs!(Testbed);
    let script = r#"
        mpirun --mca odls_base_verbose 5 -H node1 sh -c 'until [ -e go ]; do sleep 0.1; done' 2>log &
        await has_lines 1 log 'node1.* odls: rank 0 of job 1 runs as pid'
        touch go; wait $!"#;
    sh(script).nodes(1).run().ok();
}

#[test]
fn a_trace_file_has_a_track_for_each_node_and_rank_on_one_clock() {
    needs!(Testbed, Mpi::OpenMpi4);
    let script =
        r#"mpirun --launch-agent "$skewed" --trace-file trace.json -H node1,node2 ./hello"#;
    let outcome = with_troubled_hosts(script)
        .program(Mpi::OpenMpi4, "hello")
        .nodes(2)
        .run();
    let tracks = tracks(outcome.ok().stderr(""));
    assert_has(
        &tracks["jobs/job 1"],
        &[
            "daemon launch",
            "mapping",
            "launch",
            "init",
            "run",
            "teardown",
        ],
    );
    for (node, rank) in [("node1", 0), ("node2", 1)] {
        let steps = ["name lookup", "ssh or srun", "connect", "topology"];
        assert_has(&tracks[&format!("{node}/daemon")], &steps);
        let steps = ["spawn", "before init", "init", "fence", "run", "finalize"];
        assert_has(&tracks[&format!("{node}/rank {rank}")], &steps);
    }
    let file: Value = serde_json::from_str(&outcome.file("trace.json")).unwrap();
    let events = file["traceEvents"].as_array().unwrap();
    let skewed = events
        .iter()
        .find(|event| event["args"]["name"] == "node2")
        .unwrap();
    let offset = skewed["args"]["clock_offset"].as_i64().unwrap();
    assert!(offset.abs_diff(3_600_000_000) < 10_000_000, "{offset}");
    let latest = events.iter().filter_map(|event| event["ts"].as_u64()).max();
    assert!(latest < Some(600_000_000), "{latest:?}");
}

#[test]
fn a_trace_file_is_valid_after_an_abort_and_names_the_rank() {
    let script = r#"
        mpirun --trace-file trace.json --oversubscribe -n 3 sh -c '[ $PMIX_RANK = 1 ] && kill -ABRT $$; exec sleep 600' ||
            echo "status $?"
        rankrun trace trace.json"#;
    let outcome = sh(script).run();
    outcome
        .ok()
        .stdout_has("status 134")
        .stdout_has("Cause: rank 1 on head died of a signal");
    assert_has(&tracks(&outcome)["head/rank 1"], &["died of a signal"]);
    assert_has(&tracks(&outcome)["jobs/job 1"], &["stopping"]);
}

#[test]
fn a_trace_file_is_valid_after_a_timeout_and_names_who_never_arrived() {
    needs!(Testbed, Mpi::Mpich4);
    let script = r#"
        mpirun --trace-file trace.json --timeout 8 -H node1,node2 ./latecomer 1 600 || echo "status $?"
        rankrun trace trace.json"#;
    let outcome = sh(script).program(Mpi::Mpich4, "latecomer").nodes(2).run();
    outcome
        .ok()
        .stdout_has("status 124")
        .stdout_has("Cause: rank 1 on node2 never arrived");
    let waiting = &tracks(&outcome)["node1/rank 0"];
    let is_cut = |event: &Value| event["name"] == "fence" && event["args"]["unfinished"] == true;
    assert!(waiting.iter().any(is_cut), "{waiting:?}");
}

#[test]
fn a_trace_file_is_valid_after_an_interrupt_or_a_failed_launch() {
    needs!(Testbed);
    let script = r#"
        start mpirun --trace-file trace.json -n 1 sh -c 'echo up; exec sleep 600' >out
        await has_lines 1 out; kill -INT $!; exits 130 wait $!
        rankrun trace trace.json
        exits 1 mpirun --trace-file failed.json -H node1,nowhere true
        rankrun trace failed.json"#;
    let outcome = sh(script).nodes(1).run();
    outcome
        .ok()
        .stdout_has("; it was killed")
        .stdout_has("Cause: the daemon on nowhere failed to start");
    assert_has(&tracks(&outcome)["head/rank 0"], &["run", "was killed"]);
}

#[test]
fn a_trace_file_that_cannot_be_written_fails_the_run() {
    let refused = sh("mpirun --trace-file missing/trace.json -n 1 echo ran").run();
    refused
        .status(1)
        .stdout("")
        .stderr_has("cannot write the trace file");
    let full = sh("mpirun --trace-file /dev/full -n 1 echo ran").run();
    full.status(1)
        .stdout("ran\n")
        .stderr_has("No space left on device");
}

#[test]
fn a_slow_name_lookup_is_named_as_the_cause() {
    needs!(Testbed);
    let script = r#"
        SLOW_NAME=node2 LD_PRELOAD=$troubled mpirun --trace-file trace.json -H node1,node2,node3 true &&
        rankrun trace trace.json"#;
    let outcome = with_troubled_hosts(script).nodes(3).run();
    outcome
        .ok()
        .stdout_has("Cause: a slow name lookup. \"name lookup\" on node2 took");
}

#[test]
fn a_slow_ssh_is_named_as_the_cause_in_a_flat_and_a_deep_tree() {
    needs!(Testbed);
    let script = r#"
        mpirun --mca plm_rsh_agent "$PWD/slow-ssh" --tree-width $1 --trace-file trace.json -H node1,node2,node3 true &&
        rankrun trace trace.json"#;
    let ssh = "#!/bin/bash\nfor word; do [[ $word == node2 ]] && sleep 5; done\nexec ssh \"$@\"\n";
    for width in ["64", "1"] {
        let outcome = sh(script)
            .args([width])
            .executable("slow-ssh", ssh)
            .nodes(3)
            .run();
        outcome
            .ok()
            .stdout_has("Cause: a slow ssh or srun. \"ssh or srun\" on node2 took");
    }
}

#[test]
fn a_late_rank_is_named_as_the_cause_from_the_file_and_from_mixed_output() {
    needs!(Testbed);
    let script = r#"
        mpirun --trace-file trace.json --mca state_base_verbose 1 -H node1:2,node2:2 ./latecomer 2 5 &>log &&
        rankrun trace trace.json >from-file && rankrun trace - <log >from-log"#;
    for mpi in [Mpi::OpenMpi4, Mpi::Mpich5] {
        needs!(mpi);
        let outcome = sh(script).program(mpi, "latecomer").nodes(2).run();
        for report in ["from-file", "from-log"].map(|name| outcome.ok().file(name)) {
            assert!(
                report.contains("Cause: a late rank. \"before init\" of rank 2 on node2 took"),
                "{report}"
            );
        }
    }
}

#[test]
fn the_trace_command_refuses_what_it_cannot_explain() {
    sh("rankrun trace missing")
        .run()
        .status(1)
        .stderr_has("cannot read missing");
    sh("rankrun trace notes")
        .file("notes", b"\xff\0hello")
        .run()
        .status(1)
        .stderr_has("no state lines");
    let traced = "mpirun --trace-file trace.json -n 1 true; rankrun trace trace.json";
    sh(format!("{traced} --job 7"))
        .run()
        .status(1)
        .stderr_has("has no job 7; it has 1");
    let outcome = sh(format!("{traced} --html ./trace.json")).run();
    assert_has(&tracks(outcome.status(1))["head/rank 0"], &["run"]);
}

struct Chromium;

impl Need for Chromium {
    fn lack(&self) -> Option<String> {
        let found = Command::new("chromium").arg("--version").output();
        found
            .err()
            .map(|error| format!("cannot run chromium: {error}"))
    }
}

/// State lines of a job of 10,000 ranks on a host with markup in its name. Rank 7777 is late.
fn log_of_ten_thousand_ranks() -> String {
    let line = |seconds: u32, subject: String, state: &str| {
        format!(
            "[</script><b>x:1] [run@0,0] [{seconds}.0] ACTIVATE {subject} STATE {state} AT a:1\n"
        )
    };
    let job = |seconds, state| line(seconds, "JOB run@1".into(), state);
    let ranks = (0..10_000).flat_map(|rank| {
        let init = if rank == 7777 { 108 } else { 102 };
        let steps = [
            (101, "RUNNING"),
            (init, "SYNC REGISTERED"),
            (110, "NORMALLY TERMINATED"),
        ];
        steps.map(|(seconds, state)| line(seconds, format!("PROC [run@1,{rank}]"), state))
    });
    job(100, "MAP COMPLETE")
        + &job(100, "SENDING LAUNCH MSG")
        + &String::from_iter(ranks)
        + &job(110, "NOTIFIED")
}

/// Runs after the page's own script, and reports what a user would see.
const PAGE_PROBE: &str = r#"<script>{
const canvas = [...document.querySelectorAll("canvas")].pop();
const middle = canvas.getContext("2d").getImageData(canvas.width * 0.6, 0, 1, canvas.height).data;
const late = [...Array(canvas.height).keys()].filter((y) => middle[4 * y] === 0xe6);
const { left, top } = canvas.getBoundingClientRect();
canvas.dispatchEvent(new PointerEvent("pointermove", { clientX: left + canvas.width * 0.6, clientY: top + late[0] + 1 }));
const seen = [`late lines ${late.length}`, `tip ${document.getElementById("tip").textContent.split("\n")[0]}`];
seen.push(`fits ${document.body.scrollHeight < 900}`, `markup ${document.querySelectorAll("b").length}`);
document.getElementById("filter").value = "7770-7779";
document.getElementById("filter").dispatchEvent(new Event("input"));
seen.push(`filtered ${canvas.previousSibling.textContent}`);
document.body.textContent = seen.join("; ");
}</script>"#;

fn probe_page(log: &str, probe: &str) -> Outcome {
    let script = r#"
        rankrun trace log --html page.html >/dev/null && cat probe >>page.html || fail "no page"
        ((EUID)) || sandbox=--no-sandbox
        chromium --headless $sandbox --disable-gpu --disable-quic --no-first-run --disable-sync \
            --disable-background-networking --disable-component-update --user-data-dir="$PWD/profile" \
            --window-size=1200,900 --dump-dom page.html"#;
    let script = sh(script).file("log", log).file("probe", probe);
    script.allow_leftovers().run()
}

#[test]
fn the_page_shows_one_late_rank_among_ten_thousand_and_keeps_names_as_text() {
    needs!(Chromium);
    probe_page(&log_of_ten_thousand_ranks(), PAGE_PROBE).ok().stdout_has(
        "late lines 2; tip rank 7777 on &lt;/script&gt;&lt;b&gt;x; fits true; markup 0; filtered Ranks 10 of 10000",
    );
}

/// Points at the middle of the run in three panels, and counts the colours of that column.
const USAGE_PROBE: &str = r#"<script>{
const seen = ["CPU use", "Memory", "Ranks"].map((name) => {
  const canvas = document.querySelector(`canvas[aria-label="${name}"]`);
  const [x, { left, top }] = [panels[0].x(9e5), canvas.getBoundingClientRect()];
  canvas.dispatchEvent(new PointerEvent("pointermove", { clientX: left + x, clientY: top + 2 }));
  const column = new Uint32Array(canvas.getContext("2d").getImageData(x, 0, 1, canvas.height).data.buffer);
  return `${name} drawn ${new Set(column).size > 2}: ${document.getElementById("tip").textContent}`;
});
document.body.textContent = seen.join("\n").replaceAll("\n", "; ");
}</script>"#;

#[test]
fn the_page_shows_cpu_use_and_memory_over_time() {
    needs!(Chromium);
    let trace = include_str!("../../launcher/src/trace/samples/version-2.json");
    probe_page(trace, USAGE_PROBE)
        .ok()
        .stdout_has("CPU use drawn true: most: 27%, rank 0 on node1; median: ")
        .stdout_has("Memory drawn true: most: ")
        .stdout_has("Ranks drawn true: rank 0 on node1; run: ")
        .stdout_has("CPU use: 27%; Memory: 12.3 MiB");
}
