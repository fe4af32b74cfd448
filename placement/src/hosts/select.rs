//! Holds a selection against the hosts of a run: which it means, in what order, with how many slots.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use super::local::short_name;
use super::selection::{HostSelection, Slots, Which};
use crate::MapError;
use crate::error::some_names;

/// A host that a program may use. `u32::MAX` is no limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    /// Its index in the pool.
    pub node: usize,
    /// The slots that the selection asks for.
    pub asked: u32,
    /// The slots that it allows. A bare name in `-H` asks for one, but picks the host with all it has.
    pub allowed: u32,
    pub max_slots: u32,
}

impl Target {
    pub fn whole(node: usize) -> Self {
        Self {
            node,
            asked: u32::MAX,
            allowed: u32::MAX,
            max_slots: u32::MAX,
        }
    }
}

#[derive(Default)]
pub(crate) struct Selected {
    /// Each host once.
    pub targets: Vec<Target>,
    /// Each mention of a host, with its own count if it has one.
    pub lines: Vec<(Target, Option<u32>)>,
}

/// Finds the hosts of a pool by name.
pub(crate) struct HostIndex<'a> {
    names: Vec<&'a str>,
    /// Built on first use, as most jobs name no host.
    index: OnceCell<Index>,
}

#[derive(Default)]
struct Index {
    whole: HashMap<String, usize>,
    /// Dotted names without their domains; `None` where that leaves two alike.
    short: HashMap<String, Option<usize>>,
}

impl<'a> HostIndex<'a> {
    pub fn new(names: impl Iterator<Item = &'a str>) -> Self {
        Self {
            names: names.collect(),
            index: OnceCell::new(),
        }
    }

    /// A name without a domain matches one with, but two dotted names must agree throughout.
    fn lookup(&self, name: &str) -> Option<usize> {
        let index = self.index.get_or_init(|| {
            let mut index = Index::default();
            for (node, name) in self
                .names
                .iter()
                .map(|name| name.to_ascii_lowercase())
                .enumerate()
            {
                if let Some(short) = short_name(&name) {
                    index
                        .short
                        .entry(short.to_owned())
                        .and_modify(|other| *other = None)
                        .or_insert(Some(node));
                }
                index.whole.entry(name).or_insert(node);
            }
            index
        });
        let name = name.to_ascii_lowercase();
        index
            .whole
            .get(&name)
            .copied()
            .or_else(|| match short_name(&name) {
                Some(short) => index.whole.get(short).copied(),
                None => *index.short.get(&name)?,
            })
    }

    /// The host that a name or `+nN` means.
    pub fn find(&self, which: &Which) -> Result<usize, MapError> {
        let hosts = self.names.len();
        match *which {
            Which::Named(ref name) => self
                .lookup(name)
                .ok_or_else(|| unknown(name, self.names.iter().copied())),
            Which::Nth(index) if (index as usize) < hosts => Ok(index as usize),
            Which::Nth(index) => Err(MapError::RelativeHost { index, hosts }),
            Which::Empty(_) => Err(MapError::NoHosts),
        }
    }

    /// `is_empty` says whether a host runs no rank.
    pub fn select(
        &self,
        selection: &HostSelection,
        is_empty: &dyn Fn(usize) -> bool,
    ) -> Result<Selected, MapError> {
        let hostfile = selection
            .hostfile
            .as_deref()
            .map(|file| self.select(file, is_empty))
            .transpose()?;
        let excluded: HashSet<usize> = selection
            .excluded
            .iter()
            .filter_map(|name| self.lookup(name))
            .collect();
        if selection.entries.is_empty() {
            let mut selected = hostfile.unwrap_or_else(|| {
                let targets = Vec::from_iter((0..self.names.len()).map(Target::whole));
                Selected {
                    lines: targets.iter().map(|&target| (target, None)).collect(),
                    targets,
                }
            });
            selected.retain(|node| !excluded.contains(&node));
            return Ok(selected);
        }
        let outer = hostfile.as_ref().map(|file| file.targets.as_slice());
        let mut selected = self.merge(
            &self.mentions(selection, outer, &excluded, is_empty)?,
            outer,
        )?;
        selected.retain(|node| !excluded.contains(&node));
        Ok(selected)
    }

