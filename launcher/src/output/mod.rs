//! The ranks' output, on its way to the launcher's streams and to files.
//!
//! `Output` routes and labels, and never blocks. The `queues` each have a `writer` thread, which
//! keeps `lines` whole and writes them in a `style`.

mod files;
mod lines;
mod names;
mod options;
mod pattern;
mod queues;
mod style;
mod writer;
pub mod xml;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use client::{Cause, Channel, JobId, Notice, ProcId, Rank};

pub use files::wait_for;
pub use options::{FileOptions, Layout, OutputOptions, Tag};
pub use pattern::Pattern;
pub use queues::Written;

use crate::report::terminal;
use lines::{Chunk, LINE_LIMIT, Policy, Source};
use names::Names;
use queues::Queues;
use style::Style;
use writer::{Target, Task, WriteError};

/// How long lines wait for the end of a prompt, where someone watches and where nobody does.
const TERMINAL_PROMPT_TIMEOUT: Duration = Duration::from_millis(500);
const FILE_PROMPT_TIMEOUT: Duration = Duration::from_secs(3);

/// The status of a program that SIGPIPE has ended.
pub const READER_GONE: u8 = 141;

pub struct Output {
    options: OutputOptions,
    names: Names,
    queues: Queues,
    /// stdout and stderr are one file, so their lines have to be kept apart too.
    joined: bool,
    is_redirected: bool,
    shows_progress: bool,
}

impl Output {
    /// `notify` is called from other threads, and its argument belongs to `written`.
    ///
    /// With `redirect`, those files stand in for stdout and stderr, and writing to them blocks.
    pub fn new(
        options: &OutputOptions,
        redirect: Option<[PathBuf; 2]>,
        notify: impl Fn(Written) + Send + Sync + 'static,
    ) -> Self {
        let mut output = Self {
            options: options.clone(),
            names: Names::new(),
            joined: redirect.is_none() && files::streams_are_joined(),
            is_redirected: redirect.is_some(),
            queues: Queues::new(Arc::new(notify), redirect),
            shows_progress: false,
        };
        if options.xml {
            output.submit(Target::Stdout, |to| Task::Verbatim(to, "<mpirun>\n"));
        }
        output
    }

    /// Takes every notice, since labels and file names depend on several kinds.
    pub fn note(&mut self, notice: &Notice) {
        self.names.note(notice);
        match notice {
            Notice::Mapped { job, size, .. } => self.create_files(*job, *size),
            Notice::Output {
                proc,
                channel,
                bytes,
            } => self.route(*proc, *channel, bytes),
            _ => {}
        }
    }

    /// Writes the launcher's own lines.
    pub fn write_message(&mut self, channel: Channel, text: impl Into<Bytes>) {
        let mut bytes = text.into();
        if bytes.is_empty() {
            return;
        }
        if !bytes.ends_with(b"\n") {
            bytes = [&bytes[..], b"\n"].concat().into();
        }
        let chunk = Chunk {
            source: Source::Launcher,
            label: Bytes::new(),
            bytes,
        };
        self.submit(self.stream(channel), |to| Task::Write(to, chunk));
    }

    /// Whether the launcher's own lines may have colour.
    pub fn has_colour(&self) -> bool {
        !self.is_redirected && !self.options.xml && terminal::has_colour()
    }

    /// Replaces the progress line, if stderr is a terminal. Empty text removes it.
    pub fn show_progress(&mut self, text: String) {
        let wanted = !text.is_empty() && !self.is_redirected && terminal::can_redraw();
        if std::mem::replace(&mut self.shows_progress, wanted) || wanted {
            self.submit(self.stream(Channel::Stderr), |to| Task::Progress(to, text));
        }
    }

    /// The user has typed a line, and the terminal has echoed it.
    pub fn newline_echoed(&mut self) {
        for channel in [Channel::Stdout, Channel::Stderr] {
            let target = self.stream(channel);
            if is_terminal(&target) {
                self.submit(target, Task::NewlineEchoed);
            }
        }
    }

    /// Lets go of what is held back. It has been written once `is_idle`.
    pub fn finish(&mut self) {
        self.queues.flush();
        if self.options.xml {
            self.submit(Target::Stdout, |to| Task::Verbatim(to, "</mpirun>\n"));
        }
    }

    /// An error is the cause for which the job has to end.
    pub fn written(&mut self, written: Written) -> Result<(), Cause> {
        self.queues.written(written).map_err(cause)
    }

