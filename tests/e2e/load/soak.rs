//! The same launch over and over. The full soak is:
//!
//! ```text
//! SOAK_RUNS_ON_1=2000 SOAK_RUNS_ON_4=500 SOAK_RUNS_ON_32=300 cargo test --test e2e soak
//! ```

use super::count;
use crate::harness::{Mpi, Need, Script, Testbed, sh};
use crate::hosts::{greetings, names};

/// They share the runs. MPICH 4 is left out, since across nodes it can hang in its own finalize.
const LIBRARIES: [Mpi; 3] = [Mpi::OpenMpi4, Mpi::OpenMpi5, Mpi::Mpich5];
/// A run that takes longer counts as hung.
const SECONDS_A_RUN: u32 = 120;

struct Soak<'a> {
    runs: u32,
    at_once: u32,
    arguments: &'a str,
    lines: Vec<String>,
}

/// A busy machine may earn this warning.
fn is_slowness(line: &str) -> bool {
    line.starts_with("rankrun: warning: after 5 s, no daemon has reported")
}

impl Soak<'_> {
    /// Every run must write exactly the lines, and succeed.
    fn run(mut self, furnish: impl FnOnce(Script) -> Script) {
        let Self { runs, at_once, .. } = self;
        let launch = format!("timeout -k 20 {SECONDS_A_RUN} rankrun {}", self.arguments);
        let script = sh(format!(
            r#"seq {runs} | xargs -P {at_once} -n 1 sh -c '{launch} >run.$0 2>&1; echo "status $?" >>run.$0'"#
        ));
        let seconds = (SECONDS_A_RUN + 20) * runs.div_ceil(at_once);
        let outcome = furnish(script).timeout(seconds).run();
        outcome.ok();
        self.lines.push("status 0".into());
        self.lines.sort();
        let is_wrong = |text: &String| {
            let mut found: Vec<_> = text.lines().filter(|line| !is_slowness(line)).collect();
            found.sort();
            found != self.lines
        };
        let texts = (1..=runs).map(|run| outcome.file(&format!("run.{run}")));
        let wrong: Vec<_> = texts.filter(is_wrong).collect();
        let (failed, shown) = (wrong.len(), wrong[..wrong.len().min(5)].join("---\n"));
        assert!(failed == 0, "{failed} of {runs} went wrong:\n{shown}");
    }
}

#[test]
fn mpi_runs_on_one_node_sixteen_at_a_time() {
    let greeting = |rank| format!("rank {rank} of 2, sum 3, 2 on this node");
    for mpi in LIBRARIES.into_iter().filter(Need::is_met) {
        let soak = Soak {
            runs: count("SOAK_RUNS_ON_1", 48).div_ceil(LIBRARIES.len() as u32),
            at_once: 16,
            arguments: "-n 2 --oversubscribe ./hello",
            lines: (0..2).map(greeting).collect(),
        };
        soak.run(|script| script.program(mpi, "hello"));
    }
}

#[test]
fn mpi_runs_across_four_nodes() {
    needs!(Testbed);
    for mpi in LIBRARIES.into_iter().filter(Need::is_met) {
        let soak = Soak {
            runs: count("SOAK_RUNS_ON_4", 6).div_ceil(LIBRARIES.len() as u32),
            at_once: 2,
            arguments: "-H node[1-4] ./hello",
            lines: greetings(4).collect(),
        };
        soak.run(|script| script.program(mpi, "hello").nodes(4));
    }
}

#[test]
fn launches_on_thirty_two_nodes() {
    needs!(Testbed);
    let soak = Soak {
        runs: count("SOAK_RUNS_ON_32", 1),
        at_once: 1,
        arguments: "-H node[1-32] hostname",
        lines: names(32).collect(),
    };
    soak.run(|script| script.nodes(32));
}
