//! What ranks and other daemons send.

use daemon::Announcement;
use state_machine::{Channel, ConnectionId, LocalEvent, ProcId, Protocol, Rank, Request};

use super::cluster::{Cluster, RUN};

const CONNECTION: ConnectionId = ConnectionId(1);
/// Between the messages of an input. Unlike a length, it survives a mutation that inserts bytes.
const SEPARATOR: &[u8] = b"\n--\n";
/// The version and encoding that an input's first byte chooses.
const LIBRARIES: [&str; 4] = ["4.2.2\0v41", "3.2.5\0v3", "5.0.8\0v41", "6.1.0\0v41"];

pub const PMI1_CONVERSATIONS: &[&str] = &[
    "cmd=init pmi_version=1 pmi_subversion=1\ncmd=get_maxes\ncmd=get_my_kvsname\n\
     cmd=put kvsname=k key=a value=b\ncmd=barrier_in\ncmd=get key=a\n\
     cmd=get key=PMI_process_mapping\ncmd=barrier_in group=0,1:7\ncmd=finalize\n",
    "cmd=publish_name service=s port=p\ncmd=lookup_name service=s\ncmd=unpublish_name service=s\n\
     cmd=get_appnum\ncmd=get_universe_size\ncmd=abort exitcode=3 message=why\n",
    "mcmd=spawn\nnprocs=1\nexecname=child\ntotspawns=1\nspawnssofar=1\nargcnt=1\narg1=x\n\
     preput_num=1\npreput_key_0=k\npreput_val_0=v\ninfo_num=2\ninfo_key_0=host\ninfo_val_0=a:4\n\
     info_key_1=map_by\ninfo_val_1=core:PE=2\nendcmd\n",
];

/// A command to a line, without its length. What follows a leading space is sent as it is.
pub const PMI2_CONVERSATIONS: &[&str] = &[
    "cmd=fullinit;pmirank=0;threaded=FALSE;\ncmd=job-getid;thrid=1;\ncmd=kvs-put;key=a;value=b;;c;\n\
     cmd=kvs-fence;\ncmd=kvs-get;jobid=;srcid=-1;key=a;\ncmd=info-getjobattr;key=universeSize;\n\
     cmd=ring;ring-count=1;ring-left=x;ring-right=x;\n     13cmd=finalize;",
    "cmd=info-getnodeattr;key=a;wait=TRUE;\ncmd=info-putnodeattr;key=a;value=b;\n\
     cmd=info-getnodeattr;key=localRanks;wait=FALSE;\ncmd=name-publish;name=s;port=p;\n\
     cmd=name-lookup;name=s;\ncmd=name-unpublish;name=s;\ncmd=abort;isworld=FALSE;msg=why;",
    "cmd=spawn;ncmds=2;preputcount=1;ppkey0=k;ppval0=v;subcmd=child;maxprocs=1;argc=1;argv0=x;\
     infokeycount=1;infokey0=host;infoval0=a:4;subcmd=child;maxprocs=1;argc=0;",
];

pub const ANNOUNCEMENTS: &[&str] =
    &["motd rankrun-daemon-at AQAKAAABoB8AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\r"];

fn framed(word: fn(u32) -> [u8; 4], body: &[u8]) -> Vec<u8> {
    let header = [0, 101, body.len() as u32, 0].map(word);
    [header.as_flattened(), body].concat()
}

fn handshake(Rank(rank): Rank, library: &str) -> Vec<u8> {
    let start = format!("native\0\0\0\0\0\0{RUN}@1\0");
    let end = format!("{library}\0\x01hash\0");
    let body = [start.as_bytes(), &rank.to_be_bytes(), end.as_bytes()];
    framed(u32::to_ne_bytes, &body.concat())
}

fn messages(mut rest: &[u8]) -> Vec<&[u8]> {
    let mut messages = Vec::new();
    while let Some(end) = (rest.windows(SEPARATOR.len())).position(|next| next == SEPARATOR) {
        messages.push(&rest[..end]);
        rest = &rest[end + SEPARATOR.len()..];
    }
    messages.push(rest);
    messages
}

impl Cluster {
    fn send(&mut self, bytes: impl Fn(ProcId) -> Vec<u8>) {
        self.on_each_rank(|proc| LocalEvent::Received(CONNECTION, bytes(proc).into()));
    }

    /// Whatever ranks have said, their job ends when they do.
    fn must_finish(mut self) {
        self.on_each_rank(|_| LocalEvent::Closed(CONNECTION));
        self.finish();
        assert!(self.status.is_some(), "the job never ended");
    }
}

