//! A rank that is held where it crashed.

use client::{HeldRank, JobId, StackFrame};

use super::{Report, words};

fn frame(frame: &StackFrame) -> String {
    let function = frame.function.as_deref().unwrap_or("??");
    match &frame.source {
        Some((file, line)) => format!("{function} at {file}:{line}"),
        None => format!("{function} in {}", frame.object),
    }
}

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
        Ok(frames) => report.details(frames.iter().map(frame)),
        Err(why) => report.detail(format!("no stack: {why}")),
    };
    report.advice(format!(
        "rankrun attach --namespace {run} --job {job} --rank {rank}"
    ))
}
