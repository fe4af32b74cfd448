//! A run's status for programs to read. Times are in seconds.

use client::{FinishedJob, JobStatus, NodeStatus, RankState, RankStatus, StackFrame, Status, Time};
use serde_json::{Value, json};

use super::status::{awaited, job_state, kernel_state, node_state, rank_state};

pub fn status(status: &Status) -> Value {
    json!({
        "run": status.run,
        "time": since_epoch(status.at),
        "nodes": Value::from_iter(status.nodes.iter().map(node)),
        "jobs": Value::from_iter(status.jobs.iter().map(job)),
    })
}

pub fn finished(jobs: &[FinishedJob]) -> Value {
    Value::from_iter(jobs.iter().map(|job| {
        json!({
            "job": job.job,
            "command": job.command,
            "status": job.status,
            "cause": job.cause,
            "size": job.size,
            "hosts": job.hosts,
            "submitted": since_epoch(job.submitted),
            "launched": job.launched.map(since_epoch),
            "ended": since_epoch(job.ended),
            "cpu_time": job.usage.map(|it| it.cpu_time.as_secs_f64()),
            "peak_memory": job.usage.map(|it| it.peak_memory),
        })
    }))
}

fn since_epoch(time: Time) -> f64 {
    time.since(Time(0)).as_secs_f64()
}

fn node(node: &NodeStatus) -> Value {
    json!({
        "host": node.host,
        "state": node_state(node.state),
        "slots": node.slots,
        "used": node.used,
        "pid": node.pid,
    })
}

fn job(job: &JobStatus) -> Value {
    json!({
        "job": job.job,
        "parent": job.parent,
        "command": job.command,
        "state": job_state(job.state),
        "submitted": since_epoch(job.submitted),
        "launched": job.launched.map(since_epoch),
        "size": job.size,
        "ranks": Value::from_iter(job.ranks.iter().map(rank)),
    })
}

fn rank(rank: &RankStatus) -> Value {
    let inspection = rank.inspection.as_ref();
    let stack = inspection.and_then(|it| it.stack.as_ref());
    let frames = stack.and_then(|it| it.frames.as_ref().ok());
    let function = |frame: &StackFrame| frame.function.clone().unwrap_or_else(|| "??".into());
    let waiting = rank.waiting.as_ref();
    json!({
        "rank": rank.rank,
        "host": rank.host,
        "pid": rank.pid,
        "state": rank_state(rank.state),
        "exit_status": match rank.state {
            RankState::Ended(ending) => Some(ending.status()),
            _ => None,
        },
        "awaits": waiting.map(|(what, _)| awaited(what)),
        "waited": waiting.map(|(_, time)| time.as_secs_f64()),
        "process": inspection.map(|it| kernel_state(it.kernel_state)),
        "cpu_time": inspection.map(|it| it.cpu_time.as_secs_f64()),
        "resident_bytes": inspection.map(|it| it.resident_bytes),
        "stack": frames.map(|frames| Value::from_iter(frames.iter().map(function))),
        "frames": frames.map(|frames| Value::from_iter(frames.iter().map(frame))),
        "stack_error": stack.and_then(|it| it.frames.as_ref().err()),
    })
}

fn frame(frame: &StackFrame) -> Value {
    json!({
        "function": frame.function,
        "file": frame.source.as_ref().map(|(file, _)| file),
        "line": frame.source.as_ref().map(|(_, line)| line),
        "object": frame.object,
    })
}
