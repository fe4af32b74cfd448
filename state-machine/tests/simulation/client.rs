//! Clients, and what each may expect of its jobs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::time::Duration;

use bytes::Bytes;
use rankrun_state_machine::{
    Cause, ClientId, Event, InputKind, JobId, JobSpec, NoRestart, Notice, ProcId, ProcStep, Rank,
    Request, Restart, Signal, Step, Time, Warning,
};

use crate::scenario::ADDED_HOST;
use crate::world::{Action, Daemon, HEAD, Process, World};
use crate::{script, tool};

/// What the scripts of a client's jobs lead to, if nothing else befalls them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Expected {
    /// No rank is killed, and the status is 0.
    Success,
    Status(u8),
    /// The ranks end by themselves, and this is the status.
    Unkilled(u8),
    /// It depends on timing.
    #[default]
    Anything,
}

/// `None` goes away without a word.
type Planned = Option<Request>;

#[derive(Default)]
pub struct Client {
    pub expected: Expected,
    pub status: Option<u8>,
    pub gone: bool,
    pub jobs: BTreeMap<JobId, Option<ProcId>>,
    pub causes: BTreeMap<Option<JobId>, Cause>,
    pub was_queued: bool,
    /// The finished jobs that it was told of.
    pub history: Vec<JobId>,
    pub restarts: Vec<Restart>,
    pub not_restarted: Option<NoRestart>,
    /// When its jobs were placed, and on which hosts.
    pub placements: Vec<(Time, Vec<String>)>,
    /// Its job is to start only when that client's has succeeded.
    pub after: Option<ClientId>,
    /// It gets no notices, so it is not told where its job runs.
    pub is_tool: bool,
    /// Another client kills its job this long after it was accepted.
    pub killed_after: Option<Duration>,
    /// The job that it asks to have killed.
    pub kills: Option<JobId>,
    /// Whether each process that its jobs left running was kept.
    pub background: Vec<bool>,
    pub kills_background: bool,
    pub input: usize,
    pub read_micros: u64,
    input_sent: usize,
    schedule: VecDeque<(Time, Planned)>,
    hosts: BTreeSet<String>,
    /// Bytes written and bytes received.
    streams: BTreeMap<ProcId, (usize, usize)>,
    logged_as_running: BTreeSet<ProcId>,
    pub killed: Vec<ProcId>,
    gave_up_on_a_node: bool,
    is_requeued: bool,
}

impl Client {
    pub fn is_mapped(&self) -> bool {
        !self.hosts.is_empty()
    }

    pub fn is_finished(&self) -> bool {
        self.gone || self.status.is_some()
    }

