//! Starts one daemon through a remote shell: ssh, blaunch, qrsh or a stand-in.

use std::cell::RefCell;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{FutureExt, join, select};
use nix::sys::signal::Signal;
use state_machine::{Activity, Ending, LaunchEvent};
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};

use super::command::{Commands, Source, display};
use super::pending::{PendingDaemon, SENDING, StartError};
use super::process::{Process, send_program};
use super::quick_ack;
use crate::os::clock;
use crate::tree::SHUTDOWN_TIMEOUT;
use crate::tree::arguments::Announcement;
use crate::tree::link::{Keepalive, Transport, look_up};

/// The master of a shared ssh connection may hold the streams for ever.
const LINGER: Duration = Duration::from_millis(100);

/// A login's place among those under way. It is `None` once the daemon has announced itself.
type Permit<'a> = RefCell<Option<SemaphorePermit<'a>>>;

pub struct Throttle {
    under_way: Semaphore,
    next: Mutex<()>,
}

impl Throttle {
    pub fn new(at_once: usize) -> Self {
        Self {
            under_way: Semaphore::new(at_once.clamp(1, Semaphore::MAX_PERMITS)),
            next: Mutex::new(()),
        }
    }

    /// Starting a process blocks the event loop, so it runs a round between any two. Otherwise
    /// Ctrl-C would wait for all of them, and a trace would blame whatever else had to.
    async fn acquire(&self) -> Permit<'_> {
        let permit = self.under_way.acquire().await.ok();
        let _next = self.next.lock().await;
        tokio::task::yield_now().await;
        RefCell::new(permit)
    }
}

pub async fn run(daemon: PendingDaemon, commands: Rc<Commands>, throttle: Rc<Throttle>) {
    let context = &daemon.context;
    let permit = tokio::select! {
        biased;
        () = daemon.abandoned.cancelled() => return,
        () = context.closing.cancelled() => return,
        permit = throttle.acquire() => permit,
    };
    let logins = try_sources(&daemon, &commands, &permit).shared();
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

async fn try_sources(
    daemon: &PendingDaemon,
    commands: &Commands,
    permit: &Permit<'_>,
) -> LaunchEvent {
    let mut source = Source::Installed;
    loop {
        let ending = match log_in(daemon, commands, source, permit).await {
            Ok(ending) => ending,
            Err(error) => return LaunchEvent::NotRun(error.to_string()),
        };
        match commands.after(source, ending) {
            Some(next) if permit.borrow().is_some() => source = next,
            _ => return LaunchEvent::Ended(ending),
        }
        daemon.log(SENDING);
    }
}

async fn log_in(
    daemon: &PendingDaemon,
    commands: &Commands,
    source: Source,
    permit: &Permit<'_>,
) -> Result<Ending, StartError> {
    let words = commands.login(&daemon.host, source)?;
    let (process, streams) = Process::spawn(commands.command(&words), &[Signal::SIGKILL])?;
    if source == Source::Installed {
        daemon.report(LaunchEvent::Launched(display(&words)));
    }
    let borrows_socket = commands.is_ssh() && daemon.context.config.settings.start.ssh_quick_ack;
    let quick_ack = borrows_socket.then(|| quick_ack::enable(process.id()));
    let (mut stdin, mut stdout, stderr) = streams;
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
        let ((), announcement) = tokio::join!(send_program(&mut stdin, source), announced);
        drop(quick_ack);
        if let Some(announcement) = announcement.filter(|_| !daemon.abandoned.is_cancelled()) {
            permit.take();
            let tunnel = Transport::new(stdout.0, stdin, Keepalive::None);
            daemon.context.keep_tunnel(daemon.node, tunnel);
            daemon.report(LaunchEvent::Announced(announcement.contact()));
        }
    };
    let reading = join(stderr.for_each(|line| daemon.log(line)), starting).map(drop);
    let closed = async {
        daemon.context.closing.cancelled().await;
        if permit.borrow().is_none() {
            tokio::time::sleep(SHUTDOWN_TIMEOUT).await;
        }
    };
    let unwanted = daemon.abandoned.run_until_cancelled(closed).map(drop);
    Ok(process.supervise(reading, unwanted, drop, LINGER).await)
}
