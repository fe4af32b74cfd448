//! What the head decides for the whole run: which daemons exist, where jobs go, and how they end.

mod calls;
mod clients;
mod collectives;
mod daemons;
mod directory;
mod ending;
mod family;
mod guests;
mod job;
mod launch;
mod losses;
mod pool;
mod probes;
mod queue;
mod scheduler;
mod spawn;
mod streams;
mod survey;
mod trace;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use pmix_server::Collective;

use self::clients::Client;
use self::collectives::Gathering;
use self::daemons::Daemon;
use self::directory::Directory;
use self::family::Families;
use self::guests::Guests;
use self::job::Job;
use self::pool::Pool;
use self::queue::Queue;
use self::survey::Survey;
use crate::timers::Timers;
use crate::tree::{JobOrder, JobReport, NodeOrder, Order, Report, Requester, Shape};
use crate::{
    Cause, ClientId, Entry, HeadConfig, JobId, JobStep, NodeId, Notice, ProcId, RankFailure,
    StatusReason, TaskId, Time, Warning, WorkingDirectory,
};

#[derive(Debug)]
pub enum Command {
    Order(Vec<NodeId>, Order),
    /// These nodes have a path to the head again.
    Resume(Vec<NodeId>),
    Forget(NodeId),
    Notify(ClientId, Notice),
    Exit(Option<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Daemon(NodeId),
    Survey(TaskId),
    Lookup(Requester),
    TimeLimit(ClientId),
    /// The client's singleton has ended before its children.
    Orphans(ClientId),
    Job(JobId, JobTimer),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum JobTimer {
    Progress,
    NameSlowDaemons,
    SpawnPatience,
    SendLaunch,
    BlameEchoes,
    GiveUp,
    RelaySignals,
    TimeToSave,
    AwaitScheduler,
}
impl JobTimer {
    const ALL: [Self; 9] = [
        Self::RelaySignals,
        Self::TimeToSave,
        Self::AwaitScheduler,
        Self::Progress,
        Self::NameSlowDaemons,
        Self::SpawnPatience,
        Self::SendLaunch,
        Self::BlameEchoes,
        Self::GiveUp,
    ];
}

/// The head's queue and clock, apart from its state so that they can be borrowed beside it.
#[derive(Default)]
struct Outbox {
    now: Time,
    timers: Timers<Timer>,
    commands: VecDeque<Command>,
}

impl Outbox {
    fn order(&mut self, nodes: impl IntoIterator<Item = NodeId>, order: impl Into<Order>) {
        let nodes: Vec<_> = nodes.into_iter().collect();
        if !nodes.is_empty() {
            self.commands.push_back(Command::Order(nodes, order.into()));
        }
    }

    fn order_job(&mut self, nodes: impl IntoIterator<Item = NodeId>, job: JobId, order: JobOrder) {
        self.order(nodes, NodeOrder::Job(job, order));
    }

    fn notify(&mut self, client: ClientId, notice: Notice) {
        self.commands.push_back(Command::Notify(client, notice));
    }

    fn warn(&mut self, client: ClientId, warning: Warning) {
        self.notify(client, Notice::Warning(warning));
    }
}

pub struct Head {
    config: HeadConfig,
    shape: Shape,
    pool: Pool,
    /// By node id.
    daemons: Vec<Daemon>,
    clients: BTreeMap<ClientId, Client>,
    jobs: BTreeMap<JobId, Job>,
    last_job: JobId,
    /// Lines that came when the run's client had finished.
    pub unheard_logs: Vec<crate::DaemonLog>,
    awaiting_daemons: BTreeSet<JobId>,
    queue: Queue,
    families: Families,
    guests: Guests,
    gatherings: BTreeMap<Collective, Gathering>,
    /// The last context id given to a group.
    last_context: u64,
    /// Fetches under way, and the node that holds each one's data.
    fetches: BTreeMap<Requester, NodeId>,
    directory: Directory,
    surveys: BTreeMap<TaskId, Survey>,
    last_survey: TaskId,
    /// What was logged before the first job came, and belongs in its trace.
    early_log: Option<Vec<Entry>>,
    /// Set once the run is to end, with what becomes of jobs.
    closing: Option<Cause>,
    /// A second `Shutdown` kills at once.
    was_shut_down: bool,
    out: Outbox,
}

impl Head {
    pub fn new(mut config: HeadConfig) -> Self {
        let pool = Pool::new(std::mem::take(&mut config.hosts), &config.local);
        Self {
            shape: Shape::new(config.run.width),
            daemons: vec![Daemon::head(config.local.name())],
            pool,
            config,
            clients: BTreeMap::new(),
            jobs: BTreeMap::new(),
            last_job: JobId::DAEMONS,
            unheard_logs: Vec::new(),
            awaiting_daemons: BTreeSet::new(),
            queue: Queue::default(),
            families: Families::default(),
            guests: Guests::default(),
            gatherings: BTreeMap::new(),
            last_context: 0,
            fetches: BTreeMap::new(),
            directory: Directory::default(),
            surveys: BTreeMap::new(),
            last_survey: TaskId(0),
            early_log: Some(Vec::new()),
            closing: None,
            was_shut_down: false,
            out: Outbox::default(),
        }
    }

    pub fn set_time(&mut self, now: Time) {
        self.out.now = now;
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.out.timers.next()
    }

    pub fn next_command(&mut self) -> Option<Command> {
        self.admit_waiting_jobs();
        self.out.commands.pop_front()
    }

    pub fn tick(&mut self) {
        while let Some(timer) = self.out.timers.pop_due(self.out.now) {
            match timer {
                Timer::Daemon(node) => self.daemon_overdue(node),
                Timer::Survey(task) => self.close_survey(task),
                Timer::Job(job, JobTimer::Progress) => self.show_progress(job),
                Timer::Job(job, JobTimer::NameSlowDaemons) => self.name_slow_daemons(job),
                Timer::Job(job, JobTimer::SpawnPatience) => self.stop_waiting_for_slots(job),
                Timer::Job(job, JobTimer::SendLaunch) => self.send_launch(job),
                Timer::Orphans(client) => self.end_orphans(client),
                Timer::Lookup(requester) => self.warn_of_lookup(requester),
                Timer::Job(job, JobTimer::RelaySignals) => self.relay_signals(job),
                Timer::Job(job, JobTimer::TimeToSave) => {
                    self.hasten(job, ending::Haste::AfterFailure)
                }
                Timer::Job(job, JobTimer::AwaitScheduler) => self.finish_if_closed(job),
                Timer::TimeLimit(client) => self.time_is_up(client),
                Timer::Job(job, JobTimer::BlameEchoes) => self.blame_echoes(job),
                Timer::Job(job, JobTimer::GiveUp) => self.give_up_on_silent_nodes(job),
            }
        }
    }

    pub fn report(&mut self, node: NodeId, report: Report) {
        if !self.is_alive(node) {
            return;
        }
        match report {
            Report::Ready {
                pid,
                topology,
                hardware,
            } => self.daemon_ready(node, pid, topology, hardware),
            Report::Broken(why) => self.daemon_broken(node, why),
            Report::Time { asked, now } => self.note_clock(node, asked, now),
            Report::Daemon(subject, report) => self.daemon_report(node, subject, report),
            Report::Timed(entry) => self.log_of_daemons(entry),
            Report::Delivered(size) => {
                let under_way = &mut self.daemon_mut(node).events_under_way;
                *under_way = under_way.saturating_sub(size);
            }
            Report::Background(job) => self.note_background(node, job),
            Report::Job(job, report) => self.job_report(node, job, report),
            Report::Call(request, from, call) => self.call(Requester { node, request }, from, call),
            Report::Spawn(request, from, spawn, files) => {
                self.spawn(Requester { node, request }, from, &spawn, files);
            }
            Report::Cancel(request) => self.cancel(Requester { node, request }),
            Report::Enter(collective, data) => self.enter(node, collective, data),
            Report::Withdraw(collective) => self.withdraw(node, collective),
            Report::Exported(requester, data) => self.exported(requester, data),
            Report::ExternalClient(report) => self.guest_report(*report),
            Report::Survey(task, ranks) => self.surveyed(node, task, ranks),
        }
    }

    fn job_report(&mut self, node: NodeId, id: JobId, report: JobReport) {
        if matches!(report, JobReport::Done(_)) {
            // Also for a job that has given up on the node: its slots were held until now.
            self.free_slots(node, id);
        }
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        let Some(part) = job.open_part(node) else {
            return;
        };
        part.active = true;
        let (client, host) = (job.client, &self.daemons[node.0 as usize].host.name);
        match report {
            JobReport::Output(rank, channel, bytes) => {
                self.output(node, ProcId { job: id, rank }, channel, bytes);
            }
            JobReport::InputWritten(feed, bytes) => self.fed(node, id, feed, bytes),
            JobReport::StdinRead(bytes) => self.out.notify(client, Notice::StdinRead(bytes)),
            JobReport::Signaled(signal) => self.scheduler_signal(id, signal, Some(node)),
            JobReport::Unprepared(why) => {
                let cause = Cause::Unprepared {
                    host: host.clone(),
                    why,
                };
                self.fail(id, cause);
            }
            JobReport::MasterPort(port) => job.order(JobOrder::MasterPort(port), &mut self.out),
            JobReport::Started(ranks) => self.started(node, id, ranks),
            JobReport::Registered => {
                if job.count_registered_node() {
                    job.log(JobStep::Registered, &mut self.out);
                }
            }
            JobReport::Held(rank) => self.rank_held(id, rank),
            JobReport::Stuck => {
                if job.take_stuck_report() {
                    let waited = job.spec.options.stuck_after;
                    self.survey_job(id, StatusReason::Stuck(id, waited));
                }
            }
            JobReport::Failed { rank, pid, fault } => {
                let (proc, program) = (ProcId { job: id, rank }, job.program_of(rank));
                let failure = RankFailure {
                    proc,
                    host: host.clone(),
                    pid,
                    program,
                    fault,
                };
                self.rank_failed(failure);
            }
            JobReport::Ended(ranks) => self.ranks_ended(node, id, &ranks),
            JobReport::Remark(remark) => job.remark(remark, &mut self.out),
            JobReport::OtherDirectory(used) => {
                let mut inherited = job.spec.apps.iter().filter_map(|app| match &app.directory {
                    WorkingDirectory::Inherited(path) => Some(path.to_string_lossy().into()),
                    _ => None,
                });
                if let Some(wanted) = inherited.next()
                    && let Some(known) = self.clients.get_mut(&client)
                    && !std::mem::replace(&mut known.told_of_directory, true)
                {
                    self.out.warn(
                        client,
                        Warning::OtherDirectory {
                            host: host.clone(),
                            wanted,
                            used,
                        },
                    );
                }
            }
            JobReport::Lingered => {
                let waited = job.spec.options.linger;
                self.out.warn(
                    client,
                    Warning::Lingered {
                        host: host.clone(),
                        waited,
                    },
                );
            }
            JobReport::Log(entries) => self.out.notify(client, Notice::Log(entries)),
            JobReport::Done(ranks) => {
                self.ranks_ended(node, id, &ranks);
                self.close_part(node, id);
            }
        }
    }
}
