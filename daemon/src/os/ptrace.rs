//! Requests to traced threads, and their stops. nix knows no real-time signal, and would lose them.

#![allow(unsafe_code)]

use nix::errno::Errno;
use nix::libc;
use nix::unistd::Pid;

/// Those that take only numbers.
#[derive(Clone, Copy)]
pub(crate) enum Request {
    Seize,
    Interrupt,
    /// With the signal to deliver, or 0.
    Continue(i32),
    Detach(i32),
    /// Leaves a suspended thread so, until it is continued.
    Listen,
}

pub(crate) fn request(thread: Pid, request: Request) -> nix::Result<()> {
    let (request, data) = match request {
        Request::Seize => (libc::PTRACE_SEIZE, 0),
        Request::Interrupt => (libc::PTRACE_INTERRUPT, 0),
        Request::Continue(signal) => (libc::PTRACE_CONT, signal),
        Request::Listen => (libc::PTRACE_LISTEN, 0),
        Request::Detach(signal) => (libc::PTRACE_DETACH, signal),
    };
    // SAFETY: none of these requests takes a pointer.
    let result = unsafe { libc::ptrace(request, thread.as_raw(), 0usize, data as usize) };
    Errno::result(result).map(drop)
}

/// Why a traced thread has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    /// Also by a new thread or process, and by the end of a suspension.
    Interrupted,
    /// By SIGSTOP or the like. It stays stopped when it is detached.
    Suspended,
    /// It is about to get this signal, which is lost unless it is passed on.
    Signal(i32),
    Ended,
}

impl Stop {
    pub fn signal(self) -> i32 {
        match self {
            Self::Signal(signal) => signal,
            _ => 0,
        }
    }
}

/// The next stop among the threads that the calling thread traces. It fails if there are none.
pub(crate) fn next_stop(wait: bool) -> nix::Result<Option<(Pid, Stop)>> {
    let flags = libc::__WALL | libc::__WNOTHREAD | if wait { 0 } else { libc::WNOHANG };
    let mut status = 0;
    // SAFETY: `status` is valid for the write.
    let thread = match Errno::result(unsafe { libc::waitpid(-1, &mut status, flags) }) {
        Ok(0) | Err(Errno::EINTR) => return Ok(None),
        result => Pid::from_raw(result?),
    };
    let stop = match (status >> 16, libc::WSTOPSIG(status)) {
        _ if !libc::WIFSTOPPED(status) => Stop::Ended,
        (0, signal) => Stop::Signal(signal),
        (_, libc::SIGTRAP) => Stop::Interrupted,
        _ => Stop::Suspended,
    };
    Ok(Some((thread, stop)))
}
