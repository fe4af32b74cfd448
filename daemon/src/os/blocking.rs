//! Work that may block, kept off the event loop.
//!
//! tokio's `spawn_blocking` panics when it gets no thread, and a job's ranks may well use up all
//! that `ulimit -u` or a cgroup allows.

use std::sync::{Arc, Mutex, mpsc};
use std::{io, thread};

use tokio::sync::oneshot;

use crate::lock;

type Work = Box<dyn FnOnce() + Send>;

/// A few threads stay for the next tasks, since every job needs one.
static IDLE_THREADS: Mutex<Vec<mpsc::Sender<Work>>> = Mutex::new(Vec::new());
const MOST_IDLE: usize = 4;

/// The outcome of work that goes on even if this is dropped.
pub(crate) struct BlockingTask<T>(oneshot::Receiver<T>);

impl<T: Send + 'static> BlockingTask<T> {
    /// For work that must not hold up the caller, whatever happens.
    pub fn try_start(work: impl FnOnce() -> T + Send + 'static) -> io::Result<Self> {
        let idle = lock(&IDLE_THREADS).pop();
        let thread = idle.map_or_else(start_thread, Ok)?;
        let (sender, outcome) = oneshot::channel();
        let _ = thread.clone().send(Box::new(move || {
            let outcome = work();
            let mut idle = lock(&IDLE_THREADS);
            idle.push(thread);
            idle.truncate(MOST_IDLE);
            drop(idle);
            drop(sender.send(outcome));
        }));
        Ok(Self(outcome))
    }

    /// If no thread is to be had, the caller does the work at once.
    pub fn start(work: impl FnOnce() -> T + Send + 'static) -> Self {
        let work = Arc::new(Mutex::new(Some(work)));
        let run = move || lock(&work).take().expect("it runs on one thread only")();
        Self::try_start(run.clone()).unwrap_or_else(|_| {
            let (sender, outcome) = oneshot::channel();
            drop(sender.send(run()));
            Self(outcome)
        })
    }

    pub async fn outcome(self) -> T {
        self.0.await.expect("the work has panicked")
    }
}

/// It ends when the sender is dropped.
fn start_thread() -> io::Result<mpsc::Sender<Work>> {
    let (sender, queue) = mpsc::channel::<Work>();
    thread::Builder::new().spawn(move || queue.into_iter().for_each(|work| work()))?;
    Ok(sender)
}
