//! The keeper's record of its jobs and their ranks: signalling, reaping and clearing them.
//!
//! Children are reaped only here, under the table's lock. A pid in the table has not been reaped,
//! so it cannot have been reused.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::mem::replace;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal::SIGCHLD, kill};
use nix::unistd::Pid;
use state_machine::{Ending, JobId, Orphans, ProcId, Rank, ResourceUsage, Signal};

use super::job::{Cleared, JobProcesses, State, unblockable};
use super::orphans::{Owners, Sweep};
use super::out_of_memory::KillCounter;
use super::protocol::Report;
use crate::os::processes::{self, FileId};

/// How long killed processes may take to go. One that waits for a dead file server never does.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct ProcessTable {
    reports: Arc<OwnedFd>,
    jobs: BTreeMap<JobId, JobProcesses>,
    /// With the time at which each began to start.
    running: HashMap<Pid, (ProcId, Instant)>,
    starting: Vec<Starting>,
    owners: Owners,
    kill_counter: KillCounter,
    jobs_begun: u64,
}

/// A rank that a spawner is busy with. It may end before the spawner has reported its start.
struct Starting {
    proc: ProcId,
    began: Instant,
    /// The kernel fills it in before the child runs.
    pid: Arc<AtomicI32>,
    ended: Option<(ExitStatus, ResourceUsage)>,
}

impl ProcessTable {
    pub fn new(reports: Arc<OwnedFd>) -> Self {
        Self {
            reports,
            jobs: BTreeMap::new(),
            running: HashMap::new(),
            starting: Vec::new(),
            owners: Owners::default(),
            kill_counter: KillCounter::find(),
            jobs_begun: 0,
        }
    }

    pub fn add(&mut self, id: JobId, ranks: &[Rank], mark: OsString) {
        self.jobs_begun += 1;
        let unstarted = |rank| (rank, State::Unstarted(Vec::new()));
        let job = JobProcesses {
            sequence: self.jobs_begun,
            mark,
            ranks: ranks.iter().copied().map(unstarted).collect(),
            memory_kills_before: self.kill_counter.baseline(),
            ..JobProcesses::default()
        };
        self.jobs.insert(id, job);
    }

    /// Where the kernel is to put the rank's pid, or `None` if the rank is no longer wanted.
    pub fn begin_start(&mut self, proc: ProcId) -> Option<Arc<AtomicI32>> {
        self.jobs
            .get(&proc.job)
            .filter(|job| job.to_kill.is_none())?;
        let pid = Arc::new(AtomicI32::new(0));
        self.starting.push(Starting {
            proc,
            began: Instant::now(),
            pid: Arc::clone(&pid),
            ended: None,
        });
        Some(pid)
    }

    pub fn note_outputs(&mut self, job: JobId, outputs: impl Iterator<Item = FileId>) {
        if let Some(job) = self.jobs.get_mut(&job) {
            job.outputs.extend(outputs);
        }
    }

    /// Call it once the daemon has been told whether the rank started.
    pub fn finish_start(&mut self, proc: ProcId, pid: Option<Pid>) {
        let position = self.starting.iter().position(|it| it.proc == proc);
        let starting = position.map(|position| self.starting.swap_remove(position));
        let (began, ended) = starting.map_or((Instant::now(), None), |it| (it.began, it.ended));
        let Some(job) = self.jobs.get_mut(&proc.job) else {
            return;
        };
        job.groups.extend(pid.map(|pid| (pid, proc.rank)));
        match (pid, ended) {
            (Some(pid), None) => {
                self.running.insert(pid, (proc, began));
                let before = job.ranks.insert(proc.rank, State::Running(pid));
                if let Some(State::Unstarted(owed)) = before {
                    owed.into_iter().for_each(|it| job.signal(proc.rank, it));
                }
                return;
            }
            (Some(_), Some((status, usage))) => self.rank_ended(proc, status, usage),
            (None, _) => drop(job.ranks.remove(&proc.rank)),
        }
        if self.jobs[&proc.job].ranks.is_empty() {
            // This is a spawner's thread, and only the main one updates the table.
            let _ = kill(Pid::this(), SIGCHLD);
        }
    }

