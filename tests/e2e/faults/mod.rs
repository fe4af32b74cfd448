//! The fault matrix: each fault by ssh and under Slurm, in a job of a user without privileges.
//!
//! A test checks the status, and that the report names the first cause and its host. The harness
//! checks that nothing is left.

mod cleaners;
mod nodes;
mod phases;
mod ranks;
mod scale;
mod sites;
mod stale;
mod streams;

use crate::harness::{Mpi, Outcome, Script, sh};

const HELPERS: &str = r#". "$TESTS/e2e/faults/helpers.sh""#;

/// Prints "up", waits for the file `go` and prints "done". It keeps an orphan all the while.
const WAITER: &str = "#!/bin/bash
setsid sleep 1000 &>/dev/null &
echo up; until [[ -e go ]]; do sleep 0.05; done; echo done";

/// How daemons are started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Starter {
    Ssh,
    Slurm,
}

impl Starter {
    const BOTH: [Self; 2] = [Self::Ssh, Self::Slurm];

    /// A script on three nodes, with the functions of `helpers.sh`, `./waiter` and `./chatter`.
    fn script(self, text: &str) -> Script {
        let script = match self {
            Self::Ssh => sh(format!("{HELPERS}; by_ssh\n{text}")),
            Self::Slurm => sh(format!("{HELPERS}; under_slurm\n{text}")).slurm(),
        };
        (script.nodes(3))
            .set_up(&format!("{HELPERS}; admit_user"))
            .env("OMPI_MCA_mpi_yield_when_idle", "1")
            .executable("waiter", WAITER)
            .program(Mpi::OpenMpi4, "chatter")
    }
}

fn everywhere(text: &str) -> impl Iterator<Item = Outcome> {
    (Starter::BOTH.into_iter()).map(|starter| starter.script(text).run())
}

/// rankrun's reports, but for its warnings, begin with these words, in this order.
#[track_caller]
fn assert_reports(outcome: &Outcome, expected: &[&str]) {
    let reports = outcome.stderr.lines();
    let reports = reports.filter_map(|line| line.strip_prefix("rankrun: "));
    let reports: Vec<_> = reports.filter(|it| !it.starts_with("warning")).collect();
    let agree = reports.len() == expected.len()
        && (reports.iter().zip(expected)).all(|(report, start)| report.starts_with(start));
    outcome.check(agree, format_args!("expected the reports {expected:#?}"));
}

#[track_caller]
fn assert_node2_was_lost(outcome: &Outcome) {
    let report = "the job was ended, because node2 was lost";
    assert_reports(outcome.status(1), &[report]);
}
