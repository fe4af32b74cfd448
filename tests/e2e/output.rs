//! The ranks' output and rankrun's own reports: lines, labels, files, and readers of every kind.

use crate::harness::{Script, Testbed, sh};

/// `run N SCRIPT` runs a shell script on N ranks, where `$r` is the rank. `$options` come first.
const RUN: &str = r#"
run() { rankrun --oversubscribe -n "$1" $options bash -c 'r=$OMPI_COMM_WORLD_RANK; '"$2"; }
"#;

pub fn ranks(script: &str) -> Script {
    sh(format!("{RUN}{script}"))
}

/// The script types into an interactive shell, with the functions of `terminal.sh`.
pub fn in_terminal(script: &str) -> Script {
    sh(format!(". \"$TESTS/e2e/harness/terminal.sh\"\n{script}"))
}

#[test]
fn binary_output_is_unchanged() {
    ranks(
        r#"head -c 6M /dev/urandom >data; head -c 3M /dev/zero >>data
        for options in "" "--stdout pipe"; do run 1 'cat data' | cmp - data || fail "$options"; done
        run 1 'cat data >&2' 2>&1 >/dev/null | cmp - data"#,
    )
    .run()
    .ok();
}

/// Each rank writes its digit in lines of 60,000 to both streams, in pieces that fit no line.
const LONG_LINES: &str = r#"
lines='yes $(head -c 60000 /dev/zero | tr "\0" $r) | head -n 100 | dd bs=7001 status=none'
run 4 "($lines) & ($lines) >&2; wait" 2>&1 | reader | awk '
    { first = substr($0, 1, 1) } length != 60000 || gsub(first, "") != 60000 { first = "mixed" }
    { count[first]++ } END { for (kind in count) print kind, count[kind] }'
"#;

#[test]
fn long_lines_of_both_streams_never_mix_even_behind_a_slow_reader() {
    for reader in ["cat", "head -c 0; sleep 1; cat"] {
        ranks(&format!("reader() {{ {reader}; }}; {LONG_LINES}"))
            .run()
            .lines(["0 200", "1 200", "2 200", "3 200"]);
    }
}

#[test]
fn long_lines_from_other_nodes_never_mix() {
    needs!(Testbed);
    ranks(&format!(
        "reader() {{ cat; }}; options='-H node1:2,node2:2'; {LONG_LINES}"
    ))
    .nodes(2)
    .run()
    .lines(["0 200", "1 200", "2 200", "3 200"]);
}

#[test]
fn a_line_that_pauses_is_shown_and_still_comes_out_whole() {
    ranks(
        r#"run 2 'if ((r == 0)); then printf "begun "; await test -e other; echo ended
            else await grep -q begun out; echo other; touch other; fi' >out; cat out"#,
    )
    .run()
    .stdout("begun ended\nother\n");
}

#[test]
fn a_last_line_without_newline_is_kept_apart_and_unchanged() {
    ranks("run 1 'printf alone'").run().stdout("alone");
    ranks("options=--tag-output; run 3 'printf last'")
        .run()
        .lines((0..3).map(|rank| format!("[1,{rank}]<stdout>:last")));
}

#[test]
fn each_tag_comes_once_at_the_start_of_a_line() {
    let date = r"\[\w{3} \w{3} [ 0-9]{2} [0-9:]{8} [0-9]{4}\]";
    for (options, tag) in [
        ("--tag-output", r"\[1,0\]<stdout>:".to_owned()),
        ("--output tag", r"\[1,0\]<stdout>: ".into()),
        ("--output rank", r"\[0\]<stdout>: ".into()),
        (
            "--output tag-detailed",
            r"\[1,0\]\[head:[1-9][0-9]*\]<stdout>: ".into(),
        ),
        (
            "--output tag-fullname",
            r"\[prterun-head-[0-9]+@1,0\]<stdout>: ".into(),
        ),
        ("-l", r"\[0\] ".into()),
        ("--timestamp-output", format!("{date}<stdout>: ")),
        (
            "--output tag,timestamp",
            format!(r"{date}\[1,0\]<stdout>: "),
        ),
    ] {
        ranks(
            r#"options=$1; run 1 'printf "one\n\ntw"; await grep -q tw out; echo o' >out
            sed -E "s/^$2/TAG /" out"#,
        )
        .args([options, &tag])
        .run()
        .stdout("TAG one\nTAG \nTAG two\n");
    }
}

