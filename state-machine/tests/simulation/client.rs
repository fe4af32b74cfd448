//! Clients, and what each may expect of its jobs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::time::Duration;

use bytes::Bytes;
use rankrun_state_machine::{
    Cause, ClientId, Event, InputKind, JobId, JobSpec, Notice, ProcId, ProcStep, Rank, Request,
    Signal, Step, Time, Warning,
};

use crate::rank;
use crate::world::{Action, HEAD, Process, World};

/// What the scripts of a client's jobs lead to, if nothing else befalls them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// No rank is killed, and the status is 0.
    Success,
    Status(u8),
    /// It depends on timing.
    Open,
}

/// `None` goes away without a word.
type Deed = Option<Request>;

pub struct Client {
    pub fate: Fate,
    pub status: Option<u8>,
    pub gone: bool,
    pub jobs: BTreeMap<JobId, Option<ProcId>>,
    pub causes: BTreeMap<Option<JobId>, Cause>,
    pub was_queued: bool,
    input: usize,
    input_sent: usize,
    read_micros: u64,
    agenda: VecDeque<(Time, Deed)>,
    hosts: BTreeSet<String>,
    /// Bytes written and bytes received.
    streams: BTreeMap<ProcId, (usize, usize)>,
    logged_as_running: BTreeSet<ProcId>,
    killed: Vec<ProcId>,
    gave_up_on_a_node: bool,
}

impl Client {
    pub fn is_mapped(&self) -> bool {
        !self.hosts.is_empty()
    }

    pub fn is_finished(&self) -> bool {
        self.gone || self.status.is_some()
    }

    fn read_log(&mut self, step: Step) {
        match step {
            Step::Proc(proc, ProcStep::Running) => {
                assert!(self.logged_as_running.insert(proc), "{proc:?} began twice");
            }
            Step::Proc(proc, ProcStep::Initialized) => assert!(
                self.logged_as_running.contains(&proc),
                "{proc:?} initialized before it ran"
            ),
            _ => {}
        }
    }
}

impl World {
    pub fn add_client(
        &mut self,
        after: Duration,
        spec: JobSpec,
        fate: Fate,
        input: usize,
        read_micros: u64,
    ) -> ClientId {
        let id = ClientId(self.clients.len() as u64);
        self.clients.push(Client {
            fate,
            status: None,
            gone: false,
            jobs: BTreeMap::new(),
            causes: BTreeMap::new(),
            was_queued: false,
            input,
            input_sent: 0,
            read_micros,
            agenda: VecDeque::new(),
            hosts: BTreeSet::new(),
            streams: BTreeMap::new(),
            logged_as_running: BTreeSet::new(),
            killed: Vec::new(),
            gave_up_on_a_node: false,
        });
        self.plan(id, after, Some(Request::Submit(Box::new(spec))));
        id
    }

    pub fn interrupt(&mut self, id: ClientId, after: Duration) {
        self.plan(
            id,
            after,
            Some(Request::Stop(Cause::Interrupted(Signal::TERM))),
        );
    }

    pub fn plan(&mut self, id: ClientId, after: Duration, deed: Deed) {
        let time = self.now + after;
        let agenda = &mut self.clients[id.0 as usize].agenda;
        agenda.insert(
            agenda.partition_point(|&(other, _)| other <= time),
            (time, deed),
        );
        self.at(time, HEAD, Action::Client(id));
    }

    pub fn client_acts(&mut self, id: ClientId) {
        let client = &mut self.clients[id.0 as usize];
        let Some((_, deed)) = client.agenda.pop_front().filter(|_| !client.is_finished()) else {
            return;
        };
        client.gone = deed.is_none();
        if matches!(deed, None | Some(Request::Stop(_))) {
            client.fate = Fate::Open;
        }
        self.feed(
            HEAD,
            deed.map_or(Event::ClientGone(id), |request| Event::Client(id, request)),
        );
    }

