//! Reads a trace file. Events and fields that this release does not know are passed over.

use std::collections::HashMap;

use client::{JobId, NodeId, Rank, Time};
use serde::Deserialize;

use super::{Details, Event, Kind, NAMES_PROCESS, NAMES_THREAD, VERSION};
use crate::trace::timeline::{Failure, Level, Node, Phase, Process, Slice, Timeline, Track};

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("it is a damaged trace file: {0}")]
    Damaged(#[from] serde_json::Error),
    #[error("it is JSON, but not a trace file that rankrun wrote")]
    Foreign,
    #[error("it has format version {0}, and this rankrun reads up to {VERSION}; use a newer one")]
    TooNew(u64),
}

#[derive(Deserialize)]
struct Header {
    #[serde(default)]
    version: serde_json::Value,
    run: Option<serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
struct File<'a> {
    #[serde(rename = "traceEvents", borrow)]
    events: Vec<Event<'a>>,
    run: String,
    began: Time,
}

#[derive(Clone, Copy)]
enum Owner {
    Job(JobId),
    Node(NodeId),
    Rank(JobId, Rank, NodeId),
}

pub fn read(text: &str) -> Result<Timeline, ReadError> {
    // The version alone first, since a later one may give the rest another shape.
    let header: Header = serde_json::from_str(text)?;
    match header.version.as_u64().filter(|_| header.run.is_some()) {
        None | Some(0) => return Err(ReadError::Foreign),
        Some(1..=VERSION) => {}
        Some(later) => return Err(ReadError::TooNew(later)),
    }
    let file: File = serde_json::from_str(text)?;
    let mut timeline = Timeline {
        run: file.run,
        began: file.began,
        ..Timeline::default()
    };
    let owners = declare(&file.events, &mut timeline);
    for event in &file.events {
        if let Some(&owner) = owners.get(&(event.pid, event.tid)) {
            add(event, track_of(&mut timeline, owner));
        }
    }
    sort(&mut timeline);
    Ok(timeline)
}

/// Adds the nodes, and says whose each thread is.
fn declare(events: &[Event], timeline: &mut Timeline) -> HashMap<(u64, u64), Owner> {
    let metadata = |what: &'static str| {
        let named = events
            .iter()
            .filter(move |event| event.kind == Kind::Metadata && event.name == what);
        named.filter_map(|event| Some((event, event.details.as_ref()?)))
    };
    let mut nodes = HashMap::new();
    for (event, details) in metadata(NAMES_PROCESS) {
        if let Some(id) = details.node {
            nodes.insert(event.pid, id);
            let node = Node {
                host: details.name.clone().unwrap_or_default(),
                clock_offset: details.clock_offset.unwrap_or(0),
                track: Track::default(),
            };
            timeline.nodes.insert(id, node);
        }
    }
    let owned = |(event, details): (&Event, &Details)| {
        let node = nodes.get(&event.pid).copied();
        let owner = match (details.job, details.rank) {
            (Some(job), Some(rank)) => Owner::Rank(job, rank, node?),
            (Some(job), None) => Owner::Job(job),
            (None, _) => Owner::Node(node?),
        };
        Some(((event.pid, event.tid), owner))
    };
    metadata(NAMES_THREAD).filter_map(owned).collect()
}

fn track_of(timeline: &mut Timeline, owner: Owner) -> &mut Track {
    match owner {
        Owner::Job(job) => &mut timeline.jobs.entry(job).or_default().track,
        Owner::Node(node) => &mut timeline.nodes.entry(node).or_default().track,
        Owner::Rank(job, rank, node) => {
            let ranks = &mut timeline.jobs.entry(job).or_default().ranks;
            let track = Track::default();
            &mut ranks.entry(rank).or_insert(Process { node, track }).track
        }
    }
}

fn add(event: &Event, track: &mut Track) {
    let start = event.start.unwrap_or(0);
    match event.kind {
        Kind::Slice => {
            if let Some(phase) = Phase::from_name(&event.name) {
                track.slices.push(Slice {
                    phase,
                    start,
                    end: start.saturating_add(event.length.unwrap_or(0)),
                    unfinished: event.details.as_ref().is_some_and(|it| it.unfinished),
                });
            }
        }
        Kind::Instant => {
            let failure = Failure::from_name(&event.name).map(|failure| (start, failure));
            track.failure = track.failure.or(failure);
        }
        Kind::Counter => {
            let level = |details: &Details| {
                Some(Level {
                    start,
                    cpu_percent: details.cpu?,
                    resident_bytes: details.memory?,
                })
            };
            track.levels.extend(event.details.as_ref().and_then(level));
        }
        Kind::Metadata | Kind::Other => {}
    }
}

fn sort(timeline: &mut Timeline) {
    for node in timeline.nodes.values_mut() {
        node.track.slices.sort_by_key(|s| (s.start, s.phase));
    }
    for job in timeline.jobs.values_mut() {
        let ranks = job.ranks.values_mut().map(|process| &mut process.track);
        for track in ranks.chain([&mut job.track]) {
            track.slices.sort_by_key(|slice| (slice.start, slice.end));
            track.levels.sort_by_key(|level| level.start);
        }
    }
}
