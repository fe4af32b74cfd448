//! A collective's data as it travels and is kept: in chunks that can each be read alone.
//!
//! Every node gets every node's data, and most ranks want few peers'. So commits stay packed until
//! a rank asks for one of that node's.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use miniz_oxide::{deflate, inflate};
use serde::{Deserialize, Serialize};

use super::ModexData;

/// Less is not worth setting up a compressor for.
const LEAST_TO_COMPRESS: usize = 2048;
const FASTEST_LEVEL: u8 = 1;

/// Part of one node's contribution to a collective. A rank's data is never split.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Chunk {
    node: u32,
    only_commits: bool,
    is_compressed: bool,
    bytes: Bytes,
}

/// Chunks that travel together, in the order of their nodes.
pub type Piece = Arc<[Chunk]>;

impl Chunk {
    pub(crate) fn pack(modex: &ModexData) -> Self {
        let plain = modex.encode();
        let compressed = (plain.len() >= LEAST_TO_COMPRESS)
            .then(|| deflate::compress_to_vec(&plain, FASTEST_LEVEL))
            .filter(|compressed| compressed.len() < plain.len());
        Self {
            node: modex.node,
            only_commits: modex.has_only_commits(),
            is_compressed: compressed.is_some(),
            bytes: compressed.map_or(plain, Bytes::from),
        }
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Whether nothing in it is needed before a rank gets a peer's data.
    pub(crate) fn can_wait(&self) -> bool {
        self.only_commits
    }

    pub(crate) fn unpack(&self) -> Option<ModexData> {
        match self.is_compressed {
            true => ModexData::decode(&inflate::decompress_to_vec(&self.bytes).ok()?),
            false => ModexData::decode(&self.bytes),
        }
    }
}

/// Cuts a node's contribution into chunks of about `limit` bytes.
pub struct Chunker {
    limit: usize,
    chunks: Vec<Chunk>,
    open: ModexData,
    size: usize,
}

impl Chunker {
    pub fn new(node: u32, limit: usize) -> Self {
        Self {
            limit,
            chunks: Vec::new(),
            open: ModexData::new(node),
            size: 0,
        }
    }

    /// Where to add an item of that size.
    pub fn room_for(&mut self, size: usize) -> &mut ModexData {
        if self.size + size > self.limit {
            self.close();
        }
        self.size += size.max(1);
        &mut self.open
    }

    fn close(&mut self) {
        if std::mem::take(&mut self.size) > 0 {
            self.chunks.push(Chunk::pack(&self.open));
            self.open = ModexData::new(self.open.node);
        }
    }

    pub fn finish(mut self) -> Vec<Chunk> {
        self.close();
        self.chunks
    }
}

/// The commits of a job's last collective with data, as far as they are still packed.
#[derive(Default)]
pub struct Collected {
    pieces: Vec<Piece>,
    unpacked: BTreeSet<u32>,
}

impl Collected {
    pub fn new(pieces: &[Piece], own_node: u32) -> Self {
        Self {
            pieces: pieces.into(),
            unpacked: [own_node].into(),
        }
    }

    pub fn take_node(&mut self, node: u32) -> Vec<ModexData> {
        if self.pieces.is_empty() || !self.unpacked.insert(node) {
            return Vec::new();
        }
        let is_before = |piece: &Piece| piece.last().is_some_and(|chunk| chunk.node < node);
        let pieces = &self.pieces[self.pieces.partition_point(is_before)..];
        let chunks = pieces.iter().flat_map(|piece| piece.iter());
        let chunks = chunks.skip_while(|chunk| chunk.node < node);
        unpack_commits(chunks.take_while(|chunk| chunk.node == node))
    }

    pub fn take_all(&mut self) -> Vec<ModexData> {
        let Self { pieces, unpacked } = std::mem::take(self);
        let chunks = pieces.iter().flat_map(|piece| piece.iter());
        unpack_commits(chunks.filter(|chunk| !unpacked.contains(&chunk.node)))
    }
}

fn unpack_commits<'a>(chunks: impl Iterator<Item = &'a Chunk>) -> Vec<ModexData> {
    let waiting = chunks.filter(|chunk| chunk.can_wait());
    waiting.filter_map(Chunk::unpack).collect()
}