    pub fn read_output(&mut self, proc: ProcId, bytes: &[u8]) {
        let stream = self.streams.get_mut(&proc);
        let (_, received) = stream.expect("output of another client's rank");
        let expected = script::stream(proc, *received..*received + bytes.len());
        assert!(
            bytes.iter().copied().eq(expected),
            "the output of {proc:?} is out of order"
        );
        *received += bytes.len();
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
    pub fn client(&mut self, id: ClientId) -> &mut Client {
        &mut self.clients[id.0 as usize]
    }

    pub fn new_client(&mut self, expected: Expected, read_micros: u64) -> ClientId {
        self.clients.push(Client {
            expected,
            read_micros,
            ..Client::default()
        });
        ClientId(self.clients.len() as u64 - 1)
    }

    pub fn add_client(
        &mut self,
        after: Duration,
        spec: JobSpec,
        expected: Expected,
        input: usize,
        read_micros: u64,
    ) -> ClientId {
        let id = self.new_client(expected, read_micros);
        let client = self.client(id);
        (client.input, client.kills_background) = (input, spec.options.kill_background);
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

    pub fn plan(&mut self, id: ClientId, after: Duration, request: Planned) {
        let time = self.now + after;
        let schedule = &mut self.clients[id.0 as usize].schedule;
        schedule.insert(
            schedule.partition_point(|&(other, _)| other <= time),
            (time, request),
        );
        self.at(time, HEAD, Action::Client(id));
    }

    pub fn client_acts(&mut self, id: ClientId) {
        let client = &mut self.clients[id.0 as usize];
        let Some((_, request)) = client
            .schedule
            .pop_front()
            .filter(|_| !client.is_finished())
        else {
            return;
        };
        client.gone = request.is_none();
        if matches!(request, None | Some(Request::Stop(_))) {
            client.expected = Expected::Anything;
        }
        self.feed(
            HEAD,
            request.map_or(Event::ClientGone(id), |request| Event::Client(id, request)),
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
                    self.owners.insert(job, id).is_none() || job == JobId::DAEMONS,
                    "job id {job} was issued twice"
                );
                client.jobs.insert(job, parent);
                if let Some(after) = client.killed_after.take() {
                    let killer = self.new_client(Expected::Anything, 10);
                    self.client(killer).kills = Some(job);
                    self.plan(killer, after, Some(Request::Kill(job)));
                }
            }
            _ if client.gone => {}
            Notice::Queued { .. } => client.was_queued = true,
            Notice::Mapped { hosts, .. } => {
                let hosts = Vec::from_iter(hosts.into_iter().map(|host| host.name));
                client.hosts.extend(hosts.clone());
                client.is_requeued = false;
                client.placements.push((self.now, hosts));
                if let Some(earlier) = client.after {
                    assert_eq!(self.client(earlier).status, Some(0), "it did not wait");
                }
            }
            Notice::Requeued(_) => {
                // They were told to end before their turn to start had come.
                client.killed.clear();
                client.is_requeued = true;
                assert!(client.streams.is_empty(), "a job that had run was requeued");
                self.count("requeued", true);
            }
            Notice::Restarting(restart) => self.note_restart(id, restart),
            Notice::Warning(Warning::NotRestarted(why)) => client.not_restarted = Some(why),
            Notice::Warning(Warning::SetAside { .. }) => self.count("host set aside", true),
            Notice::Output { proc, bytes, .. } => client.read_output(proc, &bytes),
            Notice::Log(entries) => entries.iter().for_each(|entry| client.read_log(entry.step)),
            Notice::Credit(feed, credit) => self.send_input(id, feed, credit),
            Notice::Warning(Warning::Unconfirmed { .. }) => client.gave_up_on_a_node = true,
            Notice::Failed { job, cause } => {
                assert!(
                    client.causes.insert(job, cause).is_none(),
                    "job {job:?} ended twice"
                );
            }
            Notice::History(jobs) => client.history.extend(jobs.iter().map(|it| it.job)),
            Notice::Finished(status) => {
                client.status = Some(status);
                match client.kills {
                    Some(job) => self.check_kill(job, status),
                    None => self.check_outcome(id, status),
                }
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
        let bytes: Bytes = script::stream(ProcId { job, rank: Rank(0) }, range).collect();
        let pieces = Some(bytes)
            .filter(|bytes| !bytes.is_empty())
            .into_iter()
            .chain(is_last.then(Bytes::new));
        pieces.for_each(|piece| self.plan(id, Duration::ZERO, Some(Request::Input(feed, piece))));
    }

    /// `dvm kill` returns when the job is gone, and fails only if it was gone before.
    fn check_kill(&mut self, job: JobId, status: u8) {
        let owner = &self.clients[self.owners[&job].0 as usize];
        if !owner.gone && !owner.gave_up_on_a_node && !self.has_lost_a_node(owner) {
            self.assert_no_ranks_of(job);
        }
        let was_killed = owner.causes.get(&Some(job)) == Some(&Cause::Killed);
        assert!(status == 0 || !was_killed, "the kill of job {job} failed");
        self.count("kill of a job that had ended", status != 0);
    }

    /// What a client's jobs left running is kept if all of them succeeded, and only then.
    pub fn check_background(&mut self) {
        for client in self.clients.iter().filter(|it| !it.background.is_empty()) {
            let has_succeeded = client.status == Some(0);
            let keeps = has_succeeded && !client.kills_background;
            assert!(
                client.background.iter().all(|&kept| kept == keeps),
                "kept {:?} after status {:?}",
                client.background,
                client.status
            );
            let what = match (keeps, has_succeeded) {
                (true, _) => "background process kept",
                (false, true) => "background process killed as asked",
                (false, false) => "background process killed after a failure",
            };
            *self.counts.entry(what).or_default() += 1;
        }
    }

    fn has_lost_a_node(&self, client: &Client) -> bool {
        let is_used = |host| client.is_tool || client.hosts.contains(host);
        self.failed_hosts.iter().any(is_used)
    }

    fn assert_no_ranks_of(&self, job: JobId) {
        for Daemon { local, host, .. } in &self.daemons {
            assert!(
                !local.jobs.contains_key(&job),
                "ranks outlive job {job} on {host}"
            );
        }
    }

    /// No rank is left, and no output is missing.
    pub fn check_remains(&self, id: ClientId) {
        let client = &self.clients[id.0 as usize];
        if !self.has_lost_a_node(client) && !client.gave_up_on_a_node {
            for (proc, (written, received)) in &client.streams {
                assert_eq!(written, received, "output of {proc:?} was lost");
            }
            client
                .jobs
                .keys()
                .for_each(|&job| self.assert_no_ranks_of(job));
        }
    }

    pub fn check_outcome(&self, id: ClientId, status: u8) {
        self.check_remains(id);
        let client = &self.clients[id.0 as usize];
        let lost_a_node = self.has_lost_a_node(client);
        let never_ran =
            (client.hosts.is_empty() || client.is_requeued) && !self.failed_hosts.is_empty();
        match client.expected {
            _ if lost_a_node || never_ran => {}
            Expected::Success => {
                assert_eq!(
                    client.killed,
                    [],
                    "an innocent rank was killed: {:?}",
                    client.causes
                );
                assert_eq!((status, client.causes.len()), (0, 0), "{:?}", client.causes);
            }
            Expected::Status(expected) => assert_eq!(status, expected, "{:?}", client.causes),
            Expected::Unkilled(expected) => {
                assert_eq!(
                    (status, &client.killed[..]),
                    (expected, &[][..]),
                    "{:?}",
                    client.causes
                );
            }
            Expected::Anything => {}
        }
    }

    pub fn owner(&mut self, job: JobId) -> &mut Client {
        &mut self.clients[self.owners[&job].0 as usize]
    }

    pub fn note_start(&mut self, process: Process, proc: ProcId, program: &OsStr) {
        let host = self.daemons[process].host.clone();
        self.count("rank on an added host", host.starts_with(ADDED_HOST));
        if let Some(tool) = program.to_str().unwrap().strip_prefix(tool::PROGRAM) {
            let tool = ClientId(tool.parse().unwrap());
            self.owners.insert(proc.job, tool);
            self.client(tool).jobs.insert(proc.job, None);
            return;
        }
        let client = self.owner(proc.job);
        assert!(
            client.gone || client.hosts.contains(&host),
            "a rank started where it was not placed"
        );
        if program.to_str().unwrap().starts_with("child-of") {
            let parent = client.jobs[&proc.job].map(script::program_spawned_by);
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

    pub fn note_background(&mut self, job: JobId, is_kept: bool) {
        let client = self.owner(job);
        match client.restarts.last() {
            Some(restart) if job < restart.job => assert!(!is_kept, "it outlives its attempt"),
            _ => client.background.push(is_kept),
        }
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
