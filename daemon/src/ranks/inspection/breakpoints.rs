//! Whether any of some threads returns from the call that it is in.
//!
//! No sample can tell one call that lasts from many that follow each other. A hardware breakpoint
//! on the return address can, and it changes neither a thread's memory nor its speed.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::libc::SIGTRAP;
use nix::unistd::Pid;

use super::tracer;
use crate::os::ptrace::{Request, Stop, next_stop, request};

const POLL: Duration = Duration::from_millis(2);
/// For the last threads to be let go, so that their stacks can be read next.
const RELEASE_DEADLINE: Duration = Duration::from_secs(3);

/// Watches for at most `window`. It also holds if one of them has ended.
pub(super) fn any_returns(return_addresses: BTreeMap<Pid, u64>, window: Duration) -> bool {
    let trace = move |result: std::sync::mpsc::Sender<_>| {
        let mut watch = Watch::start(return_addresses);
        let end = Instant::now() + window;
        while !watch.has_returned && Instant::now() < end && watch.serve(false) {}
        if watch.has_returned {
            let _ = result.send(Ok(true));
        }
        watch.finish();
        let _ = result.send(Ok(watch.has_returned));
    };
    debug_registers::EXIST && tracer::on_own_thread(window + RELEASE_DEADLINE, trace) == Ok(true)
}

struct Watch {
    /// Of the threads that are traced.
    return_addresses: BTreeMap<Pid, u64>,
    armed: BTreeSet<Pid>,
    is_over: bool,
    has_returned: bool,
}

impl Watch {
    fn start(mut return_addresses: BTreeMap<Pid, u64>) -> Self {
        return_addresses.retain(|&thread, _| {
            let seized = request(thread, Request::Seize);
            (seized.and_then(|()| request(thread, Request::Interrupt))).is_ok()
        });
        Self {
            return_addresses,
            armed: BTreeSet::new(),
            is_over: false,
            has_returned: false,
        }
    }

    /// A breakpoint outlasts its tracer, and would then kill the thread.
    fn finish(&mut self) {
        self.is_over = true;
        for &thread in self.return_addresses.keys() {
            let _ = request(thread, Request::Interrupt);
        }
        while self.serve(true) {}
    }

    /// Deals with one stop. False once no thread is traced.
    fn serve(&mut self, wait: bool) -> bool {
        match next_stop(wait) {
            Ok(Some((thread, stop))) => drop(request(thread, self.answer(thread, stop))),
            Ok(None) => sleep(POLL),
            Err(_) => return false,
        }
        true
    }

    fn answer(&mut self, thread: Pid, stop: Stop) -> Request {
        let is_hit = self.armed.contains(&thread) && debug_registers::is_hit(thread);
        self.has_returned |= is_hit || stop == Stop::Ended;
        match stop {
            Stop::Signal(SIGTRAP) if is_hit => self.release(thread, 0),
            // The breakpoint's SIGTRAP is still to come, and must not reach the thread.
            _ if is_hit => Request::Continue(stop.signal()),
            Stop::Suspended | Stop::Ended => self.release(thread, 0),
            _ if self.is_over => self.release(thread, stop.signal()),
            _ => {
                if self.armed.insert(thread) {
                    debug_registers::set(thread, self.return_addresses.get(&thread).copied());
                }
                Request::Continue(stop.signal())
            }
        }
    }

    fn release(&mut self, thread: Pid, signal: i32) -> Request {
        debug_registers::set(thread, None);
        self.return_addresses.remove(&thread);
        Request::Detach(signal)
    }
}

#[cfg(target_arch = "x86_64")]
mod debug_registers {
    use nix::libc::user;
    use nix::sys::ptrace::{self, AddressType};
    use nix::unistd::Pid;

    pub const EXIST: bool = true;
    const ADDRESS: usize = 0;
    const STATUS: usize = 6;
    const CONTROL: usize = 7;

    fn offset(register: usize) -> AddressType {
        (std::mem::offset_of!(user, u_debugreg) + 8 * register) as AddressType
    }

    pub fn set(thread: Pid, breakpoint: Option<u64>) {
        let write = |register, value| ptrace::write_user(thread, offset(register), value);
        let _ = write(CONTROL, 0).and(write(STATUS, 0));
        if let Some(address) = breakpoint {
            let _ = write(ADDRESS, address.cast_signed()).and_then(|()| write(CONTROL, 1));
        }
    }

    pub fn is_hit(thread: Pid) -> bool {
        ptrace::read_user(thread, offset(STATUS)).is_ok_and(|status| status & 1 == 1)
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod debug_registers {
    use nix::unistd::Pid;

    pub const EXIST: bool = false;

    pub fn set(_: Pid, _: Option<u64>) {}

    pub fn is_hit(_: Pid) -> bool {
        false
    }
}
