//! What PMIx's monitors measure, as `/proc` tells it. Reading may block.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nix::unistd::Pid;
use pmix_server::{Resource, Sample};
use procfs::process::Process;
use procfs::{Current, DiskStat, LoadAverage, Meminfo};
use state_machine::ProcId;

use super::processes::status_field;
use super::usage::ProcessUsage;

/// What has gone or cannot be read is left out.
pub(crate) fn take(resource: &Resource, ranks: &[(ProcId, u32)]) -> Vec<Sample> {
    match resource {
        Resource::Processes(_) => ranks.iter().filter_map(process).collect(),
        Resource::Node => Vec::from_iter(node()),
        Resource::Disks => procfs::diskstats()
            .into_iter()
            .flatten()
            .map(disk)
            .collect(),
        Resource::Networks => networks(),
        Resource::File(path) => Vec::from_iter(fs::metadata(path).map(|it| {
            let nanoseconds =
                |whole: i64, part| whole.wrapping_mul(1_000_000_000).wrapping_add(part);
            Sample::File([
                it.size().cast_signed(),
                nanoseconds(it.atime(), it.atime_nsec()),
                nanoseconds(it.mtime(), it.mtime_nsec()),
            ])
        })),
    }
}

fn process(&(proc, pid): &(ProcId, u32)) -> Option<Sample> {
    let usage = ProcessUsage::of(pid)?;
    let stat = Process::new(pid.cast_signed()).ok()?.stat().ok()?;
    let processes = usage.threads.iter().filter(|it| it.id == it.process);
    let total =
        |figure: fn(Pid) -> Option<u64>| processes.clone().flat_map(|it| figure(it.id)).sum();
    Some(Sample::Process {
        proc,
        pid,
        command: stat.comm,
        state: usage.state(),
        cpu_time: usage.cpu_time,
        priority: stat.priority as i32,
        threads: usage.threads.len() as u32,
        cpu: usage.threads[0].cpu,
        memory: [
            usage.virtual_bytes,
            total(|pid| Some(status_field(pid, "VmPeak:", 10)? * 1024)),
            usage.resident_bytes,
            total(proportional_bytes),
        ],
    })
}

fn proportional_bytes(pid: Pid) -> Option<u64> {
    let rollup = Process::new(pid.as_raw()).ok()?.smaps_rollup().ok()?;
    let sums = rollup.memory_map_rollup.into_iter().next()?;
    sums.extension.map.get("Pss").copied()
}

fn node() -> Option<Sample> {
    let (load, it) = (LoadAverage::current().ok()?, Meminfo::current().ok()?);
    Some(Sample::Node {
        load: [load.one, load.five, load.fifteen],
        memory: [
            it.mem_total,
            it.mem_free,
            it.buffers,
            it.cached,
            it.swap_cached,
            it.swap_total,
            it.swap_free,
            it.mapped,
        ],
    })
}

fn disk(it: DiskStat) -> Sample {
    let counters = [
        it.reads,
        it.merged,
        it.sectors_read,
        it.time_reading,
        it.writes,
        it.writes_merged,
        it.sectors_written,
        it.time_writing,
        it.in_progress,
        it.time_in_progress,
        it.weighted_time_in_progress,
    ];
    Sample::Disk(it.name, counters)
}

fn networks() -> Vec<Sample> {
    let mut interfaces = Vec::from_iter(procfs::net::dev_status().unwrap_or_default());
    interfaces.sort_by(|one, other| one.0.cmp(&other.0));
    let sample = |(name, it): (_, procfs::net::DeviceStatus)| {
        let counters = [
            it.recv_bytes,
            it.recv_packets,
            it.recv_errs,
            it.sent_bytes,
            it.sent_packets,
            it.sent_errs,
        ];
        Sample::Network(name, counters)
    };
    interfaces.into_iter().map(sample).collect()
}
