//! Traces a process, its threads and its descendants, to stop one just before a crash kills it.
//!
//! A thread of its own does the tracing. When that ends, the kernel lets go of all its tracees.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};
use std::time::Duration;
use std::{io, thread};

use nix::errno::Errno;
use nix::libc;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal as Named, sigaction};
use nix::unistd::{Pid, gettid};
use state_machine::Signal;
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::processes::status_field;
use super::ptrace::{Request, Stop, next_stop, request};
use super::usage::ProcessUsage;

const CRASHES: [c_int; 7] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGABRT,
    libc::SIGTRAP,
    libc::SIGSYS,
];
/// It interrupts the thread's wait. The kernel never sends it.
const WAKE: Named = Named::SIGSTKFLT;
const WAKE_INTERVAL: Duration = Duration::from_millis(1);

/// The process is stopped, and dies of the signal when it is continued.
pub(crate) struct Stopped {
    pub process: Pid,
    pub thread: Pid,
    pub signal: Signal,
}

pub(crate) struct Tracer {
    thread: Pid,
    is_finishing: Arc<AtomicBool>,
    outcome: oneshot::Receiver<Option<Stopped>>,
    stopped: Option<Stopped>,
}

impl Tracer {
    pub async fn start(pid: u32) -> io::Result<Self> {
        static HANDLER: Once = Once::new();
        HANDLER.call_once(handle_wake);
        let (started, start) = oneshot::channel();
        let (ended, outcome) = oneshot::channel();
        let is_finishing = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&is_finishing);
        thread::Builder::new().spawn(move || {
            let seized = SigSet::from(WAKE)
                .thread_unblock()
                .and_then(|()| seize(pid));
            let _ = started.send(seized.map(|()| gettid()));
            let _ = ended.send(seized.ok().and_then(|()| await_crash(&flag)));
        })?;
        Ok(Self {
            thread: start.await.map_err(io::Error::other)??,
            is_finishing,
            outcome,
            stopped: None,
        })
    }

    /// Completes at a crash, or when no tracee is left.
    pub async fn ended(&mut self) {
        self.stopped = (&mut self.outcome).await.ok().flatten();
    }

    /// Afterwards another tracer may attach.
    pub async fn finish(mut self) -> Option<Stopped> {
        self.is_finishing.store(true, Ordering::Relaxed);
        // A join would return before the kernel has let go of the tracees.
        while Path::new(&format!("/proc/self/task/{}", self.thread)).exists() {
            signal_thread(Pid::this(), self.thread, WAKE as c_int);
            sleep(WAKE_INTERVAL).await;
        }
        self.stopped.or(self.outcome.try_recv().ok().flatten())
    }
}

fn handle_wake() {
    extern "C" fn ignore(_: c_int) {}
    let action = SigAction::new(
        SigHandler::Handler(ignore),
        SaFlags::empty(),
        SigSet::empty(),
    );
    // SAFETY: the handler does nothing.
    let _ = unsafe { sigaction(WAKE, &action) };
}

fn signal_thread(process: Pid, thread: Pid, signal: c_int) {
    // SAFETY: the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_tgkill, process.as_raw(), thread.as_raw(), signal) };
}

/// A thread that has gone or has a tracer is left out. If all are, the main thread's error counts.
fn seize(pid: u32) -> nix::Result<()> {
    let options =
        Options::PTRACE_O_TRACECLONE | Options::PTRACE_O_TRACEFORK | Options::PTRACE_O_TRACEVFORK;
    let usage = ProcessUsage::of(pid).ok_or(Errno::ESRCH)?;
    let seized = Vec::from_iter(usage.threads.iter().map(|it| ptrace::seize(it.id, options)));
    seized
        .iter()
        .copied()
        .find(Result::is_ok)
        .unwrap_or(seized[0])
}

fn await_crash(is_finishing: &AtomicBool) -> Option<Stopped> {
    while !is_finishing.load(Ordering::Relaxed) {
        let Some((thread, stop)) = next_stop(true).ok()? else {
            continue;
        };
        if let Stop::Signal(signal) = stop
            && let Some(process) = process_killed_by(signal, thread)
        {
            // The stop takes the signal's place, and the signal is next in line.
            signal_thread(process, thread, signal);
            let _ = request(thread, Request::Detach(libc::SIGSTOP));
            return Some(Stopped {
                process,
                thread,
                signal: Signal(signal),
            });
        }
        let _ = match stop {
            Stop::Ended => Ok(()),
            Stop::Suspended => request(thread, Request::Listen),
            _ => request(thread, Request::Continue(stop.signal())),
        };
    }
    None
}

/// A handler may cope with the signal. Those of MPI libraries raise it again, without one.
fn process_killed_by(signal: c_int, thread: Pid) -> Option<Pid> {
    let lacks = |set| status_field(thread, set, 16).is_some_and(|it| it >> (signal - 1) & 1 == 0);
    let is_fatal = CRASHES.contains(&signal) && lacks("SigCgt:") && lacks("SigIgn:");
    let process = is_fatal.then(|| status_field(thread, "Tgid:", 10))??;
    Some(Pid::from_raw(process as i32))
}
