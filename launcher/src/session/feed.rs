//! Sends stdin and staged files to the job, as far as the head's credit allows.

use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use bytes::Bytes;
use daemon::Sender;
use nix::errno::Errno;
use nix::poll::PollFlags;
use nix::sys::stat::{FileStat, SFlag, fstat, makedev};
use nix::sys::termios::{LocalFlags, tcgetattr};
use nix::unistd::{getpgrp, read, tcgetpgrp};
use state_machine::{Cause, Feed, Request};

use super::{Event, Events};
use crate::output::wait_for;

const CHUNK: usize = 64 << 10;
/// `fg` sends no signal to a job that runs, so while typed input lies unread we have to look.
const FOREGROUND_CHECK: Duration = Duration::from_millis(50);

pub enum Feeder {
    /// Its thread starts with the first credit.
    Unasked(Feed, Box<dyn Read + Send>),
    Started(mpsc::Sender<usize>),
    /// Stdin is `/dev/null`, which is not worth a thread.
    Empty,
    Ended,
}

impl Feeder {
    pub fn stdin(events: Events) -> Self {
        if fstat(io::stdin()).is_ok_and(|file| is_null_device(&file)) {
            return Self::Empty;
        }
        let is_terminal = io::stdin().is_terminal();
        Self::Unasked(
            Feed::Stdin,
            Box::new(Stdin {
                is_terminal,
                events,
            }),
        )
    }

    pub fn grant(&mut self, credit: usize, head: &Sender, events: &Events) {
        match self {
            Self::Unasked(..) => self.start(credit, head, events),
            // The feed may have ended.
            Self::Started(credits) => credits.send(credit).unwrap_or_default(),
            Self::Empty => {
                head.send(Request::Input(Feed::Stdin, Bytes::new()));
                *self = Self::Ended;
            }
            Self::Ended => {}
        }
    }

    fn start(&mut self, credit: usize, head: &Sender, events: &Events) {
        let (credits, granted) = mpsc::channel();
        let Self::Unasked(feed, source) = std::mem::replace(self, Self::Started(credits)) else {
            return;
        };
        let (head, reporter) = (head.clone(), events.clone());
        let started = std::thread::Builder::new().spawn(move || {
            if let Err(error) = pump(feed, source, credit, &granted, &head) {
                reporter.send(failure(feed, &error));
            }
        });
        if let Err(error) = started {
            events.send(failure(feed, &error));
        }
    }
}

fn is_null_device(file: &FileStat) -> bool {
    file.st_mode & SFlag::S_IFMT.bits() == SFlag::S_IFCHR.bits() && file.st_rdev == makedev(1, 3)
}

fn failure(feed: Feed, error: &io::Error) -> Event {
    let why = match feed {
        Feed::Stdin => format!("cannot read stdin: {error}"),
        Feed::Staging => format!("the program never started: cannot send its files: {error}"),
    };
    Event::Failed(Cause::Client { why, status: 1 })
}

/// After an error the feed is left open, so that no rank takes part of it for the whole.
fn pump(
    feed: Feed,
    mut source: impl Read,
    mut credit: usize,
    granted: &Receiver<usize>,
    head: &Sender,
) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    loop {
        credit += granted.try_iter().sum::<usize>();
        while credit == 0 {
            let Ok(more) = granted.recv() else {
                return Ok(());
            };
            credit = more;
        }
        let length = match source.read(&mut buffer[..credit.min(CHUNK)]) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            result => result?,
        };
        credit -= length;
        head.send(Request::Input(
            feed,
            Bytes::copy_from_slice(&buffer[..length]),
        ));
        if length == 0 {
            return Ok(());
        }
    }
}

struct Stdin {
    is_terminal: bool,
    events: Events,
}

impl Read for Stdin {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let stdin = io::stdin();
        let length = loop {
            match read(&stdin, buffer) {
                Ok(length) => break length,
                Err(Errno::EAGAIN) => wait_for(stdin.as_fd(), PollFlags::POLLIN)?,
                // We are in the background, unless the terminal has hung up.
                Err(Errno::EIO) if self.is_terminal => {
                    wait_for(stdin.as_fd(), PollFlags::POLLIN)?;
                    match tcgetpgrp(&stdin) {
                        Ok(foreground) if foreground == getpgrp() => {}
                        Ok(_) => std::thread::sleep(FOREGROUND_CHECK),
                        Err(_) => break 0,
                    }
                }
                // nohup leaves a descriptor that cannot be read.
                Err(Errno::EBADF) => break 0,
                Err(errno) => return Err(errno.into()),
            }
        };
        let echoes = || tcgetattr(&stdin).is_ok_and(|it| it.local_flags.contains(LocalFlags::ECHO));
        if self.is_terminal && buffer[..length].ends_with(b"\n") && echoes() {
            self.events.send(Event::NewlineEchoed);
        }
        Ok(length)
    }
}
