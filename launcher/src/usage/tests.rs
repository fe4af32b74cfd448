use std::time::Instant;

use client::{
    Ending, Inspection, JobState, JobStatus, MemoryLimit, MemoryScope, Notice, ProcId, RankExit,
    RankState, RankStatus, ResourceUsage, Signal, StatusReason, Time,
};

use super::findings::Kind;
use super::*;

pub const MIB: u64 = 1 << 20;
const JOB: JobId = JobId(1);
const RANKS_ON_A_NODE: u32 = 4;

/// Each rank keeps a cpu of its own busy and holds 100 MiB, but for what `change` does to it.
pub fn status(size: u32, second: u64, change: impl Fn(u32, &mut Inspection)) -> Status {
    let age = Duration::from_secs(second);
    let rank = |rank| {
        let mut seen = Inspection {
            kernel_state: 'R',
            age,
            cpu_time: age,
            resident_bytes: 100 * MIB,
            threads: 3,
            busy_threads: 1,
            cpus: [rank % RANKS_ON_A_NODE].into_iter().collect(),
            memory_limit: limit(400),
            ..Inspection::default()
        };
        change(rank, &mut seen);
        seen.peak_bytes = seen.resident_bytes;
        RankStatus {
            rank: Rank(rank),
            host: format!("node{}", rank / RANKS_ON_A_NODE),
            pid: Some(1000 + rank),
            state: RankState::Initialized,
            waiting: None,
            inspection: Some(seen),
        }
    };
    let job = JobStatus {
        job: JOB,
        parent: None,
        command: "./solver".into(),
        state: JobState::Running,
        submitted: Time(0),
        launched: Some(Time(0)),
        size,
        ranks: (0..size).map(rank).collect(),
    };
    Status {
        run: "run".into(),
        at: Time(0) + age,
        nodes: Vec::new(),
        jobs: vec![job],
    }
}

fn limit(used: u64) -> Option<MemoryLimit> {
    Some(MemoryLimit {
        scope: MemoryScope::Cgroup,
        bytes: 2048 * MIB,
        used_bytes: used * MIB,
    })
}

fn sampled(size: u32, seconds: u64, change: impl Fn(u32, &mut Inspection)) -> JobUsage {
    let mut usage = Usage::default();
    usage.jobs.insert(JOB, JobUsage::new(size));
    (1..=seconds).for_each(|second| usage.sample(&status(size, second, &change)));
    usage.jobs.remove(&JOB).unwrap()
}

/// Of 16 ranks on four nodes, after 100 s.
fn found(change: impl Fn(u32, &mut Inspection)) -> Vec<String> {
    let findings = findings::of(&sampled(16, 100, change));
    findings.into_iter().map(|it| it.text).collect()
}

fn halve_cpu(seen: &mut Inspection) {
    (seen.cpu_time, seen.run_queue_wait) = (seen.age / 2, seen.age / 2);
}

#[test]
fn the_summary_names_the_least_and_the_most() {
    let job = sampled(5, 100, |rank, seen| match rank {
        1 => seen.cpu_time = seen.age / 4,
        4 => (seen.resident_bytes, seen.cpu_time) = (300 * MIB, seen.age * 2),
        _ => {}
    });
    let reports = summary::reports(JOB, &job);
    assert_eq!(
        String::from_iter(reports.iter().map(|it| it.render(false))),
        "rankrun: job 1 ran for 100 s with 5 ranks on 2 nodes, and used 8 min 45 s of CPU time
               LEAST                        MEDIAN     MOST
  CPU use      25% (rank 1 on node0)        100%       200% (rank 4 on node1)
  peak memory  100.0 MiB (rank 0 on node0)  100.0 MiB  300.0 MiB (rank 4 on node1)
  counted only up to the last sample: ranks 0-4 on node0, node1
"
    );
}

