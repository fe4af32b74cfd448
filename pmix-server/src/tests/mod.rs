//! What real clients cannot show: limits, garbage, scale, and exactly which data travels.
//! `tests/e2e/pmix/` runs the real ones.

mod codec;
mod connections;
mod data;
mod pmi;

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use proptest::test_runner::{Config, RngSeed};

use crate::pmix::Framing;
use crate::wire::{Dialect, Info, Int, Reader, Writer};
use crate::*;

const JOB: JobId = JobId(1);
const NAMESPACE: &str = "run@1";

fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

fn proc(rank: u32) -> ProcId {
    ProcId {
        job: JOB,
        rank: Rank(rank),
    }
}

/// A job with these ranks on nodes 0, 1 and so on.
fn layout<R: IntoIterator<Item = u32>>(
    job: JobId,
    nodes: impl IntoIterator<Item = R>,
) -> SharedLayout {
    let node = |(id, ranks): (u32, R)| NodeLayout {
        id,
        name: format!("node{id}"),
        ranks: ranks.into_iter().map(Rank).collect(),
        first_node_rank: 0,
    };
    let nodes: Vec<_> = (0..).zip(nodes).map(node).collect();
    let size = nodes.iter().map(|node| node.ranks.count()).sum();
    Arc::new(Layout {
        job,
        namespace: format!("run@{job}"),
        universe: size,
        is_universe_infinite: false,
        parent: None,
        apps: vec![AppLayout {
            size,
            argv: vec!["a.out".into()],
            directory: "/".into(),
            process_sets: Vec::new(),
            is_debugger: false,
        }],
        nodes,
        preput: Vec::new(),
        stop_at: None,
        facts: Vec::new(),
    })
}

fn server(node: u32, layout: &SharedLayout) -> Server {
    let mut server = Server::new(ServerConfig {
        namespace: "run@0".into(),
        node,
        ..ServerConfig::default()
    });
    server.add_job(layout.clone(), LocalJob::default());
    server
}

fn hello(namespace: &str, rank: u32, encoding: &str) -> Bytes {
    let tail = format!("5.0.8\0{encoding}\0\x01hash\0");
    let body = [
        b"native\0\0\0\0\0\0",
        namespace.as_bytes(),
        b"\0",
        &rank.to_be_bytes(),
        tail.as_bytes(),
    ];
    Framing::Host.frame(u32::MAX, &body.concat())
}

fn message(command: u8, fill: impl FnOnce(&mut Writer) -> &mut Writer) -> Bytes {
    Framing::Network.frame(
        101,
        &Writer::pack(Dialect::V41, |request| {
            fill(request.one().int(Int::U8, command))
        }),
    )
}

/// In these tests a rank's connection has the rank's number.
fn socket(rank: u32) -> ConnectionId {
    ConnectionId(rank.into())
}

impl Server {
    fn drain(&mut self) -> Vec<Output> {
        std::iter::from_fn(|| self.poll()).collect()
    }

    fn admit_ranks(&mut self, ranks: impl IntoIterator<Item = u32>) {
        for rank in ranks {
            self.accept(socket(rank), Protocol::Pmix);
            self.receive(socket(rank), &hello(NAMESPACE, rank, "v41"));
        }
        self.drain();
    }

    /// The status and the rest of the one reply among the outputs.
    #[track_caller]
    fn only_reply(&mut self) -> (i32, Reader) {
        let mut replies = self.drain().into_iter().filter_map(|output| match output {
            Output::Send(_, bytes) => Framing::Network
                .split(&mut BytesMut::from(bytes), usize::MAX)?
                .ok(),
            _ => None,
        });
        let mut reply = Reader::new(Dialect::V41, replies.next().expect("a reply").1);
        assert!(replies.next().is_none());
        (reply.one().unwrap().int(Int::I32).unwrap(), reply)
    }

    #[track_caller]
    fn only_call(&mut self) -> (RequestId, Call) {
        let mut calls = self.drain().into_iter().filter_map(|output| match output {
            Output::Call { id, call, .. } => Some((id, call)),
            _ => None,
        });
        let call = calls.next().expect("a call");
        assert!(calls.next().is_none());
        call
    }

    /// Commits global keys, and gives the status.
    fn commit_as(&mut self, rank: u32, pairs: &[(&str, Value)]) -> i32 {
        let commit = message(2, |request| {
            request.each([1, 2], |request, scope| {
                request
                    .one()
                    .int(Int::U8, scope)
                    .one()
                    .int(Int::U8, 1)
                    .nested(|buffer| buffer.pairs(pairs))
            })
        });
        self.receive(socket(rank), &commit);
        self.only_reply().0
    }

    fn get_as(&mut self, rank: u32, target: u32, key: &str) {
        let get = message(4, |request| {
            request
                .one()
                .text(NAMESPACE)
                .one()
                .int(Int::U32, target)
                .list::<Info>(&[], Writer::info)
                .one()
                .text(key)
        });
        self.receive(socket(rank), &get);
    }
}
