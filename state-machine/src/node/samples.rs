//! This node's part of what a PMIx monitor asks for.

use pmix_server::Resource;

use super::Node;
use crate::tree::Requester;
use crate::{LocalEffect, ProcId};

impl Node {
    pub(super) fn sample(&mut self, requester: Requester, resource: Resource) {
        let mut ranks = Vec::new();
        if let Resource::Processes(members) = &resource {
            for (&job, known) in &self.jobs {
                let live = known.procs.iter().filter(|proc| !proc.has_ended());
                ranks.extend(live.filter_map(|it| Some((ProcId { job, rank: it.rank }, it.pid?))));
            }
            ranks.retain(|&(proc, _)| {
                members.is_empty() || members.iter().any(|member| member.includes(proc))
            });
        }
        self.out
            .effect(LocalEffect::Sample(requester, resource, ranks));
    }
}
