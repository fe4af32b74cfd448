//! Work that may block, kept off the event loop.
//!
//! tokio's `spawn_blocking` panics when it gets no thread, and a job's ranks may well use up all
//! that `ulimit -u` or a cgroup allows.

use std::sync::{Arc, Mutex};
use std::{io, thread};

use tokio::sync::oneshot;

use crate::lock;

/// The outcome of work that goes on even if this is dropped.
pub(crate) struct BlockingTask<T>(oneshot::Receiver<T>);

impl<T: Send + 'static> BlockingTask<T> {
    /// For work that must not hold up the caller, whatever happens.
    pub fn try_start(work: impl FnOnce() -> T + Send + 'static) -> io::Result<Self> {
        let (tell, told) = oneshot::channel();
        thread::Builder::new().spawn(move || drop(tell.send(work())))?;
        Ok(Self(told))
    }

    /// If no thread is to be had, the caller does the work at once.
    pub fn start(work: impl FnOnce() -> T + Send + 'static) -> Self {
        let work = Arc::new(Mutex::new(Some(work)));
        let run = move || lock(&work).take().expect("it runs on one thread only")();
        Self::try_start(run.clone()).unwrap_or_else(|_| {
            let (tell, told) = oneshot::channel();
            drop(tell.send(run()));
            Self(told)
        })
    }

    pub async fn outcome(self) -> T {
        self.0.await.expect("the work has panicked")
    }
}
