//! Queries, and the requests that resolve a job's nodes and a node's ranks.

use std::collections::{BTreeSet, VecDeque};
use std::path::Path;

use super::directives::{FOR_DEBUGGERS, FOR_SPAWNS};
use super::refusal::ignore;
use super::{Caller, Code, Continuation, Outcome};
use crate::job::{ServerJob, comma_separated};
use crate::wire::{Info, Infos, Int, Kind, Name, Reader, Writer};
use crate::{
    Answer, Call, HostSlots, JobId, Layout, ProcRecord, Server, Value, limits, server_uri,
};

const QUERY: &str = "PMIx_Query_info";
const KEYS: &str = "pmix.qry.keys,pmix.qry.quals,pmix.qry.spawn,pmix.qry.debug,pmix.qry.ns,\
    pmix.qry.nsinfo,pmix.qry.ptable,pmix.qry.lptable,pmix.job.size,pmix.qry.aslots,\
    pmix.query.allc,pmix.hwlocxml2,pmix.srvr.uri,pmix.qry.psetnum,pmix.qry.psets,pmix.qry.pmems,\
    pmix.qry.pgrpnum,pmix.qry.pgrp,pmix.qry.pgrpmems";
const QUALIFIERS: &str = "pmix.nspace,pmix.rank,pmix.procid,pmix.hname,pmix.nodeid,pmix.pset.nm,\
    pmix.grp.id,pmix.qry.rfsh,pmix.euid,pmix.egid";

/// A query with some of its keys answered.
#[derive(Default)]
pub struct Progress {
    results: Vec<Info>,
    /// The keys that need the head.
    open: VecDeque<(String, Question)>,
    /// Why a key went unanswered.
    failure: Option<Code>,
    /// For the user, before the reply.
    complaints: Vec<String>,
}

enum Question {
    Namespaces,
    /// Of one job, or of all.
    NamespaceInfo(Option<JobId>),
    ProcessTable {
        job: JobId,
        node: Option<u32>,
    },
    FreeSlots,
    Allocation,
}

impl Progress {
    fn record(&mut self, key: &str, result: Result<Value, Code>) {
        match result {
            Ok(value) => self.results.push(Info::new(key, value)),
            Err(code) => self.failure = Some(code),
        }
    }
}

fn size(count: usize) -> Value {
    Value::number(Kind::SIZE, count as u64)
}

fn process_sets(job: &ServerJob) -> BTreeSet<&String> {
    job.layout
        .apps
        .iter()
        .flat_map(|app| &app.process_sets)
        .collect()
}

fn process_set_members(job: &ServerJob, set: &String) -> Vec<Name> {
    let apps = job.layout.apps.iter().zip(job.layout.first_ranks());
    let ranks = apps
        .filter(|(app, _)| app.process_sets.contains(set))
        .flat_map(|(app, first)| first.0..first.0 + app.size);
    ranks
        .map(|rank| Name::new(&job.layout.namespace, rank))
        .collect()
}

fn number(number: u32) -> Value {
    Value::number(Kind::UINT32, number)
}

fn namespace_info(layout: &Layout) -> Info {
    let command = layout.apps.first().map(|app| app.argv.join(" "));
    let mut facts = vec![
        Info::new("pmix.nspace", Value::text(&layout.namespace)),
        Info::new("pmix.cmd.line", Value::text(command.unwrap_or_default())),
        Info::new("pmix.job.size", number(layout.size())),
    ];
    for node in &layout.nodes {
        for (local_rank, rank) in (0u32..).zip(node.ranks.iter()) {
            let of_rank = [
                Info::new("pmix.rank", Value::number(Kind::RANK, rank.0)),
                Info::new("pmix.hname", Value::text(&node.name)),
                Info::new("pmix.lrank", Value::number(Kind::UINT16, local_rank)),
            ];
            facts.push(Info::new("pmix.pdata", Value::infos(&of_rank)));
        }
    }
    Info::new("pmix.job.arr", Value::infos(&facts))
}

fn host_info(host: &HostSlots) -> Info {
    let facts = [
        Info::new("pmix.hname", Value::text(&host.name)),
        Info::new("pmix.max.size", number(host.slots)),
    ];
    Info::new("pmix.node.info", Value::infos(&facts))
}

/// A debugger has to open it, from a directory of its own.
fn executable(layout: &Layout, app: usize) -> String {
    let Some((app, program)) = (layout.apps.get(app)).and_then(|it| Some((it, it.argv.first()?)))
    else {
        return String::new();
    };
    match program.contains('/') {
        true => Path::new(&app.directory)
            .join(program)
            .display()
            .to_string(),
        false => program.clone(),
    }
}

