//! Writes a trace file, one event a line.

use std::io::{self, Write};

use client::NodeId;

use super::{Details, Event, Kind, NAMES_PROCESS, NAMES_THREAD, VERSION};
use crate::trace::timeline::{Failure, Level, Moment, Node, Slice, Timeline, Track};

/// Viewers give process 0 a meaning of their own.
const JOBS_PID: u64 = 1;

fn pid_of(node: NodeId) -> u64 {
    JOBS_PID + 1 + u64::from(node.0)
}

pub fn write(timeline: &Timeline, out: &mut impl Write) -> io::Result<()> {
    // The events come first: some viewers stop at the first key that they do not know.
    out.write_all(b"{\"traceEvents\":[")?;
    let mut writer = Writer {
        out,
        separator: "\n",
        pid: JOBS_PID,
        // A viewer takes a thread whose id is also a process's for that process's main thread.
        tid: timeline
            .nodes
            .keys()
            .last()
            .map_or(JOBS_PID, |&id| pid_of(id)),
    };
    writer.metadata(NAMES_PROCESS, "jobs".into(), Details::default())?;
    for (&id, node) in &timeline.nodes {
        writer.node(id, node)?;
    }
    for (&id, job) in &timeline.jobs {
        let details = |rank| Details {
            job: Some(id),
            rank,
            ..Details::default()
        };
        writer.thread(JOBS_PID, format!("job {id}"), details(None))?;
        writer.track(&job.track)?;
        for (&rank, process) in &job.ranks {
            let name = timeline.rank_name(id, rank);
            writer.thread(pid_of(process.node), name.clone(), details(Some(rank)))?;
            writer.track(&process.track)?;
            (process.track.levels.iter()).try_for_each(|level| writer.level(&name, level))?;
        }
    }
    writeln!(
        out,
        "\n],\"displayTimeUnit\":\"ms\",\"version\":{VERSION},\"run\":{},\"began\":{}}}",
        serde_json::Value::from(timeline.run.as_str()),
        timeline.began.0
    )
}

struct Writer<'a, W> {
    out: &'a mut W,
    separator: &'static str,
    pid: u64,
    tid: u64,
}

impl<W: Write> Writer<'_, W> {
    fn node(&mut self, id: NodeId, node: &Node) -> io::Result<()> {
        self.pid = pid_of(id);
        let details = Details {
            node: Some(id),
            clock_offset: Some(node.clock_offset),
            ..Details::default()
        };
        self.metadata(NAMES_PROCESS, node.host.clone(), details)?;
        for row in rows(&node.track.slices) {
            self.thread(self.pid, "daemon".into(), Details::default())?;
            row.iter().try_for_each(|slice| self.slice(slice))?;
        }
        self.failure(node.track.failure)
    }

    /// The events that follow belong to this thread.
    fn thread(&mut self, pid: u64, name: String, details: Details) -> io::Result<()> {
        self.pid = pid;
        self.tid += 1;
        self.metadata(NAMES_THREAD, name, details)
    }

    fn metadata(&mut self, what: &str, name: String, details: Details) -> io::Result<()> {
        let details = Details {
            name: Some(name),
            ..details
        };
        let tid = if what == NAMES_THREAD { self.tid } else { 0 };
        self.event(&Event {
            tid,
            details: Some(details),
            ..self.blank(Kind::Metadata, what)
        })
    }

    fn track(&mut self, track: &Track) -> io::Result<()> {
        track.slices.iter().try_for_each(|s| self.slice(s))?;
        self.failure(track.failure)
    }

    fn slice(&mut self, slice: &Slice) -> io::Result<()> {
        self.event(&Event {
            start: Some(slice.start),
            length: Some(slice.end - slice.start),
            details: slice.unfinished.then(|| Details {
                unfinished: true,
                ..Details::default()
            }),
            ..self.blank(Kind::Slice, slice.phase.name())
        })
    }

    /// Viewers tell the counters of a process apart by name, not by thread.
    fn level(&mut self, name: &str, level: &Level) -> io::Result<()> {
        self.event(&Event {
            start: Some(level.start),
            details: Some(Details {
                cpu: Some(level.cpu_percent),
                memory: Some(level.resident_bytes),
                ..Details::default()
            }),
            ..self.blank(Kind::Counter, name)
        })
    }

    fn failure(&mut self, failure: Option<(Moment, Failure)>) -> io::Result<()> {
        failure.map_or(Ok(()), |(at, failure)| {
            self.event(&Event {
                start: Some(at),
                ..self.blank(Kind::Instant, failure.name())
            })
        })
    }

    fn blank<'n>(&self, kind: Kind, name: &'n str) -> Event<'n> {
        Event {
            name: name.into(),
            kind,
            pid: self.pid,
            tid: self.tid,
            ..Event::default()
        }
    }

    fn event(&mut self, event: &Event) -> io::Result<()> {
        self.out.write_all(self.separator.as_bytes())?;
        self.separator = ",\n";
        Ok(serde_json::to_writer(&mut *self.out, event)?)
    }
}

/// Viewers drop slices that partly overlap on one thread. There is always a first row.
fn rows(slices: &[Slice]) -> Vec<Vec<Slice>> {
    let mut rows = vec![Vec::<Slice>::new()];
    for &slice in slices {
        let is_free = |row: &&mut Vec<Slice>| row.last().is_none_or(|last| last.end <= slice.start);
        match rows.iter_mut().find(is_free) {
            Some(row) => row.push(slice),
            None => rows.push(vec![slice]),
        }
    }
    rows
}
