//! The file of `--report-usage=FILE`, as docs/long-runs.md specifies it.

use std::io::{self, Write};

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
        "wall_time": job.wall_time().as_secs_f64(),
        "cpu_time": job.cpu_time().as_secs_f64(),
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
        "wall_time": measured.map(|it| it.wall_time.as_secs_f64()),
        "cpu_time": measured.map(|it| it.cpu_time.as_secs_f64()),
        "peak_memory": measured.map(|it| it.peak_bytes),
        "cpu_wait": samples.map(|it| it.run_queue_wait.as_secs_f64()),
        "cpus": samples.map(|it| it.cpus.to_string()),
        "threads": samples.map(|it| it.most_threads),
        "busy_threads": samples.map(|it| it.overload.most_busy),
        "memory_limit": samples.and_then(|it| it.memory_limit).map(|it| it.bytes),
    })
}
