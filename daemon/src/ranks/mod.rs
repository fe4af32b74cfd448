//! This node's ranks, with their streams, sockets and files.
//!
//! It carries out the state machine's `LocalEffect`s and sends it `LocalEvent`s. The processes
//! themselves belong to the keeper, which passes their streams to the daemon.

mod groundwork;
mod inspection;
mod invitation;
mod jobs;
mod keeper_link;
mod output;
mod rendezvous;
mod running;
mod stdin;

use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::process::parent_id;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use std::time::Duration;
use std::{env, fs, process};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, geteuid};

use state_machine::{Activity, Endpoints, Event, LocalEffect, LocalEvent, NodeInfo, Span, TaskId};
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

pub use self::groundwork::Groundwork;
use self::jobs::Jobs;
use self::keeper_link::KeeperLink;
pub(crate) use self::keeper_link::Leaving;
pub use self::rendezvous::system_server;

use crate::events::LocalEvents;
use crate::hardware::{self, Localities, Surveyor};
use crate::keeper::Keeper;
use crate::keeper::protocol::Order;
use crate::os::blocking::BlockingTask;
use crate::os::clock;
use crate::pmix::{self, Connections};
use crate::session_directory::{
    self,
    stale::{self, Locked},
};
use crate::{Events, NodeSettings};

/// The most that `ReadFile` reads.
const LARGEST_FILE: u64 = 16 << 20;
/// How long a shutdown waits for the threads that write to the run's directory.
const WRITERS_LIMIT: Duration = Duration::from_secs(2);
/// In a crowded directory, the search for dead runs would take a cpu from ranks that are starting.
const SEARCH_DELAY: Duration = Duration::from_secs(1);

/// Without its parts it has sent `Broken`, and does nothing.
pub(crate) struct Local(Option<Rc<Parts>>);

/// What the tasks of this module share.
struct Parts {
    news: LocalEvents,
    keeper: KeeperLink,
    connections: Rc<Connections>,
    directory: OnceCell<PathBuf>,
    pmix_port: Cell<u16>,
    /// Set once `Ready` has been sent.
    ready: CancellationToken,
    doomed_parent: Cell<Option<u32>>,
    localities: OnceCell<Localities>,
    jobs: RefCell<Jobs>,
    survey: Cell<Option<AbortHandle>>,
    lock: OnceCell<Option<Locked>>,
    /// It clears what dead runs left, and must not be cut short.
    clearing: Cell<Option<BlockingTask<()>>>,
}

impl Local {
    /// Call it inside a `LocalSet`.
    pub(crate) fn start(groundwork: Groundwork, settings: &NodeSettings, events: Events) -> Self {
        let Groundwork { keeper, surveyor } = groundwork;
        let news = LocalEvents(events);
        match Parts::new(keeper, news.clone()) {
            Ok(parts) => {
                spawn_local(Rc::clone(&parts).follow_keeper());
                if let Err(why) = parts.set_up(surveyor, settings) {
                    news.send(LocalEvent::Broken(why));
                }
                Self(Some(parts))
            }
            Err(error) => {
                let why = format!("cannot watch the keeper process: {error}");
                news.send(LocalEvent::Broken(why));
                Self(None)
            }
        }
    }

    /// The run's private directory. Without one, `Broken` has been sent.
    pub(crate) fn directory(&self) -> Option<&Path> {
        self.0.as_ref()?.directory.get().map(PathBuf::as_path)
    }

    /// The loopback port of the PMIx server. It is 0 if `Broken` has been sent.
    pub(crate) fn pmix_port(&self) -> u16 {
        self.0.as_ref().map_or(0, |parts| parts.pmix_port.get())
    }

    pub(crate) fn apply(&mut self, effect: LocalEffect) {
        let Some(parts) = &self.0 else { return };
        match effect {
            LocalEffect::Prepare(job, preparation) => parts.prepare(job, preparation),
            LocalEffect::Spawn(batch) => parts.spawn(batch),
            LocalEffect::Signal(job, ranks, signal) => {
                tracing::debug!(target: "odls", "signal {} to {} ranks of job {job}", signal.0, ranks.len());
                parts.keeper.order(&Order::Signal(job, ranks, signal));
            }
            LocalEffect::Credit(job, bytes) => parts.credit(job, bytes),
            LocalEffect::Input(job, feed, bytes) => parts.feed(job, feed, bytes),
            LocalEffect::Kill(job, orphans) => parts.kill(job, orphans),
            LocalEffect::Keep(job) => parts.keeper.order(&Order::Keep(job)),
            LocalEffect::RegisterCleanup(job, paths) => parts.register(job, paths),
            LocalEffect::Release(job, orphans) => parts.release(job, orphans),
            LocalEffect::Send(connection, bytes) => parts.connections.send(connection, bytes),
            LocalEffect::Close(connection) => parts.connections.close(connection),
            LocalEffect::Flush(connection) => parts.connections.flush(connection),
            LocalEffect::Dial(parent) => drop(spawn_local(Rc::clone(parts).accept(parent))),
            LocalEffect::EndParent(pid) => parts.doomed_parent.set(Some(pid)),
            LocalEffect::Inspect { task, pids, stacks } => {
                inspect(parts.news.clone(), task, pids, stacks)
            }
            LocalEffect::ReadFile(task, path) => read_file(parts.news.clone(), task, path),
        }
    }

