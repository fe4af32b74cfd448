//! Arguments and parameters become what the head, the daemons and the session are told.
//!
//! An option always beats the parameter of the same meaning.

mod edits;
mod exports;
mod gtool;
mod hosts;
mod job;
mod lists;
mod options;
mod policy;
mod run;
mod session;
mod staging;

pub use edits::add_prefix;
pub use hosts::plan_hosts;
pub use job::JobPlan;
pub use run::{RunKind, RunPlan, plan_run};

use client::Dialect;

use super::arguments::JobArguments;
use super::{CommandLine, Context, Error, Parameters};

/// `job` is the part of `line.options` that all commands which run a job share.
pub fn plan_job<T>(
    line: &CommandLine<T>,
    job: &JobArguments,
    parameters: &Parameters,
    context: &Context,
) -> Result<JobPlan, Error> {
    let job = &lists::with_parameters(job, parameters)?;
    let mut plan = job::plan_job(line, job, parameters, context)?;
    edits::add(line, &mut plan.spec.apps, context)?;
    plan.warnings.extend(line.warnings.iter().cloned());
    plan.warnings.extend(lists::warning(job));
    if job.memory_alloc_kinds.is_some() && plan.dialect.dialect != Dialect::OpenMpi {
        (plan.warnings).push("-memory-alloc-kinds reaches only Open MPI's library".into());
    }
    Ok(plan)
}
