//! The loop that owns the state machine, and the two ways to start it: as the head, on a thread of
//! the launcher's process, or as a daemon of its own.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use crate::os::readiness::watch;
use crate::os::signals::{Received, signals_for_ranks};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use state_machine::{
    CleanupKind, CleanupPath, DaemonLog, Effect, Event, HeadConfig, JobId, LocalEvent, Machine,
    Request,
};
use tokio::io::Interest;
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{Instant, sleep_until};

use crate::clients::{Clients, Connector};
use crate::os::clock;
use crate::ranks::LocalNode;
use crate::tree::{Tree, check_build};
use crate::{Error, Events, Mechanism, Settings, Startup, cache, hardware, pmix};
use client::Connection;

/// The first argument of a daemon, under any name of the binary.
pub const DAEMON_FLAG: &str = "--daemon";

/// How many waiting events the machine gets before its effects are carried out.
const BATCH: usize = 64;

/// The head of a run, on a thread of this process.
pub struct Head {
    connector: Connector,
    /// The head's socket, and the port of its PMIx server.
    addresses: Arc<OnceLock<(Result<PathBuf, Error>, u16)>>,
    thread: JoinHandle<Ended>,
}

/// The logs that no client got, or the reason for giving up.
type Ended = Result<Vec<DaemonLog>, Error>;

impl Head {
    pub fn start(startup: Startup, config: HeadConfig, settings: Settings) -> Result<Self, Error> {
        let runtime = runtime()?;
        let (events, inbox) = unbounded_channel();
        let connector = Connector::new(events.clone());
        let addresses = Arc::new(OnceLock::new());
        let (heads_connector, listening) = (connector.clone(), Arc::clone(&addresses));
        let head = async move || {
            let local =
                LocalNode::start(startup, &settings.node, events.clone()).inspect_err(|error| {
                    heads_connector.close();
                    listening.get_or_init(|| (Err(error.clone()), 0));
                })?;
            let clients = Clients::new(heads_connector);
            let socket = listen(&local, &clients, &config, settings.system_server);
            listening.get_or_init(|| (socket, local.pmix_port.get()));
            local.watch_directory(config.persistent);
            if settings.start.mechanism == Mechanism::Manual {
                spawn_local(cache::maintain());
            }
            let tree = Tree::head(settings, &config, events);
            let reactor = Reactor {
                machine: Machine::head(config),
                local,
                tree,
                clients,
            };
            reactor.run(inbox).await
        };
        let thread = thread::Builder::new()
            .name("head".into())
            .spawn(move || block_on(runtime, head()));
        Ok(Self {
            connector,
            addresses,
            thread: thread.map_err(Error::system("start a thread"))?,
        })
    }

    pub fn connect(&self) -> Connection {
        self.connector.connect()
    }

    /// Where other processes of this user reach the head.
    pub fn socket(&self) -> Result<PathBuf, Error> {
        self.addresses.wait().0.clone()
    }

    /// Where PMIx clients reach the head's server, which is rank 0 of the daemons' `namespace`.
    pub fn pmix_uri(&self, namespace: &str) -> String {
        pmix_server::server_uri(namespace, 0, self.addresses.wait().1)
    }

