//! Jobs that a rank asks for: what they inherit, and what their caller is told.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use placement::{HostSelection, LocalNames, Request};
use pmix_server::{Answer, Spawn, SpawnApp, Status};

use super::Head;
use super::ending::{Haste, Weight};
use super::family::Bond;
use super::job::{Job, Origin, Stop};
use crate::tree::{EndedRank, NodeOrder, Requester};
use crate::variables::is_runtime_own;
use crate::{
    AppSpec, Cause, ClientId, Fault, JobId, JobOptions, JobSpec, Notice, ProcId, Stdin, Warning,
    WorkingDirectory,
};

/// The name and text of each hostfile that a spawn names.
type Files = Vec<(OsString, String)>;

impl Head {
    pub(super) fn spawn(
        &mut self,
        requester: Requester,
        parent: ProcId,
        spawn: &Spawn,
        files: Result<Files, String>,
    ) {
        let Some(job) = self.jobs.get(&parent.job).filter(|job| job.stop.is_none()) else {
            return self.answer(requester, Answer::Failed(Status::FailedToStart));
        };
        let client = job.client;
        let spec = files.and_then(|files| {
            let heir = Heir {
                parent: &job.spec.apps[job.app_of(parent.rank)],
                files,
                local: &self.config.local,
            };
            heir.job(&job.spec, spawn, |name| self.pool.has(name))
        });
        let spec = match spec {
            Ok(spec) => spec,
            Err(why) => {
                let cause = Cause::Refused(why);
                self.explain_to_guest(client, parent.job, &cause);
                self.deliver(
                    client,
                    None,
                    Notice::Warning(Warning::SpawnFailed { parent, cause }),
                );
                return self.answer_paced(client, requester, Answer::Failed(Status::BadParameter));
            }
        };
        let id = self.next_job_id();
        // A tool watches its jobs fail, and is told of every job's end unasked.
        let for_tool = self.guests.is_tool(parent.job);
        let bond = match spawn.separate {
            _ if for_tool => Bond::Separate,
            None => Bond::Usual,
            Some(true) => Bond::Separate,
            Some(false) => Bond::EndsWithParent,
        };
        self.families.adopt(parent.job, id, bond);
        let origin = Origin {
            parent,
            requester,
            answered: false,
            is_mpi: spawn.is_mpi,
            notify_end: spawn.notify_end && !for_tool,
            preput: spawn.preput.clone(),
        };
        self.submit(id, client, Arc::new(spec), Some(origin));
    }

    /// A guest's namespace does not follow from its job's id, as the others' do.
    pub(super) fn introduce_parent(&mut self, id: JobId) {
        let Some(job) = self.jobs.get(&id) else {
            return;
        };
        let parent = job.origin.as_ref().map(|origin| origin.parent.job);
        if let Some(parent) = parent.filter(|&parent| self.guests.contains(parent)) {
            let nodes: Vec<_> = job.open_nodes().collect();
            if let Some(layout) = self.acquaint(parent, &nodes) {
                self.out.order(nodes, NodeOrder::Introduce(layout));
            }
        }
    }

    /// Once every rank of the job has started.
    pub(super) fn answer_spawn(&mut self, id: JobId) {
        let Some(origin) = self.jobs.get_mut(&id).and_then(|job| job.origin.as_mut()) else {
            return;
        };
        origin.answered = true;
        let requester = origin.requester;
        if let Some(layout) = self.acquaint(id, &[requester.node]) {
            self.answer_paced(self.jobs[&id].client, requester, Answer::Spawned(layout));
        }
    }

    /// Once nothing of the job is left, so that the caller can try again at once.
    pub(super) fn refuse_spawn(
        &mut self,
        client: ClientId,
        origin: &Origin,
        Stop {
            cause, reported, ..
        }: Stop,
    ) {
        let status = if matches!(cause, Cause::Refused(_)) {
            Status::FailedToMap
        } else {
            Status::FailedToStart
        };
        if reported {
            let parent = origin.parent;
            self.deliver(
                client,
                None,
                Notice::Warning(Warning::SpawnFailed { parent, cause }),
            );
        }
        self.answer_paced(client, origin.requester, Answer::Failed(status));
    }

    /// The caller has been told that the spawn timed out, even if an answer is on its way.
    pub(super) fn cancel_spawn(&mut self, requester: Requester) {
        let asked = |job: &&mut Job| {
            job.origin
                .as_ref()
                .is_some_and(|origin| origin.requester == requester)
        };
        if let Some(job) = self.jobs.values_mut().find(asked) {
            job.origin
                .iter_mut()
                .for_each(|origin| origin.answered = false);
            let id = job.id;
            self.stop(id, Cause::Killed, Weight::Consequence, Haste::AtOnce);
        }
    }

