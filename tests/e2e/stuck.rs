//! Jobs that hang or fail: the stuck report, time limits, stacks, `rankrun status`, and endings.

use serde_json::Value;

use crate::harness::{Mpi, Script, Testbed, sh};

/// Starts four ranks on two nodes as `$job`, of which rank 2 is held before `MPI_Init`, and waits
/// until the others are in the fence. Afterwards the job is let go, and must succeed.
fn while_stuck(options: &str, then: &str) -> Script {
    let script = format!(
        r#"
        mpirun {options} -H node1:2,node2:2 ./latecomer 2 0 >out 2>err &
        job=$!
        in_fence() {{ (($(rankrun status | grep -c 'a fence') == 3)); }}
        await in_fence
        {then}
        touch go
        wait $job"#
    );
    sh(script).program(Mpi::OpenMpi4, "latecomer").nodes(2)
}

#[test]
fn a_stuck_start_is_reported_once_and_nothing_is_killed() {
    needs!(Testbed, Mpi::OpenMpi4);
    let outcome = while_stuck("--stuck-after 3", "await has_lines 1 err 'try:'").run();
    assert_eq!(outcome.ok().file("out"), "through\n".repeat(4));
    let report = outcome.file("err");
    assert_eq!(report.matches("it keeps waiting").count(), 1, "{report}");
    for part in [
        "1 of 4 ranks not arrived",
        "rank 2 on node2 (pid ",
        "not in MPI_Init yet",
        "ranks 0-1,3 on node1, node2",
    ] {
        assert!(report.contains(part), "{report}");
    }
}

#[test]
fn a_timeout_reports_who_is_missing_and_groups_equal_stacks_of_all_nodes() {
    needs!(Testbed, Mpi::Mpich4);
    let script = sh("mpirun --timeout 8 --get-stack-traces -H node1:2,node2:2 ./latecomer 2 600");
    let outcome = script.program(Mpi::Mpich4, "latecomer").nodes(2).run();
    outcome
        .status(124)
        .stderr_has("1 of 4 ranks not arrived")
        .stderr_has("stack of rank 2 on node2")
        .stderr_has("dawdle")
        .stderr_has("stack of ranks 0-1,3 on node1, node2:")
        .stderr_has("ended at its time limit of 8 s");
}

#[test]
fn status_shows_each_rank_and_what_it_awaits() {
    needs!(Testbed, Mpi::OpenMpi4);
    let then = r#"
        rankrun status --stacks && rankrun status --json >json || fail status
        echo $job >pid; pgrep -x latecomer >pids"#;
    let outcome = while_stuck("", then).run();
    outcome
        .ok()
        .stdout_has("./latecomer 2 0")
        .stdout_has("stack of rank 2 on node2")
        .stdout_has("dawdle");
    let runs: Value = serde_json::from_str(&outcome.file("json")).unwrap();
    assert_eq!(runs[0]["pid"].to_string(), outcome.file("pid").trim());
    let ranks = runs[0]["jobs"][0]["ranks"].as_array().unwrap();
    let seen = ranks
        .iter()
        .map(|rank| format!("{} {} {}", rank["host"], rank["state"], rank["awaits"]));
    assert_eq!(
        Vec::from_iter(seen),
        [
            r#""node1" "initialized" "a fence""#,
            r#""node1" "initialized" "a fence""#,
            r#""node2" "started" null"#,
            r#""node2" "initialized" "a fence""#,
        ]
    );
    for rank in ranks {
        assert!(
            outcome
                .file("pids")
                .lines()
                .any(|pid| pid.parse().ok() == rank["pid"].as_u64())
        );
        assert!(rank["resident_bytes"].as_u64() > Some(0) && rank["cpu_time"].is_number());
    }
}

#[test]
fn status_reports_a_stopped_head_and_still_shows_the_other_runs() {
    let script = r#"
        mpirun -n 1 sh -c 'echo up; exec sleep 600' >>out 2>/dev/null & stopped=$!
        mpirun -n 1 sh -c 'echo up; exec sleep 700' >>out 2>/dev/null & running=$!
        await has_lines 2 out
        kill -STOP $stopped; await in_state T $stopped
        rankrun status || echo "status $?"
        rankrun status $running >/dev/null; echo "alone $?"
        kill -CONT $stopped; kill $stopped $running; wait"#;
    sh(script)
        .run()
        .stdout_has("exec sleep 700")
        .stdout_has("status 1\nalone 0")
        .stderr_has("no answer within")
        .stderr_has("kill -CONT");
}

#[test]
fn status_without_a_run_says_so() {
    sh("rankrun status").run().ok().stdout_has("no jobs");
    sh("rankrun status --json").run().ok().stdout("[]\n");
    sh("rankrun status 1")
        .run()
        .status(1)
        .stderr_has("has pid 1");
}

#[test]
fn equal_failures_of_many_ranks_print_once() {
    needs!(Testbed);
    let outcome = sh("mpirun -H node1:8,node2:8 ./missing").nodes(2).run();
    // The slower node may be told to stop before it has tried.
    let groups = ["0-15 on node1, node2", "0-7 on node1", "8-15 on node2"];
    let is_shown = |group| (outcome.stderr).contains(&format!("ranks {group} never started"));
    let is_grouped = groups.into_iter().any(is_shown);
    outcome.status(127).check(is_grouped, "expected a group");
    assert_eq!(outcome.stderr.matches("never started").count(), 1);
}

/// A tree of plain files stands in for the cgroup, since a test must not rearrange the machine's.
/// The rank does what the kernel would: it counts the kill, and dies of SIGKILL.
#[test]
fn a_kill_is_put_down_to_memory_only_if_the_cgroup_counted_one() {
    let set_up = r#"
        mount -t tmpfs tmpfs /sys/fs/cgroup
        version_1=$(sed -n 's|^[0-9]*:memory:\(.*\)|memory\1/memory.oom_control|p' /proc/self/cgroup)
        version_2=$(sed -n 's|^0::\(.*\)|\1/memory.events|p' /proc/self/cgroup)
        counts=/sys/fs/cgroup/${version_1:-$version_2}
        mkdir -p "${counts%/*}"
        echo 'oom_kill 3' >"$counts"
        ln -s "$counts" counts"#;
    let killed = |count: u32| {
        let script = format!("mpirun -n 1 sh -c 'echo oom_kill {count} >counts; kill -KILL $$'");
        sh(script).set_up(set_up).run()
    };
    killed(4).status(137).stderr_has("ran out of memory");
    killed(3).status(137).lacks("ran out of memory");
}

#[test]
fn programs_of_two_mpis_in_one_job_fail_at_once_and_may_follow_each_other() {
    needs!(Testbed);
    let both = |script: &str| {
        let script = sh(script).nodes(1).program(Mpi::OpenMpi4, "hello");
        script.program(Mpi::Mpich4, "ending").run()
    };
    for hosts in ["head:2", "head,node1"] {
        both(&format!(
            "mpirun -H {hosts} -n 1 ./hello : -n 1 ./ending none 0"
        ))
        .status(1)
        .stderr_has("rank 1")
        .stderr_has("but rank 0 uses Open MPI");
    }
    both("mpirun -n 2 sh -c './hello && ./ending none 0'").ok();
}
