//! Input past a limit, with less memory than taking it would need.

use super::MEMORY_CAP;
use crate::harness::{Outcome, Pmix, Script, sh};

fn capped(script: &str) -> Script {
    sh(format!("{MEMORY_CAP}; {script}"))
}

#[test]
fn an_endless_file_is_refused() {
    for command in [
        "rankrun --hostfile /dev/zero true",
        "rankrun --rankfile /dev/zero true",
        "rankrun --tune /dev/zero true",
        "rankrun --app /dev/zero",
        "prte --daemonize; trap pterm EXIT; rankrun dvm batch /dev/zero",
        "prte --daemonize; trap pterm EXIT; rankrun dvm batch - </dev/zero",
        "prte --daemonize; trap pterm EXIT; yes | rankrun dvm batch /dev/stdin",
    ] {
        capped(command).run().status(1).stderr_has("64 MiB");
    }
    let outcome = capped("truncate -s 1025M large; rankrun trace large").run();
    outcome.status(1).stderr_has("larger than 1 GiB");
}

#[test]
fn too_many_hosts_ranks_or_cpus_are_refused() {
    for (options, limit) in [
        ("-H 'n[1-999999999]'", "1000000"),
        ("-H 'n[1-9999]x[1-9999]'", "1000000"),
        ("-H $(printf %0256d 0)", "255"),
        ("-n 4000000000 --oversubscribe", "16000000"),
        ("-n 65536 --oversubscribe", "65535"),
        ("--cpu-list 0-4000000000", "65535"),
    ] {
        let outcome = capped(&format!("rankrun {options} true")).run();
        let names_it = outcome.stderr.replace(',', "").contains(limit);
        (outcome.status(1)).check(names_it, format!("expected the limit {limit}"));
    }
}

#[test]
fn a_rank_that_sends_an_oversized_message_ends_its_job_with_the_reason() {
    // A handshake, and then the header of a message of 64 MiB and a byte.
    let pmix = r#"exec 3<>"/dev/tcp/127.0.0.1/${PMIX_SERVER_URI41##*:}"
        printf 'native\0\0\0\0\0\0%s\0\0\0\0\0%s\0v41\0\1hash\0' "$PMIX_NAMESPACE" 5.0.8 >hello
        printf "\0\0\0\0\0\0\0\0\x$(printf %x "$(wc -c <hello)")\0\0\0\0\0\0\0" | cat - hello >&3
        printf '\0\0\0\0\0\0\0\145\4\0\0\1\0\0\0\0' >&3"#;
    for (rank, reason) in [
        (pmix, "a PMIx message of 67108865 bytes"),
        ("cat /dev/zero >&$PMI_FD", "a PMI-1 command of over"),
        ("yes mcmd=spawn >&$PMI_FD", "a PMI-1 command of over"),
    ] {
        capped("rankrun -n 1 bash rank")
            .file("rank", format!("{rank}; exec sleep 1000"))
            .run()
            .status(1)
            .stderr_has(reason);
    }
}

#[test]
fn a_pmi1_request_past_a_limit_fails_and_the_job_goes_on() {
    let rank = r#"truncate -s 17M hosts
        printf '%s\n' mcmd=spawn nprocs=1 execname=true totspawns=1 spawnssofar=1 \
            info_num=1 info_key_0=hostfile "info_val_0=$PWD/hosts" endcmd >&$PMI_FD
        head -1 <&$PMI_FD
        seq -f 'cmd=put key=%g value=v' 31000 >&$PMI_FD
        head -31000 <&$PMI_FD | cut -d' ' -f1,2 | uniq"#;
    capped("rankrun -n 1 bash rank")
        .file("rank", rank)
        .run()
        .ok()
        .stdout_has("cmd=spawn_result rc=-1")
        .stdout_has("\ncmd=put_result rc=0\ncmd=put_result rc=-1\n")
        .stderr_has("larger than 16 MiB");
}

fn past_a_pmix_limit(scenario: &str) -> Outcome {
    let script = format!("rankrun -n 1 bash -c 'ulimit -Sd hard; exec ./pmix_limits {scenario}'");
    capped(&script).program(Pmix::V5, "pmix_limits").run()
}

#[test]
fn a_pmix_request_past_a_limit_fails_and_the_job_goes_on() {
    needs!(Pmix::V5);
    for scenario in ["nesting", "lists", "unanswered"] {
        past_a_pmix_limit(scenario).ok().stdout("passed\n");
    }
}

#[test]
fn a_commit_past_the_limit_ends_its_job_with_the_reason() {
    needs!(Pmix::V5);
    let outcome = past_a_pmix_limit("committed");
    outcome.status(1).stderr_has("committed more than 30 MiB");
}

#[test]
fn a_stalled_reader_holds_up_a_rank_that_logs_and_loses_nothing() {
    needs!(Pmix::V5);
    let script = r#"
        prte --daemonize --no-ready-msg
        for launch in rankrun prun; do
            rm -f began flooded
            $launch -n 1 ./pmix_limits logging | { await test -e began; sleep 2; exits 1 test -e flooded; wc -c; }
        done; pterm"#;
    let outcome = sh(script).program(Pmix::V5, "pmix_limits").run();
    outcome
        .ok()
        .lines(vec![((200 << 20) + "passed\n".len()).to_string(); 2]);
}

#[test]
fn names_and_unanswered_calls_are_limited_in_bytes() {
    needs!(Pmix::V5);
    let script = "rankrun -n 1 ./pmix_limits publishing; rankrun -n 1 ./pmix_limits waiting";
    sh(script)
        .program(Pmix::V5, "pmix_limits")
        .run()
        .ok()
        .lines(["passed"; 2]);
}