    /// `MPI_Comm_spawn` returns only when the children have called `MPI_Init`.
    pub(super) fn require_mpi_children_to_initialize(&mut self, id: JobId, ended: &[EndedRank]) {
        let origin = self.jobs.get(&id).and_then(|job| job.origin.as_ref());
        let Some(origin) = origin.filter(|origin| origin.is_mpi) else {
            return;
        };
        let absent = ended.iter().filter(|ended| !ended.initialized);
        let is_stranded = origin.answered && absent.clone().next().is_some();
        let parent = origin.parent.job;
        let is_running = |id| self.jobs.get(&id).is_some_and(|job| job.stop.is_none());
        let unexplained = absent.filter(|ended| ended.status == 0 && is_running(id));
        let failures = unexplained.filter_map(|ended| {
            self.failure(
                ProcId {
                    job: id,
                    rank: ended.rank,
                },
                Fault::NotInitialized,
            )
        });
        let failures: Vec<_> = failures.collect();
        if !failures.is_empty() {
            self.fail(id, Cause::Ranks(failures));
        }
        // Even a parent that recovers from failures would wait for ever.
        if is_stranded && self.jobs.get(&parent).is_some_and(|job| job.stop.is_none()) {
            self.fail(parent, Cause::Relative(id));
        }
    }
}

/// Makes a spawned job's description from its parent's.
struct Heir<'a> {
    /// The program of the rank that asked.
    parent: &'a AppSpec,
    files: Files,
    local: &'a LocalNames,
}

impl Heir<'_> {
    fn job(
        &self,
        parent: &JobSpec,
        spawn: &Spawn,
        is_known: impl Fn(&str) -> bool,
    ) -> Result<JobSpec, String> {
        if spawn.apps.is_empty() || spawn.apps.iter().any(|app| app.argv.is_empty()) {
            return Err("the spawn names no program".into());
        }
        let (mut apps, mut add_hosts) = (Vec::new(), Vec::new());
        for app in &spawn.apps {
            let added = self.hosts(&app.add_hosts, &app.add_hostfile)?;
            let named = self.hosts(&app.hosts, &app.hostfile)?;
            add_hosts.extend(added.hosts());
            add_hosts.extend(
                named
                    .hosts()
                    .into_iter()
                    .filter(|host| !is_known(&host.name)),
            );
            apps.push(self.app(app, named)?);
        }
        let options = JobOptions {
            stdin: Stdin::None,
            // The parent's limit is for the whole family.
            timeout: None,
            stop_at: spawn.stop_at,
            withheld: [&parent.options.withheld[..], &spawn.withheld].concat(),
            torch: false,
            staging: false,
            ..parent.options.clone()
        };
        Ok(JobSpec {
            apps,
            add_hosts,
            environment: parent.environment.clone(),
            options,
        })
    }

    fn app(&self, app: &SpawnApp, hosts: HostSelection) -> Result<AppSpec, String> {
        let mut policy = self.parent.placement.policy.for_child();
        if let Some(words) = &app.map_by {
            policy.set_map_by(words.parse().map_err(|error| format!("{error}"))?);
        }
        if let Some(words) = &app.rank_by {
            policy.rank_by = Some(words.parse().map_err(|error| format!("{error}"))?);
        }
        if let Some(words) = &app.bind_to {
            policy.bind_to = Some(words.parse().map_err(|error| format!("{error}"))?);
        }
        let inherited = self.parent.directory.path().unwrap_or_default();
        let mut directory = match &app.directory {
            // MPI libraries name the parent's directory when the program names none.
            Some(directory) if directory != inherited => {
                WorkingDirectory::Required(Path::new(inherited).join(directory).into())
            }
            _ => self.parent.directory.clone(),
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
        let kept = self.parent.exports.iter().filter(|(name, _)| is_kept(name));
        let kept_edits = self.parent.edits.iter().filter(|(name, _)| is_kept(name));
        Ok(AppSpec {
            argv: app.argv.clone(),
            directory,
            search_path: own_path
                .chain(self.parent.search_path.iter().cloned())
                .collect(),
            exports: kept.chain(given).cloned().collect(),
            edits: kept_edits.chain(&app.edits).cloned().collect(),
            placement: Request {
                count: Some(app.count).filter(|&count| count > 0),
                hosts,
                policy,
            },
            process_set: app.process_set.clone(),
        })
    }

    fn hosts(
        &self,
        list: &Option<String>,
        file: &Option<OsString>,
    ) -> Result<HostSelection, String> {
        let listed = list.as_deref().map(HostSelection::from_list).transpose();
        let filed = self
            .files
            .iter()
            .find(|(name, _)| Some(name) == file.as_ref());
        let filed = filed
            .map(|(name, text)| HostSelection::from_file(&name.to_string_lossy(), text))
            .transpose();
        let mut hosts = match (listed, filed) {
            (Err(error), _) | (_, Err(error)) => return Err(error.to_string()),
            (Ok(Some(listed)), Ok(Some(filed))) => listed.within(filed),
            (Ok(listed), Ok(filed)) => listed.or(filed).unwrap_or_default(),
        };
        hosts.normalize(self.local);
        Ok(hosts)
    }
}

const PARENT_PORT: &str = "OMPI_PARENT_PORT";
