//! Hydra's `-bind-to` and `-map-by`.

use std::iter::repeat_n;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Host, Pinning};
use crate::policy_syntax::{choose, count, with_objects};
use crate::{CpuSet, MAX_RANKS_PER_NODE, MapError, Object, WordError};

/// Several objects in a row, as in `core:4`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Objects {
    /// `None` is the whole machine.
    pub object: Option<Object>,
    pub count: u32,
}

impl FromStr for Objects {
    type Err = WordError;

    fn from_str(text: &str) -> Result<Self, WordError> {
        let (word, number) = text.split_once(':').unwrap_or((text, "1"));
        let choices = with_objects(&[("machine", None)], Some);
        Ok(Self {
            object: choose(word, "an object", &choices)?,
            count: count(number, "a count of objects")?,
        })
    }
}

impl From<Objects> for Pinning {
    fn from(bind: Objects) -> Self {
        Self::Objects { bind, map: bind }
    }
}

pub fn binding(text: &str) -> Result<Pinning, WordError> {
    if let Some(lists) = text.strip_prefix("user:") {
        return user_lists(lists);
    }
    if let Some(rest) = text.strip_prefix("gpu") {
        let (only, number) = rest.split_once(':').unwrap_or((rest, "1"));
        let incomplete = |_| WordError::Incomplete(text.to_owned(), "gpu, gpu1 or gpu:2");
        let only = (!only.is_empty()).then(|| only.parse().map_err(incomplete));
        return Ok(Pinning::Gpus {
            only: only.transpose()?,
            count: count(number, "a count of GPUs")?,
        });
    }
    match text {
        "none" => Ok(Pinning::Unbound),
        "rr" => Ok(Pinning::RoundRobin),
        _ => text.parse::<Objects>().map(Pinning::from),
    }
}

/// Reads `0+2,4-7,1x2`, where `x2` stands for two ranks.
fn user_lists(text: &str) -> Result<Pinning, WordError> {
    let mut lists = Vec::new();
    for item in text.split(',') {
        let (cpus, times) = item.split_once('x').unwrap_or((item, "1"));
        let cpus: CpuSet = cpus.replace('+', ",").parse()?;
        if cpus.is_empty() {
            let text = format!("user:{text}");
            return Err(WordError::Incomplete(text, "user:0+1,2-3"));
        }
        lists.extend(repeat_n(cpus, count(times, "a number of ranks")? as usize));
        lists.truncate(MAX_RANKS_PER_NODE as usize);
    }
    Ok(Pinning::Lists {
        lists,
        wraps: false,
    })
}

/// A host's objects of one kind, and how many go together.
struct Level<'a> {
    objects: &'a [CpuSet],
    count: usize,
    /// The cpus of so many objects.
    width: usize,
}

impl<'a> Level<'a> {
    fn new(Objects { object, count }: Objects, host: &'a Host) -> Result<Self, MapError> {
        let all = host.topology.cpus();
        let objects = object.map_or(Ok(std::slice::from_ref(all)), |it| host.objects(it))?;
        if let Some(unit) = object
            && count as usize > objects.len()
        {
            return Err(MapError::Cpus {
                ranks: host.ranks as u32,
                width: count,
                unit,
                room: 0,
                hosts: host.name.to_owned(),
            });
        }
        let count = (count as usize).clamp(1, objects.len());
        Ok(Self {
            objects,
            count,
            width: all.len() / objects.len() * count,
        })
    }

    /// `count` objects from `first` on, round the end, passing over those outside `within`.
    fn run(&self, first: usize, within: &CpuSet) -> CpuSet {
        let (before, after) = self.objects.split_at(first % self.objects.len());
        let inside = (after.iter().chain(before)).filter(|object| object.intersects(within));
        inside.take(self.count).collect()
    }
}

/// Ranks go round the groups of `map`, and each is bound to the next objects of `bind` in its group.
pub fn bindings(bind: Objects, map: Objects, host: Host) -> Result<Vec<CpuSet>, MapError> {
    let (bind, map) = (Level::new(bind, &host)?, Level::new(map, &host)?);
    let (all, threads) = (host.topology.cpus(), host.objects(Object::HwThread)?);
    let objects = map.objects.len();
    let groups = (1..=objects).find(|groups| groups * map.count % objects == 0);
    let groups = groups.unwrap_or(objects);
    let of_rank = |rank: usize| {
        let first = rank % groups * map.count % objects;
        let group = map.run(first, all);
        let inside = Vec::from_iter(threads.iter().filter(|cpu| cpu.intersects(&group)));
        let start = inside
            .iter()
            .position(|cpu| cpu.intersects(&map.objects[first]));
        let (passed, within) = match bind.width < map.width {
            true => (rank / groups * bind.width, &group),
            false => (0, all),
        };
        let cpu = inside[(start.unwrap_or(0) + passed) % inside.len()];
        let holder = bind.objects.iter().position(|it| it.intersects(cpu));
        bind.run(holder.unwrap_or(0), within)
    };
    Ok((0..host.ranks).map(of_rank).collect())
}

pub fn beside_gpus(count: u32, only: Option<u32>, host: Host) -> Result<Vec<CpuSet>, MapError> {
    let all = host.topology.gpus();
    let gpus = only.map_or(Some(all), |only| all.get(only as usize..=only as usize));
    let groups = gpus.unwrap_or_default().chunks_exact(count.max(1) as usize);
    let places = groups.map(|gpus| host.usable(&gpus.iter().map(|gpu| &gpu.cpus).collect()));
    match places.collect::<Result<Vec<_>, _>>()? {
        places if places.is_empty() => Err(MapError::NoSuchGpu {
            host: host.name.to_owned(),
            count: all.len(),
        }),
        places => Ok(places),
    }
}