#[test]
fn xml_is_well_formed_and_complete_for_any_bytes() {
    let check = r#"
import sys, xml.etree.ElementTree as tree
found = {}
for line in tree.parse("out").getroot():
    data = bytes.fromhex(line.get("hex")) if line.get("hex") else line.text.encode()
    found.setdefault((line.tag, line.get("rank")), []).append(data)
for rank in "01":
    assert b"".join(found["stdout", rank]) == open("data", "rb").read()
    assert found["stderr", rank] == [b"<a>&\r\n"]
print(found["message", None][0].decode(), end="")
"#;
    ranks(
        r#"head -c 100K /dev/urandom >data; options=--xml
        exits 3 run 2 'cat data; printf "<a>&\r\n" >&2; touch done$r
            ((r == 0)) || { await test -e done0; exit 3; }' >out 2>&1
        python3 check.py"#,
    )
    .file("check.py", check)
    .run()
    .ok()
    .stdout_has("rankrun: rank 1 on head");
}

#[test]
fn files_have_each_layout_and_a_copy_unless_refused() {
    let listed = |options: &str| {
        ranks(
            r#"options=$1; run 2 'echo out$r; ((r)) || echo err >&2' 2>&1 | sed 's/^/copy /'
            grep -r '' logs | sed -E 's/prterun-head-[0-9]+/RUN/'
            find logs -empty -type f | sed -E 's/prterun-head-[0-9]+/RUN/'"#,
        )
        .args([options])
        .run()
    };
    listed("--output-filename logs").lines([
        "copy out0",
        "copy out1",
        "copy err",
        "logs/1/rank.0/stdout:out0",
        "logs/1/rank.0/stderr:err",
        "logs/1/rank.1/stdout:out1",
        "logs/1/rank.1/stderr",
    ]);
    listed("--output dir=logs:nocopy").lines([
        "logs/RUN@1/rank.0/stdout:out0",
        "logs/RUN@1/rank.0/stderr:err",
        "logs/RUN@1/rank.1/stdout:out1",
        "logs/RUN@1/rank.1/stderr",
    ]);
    listed("--output rank,file=logs/f:nocopy:raw").lines([
        "logs/f.RUN@1.0.out:[0]<stdout>: out0",
        "logs/f.RUN@1.0.err:[0]<stderr>: err",
        "logs/f.RUN@1.1.out:[1]<stdout>: out1",
        "logs/f.RUN@1.1.err",
    ]);
    listed("-outfile-pattern logs/%h-%g-%r").lines([
        "copy err",
        "logs/head-0-0:out0",
        "logs/head-0-1:out1",
    ]);
    listed("-outfile-pattern logs/%x")
        .stdout_has("it has '%x'; only %r, %g, %h, %p, %t and %% are known");
}

#[test]
fn a_pattern_labels_lines_as_under_hydra() {
    needs!(Testbed);
    for launcher in ["mpiexec.mpich", "rankrun"] {
        let options = "-hosts node2,node1 -n 3 -prepend-pattern '%g.%r on %h (%p) %%: '";
        sh(format!("with_open_stdin {launcher} {options} echo hi"))
            .nodes(2)
            .run()
            .ok()
            .lines([
                "0.0 on node2 (0) %: hi",
                "0.1 on node1 (1) %: hi",
                "0.2 on node2 (0) %: hi",
            ]);
    }
}

#[test]
fn files_are_complete_after_a_crash() {
    ranks(
        r#"options='--output-filename logs:nocopy'; { seq 100000; printf end; } >data
        run 2 'cat data; touch done$r; ((r)) && exec sleep 100; await test -e done1; kill -SEGV $$' ||
            echo $?
        cmp data logs/1/rank.0/stdout && cmp data logs/1/rank.1/stdout"#,
    )
    .run()
    .ok()
    .stdout("139\n");
}

#[test]
fn there_may_be_more_files_than_descriptors() {
    // The ranks themselves cost the head three descriptors each, and while they start it keeps a
    // fourth free. So they write only once all are up.
    ranks(
        r#"ulimit -n 480; options='--output-filename logs:nocopy'
        run 100 'meet() { : >$1$r; until all=($1*); ((${#all[@]} == 100)); do sleep 0.2; done; }
            meet up; echo 1; echo 1 >&2; meet said; echo 2' &&
        cat logs/1/rank.0??/std* | sort | uniq -c | xargs"#,
    )
    .run()
    .stdout("200 1 100 2\n");
}

