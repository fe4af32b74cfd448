//! Deadlines by name. Setting one again moves it.

use std::collections::{BTreeMap, BTreeSet};

use crate::Time;

#[derive(Debug)]
pub struct Timers<Name> {
    by_time: BTreeSet<(Time, Name)>,
    by_name: BTreeMap<Name, Time>,
}

impl<Name> Default for Timers<Name> {
    fn default() -> Self {
        Self {
            by_time: BTreeSet::new(),
            by_name: BTreeMap::new(),
        }
    }
}

impl<Name: Copy + Ord> Timers<Name> {
    pub fn set(&mut self, name: Name, at: Time) {
        self.cancel(name);
        self.by_name.insert(name, at);
        self.by_time.insert((at, name));
    }

    /// Sets the timer, unless it is due earlier already.
    pub fn set_at_latest(&mut self, name: Name, at: Time) {
        if self.by_name.get(&name).is_none_or(|&due| at < due) {
            self.set(name, at);
        }
    }

    /// Whether it was set.
    pub fn cancel(&mut self, name: Name) -> bool {
        self.by_name
            .remove(&name)
            .is_some_and(|at| self.by_time.remove(&(at, name)))
    }

    pub fn is_set(&self, name: Name) -> bool {
        self.by_name.contains_key(&name)
    }

    pub fn due(&self, name: Name) -> Option<Time> {
        self.by_name.get(&name).copied()
    }

    pub fn next(&self) -> Option<Time> {
        self.by_time.first().map(|&(at, _)| at)
    }

    pub fn pop_due(&mut self, now: Time) -> Option<Name> {
        let &(_, name) = self.by_time.first().filter(|&&(at, _)| at <= now)?;
        self.cancel(name);
        Some(name)
    }
}
