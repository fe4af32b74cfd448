//! The client's side of a job: the one loop behind `mpirun` and `prun`.
//!
//! Whatever may block has a thread of its own: the connection, the signals, each input and each
//! writer. All report to the `event_loop`, so signals and time limits work whoever is stalled.

pub mod attachment;
mod event_loop;
mod input;
mod options;
mod outcome;
mod reporter;
mod shutdown;
pub mod signals;
mod stdin;
mod working_directory;

use std::io;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use client::{Cause, JobId, Notice, Request};
use client::{CloseOnDrop, Connection};

pub use options::{Destination, SessionOptions, Verbosity};
pub use outcome::Outcome;

use crate::output::Written;
use crate::report::Report;
use event_loop::EventLoop;
use signals::Caught;

/// Why a session could not begin.
pub type SetUpError = Box<dyn std::error::Error>;

enum Event {
    Notice(Notice),
    HeadLost,
    Signal(Caught),
    Written(Written),
    NewlineEchoed,
    Failed(Cause),
}

#[derive(Clone)]
struct Events(mpsc::Sender<Event>);

impl Events {
    /// Once the session is over, nobody needs to know.
    fn send(&self, event: Event) {
        let _ = self.0.send(event);
    }
}

/// Sends `opening`, follows the job to its end, and returns the exit status.
pub fn run(connection: Connection, opening: Request, options: &SessionOptions) -> u8 {
    run_then(connection, opening, options, signals::during_exit())
}

/// As `run`. Signals that come after the session's end go to `afterwards`.
pub fn run_then(
    connection: Connection,
    opening: Request,
    options: &SessionOptions,
    afterwards: impl Fn(Caught) + Send + 'static,
) -> u8 {
    status_of(run_with(
        connection,
        opening,
        options,
        afterwards,
        || Ok(()),
    ))
}

/// As `run`. Whatever `sent` sets off reaches the head after the opening.
pub fn run_once_sent(
    connection: Connection,
    opening: Request,
    options: &SessionOptions,
    sent: impl FnOnce() -> io::Result<()>,
) -> u8 {
    status_of(run_with(
        connection,
        opening,
        options,
        signals::during_exit(),
        sent,
    ))
}

/// As `run`. If the head queues or starts the job, `queued` is called before anything is written.
pub fn run_once_queued(
    mut connection: Connection,
    mut opening: Request,
    options: &SessionOptions,
    queued: impl FnOnce(JobId) -> Result<(), SetUpError>,
) -> u8 {
    options.configure(&mut opening);
    let (events, inbox) = mpsc::channel();
    let (events, head) = (Events(events), connection.sender());
    head.send(opening.clone());
    let follow = || {
        let mut own = None;
        let is_queued = loop {
            let Some(notice) = connection.recv(None)? else {
                continue;
            };
            let is_queued = match notice {
                Notice::Queued { .. } | Notice::Launching { .. } | Notice::Mapped { .. } => {
                    Some(true)
                }
                Notice::Failed { .. } => Some(false),
                _ => None,
            };
            if let Notice::Accepted { job, .. } = notice {
                own = Some(job);
            }
            events.send(Event::Notice(notice));
            if let Some(is_queued) = is_queued {
                break is_queued;
            }
        };
        own.filter(|_| is_queued).map_or(Ok(()), queued)?;
        let event_loop = EventLoop::new(head, &opening, options, None, events.clone())?;
        catch_signals(options, &events, signals::during_exit())?;
        let _listening = listen(connection, events, |_| ())?;
        Ok(event_loop
            .run(&inbox, |timeout| next(&inbox, timeout))
            .status)
    };
    status_of(follow())
}

fn catch_signals(
    options: &SessionOptions,
    Events(session): &Events,
    afterwards: impl Fn(Caught) + Send + 'static,
) -> io::Result<()> {
    let session = session.clone();
    signals::catch(&options.forward_signals, move |caught| {
        if session.send(Event::Signal(caught)).is_err() {
            afterwards(caught);
        }
    })
}

fn status_of(outcome: Result<u8, SetUpError>) -> u8 {
    outcome.unwrap_or_else(|error| {
        Report::error(error.to_string()).print();
        1
    })
}

fn run_with(
    connection: Connection,
    mut opening: Request,
    options: &SessionOptions,
    afterwards: impl Fn(Caught) + Send + 'static,
    sent: impl FnOnce() -> io::Result<()>,
) -> Result<u8, SetUpError> {
    options.configure(&mut opening);
    let (events, inbox) = mpsc::channel();
    let (events, head) = (Events(events), connection.sender());
    signals::allow_background_terminal()?;
    let event_loop = EventLoop::new(head.clone(), &opening, options, None, events.clone())?;
    catch_signals(options, &events, afterwards)?;
    head.send(opening);
    sent()?;
    let _listening = listen(connection, events, |_| ())?;
    Ok(event_loop
        .run(&inbox, |timeout| next(&inbox, timeout))
        .status)
}

/// Runs one of many jobs in this process, with `files` for its stdout and stderr, and returns the
/// connection if it can serve another. The caller sees to signals, and `watch` sees each notice.
pub fn run_redirected(
    mut connection: Connection,
    mut opening: Request,
    options: &SessionOptions,
    files: [PathBuf; 2],
    mut watch: impl FnMut(&Notice) + Send + 'static,
) -> Result<(Outcome, Option<Connection>), SetUpError> {
    options.configure(&mut opening);
    let (events, inbox) = mpsc::channel();
    let (events, head) = (Events(events), connection.sender());
    let event_loop = EventLoop::new(head.clone(), &opening, options, Some(files), events.clone())?;
    head.send_all(vec![Request::Renew, opening]);
    if !options.staged.is_empty() {
        let _listening = listen(connection, events, watch)?;
        return Ok((
            event_loop.run(&inbox, |timeout| next(&inbox, timeout)),
            None,
        ));
    }
    // Without input, nothing but the head has news, and a thread can be saved.
    let mut is_finished = false;
    let outcome = event_loop.run(&inbox, |timeout| {
        if is_finished {
            return next(&inbox, timeout);
        }
        inbox.try_recv().ok().or_else(|| {
            let heard = connection.recv(timeout).transpose()?.inspect(&mut watch);
            is_finished = matches!(heard, Ok(Notice::Finished(_)));
            Some(heard.map_or(Event::HeadLost, Event::Notice))
        })
    });
    Ok((outcome, is_finished.then_some(connection)))
}

fn next(inbox: &mpsc::Receiver<Event>, timeout: Option<Duration>) -> Option<Event> {
    inbox.recv_timeout(timeout.unwrap_or(Duration::MAX)).ok()
}

/// The head's credits bound what can pile up.
fn listen(
    connection: Connection,
    events: Events,
    mut watch: impl FnMut(&Notice) + Send + 'static,
) -> io::Result<CloseOnDrop> {
    connection.forward(move |heard| {
        let heard = heard.inspect(&mut watch);
        events.send(heard.map_or(Event::HeadLost, Event::Notice));
    })
}
