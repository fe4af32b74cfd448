//! Decides how many of a program's ranks go to each host.
//!
//! A host is looked at only when its turn comes, so a small program costs little on a large pool.

use std::collections::HashMap;

use super::Job;
use super::limits::{Pass, Slots, limit, names, passes, shortage};
use super::rules::{Deal, Rules};
use super::seat::{Room, Seat};
use crate::hosts::{Selected, Target};
use crate::{MAX_RANKS, MapError, Rankfile};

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

pub struct Dealer<'a, 'b> {
    job: &'b Job<'a>,
    rules: &'b Rules<'a>,
    selected: &'b Selected,
    pub bookmark: Bookmark,
    /// In the order first looked at.
    pub seats: Vec<Seat<'a>>,
    /// Each run of ranks given to one seat.
    pub dealt: Vec<(usize, u32)>,
    seat_of_node: HashMap<usize, usize>,
    left: u32,
}

impl<'a, 'b> Dealer<'a, 'b> {
    pub fn new(
        job: &'b Job<'a>,
        rules: &'b Rules<'a>,
        selected: &'b Selected,
        bookmark: Bookmark,
    ) -> Self {
        Self {
            job,
            rules,
            selected,
            bookmark,
            seats: Vec::new(),
            dealt: Vec::new(),
            seat_of_node: HashMap::new(),
            left: 0,
        }
    }

    /// Deals `count` ranks, or as many as there is room for, and returns their number.
    pub fn deal(&mut self, count: Option<u32>) -> Result<u32, MapError> {
        let count = match count {
            Some(count) => count.into(),
            None => self.default_count()?,
        };
        let total = u64::from(self.job.size) + count;
        if total > MAX_RANKS.into() {
            return Err(MapError::TooManyRanks(total));
        }
        self.left = count as u32;
        match self.rules.deal {
            Deal::Fill | Deal::OneEach | Deal::Span | Deal::Pattern(_) => self.share_out()?,
            Deal::Turns(each) => self.take_turns(each)?,
            Deal::Lines => self.follow_lines()?,
            Deal::Rankfile(rankfile) => self.follow_rankfile(rankfile)?,
        }
        Ok(count as u32)
    }

    fn default_count(&mut self) -> Result<u64, MapError> {
        let Selected { targets, lines } = self.selected;
        let count = match self.rules.deal {
            Deal::Rankfile(rankfile) => rankfile.size().saturating_sub(self.job.size).into(),
            Deal::Lines => lines.len().saturating_sub(self.bookmark.position) as u64,
            Deal::Turns(Some(each)) => u64::from(each) * targets.len() as u64,
            Deal::Turns(None) => lines.iter().map(|&(_, each)| u64::from(each)).sum(),
            Deal::Pattern(_) => self.total(|room| room.pattern)?,
            Deal::Fill | Deal::OneEach | Deal::Span => {
                if self.total(|room| room.asked)? == 0 {
                    return Err(MapError::Slots {
                        ranks: 1,
                        slots: 0,
                        hosts: names(&self.seats),
                    });
                }
                let by_cpus = self.rules.width > 1 || self.rules.policy.cpu_list.is_some();
                let rooms = self.seats.iter().map(|seat| {
                    let by_cpus = by_cpus || (seat.must_bind && seat.is_shared);
                    seat.room.asked.min(seat.room.gpus).min(if by_cpus {
                        seat.room.preferred_cpus
                    } else {
                        u32::MAX
                    })
                });
                rooms.map(u64::from).sum()
            }
        };
        // Dealing one rank finds out why there is room for none.
        Ok(count.max(1))
    }

    /// Sums one kind of room over all hosts.
    fn total(&mut self, kind: impl Fn(&Room) -> u32) -> Result<u64, MapError> {
        self.bookmark = Bookmark::default();
        for &target in &self.selected.targets {
            self.seat(target)?;
        }
        Ok(self
            .seats
            .iter()
            .map(|seat| u64::from(kind(&seat.room)))
            .sum())
    }

    fn seat(&mut self, target: Target) -> Result<usize, MapError> {
        let index = *self
            .seat_of_node
            .entry(target.node)
            .or_insert(self.seats.len());
        if index == self.seats.len() {
            let Job {
                nodes,
                holdings,
                others,
                ..
            } = self.job;
            self.seats.push(Seat::new(
                target,
                &nodes[target.node],
                &holdings[target.node],
                *others,
                self.rules,
            )?);
        }
        Ok(index)
    }

    fn give(&mut self, seat: usize, ranks: u32) {
        self.seats[seat].ranks += ranks;
        self.left -= ranks;
        self.dealt.push((seat, ranks));
    }

