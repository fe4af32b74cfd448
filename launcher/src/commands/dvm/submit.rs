//! `prun`: plans a job as `mpirun` does, and is the client of a head that already runs.

use clap::Command;
use client::{HeadInfo, JobSpec, Request};
use placement::Mapping;

use super::{choice, control, remote};
use crate::cli::arguments::Prun;
use crate::cli::{self, CommandLine, Context, Grammar, JobPlan, Parameters};
use crate::commands::error::Error;
use crate::commands::invocation::Invocation;
use crate::commands::{debugger, steps};
use crate::session;

pub fn grammar(name: &'static str) -> Grammar<Prun> {
    let about = "Run an MPI program in a DVM, when it has the slots free";
    Grammar::with_programs(Command::new(name).about(about))
}

pub fn run(mut call: Invocation) -> Result<u8, Error> {
    call.context.is_called_rankrun = true;
    let context = &call.context;
    let parsed = grammar(call.name).parse(call.words.clone(), context)?;
    let Some(line) = call.unless_answered(parsed)? else {
        return Ok(0);
    };
    let (mut job, head) = plan(&line, &line.options, context)?;
    let within = enclosing_namespace(&head, context);
    let connection = match within {
        // Those that take up the room may be waiting for its parent's slots.
        Some(_) => remote::connect(&head)?,
        None => control::connect_when_room(&head)?,
    };
    job.spec.options.queueing.within = within;
    let submit = Request::Submit(Box::new(job.spec));

    Ok(session::run(connection, submit, &job.session))
}

pub fn plan<T>(
    line: &CommandLine<T>,
    options: &Prun,
    context: &Context,
) -> Result<(JobPlan, HeadInfo), Error> {
    let parameters = Parameters::gather(&line.parameters(), context)?;
    let mut job = cli::plan_job(line, &options.job, &parameters, context)?;
    check(&job)?;
    if context.variable(debugger::RENDEZVOUS).is_some() {
        return Err(Error::DebuggerInDvm(debugger::RENDEZVOUS));
    }
    steps::warn(&job);
    let head = choice::find_with(&options.choice, &parameters, context)?;
    job.session.run_name.clone_from(&head.name);
    Ok((job, head))
}

/// Of the DVM's job in which this process runs.
pub fn enclosing_namespace(head: &HeadInfo, context: &Context) -> Option<String> {
    let namespace = context.variable("PMIX_NAMESPACE")?;
    (namespace.rsplit_once('@')?.0 == head.name).then(|| namespace.into())
}

/// For one of many jobs. One rank a slot would have them run one after another.
pub fn default_to_one_rank(spec: &mut JobSpec) {
    for request in spec.apps.iter_mut().map(|app| &mut app.placement) {
        let policy = &request.policy;
        let spreads = matches!(
            policy.mapping,
            None | Some(Mapping::Slot | Mapping::Node | Mapping::Object(_))
        );
        if spreads && policy.rankfile.is_none() {
            request.count.get_or_insert(1);
        }
    }
}

/// Refuses what `mpirun` does without a head.
pub fn check(job: &JobPlan) -> Result<(), Error> {
    let asked = [
        (job.is_dry_run, "--do-not-launch"),
        (job.display_topology, "--display topo"),
        (job.display_cpus, "--display cpus"),
    ];
    match asked.iter().find(|(is_asked, _)| *is_asked) {
        Some((_, option)) => Err(Error::NotInDvm(option)),
        None => Ok(()),
    }
}
