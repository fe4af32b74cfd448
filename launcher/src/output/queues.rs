//! The writers' threads, and their queues of tasks.
//!
//! stdout, stderr and the named files each have a queue, so a stalled stdout does not keep a report
//! from stderr. A queue's thread starts with its first task.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::lines::Policy;
use super::style::Style;
use super::writer::{Target, Task, WriteError, Writer};

const COUNT: usize = 3;

/// A result from a writer's thread, for `Output::written`.
#[derive(Debug)]
pub struct Written {
    queue: usize,
    tasks: Result<u64, WriteError>,
}

pub type Notify = Arc<dyn Fn(Written) + Send + Sync>;

enum State {
    Unused,
    Open(mpsc::Sender<Task>),
    /// It has no thread, since it writes only to files that nobody watches, or could get none.
    Inline(Box<Writer>),
    /// It failed or was given up. Its tasks are dropped.
    Closed,
}

struct Queue {
    state: State,
    submitted: u64,
    done: u64,
    /// When it last finished a task, or got one while it had none.
    last_progress: Instant,
}

pub struct Queues {
    queues: [Queue; COUNT],
    /// For each notice that is not yet consumed, the tasks that each queue had by then.
    unconsumed: VecDeque<[u64; COUNT]>,
    working: Arc<AtomicUsize>,
    notify: Notify,
    /// The files that stand in for stdout and stderr.
    redirect: Option<[PathBuf; 2]>,
}

pub fn index(target: &Target) -> usize {
    match target {
        Target::Stdout => 0,
        Target::Stderr => 1,
        Target::File(_) => 2,
    }
}

impl Queue {
    fn has_done(&self, tasks: u64) -> bool {
        self.done >= tasks || matches!(self.state, State::Closed)
    }

    fn is_idle(&self) -> bool {
        self.has_done(self.submitted)
    }

    fn submit(&mut self, task: Task) -> Result<(), WriteError> {
        if self.is_idle() {
            self.last_progress = Instant::now();
        }
        match &mut self.state {
            State::Open(tasks) => {
                self.submitted += 1;
                // A writer that has gone has said why.
                let _ = tasks.send(task);
            }
            State::Inline(writer) => writer.perform(task)?,
            State::Unused | State::Closed => {}
        }
        Ok(())
    }
}

impl Queues {
    pub fn new(notify: Notify, redirect: Option<[PathBuf; 2]>) -> Self {
        Self {
            queues: std::array::from_fn(|_| Queue {
                state: State::Unused,
                submitted: 0,
                done: 0,
                last_progress: Instant::now(),
            }),
            unconsumed: VecDeque::new(),
            working: Arc::default(),
            notify,
            redirect,
        }
    }

    pub fn is_started(&self, target: &Target) -> bool {
        !matches!(self.queues[index(target)].state, State::Unused)
    }

    pub fn submit(&mut self, queue: usize, task: Task) {
        if let Err(error) = self.queues[queue].submit(task) {
            self.queues[queue].state = State::Closed;
            let tasks = Err(error);
            (self.notify)(Written { queue, tasks });
        }
    }

    pub fn start(&mut self, target: &Target, style: Style, policy: Policy) {
        let queue = index(target);
        let redirect = self.redirect.as_ref().and_then(|files| files.get(queue));
        let writer = || Writer::new(style, policy, self.working.clone(), redirect.cloned());
        // Without a thread, the report that names the limit on processes must still be written.
        let thread = self.redirect.is_none().then(|| self.spawn(queue, writer()));
        self.queues[queue].state = match thread {
            Some(Ok(sender)) => State::Open(sender),
            _ => State::Inline(Box::new(writer())),
        };
    }

    fn spawn(&self, queue: usize, writer: Writer) -> std::io::Result<mpsc::Sender<Task>> {
        let (sender, tasks) = mpsc::channel();
        let notify = self.notify.clone();
        std::thread::Builder::new().spawn(move || {
            let tell = |tasks| notify(Written { queue, tasks });
            if let Err(error) = writer.run(&tasks, |count| tell(Ok(count))) {
                tell(Err(error));
            }
        })?;
        Ok(sender)
    }

    pub fn flush(&mut self) {
        (0..COUNT).for_each(|queue| self.submit(queue, Task::Flush));
    }

    pub fn written(&mut self, written: Written) -> Result<(), WriteError> {
        let queue = &mut self.queues[written.queue];
        queue.last_progress = Instant::now();
        queue.done += written.tasks.inspect_err(|_| queue.state = State::Closed)?;
        Ok(())
    }

    /// A notice counts as consumed when all tasks submitted so far are done.
    pub fn mark_notice(&mut self) {
        self.unconsumed
            .push_back(self.queues.each_ref().map(|queue| queue.submitted));
    }

    /// The notices that were consumed since the last call. They are counted in order, because the
    /// head takes each for the oldest.
    pub fn take_consumed(&mut self) -> u32 {
        let done = |marks: &&[u64; COUNT]| {
            std::iter::zip(&self.queues, *marks).all(|(queue, &tasks)| queue.has_done(tasks))
        };
        let count = self.unconsumed.iter().take_while(done).count();
        self.unconsumed.drain(..count);
        count as u32
    }

    pub fn is_idle(&self) -> bool {
        self.queues.iter().all(Queue::is_idle)
    }

    /// Gives up each queue that has been stalled for its timeout, counted from `since` at the
    /// earliest. Returns whether there was one, and when to look again.
    pub fn give_up_stalled(
        &mut self,
        now: Instant,
        since: Instant,
        streams: Duration,
        files: Duration,
    ) -> (bool, Option<Instant>) {
        let (mut gave_up, mut next) = (false, None);
        for (queue, timeout) in self.queues.iter_mut().zip([streams, streams, files]) {
            if queue.is_idle() {
                continue;
            }
            let deadline = queue.last_progress.max(since) + timeout;
            if deadline <= now {
                queue.state = State::Closed;
                gave_up = true;
            } else {
                next = Some(next.map_or(deadline, |other| deadline.min(other)));
            }
        }
        (gave_up, next)
    }
}