    fn share_out(&mut self) -> Result<(), MapError> {
        let (count, start) = (self.left, self.bookmark);
        let passes = passes(self.rules);
        for (index, &pass) in passes.iter().enumerate().skip(start.pass) {
            self.bookmark.pass = index;
            let first = match pass.slots {
                Slots::Beyond if self.job.size == 0 => self.least_loaded(),
                _ => start.position,
            };
            self.walk(pass, first, start.had)?;
            if self.left == 0 {
                // A pattern or a list's own slots are granted afresh to each program.
                let has_own_slots =
                    self.rules.own_slots && self.selected.targets[0].asked < u32::MAX;
                if has_own_slots || matches!(self.rules.deal, Deal::Pattern(_)) {
                    self.bookmark.pass = 0;
                }
                return Ok(());
            }
        }
        let slots = passes.last().map_or(Slots::Allowed, |pass| pass.slots);
        Err(shortage(
            self.rules,
            &self.seats,
            count,
            count - self.left,
            slots,
        ))
    }

    /// The position of the host that other jobs oversubscribe least.
    fn least_loaded(&self) -> usize {
        let excess = |(_, target): &(usize, &Target)| {
            let node = &self.job.nodes[target.node];
            self.job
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
            let seat = self.seat(targets[position])?;
            if self.turn(
                pass,
                position,
                seat,
                if position == first { had } else { 0 },
            ) {
                open.push((position, seat));
            }
            if self.left == 0 {
                return Ok(());
            }
        }
        while self.left > 0 && !open.is_empty() {
            open.retain(|&(position, seat)| self.left > 0 && self.turn(pass, position, seat, 0));
        }
        Ok(())
    }

    /// Gives one host its turn, and says whether it has room for another.
    fn turn(&mut self, pass: Pass, position: usize, index: usize, had: u32) -> bool {
        let seat = &self.seats[index];
        let room = limit(seat, pass).saturating_sub(seat.ranks);
        let share = match self.rules.deal {
            Deal::Pattern(_) => {
                let share = seat.room.pattern.saturating_sub(had);
                // Only the host's slots may cut a pattern short: not its cpus, and not other jobs.
                let is_short = room < share.min(self.left);
                if is_short && (seat.is_shared || seat.room.cpus == room) {
                    return false;
                }
                share
            }
            Deal::Span => seat.open_objects(self.rules),
            Deal::OneEach => 1,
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

    fn take_turns(&mut self, each: Option<u32>) -> Result<(), MapError> {
        let Selected { targets, lines } = self.selected;
        if each.is_none() && lines.iter().all(|&(_, each)| each == 0) {
            return Err(MapError::NoHosts);
        }
        while self.left > 0 {
            let Bookmark { position, had, .. } = self.bookmark;
            let (target, each) = match each {
                Some(each) => (targets[position % targets.len()], each),
                None => lines[position % lines.len()],
            };
            let share = each.saturating_sub(had);
            let (seat, ranks) = (self.seat(target)?, share.min(self.left));
            if ranks > 0 {
                self.give(seat, ranks);
            }
            self.move_bookmark(position, had + ranks, ranks == share);
        }
        self.check_seats()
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
            let seat = self.seat(target)?;
            self.give(seat, 1);
        }
        self.bookmark.position += lines.len();
        self.check_seats()
    }

    fn follow_rankfile(&mut self, rankfile: &Rankfile) -> Result<(), MapError> {
        let policy = self.rules.policy;
        let may_share = policy.bind_to.is_some_and(|bind| bind.overload_allowed);
        for rank in self.job.size..self.job.size + self.left {
            let line = rankfile.line(rank)?;
            let index = self.seat(Target::whole(self.job.directory.find(&line.host)?))?;
            let seat = &mut self.seats[index];
            let cpus = line.binding(seat.node, self.rules.unit)?;
            if !may_share
                && cpus
                    .as_ref()
                    .is_some_and(|cpus| cpus.intersects(&seat.held))
            {
                return Err(MapError::CpusHeld {
                    rank,
                    host: seat.node.host.name.clone(),
                });
            }
            seat.pinned.push(cpus);
            self.give(index, 1);
        }
        self.check_seats()
    }

    /// Checks that each host has room for the ranks that the user sent there.
    fn check_seats(&self) -> Result<(), MapError> {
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
        match self.seats.iter().find(|seat| {
            seat.ranks
                > limit(
                    seat,
                    Pass {
                        slots,
                        within_cpus: false,
                    },
                )
        }) {
            Some(seat) => Err(shortage(
                self.rules,
                std::slice::from_ref(seat),
                seat.ranks,
                seat.ranks,
                slots,
            )),
            None => Ok(()),
        }
    }
}