    /// Kills a rank that is still being started, whose `exec` may be stuck on a file server.
    pub fn kill_starting(&self, proc: ProcId) {
        let unreaped = |it: &&Starting| it.proc == proc && it.ended.is_none();
        if let Some(pid) = self.starting.iter().find(unreaped).and_then(Starting::pid) {
            processes::signal_with_group(pid, Signal::KILL);
        }
    }

    pub fn signal(&mut self, id: JobId, ranks: &[Rank], signal: Signal) {
        self.signal_ended(id, ranks, signal);
        for &rank in ranks {
            if let Some(job) = self.jobs.get_mut(&id) {
                job.signal(rank, signal);
            }
            if signal == Signal::KILL {
                self.kill_starting(ProcId { job: id, rank });
            }
        }
    }

    /// The group of a rank that has ended is still its own only if one of its orphans is in it.
    fn signal_ended(&mut self, id: JobId, ranks: &[Rank], signal: Signal) {
        let Some(job) = self.jobs.get(&id) else {
            return;
        };
        let has_ended = |rank: &&Rank| !job.ranks.contains_key(rank);
        let ended: HashSet<_> = ranks.iter().filter(has_ended).collect();
        if ended.is_empty() {
            return;
        }
        for group in (self.owners).groups_of(id, &self.orphans(), &self.jobs) {
            if job.groups.get(&group).is_some_and(|it| ended.contains(it)) {
                processes::signal_group(group, unblockable(signal));
            }
        }
    }

    pub fn kill(&mut self, id: JobId, orphans: Orphans) {
        if let Some(job) = self.jobs.get_mut(&id).filter(|job| !job.is_kept) {
            job.to_kill = job.to_kill.max(Some(orphans));
            job.give_up_at.get_or_insert(Instant::now() + EXIT_TIMEOUT);
            let ranks: Vec<_> = job.ranks.keys().copied().collect();
            self.signal(id, &ranks, Signal::KILL);
        }
    }

    pub fn clear(&mut self, id: JobId, orphans: Orphans) {
        self.kill(id, orphans);
        if let Some(job) = self
            .jobs
            .get_mut(&id)
            .filter(|job| job.cleared == Cleared::Unasked)
        {
            job.cleared = Cleared::Awaited;
        }
    }

    pub fn keep(&mut self, id: JobId) {
        self.owners.give_to(id, &self.orphans(), &self.jobs);
        self.jobs.entry(id).and_modify(|job| job.is_kept = true);
    }

    pub fn has_ranks(&self) -> bool {
        self.jobs.values().any(|job| !job.ranks.is_empty())
    }

    pub fn clear_all(&mut self) {
        // A rank whose program has not come would be waited for in vain.
        for (&job, processes) in &mut self.jobs {
            let is_starting = |rank| {
                self.starting
                    .iter()
                    .any(|it| it.proc == ProcId { job, rank })
            };
            (processes.ranks)
                .retain(|&rank, state| matches!(state, State::Running(_)) || is_starting(rank));
        }
        let ids: Vec<_> = self.jobs.keys().copied().collect();
        ids.into_iter().for_each(|id| self.clear(id, Orphans::All));
    }

