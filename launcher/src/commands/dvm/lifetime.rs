//! Stops a DVM when the allocation in which it was started has ended.
//!
//! A scheduler does not see to that: a detached DVM escapes one that tracks processes by parentage,
//! and under `salloc` it runs on a host that is not allocated at all.

use std::os::fd::{AsFd, OwnedFd};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, io, thread};

use client::Request;
use client::{AllocationId, Sender};
use daemon::ProcessEnvironment;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::unistd::Pid;
use placement::Scheduler;

use super::control::pidfd;
use crate::report::Report;

/// After a process has exited, the pauses between queries of Slurm double from the first to the last.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LAST_PAUSE: Duration = Duration::from_secs(120);
/// A job that is pending again has been requeued, and has lost its nodes.
const ENDED: &str = "BOOT_FAIL CANCELLED COMPLETED COMPLETING DEADLINE FAILED NODE_FAIL \
    OUT_OF_MEMORY PENDING PREEMPTED REQUEUED REQUEUE_HOLD SPECIAL_EXIT TIMEOUT";

pub struct Watch {
    allocation: AllocationId,
    /// The job's script, or the shell of `salloc`.
    script: Option<OwnedFd>,
}

impl Watch {
    /// `None` outside an allocation. Call it before detaching, which loses the ancestors.
    pub fn new() -> Option<Self> {
        let allocation = AllocationId::of_this_process()?;
        let inside =
            daemon::ancestors().filter(|&pid| allocation_of(pid).as_ref() == Some(&allocation));
        let script = inside
            .last()
            .and_then(|pid| pidfd(pid.as_raw().cast_unsigned()));
        Some(Self { allocation, script })
    }

    /// Call it once the daemons have started.
    pub fn start(self, control: Sender) -> io::Result<()> {
        let children = match self.allocation.scheduler {
            Scheduler::Slurm => children(),
            _ if self.script.is_none() => return Ok(()),
            _ => Vec::new(),
        };
        let watch = move || {
            self.await_end(children);
            Report::note(format!("{} has ended, so the DVM stops", self.allocation)).print();
            control.send(Request::Shutdown);
            // That leaves alone the ranks which have the scheduler's TERM. They may have escaped its KILL.
            thread::sleep(client::TIME_TO_SAVE);
            control.send(Request::Shutdown);
        };
        thread::Builder::new().spawn(watch).map(drop)
    }

    /// Slurm has the last word, since its job can outlive the script (a step's task, or a login)
    /// or end before it (`scancel` under `salloc`). The latter ends `srun`, one of the `children`.
    fn await_end(&self, children: Vec<OwnedFd>) {
        let mut watched = Vec::from_iter(self.script.iter().chain(&children));
        let mut pause = LAST_PAUSE;
        loop {
            let before = watched.len();
            await_exit(&watched, pause);
            watched.retain(|process| !await_exit(&[process], Duration::ZERO));
            if watched.len() < before {
                pause = FIRST_PAUSE;
                thread::sleep(pause);
            }
            pause = LAST_PAUSE.min(pause * 2);
            let script_ended = (self.script.iter()).any(|it| await_exit(&[it], Duration::ZERO));
            if has_ended(&self.allocation).unwrap_or(script_ended) {
                return;
            }
        }
    }
}

/// Whether one of the processes has exited within the timeout.
fn await_exit(processes: &[&OwnedFd], timeout: Duration) -> bool {
    let exits = (processes.iter()).map(|it| PollFd::new(it.as_fd(), PollFlags::POLLIN));
    let mut exits = Vec::from_iter(exits);
    loop {
        match ppoll(&mut exits, Some(timeout.into()), None) {
            Err(Errno::EINTR) => {}
            ready => return ready.is_ok_and(|count| count > 0),
        }
    }
}

/// What Slurm says. `None` if it does not answer, and for other schedulers.
fn has_ended(AllocationId { scheduler, job }: &AllocationId) -> Option<bool> {
    if *scheduler != Scheduler::Slurm {
        return None;
    }
    // These variables could hide the job.
    let unfiltered =
        env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"SQUEUE_"));
    let output = Command::new("squeue")
        .args(["--noheader", "--states=all", "--format=%A %T"])
        .arg(format!("--jobs={job}"))
        .env_clear()
        .envs(unfiltered)
        .stdin(Stdio::null())
        .output()
        .ok()?;
    if String::from_utf8_lossy(&output.stderr).contains("Invalid job id specified") {
        return Some(true);
    }
    // The id of an array's last element also selects all the others.
    let listing = String::from_utf8_lossy(&output.stdout);
    let mut states = listing.lines().filter_map(|line| line.split_once(' '));
    let (_, state) = states.find(|(id, _)| id == job)?;
    Some(ENDED.split(' ').any(|ended| ended == state))
}

fn allocation_of(pid: Pid) -> Option<AllocationId> {
    let environment = ProcessEnvironment::of(pid);
    AllocationId::from_variables(|name| environment.get(name).map(Into::into))
}

fn children() -> Vec<OwnedFd> {
    let threads = fs::read_dir("/proc/self/task").into_iter().flatten();
    let lists = (threads.flatten()).flat_map(|it| fs::read_to_string(it.path().join("children")));
    let pids = String::from_iter(lists);
    let pids = pids.split_whitespace().flat_map(str::parse);
    pids.filter_map(pidfd).collect()
}