    /// A notice counts as consumed once all that came before this call has been written.
    pub fn mark_notice(&mut self) {
        self.queues.mark_notice();
    }

    /// The count for the next `Request::Consumed`.
    pub fn take_consumed(&mut self) -> u32 {
        self.queues.take_consumed()
    }

    pub fn is_idle(&self) -> bool {
        self.queues.is_idle()
    }

    /// From now on drops the output for any stream, or for the files, that has been stalled that
    /// long. Returns whether there was one, and when to call again.
    pub fn give_up_stalled(
        &mut self,
        since: Instant,
        streams: Duration,
        files: Duration,
    ) -> (bool, Option<Instant>) {
        self.queues
            .give_up_stalled(Instant::now(), since, streams, files)
    }

    /// Scripts expect both files of every rank, also of one that wrote nothing.
    fn create_files(&mut self, job: JobId, size: u32) {
        if self.options.files.is_none() || self.options.patterns().next().is_some() {
            return;
        }
        for rank in (0..size).map(Rank) {
            for channel in [Channel::Stdout, Channel::Stderr] {
                if let Some(file) = self.file(ProcId { job, rank }, channel) {
                    self.submit(file, |to| Task::Verbatim(to, ""));
                }
            }
        }
    }

    fn route(&mut self, proc: ProcId, channel: Channel, bytes: &Bytes) {
        let now = || chrono::Local::now().format("%a %b %e %T %Y").to_string();
        let time = self.options.timestamp.then(now);
        let (tag, time) = (self.options.tag.as_ref(), time.as_deref());
        let label = Bytes::from(self.names.label(proc, channel, tag, time));
        let (stream, streams_label) = match self.options.xml {
            true => (
                Target::Stdout,
                self.names.xml_attributes(proc, tag, time).into(),
            ),
            false => (self.stream(channel), label.clone()),
        };
        let chunk = |label| Chunk {
            source: Source::Rank(proc, channel),
            label,
            bytes: bytes.clone(),
        };
        if let Some(file) = self.file(proc, channel) {
            self.submit(file, |to| Task::Write(to, chunk(label)));
            if !self.options.files.as_ref().is_some_and(|files| files.copy) {
                return;
            }
        }
        self.submit(stream, |to| Task::Write(to, chunk(streams_label)));
    }

    fn file(&self, proc: ProcId, channel: Channel) -> Option<Target> {
        let layout = &self.options.files.as_ref()?.layout;
        self.names.path(layout, proc, channel).map(Target::File)
    }

    fn stream(&self, channel: Channel) -> Target {
        match channel {
            Channel::Stderr if !self.joined => Target::Stderr,
            _ => Target::Stdout,
        }
    }

    fn submit(&mut self, target: Target, task: impl FnOnce(Target) -> Task) {
        if !self.queues.is_started(&target) {
            let (style, policy) = style_and_policy(&self.options, &target);
            self.queues.start(&target, style, policy);
        }
        self.queues.submit(queues::index(&target), task(target));
    }
}

fn is_terminal(target: &Target) -> bool {
    match target {
        Target::Stdout => io::stdout().is_terminal(),
        Target::Stderr => io::stderr().is_terminal(),
        Target::File(_) => false,
    }
}

fn style_and_policy(options: &OutputOptions, target: &Target) -> (Style, Policy) {
    let style = if options.xml && *target == Target::Stdout {
        Style::Xml
    } else if options.tag.is_some() || options.timestamp {
        Style::Labelled
    } else {
        Style::Plain
    };
    let unshared = matches!(target, Target::File(_)) && options.patterns().next().is_none();
    let policy = Policy {
        line_limit: if options.raw || unshared {
            0
        } else {
            LINE_LIMIT
        },
        timeout: if is_terminal(target) {
            TERMINAL_PROMPT_TIMEOUT
        } else {
            FILE_PROMPT_TIMEOUT
        },
        labelled: style != Style::Plain,
    };
    (style, policy)
}

fn cause(WriteError { target, error }: WriteError) -> Cause {
    let (name, is_stream) = match &target {
        Target::Stdout => ("stdout".into(), true),
        Target::Stderr => ("stderr".into(), true),
        Target::File(path) => (path.to_string_lossy(), false),
    };
    let reader_gone = is_stream && error.kind() == io::ErrorKind::BrokenPipe;
    Cause::Client {
        why: format!("cannot write to {name}: {error}"),
        status: if reader_gone { READER_GONE } else { 1 },
    }
}
