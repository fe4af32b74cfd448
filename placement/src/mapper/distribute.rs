//! Decides how many of a program's ranks go to each host.
//!
//! A host is looked at only when its turn comes, so a small program costs little on a large pool.

use std::collections::HashMap;

use super::Mapper;
use super::limits::{Pass, Slots, limit, names, passes, shortage};
use super::rules::{Distribution, Rules};
use super::target::{Capacity, TargetNode};
use crate::hosts::{Selected, Target};
use crate::{DefaultSlots, MAX_RANKS, MapError, Pinning, Rankfile};

/// Where the previous program stopped, so that the next on the same hosts goes on from there.
#[derive(Clone, Copy, Default)]
pub struct Bookmark {
    /// The host or line whose turn it is.
    pub position: usize,
    /// The ranks it has had in this turn.
    pub had: u32,
    /// No earlier one of the [`passes`] has room left.
    pub pass: usize,
}

pub struct Distributor<'a, 'b> {
    mapper: &'b Mapper<'a>,
    rules: &'b Rules<'a>,
    selected: &'b Selected,
    pub bookmark: Bookmark,
    /// In the order first looked at.
    pub hosts: Vec<TargetNode<'a>>,
    /// Each run of ranks given to one host.
    pub distributed: Vec<(usize, u32)>,
    position_of_node: HashMap<usize, usize>,
    left: u32,
}

impl<'a, 'b> Distributor<'a, 'b> {
    pub fn new(
        mapper: &'b Mapper<'a>,
        rules: &'b Rules<'a>,
        selected: &'b Selected,
        bookmark: Bookmark,
    ) -> Self {
        Self {
            mapper,
            rules,
            selected,
            bookmark,
            hosts: Vec::new(),
            distributed: Vec::new(),
            position_of_node: HashMap::new(),
            left: 0,
        }
    }

    /// Distributes `count` ranks, or as many as there is room for, and returns their number.
    pub fn distribute(&mut self, count: Option<u32>) -> Result<u32, MapError> {
        let count = match count {
            Some(count) => count.into(),
            None => self.default_count()?,
        };
        let total = u64::from(self.mapper.size) + count;
        if total > MAX_RANKS.into() {
            return Err(MapError::TooManyRanks(total));
        }
        self.left = count as u32;
        match self.rules.distribution {
            Distribution::Fill
            | Distribution::OneEach
            | Distribution::Span
            | Distribution::Pattern(_) => self.fill_in_passes()?,
            Distribution::RoundRobin(each) => self.round_robin(each)?,
            Distribution::Lines => self.follow_lines()?,
            Distribution::Rankfile(rankfile) => self.follow_rankfile(rankfile)?,
        }
        Ok(count as u32)
    }

    fn default_count(&mut self) -> Result<u64, MapError> {
        let lines = &self.selected.lines;
        let count = match self.rules.distribution {
            Distribution::Rankfile(rankfile) => {
                rankfile.size().saturating_sub(self.mapper.size).into()
            }
            Distribution::Lines => lines.len().saturating_sub(self.bookmark.position) as u64,
            Distribution::RoundRobin(each) => self.round(each),
            Distribution::Pattern(_) => self.total(|room| room.pattern)?,
            Distribution::Fill | Distribution::OneEach | Distribution::Span => {
                if self.total(|room| room.asked)? == 0 {
                    return Err(MapError::Slots {
                        ranks: 1,
                        slots: 0,
                        hosts: names(&self.hosts),
                    });
                }
                let by_cpus = self.rules.width > 1 || self.rules.policy.cpu_list.is_some();
                let rooms = self.hosts.iter().map(|host| {
                    let by_cpus = by_cpus || (host.must_bind && host.is_shared);
                    host.capacity.asked.min(host.capacity.gpus).min(if by_cpus {
                        host.capacity.preferred_cpus
                    } else {
                        u32::MAX
                    })
                });
                rooms.map(u64::from).sum()
            }
        };
        // Distributing one rank finds out why there is room for none.
        Ok(count.max(1))
    }

    /// Sums one kind of room over all hosts.
    fn total(&mut self, kind: impl Fn(&Capacity) -> u32) -> Result<u64, MapError> {
        self.bookmark = Bookmark::default();
        for &target in &self.selected.targets {
            self.host(target)?;
        }
        Ok(self
            .hosts
            .iter()
            .map(|host| u64::from(kind(&host.capacity)))
            .sum())
    }

