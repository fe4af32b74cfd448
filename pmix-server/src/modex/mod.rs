//! The modex: committed data, and how it moves between nodes, in collectives and by direct modex.
//!
//! libpmix keeps whatever a reply holds and never asks for it again, and a server cannot correct
//! that copy. So data that nobody asked for travels only under keys that are written once.

mod chunk;

use std::collections::{BTreeSet, HashSet};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use self::chunk::Chunker;
pub use self::chunk::{Chunk, Collected, Piece};
use crate::job::ServerJob;
use crate::server::Continuation;
use crate::wire::Info;
use crate::{
    Collective, DirectModex, JobId, ModexScope, Output, ProcId, RequestId, Server, Value, limits,
    pmi, pmix,
};

pub type Pair = (Bytes, Value);

/// The key of a datum that has qualifiers: an array of the datum and then those.
pub const QUALIFIED: &str = "pmix.qual.val";

#[derive(Default)]
pub struct Committed {
    /// For ranks on the same node, and for those on others. Global keys are in both.
    pub local: Vec<Pair>,
    pub remote: Vec<Pair>,
    /// How often the rank committed something. A copy can be stale only from the second time on.
    pub count: u32,
}

/// What one node brings to a collective, or sends in answer to a direct modex request.
#[derive(Default, Serialize, Deserialize)]
pub struct ModexData {
    pub node: u32,
    commits: Vec<(ProcId, Vec<Pair>)>,
    /// Write-once keys of ranks that nobody asked about.
    neighbours: Vec<(ProcId, Vec<Pair>)>,
    outdated: Vec<ProcId>,
    puts: Vec<(JobId, Vec<(Bytes, Bytes)>)>,
    group_info: Vec<(ProcId, Vec<Info>)>,
}

/// Open MPI publishes a component's address once, as `framework.component.major.minor`.
pub fn is_written_once(key: &[u8]) -> bool {
    let parts: Vec<_> = key.splitn(5, |&byte| byte == b'.').collect();
    let [
        b"btl" | b"mtl" | b"pml" | b"osc" | b"coll" | b"smsc" | b"spml",
        _,
        major,
        minor,
    ] = parts[..]
    else {
        return false;
    };
    [major, minor]
        .iter()
        .all(|number| !number.is_empty() && number.iter().all(u8::is_ascii_digit))
}

pub fn holds<'a>(pairs: impl IntoIterator<Item = &'a Pair>, key: &[u8]) -> bool {
    pairs.into_iter().any(|(stored, value)| {
        let qualifies = || {
            value.as_infos().is_some_and(|infos| {
                infos
                    .first()
                    .is_some_and(|datum| datum.key.as_bytes() == key)
            })
        };
        stored == key || stored == QUALIFIED && qualifies()
    })
}

pub fn stored_size((key, value): &Pair) -> usize {
    key.len() + value.packed_size() + limits::BYTES_PER_KEY
}

/// `new`, and what only an earlier program of the same rank committed. None if that is too much.
pub fn merged(old: &[Pair], mut new: Vec<Pair>) -> Option<Vec<Pair>> {
    if !old.is_empty() {
        let replaced: HashSet<_> = new.iter().map(|(key, _)| key.clone()).collect();
        new.extend(
            old.iter()
                .filter(|(key, _)| !replaced.contains(key))
                .cloned(),
        );
    }
    (new.iter().map(stored_size).sum::<usize>() <= limits::COMMITTED_BYTES).then_some(new)
}

impl ServerJob {
    /// What this node knows of a rank's data, for a reader in job `reader`. Of equal keys the last counts.
    pub fn visible(
        &self,
        rank: crate::Rank,
        reader: JobId,
    ) -> impl DoubleEndedIterator<Item = &Pair> + Clone {
        let (remote, local): (&[Pair], &[Pair]) = match self.committed(rank) {
            Some(committed) if reader == self.layout.job => (&[], &committed.local),
            // Different jobs reach each other over the network even on one node.
            Some(committed) => (&committed.remote, &committed.local),
            None => (self.remote.get(&rank).map_or(&[], Vec::as_slice), &[]),
        };
        remote.iter().chain(local)
    }
}

impl ModexData {
    pub fn new(node: u32) -> Self {
        Self {
            node,
            ..Self::default()
        }
    }

    pub fn has_only_commits(&self) -> bool {
        self.outdated.is_empty() && self.puts.is_empty() && self.group_info.is_empty()
    }

    /// It comes from a daemon of the same build.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }

    pub fn encode(&self) -> Bytes {
        postcard::to_stdvec(self)
            .expect("it has only sized collections")
            .into()
    }
}

fn encoded_size(item: &impl Serialize) -> usize {
    postcard::serialize_with_flavor(item, postcard::ser_flavors::Size::default()).unwrap_or(0)
}

