use proptest::collection::vec;
use proptest::prelude::*;

use super::*;

fn attached(node: u32, layout: &SharedLayout, rank: u32) -> Server {
    let mut server = server(node, layout);
    server.accept(socket(0), Protocol::Pmi1(proc(rank)));
    server
}

#[track_caller]
fn say(server: &mut Server, line: &str) -> String {
    server.receive(socket(0), format!("{line}\n").as_bytes());
    let [Output::Send(_, reply)] = &server.drain()[..] else {
        panic!("no reply to {line}")
    };
    String::from_utf8_lossy(reply).trim_end().into()
}

fn mapping<R: IntoIterator<Item = u32>>(nodes: impl IntoIterator<Item = R>) -> Option<String> {
    let reply = say(
        &mut attached(0, &layout(JOB, nodes), 0),
        "cmd=get kvsname=run@1 key=PMI_process_mapping",
    );
    Some(reply.split_once("value=")?.1.into())
}

#[test]
fn the_process_mapping_stays_short_or_is_left_out() {
    assert_eq!(mapping(Some(0..4)).unwrap(), "(vector,(0,1,4))");
    assert_eq!(
        mapping([0..4, 4..8, 8..10]).unwrap(),
        "(vector,(0,2,4),(2,1,2))"
    );
    assert_eq!(
        mapping([0, 1, 2].map(|first| (first..10_000).step_by(3))).unwrap(),
        "(vector,(0,3,1))"
    );
    assert_eq!(
        mapping((0..400).map(|node| node * 3 / 2..(node + 1) * 3 / 2)),
        None
    );
}

#[test]
fn a_barrier_carries_puts_to_other_nodes() {
    let layout = layout(JOB, [[0], [1]]);
    let (mut first, mut second) = (attached(0, &layout, 0), attached(1, &layout, 1));
    say(&mut first, "cmd=put kvsname=run@1 key=card value=a b=c");
    first.receive(socket(0), b"cmd=barrier_in group=0,1:17\n");
    let (
        id,
        Call::Enter {
            collective,
            collect,
        },
    ) = first.only_call()
    else {
        panic!("no barrier")
    };
    second.store_contributions(&collective, &[first.contribution(&[id], collect, 1).into()]);
    assert_eq!(
        say(&mut second, "cmd=get kvsname=run@1 key=card"),
        "cmd=get_result rc=0 msg=success value=a b=c"
    );
    first.answer(id, Answer::Completed { context: 0 });
    assert!(
        matches!(&first.drain()[..], [Output::Send(_, line)] if line == "cmd=barrier_out tag=17\n")
    );
}

#[test]
fn a_failed_barrier_closes_the_socket() {
    let mut server = attached(0, &layout(JOB, Some(0..2)), 0);
    server.receive(socket(0), b"cmd=barrier_in\n");
    let (id, _) = server.only_call();
    server.answer(id, Answer::Failed(Status::MemberGone));
    assert!(matches!(
        server.drain()[..],
        [Output::Send(..), Output::Close(_)]
    ));
}

#[test]
fn a_spawn_of_two_programs_is_one_call() {
    let mut server = attached(0, &layout(JOB, Some(0..1)), 0);
    let request = "mcmd=spawn\nnprocs=2\nexecname=./a\ntotspawns=2\nspawnssofar=1\nargcnt=1\narg1=x = y\n\
        preput_num=1\npreput_key_0=PORT\npreput_val_0=tag#0\ninfo_num=0\nendcmd\n\
        mcmd=spawn\nnprocs=1\nexecname=./b\ntotspawns=2\nspawnssofar=2\nargcnt=0\n\
        info_num=1\ninfo_key_0=host\ninfo_val_0=node1\nendcmd\n";
    request
        .as_bytes()
        .chunks(7)
        .for_each(|part| server.receive(socket(0), part));
    let first = SpawnApp {
        argv: vec!["./a".into(), "x = y".into()],
        count: 2,
        ..SpawnApp::default()
    };
    let second = SpawnApp {
        argv: vec!["./b".into()],
        count: 1,
        hosts: Some("node1".into()),
        ..SpawnApp::default()
    };
    let spawn = Spawn {
        apps: vec![first, second],
        is_mpi: true,
        preput: vec![
            ("PORT".into(), "tag#0".into()),
            ("PMI_spawner_jobid".into(), NAMESPACE.into()),
        ],
        ..Spawn::default()
    };
    assert_eq!(server.only_call().1, Call::Spawn(Box::new(spawn)));
}

