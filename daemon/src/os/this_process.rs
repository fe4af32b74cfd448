//! What the launcher needs of its own process, and cannot do without `unsafe`.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;

use nix::errno::Errno;
use nix::libc;
use nix::unistd::{ForkResult, Pid};

/// Whether this process has another thread than the caller's.
pub(crate) fn has_threads() -> io::Result<bool> {
    // The directory has two links, and one for each thread.
    Ok(std::fs::metadata("/proc/self/task")?.nlink() > 3)
}

/// Tunes the allocator for bulk output.
pub fn tune_allocator() {
    #[cfg(target_env = "gnu")]
    for (setting, value) in [
        // An arena for each thread would hold memory that the others cannot reuse.
        (libc::M_ARENA_MAX, 2),
        // Buffers of output come and go, and must not be fresh pages each time.
        (libc::M_TOP_PAD, 512 << 10),
        (libc::M_TRIM_THRESHOLD, 4 << 20),
        (libc::M_MMAP_THRESHOLD, 4 << 20),
    ] {
        // SAFETY: the call takes no pointer, and only changes a setting of the allocator.
        unsafe { libc::mallopt(setting, value) };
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
