//! Stops a thread for a moment, to read its registers.
//!
//! The daemon is an ancestor of its ranks, so Yama's default lets it trace them.

#![allow(unsafe_code)]

use std::sync::mpsc;
use std::time::Duration;
use std::{fs, io, thread};

use nix::errno::Errno;
use nix::libc;
use nix::unistd::Pid;

use super::registers::{IS_SUPPORTED, IS_X86_64, Registers};
use crate::os::processes::status_field;
use crate::os::ptrace::{Request, Stop, next_stop, request};

/// A thread stops only once it has a cpu, and is out of the kernel.
const STOP_DEADLINE: Duration = Duration::from_secs(3);
const THREAD_NAME: &str = "inspection";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum TraceError {
    #[error("it has ended")]
    Gone,
    #[error("it does not come out of the kernel, or gets no cpu")]
    Unstoppable,
    #[error("a debugger is attached to it")]
    Debugged,
    #[error("{0}")]
    Refused(String),
}

impl TraceError {
    /// What it means that the kernel refused access to the thread.
    pub fn of(thread: Pid, error: impl Into<io::Error>) -> Self {
        let error = error.into();
        let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        match (status_field(thread, "TracerPid:", 10), scope.trim()) {
            (None, _) => Self::Gone,
            // Only a process that is ending has no memory.
            _ if status_field(thread, "VmSize:", 10).is_none() => Self::Gone,
            (Some(0), scope @ ("2" | "3")) => Self::Refused(format!(
                "ptrace is not permitted, since kernel.yama.ptrace_scope is {scope}"
            )),
            (Some(0), _) => Self::Refused(format!("cannot trace it: {error}")),
            (Some(tracer), _) => match fs::read_to_string(format!("/proc/self/task/{tracer}/comm"))
            {
                Ok(name) if name.trim_end() == THREAD_NAME => Self::Unstoppable,
                Ok(_) => Self::Refused("its daemon traces it for another purpose".into()),
                Err(_) => Self::Debugged,
            },
        }
    }
}

/// Runs `trace` on a thread of its own, and returns the first thing that it sends. Only a tracer
/// can let go, and only of a thread that has stopped, so that thread may have to stay much longer.
pub(super) fn on_own_thread<T: Send + 'static>(
    deadline: Duration,
    trace: impl FnOnce(mpsc::Sender<Result<T, TraceError>>) + Send + 'static,
) -> Result<T, TraceError> {
    let (sender, result) = mpsc::channel();
    let started = thread::Builder::new()
        .name(THREAD_NAME.into())
        .spawn(move || trace(sender));
    started.map_err(|error| TraceError::Refused(format!("cannot start a thread: {error}")))?;
    (result.recv_timeout(deadline)).unwrap_or(Err(TraceError::Unstoppable))
}

pub(super) struct Stopped<T> {
    pub registers: Registers,
    /// The floating-point registers, as the kernel lays them out. `None` in a system call.
    pub vectors: Option<Vec<u64>>,
    pub read: T,
}

/// `read` runs while the thread is stopped.
pub(super) fn stop<T: Send + 'static>(
    thread: Pid,
    read: impl FnOnce(&Registers) -> T + Send + 'static,
) -> Result<Stopped<T>, TraceError> {
    if !IS_SUPPORTED {
        let why = "rankrun reads stacks only on x86-64 and AArch64";
        return Err(TraceError::Refused(why.into()));
    }
    let trace = move || {
        request(thread, Request::Seize)?;
        request(thread, Request::Interrupt)?;
        let stop = loop {
            if let Some((_, stop)) = next_stop(true)? {
                break stop;
            }
        };
        let stopped = register_set(thread, libc::NT_PRSTATUS).map(|words| {
            let call = system_call(&words);
            if stop == Stop::Interrupted && call.is_some_and(|it| it != libc::SYS_close) {
                resume_system_call(thread, &words);
            }
            let vectors = || register_set(thread, libc::NT_PRFPREG).unwrap_or_default();
            let registers = Registers::from_kernel(&words);
            Stopped {
                vectors: call.is_none().then(vectors),
                read: read(&registers),
                registers,
            }
        });
        request(thread, Request::Detach(stop.signal()))?;
        stopped
    };
    on_own_thread(STOP_DEADLINE, move |result| {
        let _ = result.send(trace().map_err(|error| TraceError::of(thread, error)));
    })
}

fn system_call(words: &[u64]) -> Option<libc::c_long> {
    const ORIG_RAX: usize = 15;
    Some(words[ORIG_RAX] as libc::c_long).filter(|&call| IS_X86_64 && call >= 0)
}

/// After a stop the kernel restarts most system calls, but `epoll_wait` and a few others would fail.
/// Only `close` has done its work by then.
fn resume_system_call(thread: Pid, words: &[u64]) {
    const RAX: usize = 10;
    const ERESTARTNOHAND: isize = -514;
    if words[RAX] as i64 == -i64::from(libc::EINTR) {
        // SAFETY: the request takes an offset and a value, and no pointer.
        unsafe {
            libc::ptrace(
                libc::PTRACE_POKEUSER,
                thread.as_raw(),
                RAX * 8,
                ERESTARTNOHAND,
            )
        };
    }
}

fn register_set(thread: Pid, kind: libc::c_int) -> nix::Result<Vec<u64>> {
    let mut words = vec![0u64; 128];
    let mut place = libc::iovec {
        iov_base: words.as_mut_ptr().cast(),
        iov_len: size_of_val(&words[..]),
    };
    let (thread, kind) = (thread.as_raw(), kind as usize);
    // SAFETY: the kernel writes at most `iov_len` bytes to `words`, and then to `place` itself.
    Errno::result(unsafe { libc::ptrace(libc::PTRACE_GETREGSET, thread, kind, &raw mut place) })?;
    Ok(words)
}

/// What the kernel tells of a thread that does not run, without waking it.
pub(super) fn registers_at_rest(thread: Pid) -> Option<Registers> {
    let line = fs::read_to_string(format!("/proc/{thread}/syscall")).ok()?;
    let number = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
    let mut words = line.split_whitespace().rev().map(number);
    Some(Registers::new(words.next()??, words.next()??))
}
