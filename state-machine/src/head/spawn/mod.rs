//! Jobs that a rank asks for, and what they inherit.

mod colocation;
mod preload;

use std::ffi::OsString;
use std::path::Path;

use placement::{HostError, HostSelection, LocalNames, Request, WordError};
use pmix_server::{Answer, SpawnApp, Status};

use super::clients::{Clients, report_failure};
use super::context::Context;
use super::jobs::{Dependence, Job, Jobs, Origin, Spawner};
use super::pool::Pool;
use crate::tree::{Requester, SpawnRequest, UnreadableHostfile};
use crate::variables::is_runtime_own;
use crate::{AppSpec, Cause, JobOptions, JobSpec, Stdin, WorkingDirectory};

const PARENT_PORT: &str = "OMPI_PARENT_PORT";

#[derive(Debug, thiserror::Error)]
enum SpawnError {
    #[error("the spawn names no program")]
    NoProgram,
    #[error("the job that it is to run beside has ended")]
    TargetGone,
    #[error("it is to run beside other processes, and also names hosts or a mapping")]
    PlacedTwice,
    #[error("it would put more than 65535 processes on a host")]
    TooDense,
    #[error("it names a working directory, and is also to run in the job's own")]
    TwoDirectories,
    #[error("{0}")]
    Preload(String),
    #[error(transparent)]
    Hostfile(#[from] UnreadableHostfile),
    #[error(transparent)]
    Hosts(#[from] HostError),
    #[error(transparent)]
    Policy(#[from] WordError),
}

pub fn submit(
    requester: Requester,
    request: SpawnRequest,
    pool: &Pool,
    jobs: &mut Jobs,
    clients: &mut Clients,
    cx: &mut Context,
) {
    let parent = request.parent;
    let Some(job) = jobs.active(parent.job) else {
        return cx.answer(requester, Answer::Failed(Status::FailedToStart));
    };
    let client = job.client;
    let spec = match job_spec(job, &request, jobs, pool, &cx.config.local) {
        Ok(spec) => spec,
        Err(error) => {
            let cause = Cause::Refused(error.to_string());
            report_failure(job, &cause, cx);
            clients.warn_of_spawn(client, parent, cause, cx);
            let answer = Answer::Failed(Status::BadParameter);
            return clients.answer_paced(client, requester, answer, cx);
        }
    };
    // A tool watches its jobs fail, and is told of every job's end unasked.
    let for_tool = clients.is_tool(parent.job);
    let dependence = match request.spawn.separate {
        _ if for_tool => Dependence::Separate,
        None => Dependence::Usual,
        Some(true) => Dependence::Separate,
        Some(false) => Dependence::EndsWithParent,
    };
    let spawner = Spawner {
        parent,
        requester,
        answered: false,
        is_mpi: request.spawn.is_mpi,
        notify_end: request.spawn.notify_end && !for_tool,
        debuggers: request.spawn.apps.iter().map(|it| it.is_debugger).collect(),
        debug_target: request.spawn.debug_target.map(|target| target.job),
        preput: request.spawn.preput,
        facts: request.spawn.facts,
        preloaded: request.spawn.preloaded.and_then(Result::ok),
    };
    let id = jobs.next_id();
    jobs.families.add_child(parent.job, id, dependence);
    jobs.add(id, client, spec, Origin::Spawned(spawner), cx);
    clients.add_job(client, id);
}

fn job_spec(
    job: &Job,
    request: &SpawnRequest,
    jobs: &Jobs,
    pool: &Pool,
    local: &LocalNames,
) -> Result<JobSpec, SpawnError> {
    let (parent, spawn) = (&job.spec, &request.spawn);
    let files = request.hostfiles.as_ref().map_err(Clone::clone)?;
    if spawn.apps.is_empty() || spawn.apps.iter().any(|app| app.argv.is_empty()) {
        return Err(SpawnError::NoProgram);
    }
    if let Some(Err(why)) = &spawn.preloaded {
        return Err(SpawnError::Preload(why.clone()));
    }
    let parent_app = &parent.apps[job.app_of(request.parent.rank)];
    let (mut apps, mut add_hosts) = (Vec::new(), Vec::new());
    for app in &spawn.apps {
        let added = hosts(&app.add_hosts, &app.add_hostfile, files, local)?;
        let named = hosts(&app.hosts, &app.hostfile, files, local)?;
        add_hosts.extend(added.hosts());
        add_hosts.extend(named.hosts().into_iter().filter(|it| !pool.has(&it.name)));
        let mut spec = app_spec(parent_app, app, named)?;
        colocation::place(&mut spec.placement, spawn, app, jobs)?;
        // A tool's library names the tool's directory, which is known in no other way.
        let is_chosen = !job.is_external() && spec.directory.path() != parent_app.directory.path();
        preload::relocate(&mut spec, app, is_chosen)?;
        apps.push(spec);
    }
    let (asked, inherited) = (spawn.options.clone(), &parent.options);
    let options = JobOptions {
        stdin: asked.stdin.unwrap_or(Stdin::None),
        // The parent's limit is for the whole family.
        timeout: asked.timeout,
        on_failure: asked.on_failure.unwrap_or(inherited.on_failure),
        forward: asked.forward.unwrap_or(inherited.forward),
        merge_stderr: asked.merge_stderr.unwrap_or(inherited.merge_stderr),
        repeat_messages: asked.repeat_messages.unwrap_or(inherited.repeat_messages),
        report_children_separately: (asked.report_children_separately)
            .unwrap_or(inherited.report_children_separately),
        exec_agent: (asked.exec_agent).unwrap_or_else(|| inherited.exec_agent.clone()),
        stop_at: spawn.stop_at,
        withheld: [&parent.options.withheld[..], &spawn.withheld].concat(),
        torch: false,
        staging: spawn.preloaded.is_some(),
        ..parent.options.clone()
    };
    Ok(JobSpec {
        apps,
        add_hosts,
        environment: parent.environment.clone(),
        options,
    })
}

fn app_spec(parent: &AppSpec, app: &SpawnApp, hosts: HostSelection) -> Result<AppSpec, WordError> {
    let mut policy = parent.placement.policy.for_child();
    let inherited_cpus = policy.cpus_per_rank;
    for words in app.map_by.iter().chain(&app.map_qualifiers) {
        policy.set_map_by(words.parse()?);
    }
    // The parent's refusal to bind would leave the count without effect.
    if policy.cpus_per_rank != inherited_cpus {
        policy.bind_to = None;
    }
    if let Some(words) = &app.rank_by {
        policy.rank_by = Some(words.parse()?);
    }
    if let Some(words) = &app.bind_to {
        policy.bind_to = Some(words.parse()?);
    }
    let inherited = parent.directory.path().unwrap_or_default();
    let mut directory = match &app.directory {
        // MPI libraries name the parent's directory when the program names none.
        Some(directory) if directory != inherited => {
            WorkingDirectory::Required(Path::new(inherited).join(directory).into())
        }
        _ => parent.directory.clone(),
    };
    let program = app.argv.first().map_or(Path::new(""), Path::new);
    if program.is_relative() && program.components().count() > 1 {
        directory.require();
    }
    let own_path = app
        .search_path
        .iter()
        .flat_map(std::env::split_paths)
        .map(OsString::from);
    // Open MPI passes the parent's whole set of parameters, its runtime's among them.
    let given = app
        .environment
        .iter()
        .filter(|(name, _)| name == PARENT_PORT || !is_runtime_own(name));
    let is_kept = |name: &OsString| {
        name != PARENT_PORT && !app.environment.iter().any(|(given, _)| given == name)
    };
    let kept = parent.exports.iter().filter(|(name, _)| is_kept(name));
    let kept_edits = parent.edits.iter().filter(|(name, _)| is_kept(name));
    Ok(AppSpec {
        argv: app.argv.clone(),
        directory,
        search_path: own_path.chain(parent.search_path.iter().cloned()).collect(),
        exports: kept.chain(given).cloned().collect(),
        edits: kept_edits.chain(&app.edits).cloned().collect(),
        forward: parent.forward,
        placement: Request {
            count: Some(app.count).filter(|&count| count > 0),
            hosts,
            policy,
        },
        process_set: app.process_set.clone(),
    })
}

fn hosts(
    list: &Option<String>,
    file: &Option<OsString>,
    files: &[(OsString, String)],
    local: &LocalNames,
) -> Result<HostSelection, HostError> {
    let listed = list.as_deref().map(HostSelection::from_list).transpose()?;
    let file = files.iter().find(|(name, _)| Some(name) == file.as_ref());
    let filed = file.map(|(name, text)| HostSelection::from_file(&name.to_string_lossy(), text));
    let mut hosts = match (listed, filed.transpose()?) {
        (Some(listed), Some(filed)) => listed.within(filed),
        (listed, filed) => listed.or(filed).unwrap_or_default(),
    };
    hosts.normalize(local);
    Ok(hosts)
}
