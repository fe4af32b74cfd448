use std::time::Duration;

use client::*;

use super::{Report, cause, map, status, stuck, words};

const OWN: Option<JobId> = Some(JobId(1));

fn failure(rank: u32, host: &str, fault: Fault) -> RankFailure {
    RankFailure {
        proc: ProcId {
            job: JobId(1),
            rank: Rank(rank),
        },
        host: host.into(),
        pid: match fault {
            Fault::NotStarted(_) => 0,
            _ => 100 + rank,
        },
        program: "./solver".into(),
        fault,
        core: None,
    }
}

fn text(cause: Cause) -> String {
    cause::report(&cause, OWN, OWN).render(false)
}

#[test]
fn ranks_are_written_as_ranges_of_bounded_length() {
    assert_eq!(words::ranks([Rank(3)]), "rank 3");
    assert_eq!(
        words::ranks([7, 0, 1, 2, 9, 10].map(Rank)),
        "ranks 0-2,7,9-10"
    );
    assert_eq!(
        words::ranks((0..1000).map(|half| Rank(2 * half))),
        "ranks 0,2,4,6,8,10,12,14,16,18,20,22 and 988 more"
    );
}

#[test]
fn equal_failures_are_told_once() {
    let mut failures = Vec::from([2, 0, 1].map(|rank| failure(rank, "a", Fault::Exited(3))));
    failures.push(failure(5, "b", Fault::Exited(3)));
    failures.push(failure(6, "b", Fault::NotFinalized));
    let text = text(Cause::Ranks(failures));
    let lines: Vec<_> = text.lines().collect();
    assert_eq!(
        lines[..3],
        [
            "rankrun: ranks 0-2,5 on a, b (./solver) exited with status 3",
            "  the first was rank 2 on a (pid 102)",
            "  also, rank 6 on b (pid 106, ./solver) exited without calling MPI_Finalize",
        ]
    );
}

#[test]
fn a_program_that_never_started_has_the_system_error_and_no_pid() {
    let error = StartError {
        step: StartStep::Execute,
        subject: "./solver".into(),
        errno: 13,
    };
    assert_eq!(
        text(Cause::Ranks(vec![failure(
            0,
            "a",
            Fault::NotStarted(error)
        )])),
        "rankrun: rank 0 on a never started: cannot execute ./solver: Permission denied\n  \
         try: check that ./solver is a file that you may execute (chmod +x)\n"
    );
}

#[test]
fn a_kill_for_memory_is_called_that() {
    let fault = Fault::Signaled {
        signal: Signal::KILL,
        core_dumped: false,
        out_of_memory: true,
    };
    let text = text(Cause::Ranks(vec![failure(1, "a", fault)]));
    assert!(
        text.contains("(pid 101, ./solver) ran out of memory"),
        "{text}"
    );
}

#[test]
fn a_daemon_failure_has_host_command_status_stderr_and_advice() {
    let failure = DaemonFailure {
        host: "b".into(),
        from: "a".into(),
        command: "/usr/bin/ssh b rankrun".into(),
        stderr: vec!["b: Permission denied (publickey).".into()],
        fault: DaemonFault::Ended(Ending::Exited(255)),
    };
    assert_eq!(
        text(Cause::Daemon(Box::new(failure))),
        "rankrun: cannot start a daemon on b: ssh exited with status 255 before the daemon reported\n  \
         command on a: /usr/bin/ssh b rankrun\n  \
         it said: b: Permission denied (publickey).\n  \
         try: set up a key (ssh-copy-id b), so that `ssh b true` on a needs no password\n"
    );
}

#[test]
fn text_from_elsewhere_cannot_steer_the_terminal() {
    let report = Report::error("a\x1b[2Jb").detail("c\rd");
    assert_eq!(report.render(false), "rankrun: a [2Jb\n  c d\n");
}

/// Rank 3 of 4 has not reached the fence.
fn stuck_status() -> Status {
    let rank = |rank: u32| {
        let late = rank == 3;
        let frame = |function: &str, object: &str, line: Option<u32>, layer| StackFrame {
            function: Some(function.into()),
            source: line.map(|line| ("solver.c".into(), line)),
            object: object.into(),
            layer,
        };
        let frames = match late {
            true => vec![frame("main", "solver", Some(8), Layer::Program)],
            false => vec![
                frame(&format!("poll_{rank}"), "libpmix.so", None, Layer::Runtime),
                frame("MPI_Init", "libmpi.so", None, Layer::Mpi),
                frame("main", "solver", Some(9), Layer::Program),
            ],
        };
        RankStatus {
            rank: Rank(rank),
            host: ["a", "b"][rank as usize / 2].into(),
            pid: Some(100 + rank),
            state: [RankState::Initialized, RankState::Started][usize::from(late)],
            waiting: (!late).then_some((Awaited::Fence, Duration::from_secs(30))),
            inspection: Some(Inspection {
                kernel_state: 'S',
                stack: Some(Stack {
                    pid: 100 + rank,
                    kernel_state: 'S',
                    kernel_function: None,
                    frames: Ok(frames),
                    gap: None,
                }),
                ..Inspection::default()
            }),
        }
    };
    Status {
        run: "run".into(),
        at: Time(32_000_000),
        nodes: Vec::new(),
        jobs: vec![JobStatus {
            job: JobId(1),
            parent: None,
            command: "./solver".into(),
            state: JobState::Running,
            submitted: Time(0),
            launched: Some(Time(1_000_000)),
            size: 4,
            ranks: (0..4).map(rank).collect(),
        }],
    }
}

#[test]
fn a_stuck_job_names_who_is_missing_and_groups_equal_stacks() {
    let reason = StatusReason::Stuck(JobId(1), Duration::from_secs(30));
    assert_eq!(
        stuck::report(reason, &stuck_status()).render(false),
        "rankrun: warning: job 1 has waited 30 s for all ranks to start up; it keeps waiting
  1 of 4 ranks not arrived:
    rank 3 on b (pid 103): started, but not in MPI_Init yet, sleeping
  waiting in a fence for up to 30 s: ranks 0-2 on a, b
  stack of rank 3 on b (pid 103):
    #0  main at solver.c:8
  stack of ranks 0-2 on a, b:
    #0  MPI_Init in libmpi.so
    #1  main at solver.c:9
"
    );
}

#[test]
fn the_status_table_and_its_json_say_the_same() {
    let table = status::detailed(&stuck_status());
    assert!(
        table.contains("1    running  4      1 s     31 s  ./solver\n"),
        "{table}"
    );
    assert!(table.contains("a fence, for 30 s\n"), "{table}");
    let json = status::json(&stuck_status());
    let job = &json["jobs"][0];
    assert_eq!(
        (&job["state"], &job["launched"]),
        (&"running".into(), &1.0.into())
    );
    assert_eq!(job["ranks"][0]["awaits"], "a fence");
    assert!(job["ranks"][3]["awaits"].is_null());
}

#[test]
fn a_host_name_stays_text_in_every_form_of_the_map() {
    let started = StartedRank {
        gpus: Vec::new(),
        rank: Rank(0),
        app: 0,
        pid: 7,
        binding: None,
    };
    let rows = [map::Row::started("<\"a\">", &started)];
    let json: serde_json::Value = map::render(&rows, map::Format::Json).parse().unwrap();
    assert_eq!(json["ranks"][0]["host"], "<\"a\">");
    assert!(json["ranks"][0]["cpus"].is_null());
    let xml = map::render(&rows, map::Format::Xml);
    assert!(
        xml.contains("<host name=\"&lt;&quot;a&quot;&gt;\">"),
        "{xml}"
    );
}
