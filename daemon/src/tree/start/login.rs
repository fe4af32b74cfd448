//! Starts one daemon through a remote shell: ssh, blaunch, qrsh, `flux exec` or a stand-in.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{FutureExt, OptionFuture, join, select};
use nix::sys::signal::Signal;
use state_machine::{Activity, Ending, LaunchEvent, NodeId};
use tokio::io::AsyncWriteExt;
use tokio::sync::{Mutex, OnceCell, Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep};

use super::command::{Commands, Source, display};
use super::pending::{PendingDaemon, SENDING, StartError};
use super::process::{Process, send_program};
use super::quick_ack;
use super::ssh::{self, Refusal};
use crate::Mechanism;
use crate::os::clock;
use crate::tree::SHUTDOWN_TIMEOUT;
use crate::tree::arguments::Announcement;
use crate::tree::link::{Keepalive, Transport, look_up};

/// The master of a shared ssh connection may hold the streams for ever.
const LINGER: Duration = Duration::from_millis(100);
/// A busy sshd is tried again until none of our logins has succeeded for this long.
const BUSY_PATIENCE: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LAST_PAUSE: Duration = Duration::from_secs(2);
/// How long qrsh has to end once its daemon has been told to.
const QRSH_GRACE: Duration = Duration::from_secs(6);

/// A login's place among those under way. It is given up once the daemon has announced itself.
type Permit<'a> = RefCell<Option<SemaphorePermit<'a>>>;

/// What the commands of one starter share.
pub struct Throttle {
    under_way: Semaphore,
    next: Mutex<()>,
    last_success: Cell<Instant>,
    /// Each search for it is one more failed login.
    key_advice: OnceCell<Option<String>>,
}

impl Throttle {
    pub fn new(at_once: usize) -> Self {
        Self {
            under_way: Semaphore::new(at_once.clamp(1, Semaphore::MAX_PERMITS)),
            next: Mutex::new(()),
            last_success: Cell::new(Instant::now()),
            key_advice: OnceCell::new(),
        }
    }

    /// Starting a process blocks the event loop, so it runs a round between any two. Otherwise
    /// Ctrl-C would wait for all of them, and a trace would blame whatever else had to.
    pub async fn acquire(&self, daemon: &PendingDaemon) -> Option<SemaphorePermit<'_>> {
        let acquire = async {
            let permit = self.under_way.acquire().await.ok();
            let _next = self.next.lock().await;
            tokio::task::yield_now().await;
            permit
        };
        daemon.while_wanted(acquire).await?
    }
}

pub async fn run(daemon: PendingDaemon, commands: Rc<Commands>, throttle: Rc<Throttle>) {
    let context = &daemon.context;
    let Some(permit) = throttle.acquire(&daemon).await else {
        return;
    };
    let login = Login {
        daemon: &daemon,
        commands: &commands,
        throttle: &throttle,
        permit: RefCell::new(Some(permit)),
        is_reported: Cell::new(false),
        refusal: Cell::new(None),
    };
    let logins = login.try_all().shared();
    if context.config.settings.start.time_lookups {
        // The login never waits for the answer, which ssh may not even need: if it ends first, the
        // time counts until then.
        let began = clock::now();
        select(logins.clone(), pin!(look_up(&daemon.host.name))).await;
        context.timed(Activity::NameLookup(daemon.node), began);
    }
    let event = logins.await;
    if !daemon.abandoned.is_cancelled() {
        context.take_tunnel(daemon.node);
    }
    daemon.report(event);
}

struct Login<'a> {
    daemon: &'a PendingDaemon,
    commands: &'a Commands,
    throttle: &'a Throttle,
    permit: Permit<'a>,
    /// The launch's deadline runs from the first try.
    is_reported: Cell<bool>,
    /// Of the latest try.
    refusal: Cell<Option<Refusal>>,
}

