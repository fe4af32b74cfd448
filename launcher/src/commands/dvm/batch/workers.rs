//! The threads that serve a batch's jobs, one job at a time each.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::{io, mem};

use client::{Connection, JobSpec, Notice, Request, Warning};

use super::file::Line;
use crate::session::signals::Caught;
use crate::session::{self, Outcome, SessionOptions};

pub enum Event {
    /// The head has the job that was sent last.
    Accepted,
    /// The job of that line has left the queue.
    Started(usize),
    /// With the connection, if it can serve another job.
    Ended(usize, Box<Outcome>, Option<Connection>),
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
    idle: Vec<mpsc::Sender<Assignment>>,
    /// By the number of the line.
    busy: HashMap<usize, mpsc::Sender<Assignment>>,
    events: mpsc::Sender<Event>,
}

impl Workers {
    /// Each assignment yields `Ended`, and before that `Accepted` if the head has answered.
    pub fn new(events: mpsc::Sender<Event>) -> Self {
        Self {
            idle: Vec::new(),
            busy: HashMap::new(),
            events,
        }
    }

    pub fn give(&mut self, assignment: Assignment) -> io::Result<()> {
        let worker = self.idle.pop().map_or_else(|| self.start_thread(), Ok)?;
        let number = assignment.number;
        // The thread lives as long as its sender.
        let _ = worker.send(assignment);
        self.busy.insert(number, worker);
        Ok(())
    }

    /// After `Ended`.
    pub fn release(&mut self, number: usize) {
        self.idle.extend(self.busy.remove(&number));
    }

    fn start_thread(&self) -> io::Result<mpsc::Sender<Assignment>> {
        let ((worker, assignments), events) = (mpsc::channel(), self.events.clone());
        let work = move || assignments.iter().for_each(|it| serve(it, &events));
        std::thread::Builder::new().spawn(work)?;
        Ok(worker)
    }
}

fn serve(assignment: Assignment, events: &mpsc::Sender<Event>) {
    let (number, reports_start) = (assignment.number, assignment.reports_start);
    let (news, mut is_first) = (events.clone(), true);
    let watch = move |notice: &Notice| {
        use Warning::{AwaitsHosts, SetAside, Unresponsive};
        if mem::take(&mut is_first) {
            let _ = news.send(Event::Accepted);
        }
        let _ = news.send(match notice {
            Notice::Warning(it @ (AwaitsHosts(_) | SetAside { .. } | Unresponsive { .. })) => {
                Event::Warning(Box::new(it.clone()))
            }
            Notice::Mapped { .. } if reports_start => Event::Started(number),
            _ => return,
        });
    };
    let (connection, options) = (assignment.connection, assignment.options);
    let submit = Request::Submit(Box::new(assignment.spec));
    let ended = session::run_redirected(connection, submit, &options, assignment.files, watch);
    let (outcome, connection) = ended.unwrap_or_else(|error| (Outcome::refused(&error), None));
    let _ = events.send(Event::Ended(number, Box::new(outcome), connection));
}
