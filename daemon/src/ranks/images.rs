//! Turns a job's programs into what the keeper executes. It reads users' files, and so may block.

use std::cell::LazyCell;
use std::mem;
use std::path::Path;
use std::sync::Arc;

use state_machine::{LocalEvent, MpiLibrary, Program, SpawnBatch, WorkingDirectory, probes};

use crate::events::LocalEvents;
use crate::hardware::{Load, WholeTopology};
use crate::keeper::protocol::Images;
use crate::linkage::{self, Located, Unknown};
use crate::os::blocking::BlockingTask;

/// Takes the programs out of the batch, and finds those that have ranks on this node.
pub(super) fn find(
    batch: &mut SpawnBatch,
    directory: &Path,
    load: &Load,
    topology: &Arc<WholeTopology>,
    events: &LocalEvents,
) -> Images {
    let programs = mem::take(&mut batch.programs);
    let topology_file = LazyCell::new(|| topology.write_into(directory));
    let crowding = LazyCell::new(|| load.crowding(Path::new("/")));
    let crowding_alone = load.crowding_alone();
    let image_of = |program: &Program| {
        let located = Located::find(program, directory.as_os_str())?;
        if let WorkingDirectory::Inherited(wanted) = &program.directory
            && *wanted != located.directory
        {
            let used = located.directory.to_string_lossy().into();
            events.send(LocalEvent::OtherDirectory(batch.job, used));
        }
        let linkage = linkage::examine(&located);
        let skip = |hardware| probes::skip(program, linkage.as_ref(), hardware);
        let mut skipping = batch.hardware.map(skip).unwrap_or_default();
        if skipping.wants_topology
            && batch.ranks.len() > 1
            && let Some(file) = &*topology_file
        {
            skipping.give_topology(program, file.as_os_str());
        }
        let library = linkage.as_ref().map(|it| &it.library);
        if let Ok(MpiLibrary::Mpich {
            discovers_topology: false,
        }) = library
        {
            // It will ask for the topology, which can be discovered while the ranks load.
            let topology = Arc::clone(topology);
            let _ = BlockingTask::try_start(move || topology.discover().map(drop));
        }
        // Short jobs without MPI come by the thousand, and are spared the look at other runs.
        let crowding = match linkage {
            Err(Unknown::NoMpi) => &crowding_alone,
            _ => &*crowding,
        };
        if let Some(why) = crowding {
            skipping.ask_to_yield(program, linkage.as_ref().ok(), why);
        }
        for remark in skipping.remarks.into_iter().filter(|_| batch.remarks) {
            events.send(LocalEvent::Remark(batch.job, remark));
        }
        located.image(skipping.variables)
    };
    let mut images = Images::new();
    for index in batch.ranks.iter().map(|rank| rank.program) {
        images
            .entry(index)
            .or_insert_with(|| image_of(&programs[index]));
    }
    images
}
