//! Gives libFuzzer's inputs to the target that `FUZZ_TARGET` names. `fuzz/run` starts it.

#![no_main]

mod targets;

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs, process};

use targets::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    let found = TARGETS.iter().find(|target| target.name == name);
    found.unwrap_or_else(|| {
        let names: Vec<_> = TARGETS.iter().map(|target| target.name).collect();
        eprintln!("no target is named {name:?}; try {}", names.join(", "));
        process::exit(2)
    })
});

fn plant_seeds() {
    if let Some(corpus) = env::var_os("FUZZ_CORPUS").map(PathBuf::from) {
        for (number, seed) in (TARGET.seeds)().iter().enumerate() {
            fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
        }
    }
}

libfuzzer_sys::fuzz_target!(init: plant_seeds(), |input: &[u8]| (TARGET.run)(input));
