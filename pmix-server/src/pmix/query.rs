//! Queries, and the requests that resolve a job's nodes and a node's ranks.

use std::collections::{BTreeSet, VecDeque};

use super::{Caller, Code, Continuation, Outcome};
use crate::job::{ServerJob, comma_separated};
use crate::wire::{Info, Infos, Int, Kind, Name, Reader, Writer};
use crate::{Answer, Call, JobId, ProcRecord, Server, Value, limits};

const NAMESPACES: &str = "pmix.qry.ns";
const PROCESS_TABLE: &str = "pmix.qry.ptable";
const LOCAL_PROCESS_TABLE: &str = "pmix.qry.lptable";

/// A query with some of its keys answered.
#[derive(Default)]
pub struct Progress {
    results: Vec<Info>,
    /// The keys that need the head, each with the job it asks about.
    open: VecDeque<(String, Option<JobId>)>,
    /// Why a key went unanswered.
    failure: Option<Code>,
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

fn process_table(job: &ServerJob, mut records: Vec<ProcRecord>, only_local: bool) -> Value {
    const LAUNCHING: u8 = 2;
    const RUNNING: u8 = 5;
    const ENDED: u8 = 20;
    const FAILED: u8 = 62;
    records.retain(|record| !only_local || job.is_local(record.proc.rank));
    Value::array(Kind::PROC_INFO, &records, |row, record| {
        let rank = record.proc.rank;
        let state = match record.status {
            None if record.pid == 0 => LAUNCHING,
            None => RUNNING,
            Some(0) => ENDED,
            Some(_) => FAILED,
        };
        let program = job
            .layout
            .apps
            .get(job.layout.app_of(rank))
            .and_then(|app| app.argv.first());
        row.name(&job.name(Some(rank)))
            .text(job.node_of(rank).map_or("", |node| &node.name));
        row.text(program.map_or("", String::as_str))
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
            let job = self.job_named(
                caller,
                &qualifiers.string("pmix.nspace").unwrap_or_default(),
            )?;
            for key in keys {
                match &*key {
                    NAMESPACES => progress.open.push_back((key, None)),
                    PROCESS_TABLE | LOCAL_PROCESS_TABLE => {
                        progress.open.push_back((key, Some(job.layout.job)))
                    }
                    _ => progress.record(&key, self.known_here(caller, job, &key, &qualifiers)),
                }
            }
        }
        self.advance_query(caller, progress);
        Ok(())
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
        let members = match key {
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

    fn advance_query(&mut self, caller: Caller, progress: Progress) {
        if let Some(&(_, procs_of)) = progress.open.front() {
            return self.call(
                caller,
                Call::ProcessTable { procs_of },
                None,
                Continuation::Query(progress),
            );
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
        let Some((key, job)) = progress.open.pop_front() else {
            return;
        };
        let result = match (answer, job) {
            (Answer::ProcessTable { jobs, .. }, None) => Ok(Value::text(comma_separated(
                jobs.iter().map(|job| &job.namespace),
            ))),
            (Answer::ProcessTable { procs, .. }, Some(job)) => self
                .jobs
                .get(&job)
                .map(|job| process_table(job, procs, key == LOCAL_PROCESS_TABLE))
                .ok_or(Code::NOT_FOUND),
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