    fn host(&mut self, target: Target) -> Result<usize, MapError> {
        let index = *self
            .position_of_node
            .entry(target.node)
            .or_insert(self.hosts.len());
        if index == self.hosts.len() {
            let Mapper {
                nodes,
                usages,
                others,
                ..
            } = self.mapper;
            self.hosts.push(TargetNode::new(
                target,
                &nodes[target.node],
                &usages[target.node],
                *others,
                self.rules,
            )?);
        }
        Ok(index)
    }

    fn give(&mut self, host: usize, ranks: u32) {
        self.hosts[host].ranks += ranks;
        self.left -= ranks;
        self.distributed.push((host, ranks));
    }

    fn fill_in_passes(&mut self) -> Result<(), MapError> {
        let (count, start) = (self.left, self.bookmark);
        let passes = passes(self.rules);
        for (index, &pass) in passes.iter().enumerate().skip(start.pass) {
            self.bookmark.pass = index;
            let first = match pass.slots {
                Slots::Beyond if self.mapper.size == 0 => self.least_loaded(),
                _ => start.position,
            };
            self.walk(pass, first, start.had)?;
            if self.left == 0 {
                // A pattern or a list's own slots are granted afresh to each program.
                let has_own_slots =
                    self.rules.own_slots && self.selected.targets[0].asked < u32::MAX;
                if has_own_slots || matches!(self.rules.distribution, Distribution::Pattern(_)) {
                    self.bookmark.pass = 0;
                }
                return Ok(());
            }
        }
        let slots = passes.last().map_or(Slots::Allowed, |pass| pass.slots);
        Err(shortage(
            self.rules,
            &self.hosts,
            count,
            count - self.left,
            slots,
        ))
    }

    /// The position of the host that other jobs oversubscribe least.
    fn least_loaded(&self) -> usize {
        let excess = |(_, target): &(usize, &Target)| {
            let node = &self.mapper.nodes[target.node];
            self.mapper
                .others
                .slots(node)
                .saturating_sub(node.slots_or(self.rules.default_slots))
        };
        self.selected
            .targets
            .iter()
            .enumerate()
            .min_by_key(excess)
            .map_or(0, |(position, _)| position)
    }

    /// Goes round the hosts from position `first` until the ranks or the room run out.
    fn walk(&mut self, pass: Pass, first: usize, had: u32) -> Result<(), MapError> {
        let targets = &self.selected.targets;
        let mut open = Vec::new();
        for position in (first..first + targets.len()).map(|position| position % targets.len()) {
            let host = self.host(targets[position])?;
            if self.turn(
                pass,
                position,
                host,
                if position == first { had } else { 0 },
            ) {
                open.push((position, host));
            }
            if self.left == 0 {
                return Ok(());
            }
        }
        while self.left > 0 && !open.is_empty() {
            open.retain(|&(position, host)| self.left > 0 && self.turn(pass, position, host, 0));
        }
        Ok(())
    }

    /// Gives one host its turn, and says whether it has room for another.
    fn turn(&mut self, pass: Pass, position: usize, index: usize, had: u32) -> bool {
        let host = &self.hosts[index];
        let room = limit(host, pass).saturating_sub(host.ranks);
        let share = match self.rules.distribution {
            Distribution::Pattern(_) => {
                let share = host.capacity.pattern.saturating_sub(had);
                // Only the host's slots may cut a pattern short: not its cpus, and not other jobs.
                let is_short = room < share.min(self.left);
                if is_short && (host.is_shared || host.capacity.cpus == room) {
                    return false;
                }
                share
            }
            Distribution::Span => host.open_objects(self.rules),
            Distribution::OneEach => 1,
            _ if matches!(pass.slots, Slots::Unshared | Slots::Beyond) => 1,
            _ => u32::MAX,
        };
        let ranks = share.min(room).min(self.left);
        if ranks > 0 {
            self.give(index, ranks);
            self.move_bookmark(position, had + ranks, ranks == share);
        }
        room > ranks
    }

    fn move_bookmark(&mut self, position: usize, had: u32, turn_is_over: bool) {
        (self.bookmark.position, self.bookmark.had) = if turn_is_over {
            (position + 1, 0)
        } else {
            (position, had)
        };
    }

    /// The turns in one round of the hosts.
    fn turns(&self) -> usize {
        match self.rules.repeats_hosts {
            true => self.selected.lines.len(),
            false => self.selected.targets.len(),
        }
    }

