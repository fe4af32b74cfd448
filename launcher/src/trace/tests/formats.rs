use super::*;
use crate::trace::timeline::{Failure, Phase};
use crate::trace::{Options, Recorder, chrome, html, load};

const PRRTE: &str = include_str!("../samples/prrte-3.log");

fn trace_file(timeline: &Timeline) -> String {
    let mut bytes = Vec::new();
    chrome::write(timeline, &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

fn refusal(text: &str) -> String {
    load(text).unwrap_err().to_string()
}

/// The states that were asked for, of the subjects that end so.
fn states<'a>(log: &'a str, subject: &str) -> Vec<&'a str> {
    let state = |line: &'a str| {
        let (named, rest) = line.split_once(" ACTIVATE ")?.1.split_once(" STATE ")?;
        named
            .ends_with(subject)
            .then_some(rest.split_once(" AT ")?.0)
    };
    log.lines().filter_map(state).collect()
}

#[test]
fn state_lines_go_through_the_states_that_prrte_does() {
    let ours = Scenario::default().state_lines();
    assert_eq!(states(&ours, "@1")[1..], states(PRRTE, "@1"));
    assert_eq!(states(&ours, "NULL"), states(PRRTE, "NULL"));
    let mut daemons = states(PRRTE, "@0");
    daemons.insert(3, "DAEMONS LAUNCHED");
    assert_eq!(states(&ours, "@0"), daemons);
    let mut rank = states(&ours, "@1,2]");
    rank.swap(2, 3);
    assert_eq!(rank, states(PRRTE, "@1,2]"));
}

#[test]
fn a_remote_nodes_state_lines_carry_its_name_and_the_heads_time() {
    let origin = format!(
        "[node2:{:05}] [{RUN}@0,2] [1800000000.110000]",
        std::process::id() + 2
    );
    let pair = format!(
        "{origin} ACTIVATE PROC [{RUN}@1,1] STATE RUNNING AT head.rs:1\n\
         {origin} ACTIVATING PROC [{RUN}@1,1] STATE RUNNING\n"
    );
    assert!(Scenario::default().state_lines().contains(&pair));
}

#[test]
fn state_lines_are_found_among_other_output() {
    let noisy: String = PRRTE
        .lines()
        .map(|line| format!("{{\"step\": [3]}} 50% {line}\r\n"))
        .collect();
    assert_eq!(load(&noisy).unwrap(), load(PRRTE).unwrap());
}

#[test]
fn state_lines_with_numbers_for_names_are_read() {
    let numbered = PRRTE
        .replace("prterun-login-19645@0", "[4,0]")
        .replace("prterun-login-19645@1", "[4,1]");
    assert_eq!(load(&numbered).unwrap().jobs, load(PRRTE).unwrap().jobs);
}

#[test]
fn what_cannot_be_analysed_is_refused_with_the_reason() {
    let file = trace_file(&Scenario::default().timeline());
    let timeless = "[login:1] [[86,0],0] ACTIVATE JOB [86,1] STATE INIT_COMPLETE AT plm.c:3";
    for (text, reason) in [
        ("\n", "empty"),
        ("hello", "no state lines"),
        (timeless, "no times"),
        (
            &(Scenario::default().state_lines() + PRRTE),
            "more than one run",
        ),
        (&file[..file.len() / 2], "damaged"),
        (
            r#"{"traceEvents":[]}"#,
            "not a trace file that rankrun wrote",
        ),
        (
            &file.replace("\"version\":2", "\"version\":3"),
            "format version 3",
        ),
    ] {
        assert!(refusal(text).contains(reason), "{}", refusal(text));
    }
}

#[test]
fn a_trace_file_holds_the_whole_timeline() {
    for timeout in [None, Some(30)] {
        let timeline = Scenario {
            timeout,
            ..Scenario::default()
        }
        .timeline();
        assert_eq!(load(&trace_file(&timeline)).unwrap(), timeline);
    }
}

