//! The steps that several commands share.

use std::fs;
use std::io::{self, Write};

use client::{Dialect, OnFailure};
use daemon::Head;

use super::error::Error;
use crate::cli::arguments::Mpirun;
use crate::cli::{self, CommandLine, Context, JobPlan, Parameters, RunKind, RunPlan};
use crate::report::{Report, words};
use crate::session::{Destination, Verbosity};

/// Returns the status to exit with, given the job's.
pub fn stop_head(head: Head, status: u8) -> u8 {
    match head.stop() {
        Ok(logs) => {
            for log in logs {
                // The job's status stands, whoever reads this.
                let _ = writeln!(io::stderr(), "{}", words::daemon_log(&log));
            }
            status
        }
        Err(error) => {
            Report::error(error.to_string()).print();
            status.max(1)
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
    cli::add_interface(&line.options.run, &mut job, parameters);
    cli::add_prefix(&line.options.run, &mut job, context);
    run.settings.named_orted =
        !context.is_called_rankrun && job.spec.options.dialect == Dialect::OpenMpi;
    run.settings.start.outlives_nodes =
        job.spec.options.on_failure == OnFailure::Recover || job.spec.options.restarts.most > 0;
    run.settings.start.time_lookups = job.session.trace.file.is_some();
    job.session.run_name.clone_from(&run.head.run.name);
    Ok((job, run))
}

pub fn warn(job: &JobPlan) {
    if job.session.verbosity == Verbosity::Verbose {
        Report::note(job.dialect.to_string()).print();
    }
    if job.session.verbosity > Verbosity::Quiet {
        for warning in &job.warnings {
            Report::warning(warning).print();
        }
    }
}

/// Writes what `--report-pid` and its like ask for.
pub fn report(destination: &Destination, text: &str) -> Result<(), Error> {
    match destination {
        Destination::Stdout => print(text),
        Destination::Stderr => io::stderr()
            .write_all(text.as_bytes())
            .map_err(Error::system("write the output")),
        Destination::File(path) => fs::write(path, text).map_err(Error::file("write", path)),
    }
}

/// Writes to stdout. A reader that has seen enough, such as `head`, is no error.
pub fn print(text: &str) -> Result<(), Error> {
    let mut stdout = io::stdout().lock();
    let written = stdout.write_all(text.as_bytes());
    match written.and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.map_err(Error::system("write the output")),
    }
}
