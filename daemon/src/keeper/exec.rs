//! From `clone` to `execve`.
//!
//! The child shares the keeper's memory, as after `vfork`, so no page table is copied. Until the
//! `exec` it only makes system calls on what was prepared for it: no allocation, lock or panic.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_ulong, c_void};
use std::mem::{self, MaybeUninit};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::ptr;
use std::sync::atomic::AtomicI32;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::libc;
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::stat::Mode;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::sys::{prctl, ptrace};
use nix::unistd::{Pid, chdir, getppid, setpgid, setsid};
use placement::CpuSet;
use state_machine::{RankStart, StartError, StartStep, StopAt};

use super::protocol::{Image, start_error};
use crate::os::limits::Changes;

const STACK_SIZE: usize = 64 * 1024;
const SHELL: &CStr = c"/bin/sh";

pub(super) struct Launch<'a> {
    pub image: &'a Image,
    pub rank: &'a RankStart,
    /// Each descriptor with the number that it gets.
    pub descriptors: Vec<(RawFd, RawFd)>,
    pub limits: &'a Changes,
    pub stop_at: Option<StopAt>,
    /// It is left stopped at its first instruction.
    pub starts_stopped: bool,
    /// Its stdin becomes its controlling terminal.
    pub is_interactive: bool,
    pub ignores_sigpipe: bool,
}

/// What one thread needs to start children.
pub(super) struct Executor {
    stack: Box<[MaybeUninit<u128>]>,
    keeper: Pid,
    daemon: Pid,
}

struct Child<'a> {
    launch: &'a Launch<'a>,
    keeper: Pid,
    daemon: Pid,
    /// It begins with a spare entry, for the shell that may have to run the file.
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    cpu_mask: Option<Vec<c_ulong>>,
    /// Apart from `errno`, so that a child killed between the two stores leaves each valid.
    failed_step: Option<StartStep>,
    errno: Errno,
    is_traced: bool,
}

impl Executor {
    pub fn new() -> Self {
        Self {
            stack: Box::new_uninit_slice(STACK_SIZE / size_of::<u128>()),
            keeper: Pid::this(),
            daemon: getppid(),
        }
    }

    /// Returns once the program runs. The kernel writes its pid to `pid` before it does.
    pub fn run(&mut self, launch: &Launch, pid: &AtomicI32) -> Result<(), StartError> {
        let image = launch.image;
        super::interpreter::check(image)?;
        let variables =
            (image.environment.assignments()).chain(launch.rank.environment.assignments());
        let variables: Vec<_> = (variables.collect::<Result<_, _>>())
            .map_err(|_| launch.error(StartStep::Execute, Errno::EINVAL))?;
        let arguments = image.arguments.iter().map(CString::as_c_str);
        let mut child = Child {
            launch,
            keeper: self.keeper,
            daemon: self.daemon,
            arguments: pointers([SHELL].into_iter().chain(arguments)),
            environment: pointers(variables.into_iter()),
            cpu_mask: launch.rank.cpus.as_ref().map(cpu_mask),
            failed_step: None,
            errno: Errno::UnknownErrno,
            is_traced: false,
        };

        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PARENT_SETTID | libc::SIGCHLD;
        let stack_top = self.stack.as_mut_ptr_range().end.cast();
        let argument = ptr::from_mut(&mut child).cast();
        // SAFETY: this thread is suspended until the child has called `exec` or exited, so the
        // child has sole use of `child`, the stack and this thread's `errno`. The keeper has no
        // signal handler of ours that could run in the child.
        let cloned = unsafe { libc::clone(enter, stack_top, flags, argument, pid.as_ptr()) };
        let cloned = Errno::result(cloned).map_err(|it| launch.error(StartStep::Create, it))?;
        if let Some(step) = child.failed_step {
            return Err(launch.error(step, child.errno));
        }
        if child.is_traced {
            leave_stopped(Pid::from_raw(cloned));
        }
        Ok(())
    }
}

impl Launch<'_> {
    fn error(&self, step: StartStep, errno: Errno) -> StartError {
        let text = |text: &CStr| OsStr::from_bytes(text.to_bytes()).to_owned();
        let subject = match (step, &self.rank.cpus) {
            (StartStep::Bind, Some(cpus)) => cpus.to_string().into(),
            (StartStep::EnterDirectory, _) => text(&self.image.directory),
            _ => text(&self.image.file),
        };
        start_error(step, subject, errno)
    }
}

fn pointers<'a>(strings: impl Iterator<Item = &'a CStr>) -> Vec<*const c_char> {
    strings.map(CStr::as_ptr).chain([ptr::null()]).collect()
}

/// As long as it has to be: `cpu_set_t` ends at 1,024.
fn cpu_mask(cpus: &CpuSet) -> Vec<c_ulong> {
    let mut mask = Vec::new();
    for cpu in cpus.iter() {
        let (word, bit) = ((cpu / c_ulong::BITS) as usize, cpu % c_ulong::BITS);
        mask.resize(mask.len().max(word + 1), 0);
        mask[word] |= 1 << bit;
    }
    mask
}

