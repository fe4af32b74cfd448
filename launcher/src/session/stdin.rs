//! The launcher's stdin. Input that no rank has begun to read stays there for the next command.
//!
//! The first piece is only a copy. It is taken out of stdin, and more is read, once a rank has read it.

use std::io::{self, IsTerminal, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use client::FIRST_PIECE;
use nix::errno::Errno;
use nix::fcntl::{OFlag, SpliceFFlags, tee};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{MsgFlags, recv};
use nix::sys::stat::{SFlag, fstat, makedev};
use nix::sys::termios::{LocalFlags, tcgetattr};
use nix::sys::uio::pread;
use nix::unistd::{Whence, getpgrp, lseek, pipe2, read, tcgetpgrp};

use super::{Event, Events};
use crate::output::wait_for;

/// `fg` sends no signal to a job that runs, so while typed input lies unread we have to look.
const FOREGROUND_CHECK: Duration = Duration::from_millis(50);

pub struct Stdin {
    is_terminal: bool,
    events: Events,
    /// The length of the first piece.
    peeked: Arc<OnceLock<usize>>,
    /// Closed when that piece has been taken out.
    taken: mpsc::Receiver<()>,
}

/// Takes out of stdin what the ranks have read of the first piece.
pub struct FirstPiece {
    peeked: Arc<OnceLock<usize>>,
    taken: usize,
    holding_back: Option<mpsc::Sender<()>>,
}

/// There is no reader for `/dev/null`, which is not worth a thread.
pub fn open(events: Events) -> (Option<Stdin>, FirstPiece) {
    let (holding_back, taken) = mpsc::channel();
    let first = FirstPiece {
        peeked: Arc::default(),
        taken: 0,
        holding_back: Some(holding_back),
    };
    let is_null = fstat(io::stdin()).is_ok_and(|file| file.st_rdev == makedev(1, 3));
    let stdin = (!is_null || kind() != SFlag::S_IFCHR).then(|| Stdin {
        is_terminal: io::stdin().is_terminal(),
        events,
        peeked: first.peeked.clone(),
        taken,
    });
    (stdin, first)
}

fn kind() -> SFlag {
    let mode = fstat(io::stdin()).map_or(0, |file| file.st_mode);
    SFlag::from_bits_truncate(mode) & SFlag::S_IFMT
}

/// Copies the next bytes without taking them. Terminals and other devices cannot do that.
fn peek(buffer: &mut [u8]) -> io::Result<usize> {
    let stdin = io::stdin();
    if kind() == SFlag::S_IFREG {
        return Ok(pread(&stdin, buffer, lseek(&stdin, 0, Whence::SeekCur)?)?);
    }
    if kind() == SFlag::S_IFSOCK {
        return Ok(recv(stdin.as_raw_fd(), buffer, MsgFlags::MSG_PEEK)?);
    }
    let (copy, writer) = pipe2(OFlag::O_CLOEXEC)?;
    let length = tee(&stdin, writer, buffer.len(), SpliceFFlags::empty())?;
    Ok(read(copy, &mut buffer[..length])?)
}

impl FirstPiece {
    pub fn was_read(&mut self, bytes: usize) {
        let Some(&peeked) = self
            .peeked
            .get()
            .filter(|&&peeked| peeked >= bytes && bytes > self.taken)
        else {
            return;
        };
        // Another process may have emptied the pipe meanwhile.
        let stdin = io::stdin();
        if poll(
            &mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)],
            PollTimeout::ZERO,
        ) == Ok(1)
        {
            let _ = read(&stdin, &mut [0; FIRST_PIECE][self.taken..bytes]);
        }
        self.taken = bytes;
        self.holding_back.take_if(|_| bytes == peeked);
    }
}

impl Read for Stdin {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.peeked.get().is_none() {
            let room = buffer.len().min(FIRST_PIECE);
            match peek(&mut buffer[..room]) {
                Ok(length) => return Ok(*self.peeked.get_or_init(|| length)),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    wait_for(io::stdin().as_fd(), PollFlags::POLLIN)?;
                }
                Err(_) => _ = self.peeked.set(0),
            }
        }
        if self.peeked.get() != Some(&0) && self.taken.recv().is_ok() {
            // The job is over, and the rest is not ours to take.
            return Ok(0);
        }
        self.take(buffer)
    }
}

impl Drop for FirstPiece {
    fn drop(&mut self) {
        self.holding_back
            .iter()
            .for_each(|reader| _ = reader.send(()));
    }
}

impl Stdin {
    fn take(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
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
