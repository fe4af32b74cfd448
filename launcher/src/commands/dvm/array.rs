//! `--array`: one command, and a job for each index.

use std::collections::BTreeSet;
use std::str::FromStr;

use client::JobSpec;

const VARIABLE: &str = "RANKRUN_ARRAY_INDEX";
const MOST_INDEXES: usize = 1_000_000;

/// As `sbatch --array` writes them: `1-100`, `0-90:10`, `1,4,7-9`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Indexes(BTreeSet<u32>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadIndexes {
    #[error("expected indexes such as 1-100, 0-90:10 or 1,4,7-9")]
    Syntax,
    #[error("an array has at most {MOST_INDEXES} indexes")]
    TooMany,
}

impl FromStr for Indexes {
    type Err = BadIndexes;

    fn from_str(text: &str) -> Result<Self, BadIndexes> {
        let number = |text: &str| text.trim().parse::<u32>().or(Err(BadIndexes::Syntax));
        let mut indexes = BTreeSet::new();
        for item in text.split(',') {
            let (range, step) = item.split_once(':').unwrap_or((item, "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (range, step) = (number(first)?..=number(last)?, number(step)?);
            if range.is_empty() || step == 0 {
                return Err(BadIndexes::Syntax);
            }
            indexes.extend(range.step_by(step as usize).take(MOST_INDEXES + 1));
            if indexes.len() > MOST_INDEXES {
                return Err(BadIndexes::TooMany);
            }
        }
        Ok(Self(indexes))
    }
}

impl Indexes {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = usize> {
        self.0.iter().map(|&index| index as usize)
    }
}

pub fn give_index(spec: &mut JobSpec, index: usize) {
    for app in &mut spec.apps {
        (app.exports).push((VARIABLE.into(), index.to_string().into()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_steps_and_lists_give_each_index_once() {
        let expected = Indexes([0, 2, 3, 5, 10].into());
        assert_eq!("2-3, 0-12:5,3".parse(), Ok(expected));
        for bad in ["", "3-1", "1-", "-1", "1-9:0", "1-9%2", "a", "1,"] {
            assert_eq!(bad.parse::<Indexes>(), Err(BadIndexes::Syntax), "{bad}");
        }
        assert_eq!("0-4000000000".parse::<Indexes>(), Err(BadIndexes::TooMany));
    }
}
