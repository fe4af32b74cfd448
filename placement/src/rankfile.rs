//! Rankfiles: a host and cpus for every rank, as in `rank 0=n1 slot=1:0-2`.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::hosts::syntax::{number, parse_item, read_lines};
use crate::hosts::{Entry, Pool, Slots, Which, check_name};
use crate::{
    CpuList, CpuSet, Host, HostError, LocalNames, MAX_HOSTS, MAX_RANKS, MapError, Node, Object,
    SyntaxError,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rankfile {
    name: String,
    /// Shared, since every program of a job carries the file.
    lines: Arc<BTreeMap<u32, Line>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Line {
    pub host: Which,
    user: Option<String>,
    /// Empty leaves the rank unbound.
    cpus: Vec<Cpus>,
    /// As the kernel numbers them, in place of `cpus`.
    physical: Option<CpuSet>,
}

/// Some cpus of the node, or of each of some packages.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Cpus {
    packages: Option<Indexes>,
    units: Indexes,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Indexes {
    All,
    Some(CpuList),
}

impl Rankfile {
    /// `name` stands for the file in errors.
    pub fn parse(name: &str, text: &str) -> Result<Self, HostError> {
        let mut lines = BTreeMap::new();
        read_lines(name, text, |text, _| {
            let (rank, line) = parse_line(text)?;
            lines
                .insert(rank, line)
                .map_or(Ok(()), |_| Err(SyntaxError::RepeatedRank(rank)))
        })?;
        if lines.is_empty() {
            let cause = SyntaxError::NoRank;
            return Err(HostError::File {
                file: name.to_owned(),
                line: 1,
                cause,
            });
        }
        Ok(Self {
            name: name.to_owned(),
            lines: Arc::new(lines),
        })
    }

    /// Reads LSF's affinity file: a line for each rank, like `n1 0,1 0 2`. Memory nodes and their
    /// policy may follow the cpus. `None` if it is empty, as for a job that asked for no affinity.
    pub fn of_lsf(name: &str, text: &str) -> Result<Option<Self>, HostError> {
        let mut lines = Vec::new();
        read_lines(name, text, |text, _| {
            let mut words = text.split_whitespace();
            let host = words.next().unwrap_or_default();
            check_name(host, "host")?;
            let cpus = |list: &str| {
                list.parse()
                    .map_err(|_| SyntaxError::Expected(list.into(), "a list of cpus like 0,1"))
            };
            lines.push(Line {
                host: Which::Named(host.into()),
                user: None,
                cpus: Vec::new(),
                physical: words.next().map(cpus).transpose()?,
            });
            Ok(())
        })?;
        Ok((!lines.is_empty()).then(|| Self {
            name: name.to_owned(),
            lines: Arc::new((0..).zip(lines).collect()),
        }))
    }

    /// One more than the highest rank.
    pub fn size(&self) -> u32 {
        self.lines
            .last_key_value()
            .map_or(0, |(rank, _)| rank.saturating_add(1))
    }

    pub(crate) fn line(&self, rank: u32) -> Result<&Line, MapError> {
        self.lines.get(&rank).ok_or_else(|| MapError::RankMissing {
            file: self.name.clone(),
            rank,
        })
    }

    /// The host of each rank, as written.
    pub(crate) fn targets(&self) -> impl Iterator<Item = &Which> {
        self.lines.values().map(|line| &line.host)
    }

    /// The hosts it names, with a slot for each of their ranks.
    pub fn hosts(&self) -> Vec<Host> {
        let mut pool = Pool::default();
        for line in self.lines.values() {
            if let Which::Named(name) = &line.host {
                let host = Host {
                    name: name.clone(),
                    user: line.user.clone(),
                    slots: Some(1),
                    ..Host::default()
                };
                pool.add(host, u32::saturating_add);
            }
        }
        pool.hosts
    }

    pub(crate) fn normalize(&mut self, local: &LocalNames) {
        local.normalize(
            Arc::make_mut(&mut self.lines)
                .values_mut()
                .filter_map(|line| line.host.name_mut()),
        );
    }
}

fn parse_line(text: &str) -> Result<(u32, Line), SyntaxError> {
    let malformed = || SyntaxError::RankLine(text.into());
    let (rank, rest) = text.split_once('=').ok_or_else(malformed)?;
    let rank = rank.to_ascii_lowercase();
    let rank: u32 = number(
        rank.strip_prefix("rank").ok_or_else(malformed)?.trim(),
        "a rank",
    )?;
    if rank >= MAX_RANKS {
        return Err(SyntaxError::LargeRank(rank));
    }
    let (host, rest) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
    let (mut hosts, entry) = parse_item(host, &Entry::new(Slots::Line), MAX_HOSTS)?;
    let host = hosts
        .pop()
        .filter(|_| hosts.is_empty() && entry.slots == Slots::Line)
        .filter(|host| !matches!(host, Which::Empty(_)));
    let cpus = match rest.trim().to_ascii_lowercase().split_once('=') {
        Some(("slot" | "slots", cpus)) => parse_cpus(cpus)?,
        None if rest.is_empty() => Vec::new(),
        _ => return Err(malformed()),
    };
    Ok((
        rank,
        Line {
            host: host.ok_or_else(malformed)?,
            user: entry.user,
            cpus,
            physical: None,
        },
    ))
}

/// Reads `0,2-3`, `1:0-2`, `0:*` or `0:1;1:0-2`. After a comma, a package holds until the next is named.
fn parse_cpus(text: &str) -> Result<Vec<Cpus>, SyntaxError> {
    let indexes = |part: &str| match part.trim() {
        "*" => Ok(Indexes::All),
        list => list.parse().map(Indexes::Some).map_err(|_| {
            SyntaxError::Expected(
                text.into(),
                "a list of cores like 0-3,8, or a package and its cores like 1:0-2",
            )
        }),
    };
    let mut cpus = Vec::new();
    for group in text.split(';') {
        let mut packages = None;
        for item in group.split(',') {
            let (package, units) = item
                .split_once(':')
                .map_or((None, item), |(package, units)| (Some(package), units));
            packages = package.map(indexes).transpose()?.or(packages);
            cpus.push(Cpus {
                packages: packages.clone(),
                units: indexes(units)?,
            });
        }
    }
    Ok(cpus)
}

impl Line {
    /// The cpus that the line means on `node`, counting in cores or hardware threads.
    pub fn binding(&self, node: &Node, unit: Object) -> Result<Option<CpuSet>, MapError> {
        let topology = &node.topology;
        if let Some(cpus) = &self.physical {
            return match cpus.is_subset(topology.cpus()) {
                true => Ok(Some(cpus.clone())),
                false => Err(MapError::CpusUnusable {
                    host: node.host.name.clone(),
                    cpus: cpus.clone(),
                    usable: topology.cpus().clone(),
                }),
            };
        }
        let mut chosen = Vec::new();
        for Cpus { packages, units } in &self.cpus {
            let Some(packages) = packages else {
                chosen.extend(units.pick(topology.objects(unit), node, unit, "")?);
                continue;
            };
            for package in
                packages.pick(topology.objects(Object::Package), node, Object::Package, "")?
            {
                let inside = topology
                    .objects(unit)
                    .iter()
                    .filter(|unit| unit.intersects(&package));
                let within = format!(" in package {}", topology.owner(Object::Package, &package));
                chosen.extend(units.pick(&Vec::from_iter(inside.cloned()), node, unit, &within)?);
            }
        }
        Ok((!chosen.is_empty()).then(|| chosen.iter().collect()))
    }
}

impl Indexes {
    fn pick(
        &self,
        objects: &[CpuSet],
        node: &Node,
        object: Object,
        within: &str,
    ) -> Result<Vec<CpuSet>, MapError> {
        match self {
            Self::All => Ok(objects.to_vec()),
            Self::Some(list) => Ok(list
                .pick(objects, node, object, within)?
                .into_iter()
                .cloned()
                .collect()),
        }
    }
}
