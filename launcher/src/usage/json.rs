//! The file of `--report-usage=FILE`, as docs/long-runs.md specifies it.

use std::io::{self, Write};
use std::time::Duration;

use client::JobId;
use serde_json::{Value, json};

use super::{JobUsage, RankUsage, Usage, findings};

const VERSION: u32 = 1;

/// `submitted` are the jobs that no rank has spawned.
pub fn write(
    usage: &Usage,
    submitted: &[JobId],
    status: u8,
    mut out: impl Write,
) -> io::Result<()> {
    let jobs = usage.jobs.iter();
    let jobs = jobs.map(|(id, it)| job(*id, it, !submitted.contains(id)));
    let all = json!({"version": VERSION, "exit_status": status, "jobs": Value::from_iter(jobs)});
    writeln!(out, "{all:#}")?;
    out.flush()
}

fn job(id: JobId, job: &JobUsage, is_spawned: bool) -> Value {
    json!({
        "job": id,
        "spawned": is_spawned,
        "wall_time": seconds(job.wall_time()),
        "cpu_time": seconds(job.cpu_time()),
        "findings": findings::of(job),
        "ranks": Value::from_iter(job.ranks.values().map(rank)),
    })
}

fn rank(rank: &RankUsage) -> Value {
    let measured = Some(rank).filter(|it| !it.wall_time.is_zero());
    let samples = rank.samples.as_ref();
    json!({
        "rank": rank.rank,
        "host": rank.host,
        "exit_status": rank.ending.map(|it| it.status()),
        "wall_time": measured.map(|it| seconds(it.wall_time)),
        "cpu_time": measured.map(|it| seconds(it.cpu_time)),
        "peak_memory": measured.map(|it| it.peak_bytes),
        "cpu_wait": samples.map(|it| seconds(it.run_queue_wait)),
        "cpus": samples.map(|it| it.cpus.to_string()),
        "threads": samples.map(|it| it.most_threads),
        "busy_threads": samples.map(|it| it.overload.most_busy),
        "memory_limit": samples.and_then(|it| it.memory_limit).map(|it| it.bytes),
    })
}

fn seconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e6
}
