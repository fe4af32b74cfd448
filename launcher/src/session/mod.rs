//! The client's side of a job: the one loop behind `mpirun` and `prun`.
//!
//! Whatever may block has a thread of its own: the connection, the signals, each feed and each
//! writer. All report to the `conversation`, so signals and time limits work whoever is stalled.

mod conversation;
mod ending;
mod feed;
mod narrator;
mod options;
pub mod signals;

use std::sync::mpsc;

use daemon::Connection;
use state_machine::{Cause, Notice, Request};

pub use options::{Destination, SessionOptions, Verbosity};

use crate::output::Written;
use crate::report::Report;
use conversation::Conversation;
use signals::Caught;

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

/// Sends `opening`, serves the conversation to its end, and returns the exit status.
pub fn run(connection: Connection, opening: Request, options: &SessionOptions) -> u8 {
    run_then(connection, opening, options, signals::act_by_default)
}

/// As `run`. Signals that come after the session's end go to `afterwards`.
pub fn run_then(
    connection: Connection,
    opening: Request,
    options: &SessionOptions,
    afterwards: impl Fn(Caught) + Send + 'static,
) -> u8 {
    converse(connection, opening, options, afterwards).unwrap_or_else(|error| {
        Report::error(error.to_string()).print();
        1
    })
}

fn converse(
    connection: Connection,
    mut opening: Request,
    options: &SessionOptions,
    afterwards: impl Fn(Caught) + Send + 'static,
) -> Result<u8, Box<dyn std::error::Error>> {
    if let Request::Submit(spec) = &mut opening {
        options.ask_of(&mut spec.options);
    }
    let (events, inbox) = mpsc::channel();
    let (events, head) = (Events(events), connection.sender());
    signals::allow_background_terminal()?;
    let conversation = Conversation::new(head.clone(), &opening, options, events.clone())?;
    let session = events.0.clone();
    signals::catch(&options.forward_signals, move |caught| {
        if session.send(Event::Signal(caught)).is_err() {
            afterwards(caught);
        }
    })?;
    head.send(opening);
    std::thread::Builder::new().spawn(move || listen(connection, &events))?;
    Ok(conversation.run(&inbox))
}

/// The head's credits bound what can pile up.
fn listen(mut connection: Connection, events: &Events) {
    while let Ok(notice) = connection.recv(None) {
        let is_last = matches!(notice, Some(Notice::Finished(_)));
        notice
            .into_iter()
            .for_each(|it| events.send(Event::Notice(it)));
        if is_last {
            return;
        }
    }
    events.send(Event::HeadLost);
}
