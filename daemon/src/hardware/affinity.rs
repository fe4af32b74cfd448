//! Affinity masks, and which cpus beyond its own mask a daemon may use.

use std::{env, iter};

use nix::unistd::getpid;
use placement::CpuSet;

use crate::os::processes::{self, Environment};

/// The part of the cgroup's cpus that is this job's.
///
/// Without cgroups, Slurm keeps the jobs of a node apart by their masks alone. The job's cpus are
/// then those of our ancestors inside it, and of the other tasks of their steps.
pub(super) fn allocated(allowed: CpuSet) -> CpuSet {
    let granted = env::var("SLURM_CPUS_ON_NODE").ok();
    let granted = granted.and_then(|count| count.parse::<usize>().ok());
    if granted.is_none_or(|granted| granted >= allowed.len()) {
        return allowed;
    }
    let mut cpus = CpuSet::default();
    for pid in iter::once(getpid()).chain(processes::ancestors()) {
        let environment = Environment::of(pid);
        if environment.get("SLURM_CPUS_ON_NODE").is_none() {
            break;
        }
        cpus.add(&processes::affinity(pid).unwrap_or_default());
        cpus.add(&of_tasks(
            environment.get("SLURM_CPU_BIND_LIST").unwrap_or(""),
        ));
    }
    cpus.intersection(&allowed)
}

/// Reads a list of masks, such as `0x03,0x0C`.
fn of_tasks(list: &str) -> CpuSet {
    let masks = list.split(',').filter_map(|mask| mask.strip_prefix("0x"));
    let digits =
        masks.flat_map(|mask| (0..).zip(mask.chars().rev().map_while(|it| it.to_digit(16))));
    let cpus = digits.flat_map(|(place, digit): (u32, u32)| {
        let bits = (0..4).filter(move |bit| digit >> bit & 1 == 1);
        bits.map(move |bit| 4 * place + bit)
    });
    cpus.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_masks_of_a_step_s_tasks_add_up() {
        assert_eq!(of_tasks("0x003,0x10C").to_string(), "0-3,8");
        assert!(of_tasks("").is_empty() && of_tasks("1,2").is_empty());
    }
}