#[test]
fn nothing_stands_out_in_a_healthy_job() {
    let healthy: [fn(u32, &mut Inspection); 8] = [
        |_, _| {},
        // A progress thread wakes now and then.
        |_, seen| seen.busy_threads += u32::from(seen.age.as_secs() % 10 == 0),
        |_, seen| seen.run_queue_wait = seen.age / 20,
        // Memory is taken while starting, in one late step, again and again, or hardly at all.
        |_, seen| seen.resident_bytes = seen.age.as_secs().min(30) * 10 * MIB,
        |_, seen| seen.resident_bytes *= 1 + seen.age.as_secs() / 80,
        |_, seen| seen.resident_bytes *= 1 + seen.age.as_secs() % 20 / 5,
        |_, seen| seen.resident_bytes += seen.age.as_secs() * MIB / 10,
        // Two ranks hold the input.
        |rank, seen| seen.resident_bytes *= if rank < 2 { 8 } else { 1 },
    ];
    for (number, change) in healthy.into_iter().enumerate() {
        assert_eq!(found(change), [""; 0], "case {number}");
    }
}

#[test]
fn a_wait_for_a_cpu_is_put_down_to_its_cause() {
    let own_threads = found(|_, seen| (seen.busy_threads, seen.run_queue_wait) = (8, seen.age * 7));
    let all = "ranks 0-15 on node0, node1, node2, node3";
    let expected = format!("threads outnumber cpus: {all} had up to 8 busy threads on 1 cpu");
    assert_eq!(own_threads, [expected]);

    let other_ranks = found(|rank, seen| {
        seen.cpus = [rank % 2].into_iter().collect();
        halve_cpu(seen);
    });
    let waited = "waited for a cpu up to 50% of the time";
    let expected = format!("{all} {waited}: ranks together had 2 busy threads on 1 cpu");
    assert_eq!(other_ranks, [expected]);

    let strangers = found(|rank, seen| {
        if rank == 6 {
            halve_cpu(seen)
        }
    });
    assert_eq!(strangers, [format!("rank 6 on node1 {waited}")]);
}

#[test]
fn memory_near_the_limit_is_told_unless_others_hold_it() {
    let full = found(|rank, seen| {
        if rank / RANKS_ON_A_NODE == 2 && seen.age.as_secs() == 50 {
            seen.memory_limit = limit(1946);
            seen.resident_bytes += u64::from(rank == 9) * 900 * MIB;
        }
    });
    let expected = "memory was near the limit on node2: 95% of the cgroup's 2.0 GiB, \
                    with 1000.0 MiB in rank 9 on node2";
    assert_eq!(full, [expected]);
    let by_others = found(|_, seen| (seen.memory_limit, seen.resident_bytes) = (limit(2000), MIB));
    assert_eq!(by_others, [""; 0]);
}

#[test]
fn a_rank_that_ran_out_of_memory_between_samples_was_at_the_limit() {
    let mut job = sampled(4, 3, |_, _| {});
    let killed = Ending::Signaled {
        signal: Signal::KILL,
        core_dumped: false,
        out_of_memory: true,
    };
    (job.rank(Rank(1), "")).exited(killed, ResourceUsage::default());
    assert_eq!(findings::of(&job)[0].kind, Kind::MemoryNearLimit);
}

#[test]
fn a_peak_that_may_be_the_keepers_counts_only_without_a_sample() {
    let usage = ResourceUsage {
        peak_memory: 200 * MIB,
        may_be_keepers_peak: true,
        ..ResourceUsage::default()
    };
    for (samples, peak) in [(1, 100), (0, 200)] {
        let mut job = sampled(1, samples, |_, _| {});
        job.rank(Rank(0), "").exited(Ending::Exited(0), usage);
        assert_eq!(job.ranks[&Rank(0)].peak_bytes, peak * MIB);
    }
}

#[test]
fn steady_growth_is_told_with_its_rate_and_the_time_left() {
    let leak = found(|rank, seen| {
        seen.resident_bytes += u64::from(rank == 5) * seen.age.as_secs() * MIB;
    });
    let expected = "memory grew steadily in rank 5 on node1, by up to 60.0 MiB a minute; \
                    node1 has room for 27 min 28 s more";
    assert_eq!(leak, [expected]);
}

