//! Keeps whole the lines of streams that share one file. No I/O and no clock.
//!
//! An unfinished line is held back until its newline comes. If the file falls quiet first, the
//! line is taken for a prompt: it is shown, and the other streams wait for its end. After a
//! timeout, a newline is put in. That newline is the only byte ever added.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use client::{Channel, ProcId};
use memchr::{memchr, memrchr};

/// The longest line that is kept whole.
pub const LINE_LIMIT: usize = 1 << 20;
/// Once unfinished lines hold `HELD_LIMIT` bytes in all, the longest is this.
const REDUCED_LINE_LIMIT: usize = 64 << 10;
const HELD_LIMIT: usize = 8 << 20;
/// With this much waiting behind a prompt, the ranks should be slowed.
const CONGESTED: usize = 1 << 20;
/// With this much, the prompt is broken off.
const WAITING_LIMIT: usize = 8 << 20;
const QUIET: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Source {
    Rank(ProcId, Channel),
    Launcher,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chunk {
    pub source: Source,
    /// The tag and timestamp of each line that starts in this chunk.
    pub label: Bytes,
    /// Empty bytes end the stream.
    pub bytes: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Text {
        chunk: Chunk,
        starts_line: bool,
    },
    /// Ends a line that its stream left open.
    Break,
}

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// With 0, nothing is held back.
    pub line_limit: usize,
    /// How long one stream waits for the end of another's prompt.
    pub timeout: Duration,
    /// A label needs a line's start, so even a line past the limit is broken off for it.
    pub labelled: bool,
}

/// The file's last line, while it has no newline.
struct OpenLine {
    source: Source,
    length: usize,
    /// When it was shown as a prompt, if others have to wait for it.
    reserved: Option<Duration>,
}

struct Unfinished {
    since: Duration,
    label: Bytes,
    bytes: Vec<u8>,
}

pub struct Lines {
    policy: Policy,
    ready: Vec<Piece>,
    open: Option<OpenLine>,
    unfinished: HashMap<Source, Unfinished>,
    by_age: BTreeSet<(Duration, Source)>,
    held: usize,
    /// Streams whose present line is past the limit, and passes as it comes.
    overlong: HashSet<Source>,
    waiting: VecDeque<(Duration, Chunk)>,
    waiting_size: usize,
    last_input: Duration,
}

impl Chunk {
    fn split_to(&mut self, at: usize) -> Self {
        Self {
            source: self.source,
            label: self.label.clone(),
            bytes: self.bytes.split_to(at),
        }
    }

    /// Takes the bytes up to and with the first newline, or all of them.
    fn split_line(&mut self) -> Self {
        self.split_to(memchr(b'\n', &self.bytes).map_or(self.bytes.len(), |at| at + 1))
    }

    fn ends_line(&self) -> bool {
        self.bytes.ends_with(b"\n")
    }
}

