//! What ranks ask of their server, in PMI-1 or PMIx, and what the replies must hold.

use bytes::Bytes;
use rankrun_state_machine::{Ending, ProcId, Rank};

use crate::node::NodeAction;
use crate::pmix::{self, Reader};
use crate::script::{self, Exchange, Step};
use crate::world::{Process, World};

/// Longer than any rank is held up, and shorter than a hang.
const GET_TIMEOUT_SECONDS: i64 = 3000;

/// The reply that a rank waits for.
#[derive(Debug)]
pub enum Reply {
    /// PMI-1's, with these words.
    Words(String),
    Handshake,
    /// Whatever it says.
    Any,
    Success,
    /// It fails if a member has ended.
    Fence,
    /// That rank's value of the key.
    Value(Rank, String),
}

fn value(key: &str, proc: ProcId, version: u32) -> String {
    if key == Exchange::Card.key(version) {
        let mut rng = fastrand::Rng::with_seed(proc.rank.0.into());
        return (0..500).map(|_| char::from(rng.u8(1..128))).collect();
    }
    format!("version {version} of {}.{}", proc.job, proc.rank)
}

pub fn pmi1(step: &Step, proc: ProcId, steps_left: usize) -> Option<(Bytes, Reply)> {
    let service = |left| format!("{}-{}-{left}", proc.job, proc.rank);
    let (request, reply): (String, String) = match step {
        Step::Init => (
            "cmd=init pmi_version=1 pmi_subversion=1\n".into(),
            "cmd=response_to_init".into(),
        ),
        Step::Fence { .. } => ("cmd=barrier_in\n".into(), "cmd=barrier_out".into()),
        Step::Finalize => ("cmd=finalize\n".into(), "cmd=finalize_ack".into()),
        Step::Publish => {
            let name = service(steps_left);
            (
                format!("cmd=publish_name service={name} port=port-{name}\n"),
                "cmd=publish_result rc=0".into(),
            )
        }
        Step::Lookup => {
            let name = service(steps_left + 1);
            (
                format!("cmd=lookup_name service={name}\n"),
                format!("cmd=lookup_result port=port-{name}"),
            )
        }
        Step::Spawn(size, script) => {
            let words = script::child_arguments(script);
            let arguments: String = (1..)
                .zip(&words)
                .map(|(index, word)| format!("arg{index}={word}\n"))
                .collect();
            let request = format!(
                "mcmd=spawn\nnprocs={size}\nexecname={}\ntotspawns=1\nspawnssofar=1\nargcnt={}\n{arguments}preput_num=0\ninfo_num=0\nendcmd\n",
                script::program_spawned_by(proc),
                words.len(),
            );
            (request, "cmd=spawn_result".into())
        }
        _ => return None,
    };
    Some((request.into(), Reply::Words(reply)))
}

/// `version` counts the rank's puts, this step's too.
pub fn pmix(step: &Step, proc: ProcId, namespace: &str, version: u32) -> Option<(Bytes, Reply)> {
    Some(match *step {
        Step::Connect => (
            pmix::handshake(Some((namespace, proc.rank.0))),
            Reply::Handshake,
        ),
        Step::Init => (pmix::job_info(), Reply::Any),
        Step::Fence { collect } => (pmix::fence(collect), Reply::Fence),
        Step::Finalize => (pmix::finalize(), Reply::Success),
        Step::Put(kind) => (
            pmix::commit(
                &kind.key(version),
                &value(&kind.key(version), proc, version),
            ),
            Reply::Success,
        ),
        Step::Get(kind, peer) => {
            let (key, waits) = (kind.key(version), kind == Exchange::NewKey);
            let timeout = if waits { GET_TIMEOUT_SECONDS } else { 0 };
            let request = pmix::get(namespace, peer.0, &key, timeout);
            (request, Reply::Value(peer, key))
        }
        Step::Spawn(size, ref script) => {
            let program = script::program_spawned_by(proc);
            let argv = [vec![&*program], script::child_arguments(script)].concat();
            (pmix::spawn(size, &argv), Reply::Any)
        }
        _ => return None,
    })
}

impl World {
    /// A rank whose fence or get fails exits, which only a job that is to succeed holds against it.
    pub fn check_reply(&mut self, process: Process, id: ProcId, bytes: Bytes) {
        let Some(proc) = self.proc(process, id).filter(|proc| !proc.exited) else {
            return;
        };
        let version = proc.version;
        let awaited = proc.awaited_reply.take();
        let goes_on = match awaited.unwrap_or_else(|| panic!("{id:?} got {bytes:?} unasked")) {
            Reply::Words(awaited) => {
                let reply = String::from_utf8_lossy(&bytes);
                let has = |word| reply.split_whitespace().any(|given| given == word);
                let has_failed = awaited == "cmd=barrier_out" && has("cmd=barrier_failed");
                assert!(
                    has_failed || awaited.split(' ').all(has),
                    "{id:?} awaited {awaited:?} and got {reply:?}"
                );
                !has_failed
            }
            Reply::Handshake => bytes == [0; 8][..],
            Reply::Any => true,
            Reply::Success => {
                assert!(Reader::new(bytes).is_success(), "{id:?} was refused");
                true
            }
            Reply::Fence => {
                self.fences_left += 1;
                Reader::new(bytes).is_success()
            }
            Reply::Value(peer, key) => {
                let mut reply = Reader::new(bytes);
                let is_found = reply.is_success();
                let values = reply.values(&key);
                let has_peer = values.iter().any(|&(rank, _)| rank == peer.0);
                assert_eq!(has_peer, is_found, "{id:?} got no {key} of rank {peer}");
                self.count("get that brought a node's data", values.len() > 1);
                for (rank, found) in values {
                    let rank = Rank(rank);
                    assert_eq!(
                        found,
                        value(&key, ProcId { rank, ..id }, version),
                        "for {id:?}"
                    );
                }
                is_found
            }
        };
        if !goes_on {
            return self.end(process, id, Ending::Exited(1));
        }
        self.replies += 1;
        self.soon(20, process, NodeAction::Continue(id));
    }

    /// Just after the server has had the request.
    pub fn check_get(&mut self, process: Process, id: ProcId, kind: Exchange, rank: Rank) {
        let is_remote = self.proc(process, ProcId { rank, ..id }).is_none();
        let waits = (self.proc(process, id)).is_some_and(|proc| proc.awaited_reply.is_some());
        let is_collected = matches!(kind, Exchange::Collected | Exchange::Card);
        assert!(
            !(is_collected && waits),
            "the fence did not bring {id:?} the data of rank {rank}"
        );
        self.count("get of collected data", is_remote && is_collected);
        self.count("direct modex", is_remote && waits);
        self.count("get that waited for a local rank", !is_remote && waits);
    }
}