    pub fn notify(&mut self, id: ClientId, notice: Notice) {
        let Some(client) = self.clients.get_mut(id.0 as usize) else {
            return;
        };
        assert!(
            client.status.is_none(),
            "{notice:?} came after the last notice"
        );
        let pause = Duration::from_micros(client.read_micros);
        let takes_credit = notice.credit().is_some() && !client.gone;
        match notice {
            Notice::Accepted { job, parent, .. } => {
                assert!(
                    self.owners.insert(job, id).is_none(),
                    "job id {job} was issued twice"
                );
                client.jobs.insert(job, parent);
            }
            _ if client.gone => {}
            Notice::Queued { .. } => client.was_queued = true,
            Notice::Mapped { hosts, .. } => {
                client.hosts.extend(hosts.into_iter().map(|host| host.name))
            }
            Notice::Output { proc, bytes, .. } => {
                let (_, received) = client
                    .streams
                    .get_mut(&proc)
                    .expect("output of another client's rank");
                let expected = rank::stream(proc, *received..*received + bytes.len());
                assert!(
                    bytes.iter().copied().eq(expected),
                    "the output of {proc:?} is out of order"
                );
                *received += bytes.len();
            }
            Notice::Log(entries) => entries.iter().for_each(|entry| client.read_log(entry.step)),
            Notice::Credit(feed, credit) => self.send_input(id, feed, credit),
            Notice::Warning(Warning::Unconfirmed { .. }) => client.gave_up_on_a_node = true,
            Notice::Failed { job, cause } => {
                assert!(
                    client.causes.insert(job, cause).is_none(),
                    "job {job:?} ended twice"
                );
            }
            Notice::Finished(status) => {
                client.status = Some(status);
                self.judge(id, status);
            }
            _ => {}
        }
        if takes_credit {
            self.plan(id, pause, Some(Request::Consumed(1)));
        }
    }

    fn send_input(&mut self, id: ClientId, feed: InputKind, credit: usize) {
        let client = &mut self.clients[id.0 as usize];
        let (&job, _) = client.jobs.first_key_value().unwrap();
        let range = client.input_sent..client.input.min(client.input_sent + credit);
        if range.start > client.input {
            return;
        }
        let is_last = range.end == client.input;
        client.input_sent = range.end + usize::from(is_last);
        let bytes: Bytes = rank::stream(ProcId { job, rank: Rank(0) }, range).collect();
        let pieces = Some(bytes)
            .filter(|bytes| !bytes.is_empty())
            .into_iter()
            .chain(is_last.then(Bytes::new));
        pieces.for_each(|piece| self.plan(id, Duration::ZERO, Some(Request::Input(feed, piece))));
    }

    fn judge(&self, id: ClientId, status: u8) {
        let client = &self.clients[id.0 as usize];
        let lost_a_node = client.hosts.iter().any(|host| self.harmed.contains(host));
        if !lost_a_node && !client.gave_up_on_a_node {
            for (proc, (written, received)) in &client.streams {
                assert_eq!(written, received, "output of {proc:?} was lost");
            }
            for daemon in &self.daemons {
                assert!(
                    client
                        .jobs
                        .keys()
                        .all(|job| !daemon.site.jobs.contains_key(job)),
                    "ranks outlive their job on {}",
                    daemon.host
                );
            }
        }
        let never_ran = client.hosts.is_empty() && !self.harmed.is_empty();
        match client.fate {
            _ if lost_a_node || never_ran => {}
            Fate::Success => {
                assert_eq!(
                    client.killed,
                    [],
                    "an innocent rank was killed: {:?}",
                    client.causes
                );
                assert_eq!((status, client.causes.len()), (0, 0), "{:?}", client.causes);
            }
            Fate::Status(expected) => assert_eq!(status, expected, "{:?}", client.causes),
            Fate::Open => {}
        }
    }

    fn owner(&mut self, job: JobId) -> &mut Client {
        &mut self.clients[self.owners[&job].0 as usize]
    }

    pub fn note_start(&mut self, process: Process, proc: ProcId, program: &OsStr) {
        let host = self.daemons[process].host.clone();
        let client = self.owner(proc.job);
        assert!(
            client.gone || client.hosts.contains(&host),
            "a rank started where it was not placed"
        );
        if program.to_str().unwrap().starts_with("child-of") {
            let parent = client.jobs[&proc.job].map(rank::program_spawned_by);
            assert_eq!(
                parent.as_deref(),
                program.to_str(),
                "job {} has the wrong parent",
                proc.job
            );
        }
    }

    pub fn note_written(&mut self, proc: ProcId, bytes: usize) {
        self.owner(proc.job).streams.entry(proc).or_default().0 += bytes;
    }

    pub fn note_kill(&mut self, proc: ProcId) {
        self.owner(proc.job).killed.push(proc);
    }

    pub fn note_input_read(&mut self, job: JobId, bytes: usize) {
        assert_eq!(
            bytes,
            self.owner(job).input,
            "the input of job {job} was cut short"
        );
    }
}
