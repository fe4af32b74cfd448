//! What a client is told about a job: facts of the job, its programs, its nodes and its ranks.
//!
//! Each client unpacks and indexes all of it during `PMIx_Init`, so it holds what libraries read
//! without asking the server. The rest is given in answer to gets.

use std::os::unix::ffi::OsStrExt;

use bytes::Bytes;

use super::{Caller, Code, Outcome};
use crate::job::{ServerJob, comma_separated};
use crate::wire::{Dialect, Info, Int, Kind, Writer};
use crate::{Binding, JobId, NodeLayout, Rank, Server, StopAt, Value};

/// Up to this size, a job's information covers every rank and node, not only the local ones.
const LISTED_RANKS: u32 = 1024;

pub type Fact = (&'static str, Value);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum View {
    Own,
    Foreign,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// What libpmix looks for only in its own cache.
    Host,
    /// Also what MPI libraries read of themselves and their neighbours.
    Locality,
    Everything,
}

fn uint32(number: u32) -> Value {
    Value::number(Kind::UINT32, number)
}

fn rank_value(rank: u32) -> Value {
    Value::number(Kind::RANK, rank)
}

fn array(facts: Vec<Fact>) -> Value {
    let infos: Vec<_> = facts
        .into_iter()
        .map(|(key, value)| Info::new(key, value))
        .collect();
    Value::infos(&infos)
}

impl ServerJob {
    /// Open MPI finds a process set's members by looking at every rank.
    pub(super) fn lists_everything(&self) -> bool {
        self.size <= LISTED_RANKS || self.has_process_sets()
    }

    /// Known only on the rank's own node.
    pub(super) fn binding(&self, rank: Rank) -> Option<&Binding> {
        let ranks = &self.here().filter(|_| self.is_local(rank))?.ranks;
        let bindings = &self.local.as_ref()?.bindings;
        bindings.get(ranks.count_below(rank) as usize)?.as_ref()
    }

    fn has_process_sets(&self) -> bool {
        self.layout
            .apps
            .iter()
            .any(|app| !app.process_sets.is_empty())
    }

    fn listed_nodes(&self) -> &[NodeLayout] {
        match self.here() {
            _ if self.lists_everything() => &self.layout.nodes,
            Some(here) => std::slice::from_ref(here),
            None => &[],
        }
    }

    pub(super) fn node_list(&self) -> Fact {
        (
            "pmix.nlist",
            Value::text(comma_separated(
                self.layout.nodes.iter().map(|node| &node.name),
            )),
        )
    }

    pub(super) fn node_fact(&self, node: &NodeLayout) -> Fact {
        ("pmix.node.arr", array(self.node_facts(node)))
    }

    fn node_facts(&self, node: &NodeLayout) -> Vec<Fact> {
        let mut facts = vec![
            ("pmix.nodeid", uint32(node.id)),
            ("pmix.hname", Value::text(&node.name)),
            (
                "pmix.lpeers",
                Value::text(comma_separated(node.ranks.iter())),
            ),
            ("pmix.local.size", uint32(node.ranks.count())),
            ("pmix.node.size", uint32(node.ranks.count())),
        ];
        facts.extend(
            node.ranks
                .iter()
                .next()
                .map(|leader| ("pmix.lldr", rank_value(leader.0))),
        );
        // Open MPI looks at the key's presence, not its value.
        let is_here = self.here().is_some_and(|here| here.id == node.id);
        if is_here
            && self
                .local
                .as_ref()
                .is_some_and(|local| local.oversubscribed)
        {
            facts.push(("pmix.ndosub", Value::yes()));
        }
        facts
    }

    fn app_facts(&self) -> impl Iterator<Item = Fact> {
        let has_process_sets = self.has_process_sets();
        (0..)
            .zip(&self.layout.apps)
            .zip(self.layout.first_ranks())
            .map(move |((number, app), first)| {
                let mut facts = vec![
                    ("pmix.appnum", uint32(number)),
                    ("pmix.app.size", uint32(app.size)),
                    ("pmix.aldr", rank_value(first.0)),
                    ("pmix.app.argv", Value::text(app.argv.join(" "))),
                    ("pmix.wdir", Value::text(&app.directory)),
                ];
                // Open MPI gives up on a set if any rank lacks the key.
                if has_process_sets {
                    facts.push((
                        "pmix.pset.nm",
                        Value::text(app.process_sets.first().map_or("", String::as_str)),
                    ));
                }
                ("pmix.app.arr", array(facts))
            })
    }
}

