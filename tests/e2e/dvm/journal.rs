//! A batch's journal, `--resume`, and what a batch does about failures.

use serde_json::Value;

use super::in_dvm;
use crate::harness::{Outcome, Testbed, sh};

fn attempts(outcome: &Outcome, directory: &str) -> Vec<Value> {
    let journal = outcome.file(&format!("{directory}/journal.jsonl"));
    let records = journal.lines().map(|it| serde_json::from_str(it).unwrap());
    records
        .filter(|it: &Value| it["event"] == "attempt")
        .collect()
}

#[test]
fn each_attempt_is_recorded_and_a_job_that_fails_is_tried_again() {
    let jobs =
        "sh -c 'echo try; test -e flag || ! touch flag'\nsleep 0.2\nsh -c 'exit 3'\n-n 9 true";
    let outcome = in_dvm("rankrun dvm batch --retries 2 -o out jobs")
        .env("dvm", "-H head:1")
        .file("jobs", jobs)
        .run();
    (outcome.status(1))
        .stderr_has("2 of 4 jobs failed")
        .stderr_has("line 3 (status 3, 3 attempts): ");
    let mut found = attempts(&outcome, "out");
    found.sort_by_key(|it| it["line"].as_u64());
    let brief = |it: &Value| format!("{}.{}:{}", it["line"], it["attempt"], it["status"]);
    let expected = "1.1:1 1.2:0 2.1:0 3.1:3 3.2:3 3.3:3 4.1:1";
    assert_eq!(Vec::from_iter(found.iter().map(brief)).join(" "), expected);
    assert_eq!(found[2]["command"].to_string(), r#"["sleep","0.2"]"#);
    assert_eq!(found[2]["hosts"].to_string(), r#"["head"]"#);
    assert!(found[2]["wall_time"].as_f64() >= Some(0.2));
    assert!(found[3]["cause"].as_str().unwrap().ends_with("status 3"));
    assert_eq!(outcome.file("out/1.out"), "try\n");
}

#[test]
fn cpu_time_is_that_of_all_ranks_and_peak_memory_that_of_the_largest() {
    let work = "import time\nheld = b'x' * (60 << 20)\nwhile time.process_time() < 0.2: pass";
    let outcome = in_dvm("rankrun dvm batch -o out --array 1 -- -n 2 python3 work.py")
        .file("work.py", work)
        .run();
    let attempt = &attempts(outcome.ok(), "out")[0];
    assert!(attempt["cpu_time"].as_f64() >= Some(0.4), "{attempt}");
    let peak = attempt["peak_memory"].as_u64().unwrap();
    assert!((60 << 20..120 << 20).contains(&peak), "{attempt}");
}

#[test]
fn resuming_copes_with_a_torn_journal_an_edited_file_and_a_new_dvm() {
    let outcome = in_dvm(
        r#"printf '%s\n' './job a' './job b' './job c' >jobs; touch a.ok c.ok
        exits 1 rankrun dvm batch -q -o out --resume jobs -- -x A=1
        pterm; rankrun dvm start --no-ready-msg -H head:1
        printf '{"version":1,"event":"att' >>out/journal.jsonl
        printf '%s\n' './job new' "prun ./job  'a'" './job c' './job b' './job c' >jobs
        touch b.ok new.ok; rm runs; top=$PWD
        (cd /; rankrun dvm batch -o "$top/out" --resume "$top/jobs")
        rankrun dvm batch -q -o out --resume jobs
        cat runs; grep . out/*.out"#,
    )
    .executable("job", "#!/bin/sh\necho $1$A | tee -a runs; test -e $1.ok")
    .run();
    (outcome.ok())
        .stdout("new1\nb1\nc1\nout/1.out:a1\nout/2.out:b1\nout/3.out:c1\nout/4.out:b1\nout/5.out:c1\nout/6.out:new1\n")
        .stderr_has("2 of 5 jobs succeeded earlier\n  to keep their output, it runs line 1 as 6\n");
    assert_eq!(attempts(&outcome, "out").len(), 6);
}

#[test]
fn resuming_is_refused_where_it_could_replace_a_good_result() {
    in_dvm(
        r#"echo 'echo new' >jobs; mkdir old later; echo good >old/1.out
        exits 1 rankrun dvm batch -o old --resume jobs
        echo '{"version":2}' >later/journal.jsonl
        exits 1 rankrun dvm batch -o later --resume jobs
        rankrun dvm batch -q -o array --array 1 -- echo good
        exits 1 rankrun dvm batch -o array --resume --array 1 -- echo new
        exits 1 rankrun dvm batch -o array --resume jobs
        start rankrun dvm batch -o busy --array 1 -- bash -c 'touch up; await test -e go'
        await test -e up; exits 1 rankrun dvm batch -o busy --resume --array 1
        touch go; wait $!; cat */1.out"#,
    )
    .run()
    .ok()
    .stdout("good\ngood\n")
    .stderr_has("but no journal")
    .stderr_has("it has format version 2")
    .stderr_has("with the same command")
    .stderr_has("another batch is still running");
}

#[test]
fn jobs_that_only_waited_are_not_counted_as_failed() {
    for (end, status) in [
        ("kill -INT $!", 130),
        ("pterm", 1),
        ("kill -KILL $(<pid)", 1),
    ] {
        let outcome = in_dvm(&format!(
            "start rankrun dvm batch -o out --retries 1 --array 1-30 -- sleep 100
            await listed 2 running; await listed 8 queued; {end}; exits {status} wait $!; ls out/*.err"
        ))
        .env("dvm", "-H head:2 --report-pid pid")
        .run();
        (outcome.stdout("out/1.err\nout/2.err\n"))
            .stderr_has("2 of 30 jobs failed")
            .stderr_has("and 28 did not run");
        assert_eq!(attempts(&outcome, "out").len(), 2);
    }
}

#[test]
fn a_batch_stops_after_too_many_failures() {
    let outcome = in_dvm("rankrun dvm batch -o out --max-failures 3 --array 1-100 -- false")
        .env("dvm", "-H head:1")
        .run();
    outcome.status(1).stderr_has("--max-failures was reached");
    let ran = attempts(&outcome, "out").len();
    // The head may start a few before it hears that they are withdrawn.
    assert!((3..=12).contains(&ran), "{ran} ran");
    outcome.stderr_has(&format!("and {} did not run", 100 - ran));
}

/// Each round kills the client, the head or a node, once a seeded number of jobs have ended.
const KILLS: &str = r#"
    RANDOM=$seed; total=$1; rounds=$2
    seq -f './job %g' "$total" >jobs; mkdir out; touch out/journal.jsonl runs
    dvm() { rankrun dvm start --no-ready-msg -H head:2,node1:2,node2:2 --report-pid pid; }
    good() { sed -n 's/.*"line":\([0-9]*\),.*"status":0,.*}$/\1/p' out/journal.jsonl; }
    is_idle() { rankrun dvm ps | grep -q 'no jobs'; }
    has_no_daemon() { ! pgrep -u "$UID" -r DRS -x rankrun >/dev/null; }
    dvm
    for round in $(seq "$rounds"); do
        goal=$(($(wc -l <runs) + 1 + RANDOM % (total / rounds / 2)))
        good >"good.$round"; wc -l <runs >"runs.$round"
        start rankrun dvm batch -q -o out --resume --retries 1 jobs 2>>err
        await has_lines $goal runs
        case $((round % 3)) in
        0) kill -KILL $! || true; wait $! || true; await is_idle ;;
        1) kill -KILL "$(<pid)"; wait $! || true; await has_no_daemon; dvm ;;
        2)  kill -KILL "$(rankrun dvm ps | awk '$1 == "node1" { print $5 }')"
            await has_lines $((goal + 5)) runs
            pterm; wait $! || true; dvm ;;
        esac 2>>err
    done
    rankrun dvm batch -q -o out --resume jobs; pterm
    for round in $(seq "$rounds"); do
        again=$(tail -n +$(($(<"runs.$round") + 1)) runs | grep -cxFf "good.$round" || true)
        ((again == 0)) || fail "$again jobs ran again after their success in round $round"
    done
    good | sort -n | cmp - <(seq "$total")
    seq -f out/%g.out "$total" | xargs cat | cmp - <(seq "$total")
    echo $(($(wc -l <runs) - total))"#;

/// `BATCH_JOBS=10000 BATCH_KILLS=30` is the full size, and `SEED` gives other moments.
#[test]
fn no_job_is_lost_when_the_client_the_head_and_nodes_are_killed() {
    needs!(Testbed);
    let setting = |name, usual: u32| std::env::var(name).map_or(usual, |it| it.parse().unwrap());
    let (jobs, kills) = (setting("BATCH_JOBS", 600), setting("BATCH_KILLS", 3));
    let outcome = sh(KILLS)
        .args([jobs, kills].map(|it| it.to_string()))
        .env("seed", setting("SEED", 1).to_string())
        .executable("job", "#!/bin/sh\necho $1 >>runs; echo $1")
        .nodes(2)
        .timeout(90 + jobs / 10)
        .run();
    let twice: u32 = outcome.ok().stdout.trim().parse().unwrap();
    println!("{twice} of {jobs} jobs ran twice after {kills} kills");
    // Under way is what the batch has given the head: one job for each of 6 slots, and 8 more.
    assert!(twice <= kills * (6 + 8), "{twice} jobs ran twice");
}
