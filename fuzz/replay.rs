//! Runs the fuzz targets without a fuzzer: on their seeds, on what fuzzing once found, and on seeds
//! with seeded damage.

mod targets;

use std::path::Path;
use std::{fs, thread};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use targets::{TARGETS, Target};

/// Each target on a thread that bears its name.
fn with_each_target(check: fn(&Target)) {
    thread::scope(|scope| {
        for target in TARGETS {
            let thread = thread::Builder::new().name(target.name.into());
            thread.spawn_scoped(scope, move || check(target)).unwrap();
        }
    });
}

/// A seed in which a few short stretches are replaced.
fn damaged(seeds: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![0..4u8, b'0'..=b'9', any::<u8>()];
    let splices = vec((any::<Index>(), 0..3usize, vec(byte, 0..3)), 1..4);
    (select(seeds), splices).prop_map(|(mut input, splices)| {
        for (place, length, bytes) in splices {
            let start = place.index(input.len() + 1);
            input.splice(start..input.len().min(start + length), bytes);
        }
        input
    })
}

#[test]
fn every_parser_takes_its_seeds_and_past_findings() {
    with_each_target(|target| {
        let findings = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/findings");
        let files = fs::read_dir(findings.join(target.name)).into_iter();
        let found = (files.flatten()).map(|file| fs::read(file.unwrap().path()).unwrap());
        for input in found.chain((target.seeds)()) {
            (target.run)(&input);
        }
    });
}

#[test]
fn no_parser_panics_on_damaged_input() {
    with_each_target(|target| {
        let mut runner = TestRunner::new(Config {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        });
        let outcome = runner.run(&damaged((target.seeds)()), |input| {
            (target.run)(&input);
            Ok(())
        });
        outcome.unwrap();
    });
}
