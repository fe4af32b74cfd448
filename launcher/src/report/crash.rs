//! A rank that is held where it crashed.

use client::{HeldRank, JobId};

use super::stuck::frame_lines;
use super::{Report, words};

const INNERMOST: usize = 32;
const OUTERMOST: usize = 8;

/// A stack that has overflowed would fill the screen.
fn abridged(mut lines: Vec<String>) -> Vec<String> {
    let middle = INNERMOST..lines.len().saturating_sub(OUTERMOST);
    if middle.len() > 1 {
        let gap = format!("  ({} more)", middle.len());
        lines.splice(middle, [gap]);
    }
    lines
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
        Ok(frames) => report.details(abridged(frame_lines(frames, crash.stack.gap.as_ref()))),
        Err(why) => report.detail(format!("no stack: {why}")),
    };
    report.advice(format!(
        "rankrun attach --namespace {run} --job {job} --rank {rank}"
    ))
}