#[test]
fn a_stalled_reader_holds_the_ranks_in_bounded_memory() {
    for options in ["", "--output tag-fullname,timestamp"] {
        sh(r#"mkfifo pipe; exec 3<>pipe
            start rankrun -n 2 --oversubscribe --stdout pipe $1 bash -c 'echo $$ >>pids; exec yes ""' >pipe
            await has_lines 2 pids
            written() { awk '/^wchar/ { print $2 }' "/proc/$(head -1 pids)/io"; }
            is_held() { local before=$(written); sleep 0.3; [[ $before == "$(written)" ]]; }
            await is_held
            # The program's own code does not count.
            awk '/^VmHWM/ { peak = $2 } /^RssFile/ && peak - $2 > 20000 { print peak - $2 }' /proc/$!/status
            kill $!; wait $!"#)
        .args([options])
        .run()
        .status(143)
        .stdout("");
    }
}

#[test]
fn a_non_blocking_stdout_loses_nothing() {
    sh(
        r#"{ python3 -c 'import os; os.set_blocking(1, False)'; rankrun -n 1 seq 500000; } |
        { sleep 0.3; cmp - <(seq 500000); }"#,
    )
    .run()
    .ok()
    .stderr("");
}

#[test]
fn a_closed_reader_ends_the_job_quietly() {
    ranks("run 2 yes | head -1; exit ${PIPESTATUS[0]}")
        .run()
        .status(141)
        .stdout("y\n")
        .stderr("");
}

#[test]
fn a_full_disk_is_an_error() {
    for script in ["echo short", "yes"] {
        ranks("run 1 \"$1\" >/dev/full")
            .args([script])
            .run()
            .status(1)
            .stderr_has("cannot write to stdout: No space left on device");
    }
    ranks("options='--output-filename small:nocopy'; run 1 yes")
        .set_up("mkdir small; mount -t tmpfs -o size=64k tmpfs small")
        .run()
        .status(1)
        .stderr_has("cannot write to small/1/rank.0/stdout: No space left on device");
}

#[test]
fn a_failure_is_told_in_a_few_lines_unless_quiet() {
    ranks("run 2 '((r)) && exit 3; exec sleep 100'")
        .run()
        .status(3)
        .stderr_has("rankrun: rank 1 on head (pid ")
        .stderr_has("bash) exited with status 3\n  try: ")
        .lacks("\x1b");
    ranks("options=-q; run 1 'exit 3'")
        .run()
        .status(3)
        .stderr("");
    sh("rankrun -q -n 1 ./missing")
        .run()
        .status(127)
        .stderr_has("rank 0 on head never started: cannot execute ./missing: No such file");
}

#[test]
fn maps_bindings_and_the_process_table_tell_the_truth() {
    let outcome = ranks(
        r#"options='--display map:json --report-bindings --output-proctable=table --bind-to core'
        run 1 'echo $$ >pid; awk "/Cpus_allowed_list/ { print \$2 }" /proc/self/status >cpus'"#,
    )
    .run();
    let (pid, cpus) = (outcome.file("pid"), outcome.file("cpus"));
    let (pid, cpus) = (pid.trim(), cpus.trim());
    let map: serde_json::Value = outcome.stdout.parse().unwrap();
    assert_eq!(map["ranks"][0]["cpus"], cpus);
    outcome.stderr_has(&format!("[head:{pid}] Rank 0 bound to package["));
    let row = format!("(rank, host, exe, pid) = (0, head, bash, {pid})\n");
    assert_eq!(outcome.file("table"), row);
    sh("rankrun -H head:3 -n 1 --display allocation true")
        .run()
        .stdout("HOST  SLOTS\nhead  3\n");
}

#[test]
fn a_terminal_gets_colour_unless_the_user_declines() {
    in_terminal(
        r#"enter 'rankrun -n 1 false; NO_COLOR=1 rankrun -n 1 sh -c "exit 2"'
        await shows 'status 2'
        screen -e | grep 'status 1' | grep -q $'\e' || fail "no colour"
        ! screen -e | grep 'status 2' | grep -q $'\e'"#,
    )
    .run()
    .ok();
}

#[test]
fn a_slow_launch_shows_progress_only_on_a_terminal() {
    let agent = "#!/bin/bash\nawait test -e go; shift; eval \"$*\"\n";
    in_terminal(
        r#"rankrun -H far --launcher-exec ./agent true 2>piped &
        enter 'rankrun -H far --launcher-exec ./agent echo arrived'
        await shows 'starting daemons \[.*\] [01]/[12]'
        touch go; await shows '^arrived'; wait $! || fail "the piped run failed"
        ! shows 'starting daemons' && ! grep 'starting daemons' piped"#,
    )
    .executable("agent", agent)
    .run()
    .ok();
}

#[test]
fn a_background_job_writes_under_tostop() {
    in_terminal(
        r#"enter 'stty tostop; rankrun -n 1 echo written & wait $!; echo "status $?"'
        await shows '^status [0-9]'"#,
    )
    .run()
    .stdout_has("\nwritten\n")
    .stdout_has("\nstatus 0\n");
}
