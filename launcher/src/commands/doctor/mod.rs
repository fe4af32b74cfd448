//! `rankrun doctor`: starts a daemon on each host as a job would, and says how that went. Then it
//! checks the job's programs there, if it is given any, and the links between the hosts.
//!
//! One head serves all hosts. Each gets jobs of its own, so that one's failure ends no other's.

mod check;
mod findings;
mod links;
mod probe;
mod program;
mod task;
mod transport;

use std::slice;
use std::sync::Mutex;

use clap::{Args, Command};
use client::JobSpec;
use daemon::Head;
use placement::Request;
use state_machine::LaunchMode;

use super::error::Error;
use super::invocation::Invocation;
use super::{parallel, steps};
use crate::cli::arguments::{HostArguments, Mpirun, ParameterArguments, RunArguments};
use crate::cli::{self, CommandLine, Context, Grammar, Parameters, RunKind, RunPlan};
use check::HostCheck;
use findings::{Finding, Level};
use program::Subject;

/// All that may be given without a program.
#[derive(Clone, Debug, Default, Args)]
#[group(skip)]
struct Arguments {
    #[command(flatten)]
    hosts: HostArguments,
    #[command(flatten)]
    run: RunArguments,
    #[command(flatten)]
    parameters: ParameterArguments,
}

fn command() -> Command {
    let about = "Check that jobs can run on these hosts, or that this mpirun command's program can";
    Command::new("rankrun doctor").about(about)
}

pub(super) fn grammar() -> Grammar<Mpirun> {
    Grammar::with_programs(command())
}

/// The hosts to check, and the job, which may have no program.
struct Plan {
    run: RunPlan,
    requests: Vec<Request>,
    job: JobSpec,
}

pub fn run(call: Invocation) -> Result<u8, Error> {
    if call.words.first().is_some_and(|word| word == task::FLAG) {
        return task::perform(&call.words[1..]);
    }
    let context = &call.context;
    let planned = match grammar().parse(call.words.clone(), context) {
        Err(cli::Error::NoProgram) => match call.options(Grammar::without_programs(command())) {
            // The option is known, and is about a program.
            Err(Error::CommandLine(cli::Error::UnknownOption { .. })) => {
                return Err(cli::Error::NoProgram.into());
            }
            arguments => arguments?.map(|arguments| plan_for_hosts(&arguments, context)),
        },
        parsed => (call.unless_answered(parsed?)?).map(|line| plan_for_job(&line, context)),
    };
    let Some(mut plan) = planned.transpose()? else {
        return Ok(0);
    };
    let head = &mut plan.run.head;
    // No daemon depends on another, so a bad host delays none.
    head.run.width = u32::try_from(head.hosts.len()).unwrap_or(u32::MAX).max(1);
    if head.launch_mode == LaunchMode::Tree {
        head.launch_mode = LaunchMode::Head;
    }
    plan.run.settings.start.time_lookups = true;
    let (checks, findings) = check_all(plan, context)?;
    let (text, healthy) = findings::report(&checks, &findings);
    steps::print(&text)?;
    Ok((!healthy).into())
}

fn plan_for_hosts(arguments: &Arguments, context: &Context) -> Result<Plan, Error> {
    let parameters = Parameters::gather(&[&arguments.parameters], context)?;
    parameters.show_subsystems(context)?;
    let mut requests = vec![cli::plan_hosts(&arguments.hosts, context)?];
    let given = &arguments.run;
    let run = cli::plan_run(RunKind::OneJob, given, &mut requests, &parameters, context)?;
    report_pid(given, context)?;
    let job = JobSpec::default();
    Ok(Plan { run, requests, job })
}

fn plan_for_job(line: &CommandLine<Mpirun>, context: &Context) -> Result<Plan, Error> {
    let parameters = Parameters::gather(&line.parameters(), context)?;
    parameters.show_subsystems(context)?;
    let (job, run) = steps::plan(line, &parameters, context)?;
    let in_scratch = job.spec.apps.iter().any(|it| it.directory.path().is_none());
    let refused = [
        (line.options.dvm.is_some(), "--dvm"),
        (
            !job.session.staged.is_empty(),
            "--preload-binary or --preload-files",
        ),
        (in_scratch, "--set-cwd-to-session-dir"),
    ];
    if let Some((_, option)) = refused.into_iter().find(|(is_given, _)| *is_given) {
        let why = "doctor starts its own daemons, and checks files where they already are";
        let what = option.into();
        return Err(cli::Error::Unsupported { what, why }.into());
    }
    steps::warn(&job);
    report_pid(&line.options.run, context)?;
    let (requests, job) = (job.requests(), job.spec);
    Ok(Plan { run, requests, job })
}

fn report_pid(given: &RunArguments, context: &Context) -> Result<(), Error> {
    let destination = given.report_pid.as_ref();
    destination.map_or(Ok(()), |it| {
        steps::report(it, &format!("{}\n", context.pid))
    })
}

/// In the order of the hosts, and as many at once as a launch would start.
fn check_all(plan: Plan, context: &Context) -> Result<(Vec<HostCheck>, Vec<Finding>), Error> {
    let Plan {
        mut run,
        requests,
        job,
    } = plan;
    let pool = run.head.hosts.clone();
    let wanted = placement::wanted(&requests, &pool)?.into_iter();
    let hosts = Vec::from_iter(wanted.map(|index| (index, &*pool[index].name)));
    let at_once = run.settings.start.concurrency;
    let deadline = run.head.launch_deadline;
    // Two of the checks' jobs run at once.
    (run.head.hosts.iter_mut()).for_each(|host| host.max_slots = None);

    let head = Head::start(daemon::Startup::begin()?, run.head, run.settings)?;
    let submit_lock = Mutex::default();
    let checks = parallel::map(&hosts, at_once, |&(index, name)| {
        HostCheck::run(
            head.connect(),
            name,
            probe::job(index, deadline),
            &submit_lock,
        )
    });
    let healthy = hosts
        .iter()
        .zip(&checks)
        .filter(|(_, it)| it.failure.is_none());
    let healthy = Vec::from_iter(healthy.map(|(host, _)| *host));

    let (mut findings, mut broken_link) = (Vec::new(), Level::Warning);
    for app in &job.apps {
        // Where it starts depends on the programs before it.
        let request = Request {
            count: None,
            ..app.placement.clone()
        };
        let own = placement::wanted(slice::from_ref(&request), &pool).unwrap_or_default();
        let own = healthy
            .iter()
            .filter(|host| own.binary_search(&host.0).is_ok());
        let directory = app.directory.path().unwrap_or_default().as_ref();
        let subject = Subject {
            job: &job,
            app,
            directory,
        };
        let checks = parallel::map(&Vec::from_iter(own), at_once, |host| {
            subject.check_on(&head, host.0, host.1)
        });
        if checks
            .iter()
            .any(|it| it.transport().is_some_and(|it| it.needs_tcp()))
        {
            broken_link = Level::Failure("links");
        }
        findings.extend(subject.judge(&checks, context.local.name()));
    }
    findings.extend(links::check(&head, &healthy, broken_link));
    head.stop()?;
    Ok((checks, findings))
}
