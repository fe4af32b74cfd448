//! Why a job cannot be placed, and what to try.

use crate::{CpuSet, MAX_RANKS, MAX_RANKS_PER_NODE, Object};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MapError {
    #[error("{0}\n  the job would fit if other jobs were not running")]
    Busy(Box<MapError>),
    #[error(
        "not enough slots for {ranks} rank(s): {slots} free on {hosts}\n  \
         try: fewer ranks, more slots (-H name:N, or slots=N in a hostfile), \
         --use-hwthread-cpus, or --oversubscribe"
    )]
    Slots {
        ranks: u32,
        slots: u64,
        hosts: String,
    },
    #[error(
        "not enough slots for {ranks} rank(s), even oversubscribed: {slots} free on {hosts}\n  \
         a host takes no more than its max_slots, and never more than {MAX_RANKS_PER_NODE} ranks\n  \
         try: fewer ranks, more hosts, or a higher max_slots"
    )]
    MaxSlots {
        ranks: u32,
        slots: u64,
        hosts: String,
    },
    #[error(
        "not enough cpus to bind {ranks} rank(s) to {width} {unit}(s) each: there is room for {room} on {hosts}\n  \
         try: fewer ranks or cpus per rank, --use-hwthread-cpus, --bind-to {unit}:overload-allowed, or no binding"
    )]
    Cpus {
        ranks: u32,
        width: u32,
        unit: Object,
        room: u64,
        hosts: String,
    },
    #[error(
        "not enough GPUs to give {ranks} rank(s) {each} each: there is room for {room} on {hosts}\n  \
         try: fewer ranks, --map-by device=gpu:shared, or check *_VISIBLE_DEVICES and ZE_AFFINITY_MASK"
    )]
    Gpus {
        ranks: u32,
        each: u16,
        room: u64,
        hosts: String,
    },
    #[error(
        "{ranks} rank(s) asked for, but the ranks per node or object make {room} on {hosts}\n  \
         try: a smaller -n, more hosts, or a larger count in ppr or -N"
    )]
    Pattern {
        ranks: u32,
        room: u64,
        hosts: String,
    },
    #[error(
        "{ranks} rank(s) asked for, but mapping by seq has {lines} host line(s) left\n  try: a line for every rank"
    )]
    Lines { ranks: u32, lines: usize },
    #[error("{0} ranks asked for; the limit is {MAX_RANKS} in one job")]
    TooManyRanks(u64),
    #[error("the job has no program")]
    NoProgram,
    #[error(
        "no host is left for the job\n  try: naming more hosts, or excluding fewer with ^name and NOLOCAL"
    )]
    NoHosts,
    #[error("host {name} is not among those of the allocation, hostfile or DVM: {known}")]
    UnknownHost { name: String, known: String },
    #[error("+n{index} names no host: there are {hosts}, counted from +n0")]
    RelativeHost { index: u32, hosts: usize },
    #[error("+e asks for {wanted} empty host(s), but there are {empty}")]
    EmptyHosts { wanted: u32, empty: usize },
    #[error(
        "host {host} has no {object}\n  try: another object, or --bind-to {object}:if-supported"
    )]
    NoSuchObject { host: String, object: Object },
    #[error(
        "host {host} has no {object} {index}{within}: ranks may use {count} there, counted from 0\n  \
         indexes are logical, and count only what the cgroup and affinity mask allow"
    )]
    NoSuchCpu {
        host: String,
        object: Object,
        index: u32,
        within: String,
        count: usize,
    },
    #[error(
        "the binding leaves a rank on {host} no cpu: it names [{cpus}], and ranks may use {usable}"
    )]
    CpusUnusable {
        host: String,
        cpus: CpuSet,
        usable: CpuSet,
    },
    #[error("host {host} lacks the GPUs that the binding names: it has {count}, counted from 0")]
    NoSuchGpu { host: String, count: usize },
    #[error("the cpus that the rankfile gives rank {rank} on {host} are bound to another job")]
    CpusHeld { rank: u32, host: String },
    #[error("rankfile {file} has no line for rank {rank}")]
    RankMissing { file: String, rank: u32 },
    #[error("mapping by rankfile needs a file\n  try: --map-by rankfile:file=FILE")]
    NoRankfile,
    #[error(
        "PE={width} binds each rank to {width} cpus, which contradicts --bind-to {binding}\n  \
         try: --bind-to core, or no --bind-to"
    )]
    WidthContradictsBinding { width: u32, binding: String },
}

impl MapError {
    /// The job would fit if other jobs' usage were gone.
    pub fn is_busy(&self) -> bool {
        matches!(self, Self::Busy(_))
    }
}

/// The first few names, and how many more there are.
pub(crate) fn some_names<'a>(names: impl ExactSizeIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 4;
    let more = names.len().saturating_sub(SHOWN);
    let shown = Vec::from_iter(names.take(SHOWN)).join(", ");
    if more == 0 {
        shown
    } else {
        format!("{shown} and {more} more")
    }
}
