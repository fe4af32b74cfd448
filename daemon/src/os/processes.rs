//! Finding processes through `/proc`, and signalling them.

use std::collections::HashSet;
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::{fs, iter};

use nix::errno::Errno;
use nix::libc;
use nix::sched::sched_getaffinity;
use nix::sys::signal::{Signal::SIGKILL, Signal::SIGSTOP, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, getpgid, getppid};
use placement::CpuSet;
use state_machine::Signal;

/// What `ps` calls the keeper.
/// Without "rankrun" in it, so that `pkill -9 rankrun` leaves somebody to clean up.
pub(crate) const KEEPER_NAME: &CStr = c"rank-keeper";

/// The variables with which a process was started.
pub struct Environment(Vec<u8>);

impl Environment {
    pub fn of(pid: Pid) -> Self {
        Self(fs::read(format!("/proc/{pid}/environ")).unwrap_or_default())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        let mut entries = self.0.split(|byte| *byte == 0).flat_map(str::from_utf8);
        entries.find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn has(&self, entry: &OsStr) -> bool {
        !entry.is_empty() && (self.0.split(|byte| *byte == 0)).any(|it| it == entry.as_bytes())
    }
}

struct Lineage {
    pid: Pid,
    parent: Pid,
    session: Pid,
}

impl Lineage {
    fn of(pid: Pid) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The name before these fields may hold any byte.
        let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
        let field = |index| fields.split_whitespace().nth(index).and_then(parse_pid);
        Some(Self {
            pid,
            parent: field(1)?,
            session: field(3)?,
        })
    }
}

/// This process's parent, its parent, and so on.
pub fn ancestors() -> impl Iterator<Item = Pid> {
    iter::successors(Some(getppid()), |&pid| Some(Lineage::of(pid)?.parent))
}

/// What `ps` calls the process.
pub(crate) fn name_of(pid: Pid) -> Option<String> {
    Some(
        fs::read_to_string(format!("/proc/{pid}/comm"))
            .ok()?
            .trim_end()
            .into(),
    )
}

/// The cpus on which a thread may run.
pub(crate) fn affinity(pid: Pid) -> Option<CpuSet> {
    let mask = sched_getaffinity(pid).ok()?;
    let cpus = (0..nix::sched::CpuSet::count()).filter(|&cpu| mask.is_set(cpu) == Ok(true));
    Some(cpus.map(|cpu| cpu as u32).collect())
}

/// The device and inode of an open file.
pub(crate) type FileId = (u64, u64);

pub(crate) fn holds_any(pid: Pid, files: &HashSet<FileId>) -> bool {
    let open = fs::read_dir(format!("/proc/{pid}/fd"))
        .into_iter()
        .flatten();
    let mut open = open.filter_map(|entry| fs::metadata(entry.ok()?.path()).ok());
    open.any(|file| files.contains(&(file.dev(), file.ino())))
}

/// Whether the process ignores `HUP`, as it does under nohup.
pub(crate) fn ignores_hangup(pid: Pid) -> bool {
    status_field(pid, "SigIgn:", 16).is_some_and(|mask| mask & 1 == 1)
}

pub(crate) fn status_field(pid: Pid, label: &str, radix: u32) -> Option<u64> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let value = status.lines().find_map(|line| line.strip_prefix(label))?;
    u64::from_str_radix(value.split_whitespace().next()?, radix).ok()
}

fn parse_pid(text: &str) -> Option<Pid> {
    text.parse().ok().map(Pid::from_raw)
}

fn all_processes() -> impl Iterator<Item = Lineage> {
    (fs::read_dir("/proc").into_iter().flatten())
        .filter_map(|entry| Lineage::of(parse_pid(entry.ok()?.file_name().to_str()?)?))
}

/// The orphans that have passed to this process, and perhaps its other children too.
pub(crate) fn adopted_children() -> Vec<Pid> {
    let this = Pid::this();
    // The kernel gives orphans to the main thread. Ranks are the children of other threads.
    let mut children: Vec<_> = match fs::read_to_string(format!("/proc/self/task/{this}/children"))
    {
        Ok(list) => list.split_whitespace().filter_map(parse_pid).collect(),
        Err(_) => (all_processes().filter(|it| it.parent == this))
            .map(|it| it.pid)
            .collect(),
    };
    // `/proc` may belong to another pid namespace, in which the numbers mean other processes.
    let look = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    children.retain(|pid| waitid(Id::Pid(*pid), look) != Err(Errno::ECHILD));
    children
}

pub(crate) fn is_keeper(pid: Pid) -> bool {
    name_of(pid).is_some_and(|name| name.as_bytes() == KEEPER_NAME.to_bytes())
}

/// Signals the group that an unreaped child founded, and the child even if it has left that.
pub(crate) fn signal_with_group(child: Pid, signal: Signal) {
    if getpgid(Some(child)) != Ok(child) {
        send(child.as_raw(), signal);
    }
    signal_group(child, signal);
}

pub(crate) fn signal_group(group: Pid, signal: Signal) {
    send(-group.as_raw(), signal);
}

#[allow(unsafe_code)]
fn send(target: libc::pid_t, signal: Signal) {
    // SAFETY: `kill` takes no pointer. nix's wrapper rejects real-time signals.
    unsafe { libc::kill(target, signal.0) };
}

/// Kills what a dead keeper left: the bearers of the mark, the members of its session if it is still
/// unreaped, and the descendants of both.
pub(crate) fn kill_survivors(keeper: Option<Pid>, mark: &OsStr) {
    let is_marked = |pid| Environment::of(pid).has(mark);
    // They are stopped first, so that none forks, or exits and orphans its children, unseen.
    let mut found = HashSet::new();
    loop {
        let before = found.len();
        for it in all_processes().filter(|it| it.pid != Pid::this()) {
            let is_survivor = !found.contains(&it.pid)
                && (Some(it.session) == keeper || found.contains(&it.parent) || is_marked(it.pid))
                && !is_keeper(it.pid);
            if is_survivor && kill(it.pid, SIGSTOP).is_ok() {
                found.insert(it.pid);
            }
        }
        if found.len() == before {
            break;
        }
    }
    for pid in found {
        let _ = kill(pid, SIGKILL);
    }
}
