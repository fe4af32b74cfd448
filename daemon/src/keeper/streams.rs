//! The pipes, terminal and socket between a rank and the daemon.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use nix::fcntl::{FcntlArg, OFlag, fcntl, open};
use nix::libc::{STDERR_FILENO, STDIN_FILENO, STDOUT_FILENO};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socketpair};
use nix::sys::stat::{Mode, fstat};
use nix::sys::termios::{SetArg, cfmakeraw, tcgetattr, tcsetattr};
use nix::unistd::pipe2;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};
use state_machine::{PMI_FD, SpawnBatch, Stdout, WindowSize};

use super::protocol::Role;
use crate::os::processes::FileId;

pub(super) struct Streams {
    /// `Role::Pmi1` is last, so that nothing on `PMI_FD` is overwritten before it has been moved.
    pairs: Vec<(Role, Pair)>,
    merge_stderr: bool,
}

struct Pair {
    daemons: OwnedFd,
    ranks: OwnedFd,
}

impl Streams {
    pub fn open(batch: &SpawnBatch, takes_stdin: bool) -> io::Result<Self> {
        if let Some(terminal) = batch.terminal() {
            let stdout = Pair::terminal()?;
            set_window_size(&stdout.daemons, terminal.size)?;
            let stdin = Pair {
                daemons: stdout.daemons.try_clone()?,
                ranks: stdout.ranks.try_clone()?,
            };
            return Ok(Self {
                pairs: vec![(Role::Stdout, stdout), (Role::Stdin, stdin)],
                merge_stderr: true,
            });
        }
        let stdout = match batch.stdout {
            Stdout::Terminal => Pair::raw_terminal().or_else(|_| Pair::output_pipe())?,
            Stdout::Pipe => Pair::output_pipe()?,
        };
        let mut pairs = vec![(Role::Stdout, stdout)];
        if !batch.merge_stderr {
            pairs.push((Role::Stderr, Pair::output_pipe()?));
        }
        if takes_stdin {
            let (ranks, daemons) = pipe2(OFlag::O_CLOEXEC)?;
            pairs.push((Role::Stdin, Pair::of_pipe(daemons, ranks)?));
        }
        if batch.pmi1 {
            let (family, kind) = (AddressFamily::Unix, SockType::Stream);
            let (daemons, ranks) = socketpair(family, kind, None, SockFlag::SOCK_CLOEXEC)?;
            pairs.push((Role::Pmi1, Pair { daemons, ranks }));
        }
        Ok(Self {
            pairs,
            merge_stderr: batch.merge_stderr,
        })
    }

    /// Each of the rank's ends, with the number on which the rank expects it.
    pub fn redirections(&self) -> Vec<(RawFd, RawFd)> {
        let mut redirections = Vec::new();
        for (role, pair) in &self.pairs {
            let targets: &[RawFd] = match role {
                Role::Stdin => &[STDIN_FILENO],
                Role::Stdout if self.merge_stderr => &[STDOUT_FILENO, STDERR_FILENO],
                Role::Stdout => &[STDOUT_FILENO],
                Role::Stderr => &[STDERR_FILENO],
                Role::Pmi1 => &[PMI_FD],
            };
            redirections.extend(targets.iter().map(|to| (pair.ranks.as_raw_fd(), *to)));
        }
        redirections
    }

    /// The rank's ends of its stdout and stderr.
    pub fn outputs(&self) -> impl Iterator<Item = FileId> {
        let outputs =
            (self.pairs.iter()).filter(|(role, _)| matches!(role, Role::Stdout | Role::Stderr));
        outputs
            .flat_map(|(_, pair)| fstat(&pair.ranks))
            .map(|file| (file.st_dev, file.st_ino))
    }

    pub fn into_daemons_ends(self) -> Vec<(Role, OwnedFd)> {
        let pairs = self.pairs.into_iter();
        pairs.map(|(role, pair)| (role, pair.daemons)).collect()
    }
}

/// The kernel signals the terminal's foreground group.
pub(crate) fn set_window_size(terminal: &OwnedFd, size: WindowSize) -> io::Result<()> {
    let size = Winsize {
        ws_row: size.rows,
        ws_col: size.columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    Ok(tcsetwinsize(terminal, size)?)
}

impl Pair {
    /// Opening it does not make it anyone's controlling terminal.
    fn terminal() -> io::Result<Self> {
        let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK;
        let daemons = open(c"/dev/ptmx", flags, Mode::empty())?;
        unlockpt(&daemons)?;
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let ranks = ioctl_tiocgptpeer(&daemons, flags)?;
        Ok(Self { daemons, ranks })
    }

    /// Bytes pass unchanged.
    fn raw_terminal() -> io::Result<Self> {
        let pair = Self::terminal()?;
        let mut modes = tcgetattr(&pair.ranks)?;
        cfmakeraw(&mut modes);
        tcsetattr(&pair.ranks, SetArg::TCSANOW, &modes)?;
        Ok(pair)
    }

    fn output_pipe() -> io::Result<Self> {
        let (daemons, ranks) = pipe2(OFlag::O_CLOEXEC)?;
        Self::of_pipe(daemons, ranks)
    }

    fn of_pipe(daemons: OwnedFd, ranks: OwnedFd) -> io::Result<Self> {
        fcntl(&daemons, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Self { daemons, ranks })
    }
}
