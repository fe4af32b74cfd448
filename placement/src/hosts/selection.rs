//! What `-H` and hostfiles say, before it is held against the hosts of a run.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::{Host, LocalNames, Pinning};

/// The hosts that a program asks for. The default has no wish, and takes all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HostSelection {
    /// In the order written, repeats included.
    pub(super) entries: Vec<(Which, Entry)>,
    pub(super) excluded: Vec<String>,
    /// The hostfile that the entries select from.
    pub(super) hostfile: Option<Box<HostSelection>>,
    /// Its slots are for all programs that have it, as a hostfile's are.
    pub(super) shared: bool,
    pub(super) hydra: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Which {
    Named(String),
    /// `+n3`
    Nth(u32),
    /// `+e:2`, or `+e` for all that run no rank.
    Empty(Option<u32>),
}

/// What one mention says about its host.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub slots: Slots,
    pub max_slots: Option<u32>,
    pub user: Option<String>,
    pub port: Option<u16>,
    /// Hydra's `binding=`.
    pub pinning: Option<Pinning>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Slots {
    Count(u32),
    /// `name:*`
    All,
    /// A bare name in a hostfile: all its slots, or one for each line if it has several.
    Line,
    /// A bare name in a list: one slot.
    Mention,
    /// What several bare names in a list add up to.
    Mentions(u32),
}

impl Slots {
    /// `None` leaves it to the host.
    pub fn count(self) -> Option<u32> {
        match self {
            Self::Count(count) | Self::Mentions(count) => Some(count),
            Self::Mention => Some(1),
            Self::All | Self::Line => None,
        }
    }

    /// The slots of a host that is named twice.
    pub fn plus(self, other: Self) -> Self {
        let sum = self
            .count()
            .unwrap_or(1)
            .saturating_add(other.count().unwrap_or(1));
        match (self, other) {
            (Self::All, _) | (_, Self::All) => Self::All,
            (Self::Mention | Self::Mentions(_), Self::Mention) => Self::Mentions(sum),
            _ => Self::Count(sum),
        }
    }
}

impl Entry {
    pub fn new(slots: Slots) -> Self {
        Self {
            slots,
            max_slots: None,
            user: None,
            port: None,
            pinning: None,
        }
    }

    fn merge(&mut self, other: &Self) {
        self.slots = self.slots.plus(other.slots);
        self.max_slots = self.max_slots.or(other.max_slots);
        self.user = self.user.take().or_else(|| other.user.clone());
        self.port = self.port.or(other.port);
        self.pinning = self.pinning.take().or_else(|| other.pinning.clone());
    }
}

