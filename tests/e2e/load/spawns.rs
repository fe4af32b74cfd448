//! Parents that spawn over and over.

use super::{ROUNDS, check_memory, count};
use crate::harness::{Mpi, Script};
use crate::steps::{Site, with_mpi, with_pmix};

struct Parents {
    /// The program and its first steps.
    start: &'static str,
    /// The steps of one spawn, whose two children each print a line.
    spawn: &'static str,
    furnish: fn(Script) -> Script,
}

const PLAIN: Parents = Parents {
    start: "./pmix_steps alone",
    spawn: "spawn 2 [ parent-alone connect say child disconnect ] connect disconnect",
    furnish: with_pmix,
};

const OPEN_MPI: Parents = Parents {
    start: "./mpi_steps alone",
    spawn: "spawn 2 [ say child leave ] leave",
    furnish: |script| with_mpi(script, Mpi::OpenMpi5),
};

impl Parents {
    fn spawn_often(&self, parents: u32, total: u32) {
        let Self { start, spawn, .. } = self;
        let each = total.div_ceil(parents * ROUNDS);
        let spawns = each * parents * ROUNDS;
        for site in Site::all() {
            let script = site.script(&format!(
                r#"measure='are_alone() {{ (($(pgrep -c _steps$) == {parents})); }}
                    await are_alone; . "$TESTS/e2e/load/measure.sh"'
                run -n {parents} --oversubscribe --map-by node {start} repeat {ROUNDS} \
                    [ repeat {each} [ {spawn} ] fence on 0 [ sh "$measure" ] fence ] | uniq -c | xargs
                echo "$SECONDS s, $(<descriptors) descriptors" >summary"#
            ));
            let outcome = (self.furnish)(script).timeout(180 + total).run();
            outcome.lines([format!("{} child", 2 * spawns)]);
            print!("{spawns} spawns in {}", outcome.file("summary"));
            check_memory(&outcome, if site == Site::OneNode { 1 } else { 3 });
        }
    }
}

#[test]
fn spawns_in_turn_leave_the_daemons_flat() {
    PLAIN.spawn_often(1, count("SPAWNS", 50));
}

#[test]
fn sixteen_parents_that_spawn_at_once_each_meet_their_own_children() {
    PLAIN.spawn_often(16, count("SPAWNS", 80));
}

#[test]
#[ignore = "a soak"]
fn open_mpi_spawns_in_turn() {
    OPEN_MPI.spawn_often(1, count("SPAWNS", 1000));
}

#[test]
#[ignore = "a soak"]
fn sixteen_open_mpi_parents_spawn_at_once() {
    OPEN_MPI.spawn_often(16, count("SPAWNS", 640));
}
