//! Sets and lists of cpus, and their text form `0-3,16-19`.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{MAX_CPU, MapError, Node, Object, WordError};

/// A set of cpus by their OS indexes. Clones share their storage. Indexes above [`MAX_CPU`] are dropped.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Vec<u64>")]
pub struct CpuSet(
    /// A bit for each cpu. The last word is never zero, so equal sets have equal words.
    Arc<Vec<u64>>,
);

impl CpuSet {
    /// The cpus in rising order.
    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.0
            .iter()
            .zip((0..).step_by(64))
            .flat_map(|(&word, base)| {
                let mut rest = word;
                std::iter::from_fn(move || {
                    let cpu = (rest != 0).then(|| base + rest.trailing_zeros())?;
                    rest &= rest - 1;
                    Some(cpu)
                })
            })
    }

    pub fn first(&self) -> Option<u32> {
        let index = self.0.iter().position(|&word| word != 0)?;
        Some(index as u32 * 64 + self.0[index].trailing_zeros())
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, cpu: u32) -> bool {
        self.word(cpu as usize / 64) >> (cpu % 64) & 1 == 1
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.pairs(other).all(|(ours, theirs)| ours & !theirs == 0)
    }

    pub fn intersects(&self, other: &Self) -> bool {
        self.pairs(other).any(|(ours, theirs)| ours & theirs != 0)
    }

    pub fn union(&self, other: &Self) -> Self {
        let mut union = self.clone();
        union.add(other);
        union
    }

    pub fn intersection(&self, other: &Self) -> Self {
        if self.is_subset(other) {
            return self.clone();
        }
        Vec::from_iter(self.pairs(other).map(|(ours, theirs)| ours & theirs)).into()
    }

    pub fn difference(&self, other: &Self) -> Self {
        if !self.intersects(other) {
            return self.clone();
        }
        Vec::from_iter(self.pairs(other).map(|(ours, theirs)| ours & !theirs)).into()
    }

    /// Adds all cpus of `other`.
    pub fn add(&mut self, other: &Self) {
        let words = Arc::make_mut(&mut self.0);
        words.resize(words.len().max(other.0.len()), 0);
        for (ours, theirs) in words.iter_mut().zip(other.0.iter()) {
            *ours |= theirs;
        }
    }

    fn word(&self, index: usize) -> u64 {
        self.0.get(index).copied().unwrap_or(0)
    }

    fn pairs(&self, other: &Self) -> impl Iterator<Item = (u64, u64)> {
        self.0
            .iter()
            .enumerate()
            .map(|(index, &word)| (word, other.word(index)))
    }
}

impl From<Vec<u64>> for CpuSet {
    fn from(mut words: Vec<u64>) -> Self {
        words.truncate(MAX_CPU as usize / 64 + 1);
        while words.last() == Some(&0) {
            words.pop();
        }
        Self(Arc::new(words))
    }
}

impl FromIterator<u32> for CpuSet {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> Self {
        let mut words = Vec::new();
        for cpu in cpus.into_iter().filter(|&cpu| cpu <= MAX_CPU) {
            let index = cpu as usize / 64;
            words.resize(words.len().max(index + 1), 0);
            words[index] |= 1 << (cpu % 64);
        }
        words.into()
    }
}

/// The union of some sets.
impl<'a> FromIterator<&'a CpuSet> for CpuSet {
    fn from_iter<I: IntoIterator<Item = &'a CpuSet>>(sets: I) -> Self {
        let mut sets = sets.into_iter();
        let mut union = sets.next().cloned().unwrap_or_default();
        sets.for_each(|set| union.add(set));
        union
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<u32> = self.iter().collect();
        for (index, run) in cpus.chunk_by(|a, b| a + 1 == *b).enumerate() {
            let comma = if index == 0 { "" } else { "," };
            write!(f, "{comma}{}", run[0])?;
            if let [_, .., last] = run {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{self}}}")
    }
}

impl FromStr for CpuSet {
    type Err = WordError;

    fn from_str(text: &str) -> Result<Self, WordError> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        Ok(text.parse::<CpuList>()?.iter().collect())
    }
}

/// Cpus as a user lists them: logical indexes, in the user's order.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CpuList(Vec<RangeInclusive<u16>>);

impl CpuList {
    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.0.iter().cloned().flatten().map(u32::from)
    }

    /// The listed ones among `objects`. The other arguments say where a missing one was looked for.
    pub(crate) fn pick<'a>(
        &self,
        objects: &'a [CpuSet],
        node: &Node,
        object: Object,
        within: &str,
    ) -> Result<Vec<&'a CpuSet>, MapError> {
        let missing = |index| MapError::NoSuchCpu {
            host: node.host.name.clone(),
            object,
            index,
            within: within.to_owned(),
            count: objects.len(),
        };
        self.iter()
            .map(|index| objects.get(index as usize).ok_or_else(|| missing(index)))
            .collect()
    }
}

impl FromStr for CpuList {
    type Err = WordError;

    fn from_str(text: &str) -> Result<Self, WordError> {
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            let range = first.trim().parse::<u16>().ok()?..=last.trim().parse().ok()?;
            (!range.is_empty()).then_some(range)
        };
        let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
        ranges
            .filter(|ranges| {
                ranges.iter().map(ExactSizeIterator::len).sum::<usize>() <= MAX_CPU as usize + 1
            })
            .map(Self)
            .ok_or_else(|| WordError::CpuList(text.to_owned()))
    }
}
