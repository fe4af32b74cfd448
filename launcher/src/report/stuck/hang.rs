//! The report on a job that has made no progress.

use std::time::Duration;

use client::{OnHang, Status};

use super::{Report, silent_nodes, stacks, words};

const PLACES_SHOWN: usize = 16;
const STACKS_SHOWN: usize = 4;

pub fn report(quiet: Duration, what_follows: OnHang, status: &Status) -> Report {
    let sequel = match what_follows {
        OnHang::Report => "; it keeps running",
        OnHang::End | OnHang::Restart => "",
    };
    let quiet = words::duration(quiet);
    let headline = format!("the job has made no progress for {quiet}{sequel}");
    // A node that does not answer is odder than any rank.
    let mut report = Report::warning(headline).details(silent_nodes(status));
    for job in &status.jobs {
        if status.jobs.len() > 1 {
            report = report.detail(format!("job {} ({}):", job.job, job.command));
        }
        report = report.details(stacks::places(job, PLACES_SHOWN));
        report = report.details(stacks::first_stacks(job, STACKS_SHOWN));
    }
    match what_follows {
        _ if status.jobs.iter().any(stacks::lack_lines) => {
            report.advice("build the program with -g, for files and lines")
        }
        OnHang::Report => report.advice("--on-hang end, so that such a job frees its nodes"),
        OnHang::End | OnHang::Restart => report,
    }
}
