//! `prun`: plans a job as `mpirun` does, and is the client of a head that already runs.

use clap::Command;
use daemon::Connection;
use state_machine::Request;

use super::{CommandError, Error, Invocation, choice};
use crate::cli::arguments::Prun;
use crate::cli::{self, Grammar, JobPlan, Parameters};
use crate::commands::{inviter, mpirun, unless_answered};
use crate::session;

pub fn grammar(name: &'static str) -> Grammar<Prun> {
    let about = "Run an MPI program in a DVM, when it has the slots free";
    Grammar::with_programs(Command::new(name).about(about))
}

pub fn prun(
    Invocation {
        name,
        words,
        context,
    }: Invocation,
) -> Result<u8, CommandError> {
    let Some(line) = unless_answered(grammar(name).parse(words, &context)?, name)? else {
        return Ok(0);
    };
    let parameters = Parameters::gather(&line.parameters(), &context)?;
    let mut job = cli::plan_job(&line, &line.options.job, &parameters, &context)?;
    check(&job)?;
    if context.variable(inviter::RENDEZVOUS).is_some() {
        let why = format!(
            "a tool has set {}, which only mpirun answers\n  try: let the tool connect to the DVM and spawn the job there",
            inviter::RENDEZVOUS
        );
        return Err(Error::Refused(why).into());
    }
    mpirun::warn(&job);
    let head = choice::find_with(&line.options.choice, &parameters, &context)?;
    job.session.run_name = head.name;
    let submit = Request::Submit(Box::new(job.spec));
    Ok(session::run(
        Connection::open(&head.socket)?,
        submit,
        &job.session,
    ))
}

/// Refuses what `mpirun` does without a head.
pub fn check(job: &JobPlan) -> Result<(), Error> {
    let asked = [
        (job.is_dry_run, "--do-not-launch"),
        (job.display_topology, "--display topo"),
        (job.display_cpus, "--display cpus"),
    ];
    match asked.iter().find(|(is_asked, _)| *is_asked) {
        Some((_, option)) => Err(Error::Refused(format!(
            "{option} needs no DVM, and does not work in one\n  try: mpirun {option}"
        ))),
        None => Ok(()),
    }
}