impl Server {
    /// What this node brings to the collective that these calls entered, in chunks of about `limit` bytes.
    pub fn contribution(
        &mut self,
        entered: &[RequestId],
        collect: bool,
        limit: usize,
    ) -> Vec<Chunk> {
        let mut chunker = Chunker::new(self.site.node, limit);
        let mut barriers = BTreeSet::new();
        for pending in entered.iter().filter_map(|id| self.pending.get(id)) {
            let proc = pending.proc;
            match self
                .jobs
                .get(&proc.job)
                .and_then(|job| job.committed(proc.rank))
            {
                Some(data) if collect && data.count > 0 => {
                    let modex = chunker.room_for(encoded_size(&data.remote));
                    modex.commits.push((proc, data.remote.clone()))
                }
                Some(data) if data.count > 1 => {
                    chunker.room_for(encoded_size(&proc)).outdated.push(proc)
                }
                _ => {}
            }
            match &pending.continuation {
                Continuation::Pmix(_, pmix::Continuation::Construct(group))
                    if !group.info.is_empty() =>
                {
                    let modex = chunker.room_for(encoded_size(&group.info));
                    modex.group_info.push((proc, group.info.clone()));
                }
                Continuation::Pmi(_, pmi::Continuation::Barrier { whole_job, .. }) => {
                    barriers.insert((proc.job, *whole_job));
                }
                Continuation::Pmi(_, pmi::Continuation::Ring) => {
                    barriers.insert((proc.job, true));
                }
                _ => {}
            }
        }
        for (id, whole_job) in barriers {
            if let Some(job) = self.jobs.get_mut(&id) {
                for put in job.key_space.share(whole_job) {
                    let puts = &mut chunker.room_for(encoded_size(&put)).puts;
                    match puts.last_mut() {
                        Some((job, puts)) if *job == id => puts.push(put),
                        _ => puts.push((id, vec![put])),
                    }
                }
            }
        }
        chunker.finish()
    }

    /// Takes in every node's contribution to a collective that has completed.
    pub fn store_contributions(&mut self, collective: &Collective, pieces: &[Piece]) {
        self.arrived_group_info.clear();
        if pieces.is_empty() {
            return;
        }
        for id in BTreeSet::from_iter(collective.members.iter().map(|member| member.job)) {
            if self.jobs.contains_key(&id) {
                self.unpack(id, None);
                self.collected
                    .insert(id, Collected::new(pieces, self.site.node));
            }
        }
        let chunks = pieces.iter().flat_map(|piece| piece.iter());
        for modex in chunks.filter(|it| !it.can_wait()).filter_map(Chunk::unpack) {
            self.store_modex(modex);
        }
    }

    /// Makes `visible` what collectives have brought from the node, or with `None` from any.
    pub(crate) fn unpack(&mut self, id: JobId, node: Option<u32>) {
        let (Some(job), Some(collected)) = (self.jobs.get_mut(&id), self.collected.get_mut(&id))
        else {
            return;
        };
        let unpacked = match node {
            Some(node) => collected.take_node(node),
            None => collected.take_all(),
        };
        for (proc, pairs) in unpacked.into_iter().flat_map(|modex| modex.commits) {
            if proc.job == id {
                job.remote.insert(proc.rank, pairs);
            }
        }
    }

    /// The answer to a direct modex request whose target runs here, once there is one.
    pub fn modex_data(&self, fetch: &DirectModex) -> Option<Bytes> {
        let job = self.jobs.get(&fetch.target.job)?;
        let data = job.committed(fetch.target.rank)?;
        if fetch
            .key
            .as_ref()
            .is_some_and(|key| !holds(data.local.iter().chain(&data.remote), key))
        {
            return None;
        }
        let mut modex = ModexData::new(self.site.node);
        if fetch.extent != ModexScope::Nothing {
            modex.commits.push((fetch.target, data.remote.clone()));
        }
        if fetch.extent == ModexScope::Node {
            for &rank in job.ranks.keys().filter(|&&rank| rank != fetch.target.rank) {
                if let Some(data) = job.committed(rank) {
                    let pairs = data.remote.iter().filter(|(key, _)| is_written_once(key));
                    let proc = ProcId {
                        rank,
                        ..fetch.target
                    };
                    modex.neighbours.push((proc, pairs.cloned().collect()));
                }
            }
        }
        Some(modex.encode())
    }

    pub(crate) fn store_modex(&mut self, modex: ModexData) {
        if modex.node == self.site.node {
            return;
        }
        for proc in modex.outdated {
            if let Some(job) = self.jobs.get_mut(&proc.job) {
                job.remote.remove(&proc.rank);
            }
        }
        for (proc, pairs) in modex.commits {
            // Or what is still packed, and older, would replace this later.
            self.unpack(proc.job, Some(modex.node));
            if let Some(job) = self.jobs.get_mut(&proc.job) {
                job.remote.insert(proc.rank, pairs);
            }
        }
        for (proc, pairs) in modex.neighbours {
            if let Some(job) = self.jobs.get_mut(&proc.job) {
                job.remote.entry(proc.rank).or_insert(pairs);
            }
        }
        for (job, puts) in modex.puts {
            if let Some(job) = self.jobs.get_mut(&job) {
                job.key_space.learn(puts);
            }
        }
        self.arrived_group_info.extend(modex.group_info);
    }

    /// The rank is past the point where it would have committed, so nobody should wait for that.
    pub(crate) fn mark_committed(&mut self, proc: ProcId) {
        if let Some(rank) = self
            .local_rank(proc)
            .filter(|rank| rank.committed.is_none())
        {
            rank.committed = Some(Committed::default());
            self.outputs.push_back(Output::Committed(proc));
        }
    }
}
