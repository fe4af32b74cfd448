//! Sends stdin and staged files to the job, as far as the head's credit allows.

use std::io::{self, Read};
use std::sync::mpsc::{self, Receiver};

use bytes::Bytes;
use client::Sender;
use client::{Cause, InputKind, Request};

use super::stdin::Stdin;
use super::{Event, Events};

const CHUNK: usize = 64 << 10;

pub enum Feeder {
    /// Its thread starts with the first credit.
    Unasked(InputKind, Box<dyn Read + Send>),
    Started(mpsc::Sender<usize>),

    Empty,
    Ended,
}

impl Feeder {
    pub fn stdin(source: Option<Stdin>) -> Self {
        source.map_or(Self::Empty, |source| {
            Self::Unasked(InputKind::Stdin, Box::new(source))
        })
    }

    pub fn grant(&mut self, credit: usize, head: &Sender, events: &Events) {
        match self {
            Self::Unasked(..) => self.start(credit, head, events),
            // The feed may have ended.
            Self::Started(credits) => credits.send(credit).unwrap_or_default(),
            Self::Empty => {
                head.send(Request::Input(InputKind::Stdin, Bytes::new()));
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

fn failure(feed: InputKind, error: &io::Error) -> Event {
    let why = match feed {
        InputKind::Stdin => format!("cannot read stdin: {error}"),
        InputKind::Staging => format!("the program never started: cannot send its files: {error}"),
    };
    Event::Failed(Cause::Client { why, status: 1 })
}

/// After an error the feed is left open, so that no rank takes part of it for the whole.
fn pump(
    feed: InputKind,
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
