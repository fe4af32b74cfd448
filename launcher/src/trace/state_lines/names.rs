//! PRRTE's names for the log's steps. One step may stand for several of its states, or for none.

use client::{DaemonStep, JobStep, ProcFault, ProcStep, StopReason};

pub const DAEMONS_WANTED: &[&str] = &[
    "PENDING ALLOCATION",
    "ALLOCATION COMPLETE",
    "PENDING DAEMON LAUNCH",
];
pub const DAEMONS_LAUNCHED: &str = "DAEMONS LAUNCHED";
pub const DAEMONS_REPORTED: &[&str] = &["ALL DAEMONS REPORTED", "VM READY"];
pub const DAEMONS_TERMINATED: &str = "DAEMONS TERMINATED";

/// A step is printed as all of its names, and read from the one that the middle column marks.
const JOB: &[(JobStep, usize, &[&str])] = &[
    (
        JobStep::Submitted,
        1,
        &[
            "PENDING INIT",
            "INIT_COMPLETE",
            "PENDING ALLOCATION",
            "ALLOCATION COMPLETE",
            "PENDING DAEMON LAUNCH",
        ],
    ),
    (JobStep::DaemonsReported, 0, DAEMONS_REPORTED),
    (JobStep::Mapping, 0, &["PENDING MAPPING"]),
    (
        JobStep::Mapped,
        0,
        &[
            "MAP COMPLETE",
            "PENDING FINAL SYSTEM PREP",
            "PENDING APP LAUNCH",
        ],
    ),
    (JobStep::LaunchSent, 0, &["SENDING LAUNCH MSG"]),
    (JobStep::Running, 1, &["JOB STARTED", "RUNNING"]),
    (JobStep::Registered, 0, &["SYNC REGISTERED"]),
    (JobStep::Ended, 0, &["NORMALLY TERMINATED"]),
    (JobStep::Notified, 1, &["NOTIFY COMPLETED", "NOTIFIED"]),
];

const STOPS: &[(StopReason, &str)] = &[
    (StopReason::MapFailed, "MAP FAILED"),
    (StopReason::DaemonFailed, "NEVER LAUNCHED"),
    (StopReason::NodeLost, "COMMUNICATION FAILURE"),
    (StopReason::Killed, "KILLED BY INTERNAL COMMAND"),
    (StopReason::Rank(ProcFault::NotStarted), "FAILED TO START"),
    (
        StopReason::Rank(ProcFault::NonZeroExit),
        "AT LEAST ONE PROCESS EXITED WITH NON-ZERO STATUS",
    ),
    (StopReason::Rank(ProcFault::Signaled), "ABORTED BY SIGNAL"),
    (StopReason::Rank(ProcFault::Aborted), "PROC CALLED ABORT"),
    (
        StopReason::Rank(ProcFault::NotFinalized),
        "TERMINATED WITHOUT SYNC",
    ),
    (StopReason::Rank(ProcFault::Refused), "ABORTED"),
    // The rest occur only in PRRTE's own logs.
    (StopReason::MapFailed, "ALLOCATION FAILED"),
    (StopReason::DaemonFailed, "CANNOT LAUNCH"),
    (StopReason::Rank(ProcFault::NotStarted), "FAILED TO LAUNCH"),
    (StopReason::Killed, "FORCED EXIT"),
];

const PROC: &[(ProcStep, &str)] = &[
    (ProcStep::Running, "RUNNING"),
    (ProcStep::Initialized, "SYNC REGISTERED"),
    (ProcStep::Reaped, "WAITPID FIRED"),
    (ProcStep::OutputEnded, "IOF COMPLETE"),
    (ProcStep::Ended, "NORMALLY TERMINATED"),
    (ProcStep::Killed, "KILLED BY INTERNAL COMMAND"),
    (ProcStep::Failed(ProcFault::NotStarted), "FAILED TO START"),
    (
        ProcStep::Failed(ProcFault::NonZeroExit),
        "EXITED WITH NON-ZERO STATUS",
    ),
    (ProcStep::Failed(ProcFault::Signaled), "ABORTED BY SIGNAL"),
    (ProcStep::Failed(ProcFault::Aborted), "CALLED ABORT"),
    (
        ProcStep::Failed(ProcFault::NotFinalized),
        "TERMINATED WITHOUT SYNC",
    ),
    (ProcStep::Failed(ProcFault::Refused), "FAILED TO CONNECT"),
    // Only in PRRTE's own logs.
    (ProcStep::Failed(ProcFault::NotStarted), "FAILED TO LAUNCH"),
];

const DAEMON: &[(DaemonStep, &str)] = &[
    (DaemonStep::Launched, "INITIALIZED"),
    (DaemonStep::Reported, "RUNNING"),
    (DaemonStep::Failed, "FAILED TO START"),
    (DaemonStep::Lost, "COMMUNICATION FAILURE"),
];

pub fn of_job(step: JobStep) -> &'static [&'static str] {
    match step {
        JobStep::Stopping(reason) => name_in(STOPS, reason),
        _ => JOB
            .iter()
            .find(|row| row.0 == step)
            .map_or(&[], |row| row.2),
    }
}

pub fn of_proc(step: ProcStep) -> &'static [&'static str] {
    name_in(PROC, step)
}

pub fn of_daemon(step: DaemonStep) -> &'static [&'static str] {
    name_in(DAEMON, step)
}

pub fn job_step(name: &str) -> Option<JobStep> {
    let row = JOB.iter().find(|(_, marked, names)| names[*marked] == name);
    row.map(|row| row.0)
        .or_else(|| step_in(STOPS, name).map(JobStep::Stopping))
}

pub fn proc_step(name: &str) -> Option<ProcStep> {
    step_in(PROC, name)
}

pub fn daemon_step(name: &str) -> Option<DaemonStep> {
    step_in(DAEMON, name)
}

fn name_in<T: PartialEq>(table: &'static [(T, &'static str)], step: T) -> &'static [&'static str] {
    let row = table.iter().find(|row| row.0 == step);
    row.map_or(&[], |row| std::slice::from_ref(&row.1))
}

fn step_in<T: Copy>(table: &[(T, &str)], name: &str) -> Option<T> {
    table.iter().find(|row| row.1 == name).map(|row| row.0)
}
