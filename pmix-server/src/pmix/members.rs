//! Turns the names that clients give into jobs and ranks.

use super::{Caller, Code, Outcome, RequestError};
use crate::job::ServerJob;
use crate::wire::Name;
use crate::{JobId, Member, ProcId, Rank, Server};

impl Server {
    pub(super) fn job(&self, id: JobId) -> Outcome<&ServerJob> {
        Ok(self.jobs.get(&id).ok_or(Code::NOT_FOUND)?)
    }

    /// An empty namespace is the caller's own.
    pub(super) fn job_named(&self, caller: Caller, namespace: &str) -> Outcome<&ServerJob> {
        match self.namespaces.get(namespace) {
            Some(&id) => self.job(id),
            None if namespace.is_empty() => self.job(caller.proc.job),
            None => Err(RequestError::UnknownNamespace(namespace.into())),
        }
    }

    pub(super) fn group(&self, caller: Caller, name: &str) -> Option<&[Member]> {
        self.client_at(caller.connection)?
            .groups
            .get(name)
            .map(Vec::as_slice)
    }

    /// The names as members of a collective: sorted, without repeats, and whole jobs folded.
    pub(super) fn members(&self, caller: Caller, names: &[Name]) -> Outcome<Vec<Member>> {
        let mut names: Vec<_> = names.iter().collect();
        // A name may stand for many, so repeats go before it is expanded.
        names.sort_by_key(|name| (name.rank, &name.namespace));
        names.dedup();
        let mut members = Vec::new();
        for name in names {
            members.extend(self.named(caller, name)?);
        }
        Ok(self.folded(members))
    }

    pub(super) fn named(&self, caller: Caller, name: &Name) -> Outcome<Vec<Member>> {
        if let Some(group) = self.group(caller, &name.namespace) {
            return match name.rank {
                Name::WILDCARD => Ok(group.to_vec()),
                rank => Ok(vec![self.nth_member(group, rank)?]),
            };
        }
        let job = self.job_named(caller, &name.namespace)?;
        let member = |rank| Member {
            job: job.layout.job,
            rank: Some(rank),
        };
        match name.rank {
            Name::WILDCARD => Ok(vec![Member::all_of(job.layout.job)]),
            Name::LOCAL_NODE | Name::LOCAL_PEERS => Ok(job.local_ranks().map(member).collect()),
            rank if rank < job.size => Ok(vec![member(Rank(rank))]),
            _ => Err(Code::BAD_PARAMETER.into()),
        }
    }

    fn nth_member(&self, group: &[Member], mut index: u32) -> Outcome<Member> {
        for &member in group {
            let count = match member.rank {
                Some(_) => 1,
                None => self.job(member.job)?.size,
            };
            if index < count {
                return Ok(Member {
                    rank: member.rank.or(Some(Rank(index))),
                    ..member
                });
            }
            index -= count;
        }
        Err(Code::BAD_PARAMETER.into())
    }

    /// The members must be of known jobs, and their ranks within them.
    pub(crate) fn folded(&self, mut members: Vec<Member>) -> Vec<Member> {
        members.sort_unstable();
        members.dedup();
        let mut folded = Vec::new();
        for of_job in members.chunk_by(|a, b| a.job == b.job) {
            let first = of_job[0];
            let size = self.jobs.get(&first.job).map(|job| job.size as usize);
            if first.rank.is_none() || size == Some(of_job.len()) {
                folded.push(Member::all_of(first.job));
            } else {
                folded.extend(of_job);
            }
        }
        folded
    }

    pub(super) fn own_name(&self) -> Name {
        Name::new(&self.site.namespace, self.site.node)
    }

    /// Also for a job that this node never heard of: a run's namespaces differ only after the `@`.
    pub(super) fn name_of(&self, Member { job, rank }: Member) -> Name {
        if let Some(job) = self.jobs.get(&job) {
            return job.name(rank);
        }
        let run = self.site.namespace.trim_end_matches(|c| c != '@');
        Name::of_rank(&format!("{run}{job}"), rank)
    }
}

pub fn includes(members: &[Member], proc: ProcId) -> bool {
    members.iter().any(|member| member.includes(proc))
}

/// The members must be sorted.
pub fn jobs_of(members: &[Member]) -> Vec<JobId> {
    let mut jobs: Vec<_> = members.iter().map(|member| member.job).collect();
    jobs.dedup();
    jobs
}
