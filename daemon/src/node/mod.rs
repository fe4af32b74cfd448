use crate::{Error, Events, NodeSettings};
use bytes::Bytes;
use placement::{CpuSet, LocalNames, Topology};
use state_machine::{Hardware, Inspection, JobId, SharedTopology};
use std::{
    ffi::OsString,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

/// What a daemon learns of its node when it starts.
pub(crate) struct Survey {
    pub hostname: String,
    pub topology: Arc<Topology>,
    pub hardware: Hardware,
    pub topology_xml: Bytes,
    pub topology_xml_file: Option<OsString>,
    pub shared_topology: Option<SharedTopology>,
    pub localities: Localities,
}
/// Blocks. It leaves the process's environment as it was.
pub(crate) fn survey(settings: &NodeSettings, run_directory: &Path) -> Result<Survey, String> {
    todo!()
}
pub(crate) struct Localities;
impl Localities {
    /// The PMIx locality string of a rank that is bound to these cpus.
    pub fn of(&self, cpus: &CpuSet) -> String {
        todo!()
    }
}
/// Cores that a job holds against other runs, until this is dropped.
pub(crate) struct Cores;
impl Cores {
    /// Claims the bindings' cores. If `movable`, it first moves bindings off those of other runs.
    pub fn claim(topology: &Topology, bindings: &mut [Option<CpuSet>], movable: bool) -> Self {
        todo!()
    }
}
/// One for each pid. It does not block the thread, so spawn it as a task.
pub(crate) async fn inspect(pids: Vec<u32>, stacks: bool) -> Vec<Option<Inspection>> {
    todo!()
}
/// Writes a job's staging feed into its directory, on a thread of its own.
pub(crate) struct Unpacker;
impl Unpacker {
    /// It sends `LocalEvent::Fed` itself.
    pub fn start(job: JobId, directory: PathBuf, events: Events) -> Self {
        todo!()
    }
    pub fn feed(&self, bytes: Bytes) {
        todo!()
    }
    /// Ends the feed, and waits until nothing more is written. A feed cut short is an error.
    pub async fn finish(self) -> Result<(), String> {
        todo!()
    }
}
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StagedFile {
    pub path: PathBuf,
    pub unpack: bool,
}
pub fn pack(files: Vec<StagedFile>) -> Result<impl Read + Send + 'static, Error> {
    Ok(std::io::empty())
}
pub fn local_names() -> LocalNames {
    todo!()
}
pub fn local_topology(discover_gpus: bool) -> Result<Topology, Error> {
    todo!()
}
