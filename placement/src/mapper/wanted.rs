//! Which hosts need a daemon before a job can be mapped.

use super::program::{Program, least_size, programs};
use super::rules::{Distribution, Rules};
use crate::hosts::{HostIndex, Target};
use crate::{DefaultSlots, Host, MAX_RANKS_PER_NODE, MapError, Request};

/// The indexes of the `hosts` that the job may get ranks on, or whose slots only a daemon can tell.
/// [`map`](super::map) gives no rank to any other, provided that the job is spawned or the hosts idle.
pub fn wanted(requests: &[Request], hosts: &[Host]) -> Result<Vec<usize>, MapError> {
    // A DVM starts with hosts and no job.
    if !requests.is_empty() {
        least_size(requests)?;
    }
    let host_index = HostIndex::new(hosts.iter().map(|host| host.name.as_str()));
    let mut wanted = vec![false; hosts.len()];
    let mut previous: Option<Program> = None;
    for program in programs(requests) {
        let rules = Rules::new(program.policy, program.hosts)?;
        if let Some(rankfile) = &program.policy.rankfile
            && previous.is_none_or(|previous| previous.policy.rankfile != program.policy.rankfile)
        {
            for host in rankfile.targets() {
                wanted[host_index.find(host)?] = true;
            }
        }
        if previous
            .replace(program)
            .is_some_and(|previous| previous.has_same_hosts(program))
        {
            continue;
        }
        let mut targets = host_index.select(program.hosts, &|_| true)?.targets;
        if program.hosts.wants_empty_hosts() {
            wanted.fill(true);
        } else if let ([_], Some(count)) = (requests, program.count) {
            targets.truncate(enough(count, program, &rules, &targets, hosts).unwrap_or(usize::MAX));
        }
        targets.iter().for_each(|target| wanted[target.node] = true);
    }
    Ok((0..hosts.len()).filter(|&host| wanted[host]).collect())
}

/// How many of the first `targets` are sure to take `count` ranks, whatever their hardware.
fn enough(
    count: u32,
    program: Program,
    rules: &Rules,
    targets: &[Target],
    hosts: &[Host],
) -> Option<usize> {
    let policy = rules.policy;
    let universe_is_known = targets
        .iter()
        .all(|target| hosts[target.node].slots.is_some());
    if !universe_is_known
        || rules.must_bind()
        || policy.gpus_per_rank > 0
        || policy.no_local
        || policy.spawned
    {
        return None;
    }
    let each = match rules.distribution {
        Distribution::Fill if !rules.overflows() => u32::MAX,
        Distribution::Fill | Distribution::OneEach | Distribution::Span => 1,
        Distribution::Pattern(each) if rules.object.is_none() => each,
        Distribution::RoundRobin(Some(DefaultSlots::Count(each))) => each,
        Distribution::RoundRobin(None) if program.hosts.is_empty() => u32::MAX,
        _ => return None,
    };
    let mut left = count;
    let last = targets.iter().position(|target| {
        let host = &hosts[target.node];
        let slots = host
            .slots
            .unwrap_or(0)
            .min(host.max_slots.unwrap_or(u32::MAX));
        left = left.saturating_sub(
            each.min(slots)
                .min(target.asked)
                .min(target.max_slots)
                .min(MAX_RANKS_PER_NODE),
        );
        left == 0
    });
    last.map(|last| last + 1)
}