    /// Each entry's host, with its slots and its `max_slots`.
    fn mentions(
        &self,
        selection: &HostSelection,
        outer: Option<&[Target]>,
        excluded: &HashSet<usize>,
        is_empty: &dyn Fn(usize) -> bool,
    ) -> Result<Vec<Mention>, MapError> {
        // A host that is both listed and excluded never reached the pool.
        let struck: HashSet<_> = selection
            .excluded
            .iter()
            .map(|name| name.to_ascii_lowercase())
            .collect();
        let find = |which: &Which| match (which, outer) {
            (Which::Named(name), _) if struck.contains(&name.to_ascii_lowercase()) => Ok(None),
            (Which::Empty(_), _) => Ok(None),
            (&Which::Nth(index), Some(outer)) => match outer.get(index as usize) {
                Some(target) => Ok(Some(target.node)),
                None => Err(MapError::RelativeHost {
                    index,
                    hosts: outer.len(),
                }),
            },
            _ => self.find(which).map(Some),
        };
        let found: Vec<_> = selection
            .entries
            .iter()
            .map(|(which, _)| find(which))
            .collect::<Result<_, _>>()?;
        let named: HashSet<usize> = found.iter().flatten().copied().collect();
        let mut empty = (0..outer.map_or(self.names.len(), <[Target]>::len))
            .map(|index| outer.map_or(index, |outer| outer[index].node))
            .filter(|node| is_empty(*node) && !named.contains(node) && !excluded.contains(node));
        let mut mentions = Vec::new();
        for ((which, entry), node) in selection.entries.iter().zip(found) {
            mentions.extend(node.map(|node| (node, entry.slots, entry.max_slots)));
            if let Which::Empty(count) = *which {
                let nodes = Vec::from_iter(
                    empty
                        .by_ref()
                        .take(count.map_or(usize::MAX, |count| count as usize)),
                );
                let wanted = count.unwrap_or(1);
                if nodes.len() < wanted as usize {
                    return Err(MapError::EmptyHosts {
                        wanted,
                        empty: nodes.len(),
                    });
                }
                let slots = if entry.slots == Slots::Mention {
                    Slots::All
                } else {
                    entry.slots
                };
                mentions.extend(nodes.into_iter().map(|node| (node, slots, entry.max_slots)));
            }
        }
        Ok(mentions)
    }

    /// Adds up each host's mentions, within what the hostfile gives it.
    fn merge(&self, mentions: &[Mention], outer: Option<&[Target]>) -> Result<Selected, MapError> {
        let mut sums: HashMap<usize, (Slots, Option<u32>)> = HashMap::new();
        let mut order = Vec::new();
        for &(node, slots, max_slots) in mentions {
            sums.entry(node)
                .and_modify(|sum| *sum = (sum.0.plus(slots), sum.1.or(max_slots)))
                .or_insert_with(|| {
                    order.push(node);
                    (slots, max_slots)
                });
        }
        let bounds: HashMap<_, _> = outer
            .into_iter()
            .flatten()
            .map(|&target| (target.node, target))
            .collect();
        let target = |node: usize| {
            let bound = match outer {
                None => Target::whole(node),
                Some(outer) => *bounds.get(&node).ok_or_else(|| {
                    unknown(
                        self.names[node],
                        outer.iter().map(|target| self.names[target.node]),
                    )
                })?,
            };
            let (slots, max_slots) = sums[&node];
            let asked = slots.count().unwrap_or(u32::MAX).min(bound.allowed);
            Ok(Target {
                node,
                asked,
                allowed: if matches!(slots, Slots::Count(_)) {
                    asked
                } else {
                    bound.allowed
                },
                max_slots: max_slots.unwrap_or(u32::MAX).min(bound.max_slots),
            })
        };
        let lines = mentions
            .iter()
            .map(|&(node, slots, _)| Ok((target(node)?, slots.count())));
        Ok(Selected {
            lines: lines.collect::<Result<_, _>>()?,
            targets: order.into_iter().map(target).collect::<Result<_, _>>()?,
        })
    }
}

/// A host's index in the pool, and the slots and `max_slots` that one entry gives it.
type Mention = (usize, Slots, Option<u32>);

impl Selected {
    /// Whether the two go through the same hosts in the same order.
    pub fn has_same_order(&self, other: &Self) -> bool {
        let node = |target: &Target| target.node;
        self.targets
            .iter()
            .map(node)
            .eq(other.targets.iter().map(node))
    }

    pub fn retain(&mut self, keep: impl Fn(usize) -> bool) {
        self.targets.retain(|target| keep(target.node));
        self.lines.retain(|(target, _)| keep(target.node));
    }
}

fn unknown<'a>(name: &str, known: impl ExactSizeIterator<Item = &'a str>) -> MapError {
    MapError::UnknownHost {
        name: name.to_owned(),
        known: some_names(known),
    }
}