    /// Afterwards no file of the run is left on this node, and no process but the keeper.
    pub(crate) async fn shutdown(self) -> Option<Leaving> {
        let parts = self.0?;
        // What is written to the run's directory while it is being removed would stay.
        parts.survey.take().iter().for_each(AbortHandle::abort);
        parts.connections.uncopied_topology.take();
        let writers = async {
            parts.stop_all_staging().await;
            if let Some(clearing) = parts.clearing.take() {
                clearing.outcome().await;
            }
        };
        let _ = timeout(WRITERS_LIMIT, writers).await;
        let keeper = parts.keeper.dismiss().await;
        if keeper.is_none() {
            parts.clean_up_for_keeper();
        }
        if let Some(pid) = parts.doomed_parent.get().filter(|&pid| pid == parent_id()) {
            // A parent that has gone meanwhile needs no signal.
            let _ = kill(Pid::from_raw(pid.cast_signed()), Signal::SIGTERM);
        }
        keeper
    }
}

impl Parts {
    fn new(keeper: Keeper, news: LocalEvents) -> io::Result<Rc<Self>> {
        Ok(Rc::new(Self {
            connections: Connections::new(news.clone()),
            keeper: KeeperLink::new(keeper)?,
            news,
            directory: OnceCell::new(),
            pmix_port: Cell::new(0),
            ready: CancellationToken::new(),
            doomed_parent: Cell::new(None),
            localities: OnceCell::new(),
            jobs: RefCell::default(),
            survey: Cell::new(None),
            lock: OnceCell::new(),
            clearing: Cell::new(None),
        }))
    }

    fn set_up(self: &Rc<Self>, surveyor: Surveyor, settings: &NodeSettings) -> Result<(), String> {
        let own =
            |directory: Option<&Path>| self.keeper.order(&Order::Own(directory.map(Into::into)));
        let directory =
            session_directory::make_run_directory(settings.scratch_root.as_deref(), own)?;
        let directory = self.directory.get_or_init(|| directory);
        self.lock.get_or_init(|| Locked::seal(directory));

        let endpoints = pmix::listen(directory, &self.connections, &self.ready)?;
        self.pmix_port.set(endpoints.tcp_port);

        self.make_spare_directory(directory);

        let began = clock::now();
        let survey = surveyor.finish(settings.discover_gpus);
        let parts = Rc::clone(self);
        let task = spawn_local(async move {
            match survey.await {
                Ok(survey) => {
                    let activity = Activity::Topology;
                    let _ = parts.news.0.send(Event::Timed(Span { activity, began }));
                    parts.announce(survey, endpoints);
                    spawn_local(parts.clear_dead_runs());
                }
                Err(why) => parts.news.send(LocalEvent::Broken(why)),
            }
        });
        self.survey.set(Some(task.abort_handle()));
        Ok(())
    }

    async fn clear_dead_runs(self: Rc<Self>) -> Option<()> {
        sleep(SEARCH_DELAY).await;
        let root = self.directory.get()?.parent()?.to_owned();
        let search = BlockingTask::try_start(move || stale::dead_runs(&root)).ok()?;
        let dead = search.outcome().await;
        if !dead.is_empty() && !self.keeper.is_dismissed() {
            let clear = || dead.into_iter().for_each(Locked::clear);
            self.clearing.set(BlockingTask::try_start(clear).ok());
        }
        Some(())
    }

    fn announce(&self, survey: hardware::Survey, endpoints: Endpoints) {
        self.localities.get_or_init(|| survey.localities);
        let uncopied = (survey.original, endpoints.directory.clone().into());
        self.connections.uncopied_topology.set(Some(uncopied));
        self.news.send(LocalEvent::Ready(Box::new(NodeInfo {
            hostname: survey.hostname,
            pid: process::id(),
            uid: geteuid().as_raw(),
            environment: env::vars_os().collect(),
            topology: survey.topology,
            hardware: survey.hardware,
            endpoints,
        })));
        self.ready.cancel();
    }
}

fn inspect(news: LocalEvents, task: TaskId, pids: Vec<u32>, stacks: bool) {
    spawn_local(async move {
        let inspections = inspection::inspect(pids, stacks).await;
        news.send(LocalEvent::Inspected(task, inspections));
    });
}

fn read_file(news: LocalEvents, task: TaskId, path: OsString) {
    BlockingTask::start(move || {
        let path = Path::new(&path);
        let text = read_text(path).map_err(|error| format!("{}: {error}", path.display()));
        news.send(LocalEvent::FileRead(task, text));
    });
}

fn read_text(path: &Path) -> io::Result<String> {
    // Opening a FIFO could wait for ever.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    let mut bytes = Vec::new();
    let mut file = fs::File::open(path)?.take(LARGEST_FILE + 1);
    if file.read_to_end(&mut bytes)? as u64 > LARGEST_FILE {
        let limit = LARGEST_FILE >> 20;
        return Err(io::Error::other(format!("larger than {limit} MiB")));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
