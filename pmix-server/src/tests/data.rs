use super::*;
use crate::wire::{Kind, Name};

const ADDRESS: &str = "btl.tcp.5.0";

fn number(number: u32) -> Value {
    Value::number(Kind::UINT32, number)
}

/// Ranks 0 to 2 on one node and 3 to 5 on another, which have each committed two keys.
fn two_nodes() -> [Server; 2] {
    let layout = layout(JOB, [0..3, 3..6]);
    [0, 1].map(|node| {
        let mut server = server(node, &layout);
        let ranks = 3 * node..3 * node + 3;
        server.admit_ranks(ranks.clone());
        for rank in ranks {
            server.commit_as(rank, &[(ADDRESS, number(rank)), ("round", number(1))]);
        }
        server
    })
}

/// What a get's reply puts in the client's cache.
#[track_caller]
fn cached(server: &mut Server) -> Vec<String> {
    let (status, mut reply) = server.only_reply();
    assert_eq!(status, 0);
    let mut entries = Vec::new();
    while !reply.is_empty() {
        let mut blob = Reader::new(Dialect::V41, reply.one().unwrap().blob().unwrap());
        let rank = blob.one().unwrap().name().unwrap().rank;
        while !blob.is_empty() {
            let (key, value) = (blob.one().unwrap().string().unwrap(), blob.value().unwrap());
            let text = value
                .as_string()
                .or(value.as_number::<u32>().map(|number| number.to_string()));
            entries.push(format!("{rank} {key}={}", text.unwrap()));
        }
    }
    entries
}

#[track_caller]
fn direct_modex(requester: &mut Server, holder: &Server) {
    let (id, Call::DirectModex(fetch)) = requester.only_call() else {
        panic!("no fetch")
    };
    requester.answer(id, Answer::Data(holder.modex_data(&fetch).unwrap()));
}

fn fence(servers: &mut [Server; 2], collect: bool) {
    let request = message(3, |request| {
        request
            .list(&[Name::new(NAMESPACE, Name::WILDCARD)], Writer::name)
            .list::<Info>(&[], Writer::info)
    });
    let contributions = servers.each_mut().map(|server| {
        let ranks = 3 * server.site.node..3 * server.site.node + 3;
        let enter = |rank| {
            server.receive(socket(rank), &request);
            server.only_call().0
        };
        let entered: Vec<_> = ranks.map(enter).collect();
        Piece::from(server.contribution(&entered, collect, 1))
    });
    let collective = Collective {
        kind: CollectiveKind::Fence,
        members: vec![Member::all_of(JOB)],
    };
    servers
        .iter_mut()
        .for_each(|server| server.store_contributions(&collective, &contributions));
}

#[test]
fn only_write_once_keys_are_sent_unasked() {
    let [mut near, _] = two_nodes();
    near.get_as(0, 1, "round");
    assert_eq!(cached(&mut near), ["1 btl.tcp.5.0=1", "1 round=1"]);
    near.get_as(2, 1, ADDRESS);
    assert_eq!(
        cached(&mut near),
        ["1 btl.tcp.5.0=1", "1 round=1", "0 btl.tcp.5.0=0"]
    );
}

#[test]
fn one_fetch_brings_a_nodes_addresses_but_nothing_that_may_change() {
    let [mut near, mut far] = two_nodes();
    near.get_as(0, 3, ADDRESS);
    direct_modex(&mut near, &far);
    near.drain();
    near.get_as(1, 4, ADDRESS);
    assert_eq!(
        cached(&mut near),
        ["4 btl.tcp.5.0=4", "3 btl.tcp.5.0=3", "5 btl.tcp.5.0=5"]
    );
    far.commit_as(4, &[("round", number(2))]);
    near.get_as(1, 4, "round");
    direct_modex(&mut near, &far);
    assert!(cached(&mut near).contains(&"4 round=2".into()));
}

#[test]
fn a_barrier_drops_collected_data_only_of_ranks_that_committed_again() {
    let mut servers = two_nodes();
    fence(&mut servers, true);
    servers[1].commit_as(4, &[("round", number(2))]);
    fence(&mut servers, false);
    let [near, far] = &mut servers;
    near.get_as(0, 3, "round");
    assert!(cached(near).contains(&"3 round=1".into()));
    near.get_as(0, 4, "round");
    direct_modex(near, far);
    assert!(cached(near).contains(&"4 round=2".into()));
}

#[test]
fn a_missing_address_is_reported_at_once() {
    let [mut near, _] = two_nodes();
    near.get_as(0, 1, "btl.ofi.5.0");
    assert_eq!(near.only_reply().0, -46);
}

#[test]
fn any_other_missing_key_is_awaited_for_a_time() {
    let [mut near, mut far] = two_nodes();
    near.get_as(0, 3, "late");
    direct_modex(&mut near, &far);
    let Some(Output::Call {
        id,
        timeout: Some(_),
        call: Call::DirectModex(fetch),
        ..
    }) = near.poll()
    else {
        panic!("no second fetch")
    };
    assert_eq!(far.modex_data(&fetch), None);
    far.commit_as(3, &[("late", number(7))]);
    near.answer(id, Answer::Data(far.modex_data(&fetch).unwrap()));
    assert!(cached(&mut near).contains(&"3 late=7".into()));
}

#[test]
fn commits_past_the_limit_are_refused_and_earlier_data_is_kept() {
    let [mut near, _] = two_nodes();
    let half = Value::text(vec![b'x'; limits::COMMITTED_BYTES / 2]);
    assert_eq!(near.commit_as(1, &[("first", half.clone())]), 0);
    assert_eq!(near.commit_as(1, &[("second", half)]), -29);
    near.get_as(0, 1, "first");
    assert_eq!(near.only_reply().0, 0);
}

#[test]
fn a_million_ranks_do_not_enlarge_the_job_information() {
    let mut server = server(
        0,
        &layout(JOB, (0..10_000).map(|node| 100 * node..100 * node + 100)),
    );
    server.admit_ranks([0]);
    server.receive(socket(0), &message(0, |request| request));
    assert!(
        matches!(&server.drain()[..], [Output::Send(_, information)] if information.len() < 20_000)
    );
    server.get_as(0, 999_942, "pmix.lrank");
    let facts = cached(&mut server);
    assert!(
        facts.contains(&"999942 pmix.lrank=42".into())
            && facts.contains(&"999942 pmix.hname=node9999".into())
    );
}

#[test]
fn of_many_keys_a_client_is_sent_only_those_that_it_lacks_or_asks_for() {
    let [mut near, _] = two_nodes();
    let keys = Vec::from_iter((0..50).map(|index| format!("key{index}")));
    let pairs = Vec::from_iter(keys.iter().map(|key| (key.as_str(), number(1))));
    near.commit_as(1, &pairs);
    near.get_as(0, 1, "key0");
    assert_eq!(cached(&mut near).len(), 52);
    near.commit_as(1, &[("key7", number(2)), ("new", number(3))]);
    near.get_as(0, 1, "key0");
    assert_eq!(cached(&mut near), ["1 key7=2", "1 new=3", "1 key0=1"]);
    near.get_as(2, 1, "key0");
    assert_eq!(cached(&mut near).len(), 53);
}