impl Server {
    pub(super) fn send_job_info(&mut self, caller: Caller) -> Outcome {
        let packed = match &self.client(caller)?.own_namespace {
            // Its library makes up the facts of a job of one.
            Some(namespace) => Writer::pack(caller.format.dialect, |it| it.one().text(namespace)),
            None => self
                .packed_job_info(caller, caller.proc.job, View::Own)
                .ok_or(Code::NOT_FOUND)?,
        };
        self.send(
            caller.connection,
            caller.format.framing.frame(caller.tag, &packed),
        );
        Ok(())
    }

    /// The job's namespace and then its facts. They are packed once for all clients of a dialect.
    pub(super) fn packed_job_info(
        &mut self,
        caller: Caller,
        id: JobId,
        view: View,
    ) -> Option<Bytes> {
        let dialect = caller.format.dialect;
        let job = self.jobs.get(&id)?;
        if let Some(packed) = job.packed.get(&(dialect, view)) {
            return Some(packed.clone());
        }
        let detail = match dialect {
            // libpmix 3 never asks the server for a fact about its own job.
            Dialect::V3 => Detail::Everything,
            Dialect::V41 => Detail::Host,
        };
        let packed = Writer::pack(dialect, |writer| {
            writer
                .one()
                .text(&job.layout.namespace)
                .pairs(&self.job_facts(job));
            if view == View::Own {
                writer.pairs(&job.layout.facts);
                writer.pairs(&self.own_job_facts(job));
            }
            // Before 3.1.5, libpmix does not look into a node's array.
            if let Some(here) = job.here().filter(|_| dialect == Dialect::V3) {
                writer.pairs(&job.node_facts(here));
            }
            writer.each(self.listed_ranks(job, detail), |writer, (rank, facts)| {
                writer.one().text("pmix.pblob").kind(Kind::BYTES);
                writer.nested(|blob| blob.one().int(Int::U32, rank.0).pairs(&facts))
            })
        });
        self.jobs
            .get_mut(&id)?
            .packed
            .insert((dialect, view), packed.clone());
        Some(packed)
    }

    pub(super) fn job_facts(&self, job: &ServerJob) -> Vec<Fact> {
        let layout = &job.layout;
        let mut facts = vec![
            ("pmix.jobid", Value::text(&layout.namespace)),
            ("pmix.job.size", uint32(job.size)),
            ("pmix.max.size", uint32(layout.universe.max(job.size))),
            ("pmix.job.napps", uint32(layout.apps.len() as u32)),
            ("pmix.num.nodes", uint32(layout.nodes.len() as u32)),
        ];
        if job.lists_everything() {
            facts.push(job.node_list());
        }
        facts.extend(self.parent_facts(job));
        facts.extend(job.app_facts());
        facts.extend(job.listed_nodes().iter().map(|node| job.node_fact(node)));
        facts
    }

    fn parent_facts(&self, job: &ServerJob) -> impl Iterator<Item = Fact> {
        job.layout.parent.into_iter().flat_map(|parent| {
            let name = Value::name(&self.name_of(parent.into()));
            [("pmix.spawned", Value::yes()), ("pmix.parent", name)]
        })
    }

    /// The ranks of all jobs that were started on this node.
    fn local_processes(&self) -> Value {
        let was_started =
            |job: &&ServerJob| job.local.as_ref().is_some_and(|it| !it.bindings.is_empty());
        let jobs = self.jobs.values().filter(was_started);
        let names = jobs.flat_map(|job| job.local_ranks().map(|rank| job.name(Some(rank))));
        Value::array(Kind::PROC, &Vec::from_iter(names), Writer::name)
    }

