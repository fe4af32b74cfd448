//! What users type, and the files that they name.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

use launcher::cli::arguments::Mpirun;
use launcher::cli::{self, Context, Grammar, Parameters, Parsed};
use launcher::commands::mpirun;
use launcher::trace::analysis::Analysis;
use launcher::trace::{html, load};
use placement::{Host, HostSelection, Node, Rankfile, Request, Usage};

use super::cluster::{local_names, topology};

/// Placing on more would only be slow.
const MOST_HOSTS: usize = 64;

pub const HOST_LISTS: &[&str] = &[
    "a:2,b,b,localhost:*",
    "n[01-03,7]:2,me@far,[fd00::1]:2",
    "+n0,+e:2",
    "!^a,b",
];
pub const HOSTFILES: &[&str] = &[
    "# hosts\na slots=2 max_slots=4\nme@b port=22 slots=1\n^c\n",
    "\u{feff}a:2\r\nn[1-3] cpu=2\r\n+n1\r\n",
];
pub const RANKFILES: &[&str] = &[
    "rank 0=a slot=0:0-1\nrank 1=me@b slot=1,2 # note\nrank 2=+n0 slot=*\n",
    "rank 0=a slot=0:*;1:0\n",
];
pub const PARAMETER_FILES: &[&str] = &[
    "# site\nbtl = \"^tcp\" # why\nrmaps_default_mapping_policy = core:PE=2\nrouted_radix = 4\n",
    "--mca plm_rsh_agent 'ssh -p 2' -x A = 1\n--prtemca oob_tcp_dynamic_ipv4_ports 40-45\n",
    "oob_tcp_if_include = 10.0.0.0/8,eth0\nrankrun_grace = 1.5s\nmca_base_env_list = A=1;B\n",
];
pub const COMMAND_LINES: &[&str] = &[
    "-np 2 -H a:2,b --map-by ppr:2:node:PE=2 --bind-to core -x A=1 one x : -n 1 two",
    "--timeout 1:30 --grace 2.5s --output tag,dir=out --display map:json --stdin all program",
    "--mca btl ^tcp --hostfile f --rank-by fill --cpu-list 0-3,6 --wdir /tmp -- program",
    "-ppn 2 -hosts a,b -genv A 1 -l --launch-timeout 10m --tree-width 3 program",
];
pub const TRACE_FILES: &[&str] = &[
    include_str!("../../launcher/src/trace/samples/version-1.json"),
    include_str!("../../launcher/src/trace/samples/version-1-timeout.json"),
    include_str!("../../launcher/src/trace/samples/version-2.json"),
    include_str!("../../launcher/src/trace/samples/prrte-3.log"),
];

thread_local! {
    static GRAMMAR: RefCell<Grammar<Mpirun>> = RefCell::new(mpirun::grammar("mpirun"));
}

/// Places the request on the hosts that it names.
fn place(request: Request) {
    let requests = [request];
    let hosts = placement::pool(&requests, None, &local_names()).unwrap_or_default();
    for name in (hosts.iter()).flat_map(|host| host.user.iter().chain([&host.name])) {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._-:".contains(letter);
        assert!(
            !name.starts_with('-') && name.chars().all(is_plain),
            "{name}"
        );
    }
    let topology = topology();
    let node = |host: Host| Node {
        host,
        topology: topology.clone(),
        is_local: false,
        used: Usage::default(),
    };
    let nodes: Vec<_> = hosts.into_iter().take(MOST_HOSTS).map(node).collect();
    explain(placement::map(&requests, &nodes));
}

fn explain<T>(outcome: Result<T, impl ToString>) -> Option<T> {
    let check = |error: String| assert!(!error.is_empty());
    outcome.map_err(|error| check(error.to_string())).ok()
}

fn place_on(hosts: Option<HostSelection>) {
    if let Some(hosts) = hosts {
        place(Request {
            count: Some(3),
            hosts,
            ..Request::default()
        });
    }
}

pub fn host_list(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    place_on(explain(HostSelection::from_list(&text)));
}

pub fn hostfile(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    place_on(explain(HostSelection::from_file("f", &text)));
}

pub fn rankfile(input: &[u8]) {
    if let Some(rankfile) = explain(Rankfile::parse("f", &String::from_utf8_lossy(input))) {
        let mut request = Request::default();
        request.policy.rankfile = Some(rankfile);
        place(request);
    }
}

/// Plans a run in a world whose only file is `f`.
fn plan(line: &[u8], file: Vec<u8>) -> Result<(), cli::Error> {
    let context = Context {
        environment: [("HOME".into(), "/home".into())].into(),
        directory: "/work".into(),
        local: local_names(),
        pid: 2,
        nonce: 1,
        command: "mpirun".into(),
        is_called_rankrun: false,
        read_link: |_| None,
        output: |_| Err(io::ErrorKind::NotFound.into()),
        dialect_of_library: Box::new(|_, _, _| None),
        read: Box::new(move |path| match path.ends_with("f") {
            true => Ok(file.clone()),
            false => Err(io::ErrorKind::NotFound.into()),
        }),
        is_file: |_| false,

        limits: Default::default(),
    };
    let words = line.split(|byte| b" \0".contains(byte));
    let words = words.map(|word| OsStr::from_bytes(word).to_owned());
    let parsed = GRAMMAR.with_borrow_mut(|grammar| grammar.parse(words, &context))?;
    if let Parsed::Command(line) = parsed {
        let parameters = Parameters::gather(&line.parameters(), &context)?;
        mpirun::plan(&line, &parameters, &context)?;
    }
    Ok(())
}

pub fn parameter_file(input: &[u8]) {
    explain(plan(b"--tune f program", input.into()));
}

/// The words are also tried as an appfile.
pub fn command_line(input: &[u8]) {
    explain(plan(input, "a\n".into()));
    explain(plan(b"--app f", input.into()));
}

pub fn trace_file(input: &[u8]) {
    let timeline = explain(load(&String::from_utf8_lossy(input)));
    if let Some(analysis) = timeline.as_ref().and_then(|it| Analysis::of(it, None)) {
        assert!(!analysis.report().is_empty() && !html::page(&analysis).is_empty());
    }
}
