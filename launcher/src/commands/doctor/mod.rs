//! `rankrun doctor`: starts a daemon on each host as a job would, and says how that went.
//!
//! One head serves all hosts. Each gets a job of its own, so that one's failure ends no other's.

mod check;
mod findings;
mod probe;

use std::sync::Mutex;

use clap::{Args, Command};
use daemon::Head;
use state_machine::LaunchMode;

use super::error::Error;
use super::invocation::Invocation;
use super::{parallel, steps};
use crate::cli::arguments::{HostArguments, ParameterArguments, RunArguments};
use crate::cli::{self, Grammar, Parameters, RunKind, RunPlan};
use check::HostCheck;

#[derive(Clone, Debug, Default, Args)]
#[group(skip)]
pub(super) struct Arguments {
    #[command(flatten)]
    hosts: HostArguments,
    #[command(flatten)]
    run: RunArguments,
    #[command(flatten)]
    parameters: ParameterArguments,
}

pub(super) fn grammar() -> Grammar<Arguments> {
    let about = "Check that jobs can run on these hosts, and time each step of getting there";
    Grammar::without_programs(Command::new("rankrun doctor").about(about))
}

pub fn run(call: Invocation) -> Result<u8, Error> {
    let context = &call.context;
    let Some(arguments) = call.options(grammar())? else {
        return Ok(0);
    };
    let parameters = Parameters::gather(&[&arguments.parameters], context)?;
    parameters.show_subsystems(context)?;
    let mut requests = [cli::plan_hosts(&arguments.hosts, context)?];
    let mut plan = cli::plan_run(
        RunKind::OneJob,
        &arguments.run,
        &mut requests,
        &parameters,
        context,
    )?;
    if let Some(destination) = &arguments.run.report_pid {
        steps::report(destination, &format!("{}\n", context.pid))?;
    }
    // No daemon depends on another, so a bad host delays none.
    plan.head.run.width = u32::try_from(plan.head.hosts.len())
        .unwrap_or(u32::MAX)
        .max(1);
    if plan.head.launch_mode == LaunchMode::Tree {
        plan.head.launch_mode = LaunchMode::Head;
    }
    plan.settings.start.time_lookups = true;
    let checks = check_all(plan, &requests)?;
    let (text, healthy) = findings::report(&checks);
    steps::print(&text)?;
    Ok((!healthy).into())
}

/// In the order of the hosts, and as many at once as a launch would start.
fn check_all(plan: RunPlan, requests: &[placement::Request]) -> Result<Vec<HostCheck>, Error> {
    let wanted = placement::wanted(requests, &plan.head.hosts)?.into_iter();
    let named = |index: usize| (index, plan.head.hosts[index].name.clone());
    let hosts: Vec<_> = wanted.map(named).collect();
    let at_once = plan.settings.start.concurrency;
    let deadline = plan.head.launch_deadline;

    let head = Head::start(daemon::Startup::begin()?, plan.head, plan.settings)?;
    let submit_lock = Mutex::default();
    let checks = parallel::map(&hosts, at_once, |(index, name)| {
        let job = probe::job(*index, deadline).map_err(cli::Error::from)?;
        Ok(HostCheck::run(head.connect(), name, job, &submit_lock))
    });
    head.stop()?;
    checks.into_iter().collect()
}
