//! Signatures that are not implemented yet.
#![allow(unused_variables)]
use crate::*;
use serde::{Deserialize, Serialize};
use std::{fmt, io, net::IpAddr, str::FromStr};
macro_rules! data { ($($t:ident)*) => {$(#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)] pub struct $t {})*} }
data!(CpuSet CpuList Topology HostSelection LocalNames Rankfile);
macro_rules! errors { ($($t:ident)*) => {$(#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)] #[error("not implemented")] pub struct $t {})*} }
errors!(HostError WordError AllocationError MapError);
macro_rules! parsed { ($($t:ident)*) => {$(impl FromStr for $t { type Err = WordError; fn from_str(text: &str) -> Result<Self, WordError> { todo!() } })*} }
parsed!(CpuSet CpuList MapBy RankBy BindTo DefaultSlots);
impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        todo!()
    }
}
impl FromIterator<u32> for CpuSet {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> Self {
        todo!()
    }
}
impl CpuSet {
    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        std::iter::empty()
    }
    pub fn len(&self) -> usize {
        todo!()
    }
    pub fn is_empty(&self) -> bool {
        todo!()
    }
    pub fn contains(&self, cpu: u32) -> bool {
        todo!()
    }
    pub fn is_subset(&self, other: &Self) -> bool {
        todo!()
    }
    pub fn intersects(&self, other: &Self) -> bool {
        todo!()
    }
    pub fn union(&self, other: &Self) -> Self {
        todo!()
    }
    pub fn intersection(&self, other: &Self) -> Self {
        todo!()
    }
    pub fn difference(&self, other: &Self) -> Self {
        todo!()
    }
}
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Object {
    Package,
    Numa,
    L3Cache,
    L2Cache,
    L1Cache,
    Core,
    HwThread,
}
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum GpuVendor {
    Nvidia,
    Amd,
}
impl GpuVendor {
    pub fn variable(self) -> &'static str {
        todo!()
    }
}
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gpu {
    pub vendor: GpuVendor,
    pub device: String,
    pub cpus: CpuSet,
}
impl Topology {
    pub fn new(levels: impl IntoIterator<Item = (Object, Vec<CpuSet>)>, gpus: Vec<Gpu>) -> Self {
        todo!()
    }
    pub fn objects(&self, object: Object) -> &[CpuSet] {
        todo!()
    }
    pub fn gpus(&self) -> &[Gpu] {
        todo!()
    }
    pub fn cpus(&self) -> &CpuSet {
        todo!()
    }
    pub fn describe(&self, cpus: &CpuSet) -> String {
        todo!()
    }
}
impl HostSelection {
    pub fn from_list(list: &str) -> Result<Self, HostError> {
        todo!()
    }
    pub fn from_file(name: &str, text: &str) -> Result<Self, HostError> {
        todo!()
    }
    pub fn is_empty(&self) -> bool {
        todo!()
    }
    pub fn extend(&mut self, other: Self) {
        todo!()
    }
    /// `-H` (self) selects from the hostfile.
    pub fn within(self, hostfile: Self) -> Self {
        todo!()
    }
    /// Marks the hosts of Hydra's `-hosts` and `-f`.
    pub fn hydra(self) -> Self {
        todo!()
    }
    pub fn normalize(&mut self, local: &LocalNames) {
        todo!()
    }
    pub fn hosts(&self) -> Vec<Host> {
        todo!()
    }
}
impl LocalNames {
    pub fn new(hostname: String, addresses: Vec<IpAddr>) -> Self {
        todo!()
    }
    pub fn name(&self) -> &str {
        todo!()
    }
    pub fn matches(&self, name: &str) -> bool {
        todo!()
    }
}
impl Rankfile {
    pub fn parse(name: &str, text: &str) -> Result<Self, HostError> {
        todo!()
    }
}
impl Request {
    pub fn normalize(&mut self, local: &LocalNames) {
        todo!()
    }
}
impl Node {
    pub fn slots(&self) -> u32 {
        todo!()
    }
}
impl Usage {
    pub fn take(&mut self, share: &Share) {
        todo!()
    }
    pub fn give_back(&mut self, share: &Share) {
        todo!()
    }
    pub fn slots(&self) -> u32 {
        todo!()
    }
}
impl MapError {
    pub fn is_busy(&self) -> bool {
        todo!()
    }
}
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scheduler {
    Slurm,
    Pbs,
    Lsf,
    GridEngine,
}
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    pub scheduler: Scheduler,
    pub hosts: Vec<Host>,
}
impl Allocation {
    pub fn detect(
        var: impl Fn(&str) -> Option<String>,
        read: impl Fn(&str) -> io::Result<String>,
        allowed: impl Fn(Scheduler) -> bool,
    ) -> Result<Option<Self>, AllocationError> {
        todo!()
    }
}
pub fn pool(
    requests: &[Request],
    given: Option<Vec<Host>>,
    local: &LocalNames,
) -> Result<Vec<Host>, MapError> {
    todo!()
}
pub fn wanted(requests: &[Request], hosts: &[Host]) -> Result<Vec<usize>, MapError> {
    todo!()
}
pub fn map(requests: &[Request], nodes: &[Node]) -> Result<Map, MapError> {
    todo!()
}
