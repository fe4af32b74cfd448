//! The name server: published names, and the lookups that wait for them.

use std::collections::{BTreeMap, BTreeSet};

use pmix_server::{Answer, Persistence, Range, Status, Value};

use crate::tree::{Requester, size_of_message};
use crate::{JobId, NodeId, ProcId, Rank};

/// The bytes of all names and their values.
const BUDGET: usize = 256 << 20;

#[derive(Clone, Copy)]
pub struct Caller {
    pub proc: ProcId,
    pub node: NodeId,
}

impl Caller {
    fn shares(self, range: Range, other: Self) -> bool {
        match range {
            Range::Process => self.proc == other.proc,
            Range::Node => self.node == other.node,
            Range::Job => self.proc.job == other.proc.job,
            Range::Run => true,
        }
    }
}

struct Name {
    owner: Caller,
    size: usize,
    value: Value,
    range: Range,
    persistence: Persistence,
}

struct Lookup {
    caller: Caller,
    keys: Vec<String>,
    range: Range,
    wait_for: usize,
}

#[derive(Default)]
pub struct NameServer {
    names: BTreeMap<String, Vec<Name>>,
    /// The keys that each running job has published, so that its end need not search all names.
    keys_of: BTreeMap<JobId, BTreeSet<String>>,
    held: BTreeMap<Requester, Lookup>,
    size: usize,
}

impl NameServer {
    pub fn publish(
        &mut self,
        owner: Caller,
        entries: Vec<(String, Value)>,
        range: Range,
        persistence: Persistence,
    ) -> Answer {
        let clashes = |name: &Name| name.range == range && owner.shares(range, name.owner);
        if entries.iter().any(|(key, _)| {
            self.names
                .get(key)
                .is_some_and(|names| names.iter().any(clashes))
        }) {
            return Answer::Failed(Status::DuplicateKey);
        }
        let size = |key: &String, value: &Value| size_of_message(&(key, value));
        if self.size
            + entries
                .iter()
                .map(|(key, value)| size(key, value))
                .sum::<usize>()
            > BUDGET
        {
            return Answer::Failed(Status::OutOfResource);
        }
        for (key, value) in entries {
            let size = size(&key, &value);
            self.size += size;
            self.keys_of
                .entry(owner.proc.job)
                .or_default()
                .insert(key.clone());
            self.names.entry(key).or_default().push(Name {
                owner,
                value,
                size,
                range,
                persistence,
            });
        }
        Answer::Done
    }

    /// `None` if the lookup is held.
    pub fn look_up(
        &mut self,
        requester: Requester,
        caller: Caller,
        keys: Vec<String>,
        range: Range,
        wait_for: u32,
    ) -> Option<Answer> {
        let lookup = Lookup {
            caller,
            wait_for: keys.len().min(wait_for as usize),
            keys,
            range,
        };
        let answer = self.read(&lookup);
        if answer.is_none() {
            self.held.insert(requester, lookup);
        }
        answer
    }

    /// The held lookups that can be answered now.
    pub fn take_satisfied(&mut self) -> Vec<(Requester, Answer)> {
        let mut answers = Vec::new();
        let mut held = std::mem::take(&mut self.held);
        held.retain(|&requester, lookup| {
            self.read(lookup)
                .map(|answer| answers.push((requester, answer)))
                .is_none()
        });
        self.held = held;
        answers
    }

    fn read(&mut self, lookup: &Lookup) -> Option<Answer> {
        let caller = lookup.caller;
        let is_visible = |name: &Name| {
            caller.shares(name.range, name.owner) && caller.shares(lookup.range, name.owner)
        };
        let find = |key: &String| {
            Some((
                key.clone(),
                self.names.get(key)?.iter().find(|name| is_visible(name))?,
            ))
        };
        let found: Vec<_> = lookup.keys.iter().filter_map(find).collect();
        if found.len() < lookup.wait_for {
            return None;
        }
        let found: Vec<_> = found
            .into_iter()
            .map(|(key, name)| (name.owner.proc, key, name.value.clone()))
            .collect();
        for (owner, key, _) in &found {
            self.remove(owner.job, key, |name| {
                name.owner.proc == *owner
                    && name.persistence == Persistence::FirstRead
                    && is_visible(name)
            });
        }
        Some(if found.is_empty() {
            Answer::Failed(Status::NotFound)
        } else {
            Answer::Found(found)
        })
    }

    pub fn unpublish(&mut self, owner: ProcId, keys: &[String], range: Range) -> Answer {
        let named = if keys.is_empty() {
            self.keys(owner.job)
        } else {
            keys.to_vec()
        };
        let is_meant = |name: &Name| name.owner.proc == owner && name.range == range;
        let removed: usize = named
            .iter()
            .map(|key| self.remove(owner.job, key, is_meant))
            .sum();
        if removed > 0 || keys.is_empty() {
            Answer::Done
        } else {
            Answer::Failed(Status::NotFound)
        }
    }

    pub fn awaited_by(&self, requester: Requester) -> Option<(ProcId, Vec<String>)> {
        let lookup = self.held.get(&requester)?;
        Some((lookup.caller.proc, lookup.keys.clone()))
    }

    pub fn cancel(&mut self, requester: Requester) {
        self.held.remove(&requester);
    }

    pub fn procs_ended(&mut self, job: JobId, ranks: impl Iterator<Item = Rank>) {
        let ended: BTreeSet<_> = ranks.map(|rank| ProcId { job, rank }).collect();
        self.held
            .retain(|_, lookup| !ended.contains(&lookup.caller.proc));
        for key in self.keys(job) {
            self.remove(job, &key, |name| {
                ended.contains(&name.owner.proc)
                    && (name.persistence == Persistence::Process || name.range == Range::Process)
            });
        }
    }

    pub fn job_ended(&mut self, job: JobId) {
        for key in self.keys_of.remove(&job).unwrap_or_default() {
            self.remove(job, &key, |name| {
                name.persistence == Persistence::Job || name.range == Range::Job
            });
        }
    }

    fn keys(&self, job: JobId) -> Vec<String> {
        self.keys_of
            .get(&job)
            .into_iter()
            .flatten()
            .cloned()
            .collect()
    }

    /// Removes some of the job's names, and returns how many.
    fn remove(&mut self, job: JobId, key: &str, is_meant: impl Fn(&Name) -> bool) -> usize {
        let Some(names) = self.names.get_mut(key) else {
            return 0;
        };
        let removed = names
            .extract_if(.., |name| name.owner.proc.job == job && is_meant(name))
            .inspect(|name| self.size -= name.size)
            .count();
        if let Some(keys) = self
            .keys_of
            .get_mut(&job)
            .filter(|_| names.iter().all(|name| name.owner.proc.job != job))
        {
            keys.remove(key);
        }
        if names.is_empty() {
            self.names.remove(key);
        }
        removed
    }
}