    /// What only the job's own ranks are told.
    fn own_job_facts(&self, job: &ServerJob) -> Vec<Fact> {
        let (layout, endpoints) = (&job.layout, &self.site.endpoints);
        let spaced = |numbers: Vec<u32>| Value::text(comma_separated(numbers).replace(',', " "));
        let mut facts = vec![
            ("pmix.univ.size", uint32(layout.universe)),
            ("pmix.tmpdir", Value::text(endpoints.directory.as_bytes())),
            ("pmix.tdir.rmclean", Value::yes()),
            ("pmix.offset", rank_value(0)),
            ("pmix.fqdn", Value::number(Kind::BOOL, 0)),
            ("pmix.srv.nspace", Value::text(&self.site.namespace)),
            ("pmix.srv.rank", rank_value(self.site.node)),
            // libpmix files these two under its own node.
            ("pmix.nodeid", uint32(self.site.node)),
            ("pmix.lprocs", self.local_processes()),
            (
                "OMPI_APP_SIZES",
                spaced(layout.apps.iter().map(|app| app.size).collect()),
            ),
            (
                "OMPI_FIRST_RANKS",
                spaced(layout.first_ranks().map(|rank| rank.0).collect()),
            ),
        ];
        facts.extend(
            job.local
                .as_ref()
                .map(|local| ("pmix.nsdir", Value::text(local.directory.as_bytes()))),
        );
        if let Some(policy) = job.local.as_ref().and_then(|local| local.policy.as_ref()) {
            facts.extend([
                ("pmix.mapby", Value::text(&policy.mapping)),
                ("pmix.rankby", Value::text(policy.ranking)),
                ("pmix.bindto", Value::text(policy.binding)),
            ]);
        }
        match layout.stop_at {
            Some(StopAt::Init) => facts.push(("pmix.dbg.init", Value::yes())),
            Some(StopAt::App) => facts.push(("pmix.dbg.notify", Value::yes())),
            Some(StopAt::Exec) | None => {}
        }
        facts.extend(
            self.topology
                .memory
                .map(|it| ("pmix.pmem", Value::number(Kind::UINT64, it))),
        );
        if let Some(shared) = &self.topology.mapped {
            facts.extend([
                ("pmix.hwlocfile", Value::text(shared.file.as_bytes())),
                ("pmix.hwlocaddr", Value::number(Kind::SIZE, shared.address)),
                ("pmix.hwlocsize", Value::number(Kind::SIZE, shared.size)),
            ]);
        }
        // For clients whose hwloc cannot adopt the shared one.
        if !self.topology.xml.is_empty() {
            facts.push(("pmix.hwlocxml2", Value::text(&self.topology.xml)));
        }
        facts
    }

    pub(super) fn listed_ranks(
        &self,
        job: &ServerJob,
        least: Detail,
    ) -> impl Iterator<Item = (Rank, Vec<Fact>)> {
        job.listed_nodes().iter().flat_map(move |node| {
            let detail = if node.id == self.site.node {
                least.max(Detail::Locality)
            } else {
                least
            };
            node.ranks
                .iter()
                .map(move |rank| (rank, self.rank_facts(job, node, rank, detail)))
        })
    }

    pub(super) fn rank_facts(
        &self,
        job: &ServerJob,
        node: &NodeLayout,
        rank: Rank,
        detail: Detail,
    ) -> Vec<Fact> {
        let app = job.layout.app_of(rank);
        let mut facts = vec![
            ("pmix.appnum", uint32(app as u32)),
            ("pmix.nodeid", uint32(node.id)),
            ("pmix.hname", Value::text(&node.name)),
        ];
        if detail >= Detail::Locality {
            facts.extend(self.parent_facts(job));
            let local_rank = node.ranks.count_below(rank);
            facts.push(("pmix.lrank", Value::number(Kind::UINT16, local_rank)));
            facts.push((
                "pmix.nrank",
                Value::number(Kind::UINT16, u32::from(node.first_node_rank) + local_rank),
            ));
            if let Some(binding) = job.binding(rank) {
                facts.push(("pmix.locstr", Value::text(&binding.locality)));
                facts.push(("pmix.cpuset", Value::text(&binding.cpus)));
            }
        }
        if detail == Detail::Everything {
            let first = job.layout.first_ranks().nth(app).unwrap_or(Rank(0));
            facts.extend([
                ("pmix.rank", rank_value(rank.0)),
                ("pmix.grank", rank_value(rank.0)),
                ("pmix.reinc", uint32(0)),
                ("pmix.apprank", rank_value(rank.0 - first.0)),
            ]);
            let sets = job
                .layout
                .apps
                .get(app)
                .map(|app| &app.process_sets)
                .filter(|sets| !sets.is_empty());
            facts.extend(sets.map(|sets| ("pmix.pset.nms", Value::text(sets.join(",")))));
        }
        facts
    }
}