impl HostSelection {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.excluded.is_empty() && self.hostfile.is_none()
    }

    /// Adds the hosts of a repeated option.
    pub fn extend(&mut self, other: Self) {
        self.entries.extend(other.entries);
        self.excluded.extend(other.excluded);
        self.shared |= other.shared;
        self.hydra |= other.hydra;
        if let Some(hostfile) = other.hostfile {
            self.hostfile.get_or_insert_default().extend(*hostfile);
        }
    }

    /// Makes this list select from `hostfile`. If either is empty, the other stands alone.
    pub fn within(mut self, hostfile: Self) -> Self {
        if self.is_empty() {
            return hostfile;
        }
        if !hostfile.is_empty() {
            self.hostfile.get_or_insert_default().extend(hostfile);
        }
        self
    }

    /// Marks a list that was written once for several programs, so that its slots count once.
    pub fn shared(mut self) -> Self {
        self.shared = !self.is_empty();
        self
    }

    /// Gives the hosts the meaning of Hydra's `-hosts` and `-f`: a bare name takes one rank a turn,
    /// and ranks go round the list as often as needed.
    pub fn hydra(self) -> Self {
        self.in_turns(Slots::Mention).without_repeats()
    }

    /// The same for Intel's, where a bare name takes a rank for each of its slots.
    pub fn intel(self) -> Self {
        let is_file = self.shared;
        match self.in_turns(Slots::All) {
            hosts if is_file => hosts.without_repeats(),
            hosts => hosts,
        }
    }

    fn in_turns(mut self, of_bare_name: Slots) -> Self {
        self.hydra = !self.is_empty();
        for (_, entry) in &mut self.entries {
            if matches!(entry.slots, Slots::Line | Slots::Mention | Slots::All) {
                entry.slots = of_bare_name;
            }
        }
        self
    }

    /// A host that is named several times in a row has one turn.
    fn without_repeats(mut self) -> Self {
        self.entries.dedup_by(|(which, entry), (earlier, sum)| {
            let is_repeat = which == earlier && matches!(which, Which::Named(_));
            if is_repeat {
                sum.merge(entry);
            }
            is_repeat
        });
        self
    }

    /// The hosts that have a `binding=` of their own.
    pub(crate) fn pinnings(&self) -> impl Iterator<Item = (&Which, &Pinning)> {
        let files = self.hostfile.iter().flat_map(|file| &file.entries);
        (files.chain(&self.entries)).filter_map(|(which, it)| Some((which, it.pinning.as_ref()?)))
    }

    /// Rewrites every alias of this host to its one name, so that slots add up.
    pub fn normalize(&mut self, local: &LocalNames) {
        let mut names = Vec::new();
        let mut next = Some(self);
        while let Some(selection) = next {
            names.extend(
                selection
                    .entries
                    .iter_mut()
                    .filter_map(|(which, _)| which.name_mut()),
            );
            names.extend(&mut selection.excluded);
            next = selection.hostfile.as_deref_mut();
        }
        local.normalize(names.into_iter());
    }

    /// The hosts that it names outright and does not exclude, each once. A list that selects from a
    /// hostfile names the hostfile's.
    pub fn hosts(&self) -> Vec<Host> {
        let mut own = self.named();
        let mut hosts = self
            .hostfile
            .as_deref()
            .map(Self::named)
            .unwrap_or_default();
        if hosts.is_empty() {
            hosts = own;
        } else {
            // A count in the list stands in for one that the file lacks.
            own.retain(|(_, entry)| matches!(entry.slots, Slots::Count(_)));
            let counts: HashMap<_, _> = own
                .iter()
                .map(|(name, entry)| (name.to_ascii_lowercase(), entry.slots))
                .collect();
            for (name, entry) in hosts
                .iter_mut()
                .filter(|(_, entry)| entry.slots == Slots::Line)
            {
                entry.slots = counts
                    .get(&name.to_ascii_lowercase())
                    .copied()
                    .unwrap_or(Slots::Line);
            }
        }
        let hosts = hosts.into_iter().map(
            |(
                name,
                Entry {
                    slots,
                    max_slots,
                    user,
                    port,
                    ..
                },
            )| Host {
                name: name.to_owned(),
                slots: slots.count(),
                max_slots,
                user,
                port,
            },
        );
        hosts.collect()
    }

    fn named(&self) -> Vec<(&str, Entry)> {
        let excluded: HashSet<_> = self
            .excluded
            .iter()
            .map(|name| name.to_ascii_lowercase())
            .collect();
        let mut indexes = HashMap::new();
        let mut hosts: Vec<(&str, Entry)> = Vec::new();
        for (which, entry) in &self.entries {
            let Which::Named(name) = which else { continue };
            let key = name.to_ascii_lowercase();
            if !excluded.contains(&key) {
                let index = *indexes.entry(key).or_insert(hosts.len());
                match hosts.get_mut(index) {
                    Some((_, known)) => known.merge(entry),
                    None => hosts.push((name, entry.clone())),
                }
            }
        }
        hosts
    }

    /// Whether its slots are the program's own, and not shared with the job's other programs.
    pub(crate) fn adds_up(&self) -> bool {
        !self.shared && !self.hydra && self.hostfile.is_none()
    }

    pub(crate) fn is_hydra(&self) -> bool {
        self.hydra
    }

    /// Whether the hosts it selects depend on where ranks already run.
    pub(crate) fn wants_empty_hosts(&self) -> bool {
        self.entries
            .iter()
            .any(|(which, _)| matches!(which, Which::Empty(_)))
            || self
                .hostfile
                .as_deref()
                .is_some_and(Self::wants_empty_hosts)
    }
}

impl Which {
    pub fn name_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::Named(name) => Some(name),
            Self::Nth(_) | Self::Empty(_) => None,
        }
    }
}
