//! A job's PMI keys: those its ranks put, and those the launcher supplies.

use std::collections::{BTreeSet, HashMap};
use std::sync::OnceLock;

use bytes::Bytes;

use super::VALUE_BYTES;
use crate::job::comma_separated;
use crate::{Layout, Rank};

#[derive(Default)]
pub struct KeySpace {
    values: HashMap<Bytes, Bytes>,
    /// Put here since the last barrier of the whole job.
    unshared: BTreeSet<Bytes>,
    /// PMI-2's node attributes, which never leave the node.
    pub node_attributes: HashMap<Bytes, Bytes>,
    dead: BTreeSet<Rank>,
    mapping: OnceLock<Option<String>>,
}

impl KeySpace {
    /// Whether the key is new.
    pub fn put(&mut self, key: Bytes, value: Bytes) -> bool {
        self.unshared.insert(key.clone());
        self.values.insert(key, value).is_none()
    }

    pub fn get(&self, layout: &Layout, key: &[u8]) -> Option<Bytes> {
        let supplied = || match key {
            b"PMI_process_mapping" => self.mapping.get_or_init(|| process_mapping(layout)).clone(),
            b"PMI_dead_processes" if !self.dead.is_empty() => Some(comma_separated(&self.dead)),
            _ => layout
                .preput
                .iter()
                .find(|(known, _)| known.as_bytes() == key)
                .map(|(_, value)| value.clone()),
        };
        self.values
            .get(key)
            .cloned()
            .or_else(|| supplied().map(Bytes::from))
    }

    /// What other nodes may lack. A barrier of some ranks does not reach them all.
    pub fn share(&mut self, with_whole_job: bool) -> Vec<(Bytes, Bytes)> {
        let puts = self
            .unshared
            .iter()
            .filter_map(|key| Some((key.clone(), self.values.get(key)?.clone())))
            .collect();
        if with_whole_job {
            self.unshared.clear();
        }
        puts
    }

    pub fn learn(&mut self, puts: Vec<(Bytes, Bytes)>) {
        self.values.extend(puts);
    }

    pub fn mark_dead(&mut self, rank: Rank) {
        self.dead.insert(rank);
    }
}

/// Which node each rank is on, as blocks of (first node, nodes, ranks on each) that MPICH repeats.
/// None if it does not fit a value; MPICH then compares host names.
fn process_mapping(layout: &Layout) -> Option<String> {
    let mut nodes = vec![0; layout.size() as usize];
    for (index, node) in layout.nodes.iter().enumerate() {
        for rank in node.ranks.iter() {
            *nodes.get_mut(rank.0 as usize)? = index;
        }
    }
    // Intel MPI repeats nothing, so the blocks cover every rank whenever they fit.
    mapping_blocks(&nodes).or_else(|| mapping_blocks(&nodes[..period(&nodes)]))
}

fn mapping_blocks(nodes: &[usize]) -> Option<String> {
    let mut blocks: Vec<(usize, usize, usize)> = Vec::new();
    for run in nodes.chunk_by(|a, b| a == b) {
        match blocks.last_mut() {
            Some((first, count, each)) if *first + *count == run[0] && *each == run.len() => {
                *count += 1
            }
            _ => blocks.push((run[0], 1, run.len())),
        }
    }
    let blocks = blocks
        .iter()
        .map(|(first, count, each)| format!("({first},{count},{each})"));
    Some(format!("(vector,{})", comma_separated(blocks)))
        .filter(|mapping| mapping.len() < VALUE_BYTES)
}

/// The length of the shortest start that, repeated, gives the sequence (Knuth, Morris and Pratt).
fn period(sequence: &[usize]) -> usize {
    let mut borders = vec![0; sequence.len()];
    for end in 1..sequence.len() {
        let mut border = borders[end - 1];
        while border > 0 && sequence[end] != sequence[border] {
            border = borders[border - 1];
        }
        borders[end] = border + usize::from(sequence[end] == sequence[border]);
    }
    sequence.len() - borders.last().unwrap_or(&0)
}
