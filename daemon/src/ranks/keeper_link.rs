//! The daemon's end of its talk with the keeper.

use std::cell::Cell;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::time::timeout;
use tokio_util::codec::Encoder;
use tokio_util::sync::CancellationToken;

use crate::keeper::Keeper;
use crate::keeper::protocol::{Delivery, Order, REPORT_SIZE, Report, order_codec};
use crate::os::readiness::watch;
use crate::os::socket::Socket;

/// How long the keeper may take to kill what is left and remove the run's files.
const CLEAN_UP_LIMIT: Duration = Duration::from_secs(60);

pub(super) struct KeeperLink {
    /// It is reaped last of all, so that this stays its pid and the id of its session.
    pub pid: Pid,
    pub descriptor_limit: u64,
    orders: Rc<Socket>,
    reports: AsyncFd<OwnedFd>,
    dismissed: Cell<bool>,
    has_cleaned_up: Cell<bool>,
    /// Set once no more reports will come.
    silent: CancellationToken,
}

impl KeeperLink {
    pub fn new(keeper: Keeper) -> io::Result<Self> {
        Ok(Self {
            pid: keeper.pid,
            descriptor_limit: keeper.descriptor_limit,
            orders: Socket::new(keeper.orders)?,
            reports: watch(keeper.reports, Interest::READABLE)?,
            dismissed: Cell::new(false),
            has_cleaned_up: Cell::new(false),
            silent: CancellationToken::new(),
        })
    }

    pub fn order(&self, order: &Order) {
        let mut frame = BytesMut::new();
        let framed = (postcard::to_stdvec(order).map_err(io::Error::other))
            .and_then(|bytes| order_codec().encode(Bytes::from(bytes), &mut frame));
        match framed {
            Ok(()) => self.orders.send(frame.freeze()),
            // Nothing could be relied on after a lost order. The keeper ends, and that is reported.
            Err(_) => self.orders.hang_up(),
        }
    }

    /// Passes on each report until the keeper has gone.
    pub async fn follow(&self, mut hear: impl FnMut(Delivery)) {
        let mut buffer = vec![0; REPORT_SIZE];
        loop {
            let receive = |socket: &OwnedFd| Report::receive(socket, &mut buffer);
            match self.reports.async_io(Interest::READABLE, receive).await {
                Ok(Some(Delivery {
                    report: Report::CleanedUp,
                    ..
                })) => break self.has_cleaned_up.set(true),
                Ok(Some(delivery)) => hear(delivery),
                Ok(None) | Err(_) => break,
            }
        }
        self.silent.cancel();
    }

    pub fn is_dismissed(&self) -> bool {
        self.dismissed.get()
    }

    /// Has the keeper clean up and exit. `None` if it did not clean up.
    pub async fn dismiss(&self) -> Option<Leaving> {
        self.dismissed.set(true);
        let _ = kill(self.pid, Signal::SIGCONT);
        let farewell = async {
            self.orders.backlog_at_most(0).await;
            self.orders.hang_up();
            self.silent.cancelled().await;
        };
        let _ = timeout(CLEAN_UP_LIMIT, farewell).await;
        let _ = kill(self.pid, Signal::SIGKILL);
        self.has_cleaned_up.get().then(|| Leaving(self.pid))
    }
}

/// A keeper whose work is done. Dropping this reaps it, so drop it last: an exit takes a while.
pub(crate) struct Leaving(Pid);

impl Drop for Leaving {
    fn drop(&mut self) {
        let _ = waitpid(self.0, None);
    }
}