    /// Waits until the head exits by itself, and returns the logs that came too late for its client.
    /// An error is the reason for which it gave up.
    pub fn wait(self) -> Result<Vec<DaemonLog>, Error> {
        let outcome = self.thread.join();
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Ends all jobs and daemons, and waits for that.
    pub fn stop(self) -> Result<Vec<DaemonLog>, Error> {
        let connection = self.connect();
        connection.sender().send(Request::Shutdown);
        self.wait()
    }
}

/// Makes the files by which clients and PMIx tools find the head, and returns its socket.
fn listen(
    local: &LocalNode,
    clients: &Rc<Clients>,
    config: &HeadConfig,
    is_system_server: bool,
) -> Result<PathBuf, Error> {
    let directory = local.directory.as_ref().ok_or(Error::NoSessionDirectory)?;
    let (clients, path) = (Rc::clone(clients), directory.path.clone());
    let (name, persistent) = (config.run.name.clone(), config.persistent);
    let listen = move || clients.listen(&path, &name, persistent);
    let socket =
        listen().inspect(|socket| directory.keep(socket, move |_: &Path| listen().map(drop)));

    let register = is_system_server.then_some(|path: PathBuf| {
        let (path, kind) = (path.into(), CleanupKind::File);
        local.register(JobId::DAEMONS, vec![CleanupPath { path, kind }]);
    });
    let namespace = config.run.namespace(JobId::DAEMONS);
    if let Err(error) = pmix::publish(directory, &namespace, local.pmix_port.get(), register) {
        local.events.broken(error);
    }
    directory.keep_files();
    socket.map_err(|error| Error::Listen(directory.path.clone(), error.into()))
}

/// Runs a daemon until its run ends. It forks, so call it before any thread starts.
pub fn run_daemon(args: Vec<OsString>) -> u8 {
    if let Some(status) = check_build(&args) {
        return status;
    }
    // Before any thread starts, so that all inherit it.
    let _ = signals_for_ranks().thread_block();
    // ssh and srun wait for the end of stderr, and Slurm then kills whatever is left.
    let stderr = io::stderr().as_fd().try_clone_to_owned().ok();
    let outcome =
        Startup::holding(stderr).and_then(|startup| block_on(runtime()?, member(startup, args)));
    match outcome {
        Ok(_) => 0,
        Err(why) => {
            // The ssh that carried stderr may be long gone.
            let _ = writeln!(io::stderr(), "rankrun daemon: {why}");
            1
        }
    }
}

async fn member(startup: Startup, args: Vec<OsString>) -> Ended {
    let (events, inbox) = unbounded_channel();
    let mut signalled =
        Box::pin(ending_signal(events.clone()).map_err(Error::system("catch signals"))?);
    spawn_local(cache::maintain());
    let tree = tokio::select! {
        joined = Tree::join(args, events.clone()) => joined.map_err(std::sync::Arc::new)?,
        why = &mut signalled => return Err(why),
    };
    let (node, config) = tree.identity();
    if config.settings.named_orted {
        // It fails only for a bad pointer.
        let _ = prctl::set_name(c"orted");
    }
    crate::show_subsystems(&config.settings.subsystems, &hardware::hostname());
    let local = LocalNode::start(startup, &config.settings.node, events.clone())?;
    local.watch_directory(false);
    let local_events = local.events.clone();
    spawn_local(async move { local_events.broken(signalled.await) });
    let reactor = Reactor {
        machine: Machine::member(config.run.clone(), node),
        local,
        tree,
        clients: Clients::new(Connector::new(events)),
    };
    reactor.run(inbox).await
}

/// Waits for a TERM or INT that is meant for the daemon, and passes on those meant for the ranks.
fn ending_signal(events: Events) -> io::Result<impl Future<Output = Error>> {
    let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
    let signals = watch(
        SignalFd::with_flags(&signals_for_ranks(), flags)?,
        Interest::READABLE,
    )?;
    Ok(async move {
        let read = |signals: &SignalFd| {
            signals
                .read_signal()?
                .ok_or(io::ErrorKind::WouldBlock.into())
        };
        loop {
            let received = match signals.async_io(Interest::READABLE, read).await {
                Ok(info) => Received::from(&info),
                Err(error) => return Error::system("read the daemon's signals")(error),
            };
            let signal = received.signal;
            if received.is_for_ranks() {
                let _ = events.send(Event::Local(LocalEvent::Signaled {
                    signal,
                    reached_ranks: false,
                }));
            } else if let Ok(signal @ (Signal::SIGTERM | Signal::SIGINT)) =
                Signal::try_from(signal.0)
            {
                return Error::Signaled(signal);
            }
        }
    })
}

fn runtime() -> Result<Runtime, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    runtime.map_err(Error::system("start the event loop"))
}

fn block_on<T>(runtime: Runtime, daemon: impl Future<Output = T>) -> T {
    runtime.block_on(LocalSet::new().run_until(daemon))
}

struct Reactor {
    machine: Machine,
    local: Rc<LocalNode>,
    tree: Tree,
    clients: Rc<Clients>,
}

impl Reactor {
    async fn run(mut self, mut inbox: UnboundedReceiver<Event>) -> Ended {
        let mut batch = Vec::with_capacity(BATCH);
        let mut timer = pin!(sleep_until(Instant::now()));
        let mut armed = None;
        let outcome = loop {
            if let Some(outcome) = self.carry_out_effects() {
                break outcome;
            }
            let deadline = self.machine.next_deadline();
            if let Some(due) = deadline.filter(|_| deadline != armed) {
                let wait = due.since(clock::now());
                timer.as_mut().reset(Instant::now() + wait);
                armed = deadline;
            }
            // tokio rounds a sleep up to a millisecond, which every launch would pay.
            let is_due = deadline.is_some_and(|due| due <= clock::now());
            let elapsed = async {
                if !is_due {
                    timer.as_mut().await;
                }
            };
            tokio::select! {
                // The timer comes first, so that a flood of events delays no deadline.
                biased;
                () = elapsed, if deadline.is_some() => {
                    armed = None;
                    // What has already arrived arrived in time.
                    batch.extend((0..inbox.len()).map_while(|_| inbox.try_recv().ok()));
                    batch.push(Event::Tick);
                }
                _ = inbox.recv_many(&mut batch, BATCH) => {}
            }
            for event in batch.drain(..) {
                self.machine.handle(clock::now(), event);
            }
        };
        tokio::join!(self.local.shutdown(), self.tree.shutdown());
        self.clients.shutdown().await;
        let late = std::iter::from_fn(|| inbox.try_recv().ok());
        outcome.map(|()| self.machine.unheard_logs(late))
    }

    /// Returns how the daemon ends, once it does.
    fn carry_out_effects(&mut self) -> Option<Result<(), Error>> {
        loop {
            match self.machine.poll()? {
                Effect::Local(effect) => self.local.apply(effect),
                Effect::Tree(effect) => self.tree.apply(effect),
                Effect::Notify(client, notice) => self.clients.notify(client, notice),
                Effect::AskTimeLeft => {
                    let events = self.local.events.0.clone();
                    spawn_local(async move {
                        events
                            .send(Event::TimeLeft(
                                crate::time_left::ask().await.map_err(|it| it.to_string()),
                            ))
                            .ok()
                    });
                }
                Effect::Exit(why) => {
                    return Some(why.map_or(Ok(()), |why| Err(Error::GaveUp(why))));
                }
            }
        }
    }
}