/// A traced child stops after its `exec`. Detaching with `STOP` keeps it there for a debugger.
fn leave_stopped(child: Pid) {
    let stop_or_end = WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
    let _ = waitid(Id::Pid(child), stop_or_end);
    let _ = ptrace::detach(child, Signal::SIGSTOP);
}

extern "C" fn enter(child: *mut c_void) -> c_int {
    // SAFETY: `Executor::run` passes its `Child`, and does not touch it until this process is done.
    let child = unsafe { &mut *child.cast::<Child>() };
    let (step, errno) = match child.prepare() {
        Ok(()) => (StartStep::Execute, child.execute()),
        Err(failure) => failure,
    };
    (child.errno, child.failed_step) = (errno, Some(step));
    127
}

impl Child<'_> {
    fn prepare(&mut self) -> Result<(), (StartStep, Errno)> {
        let during = |step| move |errno| (step, errno);
        self.become_rank().map_err(during(StartStep::Create))?;
        chdir(self.launch.image.directory.as_c_str()).map_err(during(StartStep::EnterDirectory))?;
        if let Some(mask) = &self.cpu_mask {
            let size = mem::size_of_val(mask.as_slice());
            // SAFETY: the kernel reads `size` bytes of the mask.
            let bound = unsafe { libc::sched_setaffinity(0, size, mask.as_ptr().cast()) };
            Errno::result(bound).map_err(during(StartStep::Bind))?;
        }
        Ok(())
    }

    fn become_rank(&mut self) -> Result<(), Errno> {
        // A group in the keeper's session, which has no terminal that could stop it. A session of
        // its own would also give it a scheduler group, in which it cannot yield to other ranks.
        match self.launch.is_interactive {
            true => _ = setsid()?,
            false => setpgid(Pid::from_raw(0), Pid::from_raw(0))?,
        }
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        if getppid() != self.keeper {
            return Err(Errno::ESRCH);
        }
        for &(from, to) in &self.launch.descriptors {
            // SAFETY: these change only the child's own copy of the descriptor table.
            Errno::result(unsafe {
                if from == to {
                    libc::fcntl(to, libc::F_SETFD, 0)
                } else {
                    libc::dup2(from, to)
                }
            })?;
        }
        if self.launch.is_interactive {
            // SAFETY: the request takes no pointer.
            Errno::result(unsafe { libc::ioctl(libc::STDIN_FILENO, libc::TIOCSCTTY, 0) })?;
        }
        self.launch.limits.apply()?;
        if self.launch.ignores_sigpipe {
            // SAFETY: no code of ours will run, and the child has its own table of actions.
            unsafe { signal(Signal::SIGPIPE, SigHandler::SigIgn) }?;
        }
        SigSet::empty().thread_set_mask()?;
        // Under Yama only a process's ancestors may attach to it, unless it names another. That
        // one's descendants may too, and the debugger of `rankrun attach` is among the daemon's.
        let tracer = match self.launch.stop_at {
            Some(_) => libc::PR_SET_PTRACER_ANY,
            None => self.daemon.as_raw() as c_ulong,
        };
        // SAFETY: the call takes no pointer. Without Yama it fails, and is not needed.
        unsafe { libc::prctl(libc::PR_SET_PTRACER, tracer, 0, 0, 0) };
        if self.launch.starts_stopped {
            match ptrace::traceme() {
                Err(errno) if self.launch.stop_at == Some(StopAt::Exec) => return Err(errno),
                // The watch for a crash will fail too, and say so.
                traced => self.is_traced = traced.is_ok(),
            }
        }
        Ok(())
    }

    /// It returns only if it failed.
    fn execute(&mut self) -> Errno {
        let file = self.launch.image.file.as_c_str();
        let errno = self.replace_with(file, 1);
        if errno != Errno::ENOEXEC || !is_text(file) || file.to_bytes().ends_with(b".py") {
            return errno;
        }
        // A script without `#!`. The shell takes its path in place of its name.
        let [_, name, .., _null] = &mut self.arguments[..] else {
            return errno;
        };
        *name = file.as_ptr();
        self.replace_with(SHELL, 0)
    }

    fn replace_with(&self, file: &CStr, first_argument: usize) -> Errno {
        let arguments = self.arguments[first_argument..].as_ptr();
        // SAFETY: both lists end with a null pointer, and their strings outlive the call.
        unsafe { libc::execve(file.as_ptr(), arguments, self.environment.as_ptr()) };
        Errno::last()
    }
}

/// A program for another architecture is also "not executable", but is no script.
fn is_text(file: &CStr) -> bool {
    let mut start = [b' '; 80];
    let flags = OFlag::O_RDONLY | OFlag::O_CLOEXEC;
    open(file, flags, Mode::empty())
        .and_then(|file| nix::unistd::read(file, &mut start))
        .is_ok_and(|_| !start.contains(&0))
}
