//! Many jobs and many runs, none of which may hang, lose a line or leave anything.
//!
//! Variables set the counts, as in `SPAWNS=1000 cargo test --test e2e load:: -- --nocapture`.

mod dvm;
mod soak;
mod spawns;

use std::collections::BTreeMap;

use crate::harness::Outcome;

/// The daemons are measured after each.
const ROUNDS: u32 = 5;
/// Allocators keep the most that was ever needed at once, which varies from round to round.
const MOST_GROWTH_KIB: u64 = 2048;

fn count(variable: &str, default: u32) -> u32 {
    std::env::var(variable).map_or(default, |text| text.parse().expect(variable))
}

/// Compares what `measure.sh` found in each round with the second, when the daemons are warm.
fn check_memory(outcome: &Outcome, daemons: usize) {
    let text = outcome.file("sizes");
    let mut sizes = BTreeMap::<_, Vec<u64>>::new();
    for (process, size) in text.lines().filter_map(|line| line.split_once(' ')) {
        sizes
            .entry(process)
            .or_default()
            .push(size.parse().unwrap());
    }
    let complaint = format!("expected {daemons} daemons with keepers:\n{text}");
    outcome.check(sizes.len() == 2 * daemons, complaint);
    for (process, sizes) in &sizes {
        println!("{process}: {sizes:?} KiB");
        let is_flat = sizes.iter().all(|&size| size <= sizes[1] + MOST_GROWTH_KIB);
        outcome.check(is_flat, format!("{process} grew"));
    }
}
