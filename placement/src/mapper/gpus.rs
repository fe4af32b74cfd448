//! Hands out one node's GPUs, each to one rank.

use crate::{CpuSet, Object, Topology};

pub struct Gpus<'a> {
    topology: &'a Topology,
    each: usize,
    free: Vec<u16>,
}

impl<'a> Gpus<'a> {
    pub fn new(topology: &'a Topology, each: u16, is_taken: impl Fn(u16) -> bool) -> Self {
        let count = if each == 0 {
            0
        } else {
            topology.gpus().len() as u16
        };
        Self {
            topology,
            each: each.into(),
            free: (0..count).filter(|&gpu| !is_taken(gpu)).collect(),
        }
    }

    /// How many ranks can have theirs.
    pub fn room(&self) -> u32 {
        self.free
            .len()
            .checked_div(self.each)
            .map_or(u32::MAX, |room| room as u32)
    }

    fn cpus(&self, gpu: u16) -> &'a CpuSet {
        &self.topology.gpus()[usize::from(gpu)].cpus
    }

    /// Where the next rank should run: beside the first free GPU, passing over those with no free
    /// cores or too few free GPUs next to them.
    pub fn best_place(&self, has_room_in: impl Fn(&CpuSet) -> bool) -> Option<&'a CpuSet> {
        let places = self.free.iter().map(|&gpu| self.cpus(gpu));
        places.clone().min_by_key(|&place| {
            let together = places.clone().filter(|&other| other == place).count();
            (!has_room_in(place), together < self.each)
        })
    }

    /// Takes a rank's GPUs: the free ones nearest to `cpus`.
    pub fn take_nearest(&mut self, cpus: &CpuSet) -> Vec<u16> {
        if self.each == 0 {
            return Vec::new();
        }
        let packages = self.topology.objects(Object::Package).iter();
        let packages: CpuSet = packages
            .filter(|package| package.intersects(cpus))
            .collect();
        let mut nearest = self.free.clone();
        nearest.sort_by_key(|&gpu| {
            let place = self.cpus(gpu);
            (
                place != cpus,
                !place.intersects(cpus),
                !place.intersects(&packages),
                place.len(),
            )
        });
        nearest.truncate(self.each);
        nearest.sort_unstable();
        self.free.retain(|gpu| !nearest.contains(gpu));
        nearest
    }
}