impl Lines {
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            ready: Vec::new(),
            open: None,
            unfinished: HashMap::new(),
            by_age: BTreeSet::new(),
            held: 0,
            overlong: HashSet::new(),
            waiting: VecDeque::new(),
            waiting_size: 0,
            last_input: Duration::ZERO,
        }
    }

    pub fn push(&mut self, now: Duration, mut chunk: Chunk) {
        self.last_input = now;
        let source = chunk.source;
        if chunk.bytes.is_empty() {
            return self.end(now, source);
        }
        if self.prompter() == Some(source) {
            self.continue_prompt(chunk.split_line());
        } else if self.overlong.contains(&source) {
            let rest_of_line = chunk.split_line();
            if rest_of_line.ends_line() {
                self.overlong.remove(&source);
            }
            self.offer(now, rest_of_line);
        }
        if let Some(last) = memrchr(b'\n', &chunk.bytes) {
            let start = self.take_unfinished(source);
            self.offer_together(now, start.into_iter().chain([chunk.split_to(last + 1)]));
        }
        if !chunk.bytes.is_empty() {
            self.hold(now, chunk);
        }
    }

    /// When `tick` has something to do.
    pub fn deadline(&self) -> Option<Duration> {
        let timeout = self.policy.timeout;
        let oldest = self.by_age.first().map(|&(since, _)| since);
        let Some(reserved) = self.open.as_ref().and_then(|open| open.reserved) else {
            return oldest.map(|since| (since + timeout).min(self.last_input + QUIET));
        };
        let whole = self.waiting.front().map(|&(since, _)| since);
        let first = whole.into_iter().chain(oldest).min()?;
        Some(first.max(reserved) + timeout)
    }

    pub fn tick(&mut self, now: Duration) {
        while self.deadline().is_some_and(|deadline| deadline <= now) {
            if self.prompter().is_some() {
                self.release();
            } else if let Some(prompt) = self.take_oldest() {
                self.emit(prompt);
                if let Some(open) = &mut self.open {
                    open.reserved = Some(now);
                }
            }
        }
    }

    /// The terminal has echoed a newline, which ended whatever line was open.
    pub fn newline_echoed(&mut self) {
        self.open = None;
        self.release();
    }

    /// Lets go of everything.
    pub fn flush(&mut self) {
        self.release();
        while let Some(chunk) = self.take_oldest() {
            self.emit(chunk);
        }
    }

    pub fn take_ready(&mut self) -> Vec<Piece> {
        std::mem::take(&mut self.ready)
    }

    pub fn is_congested(&self) -> bool {
        self.waiting_size > CONGESTED
    }

    pub fn is_at_line_start(&self) -> bool {
        self.open.is_none()
    }

    fn prompter(&self) -> Option<Source> {
        let open = self.open.as_ref()?;
        open.reserved.map(|_| open.source)
    }

    fn continue_prompt(&mut self, chunk: Chunk) {
        self.emit(chunk);
        match &self.open {
            Some(open) if open.length <= self.policy.line_limit => return,
            Some(open) => drop(self.overlong.insert(open.source)),
            None => {}
        }
        self.release();
    }

    fn end(&mut self, now: Duration, source: Source) {
        if self.prompter() == Some(source) {
            self.release();
        }
        self.overlong.remove(&source);
        if let Some(last_line) = self.take_unfinished(source) {
            self.offer(now, last_line);
        }
    }

    fn hold(&mut self, now: Duration, chunk: Chunk) {
        let source = chunk.source;
        let limit = if self.held > HELD_LIMIT {
            self.policy.line_limit.min(REDUCED_LINE_LIMIT)
        } else {
            self.policy.line_limit
        };
        let so_far = self.unfinished.get(&source).map_or(0, |it| it.bytes.len());
        if so_far + chunk.bytes.len() > limit {
            self.overlong.insert(source);
            let start = self.take_unfinished(source);
            return self.offer_together(now, start.into_iter().chain([chunk]));
        }
        let line = self.unfinished.entry(source).or_insert_with(|| Unfinished {
            since: now,
            label: chunk.label,
            bytes: Vec::new(),
        });
        // A copy, since a slice would keep the whole of a large read alive.
        line.bytes.extend_from_slice(&chunk.bytes);
        self.by_age.insert((line.since, source));
        self.held += chunk.bytes.len();
    }

    fn take_unfinished(&mut self, source: Source) -> Option<Chunk> {
        let line = self.unfinished.remove(&source)?;
        self.by_age.remove(&(line.since, source));
        self.held -= line.bytes.len();
        Some(Chunk {
            source,
            label: line.label,
            bytes: line.bytes.into(),
        })
    }

    fn take_oldest(&mut self) -> Option<Chunk> {
        let &(_, source) = self.by_age.first()?;
        self.take_unfinished(source)
    }

    fn offer(&mut self, now: Duration, chunk: Chunk) {
        self.offer_together(now, [chunk]);
    }

    fn offer_together(&mut self, now: Duration, chunks: impl IntoIterator<Item = Chunk>) {
        for chunk in chunks {
            if self.prompter().is_some() {
                self.waiting_size += chunk.bytes.len() + chunk.label.len() + size_of::<Chunk>();
                self.waiting.push_back((now, chunk));
            } else {
                self.emit(chunk);
            }
        }
        if self.waiting_size > WAITING_LIMIT {
            self.release();
        }
    }

    /// Ends the wait for a prompt.
    fn release(&mut self) {
        if let Some(open) = &mut self.open {
            open.reserved = None;
        }
        self.waiting_size = 0;
        for (_, chunk) in std::mem::take(&mut self.waiting) {
            self.emit(chunk);
        }
    }

    fn emit(&mut self, chunk: Chunk) {
        let continued = match self.open.take() {
            Some(open) if open.source == chunk.source => Some(open),
            Some(open) => {
                if self.must_break(&open, chunk.source) {
                    self.ready.push(Piece::Break);
                }
                None
            }
            None => None,
        };
        let starts_line = continued.is_none();
        if !chunk.ends_line() {
            let mut open = continued.unwrap_or(OpenLine {
                source: chunk.source,
                length: 0,
                reserved: None,
            });
            // What is left of a line past the limit is past the limit too.
            let overlong = self.overlong.contains(&chunk.source);
            let added = if overlong {
                usize::MAX
            } else {
                chunk.bytes.len()
            };
            open.length = open.length.saturating_add(added);
            self.open = Some(open);
        }
        self.ready.push(Piece::Text { chunk, starts_line });
    }

    /// What is past the limit is likely no text, and a newline would corrupt it.
    fn must_break(&self, open: &OpenLine, next: Source) -> bool {
        open.length <= self.policy.line_limit || self.policy.labelled || next == Source::Launcher
    }
}

#[cfg(test)]
mod tests;
