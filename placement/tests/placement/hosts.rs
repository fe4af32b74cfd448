//! Host lists, hostfiles and the names of this host.

use rankrun_placement::*;

use crate::support::*;

/// Each host as `user@name:slots/max#port`, leaving out what is not set.
pub fn listed(hosts: &[Host]) -> String {
    let part = |sign: &str, value: Option<u32>| {
        value
            .map(|value| format!("{sign}{value}"))
            .unwrap_or_default()
    };
    let hosts = hosts.iter().map(|host| {
        let user = host
            .user
            .as_ref()
            .map(|user| format!("{user}@"))
            .unwrap_or_default();
        let numbers = [
            part(":", host.slots),
            part("/", host.max_slots),
            part("#", host.port.map(u32::from)),
        ];
        format!("{user}{}{}", host.name, numbers.concat())
    });
    Vec::from_iter(hosts).join(" ")
}

fn file(text: &str) -> Result<String, String> {
    HostSelection::from_file("hosts", text)
        .map(|file| listed(&file.hosts()))
        .map_err(|error| error.to_string())
}

#[test]
fn hostfiles_are_read_as_people_type_them() {
    for (text, hosts) in [
        ("a\nb\nb\nB", "a b:3"),
        (
            "\u{feff}a SLOTS = 4\tMax-Slots=8 # note\r\n\r\n// gone\r\nb : 2\r\n",
            "a:4/8 b:2",
        ),
        (
            "a cpu=2\rb count=3\rc max_slots=4\rd 5",
            "a:2 b:3 c:4/4 d:5",
        ),
        (
            "me@a port=2222\nb:4:user=you\nc:2\nc:2",
            "me@a#2222 you@b:4 c:4",
        ),
        ("n[08-10,7] slots=2\n^n09", "n08:2 n10:2 n7:2"),
        ("r[1-2]n[1, 3].x", "r1n1.x r1n3.x r2n1.x r2n3.x"),
        ("a, b,\nc,4\nd,slots=2", "a b c:4 d:2"),
        (
            "w.one.svc\nw.two.svc\n10.0.0.7:2",
            "w.one.svc w.two.svc 10.0.0.7:2",
        ),
        ("fd00::7 slots=2\n[fd00::8]:4", "fd00::7:2 fd00::8:4"),
        ("# nothing", ""),
    ] {
        assert_eq!(file(text).as_deref(), Ok(hosts), "{text:?}");
    }
}

#[test]
fn a_bad_line_is_named_with_its_cause() {
    for (line, cause) in [
        ("a slots=3", "already given on line 1"),
        ("a port=23", "another login or port"),
        ("b slots=four", "\"four\" is not a number"),
        ("b slots=2 slots=2", "twice"),
        ("b:2 slots=2", "twice"),
        ("b slots=4 max_slots=2", "more than max_slots"),
        ("b gpus=2", "\"gpus\" is not a setting"),
        ("b c", "not a setting"),
        ("slots=2", "names no host"),
        ("-oProxyCommand", "not a host name"),
        ("b;id", "not a host name"),
        ("$(id)", "not a host name"),
        ("-l@b", "not a user name"),
        ("n[4-1]", "rising range"),
        ("n[1-4", "lacks a ']'"),
        ("n[1-4000000000]", "limit of 1000000"),
        ("n[1-1000]x[1-1000]y[1-1000]", "limit of 1000000"),
    ] {
        let error = file(&format!("a slots=2 port=22\r\n{line}")).unwrap_err();
        assert!(
            error.starts_with("hosts, line 2: ") && error.contains(cause),
            "{line}: {error}"
        );
    }
}

#[test]
fn a_list_counts_one_slot_for_each_bare_name() {
    let list = HostSelection::from_list("a, b:4,a,n[1-2]:2,me@c:*,").unwrap();
    assert_eq!(listed(&list.hosts()), "a:2 b:4 n1:2 n2:2 me@c");
    assert!(HostSelection::from_list(" ,").is_err());
}

#[test]
fn a_list_shared_by_two_programs_counts_once() {
    let request = Request {
        hosts: HostSelection::from_list("a:2").unwrap().shared(),
        ..Request::default()
    };
    assert_eq!(
        listed(&pool(&[request.clone(), request], None, &local()).unwrap()),
        "a:2"
    );
}

#[test]
fn a_list_selects_from_the_hostfile() {
    check(
        EIGHT,
        &[
            "--hostfile a_slots=2|b_slots=2 -H b -n 2 => b:0 b:1",
            "--hostfile a_slots=2|b_slots=2 -H b:4 -n 3 => !2 free",
            "--hostfile a|b -H b:9 --bind-to none => b:- b:- b:- b:- b:- b:- b:- b:- b:-",
            "--hostfile a_slots=1|b_slots=1 -H ^a => b:0",
            "--hostfile a|b -H c => !c is not among",
            "--hostfile a|^a => !no host is left",
        ],
    );
}

#[test]
fn aliases_of_this_host_add_up() {
    let pool_of = |line, given| listed(&pool(&requests(line), given, &local()).unwrap());
    assert_eq!(
        pool_of(
            "-H localhost,127.0.1.1,::1,10.0.0.1,HEAD,head.x.org,10.0.0.2",
            None
        ),
        "head:6 10.0.0.2:1"
    );
    assert_eq!(
        pool_of("-H head.x.org,head.y.org", None),
        "head.x.org:1 head.y.org:1"
    );
    assert_eq!(pool_of("", None), "head");
    assert_eq!(
        pool_of(
            "-H a",
            Some(
                HostSelection::from_list("localhost:2,a,head")
                    .unwrap()
                    .hosts()
            )
        ),
        "head:3 a:1"
    );
}

#[test]
fn another_domain_is_another_host() {
    let local = LocalNames::new("n1.x.org".to_owned(), || &[]);
    assert!(local.matches("n1") && local.matches("N1.x.org."));
    assert!(!local.matches("n1.y.org") && !local.matches("n1.x") && !local.matches("n10"));
}
