//! Which jobs an ending takes along.
//!
//! | The job | Its children | Jobs connected to it |
//! |---|---|---|
//! | ends normally | run on, unless spawned to end with it | run on |
//! | fails or is killed | end, unless spawned as separate | end, except its separate children |

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use crate::JobId;

/// How a spawned job depends on its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dependence {
    Usual,
    Separate,
    EndsWithParent,
}

#[derive(Default)]
pub struct Families {
    relatives: BTreeMap<JobId, Relatives>,
}

#[derive(Default)]
struct Relatives {
    /// The nearest ancestor that has not ended.
    ancestor: Option<JobId>,
    children: BTreeMap<JobId, Dependence>,
    /// How many connections it has to each job. A spawn counts as one until the first real one.
    connections: BTreeMap<JobId, u32>,
}

impl Families {
    pub fn add_child(&mut self, parent: JobId, child: JobId, dependence: Dependence) {
        self.of(parent).children.insert(child, dependence);
        self.of(child).ancestor = Some(parent);
        if dependence != Dependence::Separate {
            self.of(parent).connections.insert(child, 0);
            self.of(child).connections.insert(parent, 0);
        }
    }

    /// The job's failure takes the other along, but not the other way round.
    pub fn add_dependant(&mut self, job: JobId, other: JobId) {
        self.of(job).children.insert(other, Dependence::Usual);
        self.of(other).ancestor = Some(job);
    }

    fn of(&mut self, job: JobId) -> &mut Relatives {
        self.relatives.entry(job).or_default()
    }

    pub fn ancestors(&self, job: JobId) -> impl Iterator<Item = JobId> {
        successors(Some(job), |job| self.relatives.get(job)?.ancestor).skip(1)
    }

    pub fn connected_to(&self, job: JobId) -> impl Iterator<Item = JobId> {
        self.relatives
            .get(&job)
            .into_iter()
            .flat_map(|relatives| relatives.connections.keys().copied())
    }

    pub fn connect(&mut self, jobs: &BTreeSet<JobId>) {
        for (one, other) in pairs(jobs) {
            *self.of(one).connections.entry(other).or_default() += 1;
        }
    }

    pub fn disconnect(&mut self, jobs: &BTreeSet<JobId>) {
        for (one, other) in pairs(jobs) {
            let connections = &mut self.of(one).connections;
            match connections.get_mut(&other) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(connections.remove(&other)),
            }
        }
    }

    /// The children that the job's failure takes along.
    pub fn dependants(&self, job: JobId) -> Vec<JobId> {
        self.children(job, |dependence| dependence != Dependence::Separate)
    }

    /// The other jobs that would be left waiting for it.
    pub fn peers(&self, job: JobId) -> Vec<JobId> {
        let is_child = |other| {
            self.relatives
                .get(&job)
                .is_some_and(|relatives| relatives.children.contains_key(&other))
        };
        self.connected_to(job)
            .filter(|&other| !is_child(other))
            .collect()
    }

    /// The children that even its normal end takes along.
    pub fn followers(&self, job: JobId) -> Vec<JobId> {
        self.children(job, |dependence| dependence == Dependence::EndsWithParent)
    }

    fn children(&self, job: JobId, wanted: impl Fn(Dependence) -> bool) -> Vec<JobId> {
        let children = self
            .relatives
            .get(&job)
            .into_iter()
            .flat_map(|relatives| &relatives.children);
        children
            .filter(|&(_, &dependence)| wanted(dependence))
            .map(|(&child, _)| child)
            .collect()
    }

    /// The job has ended. Its children remain descendants of its ancestors.
    pub fn remove(&mut self, job: JobId) {
        let Some(Relatives {
            ancestor,
            children,
            connections,
        }) = self.relatives.remove(&job)
        else {
            return;
        };
        for other in connections.into_keys() {
            self.of(other).connections.remove(&job);
        }
        let own = ancestor.and_then(|ancestor| self.of(ancestor).children.remove(&job));
        for (child, dependence) in children {
            self.of(child).ancestor = ancestor;
            if let Some(ancestor) = ancestor {
                let is_separate =
                    dependence == Dependence::Separate || own == Some(Dependence::Separate);
                self.of(ancestor).children.insert(
                    child,
                    if is_separate {
                        Dependence::Separate
                    } else {
                        Dependence::Usual
                    },
                );
            }
        }
    }
}

fn pairs(jobs: &BTreeSet<JobId>) -> impl Iterator<Item = (JobId, JobId)> {
    jobs.iter().flat_map(|&one| {
        jobs.iter()
            .filter(move |&&other| other != one)
            .map(move |&other| (one, other))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROOT: JobId = JobId(1);
    const CHILD: JobId = JobId(2);
    const GRANDCHILD: JobId = JobId(3);

    fn line(first: Dependence, second: Dependence) -> Families {
        let mut families = Families::default();
        families.add_child(ROOT, CHILD, first);
        families.add_child(CHILD, GRANDCHILD, second);
        families
    }

    #[test]
    fn a_failure_reaches_past_a_child_that_has_ended() {
        let mut families = line(Dependence::Usual, Dependence::Usual);
        families.remove(CHILD);
        assert_eq!(families.dependants(ROOT), [GRANDCHILD]);
        assert_eq!(families.peers(GRANDCHILD), []);
    }

    #[test]
    fn a_separate_child_protects_its_descendants() {
        let mut families = line(Dependence::Separate, Dependence::Usual);
        families.remove(CHILD);
        assert_eq!(families.dependants(ROOT), []);
    }

    #[test]
    fn a_separate_child_survives_its_parent_even_when_connected() {
        let mut families = line(Dependence::Separate, Dependence::Usual);
        families.connect(&[ROOT, CHILD].into());
        assert_eq!(
            (families.dependants(ROOT), families.peers(ROOT)),
            (vec![], vec![])
        );
        assert_eq!(families.peers(CHILD), [ROOT]);
    }

    #[test]
    fn a_child_takes_its_parent_along_until_their_last_connection_is_gone() {
        let mut families = line(Dependence::Usual, Dependence::Usual);
        let both = [ROOT, CHILD].into();
        assert_eq!(families.peers(CHILD), [ROOT]);
        families.connect(&both);
        families.connect(&both);
        families.disconnect(&both);
        assert_eq!(families.peers(CHILD), [ROOT]);
        families.disconnect(&both);
        assert_eq!(families.peers(CHILD), []);
    }

    #[test]
    fn nothing_is_kept_of_jobs_that_have_ended() {
        let mut families = line(Dependence::Usual, Dependence::EndsWithParent);
        assert_eq!(families.followers(CHILD), [GRANDCHILD]);
        [CHILD, ROOT, GRANDCHILD]
            .into_iter()
            .for_each(|job| families.remove(job));
        assert!(families.relatives.is_empty());
    }
}
