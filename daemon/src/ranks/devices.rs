//! Answers a client that asks for the node's devices.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use placement::CpuSet;
use state_machine::{Devices, LocalEvent, TaskId};

use super::LocalNode;
use crate::os::blocking::BlockingTask;

impl LocalNode {
    pub(super) fn find_devices(self: &Rc<Self>, task: TaskId, cpus: Option<CpuSet>) {
        self.until_stopping(async move |node| {
            let topology_file = node
                .whole_topology_file
                .get_or_init(|| node.write_whole_topology())
                .await;
            let devices = Devices {
                topology_file: topology_file.clone().map(Into::into),
                distances: cpus.map_or(Vec::new(), |cpus| node.whole_topology.distances(&cpus)),
            };
            node.events.send(LocalEvent::DevicesFound(task, devices));
            Some(())
        });
    }

    async fn write_whole_topology(&self) -> Option<PathBuf> {
        let topology = Arc::clone(&self.whole_topology);
        BlockingTask::start(move || topology.discover().map(drop))
            .outcome()
            .await?;
        let directory = self.writable_directory()?;
        directory.restore().ok()?;
        let file = self.whole_topology.write_into(&directory.path)?;
        directory.keep_file(&file);
        Some(file)
    }
}
