//! From a prepared node to running ranks.

use std::mem::take;

use placement::CpuSet;
use pmix_server::{Binding, LocalJob, Server};

use super::{NodeJob, Phase};
use crate::node::environment::EnvironmentBuilder;
use crate::node::proc::{Life, Registration};
use crate::node::{Outbox, policy_names};
use crate::tree::JobReport;
use crate::{
    Fault, LocalEffect, NodeInfo, Prepared, ProcStep, Rank, Run, Signal, StartError, StartedRank,
};

impl NodeJob {
    pub fn prepared(&mut self, result: Result<Prepared, String>, out: &mut Outbox) {
        match result {
            _ if !matches!(self.phase, Phase::Preparing) => {}
            Ok(prepared) => {
                if let Some(port) = prepared.port {
                    out.report_job(self.id, JobReport::MasterPort(port));
                }
                self.phase = Phase::Prepared(prepared);
            }
            Err(why) => {
                self.stopping = true;
                out.report_job(self.id, JobReport::Unprepared(why));
            }
        }
    }

    pub fn spawn_if_ready(
        &mut self,
        run: &Run,
        here: &NodeInfo,
        server: &mut Server,
        out: &mut Outbox,
    ) {
        let Phase::Prepared(prepared) = &self.phase else {
            return;
        };
        if self.stopping || (self.options().torch && self.master_port.is_none()) {
            return;
        }
        let binding = |(cpus, locality): &(CpuSet, String)| Binding {
            cpus: cpus.to_string(),
            locality: locality.clone(),
        };
        let local = LocalJob {
            directory: prepared.directory.clone(),
            bindings: prepared
                .bindings
                .iter()
                .map(|bound| bound.as_ref().map(binding))
                .collect(),
            oversubscribed: self.share.oversubscribed,
            policy: (self.launch.spec.apps.first())
                .map(|app| policy_names::of(&app.placement.policy, &self.share, &self.topology)),
        };
        server.add_job(self.launch.layout.clone(), local);
        let builder = EnvironmentBuilder {
            run,
            node: out.node,
            here,
            launch: &self.launch,
            share: &self.share,
            prepared,
            master_port: self.master_port,
            server: server.job_environment(self.id, self.options().pmi1),
        };
        let batch = builder.batch();
        let bound = prepared.bindings.iter();
        self.phase = Phase::Starting(bound.map(|it| Some(it.as_ref()?.0.clone())).collect());
        out.effect(LocalEffect::Spawn(Box::new(batch)));
        let ended: Vec<_> = self
            .procs
            .iter()
            .filter(|proc| proc.settled)
            .map(|proc| proc.rank)
            .collect();
        if !ended.is_empty() {
            self.signal(Some(ended), Signal::KILL, out);
        }
    }

    pub fn started(&mut self, rank: Rank, pid: u32, out: &mut Outbox) {
        let streams = if self.options().merge_stderr { 1 } else { 2 };
        let Some(proc) = self.live_proc(rank) else {
            return;
        };
        (proc.pid, proc.life, proc.open_streams) = (Some(pid), Life::Running, streams);
        if proc.registration == Registration::Never {
            self.log(rank, ProcStep::Running, out);
        }
        self.open_streams += usize::from(streams);
        self.count_start(out);
    }

    pub fn not_started(&mut self, rank: Rank, error: StartError, out: &mut Outbox) {
        if self.live_proc(rank).is_some() {
            self.report_fault(rank, Fault::NotStarted(error), out);
            self.count_start(out);
            self.end(rank, None, out);
        }
    }

    fn count_start(&mut self, out: &mut Outbox) {
        self.unstarted -= 1;
        let (0, Phase::Starting(bindings)) = (self.unstarted, &mut self.phase) else {
            return;
        };
        let (layout, describe) = (&self.launch.layout, self.launch.spec.options.report_ranks);
        let first_ranks: Vec<_> = layout.first_ranks().collect();
        let ranks = self
            .procs
            .iter()
            .zip(take(bindings))
            .zip(&self.share.ranks)
            .filter_map(|((proc, cpus), placed)| {
                let described = |cpus| (self.topology.describe(&cpus), cpus);
                Some(StartedRank {
                    rank: proc.rank,
                    app: first_ranks.partition_point(|&first| first <= proc.rank) - 1,
                    pid: proc.pid?,
                    binding: cpus
                        .filter(|_| describe)
                        .map(described)
                        .map(|(text, cpus)| (cpus, text)),
                    gpus: self
                        .topology
                        .gpus_of(placed)
                        .map(|gpu| gpu.device.clone())
                        .collect(),
                })
            });
        out.report_job(self.id, JobReport::Started(ranks.collect()));
        self.phase = Phase::Running;
        // Output waits until now so that the client knows each rank before it hears from it.
        if !self.launch.muted {
            self.grant(self.launch.window, out);
        }
    }
}
