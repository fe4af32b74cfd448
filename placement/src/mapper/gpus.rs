//! Hands out one node's GPUs. Where they may be shared, those with the fewest ranks go first.

use std::collections::BTreeMap;

use super::OtherJobs;
use crate::{CpuSet, Node, Object, Policy, Topology};

pub struct Gpus<'a> {
    topology: &'a Topology,
    each: usize,
    is_shared: bool,
    /// Those that the next rank may take, with how many ranks each has.
    open: BTreeMap<u16, u32>,
}

impl<'a> Gpus<'a> {
    /// `ours` has a GPU once for each rank of this job that has it.
    pub fn new(node: &'a Node, policy: &Policy, others: OtherJobs, ours: &[u16]) -> Self {
        let count = match policy.gpus_per_rank {
            0 => 0,
            _ => node.topology.gpus().len() as u16,
        };
        let (weight, mut most) = match others {
            OtherJobs::Respected => (1, 0),
            OtherJobs::OnlySlots { most_on_gpu } => (1, most_on_gpu),
            OtherJobs::Gone => (0, 0),
        };
        let theirs = |gpu| weight * node.used.ranks_on_gpu(gpu);
        // Else all its ranks would pile up on the few GPUs that were the least used.
        let shares_with_all = policy.shares_gpus && policy.oversubscribe == Some(true);
        if shares_with_all && (0..count).any(|gpu| theirs(gpu) <= most) {
            most = u32::MAX;
        }
        let load = |gpu| {
            let ours = ours.iter().filter(|&&it| it == gpu).count() as u32;
            let is_open = theirs(gpu) <= most && (ours == 0 || policy.shares_gpus);
            is_open.then(|| (gpu, ours + theirs(gpu)))
        };
        Self {
            topology: &node.topology,
            each: policy.gpus_per_rank.into(),
            is_shared: policy.shares_gpus,
            open: (0..count).filter_map(load).collect(),
        }
    }

    /// How many ranks can have theirs.
    pub fn room(&self) -> u32 {
        match self.open.len().checked_div(self.each) {
            Some(room) if room == 0 || !self.is_shared => room as u32,
            _ => u32::MAX,
        }
    }

    fn cpus(&self, gpu: u16) -> &'a CpuSet {
        &self.topology.gpus()[usize::from(gpu)].cpus
    }

    /// Where the next rank should run: beside the first of the least used GPUs, passing over those
    /// with no free cores or too few such GPUs next to them.
    pub fn best_place(&self, has_room_in: impl Fn(&CpuSet) -> bool) -> Option<&'a CpuSet> {
        let least = self.open.values().min()?;
        let least_used = self.open.iter().filter(|(_, ranks)| *ranks == least);
        let places = least_used.map(|(&gpu, _)| self.cpus(gpu));
        places.clone().min_by_key(|&place| {
            let together = places.clone().filter(|&other| other == place).count();
            (!has_room_in(place), together < self.each)
        })
    }

    /// Takes a rank's GPUs: of the least used, those nearest to `cpus`.
    pub fn take_nearest(&mut self, cpus: &CpuSet) -> Vec<u16> {
        if self.each == 0 {
            return Vec::new();
        }
        let packages = self.topology.objects(Object::Package).iter();
        let packages: CpuSet = packages
            .filter(|package| package.intersects(cpus))
            .collect();
        let mut nearest = Vec::from_iter(self.open.keys().copied());
        nearest.sort_by_key(|&gpu| {
            let place = self.cpus(gpu);
            (
                self.open[&gpu],
                place != cpus,
                !place.intersects(cpus),
                !place.intersects(&packages),
                place.len(),
            )
        });
        nearest.truncate(self.each);
        nearest.sort_unstable();
        self.open.retain(|gpu, ranks| {
            let is_taken = nearest.contains(gpu);
            *ranks += u32::from(is_taken);
            self.is_shared || !is_taken
        });
        nearest
    }
}
