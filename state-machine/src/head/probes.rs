//! Which hardware a family of jobs has to reckon with. Nodes skip the probes for the rest.

use super::Head;
use crate::{Hardware, JobId};

impl Head {
    /// The first job of a family settles it, since jobs that talk must agree on their transport.
    /// Every host that has reported counts, because a spawned job may go to any of them.
    pub(super) fn hardware_of_family(&mut self, id: JobId) -> Option<Hardware> {
        let job = self.jobs.get_mut(&id)?;
        if !job.spec.options.skip_probes {
            job.remark("probes: none skipped, as asked".into(), &mut self.out);
            return None;
        }
        if job.hardware.is_none() {
            let hosts = || {
                self.daemons
                    .iter()
                    .filter(|daemon| daemon.in_pool.is_some())
            };
            job.hardware = hosts()
                .map(|daemon| daemon.hardware)
                .reduce(Hardware::union);
            type Test = fn(Hardware) -> bool;
            let kinds: [(_, Test); 3] = [
                ("a fabric adapter", |hardware| hardware.fabric),
                ("a GPU", |hardware| hardware.gpu),
                ("xpmem or knem", |hardware| hardware.copy_module),
            ];
            for (kind, is_in) in kinds {
                if let Some(daemon) = hosts().find(|daemon| is_in(daemon.hardware)) {
                    let remark = format!("probes: {} has or may have {kind}", daemon.host.name);
                    job.remark(remark, &mut self.out);
                }
            }
        }
        job.hardware
    }
}