/// Users keep such files. These samples are never regenerated.
#[test]
fn files_of_format_version_1_still_open() {
    let text = include_str!("../samples/version-1.json");
    let timeline = load(text).unwrap();
    let late = "Cause: a late rank. \"before init\" of rank 2 on node2 took 2.10 s";
    assert_begins(&cause(&timeline), late);
    assert_eq!(trace_file(&timeline).lines().count(), text.lines().count());

    let timeline = load(include_str!("../samples/version-1-timeout.json")).unwrap();
    assert_begins(&cause(&timeline), "Cause: rank 2 on node2 never arrived.");
}

#[test]
fn files_of_format_version_2_still_open() {
    let text = include_str!("../samples/version-2.json");
    let timeline = load(text).unwrap();
    let levels = &timeline.jobs[&JOB].ranks[&Rank(0)].track.levels;
    assert!(levels[1].cpu_percent > 0 && levels[1].resident_bytes > 1 << 20);
    assert_eq!(levels.last().unwrap().resident_bytes, 0);
    assert_eq!(trace_file(&timeline), text);
}

#[test]
fn every_name_of_format_version_1_is_still_known() {
    let phases = "daemon launch,queued,name lookup,ssh or srun,topology,connect,tunnel,report,\
        mapping,launch,spawn,before init,init,fence,run,finalize,stopping,teardown";
    let mishaps = "failed to start,exited with a non-zero status,died of a signal,called abort,\
        exited without finalizing,was refused by the server,was killed,was lost,\
        could not be placed,lost a rank,lost a node";
    for name in phases.split(',') {
        assert!(Phase::from_name(name).is_some(), "{name}");
    }
    for name in mishaps.split(',') {
        assert!(Failure::from_name(name).is_some(), "{name}");
    }
}

#[test]
fn events_of_a_later_release_are_passed_over() {
    let timeline = Scenario::default().timeline();
    let added = r#"[{"name":"bytes","ph":"C","pid":1,"ts":4,"args":{"sent":1}},"#;
    let file = trace_file(&timeline).replacen('[', added, 1);
    assert_eq!(load(&file).unwrap(), timeline);
}

#[test]
fn ranks_of_nodes_with_different_clocks_leave_a_fence_together() {
    let timeline = Scenario::default().timeline();
    let ranks = timeline.jobs[&JOB].ranks.values();
    let fences = ranks.flat_map(|process| process.track.of_phase(Phase::Fence));
    assert_eq!(fences.map(|it| it.end).collect::<Vec<_>>(), [142_000; 8]);
}

#[test]
fn no_two_slices_of_a_thread_overlap() {
    let file = trace_file(&Scenario::default().timeline());
    let file: serde_json::Value = serde_json::from_str(&file).unwrap();
    let events = file["traceEvents"].as_array().unwrap().iter();
    let mut slices: Vec<_> = events
        .filter(|event| event["ph"] == "X")
        .map(|event| ["tid", "ts", "dur"].map(|key| event[key].as_u64().unwrap()))
        .collect();
    slices.sort_unstable();
    assert!(slices.len() > 80);
    for pair in slices.windows(2) {
        let ([thread, start, length], [next_thread, next_start, _]) = (pair[0], pair[1]);
        assert!(
            thread != next_thread || start + length <= next_start,
            "{pair:?}"
        );
    }
}

#[test]
fn a_host_name_cannot_leave_the_pages_data() {
    let mut timeline = Scenario::default().timeline();
    timeline.nodes.get_mut(&NodeId(1)).unwrap().host = "</script><!--<b>".into();
    let page = html::page(&Analysis::of(&timeline, None).unwrap());
    assert_eq!(page.matches("</script>").count(), 2);
    assert!(!page.contains("<!--") && !page.contains("<b>"));
}

#[test]
fn a_path_that_cannot_be_written_fails_before_the_job() {
    let options = Options {
        file: Some("/dev/null/trace.json".into()),
        ..Options::default()
    };
    let error = Recorder::new(&options, RUN).err().unwrap().to_string();
    assert_begins(&error, "cannot write the trace file /dev/null/trace.json");
}
