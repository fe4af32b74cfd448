//! This node's ranks, with their streams, sockets and files.
//!
//! It carries out the state machine's `LocalEffect`s and sends it `LocalEvent`s. The processes
//! themselves belong to the keeper, which passes their streams to the daemon.

mod attachment;
mod crashes;
mod devices;
mod images;
mod inspection;
mod jobs;
mod output;
mod running;
mod stdin;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::parent_id;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};
use std::{env, fs, process};

use futures_util::future::join_all;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, geteuid};
use state_machine::{
    Activity, Endpoints, Event, JobId, LocalEffect, LocalEvent, NodeInfo, ParentAddress, Protocol,
    Span,
};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::jobs::LocalJob;
use crate::events::LocalEvents;
use crate::hardware::{self, Discovery, TopologyError, WholeTopology};
use crate::keeper::KeeperHandle;
use crate::keeper::protocol::Order;
use crate::os::blocking::BlockingTask;
use crate::os::{clock, processes, signals};
use crate::pmix::{self, Connections};
use crate::session_directory::{self, SessionDirectory, stale};
use crate::{Error, Events, NodeSettings, Startup};

/// The most that `ReadFile` reads.
const LARGEST_FILE: u64 = 16 << 20;
/// How long a shutdown waits for the threads that write or remove files.
const WRITERS_LIMIT: Duration = Duration::from_secs(2);
/// In a crowded directory, the search for dead runs would take a cpu from ranks that are starting.
const SEARCH_DELAY: Duration = Duration::from_secs(1);
/// A watch would add much to a shorter run's exit.
const WATCH_DELAY: Duration = Duration::from_secs(2);
/// A launcher that has no ranks on its own node by then may never have any.
const LOAD_EXPECTED_FOR: Duration = Duration::from_millis(100);

pub(crate) struct LocalNode {
    /// Without one, `Broken` has been sent.
    pub directory: Option<SessionDirectory>,
    /// The loopback port of the PMIx server. It is 0 if `Broken` has been sent.
    pub pmix_port: Cell<u16>,
    pub events: LocalEvents,
    keeper: KeeperHandle,
    connections: Rc<Connections>,
    discovery: OnceCell<Discovery>,
    whole_topology: Arc<WholeTopology>,
    whole_topology_file: tokio::sync::OnceCell<Option<PathBuf>>,
    /// From `Startup`, until a job says how many ranks it has.
    expected_load: Cell<Option<OwnedFd>>,
    /// Set once `Ready` has been sent.
    ready: CancellationToken,
    /// Set once nothing may be written to the session directory any more.
    stopping: CancellationToken,
    parent_to_end: Cell<Option<u32>>,
    jobs: RefCell<HashMap<JobId, LocalJob>>,
    /// Of all jobs together.
    running_ranks: Cell<usize>,
    /// They clear what dead runs left, and should not be cut short.
    clearing: RefCell<Vec<BlockingTask<()>>>,
}

impl LocalNode {
    /// Call it inside a `LocalSet`.
    pub fn start(
        startup: Startup,
        settings: &NodeSettings,
        events: Events,
    ) -> Result<Rc<Self>, Error> {
        let events = LocalEvents(events);
        let keeper =
            KeeperHandle::new(startup.keeper).map_err(Error::system("watch the keeper process"))?;
        let own =
            |directory: Option<&Path>| keeper.orders.send(&Order::Own(directory.map(Into::into)));
        let clear = stale::clear_recorded();
        let directory = SessionDirectory::create(settings.scratch_root.as_deref(), own);
        let node = Rc::new(Self {
            directory: directory.inspect_err(|error| events.broken(error)).ok(),
            pmix_port: Cell::new(0),
            connections: Connections::new(events.clone()),
            events,
            keeper,
            discovery: OnceCell::new(),
            whole_topology: Arc::default(),
            whole_topology_file: Default::default(),
            expected_load: startup.expected_load.into(),
            ready: CancellationToken::new(),
            stopping: CancellationToken::new(),
            parent_to_end: Cell::new(None),
            jobs: RefCell::default(),
            running_ranks: Cell::new(0),
            clearing: Vec::from_iter(clear.map(BlockingTask::start)).into(),
        });
        spawn_local(Rc::clone(&node).serve_keeper());
        node.until_stopping(async |node| {
            sleep(LOAD_EXPECTED_FOR).await;
            node.expected_load.take().map(drop)
        });
        let Some(directory) = &node.directory else {
            return Ok(node);
        };
        directory.keep_files();
        match pmix::listen(directory, &node.connections, &node.ready) {
            Ok(endpoints) => {
                node.pmix_port.set(endpoints.tcp_port);
                let discover_gpus = settings.discover_gpus;
                node.until_stopping(async move |node| {
                    let announcing = node.announce(startup.discovery, discover_gpus, endpoints);
                    announcing
                        .await
                        .inspect_err(|error| node.events.broken(error))
                        .ok()?;
                    node.search_for_dead_runs().await
                });
            }
            Err(error) => node
                .events
                .broken(Error::system("listen on 127.0.0.1")(error)),
        }
        Ok(node)
    }