#[test]
fn a_node_is_odd_only_if_the_rest_agree() {
    let idle_on = |nodes: &[u32]| {
        found(|rank, seen| seen.cpu_time /= 1 + u32::from(nodes.contains(&(rank / 4))) * 3)
    };
    let expected = "unlike the other nodes: CPU use is 25% a rank on node3, and 100% elsewhere";
    assert_eq!(idle_on(&[3]), [expected]);
    assert_eq!(idle_on(&[2, 3]), [""; 0]);
}

#[test]
fn a_week_takes_no_more_points_than_a_minute_and_keeps_its_peak_and_its_cpu_time() {
    let week = 7 * 24 * 3600;
    let mut rank = RankUsage::new(Rank(0), "node0", 64);
    for second in (5..=week).step_by(5) {
        let seen = Inspection {
            age: Duration::from_secs(second),
            cpu_time: Duration::from_secs(second) / 2,
            resident_bytes: if second == 1000 { 900 } else { 100 },
            ..Inspection::default()
        };
        rank.sample(&seen, 1);
        assert!(rank.sampled_points().len() < 64);
    }
    let points = rank.points();
    assert!(points.len() >= 32 && points[0].age.as_secs() > week / 65);
    assert_eq!(
        (points[0].resident_bytes, points[1].resident_bytes),
        (900, 100)
    );
    assert!(
        points
            .windows(2)
            .all(|it| it[1].cpu_use_since(it[0]) == 0.5)
    );
}

/// Tells of a job of one rank that has used so many seconds of CPU time.
fn run_job(recorder: &mut Recorder, id: u32, parent: Option<ProcId>, seconds: u64) {
    let (job, time) = (JobId(id), Duration::from_secs(seconds));
    let exit = RankExit {
        rank: Rank(0),
        ending: Ending::Exited(0),
        usage: ResourceUsage {
            wall_time: time,
            cpu_time: time,
            ..ResourceUsage::default()
        },
    };
    let (namespace, hosts, host) = (String::new(), Vec::new(), "node0".into());
    for notice in [
        Notice::Accepted {
            job,
            namespace,
            parent,
        },
        Notice::Mapped {
            job,
            size: 1,
            hosts,
        },
        Notice::Exits {
            job,
            host,
            ranks: vec![exit],
        },
    ] {
        recorder.note(&notice, Instant::now());
    }
}

#[test]
fn of_many_spawned_jobs_only_those_that_used_most_are_kept() {
    let mut recorder = Recorder::new(&Options::default(), false).unwrap();
    run_job(&mut recorder, 1, None, 1);
    let parent = ProcId {
        job: JOB,
        rank: Rank(0),
    };
    for id in 2..=1000 {
        run_job(
            &mut recorder,
            id,
            Some(parent),
            if id % 300 == 0 { 9 } else { 2 },
        );
        assert!(recorder.usage.jobs.len() <= 5);
    }
    let headlines = Vec::from_iter(recorder.summary().iter().map(|it| it.headline()));
    let starts = [
        "job 1 ",
        "job 300 ",
        "job 600 ",
        "job 900 ",
        "not shown: 996 other jobs",
    ];
    assert_eq!(headlines.len(), starts.len());
    for (headline, start) in headlines.iter().zip(starts) {
        assert!(headline.starts_with(start), "{headlines:?}");
    }
}

#[test]
fn a_sample_is_asked_for_only_when_the_last_has_come() {
    let mut recorder = Recorder::new(&Options::default(), false).unwrap();
    let later = Instant::now() + Duration::from_secs(3600);
    assert!(!recorder.take_due_sample(later));
    run_job(&mut recorder, 1, None, 1);
    assert!(recorder.take_due_sample(later));
    run_job(&mut recorder, 2, None, 1);
    assert!(!recorder.take_due_sample(later));
    let answer = Notice::Status(StatusReason::Asked, status(1, 1, |_, _| {}).into());
    recorder.note(&answer, later);
    assert_eq!(recorder.next_sample(), Some(later + Duration::from_secs(5)));
}
