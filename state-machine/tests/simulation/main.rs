//! The real state machine, driven by seeded worlds on a virtual clock.
//!
//! Each world has its own tree, jobs, delays and faults. Its ranks and tools speak PMI-1 and PMIx
//! to the real server.
//! `SEEDS=FIRST..END` picks the worlds, and a failure names its seed. `VERBOSE=1` prints
//! every event.

mod client;
mod coverage;
mod dvm;
mod network;
mod node;
mod pmix;
mod rank;
mod relay;
mod requests;
mod restarts;
mod scale;
mod scenario;
mod scheduler;
mod script;
mod tool;
mod world;

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Mutex;
use std::time::Duration;
use std::{iter, thread};

use coverage::Coverage;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else {
        return 0..3000;
    };
    let (first, end) = text.split_once("..").expect("SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn every_job_ends_once_with_its_output_and_ends_no_unrelated_job() {
    let (coverage, unrun) = (Mutex::new(Coverage::default()), Mutex::new(seeds()));
    let fails = |&seed: &u64| {
        catch_unwind(|| scenario::run(seed))
            .map(|world| coverage.lock().unwrap().add(&world))
            .is_err()
    };
    let failures = || {
        let seeds = iter::from_fn(|| unrun.lock().unwrap().next());
        Vec::from_iter(seeds.filter(fails).take(5))
    };
    let failed = thread::scope(|scope| {
        let cpus = thread::available_parallelism().unwrap().get();
        let threads = Vec::from_iter((0..cpus).map(|_| scope.spawn(failures)));
        Vec::from_iter(threads.into_iter().flat_map(|it| it.join().unwrap()))
    });
    assert_eq!(failed, [], "these seeds failed");
    let coverage = coverage.into_inner().unwrap();
    println!("{coverage:#?}");
    if seeds().count() >= 1000 {
        coverage.assert_every_kind_happened();
    }
}

#[test]
fn a_stalled_daemon_that_was_given_up_takes_no_child_from_the_head() {
    // The stall has to begin while the order to adopt is on its way.
    let delays = (0..400).step_by(20).map(Duration::from_micros);
    let refusals = delays.map(|delay| scenario::late_adoption(delay).counts["parent refused"]);
    assert!(refusals.sum::<usize>() > 0, "no parent came too late");
}