    fn until_stopping(self: &Rc<Self>, task: impl AsyncFnOnce(&Rc<Self>) -> Option<()> + 'static) {
        let node = Rc::clone(self);
        spawn_local(async move {
            tokio::select! {
                biased;
                () = node.stopping.cancelled() => {}
                _ = task(&node) => {}
            }
        });
    }

    /// Restores the run's files whenever they are removed. A job's start does not wait for it.
    pub fn watch_directory(self: &Rc<Self>, at_once: bool) {
        self.until_stopping(async move |node| {
            if !at_once {
                sleep(WATCH_DELAY).await;
            }
            node.directory.as_ref()?.watch().await;
            Some(())
        });
    }

    async fn announce(
        self: &Rc<Self>,
        discovery: BlockingTask<Result<Discovery, TopologyError>>,
        discover_gpus: bool,
        endpoints: Endpoints,
    ) -> Result<(), TopologyError> {
        let (activity, began) = (Activity::Topology, clock::now());
        let discovery = discovery.outcome().await?;
        let discovery = self.discovery.get_or_init(|| discovery);
        let topology = discovery.for_placement(discover_gpus)?.into();
        let _ = self.events.0.send(Event::Timed(Span { activity, began }));
        // On a node of many cores the copies take milliseconds, which most other programs can save.
        let node = Rc::downgrade(self);
        let copy = move || _ = node.upgrade().and_then(|node| node.copy_topology());
        self.connections
            .before_first_message
            .set(Some(Box::new(copy)));
        self.events.send(LocalEvent::Ready(Box::new(NodeInfo {
            hostname: hardware::hostname(),
            pid: process::id(),
            uid: geteuid().as_raw(),
            environment: env::vars_os().collect(),
            topology,
            hardware: discovery.hardware,
            endpoints,
        })));
        self.ready.cancel();
        Ok(())
    }

    fn copy_topology(&self) -> Option<()> {
        let directory = self.writable_directory()?;
        directory.restore().ok()?;
        let copies = self.discovery.get()?.copy_into(&directory.path)?;
        if let Some(mapped) = &copies.mapped {
            directory.keep_file(mapped.file.as_ref());
        }
        self.events.send(LocalEvent::TopologyCopied(copies.into()));
        Some(())
    }

    /// What is written to it while it is being removed would stay.
    fn writable_directory(&self) -> Option<&SessionDirectory> {
        self.directory
            .as_ref()
            .filter(|_| !self.stopping.is_cancelled())
    }

    async fn search_for_dead_runs(&self) -> Option<()> {
        sleep(SEARCH_DELAY).await;
        let root = self.directory.as_ref()?.root().to_owned();
        let search = BlockingTask::try_start(move || stale::search(&root)).ok()?;
        let clearing = BlockingTask::try_start(search.outcome().await?).ok();
        self.clearing.borrow_mut().extend(clearing);
        Some(())
    }

