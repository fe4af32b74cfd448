//! The job: its programs, and what its client shows of it.

use client::{AppSpec, Dialect, JobSpec, WorkingDirectory};
use placement::{HostSelection, Mapping, Policy, Request};

use super::exports::Exports;
use super::lists::{Displays, with_parameters, with_runtime_options};
use super::{edits, hosts, lists, options, policy, session, staging, torch};
use crate::cli::arguments::{HostArguments, JobArguments};
use crate::cli::dialect::{Choice, HostDefaults};
use crate::cli::parameters::is_meant_for_this_run;
use crate::cli::{CommandLine, Context, Error, Parameters, Program};
use crate::session::SessionOptions;

#[derive(Clone, Debug)]
pub struct JobPlan {
    pub spec: JobSpec,
    /// Its `run_name` is left for the caller, who knows the head.
    pub session: SessionOptions,
    /// `--do-not-launch`.
    pub is_dry_run: bool,
    /// `--display topo`.
    pub display_topology: bool,
    /// `--display cpus`.
    pub display_cpus: bool,
    pub dialect: Choice,
    /// To be shown once, unless the session is quiet. The parameters' own are among them.
    pub warnings: Vec<String>,
}

impl JobPlan {
    pub fn requests(&self) -> Vec<Request> {
        (self.spec.apps.iter().map(|app| app.placement.clone())).collect()
    }
}

/// `job` is the part of `line.options` that all commands which run a job share.
pub fn plan_job<T>(
    line: &CommandLine<T>,
    job: &JobArguments,
    parameters: &Parameters,
    context: &Context,
) -> Result<JobPlan, Error> {
    let job = &with_runtime_options(with_parameters(job, parameters)?)?;
    let dialect = Choice::new(&line.evidence(job.dialect, context), parameters, context)?;
    let mut displays = Displays::of(&job.reports, parameters)?;
    let (output, merge_stderr) = session::output(&job.output, parameters)?;
    let mut exports = Exports::of_job(job, &line.shared.exports, parameters, context)?;
    let mut apps = apps(line, &dialect, &mut exports, parameters, context)?;
    displays.bindings |=
        (apps.iter()).any(|app| app.placement.policy.bind_to.is_some_and(|it| it.report));
    let staged = staging::stage(job, &mut apps, context)?;
    let mut warnings: Vec<_> = parameters.warnings().chain(exports.warnings()).collect();
    if job.memory_alloc_kinds.is_some() && dialect.dialect != Dialect::OpenMpi {
        warnings.push("-memory-alloc-kinds reaches only Open MPI's library".into());
    }
    warnings.extend(line.warnings.iter().cloned().chain(lists::warning(job)));
    warnings.extend(policy::warnings(line, &dialect.defaults, context));
    let is_nested = context.is_nested();
    let environment =
        (context.environment.iter()).filter(|(name, _)| is_meant_for_this_run(name, is_nested));
    let mut added = hosts::listed(&job.add_host, "--add-host")?;
    added.extend(hosts::in_files(&job.add_hostfile, context)?);
    added.normalize(&context.local);
    let options = options::job_options(line, job, &dialect, merge_stderr, parameters, context)?;
    if options.torch {
        for app in &mut apps {
            torch::share_cores(&mut app.placement.policy);
        }
    }
    Ok(JobPlan {
        spec: JobSpec {
            apps,
            add_hosts: added.hosts(),
            environment: environment.collect(),
            options,
        },
        session: SessionOptions {
            output,
            staged,
            exit_codes: (job.reports.print_all_exitcodes).then(|| context.local.name().into()),
            ..session::reports(job, &displays, parameters)?
        },
        is_dry_run: job.reports.do_not_launch,
        display_topology: displays.topology,
        display_cpus: displays.cpus,
        dialect,
        warnings,
    })
}

fn apps<T>(
    line: &CommandLine<T>,
    dialect: &Choice,
    exports: &mut Exports,
    parameters: &Parameters,
    context: &Context,
) -> Result<Vec<AppSpec>, Error> {
    let policies = policy::of_programs(line, parameters, context)?;
    let shared = &line.shared;
    let read = |arguments: &HostArguments, policy: &Policy| {
        let defaults = HostDefaults {
            turn: policy.turn,
            // `-H` is Open MPI's alone, and its bare names are one slot each.
            whole_hosts: dialect.defaults.hosts.whole_hosts
                && !line.typed.iter().any(|it| it == "H"),
            ..dialect.defaults.hosts
        };
        hosts::Named::read(arguments, defaults, line.programs.len(), context)
    };
    let mut shared_hosts = None;
    let app = |(program, policy): (&Program, Policy)| {
        let own = &program.arguments;
        let exports = exports.of_program(own)?;
        let policy = policy::complete(policy, line, own, &exports, &dialect.defaults, context)?;
        let shared_hosts = match &mut shared_hosts {
            Some(hosts) => hosts,
            unread => unread.insert(read(&shared.hosts, &policy)?),
        };
        let hosts = read(&own.hosts, &policy)?.or(shared_hosts);
        let count = own.count.or(shared.count).filter(|count| *count > 0);
        let (wdir, search_path) = line.whereabouts(program, context);
        Ok(AppSpec {
            argv: program.argv.clone(),
            directory: match wdir {
                Some(it) => WorkingDirectory::Required(it.into()),
                None => WorkingDirectory::Inherited(context.directory.clone().into()),
            },
            search_path,
            edits: edits::of_program(&shared.edits, &own.edits, &exports, context)?,
            exports,
            forward: options::forward_of_program(&own.exports),
            placement: request(count, hosts, policy, context)?,
            process_set: own.pset.clone().or_else(|| shared.pset.clone()),
        })
    };
    line.programs.iter().zip(policies).map(app).collect()
}

fn request(
    count: Option<u32>,
    mut hosts: HostSelection,
    policy: Policy,
    context: &Context,
) -> Result<Request, Error> {
    if let (Some(Mapping::Sequential), Some(file)) = (policy.mapping, &policy.file) {
        hosts = hosts::in_files(&[file.into()], context)?;
    }
    let mut request = Request {
        count,
        hosts,
        policy,
    };
    request.normalize(&context.local);
    Ok(request)
}
