//! A client's connection to the head, over any transport.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{io, thread};

use crate::{Notice, Request};

/// The half of a transport that carries requests.
pub trait Requests: Send + Sync + 'static {
    /// It never waits for the head. If the connection has closed, the other half says so.
    fn send(&self, request: Request);
    /// As `send`, and the head need wake only once.
    fn send_all(&self, requests: Vec<Request>) {
        requests.into_iter().for_each(|request| self.send(request));
    }
    /// Tells the head that the client has gone, and ends the other half.
    fn close(&self);
}

/// The half of a transport that carries notices.
pub trait Notices: Send + 'static {
    /// The next notice, or `None` if the timeout passes first.
    fn recv(&mut self, timeout: Option<Duration>) -> Result<Option<Notice>, Disconnected>;
}

/// Sends requests from any thread.
pub type Sender = Arc<dyn Requests>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the connection to the head has closed")]
pub struct Disconnected;

pub struct Connection {
    requests: CloseOnDrop,
    notices: Box<dyn Notices>,
}

/// Dropping it tells the head that the client has gone.
#[must_use]
pub struct CloseOnDrop(Sender);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Connection {
    pub fn new(requests: impl Requests, notices: impl Notices) -> Self {
        Self {
            requests: CloseOnDrop(Arc::new(requests)),
            notices: Box::new(notices),
        }
    }

    pub fn sender(&self) -> Sender {
        self.requests.0.clone()
    }

    /// The next notice, or `None` if the timeout passes first.
    pub fn recv(&mut self, timeout: Option<Duration>) -> Result<Option<Notice>, Disconnected> {
        self.notices.recv(timeout)
    }

    /// Calls `deliver` with each notice up to the last, from another thread.
    pub fn forward(
        self,
        mut deliver: impl FnMut(Result<Notice, Disconnected>) + Send + 'static,
    ) -> io::Result<CloseOnDrop> {
        let Self {
            requests,
            mut notices,
        } = self;
        thread::Builder::new().spawn(move || {
            while let Some(heard) = notices.recv(None).transpose() {
                let is_last = matches!(heard, Err(_) | Ok(Notice::Finished(_)));
                deliver(heard);
                if is_last {
                    break;
                }
            }
        })?;
        Ok(requests)
    }
}

/// From a head in this process.
impl Notices for Receiver<Notice> {
    fn recv(&mut self, timeout: Option<Duration>) -> Result<Option<Notice>, Disconnected> {
        match self.recv_timeout(timeout.unwrap_or(Duration::MAX)) {
            Ok(notice) => Ok(Some(notice)),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(Disconnected),
        }
    }
}
