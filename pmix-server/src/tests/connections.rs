use proptest::collection::vec;
use proptest::prelude::*;

use super::*;

fn one_node() -> Server {
    server(0, &layout(JOB, Some(0..2)))
}

/// What comes of a handshake and a request for job information.
fn connect_with(server: &mut Server, hello: &[u8]) -> Vec<Output> {
    server.accept(socket(9), Protocol::Pmix);
    server.receive(socket(9), hello);
    server.receive(socket(9), &message(0, |request| request));
    server.drain()
}

#[test]
fn unknown_and_duplicate_names_are_refused_without_disturbing_the_job() {
    let mut server = one_node();
    server.admit_ranks([0]);
    for hello in [
        hello("other", 0, "v41"),
        hello(NAMESPACE, 2, "v41"),
        hello(NAMESPACE, 0, "v41"),
    ] {
        let outputs = connect_with(&mut server, &hello);
        assert!(
            matches!(&outputs[..], [Output::Send(..), Output::Send(_, empty), Output::Close(_)] if empty.len() == 16)
        );
        assert!(server.is_connected(proc(0)));
    }
}

#[test]
fn a_rank_with_an_unknown_encoding_is_reported() {
    let outputs = connect_with(&mut one_node(), &hello(NAMESPACE, 0, "v71"));
    assert!(
        matches!(&outputs[0], Output::Refused(rank, why) if *rank == proc(0) && why.contains("v71"))
    );
}

#[test]
fn a_libpmix_older_than_2_1_is_refused_by_its_version() {
    let over_unix_socket = format!("{NAMESPACE}\0\0\0\0\x001.2.5\0credential\0");
    let over_tcp = format!("native\0\0\0\0\0\0{NAMESPACE}\0\0\0\0\x002.0.3\0");
    for (body, version) in [(over_unix_socket, "1.2.5"), (over_tcp, "2.0.3")] {
        let hello = Framing::Host.frame(u32::MAX, body.as_bytes());
        let outputs = connect_with(&mut one_node(), &hello);
        let reason = format!("libpmix {version:?} is too old");
        assert!(matches!(&outputs[0], Output::Refused(_, why) if why.contains(&reason)));
    }
}

#[test]
fn the_shared_memory_of_mpich_5_and_of_later_ones_is_registered_for_removal() {
    let outputs = connect_with(&mut one_node(), &hello(NAMESPACE, 0, "v41"));
    let [_, Output::RegisterCleanup(JOB, files), ..] = &outputs[..] else {
        panic!("{outputs:?}")
    };
    // The hashes of `run@1` and `run@1-1`.
    for path in [
        "/dev/shm/mpich_shm_4fb6b09d_0",
        "/dev/shm/mpich_vci_548272f3_0",
    ] {
        assert!(files.iter().any(|file| file.path == path), "{path}");
    }
}

#[test]
fn a_scheduler_is_told_that_it_is_not_supported() {
    let outputs = connect_with(
        &mut one_node(),
        &Framing::Host.frame(u32::MAX, b"native\0\0\0\0\0\x0a"),
    );
    assert!(
        matches!(&outputs[..], [Output::Send(_, status), Output::Close(_)] if **status == (-47i32).to_be_bytes())
    );
}

#[test]
fn an_oversized_message_is_refused_by_its_header() {
    let header = |framing: Framing, limit: usize| {
        [0, 0, limit as u32 + 1, 0]
            .map(|word| framing.word(word))
            .concat()
    };
    let mut server = one_node();
    assert!(matches!(
        connect_with(&mut server, &header(Framing::Host, limits::HANDSHAKE_BYTES))[..],
        [Output::Close(_)]
    ));
    server.admit_ranks([0]);
    server.receive(socket(0), &header(Framing::Network, limits::MESSAGE_BYTES));
    assert!(matches!(
        server.drain()[..],
        [Output::Refused(..), Output::Close(_)]
    ));
}

#[test]
fn a_rank_that_speaks_both_protocols_is_finalized_by_the_last() {
    let mut server = one_node();
    server.admit_ranks([0]);
    server.accept(socket(9), Protocol::Pmi1(proc(0)));
    server.receive(
        socket(9),
        b"cmd=init pmi_version=1 pmi_subversion=1\ncmd=finalize\n",
    );
    assert!(
        server
            .drain()
            .iter()
            .all(|output| matches!(output, Output::Send(..)))
    );
    server.receive(socket(0), &message(5, |request| request));
    assert!(
        server
            .drain()
            .iter()
            .any(|output| matches!(output, Output::Finalized(_)))
    );
}

#[test]
fn a_forgotten_job_leaves_nothing() {
    let mut server = one_node();
    server.admit_ranks(0..2);
    server.get_as(0, 1, "late");
    let (waiting, _) = server.only_call();
    server.announce(
        RuntimeEvent::JobEnded {
            job: JobId(2),
            status: 0,
        },
        &[Member::all_of(JOB)],
    );
    server.forget_job(JOB);
    assert!(
        server.jobs.is_empty() && server.namespaces.is_empty() && server.connections.is_empty()
    );
    assert!(server.pending.is_empty() && server.cached_events.is_empty());
    server.answer(waiting, Answer::Done);
    assert!(matches!(
        server.drain()[..],
        [Output::Close(_), Output::Close(_)]
    ));
}

#[test]
fn a_release_waits_for_the_rank_to_register() {
    let mut server = one_node();
    server.release(JOB);
    server.admit_ranks([0]);
    server.receive(
        socket(0),
        &message(13, |request| {
            request.list(&[-3], |codes, &code| codes.int(Int::I32, code))
        }),
    );
    assert!(
        matches!(&server.drain()[..], [Output::Send(..), Output::Send(_, event)] if event[4..8] == [0; 4])
    );
}

/// Mostly the counts, lengths and types with which requests start.
fn body() -> impl Strategy<Value = Vec<u8>> {
    let piece = prop_oneof![
        3 => Just(vec![2]),
        3 => Just(vec![2, 0]),
        1 => Just(b"\x02\x0crun@1\0".to_vec()),
        1 => vec(any::<u8>(), 0..4),
    ];
    vec(piece, 0..12).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_request_gets_one_reply_however_it_is_split(body in body(), chunk in 1..40usize) {
        const DEREGISTER: u8 = 14;
        let mut server = one_node();
        server.admit_ranks([0]);
        for command in (0..45).filter(|&command| command != DEREGISTER) {
            message(command, |request| request.raw(&body)).chunks(chunk).for_each(|part| server.receive(socket(0), part));
            let mut replies = 0;
            while let Some(output) = server.poll() {
                match output {
                    Output::Send(_, reply) => replies += usize::from(reply[4..8] == 101u32.to_be_bytes()),
                    Output::Call { id, .. } => server.answer(id, Answer::Failed(Status::Timeout)),
                    _ => {}
                }
            }
            prop_assert_eq!(replies, 1, "command {}", command);
        }
    }

    #[test]
    fn a_damaged_handshake_never_touches_a_connected_rank(place in any::<prop::sample::Index>(), byte: u8) {
        let mut server = one_node();
        server.admit_ranks(0..2);
        let mut hello = hello(NAMESPACE, 0, "v41").to_vec();
        *place.get_mut(&mut hello) = byte;
        let outputs = connect_with(&mut server, &hello);
        prop_assert!(outputs.iter().all(|output| matches!(output, Output::Send(id, _) | Output::Close(id) if *id == socket(9))));
        prop_assert!(server.is_connected(proc(0)));
    }
}
