//! The daemon's connection to the keeper.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Keeper;
use super::protocol::{Delivery, Order, REPORT_SIZE, Report};
use crate::os::readiness::watch;
use crate::os::socket::Socket;

/// How long the keeper may take to kill what is left and remove the run's files.
const CLEAN_UP_LIMIT: Duration = Duration::from_secs(60);

pub(crate) struct KeeperHandle {
    /// It is reaped last of all, so that this stays its pid and the id of its session.
    pub pid: Pid,
    pub descriptor_limit: u64,
    orders: Rc<Socket>,
    queued: RefCell<Vec<u8>>,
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
            orders: Socket::new(keeper.orders)?,
            queued: RefCell::default(),
            reports: watch(keeper.reports, Interest::READABLE)?,
            stopping: Cell::new(false),
            has_cleaned_up: Cell::new(false),
            silent: CancellationToken::new(),
        })
    }

    pub fn order(&self, order: &Order) {
        self.queue(order);
        self.orders.send(self.queued.take().into());
    }

    /// It goes out with the next order, and so does not wake the keeper by itself.
    pub fn queue(&self, order: &Order) {
        match client::frame::encode(order) {
            Ok(frame) => self.queued.borrow_mut().extend_from_slice(&frame),
            // Nothing could be relied on after a lost order. The keeper ends, and that is reported.
            Err(_) => self.orders.hang_up(),
        }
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
            Rc::clone(&self.orders).hang_up_when_written().await;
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