    /// Reaps, kills the orphans that are due, and reports the jobs of which nothing is left. While
    /// a job is being cleared, it returns the time by which it must be called again.
    pub fn update(&mut self) -> Option<Instant> {
        let childless = self.reap();
        let is_over = |job: &JobProcesses| job.ranks.is_empty() || job.to_kill.is_some();
        if !self.jobs.values().any(is_over) {
            return None;
        }
        let sweep = if childless {
            Sweep::default()
        } else {
            self.owners.sweep(&self.orphans(), &self.jobs)
        };
        let now = Instant::now();
        self.jobs.retain(|id, job| {
            let is_quiet = job.ranks.is_empty() && !sweep.dying.contains(id);
            let has_background = is_quiet && sweep.living.contains(id);
            let is_given_up = !is_quiet && job.give_up_at.is_some_and(|limit| limit <= now);
            let is_gone = is_given_up || (is_quiet && !has_background);
            if is_quiet {
                job.give_up_at = None;
            }
            let is_due = is_gone || (is_quiet && job.cleared == Cleared::Awaited);
            if is_due && replace(&mut job.cleared, Cleared::Sent) != Cleared::Sent {
                let _ = Report::Cleared {
                    job: *id,
                    has_background,
                }
                .send(&self.reports, &[]);
            }
            !is_gone
        });
        let limits = self.jobs.values().filter_map(|job| job.give_up_at);
        limits.chain(sweep.again_at).min()
    }

    /// The keeper's children that are no ranks.
    fn orphans(&self) -> Vec<Pid> {
        let mut orphans = processes::adopted_children();
        orphans.retain(|pid| {
            !self.running.contains_key(pid) && !self.starting.iter().any(|it| it.is(*pid))
        });
        orphans
    }

    /// True if the keeper has no child left.
    fn reap(&mut self) -> bool {
        loop {
            let mut status = 0;
            let mut usage = libc::rusage::default();
            // SAFETY: both are valid for the write. nix has no `wait4`.
            let pid = match unsafe { libc::wait4(-1, &mut status, libc::WNOHANG, &mut usage) } {
                0 => return false,
                ..0 => return true,
                pid => Pid::from_raw(pid),
            };
            let status = ExitStatus::from_raw(status);
            if let Some((proc, began)) = self.running.remove(&pid) {
                self.rank_ended(proc, status, resource_usage(&usage, began));
            } else if let Some(starting) = self.starting.iter_mut().find(|it| it.is(pid)) {
                starting.ended = Some((status, resource_usage(&usage, starting.began)));
            } else {
                self.owners.forget(pid);
            }
        }
    }

    fn rank_ended(&mut self, proc: ProcId, status: ExitStatus, usage: ResourceUsage) {
        let Some(job) = self.jobs.get_mut(&proc.job) else {
            return;
        };
        job.ranks.remove(&proc.rank);
        let ending = match status.signal().map(Signal) {
            Some(signal) => Ending::Signaled {
                signal,
                core_dumped: status.core_dumped(),
                out_of_memory: signal == Signal::KILL
                    && !job.killed.contains(&proc.rank)
                    && (job.memory_kills_before)
                        .is_some_and(|before| self.kill_counter.read() > Some(before)),
            },
            None => Ending::Exited(status.code().unwrap_or_default() as u8),
        };
        let _ = Report::Exited(proc, ending, usage).send(&self.reports, &[]);
    }
}

fn resource_usage(usage: &libc::rusage, began: Instant) -> ResourceUsage {
    let time = |it: libc::timeval| Duration::new(it.tv_sec as u64, it.tv_usec as u32 * 1000);
    // The kernel's counts lag, by a few pages for each cpu.
    let own_peak = getrusage(UsageWho::RUSAGE_SELF).map_or(0, |own| own.max_rss() + 1024);
    ResourceUsage {
        may_be_keepers_peak: usage.ru_maxrss <= own_peak,
        wall_time: began.elapsed(),
        cpu_time: time(usage.ru_utime) + time(usage.ru_stime),
        peak_memory: usage.ru_maxrss as u64 * 1024,
    }
}

impl Starting {
    fn pid(&self) -> Option<Pid> {
        let pid = self.pid.load(Ordering::Relaxed);
        (pid > 0).then(|| Pid::from_raw(pid))
    }

    fn is(&self, pid: Pid) -> bool {
        self.ended.is_none() && self.pid() == Some(pid)
    }
}
