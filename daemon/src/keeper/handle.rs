//! The daemon's connection to the keeper.

use std::cell::Cell;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, mem};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Keeper;
use super::protocol::{Delivery, Order, REPORT_SIZE, Report};
use crate::lock;
use crate::os::readiness::watch;
use crate::os::socket::Socket;

/// How long the keeper may take to kill what is left and remove the run's files.
const CLEAN_UP_LIMIT: Duration = Duration::from_secs(60);

pub(crate) struct KeeperHandle {
    /// It is reaped last of all, so that this stays its pid and the id of its session.
    pub pid: Pid,
    pub descriptor_limit: u64,
    pub orders: Arc<Orders>,
    reports: AsyncFd<OwnedFd>,
    stopping: Cell<bool>,
    has_cleaned_up: Cell<bool>,
    /// Set once no more reports will come.
    silent: CancellationToken,
}

impl KeeperHandle {
    pub fn new(keeper: Keeper) -> io::Result<Self> {
        Ok(Self {
            pid: keeper.pid,
            descriptor_limit: keeper.descriptor_limit,
            orders: Arc::new(Orders {
                socket: Socket::new(keeper.orders)?,
                queued: Mutex::default(),
            }),
            reports: watch(keeper.reports, Interest::READABLE)?,
            stopping: Cell::new(false),
            has_cleaned_up: Cell::new(false),
            silent: CancellationToken::new(),
        })
    }

    /// Passes on each report until the keeper has gone.
    pub async fn read_reports(&self, mut handle: impl FnMut(Delivery)) {
        let mut buffer = vec![0; REPORT_SIZE];
        loop {
            let receive = |socket: &OwnedFd| Report::receive(socket, &mut buffer);
            match self.reports.async_io(Interest::READABLE, receive).await {
                Ok(Some(Delivery {
                    report: Report::CleanedUp,
                    ..
                })) => break self.has_cleaned_up.set(true),
                Ok(Some(delivery)) => handle(delivery),
                Ok(None) | Err(_) => break,
            }
        }
        self.silent.cancel();
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.get()
    }

    /// Has the keeper clean up and exit. False if it did not clean up.
    pub async fn stop(&self) -> bool {
        self.stopping.set(true);
        let _ = kill(self.pid, Signal::SIGCONT);
        let cleaning = async {
            Arc::clone(&self.orders.socket).hang_up_when_written().await;
            self.silent.cancelled().await;
        };
        let _ = timeout(CLEAN_UP_LIMIT, cleaning).await;
        let _ = kill(self.pid, Signal::SIGKILL);
        if self.has_cleaned_up.get() {
            let _ = waitpid(self.pid, None);
        }
        self.has_cleaned_up.get()
    }
}

/// Any thread may give them.
pub(crate) struct Orders {
    socket: Arc<Socket>,
    queued: Mutex<Vec<u8>>,
}

impl Orders {
    pub fn send(&self, order: &Order) {
        self.queue(order);
        // The lock is held, so that no later order overtakes these.
        let mut queued = lock(&self.queued);
        self.socket.send(mem::take(&mut *queued).into());
    }

    /// It goes out with the next order, and so does not wake the keeper by itself.
    pub fn queue(&self, order: &Order) {
        match client::frame::encode(order) {
            Ok(frame) => lock(&self.queued).extend_from_slice(&frame),
            // Nothing could be relied on after a lost order. The keeper ends, and that is reported.
            Err(_) => self.socket.hang_up(),
        }
    }
}
