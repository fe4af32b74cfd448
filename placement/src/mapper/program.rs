//! A job's requests, each read in the light of those before it.

use crate::{HostSelection, MAX_RANKS, MapError, Mapping, Policy, Request};

#[derive(Clone, Copy)]
pub struct Program<'a> {
    /// `-n 0` is the same as no `-n`.
    pub count: Option<u32>,
    pub hosts: &'a HostSelection,
    pub policy: &'a Policy,
}

impl Program<'_> {
    /// Whether the two are sure to select the same hosts.
    pub fn has_same_hosts(self, other: Self) -> bool {
        (std::ptr::eq(self.hosts, other.hosts) || self.hosts == other.hosts)
            && self.policy.no_local == other.policy.no_local
            && !self.hosts.wants_empty_hosts()
    }
}

/// Hydra's hosts and the lines of `seq` are a sequence for the whole job, so a program that names no
/// hosts goes on along them.
pub fn programs(requests: &[Request]) -> impl Iterator<Item = Program<'_>> {
    let mut sequence = None;
    requests.iter().map(
        move |Request {
                  count,
                  hosts,
                  policy,
              }| {
            if !hosts.is_empty() {
                sequence = (hosts.is_hydra() || policy.mapping == Some(Mapping::Sequential))
                    .then_some(hosts);
            }
            Program {
                count: count.filter(|&count| count > 0),
                hosts: sequence.unwrap_or(hosts),
                policy,
            }
        },
    )
}

/// The fewest ranks that the job can have.
pub fn least_size(requests: &[Request]) -> Result<u32, MapError> {
    match programs(requests)
        .map(|program| u64::from(program.count.unwrap_or(1)))
        .sum::<u64>()
    {
        0 => Err(MapError::NoProgram),
        size if size > MAX_RANKS.into() => Err(MapError::TooManyRanks(size)),
        size => Ok(size as u32),
    }
}
