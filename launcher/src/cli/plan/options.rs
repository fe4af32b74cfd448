//! How the state machine treats the job: its streams, its limits and its failures.

use std::ffi::OsString;
use std::time::Duration;

use client::{Forward, JobOptions, OnFailure, OnHang, StopAt, Universe};

use super::gtool;
use crate::cli::arguments::{ExportArguments, JobArguments, LimitArguments, PLAIN_OPTIONS};
use crate::cli::dialect::Choice;
use crate::cli::parameters::Parameter;
use crate::cli::values::{self, duration};
use crate::cli::{CommandLine, Context, Error, Parameters};
use crate::report::words;

pub fn job_options<T>(
    line: &CommandLine<T>,
    job: &JobArguments,
    dialect: &Choice,
    merge_stderr: bool,
    parameters: &Parameters,
    context: &Context,
) -> Result<JobOptions, Error> {
    let (usual, limits) = (JobOptions::default(), &job.limits);
    // Open MPI 4.1 has one pause for every way in which a job ends.
    let pause = parameters.parse(Parameter::KillTimeout, duration)?;
    let mut options = JobOptions {
        forward: forward(&line.shared.exports, job, parameters)?,
        stdin: job.output.stdin.unwrap_or(usual.stdin),
        dialect: dialect.dialect,
        stdout: dialect.defaults.stdout,
        merge_stderr,
        on_failure: on_failure(limits, parameters)?,
        allow_exit_without_finalize: parameters.is_on(Parameter::ExitWithoutFinalize)?,
        report_children_separately: limits.report_child_jobs_separately
            || parameters.is_on(Parameter::ChildrenSeparately)?,
        repeat_messages: job.output.no_aggregate_help
            || parameters.is_off(Parameter::AggregateHelp)?,
        timeout: timeout(limits, parameters)?,
        stack_traces: limits.get_stack_traces,
        grace: pause.unwrap_or(usual.grace),
        failure_grace: pause.unwrap_or(usual.failure_grace),
        universe: universe(job, context)?.unwrap_or(
            match dialect.defaults.hosts.universe_is_slots {
                true => Universe::Slots,
                false => Universe::Infinite,
            },
        ),
        exec_agent: exec_agent(job, parameters, context)?,
        limits: Some(context.limits.clone()),
        stop_at: (job.reports.stop_on_exec.then_some(StopAt::Exec))
            .or(job.reports.stop_in_init.then_some(StopAt::Init)),
        ..usual
    };
    for (index, option) in PLAIN_OPTIONS.iter().enumerate() {
        let mut set = |text: &str| (option.set)(&mut options, text);
        match job.plain.0.get(index) {
            Some(Some(typed)) => set(typed).map_err(|why| Error::value(option.name, typed, why))?,
            _ => parameters
                .parse(Parameter::Plain(option.name), set)?
                .unwrap_or(()),
        }
    }
    if let Some(((_, before), limit)) = options.warn_before.zip(options.timeout)
        && before >= limit
    {
        let why = "it must be shorter than --timeout";
        return Err(Error::value("--warn-before", words::duration(before), why));
    }
    check_on_hang(&options)?;
    Ok(options)
}

fn check_on_hang(options: &JobOptions) -> Result<(), Error> {
    let (value, why) = match options.on_hang {
        Some(OnHang::End) if options.hang_after.is_none() => ("end", "it needs --hang-after"),
        Some(OnHang::Report) if options.hang_after.is_none() => ("report", "it needs --hang-after"),
        Some(OnHang::Restart) if options.hang_after.is_none() || options.restarts.most == 0 => {
            ("restart", "it needs --hang-after and --max-restarts")
        }
        _ => return Ok(()),
    };
    Err(Error::value("--on-hang", value, why))
}

fn forward(
    shared: &ExportArguments,
    job: &JobArguments,
    parameters: &Parameters,
) -> Result<Forward, Error> {
    let is_restricted = !job.genvlist.is_empty()
        || job.export_only
        || parameters.is_on(Parameter::ExportOnly)?
        || parameters.is_off(Parameter::ForwardEnvironment)?;
    Ok(match (job.fwd_environment, forward_of_program(shared)) {
        (Some(true), _) => Forward::All,
        (Some(false), _) => Forward::Exports,
        (None, Some(forward)) => forward,
        (None, None) if is_restricted => Forward::Exports,
        (None, None) => Forward::All,
    })
}

pub fn forward_of_program(given: &ExportArguments) -> Option<Forward> {
    let is_restricted = given.envnone || !given.envlist.is_empty();
    (given.envall.then_some(Forward::All)).or(is_restricted.then_some(Forward::Exports))
}

fn on_failure(limits: &LimitArguments, parameters: &Parameters) -> Result<OnFailure, Error> {
    let recovers = limits.with_ft == Some(true)
        || limits.enable_recovery
        || parameters.is_on(Parameter::Recovery)?;
    let is_error = parameters.unless(
        limits.error_nonzero_status,
        Parameter::AbortOnNonzero,
        values::switch,
    )?;
    Ok(if recovers && !limits.disable_recovery {
        OnFailure::Recover
    } else if is_error == Some(false) {
        OnFailure::IgnoreExitStatus
    } else {
        OnFailure::EndJob
    })
}

/// 0 is no limit.
fn timeout(limits: &LimitArguments, parameters: &Parameters) -> Result<Option<Duration>, Error> {
    let timeout = parameters.unless(limits.timeout, Parameter::Timeout, duration)?;
    Ok(timeout.filter(|timeout| !timeout.is_zero()))
}

fn universe(job: &JobArguments, context: &Context) -> Result<Option<Universe>, Error> {
    const VARIABLE: &str = "MPIEXEC_UNIVERSE_SIZE";
    let (origin, text) = match (&job.universe, context.variable(VARIABLE)) {
        (Some(text), _) => ("-usize", text.as_str()),
        (None, Some(text)) => (VARIABLE, text),
        (None, None) => return Ok(None),
    };
    values::universe(text)
        .map(Some)
        .map_err(|why| Error::value(origin, text, why))
}

fn exec_agent(
    job: &JobArguments,
    parameters: &Parameters,
    context: &Context,
) -> Result<Vec<OsString>, Error> {
    let words = match &job.exec_agent {
        Some(text) => values::words(text).map_err(|why| Error::value("--exec-agent", text, why))?,
        None => (parameters.parse(Parameter::ExecAgent, values::words)?).unwrap_or_default(),
    };
    let mut tools = job.gtool.clone();
    if let Some(path) = &job.gtoolfile {
        tools.push(context.named_file("gtool file", path)?);
    }
    let tools = match tools.join("\n").as_str() {
        "" => (parameters.parse(Parameter::Gtool, gtool::agent)?).unwrap_or_default(),
        text => gtool::agent(text).map_err(|why| Error::value("-gtool", text, why))?,
    };
    Ok(words.into_iter().chain(tools).map(OsString::from).collect())
}
