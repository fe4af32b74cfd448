//! A rank that is held where it crashed.

use client::{HeldRank, JobId};

use super::stuck::frame_lines;
use super::{Report, words};

pub fn report(held: &HeldRank, own: Option<JobId>) -> Report {
    let HeldRank {
        run, host, crash, ..
    } = held;
    let (job, rank, pid) = (held.proc.job, held.proc.rank, crash.stack.pid);
    let report = Report::warning(format!(
        "rank {rank}{} on {host} (pid {pid}) got {}, and is held for {}",
        words::of_job(job, own),
        words::signal(crash.signal),
        words::duration(held.wait)
    ));
    let report = match &crash.stack.frames {
        Ok(frames) => report.details(frame_lines(frames, crash.stack.gap.as_ref())),
        Err(why) => report.detail(format!("no stack: {why}")),
    };
    report.advice(format!(
        "rankrun attach --namespace {run} --job {job} --rank {rank}"
    ))
}