#[test]
fn an_endless_line_is_refused() {
    let mut server = attached(0, &layout(JOB, Some(0..1)), 0);
    server.receive(socket(0), &vec![b'x'; limits::PMI1_COMMAND_BYTES + 1]);
    assert!(matches!(
        server.drain()[..],
        [Output::Refused(..), Output::Close(_)]
    ));
}

#[test]
fn a_client_is_answered_in_its_own_version() {
    for version in [
        "1 pmi_subversion=1",
        "1 pmi_subversion=2",
        "2 pmi_subversion=0",
    ] {
        let mut server = attached(0, &layout(JOB, Some(0..1)), 0);
        server.receive(
            socket(0),
            format!("cmd=init pmi_version={version}\n").as_bytes(),
        );
        let expected = format!("cmd=response_to_init pmi_version={version} rc=0\n");
        assert_eq!(sent(&mut server), [expected]);
    }
}

#[test]
fn barriers_of_the_same_ranks_match_only_by_tag() {
    let mut server = attached(0, &layout(JOB, Some(0..2)), 0);
    let [plain, zero, five, listed, six] =
        ["", "WORLD:0", "WORLD:5", "1,0:5", "WORLD:6"].map(|group| {
            let field = if group.is_empty() { "" } else { " group=" };
            server.receive(
                socket(0),
                format!("cmd=barrier_in{field}{group}\n").as_bytes(),
            );
            server.only_call().1
        });
    assert_eq!((&plain, &five), (&zero, &listed));
    assert!(five != six && five != plain);
}

fn sent(server: &mut Server) -> Vec<String> {
    let replies = server
        .drain()
        .into_iter()
        .filter_map(|output| match output {
            Output::Send(_, reply) => Some(String::from_utf8_lossy(&reply).into_owned()),
            _ => None,
        });
    replies.collect()
}

fn framed(body: &str) -> String {
    format!("{:6}{body}", body.len())
}

/// Two ranks on one node that have chosen PMI-2.
fn speaking_pmi2() -> Server {
    let mut server = attached(0, &layout(JOB, Some(0..2)), 0);
    server.accept(socket(1), Protocol::Pmi1(proc(1)));
    for rank in 0..2 {
        server.receive(socket(rank), b"cmd=init pmi_version=2 pmi_subversion=0\n");
    }
    server.drain();
    server
}

#[test]
fn a_pmi2_reply_goes_to_the_thread_that_asked() {
    let mut server = speaking_pmi2();
    let commands = [
        "cmd=info-getnodeattr;thrid=a;key=k;wait=TRUE;",
        "cmd=info-putnodeattr;thrid=b;key=k;value=;;x=1;;;",
    ];
    for byte in commands.map(framed).concat().bytes() {
        server.receive(socket(0), &[byte]);
    }
    let replies = [
        "cmd=info-getnodeattr-response;thrid=a;found=TRUE;value=;;x=1;;;rc=0;",
        "cmd=info-putnodeattr-response;thrid=b;rc=0;",
    ];
    assert_eq!(sent(&mut server), replies.map(framed));
}

#[test]
fn a_wait_for_a_node_attribute_fails_when_no_neighbour_is_left() {
    let mut server = speaking_pmi2();
    let wait = framed("cmd=info-getnodeattr;key=k;wait=TRUE;");
    server.receive(socket(0), wait.as_bytes());
    assert!(server.drain().is_empty());
    server.closed(socket(1));
    let reply = framed("cmd=info-getnodeattr-response;rc=-1;errmsg=MemberGone;");
    assert_eq!(sent(&mut server), [reply]);
}

#[test]
fn a_pmi2_command_without_a_length_is_refused() {
    let mut server = speaking_pmi2();
    server.receive(socket(0), b"12cmd=finalize;");
    assert!(matches!(
        server.drain()[..],
        [Output::Refused(..), Output::Close(_)]
    ));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_line_gets_a_reply_or_makes_a_call(
        command in "put|get|init|barrier_in|publish_name|lookup_name|abort|[a-z]{0,3}",
        fields in vec("(key|value|group|service|port|[ =])=?[0-9,: =\\PC]{0,6}", 0..4),
    ) {
        let mut server = attached(0, &layout(JOB, Some(0..2)), 0);
        server.receive(socket(0), format!("cmd={command} {}\n", fields.join(" ")).as_bytes());
        assert!(matches!(server.drain()[..], [Output::Send(..) | Output::Call { .. }]));
    }
}
