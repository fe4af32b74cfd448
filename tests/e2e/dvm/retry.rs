//! Running the failed jobs of a batch again.

use super::in_dvm;
use crate::harness::Script;

/// `./job NAME` fails until the file `NAME.ok` exists. `advised` runs what the last batch advised.
fn with_jobs(script: &str) -> Script {
    let job = r#"#!/bin/sh
        echo "$1 size=$OMPI_COMM_WORLD_SIZE A=$A" | tee -a runs
        test -e "$1.ok""#;
    in_dvm(&format!(
        r#"top=$PWD
        batch() {{ rankrun dvm batch "$@" 2>"$top/err"; }}
        advised() {{
            local command=$(sed -n 's/^  try: `\(.*\)` runs those again$/\1/p' "$top/err")
            [[ $command ]] || fail "no advice in: $(<"$top/err")"
            (cd /; eval "$command") 2>"$top/err"
        }}
        {script}"#
    ))
    .executable("job", job)
}

#[test]
fn the_advised_command_runs_the_same_jobs_into_the_same_files() {
    with_jobs(
        r#"touch good.ok
        printf '%s\n' '# sweep' './job good' './job \' ' second \' '' './job third \' |
            exits 1 batch -o out - -- -n 2 -x A=1
        good=$(stat -c '%i %y' out/2.out); ls out | xargs
        touch third.ok; exits 1 advised; ls out | xargs
        touch second.ok; advised; ls out | xargs
        [[ $(stat -c '%i %y' out/2.out) == "$good" ]]
        cat out/*.out | uniq -c | xargs -L1; grep -c good runs; ls -d out*"#,
    )
    .run()
    .ok()
    .stdout(
        "2.out 3.err 3.out 6.err 6.out journal.jsonl retry.txt\n2.out 3.err 3.out 6.out journal.jsonl retry.txt\n2.out 3.out 6.out journal.jsonl\n\
        2 good size=2 A=1\n2 second size=2 A=1\n2 third size=2 A=1\n2\nout\n",
    );
}

#[test]
fn the_advice_names_the_dvm_and_survives_any_path_and_option() {
    with_jobs(
        r#"odd=$'a b\'"$(touch no)`touch no`!%41\n\r\xff;'
        mkdir "$odd" "own tmp"; cp job "$odd"
        prte --daemonize --no-ready-msg -H head:3 --tmpdir "$top/own tmp" --report-uri uri
        cd "$odd"; value=${odd%??}
        echo 'sh -c "printf %s \"$A\" >got$PMIX_RANK; ./job x"' >jobs
        exits 1 batch --dvm-uri file:../uri --output-dir="-$odd" jobs -- -n 3 -x "A=$value"
        touch x.ok; rm got*; advised
        [[ $(cat got*) == "$value$value$value" && ! -e /no && ! -e no ]]
        pterm --dvm-uri file:../uri; ls "./-$odd""#,
    )
    .run()
    .ok()
    .stdout("1.out\njournal.jsonl\n");
}

#[test]
fn later_options_add_to_the_first_and_another_directory_leaves_the_first_alone() {
    with_jobs(
        r#"printf '%s\n' true './job a' >jobs
        exits 1 batch jobs -- -n 2 -x A=1
        mv jobs.output first; before=$(cat first/*)
        exits 1 batch -o second first/retry.txt -- -n 2 -x A=1
        [[ $(cat first/*) == "$before" ]]
        touch a.ok; batch -o first first/retry.txt -- -n 1
        cat first/*.out; ls second | xargs"#,
    )
    .run()
    .ok()
    .stdout("a size=1 A=1\n2.err 2.out journal.jsonl retry.txt\n");
}

#[test]
fn a_batch_that_is_killed_leaves_a_true_file_and_is_not_retried_while_it_runs() {
    with_jobs(
        r#"touch good.ok; mkdir out; echo stale >out/retry.txt
        printf '%s\n' './job good' 'bash -c "await test -e go; echo late"' >jobs
        start rankrun dvm batch -o out jobs; await grep -q 'done 1' out/retry.txt
        exits 1 rankrun dvm batch out/retry.txt
        kill -KILL $!; exits 137 wait $!; touch go
        batch out/retry.txt; cat runs out/2.out; ls out | xargs"#,
    )
    .run()
    .ok()
    .stdout("good size=1 A=\nlate\n1.out 2.out journal.jsonl\n")
    .stderr_has("another batch is still running in /");
}

#[test]
fn a_retry_file_of_plain_lines_runs_but_replaces_no_result() {
    with_jobs(
        r#"mkdir out; echo good >out/1.out; echo './job a' >out/retry.txt; touch a.ok
        exits 1 rankrun dvm batch -o out out/retry.txt
        batch out/retry.txt -- -x A=1; cat out/1.out retry.txt.output/1.out"#,
    )
    .run()
    .ok()
    .stdout("good\na size=1 A=1\n")
    .stderr_has("out/retry.txt lacks its jobs' first line numbers");
}

#[test]
fn a_retry_file_from_before_the_journal_runs() {
    with_jobs(
        r##"mkdir out; echo good >out/1.out; touch b.ok
        printf '%s\n' '#rankrun retry' "#rankrun directory $PWD" '#rankrun options -x A%3D1' \
            '#rankrun line 1' './job a' '#rankrun line 3' './job b' '#rankrun done 1' >out/retry.txt
        batch out/retry.txt; echo 'echo again' | exits 1 batch -o out --resume -; cat out/*.out"##,
    )
    .run()
    .ok()
    .stdout("good\nb size=1 A=1\n");
}
