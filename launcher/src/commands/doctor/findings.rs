//! Reports the checks: a table of all hosts, then each fault with its remedy.

use std::time::Duration;

use client::{Cause, DaemonFailure, DaemonFault, Ending};

use super::check::HostCheck;
use super::probe::UNLIMITED;
use crate::report::table::{self, cell};
use crate::report::{Report, cause, words};
use crate::trace::analysis::explain;
use crate::trace::timeline::Phase;

const SLOW: [(Phase, Duration); 5] = [
    (Phase::NameLookup, Duration::from_secs(1)),
    (Phase::Login, Duration::from_secs(3)),
    (Phase::Connect, Duration::from_secs(1)),
    (Phase::Tunnel, Duration::ZERO),
    (Phase::Topology, Duration::from_secs(1)),
];
/// More than the 64 MiB of `/dev/shm` in a container, which a few ranks fill.
const LEAST_SPACE: u64 = 128 << 20;
const LEAST_FILES_OR_PROCESSES: u64 = 1024;
const MOST_CLOCK_OFFSET: Duration = Duration::from_secs(1);
/// How ssh says that it, and not the remote command, failed.
const SSH_FAILED: Ending = Ending::Exited(255);

/// Something that works, but is likely to slow down or break a job.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Concern {
    what: &'static str,
    remedy: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Fine,
    Warning,
    /// With the name of the check.
    Failure(&'static str),
}

impl Level {
    pub fn report(self, headline: String) -> Report {
        match self {
            Self::Fine => Report::note(headline),
            Self::Warning => Report::warning(headline),
            Self::Failure(_) => Report::error(headline),
        }
    }
}

/// The outcome of a check that follows a daemon's start.
pub struct Finding {
    pub hosts: Vec<String>,
    pub level: Level,
    pub report: Report,
}

impl Finding {
    /// It changes no host's result.
    pub fn general(report: Report) -> Self {
        Self {
            hosts: Vec::new(),
            level: Level::Fine,
            report,
        }
    }
}

/// The text, and whether a job could run on every host.
pub fn report(checks: &[HostCheck], findings: &[Finding]) -> (String, bool) {
    let header = [
        "HOST",
        "RESULT",
        "LOOKUP",
        "LOGIN",
        "CONNECT",
        "TOPOLOGY",
        "CPUS",
        "TMP",
        "SHM",
        "FILES",
        "PROCESSES",
        "MEMLOCK",
        "CLOCK",
    ];
    let levels = Vec::from_iter(checks.iter().map(|check| level(check, findings)));
    let rows = checks.iter().zip(&levels);
    let mut text = table::render(header, rows.map(|(check, level)| row(check, *level)));

    let causes = checks
        .iter()
        .filter_map(|check| Some((check, check.failure.as_ref()?)));
    let failures = causes.map(|(check, cause)| failure(check, cause));
    let concerns = checks.iter().flat_map(|check| {
        let concerns = concerns(check).into_iter();
        concerns.map(|concern| (concern, check.host.as_str()))
    });
    let warnings = words::grouped(concerns, |(concern, _)| *concern);
    let warnings = warnings.iter().map(|alike| {
        let Concern { what, remedy } = alike[0].0;
        let hosts = words::hosts(alike.iter().map(|(_, host)| *host));
        Report::warning(format!("{what} on {hosts}")).advice(remedy)
    });
    let later = findings.iter().map(|finding| finding.report.clone());
    for report in failures.chain(warnings).chain(later) {
        text += &format!("\n{}", report.render(false));
    }
    let good = levels.iter().filter(|it| **it <= Level::Warning).count();
    let all = words::count(checks.len(), "host");
    text += &format!("\n{good} of {all} can run jobs\n");
    (text, good == checks.len())
}

fn level(check: &HostCheck, findings: &[Finding]) -> Level {
    let own = match &check.failure {
        Some(cause) => Level::Failure(failed_check(cause)),
        None if concerns(check).is_empty() => Level::Fine,
        None => Level::Warning,
    };
    let findings = findings.iter().filter(|it| it.hosts.contains(&check.host));
    findings.map(|finding| finding.level).fold(own, Level::max)
}