fn process_table(job: &ServerJob, mut records: Vec<ProcRecord>, node: Option<u32>) -> Value {
    const LAUNCHING: u8 = 2;
    const RUNNING: u8 = 5;
    const ENDED: u8 = 20;
    const FAILED: u8 = 62;
    if let Some(node) = node.map(|node| job.layout.node(node)) {
        records.retain(|record| node.is_some_and(|it| it.ranks.contains(record.proc.rank)));
    }
    Value::array(Kind::PROC_INFO, &records, |row, record| {
        let rank = record.proc.rank;
        let state = match record.status {
            None if record.pid == 0 => LAUNCHING,
            None => RUNNING,
            Some(0) => ENDED,
            Some(_) => FAILED,
        };
        row.name(&job.name(Some(rank)))
            .text(job.node_of(rank).map_or("", |node| &node.name));
        row.text(executable(&job.layout, job.layout.app_of(rank)))
            .int(Int::Pid, record.pid)
            .int(Int::U8, state)
    })
}

impl Server {
    pub(super) fn query(&mut self, caller: Caller, request: &mut Reader) -> Outcome {
        let queries = request.list(limits::QUERY_KEYS, |query| {
            Ok((
                query.counted(Int::I32, Reader::string)?,
                Infos(query.counted(Int::Size, Reader::info)?),
            ))
        })?;
        if queries.iter().map(|(keys, _)| keys.len()).sum::<usize>() > limits::QUERY_KEYS {
            return Err(Code::OUT_OF_RESOURCE.into());
        }
        let mut progress = Progress::default();
        for (keys, qualifiers) in queries {
            let is_unknown = |info: &&Info| !QUALIFIERS.split(',').any(|key| key == info.key);
            let warning = ignore(QUERY, qualifiers.iter().filter(is_unknown))?;
            progress.complaints.extend(warning);
            let of_proc = || Some(qualifiers.get("pmix.procid")?.as_names()?.pop()?.namespace);
            // Debuggers name the launcher when they ask for its jobs.
            let namespace = (qualifiers.string("pmix.nspace").or_else(of_proc))
                .filter(|name| !name.is_empty() && *name != self.site.namespace);
            let job = self.job_named(caller, namespace.as_deref().unwrap_or_default())?;
            let (id, node) = (job.layout.job, self.node_named(job, &qualifiers));
            for key in keys {
                let question = match &*key {
                    "pmix.qry.ns" => Question::Namespaces,
                    "pmix.qry.nsinfo" => Question::NamespaceInfo(namespace.as_ref().map(|_| id)),
                    "pmix.qry.ptable" => Question::ProcessTable {
                        job: id,
                        node: None,
                    },
                    "pmix.qry.lptable" if node.is_some() => {
                        Question::ProcessTable { job: id, node }
                    }
                    "pmix.qry.aslots" => Question::FreeSlots,
                    "pmix.query.allc" => Question::Allocation,
                    _ => {
                        let result = self.known_here(caller, job, &key, &qualifiers);
                        let why = match result {
                            Err(Code::NOT_SUPPORTED) => Some("it is not supported"),
                            Err(Code::BAD_PARAMETER) => Some("a qualifier is missing or wrong"),
                            _ => None,
                        };
                        let complaint = why.map(|why| format!("{QUERY} refuses {key:?}: {why}"));
                        progress.complaints.extend(complaint);
                        progress.record(&key, result);
                        continue;
                    }
                };
                progress.open.push_back((key, question));
            }
        }
        self.advance_query(caller, progress);
        Ok(())
    }

    /// This one, unless the qualifiers name another. `None` if the job has no host of that name.
    fn node_named(&self, job: &ServerJob, qualifiers: &Infos) -> Option<u32> {
        match qualifiers.string("pmix.hname") {
            Some(host) if host != self.site.host => {
                Some(job.layout.nodes.iter().find(|node| node.name == host)?.id)
            }
            _ => qualifiers.number("pmix.nodeid").or(Some(self.site.node)),
        }
    }

    fn known_here(
        &self,
        caller: Caller,
        job: &ServerJob,
        key: &str,
        qualifiers: &Infos,
    ) -> Result<Value, Code> {
        let subject = |key| qualifiers.string(key).ok_or(Code::BAD_PARAMETER);
        let groups = || self.clients().flat_map(|(_, client)| &client.groups);
        let group_names = || groups().map(|(name, _)| name).collect::<BTreeSet<_>>();
        let is_here = self.node_named(job, qualifiers) == Some(self.site.node);
        let members = match key {
            "pmix.qry.keys" => return Ok(Value::text(KEYS)),
            "pmix.qry.quals" => return Ok(Value::text(QUALIFIERS)),
            "pmix.qry.spawn" => return Ok(Value::text(FOR_SPAWNS)),
            "pmix.qry.debug" => return Ok(Value::text(FOR_DEBUGGERS)),
            "pmix.job.size" => return Ok(number(job.size)),
            // Open MPI 3 asks for the older form of the topology, and does without.
            "pmix.qry.lptable" | "pmix.hwlocxml1" => return Err(Code::NOT_FOUND),
            "pmix.hwlocxml2" | "pmix.srvr.uri" if !is_here => return Err(Code::BAD_PARAMETER),
            "pmix.hwlocxml2" if self.topology.xml.is_empty() => return Err(Code::NOT_FOUND),
            "pmix.hwlocxml2" => return Ok(Value::text(&self.topology.xml)),
            "pmix.srvr.uri" => {
                let site = &self.site;
                let uri = server_uri(&site.namespace, site.node, site.endpoints.tcp_port);
                return Ok(Value::text(uri));
            }
            "pmix.qry.psetnum" => return Ok(size(process_sets(job).len())),
            "pmix.qry.psets" => return Ok(Value::text(comma_separated(process_sets(job)))),
            "pmix.qry.pgrpnum" => return Ok(size(group_names().len())),
            "pmix.qry.pgrp" => return Ok(Value::text(comma_separated(group_names()))),
            "pmix.qry.pmems" => process_set_members(job, &subject("pmix.pset.nm")?),
            "pmix.qry.pgrpmems" => {
                let name = subject("pmix.grp.id")?;
                let of_others = || {
                    groups()
                        .find(|(known, _)| **known == name)
                        .map(|(_, members)| &members[..])
                };
                let members = self
                    .group(caller, &name)
                    .or_else(of_others)
                    .unwrap_or_default();
                members.iter().map(|&member| self.name_of(member)).collect()
            }
            _ => return Err(Code::NOT_SUPPORTED),
        };
        if members.is_empty() {
            return Err(Code::NOT_FOUND);
        }
        Ok(Value::array(Kind::PROC, &members, Writer::name))
    }

