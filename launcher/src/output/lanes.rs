//! The writers' threads, and the account of what they have yet to write.
//!
//! stdout, stderr and the named files each have a lane, so a stalled stdout does not keep a report
//! from stderr. A lane's thread starts with its first task.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::lines::Policy;
use super::style::Style;
use super::writer::{Target, Task, WriteError, Writer};

const COUNT: usize = 3;

/// News from a writer's thread, for `Output::written`.
#[derive(Debug)]
pub struct Written {
    lane: usize,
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

struct Lane {
    state: State,
    given: u64,
    done: u64,
    /// When it last finished a task, or got one while it had none.
    moved: Instant,
}

pub struct Lanes {
    lanes: [Lane; COUNT],
    /// For each notice that is not yet consumed, the tasks that each lane had by then.
    unconsumed: VecDeque<[u64; COUNT]>,
    working: Arc<AtomicUsize>,
    notify: Notify,
    /// The files that stand in for stdout and stderr.
    redirect: Option<[PathBuf; 2]>,
}

fn index(target: &Target) -> usize {
    match target {
        Target::Stdout => 0,
        Target::Stderr => 1,
        Target::File(_) => 2,
    }
}

impl Lane {
    fn has_done(&self, tasks: u64) -> bool {
        self.done >= tasks || matches!(self.state, State::Closed)
    }

    fn is_idle(&self) -> bool {
        self.has_done(self.given)
    }

    fn give(&mut self, task: Task) -> Result<(), WriteError> {
        if self.is_idle() {
            self.moved = Instant::now();
        }
        match &mut self.state {
            State::Open(tasks) => {
                self.given += 1;
                // A writer that has gone has said why.
                let _ = tasks.send(task);
            }
            State::Inline(writer) => writer.perform(task)?,
            State::Unused | State::Closed => {}
        }
        Ok(())
    }
}

impl Lanes {
    pub fn new(notify: Notify, redirect: Option<[PathBuf; 2]>) -> Self {
        Self {
            lanes: std::array::from_fn(|_| Lane {
                state: State::Unused,
                given: 0,
                done: 0,
                moved: Instant::now(),
            }),
            unconsumed: VecDeque::new(),
            working: Arc::default(),
            notify,
            redirect,
        }
    }

    /// `manner` is asked only when the target's lane starts.
    pub fn give(
        &mut self,
        target: Target,
        task: impl FnOnce(Target) -> Task,
        manner: impl FnOnce(&Target) -> (Style, Policy),
    ) {
        let lane = index(&target);
        if matches!(self.lanes[lane].state, State::Unused) {
            let (style, policy) = manner(&target);
            self.start(&target, Writer::new(style, policy, self.working.clone()));
        }
        self.give_to(lane, task(target));
    }

    fn give_to(&mut self, lane: usize, task: Task) {
        if let Err(error) = self.lanes[lane].give(task) {
            self.lanes[lane].state = State::Closed;
            let tasks = Err(error);
            (self.notify)(Written { lane, tasks });
        }
    }

    fn start(&mut self, target: &Target, writer: Writer) {
        if let Some(files) = &self.redirect {
            let writer = writer.redirected(files.get(index(target)).cloned());
            self.lanes[index(target)].state = State::Inline(Box::new(writer));
            return;
        }
        let (sender, tasks) = mpsc::channel();
        let (lane, notify) = (index(target), self.notify.clone());
        let (hand_over, handed) = mpsc::channel::<Writer>();
        let started = std::thread::Builder::new().spawn(move || {
            let tell = |tasks| notify(Written { lane, tasks });
            if let Ok(writer) = handed.recv()
                && let Err(error) = writer.run(&tasks, |count| tell(Ok(count)))
            {
                tell(Err(error));
            }
        });
        self.lanes[lane].state = match started {
            Ok(_) => {
                let _ = hand_over.send(writer);
                State::Open(sender)
            }
            // Otherwise the report that names the limit on processes would be lost to that limit.
            Err(_) => State::Inline(Box::new(writer)),
        };
    }

    pub fn flush(&mut self) {
        (0..COUNT).for_each(|lane| self.give_to(lane, Task::Flush));
    }

    pub fn written(&mut self, written: Written) -> Result<(), WriteError> {
        let lane = &mut self.lanes[written.lane];
        lane.moved = Instant::now();
        lane.done += written.tasks.inspect_err(|_| lane.state = State::Closed)?;
        Ok(())
    }

    /// A notice counts as consumed when all tasks given so far are done.
    pub fn mark_notice(&mut self) {
        self.unconsumed
            .push_back(self.lanes.each_ref().map(|lane| lane.given));
    }

    /// The notices that were consumed since the last call. They are counted in order, because the
    /// head takes each for the oldest.
    pub fn take_consumed(&mut self) -> u32 {
        let done = |marks: &&[u64; COUNT]| {
            std::iter::zip(&self.lanes, *marks).all(|(lane, &tasks)| lane.has_done(tasks))
        };
        let count = self.unconsumed.iter().take_while(done).count();
        self.unconsumed.drain(..count);
        count as u32
    }

    pub fn is_idle(&self) -> bool {
        self.lanes.iter().all(Lane::is_idle)
    }

    /// Gives up each lane that has not moved for its patience, counted from `since` at the
    /// earliest. Returns whether there was one, and when to look again.
    pub fn give_up_stalled(
        &mut self,
        now: Instant,
        since: Instant,
        streams: Duration,
        files: Duration,
    ) -> (bool, Option<Instant>) {
        let (mut gave_up, mut next) = (false, None);
        for (lane, patience) in self.lanes.iter_mut().zip([streams, streams, files]) {
            if lane.is_idle() {
                continue;
            }
            let deadline = lane.moved.max(since) + patience;
            if deadline <= now {
                lane.state = State::Closed;
                gave_up = true;
            } else {
                next = Some(next.map_or(deadline, |other| deadline.min(other)));
            }
        }
        (gave_up, next)
    }
}
