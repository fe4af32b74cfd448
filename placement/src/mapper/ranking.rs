//! Numbers a program's ranks once they have their places.

use super::rules::Rules;
use super::target::Assignment;
use crate::{Object, RankBy};

/// The kind of object whose index the ranking needs for each rank.
pub fn object(rules: &Rules) -> Option<Object> {
    match rules.ranking? {
        RankBy::Slot | RankBy::Node => None,
        RankBy::Fill | RankBy::Span => rules.object,
        RankBy::Object { object, .. } => Some(object),
    }
}

/// The host and the index among its `assignments` of each rank, in rank order. `distributed` has each run of ranks
/// that went to one host, as that host and their number.
pub fn order(
    ranking: Option<RankBy>,
    assignments: &[Vec<Assignment>],
    distributed: &[(usize, u32)],
) -> Vec<(u32, u32)> {
    let Some(ranking) = ranking else {
        return in_distributed_order(assignments.len(), distributed);
    };
    let mut keyed = Vec::with_capacity(assignments.iter().map(Vec::len).sum());
    for (host, assignments) in (0..).zip(assignments) {
        let objects = assignments
            .iter()
            .map(|assignment| assignment.object as usize + 1)
            .max();
        let mut rounds = vec![0u32; objects.unwrap_or(0)];
        for (index, &Assignment { object, .. }) in (0..).zip(assignments) {
            // How many ranks this object had before this one.
            let round = rounds[object as usize];
            rounds[object as usize] += 1;
            let key = match ranking {
                RankBy::Slot | RankBy::Fill | RankBy::Object { fill: true, .. } => {
                    (host, object, round)
                }
                RankBy::Node | RankBy::Span | RankBy::Object { span: true, .. } => {
                    (round, host, object)
                }
                RankBy::Object { .. } => (host, round, object),
            };
            keyed.push((key, (host, index)));
        }
    }
    keyed.sort_unstable_by_key(|&(key, _)| key);
    keyed.into_iter().map(|(_, place)| place).collect()
}

fn in_distributed_order(hosts: usize, distributed: &[(usize, u32)]) -> Vec<(u32, u32)> {
    let mut next = vec![0; hosts];
    let runs = distributed.iter().flat_map(|&(host, ranks)| {
        let first = next[host];
        next[host] += ranks;
        (first..first + ranks).map(move |index| (host as u32, index))
    });
    runs.collect()
}