    fn advance_query(&mut self, caller: Caller, mut progress: Progress) {
        if let Some((_, question)) = progress.open.front() {
            let call = match *question {
                Question::Namespaces | Question::NamespaceInfo(_) => {
                    Call::ProcessTable { procs_of: None }
                }
                Question::ProcessTable { job, .. } => Call::ProcessTable {
                    procs_of: Some(job),
                },
                Question::FreeSlots | Question::Allocation => Call::Hosts,
            };
            return self.call(caller, call, None, Continuation::Query(progress));
        }
        if !progress.complaints.is_empty() {
            let text = std::mem::take(&mut progress.complaints).join("\nrankrun: ");
            return self.tell_user(caller, text, Continuation::Query(progress));
        }
        let code = match progress.failure {
            Some(code) if progress.results.is_empty() => code,
            Some(_) => Code::PARTIAL_SUCCESS,
            None => Code::SUCCESS,
        };
        self.send(
            caller.connection,
            caller.reply(code, |reply| reply.list(&progress.results, Writer::info)),
        );
    }

    pub(super) fn resume_query(&mut self, caller: Caller, mut progress: Progress, answer: Answer) {
        let Some((key, question)) = progress.open.pop_front() else {
            return self.advance_query(caller, progress);
        };
        let result = match (answer, question) {
            (Answer::ProcessTable { jobs, .. }, Question::Namespaces) => Ok(Value::text(
                comma_separated(jobs.iter().map(|job| &job.namespace)),
            )),
            (Answer::ProcessTable { mut jobs, .. }, Question::NamespaceInfo(only)) => {
                jobs.retain(|layout| only.is_none_or(|job| job == layout.job));
                let infos: Vec<_> = jobs.iter().map(|job| namespace_info(job)).collect();
                Ok(Value::infos(&infos))
            }
            (Answer::ProcessTable { procs, .. }, Question::ProcessTable { job, node }) => self
                .jobs
                .get(&job)
                .map(|job| process_table(job, procs, node))
                .ok_or(Code::NOT_FOUND),
            (Answer::Hosts(hosts), Question::FreeSlots) => Ok(number(
                hosts.iter().map(|it| it.free).fold(0, u32::saturating_add),
            )),
            (Answer::Hosts(hosts), Question::Allocation) => {
                Ok(Value::infos(&Vec::from_iter(hosts.iter().map(host_info))))
            }
            (Answer::Failed(status), _) => Err(status.into()),
            _ => Err(Code::ERROR),
        };
        progress.record(&key, result);
        self.advance_query(caller, progress);
    }

    pub(super) fn resolve_peers(&mut self, caller: Caller, request: &mut Reader) -> Outcome {
        let host = request.one()?.string()?;
        let mut peers = Vec::new();
        for job in self.jobs_named(caller, request)? {
            let node = match &*host {
                "" => job.here(),
                host => job.layout.nodes.iter().find(|node| node.name == host),
            };
            peers.extend(
                node.iter()
                    .flat_map(|node| node.ranks.iter())
                    .map(|rank| job.name(Some(rank))),
            );
        }
        self.reply(caller, |reply| reply.list(&peers, Writer::name));
        Ok(())
    }

    pub(super) fn resolve_nodes(&mut self, caller: Caller, request: &mut Reader) -> Outcome {
        let jobs = self.jobs_named(caller, request)?;
        let mut seen = BTreeSet::new();
        let nodes = jobs
            .iter()
            .flat_map(|job| &job.layout.nodes)
            .filter(|node| seen.insert(node.id));
        let list = comma_separated(nodes.map(|node| &node.name));
        self.reply(caller, |reply| reply.one().text(list));
        Ok(())
    }

    /// No namespace means every job that this node knows.
    fn jobs_named(&self, caller: Caller, request: &mut Reader) -> Outcome<Vec<&ServerJob>> {
        match &*request.one()?.string()? {
            "" => Ok(self.jobs.values().collect()),
            namespace => Ok(vec![self.job_named(caller, namespace)?]),
        }
    }
}
