//! A thread that puts lines together and writes them, and may block for as long as it likes.
//!
//! Its clock runs only while it waits for output that could come. A line is therefore never taken
//! for a prompt because a slow reader held up the rest of it.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::files::{Blocking, NamedFiles};
use super::lines::{Chunk, Lines, Policy};
use super::style::Style;
use crate::report::terminal::ERASE_LINE;

/// Progress is reported at least once for this many bytes.
const BATCH: usize = 256 << 10;
/// Bytes a second that are taken in while much output waits behind a prompt.
const CONGESTED_RATE: f64 = 4e6;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Stdout,
    Stderr,
    File(PathBuf),
}

pub enum Task {
    Write(Target, Chunk),
    /// Bytes that are no line of anybody's. Even empty ones make a file exist.
    Verbatim(Target, &'static str),
    /// A line that stays at the bottom of a terminal until it is replaced, or is empty.
    Progress(Target, String),
    NewlineEchoed(Target),
    /// Write whatever is held back.
    Flush,
}

#[derive(Debug)]
pub struct WriteError {
    pub target: Target,
    pub error: io::Error,
}

pub struct Writer {
    style: Style,
    policy: Policy,
    /// How many writers of this process are at work, as opposed to waiting for it.
    working: Arc<AtomicUsize>,
    clock: Duration,
    lines: HashMap<Target, Lines>,
    /// The targets that have something to write, now or at a deadline.
    pending: HashSet<Target>,
    files: NamedFiles,
    /// The file that stands in for stdout or stderr.
    redirect: Option<PathBuf>,
    progress: Option<(Target, String)>,
    progress_drawn: Option<Target>,
}

impl Writer {
    pub fn new(
        style: Style,
        policy: Policy,
        working: Arc<AtomicUsize>,
        redirect: Option<PathBuf>,
    ) -> Self {
        Self {
            style,
            policy,
            working,
            clock: Duration::ZERO,
            lines: HashMap::new(),
            pending: HashSet::new(),
            files: NamedFiles::default(),
            redirect,
            progress: None,
            progress_drawn: None,
        }
    }

    /// Does a task on the caller's thread. The clock stands still, so no line is a prompt.
    pub fn perform(&mut self, task: Task) -> Result<(), WriteError> {
        self.take(task)?;
        self.write_ready()
    }

    /// Works until the tasks end or a write fails. `done` is told the count of each batch.
    pub fn run(mut self, tasks: &Receiver<Task>, done: impl Fn(u64)) -> Result<(), WriteError> {
        loop {
            let first = match self.wait(tasks) {
                Ok(task) => Some(task),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            };
            self.working.fetch_add(1, Ordering::Relaxed);
            let count = self.work(first.into_iter().chain(tasks.try_iter()));
            self.working.fetch_sub(1, Ordering::Relaxed);
            done(count?);
        }
    }

    fn wait(&mut self, tasks: &Receiver<Task>) -> Result<Task, RecvTimeoutError> {
        let deadlines = self.pending.iter().map(|it| self.lines[it].deadline());
        let Some(deadline) = deadlines.flatten().min() else {
            return Ok(tasks.recv()?);
        };
        let (began, timeout) = (Instant::now(), deadline.saturating_sub(self.clock));
        let task = tasks.recv_timeout(timeout);
        // The streams share their credit, so another writer's reader can hold up our ranks too.
        if self.working.load(Ordering::Relaxed) == 0 {
            self.clock += began.elapsed().min(timeout);
        }
        task
    }

    fn work(&mut self, tasks: impl Iterator<Item = Task>) -> Result<u64, WriteError> {
        let (mut count, mut size) = (0, 0);
        for task in tasks {
            count += 1;
            size += size_of::<Task>();
            if let Task::Write(_, chunk) = &task {
                size += chunk.bytes.len();
            }
            self.take(task)?;
            if size >= BATCH {
                break;
            }
        }
        self.write_ready()?;
        if self.pending.iter().any(|it| self.lines[it].is_congested()) {
            // To stop altogether would also stop the rank whose newline everybody waits for.
            let pause = Duration::from_secs_f64(size as f64 / CONGESTED_RATE);
            std::thread::sleep(pause);
            self.clock += pause;
        }
        Ok(count)
    }

    fn take(&mut self, task: Task) -> Result<(), WriteError> {
        let now = self.clock;
        match task {
            Task::Write(target, chunk) => self.lines_of(target).push(now, chunk),
            Task::NewlineEchoed(target) => self.lines_of(target).newline_echoed(),
            Task::Progress(target, text) => {
                self.progress = (!text.is_empty()).then_some((target, text));
            }
            Task::Verbatim(target, text) => {
                self.write_ready()?;
                self.write(&target, |file| file.write_all(text.as_bytes()))?;
            }
            Task::Flush => {
                self.progress = None;
                self.lines.values_mut().for_each(Lines::flush);
                self.write_ready()?;
                self.files.close_all()?;
            }
        }
        Ok(())
    }

    fn lines_of(&mut self, target: Target) -> &mut Lines {
        self.pending.insert(target.clone());
        let policy = self.policy;
        self.lines
            .entry(target)
            .or_insert_with(|| Lines::new(policy))
    }

    fn write_ready(&mut self) -> Result<(), WriteError> {
        if let Some(target) = self.progress_drawn.take() {
            self.write(&target, |file| file.write_all(ERASE_LINE.as_bytes()))?;
        }
        for target in std::mem::take(&mut self.pending) {
            let Some(lines) = self.lines.get_mut(&target) else {
                continue;
            };
            lines.tick(self.clock);
            let (pieces, style) = (lines.take_ready(), self.style);
            if lines.deadline().is_some() {
                self.pending.insert(target.clone());
            }
            if !pieces.is_empty() {
                self.write(&target, |file| style.write(&pieces, file))?;
            }
        }
        self.draw_progress()
    }

    fn draw_progress(&mut self) -> Result<(), WriteError> {
        let Some((target, text)) = self.progress.clone() else {
            return Ok(());
        };
        if self.lines.get(&target).is_none_or(Lines::is_at_line_start) {
            self.write(&target, |file| file.write_all(text.as_bytes()))?;
            self.progress_drawn = Some(target);
        }
        Ok(())
    }

    fn write(
        &mut self,
        target: &Target,
        write: impl FnOnce(&mut Blocking<'_>) -> io::Result<()>,
    ) -> Result<(), WriteError> {
        let redirect = self.redirect.clone().map(Target::File);
        let target = redirect.as_ref().unwrap_or(target);
        let written = match target {
            Target::Stdout => write(&mut Blocking(io::stdout().as_fd())),
            Target::Stderr => write(&mut Blocking(io::stderr().as_fd())),
            Target::File(path) => write(&mut Blocking(self.files.get(path)?.as_fd())),
        };
        written.map_err(|error| WriteError {
            target: target.clone(),
            error,
        })
    }
}