/// The input is all that a new connection sends.
pub fn pmix_handshake(input: &[u8]) {
    let mut cluster = Cluster::start(None);
    cluster.on_each_rank(|_| LocalEvent::Accepted(CONNECTION, Protocol::Pmix));
    cluster.send(|_| input.into());
    cluster.must_finish();
}

pub fn pmix_handshakes() -> Vec<Vec<u8>> {
    let over_unix = format!("{RUN}@1\0\0\0\0\03.2.5\0\0\0\0\0\0\0\0\0native\0v21\0\x01hash\0");
    let over_tcp = LIBRARIES.map(|library| handshake(Rank(0), library));
    let first_request = framed(u32::to_be_bytes, &[2, 0]);
    (over_tcp.into_iter())
        .chain([framed(u32::to_ne_bytes, over_unix.as_bytes())])
        .map(|hello| [hello, first_request.clone()].concat())
        .collect()
}

/// Both ranks send each message, so that collectives complete.
pub fn pmix(input: &[u8]) {
    let Some((&choice, input)) = input.split_first() else {
        return;
    };
    let library = LIBRARIES[usize::from(choice) % LIBRARIES.len()];
    let mut cluster = Cluster::start(None);
    cluster.on_each_rank(|_| LocalEvent::Accepted(CONNECTION, Protocol::Pmix));
    cluster.send(|proc| handshake(proc.rank, library));
    for message in messages(input) {
        cluster.send(|_| framed(u32::to_be_bytes, message));
    }
    cluster.must_finish();
}

/// What libpmix sent for the programs of `tests/programs/`: on each line, the choice of library
/// and then the body of each message.
pub fn pmix_conversations() -> Vec<Vec<u8>> {
    let bytes = |hex: &str| -> Vec<u8> {
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        (0..hex.len()).step_by(2).map(byte).collect()
    };
    let conversation = |line: &str| {
        let words: Vec<_> = line.split(' ').map(bytes).collect();
        [words[0].clone(), words[1..].join(SEPARATOR)].concat()
    };
    let lines = include_str!("../seeds/pmix.hex").lines();
    lines.map(conversation).collect()
}

/// Both ranks send each command on their PMI socket.
fn converse(commands: impl Iterator<Item = Vec<u8>>) {
    let mut cluster = Cluster::start(None);
    cluster.on_each_rank(|proc| LocalEvent::Accepted(CONNECTION, Protocol::Pmi1(proc)));
    for command in commands {
        cluster.send(|_| command.clone());
    }
    cluster.must_finish();
}

pub fn pmi1(input: &[u8]) {
    converse(input.split_inclusive(|&byte| byte == b'\n').map(Vec::from));
}

pub fn pmi2(input: &[u8]) {
    let init = b"cmd=init pmi_version=2 pmi_subversion=0\n".to_vec();
    let commands = input.split(|&byte| byte == b'\n').map(|line| match line {
        [b' ', raw @ ..] => raw.into(),
        _ => [format!("{:6}", line.len()).as_bytes(), line].concat(),
    });
    converse([init].into_iter().chain(commands));
}

pub fn announcement(input: &[u8]) {
    if let Some(read) = Announcement::from_line(&String::from_utf8_lossy(input)) {
        assert_eq!(Announcement::from_line(&read.line()).as_ref(), Some(&read));
        assert_eq!(Announcement::from_contact(&read.contact()), Some(read));
    }
}

/// A job whose frames are of many kinds.
fn busy_job(forgery: Option<(usize, Vec<u8>)>) -> Cluster {
    let mut cluster = Cluster::start(forgery);
    cluster.on_each_rank(|proc| LocalEvent::Accepted(CONNECTION, Protocol::Pmi1(proc)));
    cluster.on_each_rank(|proc| LocalEvent::Output(proc, Channel::Stdout, "line\n".into()));
    cluster.request(Request::Consumed(2));
    cluster.request(Request::Status { stacks: false });
    for number in [0, 2, 1] {
        cluster.send(|_| PMI1_CONVERSATIONS[number].into());
    }
    cluster.finish();
    cluster
}

/// The first byte says which frame of a job the rest replaces.
pub fn frame(input: &[u8]) {
    if let Some((&number, frame)) = input.split_first() {
        busy_job(Some((number.into(), frame.into())));
    }
}

pub fn frames() -> Vec<Vec<u8>> {
    let cluster = busy_job(None);
    assert_eq!(cluster.status, Some(3), "the job did not reach its abort");
    let numbered = |(number, frame)| [vec![number], frame].concat();
    (0..=u8::MAX).zip(cluster.frames).map(numbered).collect()
}
