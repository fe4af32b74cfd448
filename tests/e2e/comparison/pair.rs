//! One case under both launchers, and what the rules ask about it.

use std::collections::BTreeMap;

use super::run::Run;

pub struct Pair<'a> {
    pub script: &'a str,
    pub real: &'a Run,
    pub ours: &'a Run,
}

impl Pair<'_> {
    pub fn has(&self, text: &str) -> bool {
        self.script.contains(text)
    }

    pub fn has_programs(&self) -> bool {
        self.has("place b")
    }

    /// The word after the first of these texts that the script has.
    pub fn value(&self, before: &[&str]) -> Option<&str> {
        let (_, rest) = before.iter().find_map(|it| self.script.split_once(it))?;
        rest.split([' ', '\'']).next()
    }

    /// Open MPI's mapping, however it is spelt, or "".
    pub fn mapping(&self) -> &str {
        let is_per_node = self.has("pernode") || self.has(" -N ");
        let default = if is_per_node { "ppr:N:node" } else { "" };
        self.value(&["-map-by ", "mapping_policy='"])
            .unwrap_or(default)
    }

    pub fn binding(&self) -> Option<&str> {
        self.value(&["-bind-to ", "binding_policy='"])
    }

    /// The real launcher ran no rank, and ours ran the job.
    pub fn did_not_run(&self, field: &str) -> bool {
        ["status", "size"].contains(&field) && self.real.ranks.is_empty() && self.ours.ran()
    }

    pub fn is_refused(&self, field: &str, message: &str) -> bool {
        self.did_not_run(field) && self.real.messages.contains(message)
    }

    /// In 4.1, a daemon on another host dies of it.
    pub fn is_refused_for_cpus(&self, field: &str) -> bool {
        let messages = [
            "more cpus than",
            "more processes than cpus",
            "lost communication with a remote daemon",
        ];
        messages
            .iter()
            .any(|message| self.is_refused(field, message))
    }

    pub fn we_refuse(&self, field: &str, message: &str) -> bool {
        field == "status" && self.ours.is_refusal() && self.ours.messages.contains(message)
    }

    /// The ranks that differ in a field.
    pub fn differing(&self, field: &str) -> impl Iterator<Item = usize> {
        let pairs = self
            .real
            .column(field)
            .into_iter()
            .zip(self.ours.column(field));
        pairs
            .enumerate()
            .filter(|(_, (real, ours))| real != ours)
            .map(|(rank, _)| rank)
    }

    /// Ours only sets a variable where the real launcher leaves it out.
    pub fn only_adds(&self, field: &str) -> bool {
        (self.differing(field)).all(|rank| !self.real.ranks[rank].contains_key(field))
    }

    pub fn moves_only_later_programs(&self) -> bool {
        let mut moved = self.differing("host").peekable();
        moved.peek().is_some() && moved.all(|rank| self.ours.ranks[rank]["program"] == "b")
    }

    /// Each host has the same values, only for other ranks.
    pub fn is_reordered_on_each_host(&self, field: &str) -> bool {
        let counts = |run: &Run| {
            let mut counts = BTreeMap::<_, u32>::new();
            for rank in &run.ranks {
                *counts
                    .entry((rank["host"].clone(), rank.get(field).cloned()))
                    .or_default() += 1;
            }
            counts
        };
        self.differing("host").next().is_none() && counts(self.real) == counts(self.ours)
    }

    /// The real launcher counts the cpus of its own host too, which has no rank.
    pub fn counts_launching_host(&self, field: &str) -> bool {
        let number = |run: &Run| run.ranks[0][field].parse::<usize>().unwrap();
        let more = number(self.real).saturating_sub(number(self.ours));
        // The threads of this machine's cores are not known.
        let is_whole = more > 0 && self.cpus().is_multiple_of(more) && self.cpus() / more <= 2;
        is_whole && !self.ours.column("host").contains(&"head")
    }

    /// The cpus of each host.
    fn cpus(&self) -> usize {
        let here = || std::thread::available_parallelism().unwrap().get();
        self.value(&["topology "])
            .map_or_else(here, |cpus| cpus.parse().unwrap())
    }

    pub fn is_unbound(&self, run: &Run) -> bool {
        run.widths().all(|width| width == self.cpus())
    }

    /// Some rank had too few cores for its threads, and under rankrun each has a cpu for each, or all there are.
    pub fn makes_room_for_threads(&self) -> bool {
        let threads = self.value(&["OMP_NUM_THREADS='", "-genv OMP_NUM_THREADS "]);
        let threads: usize = threads.map_or(1, |threads| threads.parse().unwrap());
        let per_core = if self.has("pu:2") { 2 } else { 1 };
        self.real
            .widths()
            .any(|width| width < threads * per_core && threads > 1)
            && (self.ours.widths()).all(|width| width >= threads.min(self.cpus()))
    }
}
