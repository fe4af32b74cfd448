//! `mpirun`: plans a run for one job, starts its head in this process, and is that head's client.

use std::fs;
use std::io::{self, Write};

use clap::Command;
use daemon::{Groundwork, Head};
use state_machine::{JobId, Request};

use super::inviter::Inviter;
use super::{Error, Invocation, catalogue, dry_run, dvm, print, unless_answered};
use crate::cli::arguments::Mpirun;
use crate::cli::{self, CommandLine, Context, Grammar, JobPlan, Parameters, RunKind, RunPlan};
use crate::report::{Report, words};
use crate::session::{self, Destination, Verbosity};

pub fn grammar(name: &'static str) -> Grammar<Mpirun> {
    let about = "Run an MPI program on this host, on those named, or in a scheduler's allocation";
    let command = Command::new(name).about(about);
    Grammar::with_programs(match name {
        "rankrun" => command.after_help(catalogue::subcommand_help()),
        _ => command,
    })
}

/// What a command line comes to.
enum Errand {
    Launch(Box<(JobPlan, RunPlan)>),
    SubmitToDvm,
    Done(u8),
}

pub(super) fn run(call: Invocation) -> Result<u8, Error> {
    // The node is surveyed while the command line is read.
    let groundwork = Groundwork::lay();
    let errand = read(&call);
    if let Ok(Errand::Launch(plans)) = errand {
        let (job, run) = *plans;
        return launch(groundwork?, job, run, &call.context);
    }
    groundwork.into_iter().for_each(Groundwork::abandon);
    match errand? {
        Errand::Done(status) => Ok(status),
        // It is read again as prun's, which refuses the options about daemons by name.
        _ => dvm::prun(call),
    }
}

/// Does all that needs no head.
fn read(
    Invocation {
        name,
        words,
        context,
    }: &Invocation,
) -> Result<Errand, Error> {
    let Some(line) = unless_answered(grammar(name).parse(words.clone(), context)?, name)? else {
        return Ok(Errand::Done(0));
    };
    if line.options.dvm.is_some() {
        return Ok(Errand::SubmitToDvm);
    }
    let parameters = Parameters::gather(&line.parameters(), context)?;
    parameters.show_subsystems(context)?;
    let (job, run) = plan(&line, &parameters, context)?;
    warn(&job);
    if let Some(destination) = &line.options.run.report_pid {
        report(destination, &format!("{}\n", context.pid))?;
    }
    dry_run::show_hardware(&job, &run)?;
    if job.is_dry_run {
        return dry_run::run(&job, &run).map(Errand::Done);
    }
    Ok(Errand::Launch(Box::new((job, run))))
}

fn launch(
    groundwork: Groundwork,
    job: JobPlan,
    run: RunPlan,
    context: &Context,
) -> Result<u8, Error> {
    let inviter = Inviter::find(context, &run.head.run.namespace(JobId::DAEMONS))?;
    let head = Head::start(groundwork, run.head, run.settings)?;
    let connection = head.connect();
    if !inviter.consents(&head, connection.sender())? {
        head.stop()?;
        Report::error("the tool that started mpirun went away before it let the job start").print();
        return Ok(1);
    }
    let submit = Request::Submit(Box::new(job.spec));
    let status = session::run(connection, submit, &job.session);
    conclude(head, status)
}

pub(super) fn conclude(head: Head, status: u8) -> Result<u8, Error> {
    match head.stop() {
        Ok(logs) => {
            for log in logs {
                // The job's status stands, whoever reads this.
                let _ = writeln!(io::stderr(), "{}", words::daemon_log(&log));
            }
            Ok(status)
        }
        Err(error) => {
            Report::error(error.to_string()).print();
            Ok(status.max(1))
        }
    }
}

/// All that a command line asks for. Nothing is started.
pub fn plan(
    line: &CommandLine<Mpirun>,
    parameters: &Parameters,
    context: &Context,
) -> Result<(JobPlan, RunPlan), cli::Error> {
    let mut job = cli::plan_job(line, &line.options.job, parameters, context)?;
    let mut requests = job.requests();
    let mut run = cli::plan_run(
        RunKind::OneJob,
        &line.options.run,
        &mut requests,
        parameters,
        context,
    )?;
    for (app, request) in job.spec.apps.iter_mut().zip(requests) {
        tracing::debug!(target: "rmaps", count = request.count, policy = ?request.policy, "placing {}", app.argv[0].display());
        app.placement = request;
    }
    run.settings.start.time_lookups = job.session.trace.file.is_some();
    job.session.run_name.clone_from(&run.head.run.name);
    Ok((job, run))
}

pub(super) fn warn(job: &JobPlan) {
    if job.session.verbosity > Verbosity::Quiet {
        for warning in &job.warnings {
            Report::warning(warning).print();
        }
    }
}

/// Writes what `--report-pid` and its like ask for.
pub(super) fn report(destination: &Destination, text: &str) -> Result<(), Error> {
    match destination {
        Destination::Stdout => print(text),
        Destination::Stderr => io::stderr()
            .write_all(text.as_bytes())
            .map_err(Error::Output),
        Destination::File(path) => fs::write(path, text).map_err(Error::file("write", path)),
    }
}
