//! A monitor of resource usage: what it asks for, and its samples under PMIx's keys.

use super::monitor::MONITOR;
use super::refusal::refusal;
use super::{Caller, Code, Outcome};
use crate::wire::{Info, Infos, Int, Kind, Reader};
use crate::{NodeSamples, Resource, Sample, SampledNodes, Server, Value};

const PROCESS_MEMORY: [&str; 4] = ["vsize", "pkvsize", "rss", "pss"];
const LOAD: [&str; 3] = ["la", "la5", "la15"];
const NODE_MEMORY: [&str; 8] = [
    "mtot", "mfree", "mbuf", "mcache", "mswpc", "mswpt", "mswpfree", "mmap",
];
const DISK: [&str; 11] = [
    "rdscomp", "rdsmrgd", "rdsct", "rdms", "wtscomp", "wtsmrgd", "wtsct", "wtms", "ios", "ioms",
    "iowght",
];
const NETWORK: [&str; 6] = ["rcb", "rcp", "rcerr", "sntb", "sntp", "snterr"];

#[derive(Clone)]
pub struct UsageRequest {
    pub resource: Resource,
    pub nodes: SampledNodes,
    /// The names of disks or interfaces. None means all.
    devices: Vec<String>,
    /// The keys of the figures. None means all.
    wanted: Vec<String>,
}

/// The directive's list, if it is there.
fn list<T>(
    directives: &Infos,
    key: &str,
    read: impl Fn(&Value) -> Option<Vec<T>>,
) -> Outcome<Option<Vec<T>>> {
    let why = || format!("the value of {key:?} is not a list of targets");
    let wrong = || refusal(Code::BAD_PARAMETER, MONITOR, why());
    (directives.get(key).map(|it| read(it).ok_or_else(wrong))).transpose()
}

fn figures<T>(
    keys: &[&'static str],
    numbers: impl IntoIterator<Item = T>,
    value: fn(T) -> Value,
) -> Vec<(&'static str, Value)> {
    (keys.iter().copied().zip(numbers.into_iter().map(value))).collect()
}

fn megabytes(bytes: u64) -> Value {
    Value::float(bytes as f32 / (1 << 20) as f32)
}

fn counter(count: u64) -> Value {
    Value::number(Kind::UINT64, count)
}

impl Server {
    /// As under PRRTE, no targets mean the caller's node, and an empty list of them means all.
    pub(super) fn usage_request(
        &self,
        caller: Caller,
        what: &Info,
        directives: &Infos,
    ) -> Outcome<UsageRequest> {
        let strings = |key| {
            list(directives, key, |it| {
                it.elements(Kind::STRING, Reader::string)
            })
        };
        let ids = |value: &Value| value.elements(Kind::UINT32, |it| it.int(Int::U32));
        let procs = list(directives, "pmix.monitor.tgtproc", Value::as_names)?;
        let nodes = match (
            strings("pmix.monitor.tgtnode")?,
            list(directives, "pmix.monitor.tgtndids", ids)?,
        ) {
            _ if directives.is_set("pmix.monitor.local") => SampledNodes::Own,
            (Some(names), _) if !names.is_empty() => SampledNodes::Named(names),
            (_, Some(ids)) if !ids.is_empty() => SampledNodes::Numbered(ids),
            (None, None) if procs.is_none() => SampledNodes::Own,
            _ => SampledNodes::All,
        };
        let (resource, devices) = match &*what.key {
            "pmix.monitor.presuse" => {
                let members = self.members(caller, &procs.unwrap_or_default())?;
                (Resource::Processes(members), None)
            }
            "pmix.monitor.ndresuse" => (Resource::Node, None),
            "pmix.monitor.dkresuse" => (Resource::Disks, strings("pmix.monitor.tgtdks")?),
            "pmix.monitor.netresuse" => (Resource::Networks, strings("pmix.monitor.tgtnets")?),
            key => {
                let why = format!("{key:?} is not supported");
                return Err(refusal(Code::NOT_SUPPORTED, MONITOR, why));
            }
        };
        let wanted = what.value.as_infos().into_iter().flatten();
        Ok(UsageRequest {
            resource,
            nodes,
            devices: devices.unwrap_or_default(),
            wanted: wanted.map(|info| info.key).collect(),
        })
    }

    pub(super) fn usage_infos(&self, request: &UsageRequest, found: &[NodeSamples]) -> Vec<Info> {
        let samples = (found.iter()).flat_map(|node| node.samples.iter().map(move |it| (node, it)));
        (samples.filter_map(|(node, sample)| self.usage_info(request, node, sample))).collect()
    }

    /// What the sample is of comes first.
    fn usage_info(
        &self,
        request: &UsageRequest,
        node: &NodeSamples,
        sample: &Sample,
    ) -> Option<Info> {
        let mut infos = Vec::new();
        let mut name = |key, value| infos.push(Info::new(key, value));
        let (family, figures) = match sample {
            Sample::Process {
                proc,
                pid,
                command,
                state,
                cpu_time,
                priority,
                threads,
                cpu,
                memory,
            } => {
                name("pmix.procid", Value::name(&self.name_of((*proc).into())));
                name("pmix.ppid", Value::number(Kind::PID, *pid));
                name("pmix.cmd.line", Value::text(command));
                let others = vec![
                    ("osstate", Value::text(state.to_string())),
                    ("time", Value::duration(*cpu_time)),
                    ("pri", Value::number(Kind::INT32, *priority)),
                    ("nthr", Value::number(Kind::UINT16, *threads)),
                    ("cpu", Value::number(Kind::UINT16, *cpu)),
                ];
                let memory = figures(&PROCESS_MEMORY, *memory, megabytes);
                ("proc", [others, memory].concat())
            }
            Sample::Node { load, memory } => {
                let memory = figures(&NODE_MEMORY, *memory, megabytes);
                (
                    "node",
                    [figures(&LOAD, *load, Value::float), memory].concat(),
                )
            }
            Sample::Disk(id, _) | Sample::Network(id, _)
                if !request.devices.is_empty() && !request.devices.contains(id) =>
            {
                return None;
            }
            Sample::Disk(id, counters) => {
                name("pmix.disk.id", Value::text(id));
                ("disk", figures(&DISK, *counters, counter))
            }
            Sample::Network(id, counters) => {
                name("pmix.net.id", Value::text(id));
                ("net", figures(&NETWORK, *counters, counter))
            }
            Sample::File(_) => return None,
        };
        name("pmix.hname", Value::text(&node.host));
        name("pmix.nodeid", Value::number(Kind::UINT32, node.node));
        let info = |(key, value)| Info::new(&format!("pmix.{family}.{key}"), value);
        let is_wanted = |it: &Info| request.wanted.is_empty() || request.wanted.contains(&it.key);
        infos.extend(figures.into_iter().map(info).filter(is_wanted));
        infos.push(info(("samptime", Value::number(Kind::TIME, node.time))));
        Some(info(("res", Value::infos(&infos))))
    }
}
