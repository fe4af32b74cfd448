//! PMI-2's attributes of a job and of a node. A rank may wait for a neighbour to put one.

use bytes::Bytes;

use super::ReplyTo;
use super::request::{Failure, Outcome, Response};
use crate::job::{ServerJob, comma_separated};
use crate::{JobId, Server, Status, limits};

pub struct AttributeWait {
    to: ReplyTo,
    key: Bytes,
}

impl ServerJob {
    pub(super) fn attribute(&self, key: &[u8]) -> Option<Bytes> {
        match key {
            b"universeSize" => Some(self.layout.pmi_universe().to_string().into()),
            b"hasNameServ" => Some("TRUE".into()),
            _ => self.key_space.get(&self.layout, key),
        }
    }

    fn node_attribute(&self, key: &[u8]) -> Option<Bytes> {
        let supplied = || match key {
            b"localRanksCount" => Some(self.local_ranks().count().to_string().into()),
            b"localRanks" => Some(comma_separated(self.local_ranks()).into()),
            _ => None,
        };
        let put = self.key_space.node_attributes.get(key);
        put.cloned().or_else(supplied)
    }

    /// Whether nobody is left who could put an attribute for this caller.
    fn is_alone(&self, to: &ReplyTo) -> bool {
        let has_left = |rank| self.ranks.get(&rank).is_some_and(|rank| rank.has_left_pmi);
        let mut others = self.local_ranks().filter(|&rank| rank != to.proc.rank);
        !to.has_threads() && others.all(has_left)
    }

    fn end_of_wait(&self, wait: &AttributeWait) -> Option<Outcome> {
        match self.node_attribute(&wait.key) {
            Some(value) => Some(Ok(Response::Value(value))),
            None => (self.is_alone(&wait.to)).then_some(Err(Failure::Call(Status::MemberGone))),
        }
    }
}

impl Server {
    pub(super) fn get_node_attribute(&mut self, to: ReplyTo, key: Bytes, wait: bool) {
        let Some(job) = self.jobs.get_mut(&to.proc.job) else {
            return;
        };
        let waiting = AttributeWait { to, key };
        let outcome = match job.node_attribute(&waiting.key) {
            None if !wait => Some(Ok(Response::Absent)),
            None if job.attribute_waits.len() >= limits::OPEN_CALLS => {
                Some(Err(Failure::Call(Status::OutOfResource)))
            }
            _ => job.end_of_wait(&waiting),
        };
        match outcome {
            Some(outcome) => self.respond(&waiting.to, outcome),
            None => job.attribute_waits.push(waiting),
        }
    }

    /// Call it when an attribute has been put, or a rank's socket has closed.
    pub(crate) fn answer_attribute_waits(&mut self, id: JobId) {
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        let mut ended = Vec::new();
        for wait in std::mem::take(&mut job.attribute_waits) {
            match job.end_of_wait(&wait) {
                Some(outcome) => ended.push((wait.to, outcome)),
                None => job.attribute_waits.push(wait),
            }
        }
        for (to, outcome) in ended {
            self.respond(&to, outcome);
        }
    }
}
