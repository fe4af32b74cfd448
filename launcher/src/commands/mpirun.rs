//! `mpirun`: plans a run for one job, starts its head in this process, and is that head's client.

use clap::Command;
use client::{JobId, Request};
use daemon::{Head, Startup};

use super::debugger::Debugger;
use super::error::Error;
use super::invocation::Invocation;
use super::reported::Reported;
pub use super::steps::plan;
use super::{dry_run, dvm, steps};
use crate::cli::arguments::Mpirun;
use crate::cli::{Context, Grammar, JobPlan, Parameters, RunPlan};
use crate::session::{self, Destination};

pub(super) fn command(name: &'static str) -> Command {
    let about = "Run an MPI program on this host, on those named, or in a scheduler's allocation";
    Command::new(name).about(about)
}

pub fn grammar(name: &'static str) -> Grammar<Mpirun> {
    Grammar::with_programs(command(name))
}

/// What a command line comes to.
enum Action {
    /// With the destination of `--report-uri`.
    Launch(Box<(JobPlan, RunPlan)>, Option<Destination>),
    SubmitToDvm,
    Done(u8),
}

pub(super) fn run(call: Invocation, command: Command) -> Result<u8, Error> {
    if call.context.variable(dvm::choice::VARIABLE).is_some() {
        return dvm::submit::run(call);
    }
    // The topology is discovered while the command line is read.
    let startup = Startup::begin().map(Startup::for_one_job);
    let action = read(&call, command);
    if let Ok(Action::Launch(plans, uri)) = action {
        let (job, run) = *plans;
        return launch(startup?, job, run, uri, &call.context);
    }
    startup.into_iter().for_each(Startup::abandon);
    match action? {
        Action::Done(status) => Ok(status),
        // It is read again as prun's, which refuses the options about daemons by name.
        _ => dvm::submit::run(call),
    }
}

/// Does all that needs no head.
fn read(call: &Invocation, command: Command) -> Result<Action, Error> {
    let context = &call.context;
    let parsed = Grammar::<Mpirun>::with_programs(command).parse(call.words.clone(), context)?;
    let Some(line) = call.unless_answered(parsed)? else {
        return Ok(Action::Done(0));
    };
    if line.options.dvm.is_some() {
        return Ok(Action::SubmitToDvm);
    }
    let parameters = Parameters::gather(&line.parameters(), context)?;
    parameters.show_subsystems(context)?;
    let (job, run) = plan(&line, &parameters, context)?;
    steps::warn(&job);
    if let Some(destination) = &line.options.run.report_pid {
        steps::report(destination, &format!("{}\n", context.pid))?;
    }
    dry_run::show_hardware(&job, &run)?;
    if job.is_dry_run {
        return dry_run::run(&job, &run).map(Action::Done);
    }
    Ok(Action::Launch(
        Box::new((job, run)),
        line.options.report_uri.clone(),
    ))
}

fn launch(
    startup: Startup,
    job: JobPlan,
    run: RunPlan,
    report_uri: Option<Destination>,
    context: &Context,
) -> Result<u8, Error> {
    let namespace = run.head.run.namespace(JobId::DAEMONS);
    let debugger = Debugger::find(context, &namespace)?;
    let head = Head::start(startup, run.head, run.settings)?;
    let connection = head.connect();
    let mut reported = Reported::default();
    if let Some(destination) = &report_uri
        && let Err(error) = reported.write_uri(destination, &head.pmix_uri(&namespace), &head)
    {
        head.stop()?;
        return Err(error);
    }
    if !debugger.await_release(&head, connection.sender())? {
        head.stop()?;
        return Err(Error::DebuggerGone);
    }
    let submit = Request::Submit(Box::new(job.spec));
    let status = session::run(connection, submit, &job.session);
    Ok(steps::stop_head(head, status))
}