fn row(check: &HostCheck, level: Level) -> [String; 13] {
    let HostCheck { facts, node, .. } = check;
    let time = |phase| cell(node.track.time_in(phase).map(words::elapsed));
    let limit = |value: Option<u64>, show: fn(u64) -> String| match value {
        Some(UNLIMITED) => "unlimited".to_owned(),
        value => cell(value.map(show)),
    };
    let sign = if node.clock_offset < 0 { '-' } else { '+' };
    let clock = format!("{sign}{}", words::elapsed(clock_offset(check)));
    [
        check.host.clone(),
        match level {
            Level::Fine => "ok".to_owned(),
            Level::Warning => "warning".to_owned(),
            Level::Failure(check) => format!("FAILED: {check}"),
        },
        time(Phase::NameLookup),
        time(Phase::Login),
        match node.track.time_in(Phase::Tunnel) {
            Some(_) => "through ssh".to_owned(),
            None => time(Phase::Connect),
        },
        time(Phase::Topology),
        cell(facts.cpus),
        cell(facts.scratch_space.map(words::size)),
        cell(facts.shared_memory_space.map(words::size)),
        limit(facts.open_files, |count| count.to_string()),
        limit(facts.processes, |count| count.to_string()),
        limit(facts.locked_memory, words::size),
        cell(check.failure.is_none().then_some(clock)),
    ]
}

fn clock_offset(check: &HostCheck) -> Duration {
    Duration::from_micros(check.node.clock_offset.unsigned_abs())
}

fn failed_check(cause: &Cause) -> &'static str {
    let unresolved = |failure: &DaemonFailure| {
        let mut lines = failure.stderr.iter();
        lines.any(|line| line.contains("Could not resolve"))
    };
    match cause {
        Cause::Daemon(failure) => match failure.fault {
            _ if unresolved(failure) => "name lookup",
            DaemonFault::NotRun(_) | DaemonFault::Silent(_) | DaemonFault::Ended(SSH_FAILED) => {
                "login"
            }
            DaemonFault::Ended(_) => "daemon start",
            DaemonFault::Unreachable(_) => "reachability",
        },
        Cause::NodeLost { why, .. } if cause::lacks_scratch_space(why) => "temporary space",
        Cause::NodeLost { .. } => "daemon",
        Cause::Unprepared { .. } => "temporary space",
        _ => "test job",
    }
}

fn failure(check: &HostCheck, cause: &Cause) -> Report {
    let host = &check.host;
    match cause {
        Cause::Timeout(limit) => {
            let limit = words::duration(*limit);
            Report::error(format!(
                "a short shell script on {host} did not end within {limit}"
            ))
            .advice(format!("look for a hung file system on {host}, as with df"))
        }
        _ => cause::report(cause, None, None),
    }
}

fn concerns(check: &HostCheck) -> Vec<Concern> {
    if check.failure.is_some() {
        return Vec::new();
    }
    let HostCheck { facts, node, .. } = check;
    let slow = SLOW.map(|(phase, most)| {
        let (what, remedy) = explain(phase, true);
        (node.track.time_in(phase) > Some(most), what, remedy)
    });
    let below = |value: Option<u64>, least| value.is_some_and(|value| value < least);
    let others = [
        (
            below(facts.scratch_space, LEAST_SPACE),
            "little temporary space",
            "free some, or choose another place with --tmpdir",
        ),
        (
            below(facts.shared_memory_space, LEAST_SPACE),
            "little space in /dev/shm, through which ranks talk,",
            "remove old files there, or give a container a larger --shm-size",
        ),
        (
            below(facts.open_files, LEAST_FILES_OR_PROCESSES),
            "a low limit on open files",
            "raise nofile in /etc/security/limits.conf, or ulimit -n in the shell's start-up file",
        ),
        (
            below(facts.processes, LEAST_FILES_OR_PROCESSES),
            "a low limit on processes",
            "raise nproc in /etc/security/limits.conf, or ulimit -u in the shell's start-up file",
        ),
        (
            facts.has_fabric && below(facts.locked_memory, UNLIMITED),
            "a limit on locked memory, which RDMA needs,",
            "set memlock to unlimited in /etc/security/limits.conf",
        ),
        (
            clock_offset(check) > MOST_CLOCK_OFFSET,
            "a clock that differs from this host's",
            "run chrony or another NTP client; make, munge and the ranks' own logs rely on the clocks",
        ),
    ];
    let found = slow.into_iter().chain(others).filter(|(holds, ..)| *holds);
    found
        .map(|(_, what, remedy)| Concern { what, remedy })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::super::probe::Facts;
    use super::*;

    #[test]
    fn locked_memory_matters_only_with_a_fabric_and_equal_concerns_print_once() {
        let check = |host: &str, has_fabric| HostCheck {
            host: host.into(),
            facts: Facts {
                has_fabric,
                locked_memory: Some(8 << 20),
                ..Facts::default()
            },
            ..HostCheck::default()
        };
        let (text, healthy) = report(
            &[check("a", true), check("b", false), check("c", true)],
            &[],
        );
        assert!(healthy);
        assert_eq!(text.matches("locked memory").count(), 1, "{text}");
        assert!(text.contains("which RDMA needs, on a, c\n"), "{text}");
    }
}
