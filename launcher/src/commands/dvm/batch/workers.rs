//! The threads that serve a batch's jobs, one job at a time each.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, mpsc};

use client::{Connection, JobSpec, Notice, Request, Warning};

use super::file::Line;
use crate::session::signals::Caught;
use crate::session::{self, Outcome, SessionOptions};

pub enum Event {
    /// The head has the job that was sent last.
    Accepted,
    /// The job of that line has left the queue.
    Started(usize),
    Ended(usize, Box<Outcome>),
    Signal(Caught),
    /// One that concerns the whole batch.
    Warning(Box<Warning>),
    /// Stdin has brought another job.
    Line(Line),
    InputEnded(io::Result<()>),
}

pub struct Assignment {
    /// Of the line.
    pub number: usize,
    pub spec: JobSpec,
    pub options: Arc<SessionOptions>,
    pub connection: Connection,
    pub files: [PathBuf; 2],
    pub reports_start: bool,
}

pub struct Workers {
    count: usize,
    assign: mpsc::Sender<Assignment>,
    assignments: Arc<Mutex<mpsc::Receiver<Assignment>>>,
    events: mpsc::Sender<Event>,
}

impl Workers {
    /// Each assignment yields `Accepted` and then `Ended`.
    pub fn new(events: mpsc::Sender<Event>) -> Self {
        let (assign, assignments) = mpsc::channel();
        Self {
            count: 0,
            assign,
            assignments: Arc::new(Mutex::new(assignments)),
            events,
        }
    }

    /// `busy` earlier assignments have not ended.
    pub fn give(&mut self, assignment: Assignment, busy: usize) -> io::Result<()> {
        if busy == self.count {
            let (assignments, events) = (Arc::clone(&self.assignments), self.events.clone());
            let next = move || assignments.lock().ok()?.recv().ok();
            let work = move || std::iter::from_fn(next).for_each(|it| serve(it, &events));
            std::thread::Builder::new().spawn(work)?;
            self.count += 1;
        }
        // The receiver lives as long as `self`.
        let _ = self.assign.send(assignment);
        Ok(())
    }
}

fn serve(assignment: Assignment, events: &mpsc::Sender<Event>) {
    let tell = |event| drop(events.send(event));
    let (spec, options) = (assignment.spec, assignment.options);
    let submit = Request::Submit(Box::new(spec));
    let mut accepted = Some(Event::Accepted);
    let accept = || accepted.take().into_iter().for_each(tell);
    let (news, files) = (events.clone(), assignment.files);
    let (number, reports_start) = (assignment.number, assignment.reports_start);
    let connection = assignment.connection.inspect(move |notice| {
        use Warning::{AwaitsHosts, SetAside, Unresponsive};
        let _ = news.send(match notice {
            Notice::Warning(it @ (AwaitsHosts(_) | SetAside { .. } | Unresponsive { .. })) => {
                Event::Warning(Box::new(it.clone()))
            }
            Notice::Mapped { .. } if reports_start => Event::Started(number),
            _ => return,
        });
    });
    let outcome = session::run_redirected(connection, submit, &options, files, accept);
    // A session that could not begin has not said it.
    accepted.into_iter().for_each(tell);
    let outcome = outcome.unwrap_or_else(|error| Outcome::refused(&error));
    tell(Event::Ended(number, Box::new(outcome)));
}
