//! What a client's monitors measure, and what the nodes find.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Member, ProcId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Resource {
    /// With none named, every rank.
    Processes(Vec<Member>),
    Node,
    Disks,
    Networks,
    File(OsString),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SampledNodes {
    Own,
    All,
    Named(Vec<String>),
    Numbered(Vec<u32>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeSamples {
    pub node: u32,
    pub host: String,
    /// In seconds since the epoch.
    pub time: u64,
    pub samples: Vec<Sample>,
}

/// Memory is in bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sample {
    Process {
        proc: ProcId,
        pid: u32,
        command: String,
        state: char,
        cpu_time: Duration,
        priority: i32,
        threads: u32,
        cpu: u32,
        /// Virtual, peak virtual, resident and proportional.
        memory: [u64; 4],
    },
    Node {
        /// Over 1, 5 and 15 minutes.
        load: [f32; 3],
        /// Total, free, buffers, cached, swap cached, swap total, swap free and mapped.
        memory: [u64; 8],
    },
    /// With the first counters of `/proc/diskstats`.
    Disk(String, [u64; 11]),
    /// With the bytes, packets and errors received, and then those sent.
    Network(String, [u64; 6]),
    /// Its size, and the nanoseconds of its last access and its last change.
    File([i64; 3]),
}
