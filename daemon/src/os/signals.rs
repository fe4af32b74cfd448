//! The signals that are meant for ranks, and whether a scheduler sent one.
#![allow(unsafe_code)]

use std::env;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{SigSet, Signal as Named, kill};
use nix::unistd::{Pid, geteuid, getpgrp, getpid};
use state_machine::{STARTED_BY_SCHEDULER, Signal};

use crate::os::processes;

/// What `ps` calls the processes by which Slurm, Grid Engine, PBS and LSF signal a job.
const SENDERS: [&str; 7] = [
    "slurmstepd",
    "salloc",
    "sge_shepherd",
    "sge_execd",
    "pbs_mom",
    "sbatchd",
    "res",
];
const JOB_IDS: [&str; 4] = ["SLURM_JOB_ID", "JOB_ID", "PBS_JOBID", "LSB_JOBID"];

/// The nearest of the `SENDERS` above this process, and its name.
static ANCESTOR: OnceLock<(Pid, String)> = OnceLock::new();
/// The process that last sent TERM for the scheduler, or 0.
static TERM_SENDER: AtomicI32 = AtomicI32::new(0);

fn is_in_allocation() -> bool {
    JOB_IDS.iter().any(|name| env::var_os(name).is_some())
}

/// Slurm's process exits with the batch script, and may be gone by the time its signal is read.
pub fn remember_scheduler() {
    if !is_in_allocation() {
        return;
    }
    let mut named = processes::ancestors().filter_map(|pid| Some((pid, processes::name_of(pid)?)));
    if let Some(sender) = named.find(|(_, name)| SENDERS.contains(&&**name)) {
        ANCESTOR.get_or_init(|| sender);
    }
}

/// Waits until the process that sent TERM for the scheduler has exited. False if none has sent it.
pub(crate) async fn await_scheduler_exit() -> bool {
    let sender = TERM_SENDER.load(Ordering::SeqCst);
    while sender > 0 && kill(Pid::from_raw(sender), None) != Err(Errno::ESRCH) {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    sender > 0
}

/// All that somebody may send to a whole job, but for those of job control and of crashes.
pub fn signal_numbers() -> impl Iterator<Item = i32> {
    let named = signals_for_ranks()
        .into_iter()
        .map(|signal| signal as i32)
        .collect::<Vec<_>>();
    named.into_iter().chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
}

pub(crate) fn signals_for_ranks() -> SigSet {
    use Named::*;
    let mut signals = SigSet::all();
    for own in [
        SIGKILL, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT, SIGCHLD, SIGPIPE, SIGWINCH, SIGSEGV,
        SIGBUS, SIGFPE, SIGILL,
    ] {
        signals.remove(own);
    }
    signals
}

/// A signal, and who sent it.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Received {
    pub signal: Signal,
    pid: i32,
    uid: u32,
    /// By `kill` or `sigqueue`, and not by the kernel.
    is_sent: bool,
}

impl From<&libc::signalfd_siginfo> for Received {
    fn from(info: &libc::signalfd_siginfo) -> Self {
        Self {
            signal: Signal(info.ssi_signo as i32),
            pid: info.ssi_pid as i32,
            uid: info.ssi_uid,
            is_sent: info.ssi_code <= 0,
        }
    }
}

impl From<&libc::siginfo_t> for Received {
    fn from(info: &libc::siginfo_t) -> Self {
        // SAFETY: any bytes are valid integers, and they count only if the signal was sent.
        let (pid, uid) = unsafe { (info.si_pid(), info.si_uid()) };
        Self {
            signal: Signal(info.si_signo),
            pid,
            uid,
            is_sent: info.si_code <= 0,
        }
    }
}

impl Received {
    /// What `ps` calls the scheduler's process that sent it, if one did. That of a TERM is noted.
    pub fn scheduler(self) -> Option<String> {
        if !self.is_sent || !is_in_allocation() {
            return None;
        }
        let sender = Pid::from_raw(self.pid);
        let ancestor = ANCESTOR.get().filter(|(pid, _)| *pid == sender);
        let name = processes::name_of(sender).or_else(|| Some(ancestor?.1.clone()));
        // The shell that is srun's task passes on what it gets.
        let is_task = env::var_os(STARTED_BY_SCHEDULER).is_some() && sender == getpgrp();
        // `/proc` may hide the processes of other users.
        let is_hidden = name.is_none() && self.uid == 0 && !geteuid().is_root();
        let name = name.unwrap_or_default();
        let is_scheduler = is_hidden || SENDERS.contains(&&*name);
        if is_scheduler && self.signal == Signal::TERM {
            TERM_SENDER.store(self.pid, Ordering::SeqCst);
        }
        (is_task || is_scheduler).then_some(name)
    }

    /// From anybody but a scheduler, TERM, INT and HUP are meant for the process that gets them.
    pub(crate) fn is_for_ranks(self) -> bool {
        match self.signal.0 {
            libc::SIGTERM | libc::SIGINT | libc::SIGHUP => self.scheduler().is_some(),
            _ => self.is_sent && self.pid != getpid().as_raw(),
        }
    }
}
