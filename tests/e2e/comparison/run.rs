//! What a launcher did with a case, and how two such runs differ.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

/// The fields that `place` printed.
pub type Rank = BTreeMap<String, String>;

pub struct Run {
    pub status: i32,
    /// In order.
    pub ranks: Vec<Rank>,
    /// All other output, on one line.
    pub messages: String,
    /// What processes that outlived the launcher wrote.
    pub late: String,
}

impl Run {
    pub fn parse(output: &str) -> Self {
        let (output, status) = output.rsplit_once("\nstatus=").unwrap();
        let (status, late) = status.split_once('\n').unwrap_or((status, ""));
        let (ranks, messages): (Vec<_>, Vec<_>) =
            output.lines().partition(|line| line.starts_with("rank="));
        let fields = |line: &str| {
            let fields = line.split('\t').filter_map(|field| field.split_once('='));
            Rank::from_iter(fields.map(|(name, value)| (name.into(), value.into())))
        };
        let mut ranks = Vec::from_iter(ranks.into_iter().map(fields));
        ranks.sort_by_key(|rank| rank["rank"].parse::<u32>().ok());
        Self {
            status: status.trim().parse().unwrap(),
            ranks,
            late: late.into(),
            messages: Vec::from_iter(messages.iter().flat_map(|it| it.split_whitespace()))
                .join(" "),
        }
    }

    /// It failed before any rank ran. The status of that is an accident of each launcher.
    pub fn is_refusal(&self) -> bool {
        !matches!(self.status, 0 | 3) && self.ranks.is_empty()
    }

    pub fn ran(&self) -> bool {
        matches!(self.status, 0 | 3) && !self.ranks.is_empty()
    }

    pub fn hosts(&self) -> usize {
        BTreeSet::from_iter(self.column("host")).len()
    }

    /// How many cpus each rank has.
    pub fn widths(&self) -> impl Iterator<Item = usize> {
        self.ranks
            .iter()
            .map(|rank| rank["cpus"].split(',').count())
    }

    /// Whether two ranks of a host agree in a field.
    pub fn repeats(&self, field: &str) -> bool {
        let pairs = self.column("host").into_iter().zip(self.column(field));
        BTreeSet::from_iter(pairs).len() < self.ranks.len()
    }

    /// One field of each rank.
    pub fn column(&self, field: &str) -> Vec<&str> {
        let ranks = self.ranks.iter();
        ranks
            .map(|rank| rank.get(field).map_or("-", String::as_str))
            .collect()
    }

    /// `status`, `size`, or the fields in which our run differs from this one.
    pub fn differences(&self, ours: &Self) -> BTreeSet<String> {
        let is_timeout = ours.status == 124;
        if self.is_refusal() && ours.is_refusal() && !is_timeout {
            return BTreeSet::new();
        }
        if self.status != ours.status || is_timeout {
            return ["status".into()].into();
        }
        // A failure ends the other ranks, whether or not they have spoken.
        if self.status != 0 {
            return BTreeSet::new();
        }
        if self.ranks.len() != ours.ranks.len() {
            return ["size".into()].into();
        }
        // rankrun also sets the variables of the other launchers.
        let is_users = |name: &&String| name.starts_with("USER_") || name.starts_with("OMP_");
        let added = ours.ranks.iter().flat_map(Rank::keys).filter(is_users);
        let fields: BTreeSet<_> = (self.ranks.iter().flat_map(Rank::keys).chain(added)).collect();
        let differs = |field: &&String| self.column(field) != ours.column(field);
        fields.into_iter().filter(differs).cloned().collect()
    }

    /// The hosts and these fields of its ranks, or how it failed.
    pub fn show<'a>(&'a self, fields: &'a BTreeSet<String>) -> impl Display {
        fmt::from_fn(move |f| {
            let words = self
                .messages
                .split_whitespace()
                .filter(|_| self.status != 0);
            let words = Vec::from_iter(words.filter(|word| !word.starts_with("---")).take(30));
            write!(f, "status {} {}", self.status, words.join(" "))?;
            let fields = fields.iter().map(String::as_str);
            let fields = fields.filter(|field| !["status", "size", "host"].contains(field));
            for field in ["host"].into_iter().chain(fields) {
                write!(f, "\n    {field}: {}", self.column(field).join(" | "))?;
            }
            Ok(())
        })
    }
}
