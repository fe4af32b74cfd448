//! Programs that run beside another job's ranks, as a debugger's daemons do.

use std::collections::BTreeSet;

use placement::{BindTo, HostSelection, Mapping, Request};
use pmix_server::{Density, Member, Spawn, SpawnApp};

use super::SpawnError;
use crate::head::jobs::Jobs;

/// The hosts of the targets, in the order of their ranks, and how many targets each has.
fn hosts_of(targets: &[Member], jobs: &Jobs) -> Result<Vec<(String, usize)>, SpawnError> {
    let mut hosts: Vec<(String, usize)> = Vec::new();
    let mut places = std::collections::HashMap::new();
    for of_job in targets.chunk_by(|one, other| one.job == other.job) {
        let layout = jobs.get(of_job[0].job).and_then(|job| job.ranks.layout());
        let named: BTreeSet<_> = of_job.iter().map(|member| member.rank).collect();
        let is_target = |&rank: &_| named.contains(&None) || named.contains(&Some(rank));
        for node in &layout.ok_or(SpawnError::TargetGone)?.nodes {
            let place = *places.entry(node.id).or_insert(hosts.len());
            if place == hosts.len() {
                hosts.push((node.name.clone(), 0));
            }
            hosts[place].1 += node.ranks.iter().filter(is_target).count();
        }
    }
    hosts.retain(|&(_, count)| count > 0);
    Ok(hosts)
}

/// Changes the request as the spawn's targets demand.
pub fn place(
    request: &mut Request,
    spawn: &Spawn,
    app: &SpawnApp,
    jobs: &Jobs,
) -> Result<(), SpawnError> {
    let policy = &mut request.policy;
    if app.is_debugger {
        policy.oversubscribe = Some(true);
        policy.bind_to.get_or_insert(BindTo::NONE);
    }
    let is_mapped = app.map_by.as_ref().is_some_and(|it| !it.starts_with(':'));
    let (targets, density) = match (&spawn.colocation, &spawn.debug_target) {
        (Some(_), _) if is_mapped || !request.hosts.is_empty() => {
            return Err(SpawnError::PlacedTwice);
        }
        (Some(colocation), _) => (&colocation.targets[..], Some(colocation.density)),
        (None, Some(target)) if request.hosts.is_empty() => {
            let is_open = !is_mapped && request.count.is_none();
            let density = is_open.then_some(Density::PerNode(1));
            (std::slice::from_ref(target), density)
        }
        (None, _) => return Ok(()),
    };
    let hosts = hosts_of(targets, jobs)?;
    let ranks_beside = |targets: usize| match density {
        Some(Density::PerNode(count)) => usize::from(count),
        Some(Density::PerRank(count)) => usize::from(count) * targets,
        None => 1,
    };
    if hosts.iter().any(|it| ranks_beside(it.1) > u16::MAX.into()) {
        return Err(SpawnError::TooDense);
    }
    let lines = hosts.iter();
    let lines = lines.map(|(host, targets)| format!("{host}\n").repeat(ranks_beside(*targets)));
    request.hosts = HostSelection::from_file("the targets' hosts", &lines.collect::<String>())?;
    if density.is_some() {
        (policy.mapping, request.count) = (Some(Mapping::Sequential), None);
    } else if !is_mapped {
        policy.mapping = Some(Mapping::Node);
    }
    Ok(())
}
