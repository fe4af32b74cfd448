//! Which lines of a file, edited or not, have yet to succeed.

use std::collections::{BTreeMap, HashMap};

use super::common::Common;
use super::file::Line;

/// Each success stands for one line with its command: the line of its number, or else, unless
/// that number is an array's index, the first that is left.
///
/// A line whose number names the output of a success gets a number that no other has.
pub fn remaining(
    mut lines: Vec<Line>,
    common: &Common,
    succeeded: &BTreeMap<usize, Vec<String>>,
) -> Vec<Line> {
    let numbers = lines.iter().map(|line| &line.number);
    let mut highest = numbers.chain(succeeded.keys()).max().copied().unwrap_or(0);
    let mut unclaimed = HashMap::<_, usize>::new();
    for command in succeeded.values() {
        *unclaimed.entry(command).or_default() += 1;
    }
    let mut claim = |command: &Vec<String>| {
        let left = unclaimed.get_mut(command).filter(|left| **left > 0);
        left.map(|left| *left -= 1).is_some()
    };
    lines.retain(|line| {
        let success = succeeded.get(&line.number);
        !success.is_some_and(|command| *command == common.command(line) && claim(command))
    });
    if common.array.is_none() {
        lines.retain(|line| !claim(&common.command(line)));
        for line in (lines.iter_mut()).filter(|line| succeeded.contains_key(&line.number)) {
            highest = highest.saturating_add(1);
            line.number = highest;
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::file;
    use super::*;

    proptest! {
        /// Each round edits the file at will, and some of its jobs succeed.
        #[test]
        fn each_line_has_a_success_or_runs_and_no_success_is_overwritten(
            rounds in prop::collection::vec(("([abc]?\n){0,8}", any::<u8>()), 1..5),
        ) {
            let common = Common { directory: "/".into(), options: Vec::new(), array: None };
            let mut succeeded = BTreeMap::<usize, Vec<String>>::new();
            for (text, luck) in rounds {
                let left = remaining(file::lines(&text), &common, &succeeded);
                for word in ["a", "b", "c"] {
                    let good = succeeded.values().filter(|it| **it == [word]).count();
                    let wanted = text.matches(word).count().saturating_sub(good);
                    prop_assert_eq!(left.iter().filter(|it| it.text == word).count(), wanted);
                }
                let mut taken = Vec::from_iter(succeeded.keys().copied());
                for (bit, line) in left.iter().enumerate() {
                    prop_assert!(!taken.contains(&line.number));
                    taken.push(line.number);
                    if luck >> bit & 1 == 1 {
                        succeeded.insert(line.number, common.command(line));
                    }
                }
            }
        }
    }
}
