//! What running jobs hold on a node.

use std::collections::HashMap;
use std::hash::Hash;

use crate::{CpuSet, Placed, Share};

/// Slots, cores and GPUs held on one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    slots: u32,
    // Holders are counted, since oversubscribed jobs do share.
    bindings: HashMap<CpuSet, u32>,
    gpus: HashMap<u16, u32>,
}

impl Usage {
    pub fn take(&mut self, share: &Share) {
        for rank in &share.ranks {
            self.slots += 1;
            if let Some(cpus) = held(share, rank) {
                *self.bindings.entry(cpus.clone()).or_default() += 1;
            }
            for &gpu in &rank.gpus {
                *self.gpus.entry(gpu).or_default() += 1;
            }
        }
    }

    pub fn give_back(&mut self, share: &Share) {
        for rank in &share.ranks {
            self.slots = self.slots.saturating_sub(1);
            if let Some(cpus) = held(share, rank) {
                release(&mut self.bindings, cpus);
            }
            rank.gpus
                .iter()
                .for_each(|gpu| release(&mut self.gpus, gpu));
        }
    }

    pub fn slots(&self) -> u32 {
        self.slots
    }

    /// Every cpu that some rank is bound to.
    pub(crate) fn cpus(&self) -> CpuSet {
        self.bindings.keys().collect()
    }

    pub(crate) fn ranks_on_gpu(&self, gpu: u16) -> u32 {
        self.gpus.get(&gpu).copied().unwrap_or(0)
    }
}

fn held<'a>(share: &Share, rank: &'a Placed) -> Option<&'a CpuSet> {
    rank.cpus.as_ref().filter(|_| !share.shares_cpus)
}

fn release<K: Eq + Hash>(holders: &mut HashMap<K, u32>, key: &K) {
    match holders.get_mut(key) {
        Some(count) if *count > 1 => *count -= 1,
        _ => drop(holders.remove(key)),
    }
}