    /// Whose turn it is at `position`, and for how many ranks.
    fn turn_at(&self, position: usize, each: Option<DefaultSlots>) -> (Target, u32) {
        let (target, written) = match self.rules.repeats_hosts {
            true => self.selected.lines[position % self.turns()],
            false => (self.selected.targets[position % self.turns()], None),
        };
        let node = &self.mapper.nodes[target.node];
        let policy = self.rules.policy;
        let default = match (
            policy.turn.unwrap_or(self.rules.default_slots),
            &policy.pinning,
        ) {
            // Cores that Intel's pinning excludes take no rank.
            (DefaultSlots::Each(object), Some(Pinning::Domains(domains))) => {
                let objects = node.topology.objects(object).iter();
                let left = objects.filter(|object| !object.is_subset(domains.excluded()));
                DefaultSlots::Count(left.count().max(1) as u32)
            }
            (default, _) => default,
        };
        let ranks = each.map(|each| each.on(&node.topology)).or(written);
        (target, ranks.unwrap_or_else(|| node.slots_or(default)))
    }

    /// The ranks in one round of the hosts.
    fn round(&self, each: Option<DefaultSlots>) -> u64 {
        let turns = (0..self.turns()).map(|position| self.turn_at(position, each));
        turns.map(|(_, ranks)| u64::from(ranks)).sum()
    }

    /// A spawned job goes on along the hosts from where the ranks that already run would have left off.
    fn pass_running_ranks(&mut self, each: Option<DefaultSlots>) {
        let nodes = self
            .selected
            .targets
            .iter()
            .map(|it| &self.mapper.nodes[it.node]);
        let running: u64 = nodes.map(|node| u64::from(node.used.slots())).sum();
        let mut left = running % self.round(each);
        let mut position = 0;
        while let Some(rest) = left.checked_sub(self.turn_at(position, each).1.into()) {
            (left, position) = (rest, position + 1);
        }
        self.move_bookmark(position, left as u32, false);
    }

    fn round_robin(&mut self, each: Option<DefaultSlots>) -> Result<(), MapError> {
        if (0..self.turns()).all(|position| self.turn_at(position, each).1 == 0) {
            return Err(MapError::NoHosts);
        }
        if self.rules.policy.spawned && self.mapper.size == 0 {
            self.pass_running_ranks(each);
        }
        while self.left > 0 {
            let Bookmark { position, had, .. } = self.bookmark;
            let (target, each) = self.turn_at(position, each);
            let share = each.saturating_sub(had);
            let (host, ranks) = (self.host(target)?, share.min(self.left));
            if ranks > 0 {
                self.give(host, ranks);
            }
            self.move_bookmark(position, had + ranks, ranks == share);
        }
        self.check_capacity()
    }

    fn follow_lines(&mut self) -> Result<(), MapError> {
        let lines = self
            .selected
            .lines
            .get(self.bookmark.position..)
            .unwrap_or_default();
        let ranks = self.left;
        let lines = lines.get(..ranks as usize).ok_or(MapError::Lines {
            ranks,
            lines: lines.len(),
        })?;
        for &(target, _) in lines {
            let host = self.host(target)?;
            self.give(host, 1);
        }
        self.bookmark.position += lines.len();
        self.check_capacity()
    }

    fn follow_rankfile(&mut self, rankfile: &Rankfile) -> Result<(), MapError> {
        let policy = self.rules.policy;
        let may_share = policy.bind_to.is_some_and(|bind| bind.overload_allowed);
        for rank in self.mapper.size..self.mapper.size + self.left {
            let line = rankfile.line(rank)?;
            let index = self.host(Target::whole(self.mapper.host_index.find(&line.host)?))?;
            let host = &mut self.hosts[index];
            let cpus = line.binding(host.node, self.rules.unit)?;
            if !may_share
                && cpus
                    .as_ref()
                    .is_some_and(|cpus| cpus.intersects(&host.held))
            {
                return Err(MapError::CpusHeld {
                    rank,
                    host: host.node.host.name.clone(),
                });
            }
            host.pinned.push(cpus);
            self.give(index, 1);
        }
        self.check_capacity()
    }

    /// Checks that each host has room for the ranks that the user sent there.
    fn check_capacity(&self) -> Result<(), MapError> {
        let slots = match self.rules {
            Rules {
                oversubscribe: true,
                ..
            } => Slots::Beyond,
            Rules {
                ignores_slots: true,
                ..
            } => Slots::Unshared,
            _ => Slots::Allowed,
        };
        match self.hosts.iter().find(|host| {
            host.ranks
                > limit(
                    host,
                    Pass {
                        slots,
                        within_cpus: false,
                    },
                )
        }) {
            Some(host) => Err(shortage(
                self.rules,
                std::slice::from_ref(host),
                host.ranks,
                host.ranks,
                slots,
            )),
            None => Ok(()),
        }
    }
}
