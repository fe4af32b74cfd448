//! Sends stdin and staged files to the job, as far as the head's credit allows.

use std::io::{self, Read};
use std::sync::mpsc::{self, Receiver};

use bytes::Bytes;
use client::Sender;
use client::{Cause, InputKind, Request};
use daemon::{PackError, StagedFile};

use super::stdin::Stdin;
use super::{Event, Events};

const CHUNK: usize = 64 << 10;

pub enum InputSender {
    /// Its thread starts with the first credit.
    Waiting(InputKind, Box<dyn Read + Send>),
    Started(mpsc::Sender<usize>),

    Empty,
    Ended,
}

impl InputSender {
    pub fn stdin(source: Option<Stdin>) -> Self {
        source.map_or(Self::Empty, |source| {
            Self::Waiting(InputKind::Stdin, Box::new(source))
        })
    }

    pub fn staging(files: &[StagedFile]) -> Result<Self, PackError> {
        let packed = daemon::pack(files.to_vec())?;
        Ok(Self::Waiting(InputKind::Staging, Box::new(packed)))
    }

    pub fn grant(&mut self, credit: usize, head: &Sender, events: &Events) {
        match self {
            Self::Waiting(..) => self.start(credit, head, events),
            // The input may have ended.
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
        let Self::Waiting(kind, source) = std::mem::replace(self, Self::Started(credits)) else {
            return;
        };
        let (head, reporter) = (head.clone(), events.clone());
        let started = std::thread::Builder::new().spawn(move || {
            if let Err(error) = send_all(kind, source, credit, &granted, &head) {
                reporter.send(failure(kind, &error));
            }
        });
        if let Err(error) = started {
            events.send(failure(kind, &error));
        }
    }
}

fn failure(kind: InputKind, error: &io::Error) -> Event {
    let why = match kind {
        InputKind::Stdin => format!("cannot read stdin: {error}"),
        InputKind::Staging => format!("the program never started: cannot send its files: {error}"),
    };
    Event::Failed(Cause::Client { why, status: 1 })
}

/// After an error the input is left open, so that no rank takes part of it for the whole.
fn send_all(
    kind: InputKind,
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
            kind,
            Bytes::copy_from_slice(&buffer[..length]),
        ));
        if length == 0 {
            return Ok(());
        }
    }
}
