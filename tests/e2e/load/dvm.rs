//! One DVM that many clients use at once.

use std::fmt::Write;

use super::{ROUNDS, check_memory, count};
use crate::harness::{Outcome, Testbed, sh};

const CLIENTS: u32 = 16;

/// There are more slots than clients, or parents could hold all of them and leave none to spawn on.
const SCRIPT: &str = r#"
    rankrun dvm start --no-ready-msg -H node1:6,node2:6,node3:6,node4:6 || fail "no DVM"
    trap pterm EXIT
    mkfifo gate
    start prun -n 4 --map-by node --bind-to none sh -c 'echo up; cat gate' >bystander
    bystander=$!
    await has_lines 4 bystander
    exec 3>gate

    client() {
        while read -r name size action; do
            status=0
            prun -n "$size" --map-by node --bind-to none bash "$TESTS/e2e/load/rank.sh" "$name" $action </dev/null ||
                status=$?
            echo "end $name $status"
            echo "end $name" >&2
        done <"plan.$1.$2" >>"out.$2" 2>>"err.$2" 3>&-
    }
    measure() { . "$TESTS/e2e/load/measure.sh"; }
    measure; rm sizes
    for round in $(seq "$rounds"); do
        pids=()
        for number in $(seq "$clients"); do client "$round" "$number" & pids+=($!); done
        wait "${pids[@]}"
        measure
    done
    echo "$SECONDS s, $(<descriptors) descriptors" >summary
    exec 3>&-
    wait $bystander"#;

struct Job {
    name: u32,
    size: u32,
    action: String,
    status: u32,
}

impl Job {
    fn numbered(name: u32) -> Self {
        let (size, code) = (1 + name % 7, 1 + name % 97);
        let (size, action, status) = match name % 11 {
            0 => (size, format!("exit {code}"), code),
            1 => (size, "signal 9".into(), 137),
            2 => (1, "spawn sleep:0.02".into(), 0),
            3 => (1, format!("spawn exit:{code}"), code),
            4 | 5 => (size, format!("sleep 0.{:02}", name % 30), 0),
            _ => (size, "none 0".into(), 0),
        };
        Self {
            name,
            size,
            action,
            status,
        }
    }

    /// What its ranks write to each stream, sorted.
    fn lines(&self) -> Vec<String> {
        let name = self.name;
        let children = if self.action.starts_with("spawn") {
            2
        } else {
            0
        };
        let own = (0..self.size).map(|rank| format!("job {name} rank {rank}"));
        let spawned = (0..children).map(|rank| format!("job {name}-child rank {rank}"));
        own.chain(spawned).collect()
    }

    /// Takes the job's part of what its client wrote, up to the line `end`.
    fn check<'a>(&self, log: &mut impl Iterator<Item = &'a str>, end: &str, may_explain: bool) {
        let mut found = Vec::new();
        let last = log.find(|&line| {
            found.push(line);
            line.starts_with("end ")
        });
        found.pop();
        let what = format!("job {} ({}): {found:#?}", self.name, self.action);
        found.retain(|line| !may_explain || line.starts_with("job "));
        found.sort();
        assert_eq!(last, Some(end), "{what}");
        assert_eq!(found, self.lines(), "{what}");
    }
}

fn check_client(outcome: &Outcome, client: u32, jobs: impl Iterator<Item = Job>) {
    let [stdout, stderr] = ["out", "err"].map(|name| outcome.file(&format!("{name}.{client}")));
    let (mut stdout, mut stderr) = (stdout.lines(), stderr.lines());
    for job in jobs {
        let Job { name, status, .. } = job;
        job.check(&mut stderr, &format!("end {name}"), status != 0);
        job.check(&mut stdout, &format!("end {name} {status}"), false);
    }
    assert_eq!((stdout.next(), stderr.next()), (None, None));
}

#[test]
fn every_client_gets_its_own_jobs_output_and_status_and_the_daemons_stay_flat() {
    needs!(Testbed);
    let total = count("DVM_JOBS", 400);
    let each = total.div_ceil(CLIENTS * ROUNDS);
    let jobs = |round: u32, client: u32| {
        let first = ((round - 1) * CLIENTS + client - 1) * each;
        (first..total.min(first + each)).map(Job::numbered)
    };
    let mut script = sh(SCRIPT).nodes(4).timeout(120 + total / 4);
    for round in 1..=ROUNDS {
        for client in 1..=CLIENTS {
            let mut plan = String::new();
            for job in jobs(round, client) {
                writeln!(plan, "{} {} {}", job.name, job.size, job.action).unwrap();
            }
            script = script.file(&format!("plan.{round}.{client}"), plan);
        }
    }
    let outcome = (script.env("rounds", ROUNDS.to_string()))
        .env("clients", CLIENTS.to_string())
        .run();
    outcome.ok().stderr("");
    for client in 1..=CLIENTS {
        let own = (1..=ROUNDS).flat_map(|round| jobs(round, client));
        check_client(&outcome, client, own);
    }
    print!("{total} jobs in {}", outcome.file("summary"));
    check_memory(&outcome, 5);
}

#[test]
fn a_jobs_orphans_are_swept_without_touching_anothers() {
    // The last orphan sheds all that tells whose it is, and so lives as long as either job.
    let rank = r#"#!/bin/bash
        leave() { ("${@:2}" /bin/sh -c "echo \$\$ >>$1; exec sleep 1000" &>/dev/null &); }
        leave $1.known; leave $1.known setsid; leave $1.known env -i
        leave $1.unknown setsid env -i
        await test -e $1.go"#;
    let script = r#"
        rankrun dvm start --no-ready-msg -H head:2; trap pterm EXIT
        declare -A client
        for job in older newer; do
            start prun -n 1 --kill-background ./rank $job; client[$job]=$!
            await has_lines 3 $job.known; await has_lines 1 $job.unknown
        done
        living() { for pid in $(cat "$@"); do is_gone "$pid" || echo; done | wc -l; }
        touch $1.go; wait ${client[$1]}
        echo $(living $1.known) $(living $2.*known)
        touch $2.go; wait ${client[$2]}
        living *known"#;
    for order in [["older", "newer"], ["newer", "older"]] {
        let outcome = sh(script).args(order).executable("rank", rank).run();
        outcome.ok().stdout("0 4\n0\n");
    }
}