impl Login<'_> {
    async fn try_all(&self) -> LaunchEvent {
        let (daemon, began) = (self.daemon, Instant::now());
        let (mut source, mut pause) = (Source::Installed, FIRST_PAUSE);
        self.commands.share_program().await;
        loop {
            let ending = match self.try_once(source).await {
                Ok(ending) => ending,
                Err(error) => return LaunchEvent::NotRun(error.to_string()),
            };
            if daemon.announced.is_cancelled() {
                return LaunchEvent::Ended(ending);
            }
            let stalled = began.max(self.throttle.last_success.get()).elapsed();
            let is_busy = self.refusal.get() == Some(Refusal::Busy) && stalled < BUSY_PATIENCE;
            if let Some(next) = self.commands.after(source, ending) {
                source = next;
                daemon.log(SENDING);
            } else if daemon.context.node != NodeId::HEAD {
                // The head tries next.
                return LaunchEvent::Ended(ending);
            } else if is_busy {
                // Those that were refused together must not come back together.
                let share = getrandom::u32().unwrap_or(u32::MAX) % 100;
                daemon
                    .while_wanted(sleep(pause / 2 + pause * share / 100))
                    .await;
                pause = LAST_PAUSE.min(pause * 2);
            } else {
                daemon.while_wanted(self.advise(ending)).await;
                return LaunchEvent::Ended(ending);
            }
        }
    }

    async fn advise(&self, ending: Ending) -> Option<()> {
        self.commands.advise(self.daemon, ending);
        if !self.commands.is_ssh() {
            return None;
        }
        let login = self.commands.target(&self.daemon.host).ok()?;
        self.daemon.advise(&match self.refusal.get()? {
            Refusal::NoRoute => return None,
            Refusal::Busy => ssh::BUSY.into(),
            Refusal::NewHostKey => ssh::accept_host_key(&login),
            Refusal::ChangedHostKey => ssh::replace_host_key(&login),
            Refusal::Denied => {
                let advice = self
                    .throttle
                    .key_advice
                    .get_or_init(|| ssh::unlock_key(&login));
                advice.await.clone()?
            }
        });
        Some(())
    }

    async fn try_once(&self, source: Source) -> Result<Ending, StartError> {
        let Self {
            daemon, commands, ..
        } = self;
        let (context, settings) = (&daemon.context, &daemon.context.config.settings.start);
        daemon
            .while_wanted(async {})
            .await
            .ok_or(StartError::Closing)?;
        let words = commands.login(&daemon.host, source)?;
        // Grid Engine kills the whole batch job if qrsh gets any signal. A line on its stdin ends it.
        let is_qrsh = settings.mechanism == Mechanism::Qrsh;
        let signals: &[Signal] = match settings.mechanism {
            Mechanism::Qrsh => &[],
            // Flux would answer the loss of its client with KILL.
            Mechanism::FluxExec => &[Signal::SIGTERM, Signal::SIGKILL],
            _ => &[Signal::SIGKILL],
        };
        let (process, streams) = Process::spawn(commands.command(&words), signals)?;
        if !self.is_reported.replace(true) {
            daemon.report(LaunchEvent::Launched(display(&words)));
        }
        let borrows_socket = commands.is_ssh() && settings.ssh_quick_ack;
        let quick_ack = borrows_socket.then(|| quick_ack::enable(process.id()));
        let (stdin, mut stdout, stderr) = streams;
        let (mut stdin, mut stop_line) = match is_qrsh {
            true => (None, Some(stdin)),
            false => (Some(stdin), None),
        };
        let starting = async {
            let announced = async {
                loop {
                    let line = stdout.next().await?;
                    match Announcement::from_line(&line) {
                        Some(announcement) => return Some(announcement),
                        None => daemon.log(&line),
                    }
                }
            };
            let sending = OptionFuture::from(stdin.as_mut().map(|it| send_program(it, source)));
            let (_, announcement) = tokio::join!(sending, announced);
            drop(quick_ack);
            if let Some(announcement) = announcement.filter(|_| !daemon.abandoned.is_cancelled()) {
                self.permit.take();
                self.throttle.last_success.set(Instant::now());
                if let Some(stdin) = stdin {
                    let tunnel = Transport::new(stdout.0, stdin, Keepalive::None);
                    return daemon.announce(announcement, Some(tunnel));
                }
                daemon.announce(announcement, None);
                // The daemon would take a closed stdout for the launcher's end.
                stdout.for_each(|line| daemon.log(line)).await;
            }
        };
        self.refusal.set(None);
        let log = |line: &str| {
            Refusal::note(&self.refusal, line);
            daemon.log(line);
        };
        let reading = join(stderr.for_each(log), starting).map(drop);
        let closed = async {
            context.closing.cancelled().await;
            if daemon.announced.is_cancelled() {
                sleep(SHUTDOWN_TIMEOUT).await;
            }
        };
        let unwanted = async {
            daemon.abandoned.run_until_cancelled(closed).await;
            if let Some(stdin) = &mut stop_line {
                let _ = stdin.write_all(b"\n").await;
                sleep(QRSH_GRACE).await;
            }
        };
        Ok(process.supervise(reading, unwanted, drop, LINGER).await)
    }
}
