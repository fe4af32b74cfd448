//! What the launcher needs of its own process, and cannot do without `unsafe`.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::sync::{Mutex, OnceLock};

use nix::errno::Errno;
use nix::libc;
use nix::unistd::{ForkResult, Pid};

/// The main thread, and any that a preloaded library or an emulator started before `main`.
static INITIAL_THREADS: OnceLock<u64> = OnceLock::new();

fn count_threads() -> u64 {
    // The directory has two links, and one for each thread.
    std::fs::metadata("/proc/self/task").map_or(1, |tasks| tasks.nlink().saturating_sub(2))
}

/// For what is sound only while no thread of ours could hold a lock or read the environment.
pub(crate) fn check_single_threaded() -> io::Result<()> {
    match count_threads() > *INITIAL_THREADS.get().unwrap_or(&1) {
        true => Err(io::Error::other("the process has threads")),
        false => Ok(()),
    }
}

/// The first call of `main`. It notes the threads that are not ours, and tunes the allocator for
/// bulk output.
pub fn initialize() {
    INITIAL_THREADS.get_or_init(count_threads);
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
    check_single_threaded()?;
    // SAFETY: no thread of ours has started, so the child inherits no held lock of ours. A
    // preloaded library may have one, but the C library keeps its allocator usable over `fork`.
    Ok(match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Some(child),
        ForkResult::Child => None,
    })
}

/// Takes over a descriptor that this process inherited, and keeps it from its children. It
/// refuses one that this process opened, or has adopted before.
pub fn adopt_descriptor(number: RawFd) -> io::Result<OwnedFd> {
    // Two threads must not both find that nothing owns it.
    static ADOPTING: Mutex<()> = Mutex::new(());
    let _turn = crate::lock(&ADOPTING);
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
