//! The keeper's main thread: it takes orders and reaps, and at the end leaves nothing behind.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use client::frame::Messages;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getppid, read};
use state_machine::{CleanupPath, JobId, Limits, SAME_SIGNAL};

use super::protocol::{Order, Report};
use super::setup;
use super::spawner::Spawners;
use crate::os::signals::signals_for_ranks;
use crate::session_directory::{self, removal, shared_memory};

const READ_SIZE: usize = 32 * 1024;

struct Server {
    spawners: Arc<Spawners>,
    signals: SignalFd,
    /// When each last came, by number.
    received: BTreeMap<i32, Instant>,
    daemon: Pid,
    directory: Option<PathBuf>,
    registered: BTreeMap<JobId, Vec<CleanupPath>>,
}

/// The keeper's whole life.
pub(super) fn run(
    orders: OwnedFd,
    reports: OwnedFd,
    held: Option<OwnedFd>,
    inherited: Limits,
) -> io::Result<()> {
    setup::detach([&orders, &reports].into_iter().chain(&held))?;
    let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
    let mut server = Server {
        signals: SignalFd::with_flags(&(signals_for_ranks() | Signal::SIGCHLD), flags)?,
        received: BTreeMap::new(),
        daemon: getppid(),
        spawners: Spawners::start(reports, inherited),
        directory: None,
        registered: BTreeMap::new(),
    };
    let served = server.serve(&orders);
    server.leave_nothing();
    served
}

impl Server {
    fn serve(&mut self, orders: &OwnedFd) -> io::Result<()> {
        let mut messages = Messages::up_to(u32::MAX as usize);
        let mut piece = vec![0; READ_SIZE];
        let mut deadline = None;
        loop {
            if self.wait(Some(orders), deadline)? {
                match read(orders, &mut piece)? {
                    0 => return Ok(()),
                    count => messages.buffer.extend_from_slice(&piece[..count]),
                }
                while let Some(order) = messages.decode()? {
                    self.apply(order)?;
                }
            }
            deadline = self.spawners.table().update();
        }
    }

    /// Waits for an order, a child's end or the deadline. True if there are orders to read.
    fn wait(&mut self, orders: Option<&OwnedFd>, deadline: Option<Instant>) -> io::Result<bool> {
        let timeout = deadline.map_or(PollTimeout::NONE, |deadline| {
            let left = deadline.saturating_duration_since(Instant::now());
            PollTimeout::try_from(left.as_millis() + 1).unwrap_or(PollTimeout::MAX)
        });
        let sources = [Some(self.signals.as_fd()), orders.map(AsFd::as_fd)];
        let mut watched: Vec<_> = (sources.into_iter().flatten())
            .map(|source| PollFd::new(source, PollFlags::POLLIN))
            .collect();
        poll(&mut watched, timeout)?;
        let ready = |index: usize| watched.get(index).and_then(PollFd::any) == Some(true);
        let (has_signals, has_orders) = (ready(0), ready(1));
        if has_signals {
            self.read_signals()?;
        }
        Ok(has_orders)
    }

    fn read_signals(&mut self) -> io::Result<()> {
        while let Some(info) = self.signals.read_signal()? {
            if info.ssi_signo == Signal::SIGINT as u32 && getppid() == self.daemon {
                // Slurm is ending the step. A daemon that stayed stopped would be killed with its
                // keeper, and nobody would clean up.
                let _ = kill(self.daemon, Signal::SIGCONT);
            }
            if info.ssi_signo != Signal::SIGCHLD as u32 {
                self.received.insert(info.ssi_signo as i32, Instant::now());
                self.spawners.report(&Report::Signaled((&info).into()));
            }
        }
        Ok(())
    }

    fn apply(&mut self, order: Order) -> io::Result<()> {
        match order {
            Order::Own(directory) => self.directory = directory.map(PathBuf::from),
            Order::Add(job, ranks, mark) => self.spawners.table().add(job, &ranks, mark),
            Order::Spawn(batch, images) => self.spawners.enqueue(*batch, images),
            Order::Signal(job, ranks, signal) => self.spawners.table().signal(job, &ranks, signal),
            Order::Relay(job, ranks, signal) => {
                // It may have come since the last wait.
                self.read_signals()?;
                if (self.received.get(&signal.0)).is_none_or(|at| at.elapsed() >= SAME_SIGNAL) {
                    self.spawners.table().signal(job, &ranks, signal);
                }
            }
            Order::Kill(job, orphans) => self.spawners.table().kill(job, orphans),
            Order::Clear(job, orphans) => self.spawners.table().clear(job, orphans),
            Order::Keep(job) => self.spawners.table().keep(job),
            Order::Register(job, paths) => self.registered.entry(job).or_default().extend(paths),
            Order::Unregister(job) => drop(self.registered.remove(&job)),
        }
        Ok(())
    }

    fn leave_nothing(mut self) {
        let kills_ranks = self.spawners.table().has_ranks();
        self.spawners.table().clear_all();
        loop {
            let deadline = self.spawners.table().update();
            if deadline.is_none() || self.wait(None, deadline).is_err() {
                break;
            }
        }
        for paths in self.registered.values() {
            removal::remove_registered(paths);
        }
        if kills_ranks {
            shared_memory::remove_unused();
        }
        if let Some(directory) = &self.directory {
            session_directory::remove(directory);
        }
        self.spawners.report(&Report::CleanedUp);
    }
}
