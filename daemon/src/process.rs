//! What the launcher needs of its own process, and cannot do without `unsafe`.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::libc;
use nix::unistd::{ForkResult, Pid};

/// Whether this process has another thread than the caller's.
pub(crate) fn has_threads() -> io::Result<bool> {
    Ok(std::fs::read_dir("/proc/self/task")?.count() > 1)
}

/// Call it before any thread starts.
pub fn tune_allocator() {
    // SAFETY: the call takes no pointer, and only changes a setting of the allocator.
    #[cfg(target_env = "gnu")]
    unsafe {
        // With one arena, the survey and the main thread wait for each other at every start. One
        // for each thread would hold memory that the others cannot reuse.
        libc::mallopt(libc::M_ARENA_MAX, 2);
    }
}

/// Whether the signal is ignored, as `HUP` is under nohup.
pub fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: zeroes are a valid `sigaction`, and without a new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Returns the child's pid in the parent, and `None` in the child. It refuses a process that has
/// started a thread.
pub fn fork() -> io::Result<Option<Pid>> {
    if has_threads()? {
        return Err(io::Error::other("the process has threads"));
    }
    // SAFETY: there is no other thread, so the child finds no lock held.
    Ok(match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Some(child),
        ForkResult::Child => None,
    })
}

/// Takes over a descriptor that this process inherited, and keeps it from its children.
pub fn adopt_descriptor(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: reading the flags of any number is harmless.
    let flags = Errno::result(unsafe { libc::fcntl(number, libc::F_GETFD) })?;
    if flags & libc::FD_CLOEXEC != 0 {
        return Err(Errno::EBADF.into());
    }
    // SAFETY: the descriptor is open, and nobody else owns the duplicate.
    let copy = unsafe {
        let copy = Errno::result(libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3))?;
        OwnedFd::from_raw_fd(copy)
    };
    if number > libc::STDERR_FILENO {
        // SAFETY: all that this process opens is close-on-exec, so nothing in it owns this one.
        drop(unsafe { OwnedFd::from_raw_fd(number) });
    }
    Ok(copy)
}
