//! Starts one daemon through a remote shell: ssh, blaunch, qrsh or a stand-in.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use nix::sys::signal::Signal;
use state_machine::{Ending, LaunchEvent};
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};

use super::Recruit;
use super::command::{Commands, Source, display};
use super::hurry::hurry;
use super::process::{Process, Streams, feed};
use crate::tree::FAREWELL;
use crate::tree::link::{Watch, Wire};
use crate::tree::ticket::Announcement;

/// The master of a shared ssh connection may hold the streams for ever.
const LINGER: Duration = Duration::from_millis(100);

/// A login's place among those under way. It is given up when the daemon announces itself.
type Turn<'a> = Cell<Option<SemaphorePermit<'a>>>;

pub struct Turns {
    under_way: Semaphore,
    next: Mutex<()>,
}

impl Turns {
    pub fn new(at_once: usize) -> Self {
        Self {
            under_way: Semaphore::new(at_once.clamp(1, Semaphore::MAX_PERMITS)),
            next: Mutex::new(()),
        }
    }

    /// Starting a process blocks the event loop, so it runs a round between any two. Otherwise
    /// Ctrl-C would wait for all of them, and a trace would blame whatever else had to.
    async fn take(&self) -> Turn<'_> {
        let permit = self.under_way.acquire().await.ok();
        let _next = self.next.lock().await;
        tokio::task::yield_now().await;
        Cell::new(permit)
    }
}

pub async fn run(recruit: Recruit, commands: Rc<Commands>, turns: Rc<Turns>) {
    let turn = tokio::select! {
        biased;
        () = recruit.abandoned.cancelled() => return,
        () = recruit.context.closing.cancelled() => return,
        turn = turns.take() => turn,
    };
    let logins = try_sources(&recruit, &commands, &turn);
    let news = recruit.time_lookup_during(logins).await;
    if !recruit.abandoned.is_cancelled() {
        recruit.context.take_channel(recruit.node);
    }
    recruit.tell(news);
}

async fn try_sources(recruit: &Recruit, commands: &Commands, turn: &Turn<'_>) -> LaunchEvent {
    let mut source = Source::Installed;
    loop {
        let announced = Cell::new(false);
        let ending = match log_in(recruit, commands, source, turn, &announced).await {
            Ok(ending) => ending,
            Err(why) => return LaunchEvent::NotRun(why),
        };
        match commands.after(source, ending) {
            Some(next) if !announced.get() => source = next,
            _ => return LaunchEvent::Ended(ending),
        }
        recruit.say(super::SENDING);
    }
}

async fn log_in(
    recruit: &Recruit,
    commands: &Commands,
    source: Source,
    turn: &Turn<'_>,
    announced: &Cell<bool>,
) -> Result<Ending, String> {
    let words = commands.login(&recruit.host, source)?;
    let (process, streams) = Process::spawn(
        &words,
        |login| commands.set_login_variables(login),
        &[Signal::SIGKILL],
    )?;
    if source == Source::Installed {
        recruit.tell(LaunchEvent::Launched(display(&words)));
    }
    let hurrying = commands.is_ssh().then(|| hurry(process.id()));
    let Streams {
        mut stdin,
        mut stdout,
        mut stderr,
    } = streams;
    let relaying = async {
        while let Some(line) = stderr.next().await {
            recruit.say(&line);
        }
    };
    let listening = async {
        let hearing = async {
            loop {
                let line = stdout.next().await?;
                match Announcement::from_line(&line) {
                    Some(announcement) => return Some(announcement),
                    None => recruit.say(&line),
                }
            }
        };
        let ((), heard) = tokio::join!(feed(&mut stdin, source), hearing);
        drop(hurrying);
        if let Some(announcement) = heard
            && !recruit.abandoned.is_cancelled()
        {
            announced.set(true);
            turn.take();
            let channel = Wire::new(stdout.0, stdin, Watch::None);
            recruit.context.keep_channel(recruit.node, channel);
            recruit.tell(LaunchEvent::Announced(announcement.contact()));
        }
    };
    let closed = async {
        recruit.context.closing.cancelled().await;
        if announced.get() {
            tokio::time::sleep(FAREWELL).await;
        }
    };
    let reading = async {
        tokio::join!(relaying, listening);
    };
    let unwanted = async {
        recruit.abandoned.run_until_cancelled(closed).await;
    };
    Ok(process.follow(reading, unwanted, drop, LINGER).await)
}