    pub fn apply(self: &Rc<Self>, effect: LocalEffect) {
        let events = self.events.clone();
        match effect {
            LocalEffect::Prepare(job, preparation) => self.prepare(job, preparation),
            LocalEffect::Spawn(batch) => self.spawn(batch),
            LocalEffect::Signal(job, mut ranks, signal) => {
                tracing::debug!(target: "odls", "signal {} to {} ranks of job {job}", signal.0, ranks.len());
                if signal == state_machine::Signal::CONT {
                    self.continue_watched(job, &mut ranks);
                }
                self.keeper.orders.send(&Order::Signal(job, ranks, signal));
            }
            LocalEffect::Relay(job, ranks, signal) => {
                tracing::debug!(target: "odls", "relay signal {} to job {job}", signal.0);
                self.keeper.orders.send(&Order::Relay(job, ranks, signal));
            }
            LocalEffect::Credit(job, bytes) => self.credit(job, bytes),
            LocalEffect::Input(job, kind, bytes) => self.input(job, kind, bytes),
            LocalEffect::Resize(job, size) => self.resize(job, size),
            LocalEffect::Kill(job, orphans) => self.kill(job, orphans),
            LocalEffect::Keep(job) => self.keeper.orders.send(&Order::Keep(job)),
            LocalEffect::RegisterCleanup(job, paths) => self.register(job, paths),
            LocalEffect::Release(job, orphans) => self.release(job, orphans),
            LocalEffect::Send(connection, bytes) => self.connections.send(connection, bytes),
            LocalEffect::Close(connection) => self.connections.close(connection),
            LocalEffect::Flush(connection) => self.connections.flush(connection),
            LocalEffect::Dial(parent) => drop(spawn_local(Rc::clone(self).dial(parent))),
            LocalEffect::EndParent(pid) => self.parent_to_end.set(Some(pid)),
            LocalEffect::WatchScheduler(job) => {
                spawn_local(async move {
                    if signals::await_scheduler_exit().await {
                        events.send(LocalEvent::SchedulerGone(job));
                    }
                });
            }
            LocalEffect::Inspect { task, pids, stacks } => {
                let pausing = self.pause_crash_watches(if stacks { &pids } else { &[] });
                spawn_local(async move {
                    let _pauses = pausing.await;
                    let inspections = inspection::inspect(pids, stacks).await;
                    events.send(LocalEvent::Inspected(task, inspections));
                });
            }
            LocalEffect::Look { job, pids, window } => self.look(job, pids, window),
            LocalEffect::FindDevices(task, cpus) => self.find_devices(task, cpus),
            LocalEffect::Sample(requester, resource, ranks) => {
                drop(BlockingTask::start(move || {
                    let time = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
                    let samples = crate::os::samples::take(&resource, &ranks);
                    events.send(LocalEvent::Sampled(requester, time, samples));
                }))
            }
            LocalEffect::Pack(task, files) => drop(BlockingTask::start(move || {
                let feed = session_directory::staging::preload(files);
                events.send(LocalEvent::Packed(task, feed.map_err(|it| it.to_string())));
            })),
            LocalEffect::ReadFile(task, path) => drop(BlockingTask::start(move || {
                let text = read_text(path.as_ref());
                let text = text.map_err(|error| format!("{}: {error}", path.display()));
                events.send(LocalEvent::FileRead(task, text));
            })),
        }
    }

    async fn dial(self: Rc<Self>, parent: ParentAddress) {
        self.ready.cancelled().await;
        match pmix::connect_to_parent(&parent).await {
            Ok(socket) => self
                .connections
                .add_outgoing(socket, Protocol::Parent(parent)),
            Err(error) => self.events.broken(error),
        }
    }

    /// Kills what the keeper would have, had it lived.
    fn kill_for_keeper(&self) {
        if let Some(directory) = &self.directory {
            processes::kill_survivors(
                Some(self.keeper.pid),
                &session_directory::mark(&directory.path),
            );
        }
    }

    /// Afterwards no file or process of the run is left on this node.
    pub async fn shutdown(&self) {
        self.stopping.cancel();
        let writers = async {
            self.stop_all_staging().await;
            join_all(self.clearing.take().into_iter().map(BlockingTask::outcome)).await;
        };
        let _ = timeout(WRITERS_LIMIT, writers).await;
        if !self.keeper.stop().await {
            self.kill_for_keeper();
            self.directory.iter().for_each(SessionDirectory::remove_all);
        }
        if let Some(pid) = self.parent_to_end.get().filter(|&pid| pid == parent_id()) {
            // A parent that has gone meanwhile needs no signal.
            let _ = kill(Pid::from_raw(pid.cast_signed()), Signal::SIGTERM);
        }
    }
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
