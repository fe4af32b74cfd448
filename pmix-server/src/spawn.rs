//! What a spawn asks for, in either protocol.

use std::ffi::OsString;
use std::time::Duration;

use bytes::Bytes;
use client::{Forward, OnFailure, Stdin};
use serde::{Deserialize, Serialize};

use crate::{Channel, Member, StopAt, Value, VariableEdit};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spawn {
    pub apps: Vec<SpawnApp>,
    /// `PMIX_SPAWN_CHILD_SEP`, if given.
    pub separate: Option<bool>,
    /// The caller is an MPI library, and will wait for the children to initialize.
    pub is_mpi: bool,
    /// The caller wants an event when the job ends.
    pub notify_end: bool,
    pub stop_at: Option<StopAt>,
    /// The output that an external client does not want printed.
    pub withheld: Vec<Channel>,
    pub preput: Vec<(String, String)>,
    /// For the children to get from their job's information.
    pub facts: Vec<(String, Value)>,
    /// The ranks that the job is to debug.
    pub debug_target: Option<Member>,
    pub colocation: Option<Colocation>,
    pub options: SpawnOptions,
    /// The staging feed, or why there is none. The caller's node fills it in.
    pub preloaded: Option<Result<Bytes, String>>,
}

/// What replaces the parent's options.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpawnOptions {
    /// The ranks that take pushed input.
    pub stdin: Option<Stdin>,
    pub timeout: Option<Duration>,
    pub on_failure: Option<OnFailure>,
    pub forward: Option<Forward>,
    pub merge_stderr: Option<bool>,
    pub repeat_messages: Option<bool>,
    pub report_children_separately: Option<bool>,
    pub exec_agent: Option<Vec<OsString>>,
}

/// Each program runs beside the targets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Colocation {
    pub targets: Vec<Member>,
    pub density: Density,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Density {
    PerNode(u16),
    PerRank(u16),
}

/// One program of a spawn. Keys given for the whole job are repeated in each.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpawnApp {
    pub argv: Vec<OsString>,
    pub count: u32,
    pub environment: Vec<(OsString, OsString)>,
    /// Changes to make, in order, once `environment` is laid over what the children inherit.
    pub edits: Vec<(OsString, VariableEdit)>,
    pub directory: Option<OsString>,
    pub search_path: Option<OsString>,
    pub hosts: Option<String>,
    pub hostfile: Option<OsString>,
    pub add_hosts: Option<String>,
    pub add_hostfile: Option<OsString>,
    pub map_by: Option<String>,
    /// To add to `map_by`, each like `:NOLOCAL`.
    pub map_qualifiers: Vec<String>,
    pub rank_by: Option<String>,
    pub bind_to: Option<String>,
    pub process_set: Option<String>,
    /// A debugger's daemon, which takes no slot and is never held.
    pub is_debugger: bool,
    /// It runs in the job's scratch directory.
    pub in_scratch: bool,
    pub preload_binary: bool,
    pub preload_files: Vec<OsString>,
}

impl SpawnApp {
    pub fn preloads(&self) -> bool {
        self.preload_binary || !self.preload_files.is_empty()
    }
}
