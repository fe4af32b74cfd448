//! Turns the forked copy of the daemon into a process that ranks can safely inherit from.

use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd, RawFd};
use std::{fs, io, ptr};

use nix::fcntl::{OFlag, open};
use nix::libc;
use nix::sys::prctl;
use nix::sys::signal::SigSet;
use nix::sys::stat::Mode;
use nix::unistd::{close, dup2_stderr, dup2_stdout, setsid};

use crate::os::processes::KEEPER_NAME;

/// Afterwards the standard streams are `/dev/null`, and nothing else is open but `keep`.
pub(super) fn detach<'a>(keep: impl Iterator<Item = &'a OwnedFd>) -> io::Result<()> {
    // Blocked rather than ignored, since an ignored signal stays ignored in the ranks.
    SigSet::all().thread_set_mask()?;
    setsid()?;
    prctl::set_child_subreaper(true)?;
    prctl::set_name(KEEPER_NAME)?;
    reset_dispositions();

    close_all_but(keep.map(AsRawFd::as_raw_fd).collect());
    // It takes the lowest free number, and so becomes stdin.
    let null = open("/dev/null", OFlag::O_RDWR, Mode::empty())?;
    dup2_stdout(&null)?;
    dup2_stderr(&null)?;
    let _stays_open = null.into_raw_fd();
    Ok(())
}

/// By system call, since the C library refuses the signals that it reserves for itself.
fn reset_dispositions() {
    let default = [0_u64; 4];
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: zeroes are the default action, and `default` is as large as the kernel's struct.
        unsafe {
            let unwanted = ptr::null_mut::<u64>();
            let mask_size = size_of::<u64>();
            libc::syscall(
                libc::SYS_rt_sigaction,
                signal,
                &default,
                unwanted,
                mask_size,
            );
        }
    }
}

fn close_all_but(mut keep: Vec<RawFd>) {
    keep.sort_unstable();
    let firsts = [0].into_iter().chain(keep.iter().map(|kept| kept + 1));
    let lasts = keep.iter().map(|kept| kept - 1).chain([RawFd::MAX]);
    let closed = firsts.zip(lasts).all(|(first, last)| {
        // SAFETY: the owners of these descriptors are the daemon's, and never run in the keeper.
        first > last || unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } == 0
    });
    if closed {
        return;
    }
    let listed = fs::read_dir("/proc/self/fd").into_iter().flatten();
    let open: Vec<RawFd> = listed
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .chain(0..=2)
        .collect();
    for descriptor in open.into_iter().filter(|open| !keep.contains(open)) {
        let _ = close(descriptor);
    }
}
