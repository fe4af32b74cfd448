//! The trace file: a timeline in Chrome's trace event format, which Perfetto opens.
//!
//! docs/debugging.md specifies it. Every release reads the files of all earlier ones.

mod read;
mod write;

use std::borrow::Cow;

use client::{JobId, NodeId, Rank};
use serde::{Deserialize, Serialize};

pub use read::{ReadError, read};
pub use write::write;

const VERSION: u64 = 2;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Event<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(rename = "ph")]
    kind: Kind,
    pid: u64,
    tid: u64,
    #[serde(rename = "ts", skip_serializing_if = "Option::is_none")]
    start: Option<u64>,
    #[serde(rename = "dur", skip_serializing_if = "Option::is_none")]
    length: Option<u64>,
    #[serde(rename = "args", skip_serializing_if = "Option::is_none")]
    details: Option<Details>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Kind {
    #[serde(rename = "M")]
    Metadata,
    #[serde(rename = "X")]
    Slice,
    #[serde(rename = "i")]
    Instant,
    #[serde(rename = "C")]
    Counter,
    #[default]
    #[serde(other)]
    Other,
}

/// The `args` of all kinds of events.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Details {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<NodeId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    clock_offset: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    job: Option<JobId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rank: Option<Rank>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    unfinished: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    memory: Option<u64>,
}

const NAMES_PROCESS: &str = "process_name";
const NAMES_THREAD: &str = "thread_name";
